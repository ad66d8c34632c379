//! A task's state and events, and the requests that act on a running one.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Labels,
    id::TaskName,
    task_state::{self, TaskEventType, TaskPhase},
    time::{Nanos, Timestamp},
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

/// Beside `DisplayMessage`, each type of event has its facts in fields of its own, and again in `Details`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskEvent {
    /// One of the words of [`TaskEventType`], or a newer one.
    #[serde(rename = "Type")]
    pub kind: Cow<'static, str>,
    pub time: Timestamp,
    pub display_message: String,
    pub fails_task: bool,
    /// -1 if the task ended and nobody saw how.
    pub exit_code: i32,
    pub signal: i32,
    pub message: String,
    pub restart_reason: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub setup_error: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub validation_error: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub download_error: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub driver_error: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub driver_message: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub kill_reason: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub kill_timeout: Nanos,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub start_delay: Nanos,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub task_signal: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub failed_sibling: String,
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
        shown.add_facts(event);
        if event.fails_task {
            shown.details.insert("fails_task".into(), "true".into());
        }
        if let Some(exit) = event.exit {
            shown.signal = exit.signal.unwrap_or(0);
            // As a shell reports a death by signal.
            shown.exit_code = exit.code.or(exit.signal.map(|signal| signal.saturating_add(128))).unwrap_or(-1);
            shown.details.extend([
                ("exit_code".into(), shown.exit_code.to_string()),
                ("signal".into(), shown.signal.to_string()),
                ("oom_killed".into(), exit.out_of_memory.to_string()),
            ]);
            if exit.out_of_memory {
                shown.message = "OOM Killed".into();
                shown.details.insert("exit_message".into(), shown.message.clone());
            }
        }
        shown
    }
}

impl TaskEvent {
    fn add_facts(&mut self, event: &task_state::TaskEvent) {
        use TaskEventType::*;
        let (message, detail) = (event.message.as_str(), event.detail.as_deref());
        let subject = detail.map_or("", |detail| &detail.subject);
        let (field, key, text) = match (event.kind, detail) {
            (Received | DownloadingArtifacts | Started | Terminated | Killed | LeaderDead | MainTasksDead, _) => return,
            (Killing, Some(detail)) => {
                self.kill_timeout = detail.wait;
                self.details.insert("kill_timeout".into(), detail.wait.to_string());
                return;
            }
            (Restarting, Some(detail)) => {
                self.start_delay = detail.wait;
                self.details.insert("start_delay".into(), detail.wait.0.to_string());
                (&mut self.restart_reason, "restart_reason", subject)
            }
            (Restarting, None) => return,
            (Killing, None) => (&mut self.kill_reason, "kill_reason", message),
            (NotRestarting | RestartSignaled, _) => (&mut self.restart_reason, "restart_reason", message),
            (SetupFailure, _) => (&mut self.setup_error, "setup_error", message),
            (FailedValidation, _) => (&mut self.validation_error, "validation_error", message),
            (ArtifactDownloadFailed, _) => (&mut self.download_error, "download_error", message),
            (DriverFailure, _) => (&mut self.driver_error, "driver_error", message),
            (Driver, _) => (&mut self.driver_message, "driver_message", message),
            (Signaling, _) => (&mut self.task_signal, "signal", subject),
            (SiblingFailed, _) => (&mut self.failed_sibling, "failed_sibling", subject),
            (
                Setup | Template | ShutdownDelay | AllocUnhealthy | HookMessage | HookFailed | RestoreFailed
                | Reconnected,
                _,
            ) => (&mut self.message, "message", message),
        };
        text.clone_into(field);
        self.details.insert(key.into(), text.to_owned());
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
