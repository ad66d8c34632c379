//! A task's state and events, and the requests that act on a running one.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Labels,
    id::TaskName,
    task_state::{self, TaskPhase},
    time::Timestamp,
};

use crate::Time;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskState {
    pub state: TaskPhase,
    pub failed: bool,
    pub restarts: u32,
    pub last_restart: Option<Time>,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// Oldest first.
    pub events: Vec<TaskEvent>,
}

impl From<&task_state::TaskState> for TaskState {
    fn from(task: &task_state::TaskState) -> Self {
        Self {
            state: task.phase,
            failed: task.failed,
            restarts: task.restarts,
            last_restart: task.last_restart.map(Time),
            started_at: task.started_at.map(Time),
            finished_at: task.finished_at.map(Time),
            events: task.events.iter().map(TaskEvent::from).collect(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskEvent {
    /// One of the words of [`task_state::TaskEventType`], or a newer one.
    #[serde(rename = "Type")]
    pub kind: Cow<'static, str>,
    pub time: Timestamp,
    pub display_message: String,
    pub fails_task: bool,
    /// -1 if the task ended and nobody saw how.
    pub exit_code: i32,
    pub signal: i32,
    /// On a `Terminated` event: `exit_code`, `signal` and `oom_killed`.
    pub details: Labels,
}

impl From<&task_state::TaskEvent> for TaskEvent {
    fn from(event: &task_state::TaskEvent) -> Self {
        let mut shown = Self {
            kind: event.kind.as_str().into(),
            time: event.time,
            display_message: event.message.clone(),
            fails_task: event.fails_task,
            ..Self::default()
        };
        if let Some(exit) = event.exit {
            shown.signal = exit.signal.unwrap_or(0);
            // As a shell reports a death by signal.
            shown.exit_code = exit.code.or(exit.signal.map(|signal| signal.saturating_add(128))).unwrap_or(-1);
            shown.details = Labels::from([
                ("exit_code".into(), shown.exit_code.to_string()),
                ("signal".into(), shown.signal.to_string()),
                ("oom_killed".into(), exit.out_of_memory.to_string()),
            ]);
        }
        shown
    }
}

/// `PUT /v1/client/allocation/:id/signal`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SignalRequest {
    /// `None` for every task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskName>,
    pub signal: String,
}

/// `PUT /v1/client/allocation/:id/restart`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RestartRequest {
    /// `None` for every running task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_name: Option<TaskName>,
    /// Tasks that have finished, such as prestart ones, run again too.
    pub all_tasks: bool,
}
