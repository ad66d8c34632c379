//! What the node knows of one task.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tarpan_driver_api::DriverNetwork;
use tarpan_model::id::TaskName;
use tarpan_model::task_state::{EventDetail, TaskEvent, TaskEventType, TaskPhase, TaskState};
use tarpan_model::time::Timestamp;

use super::restart::Attempts;
use crate::alloc::{AllocState, lifecycle};
use crate::env::Env;
use crate::templates::Rendered;

/// Events are stored by the servers and shown in tables, and their text may quote a task's output.
const MAX_MESSAGE_BYTES: usize = 2048;

/// It is saved by field name, so a new field needs a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskRecord {
    /// The part that is reported to the servers.
    pub state: TaskState,
    /// Counts the runs that have ended. It is saved before the driver forgets one, so no run happens twice.
    pub run: u64,
    /// The boot in which the present run of batch work was about to be started. It is synced before the start.
    #[serde(rename = "begun_in", skip_serializing_if = "Option::is_none")]
    pub starting_in_boot: Option<String>,
    /// Later states may be missing from the journal, so the driver must be asked.
    #[serde(rename = "is_mislaid", skip_serializing_if = "std::ops::Not::not")]
    pub is_state_lost: bool,
    pub round: u32,
    /// It has started in this round.
    pub started: bool,
    pub attempts: Attempts,
    pub restart_at: Option<Timestamp>,
    #[serde(rename = "order")]
    pub stop_request: Option<StopRequest>,
    /// Its allocation's services stay as they are until it has restarted, since its own templates list them.
    pub holds_services: bool,
    /// The present run has been sent its kill signal.
    pub signalled: bool,
    /// Its payload and artifacts are in place.
    #[serde(rename = "supplied")]
    pub has_inputs: bool,
    /// The files that the task has been started with or notified of, by the template's position.
    pub rendered: BTreeMap<usize, Rendered>,
    /// The gateway that the present run has as its name server, and where every later agent must listen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name_server: Option<IpAddr>,
    /// Set while it runs, once this agent has started or adopted it. It holds secrets and is never saved.
    #[serde(skip)]
    pub active_run: Option<Arc<ActiveRun>>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ActiveRun {
    pub env: Env,
    pub network: Option<DriverNetwork>,
}

/// Why a running task is to be stopped while its allocation goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopRequest {
    /// To start again at once.
    Restart,
    /// To start again as if it had crashed: under its restart policy.
    RestartAsFailure,
    Fail,
}

impl TaskRecord {
    pub fn received(name: TaskName, now: Timestamp) -> Self {
        let mut record = Self { state: TaskState { name, ..TaskState::default() }, ..Self::default() };
        record.note_at(TaskEventType::Received, "Task received by client", now);
        record
    }

    pub fn is_running(&self) -> bool {
        self.state.phase == TaskPhase::Running
    }

    pub fn is_dead(&self) -> bool {
        self.state.phase == TaskPhase::Dead
    }

    /// Whether it was running under the previous agent, and this one has not yet checked that it still is.
    pub fn awaits_adoption(&self) -> bool {
        self.is_running() && self.active_run.is_none()
    }

    /// It runs, and is not about to be restarted.
    pub fn is_serving(&self, state: &AllocState) -> bool {
        self.is_running() && self.stop_request.is_none() && !lifecycle::is_in_earlier_round(state, self)
    }

    pub fn note(&mut self, kind: TaskEventType, message: impl Into<String>) {
        self.note_at(kind, message, crate::clock::now());
    }

    pub fn note_at(&mut self, kind: TaskEventType, message: impl Into<String>, time: Timestamp) {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        self.state.record(TaskEvent { kind, time, message, fails_task: false, exit: None, detail: None });
    }

    pub fn note_with(&mut self, kind: TaskEventType, message: impl Into<String>, detail: EventDetail) {
        self.note(kind, message);
        self.explain_last_event(detail);
    }

    pub fn explain_last_event(&mut self, detail: EventDetail) {
        if let Some(event) = self.state.events.last_mut() {
            event.detail = Some(Box::new(detail));
        }
    }

    /// Marks the latest event as the reason why the task has failed.
    pub fn mark_last_event_fatal(&mut self) {
        if let Some(event) = self.state.events.last_mut() {
            event.fails_task = true;
        }
    }

    /// Requests a stop of a running task, unless an equal or stronger request is pending.
    pub fn request_stop(&mut self, stop_request: StopRequest, kind: TaskEventType, message: impl Into<String>) {
        if self.is_running() && self.stop_request < Some(stop_request) {
            (self.stop_request, self.holds_services) = (Some(stop_request), false);
            self.note(kind, message);
            if stop_request == StopRequest::Fail {
                self.mark_last_event_fatal();
            }
        }
    }

    pub fn end(&mut self, failed: bool, at: Timestamp) {
        (self.state.phase, self.state.failed, self.state.finished_at) = (TaskPhase::Dead, failed, Some(at));
    }

    /// For a task that is not running.
    pub fn fail(&mut self, kind: TaskEventType, message: &str) {
        self.note(kind, message);
        self.mark_last_event_fatal();
        self.end(true, crate::clock::now());
    }

    /// Fails batch work whose outcome is unknown, so that it is not repeated.
    pub fn end_in_doubt(&mut self, at: Timestamp) {
        self.note(TaskEventType::NotRestarting, "It may have succeeded, so it is not run again");
        self.mark_last_event_fatal();
        self.end(true, at);
        (self.state.in_doubt, self.starting_in_boot) = (true, None);
    }

    /// Makes it wait for its turn in the life cycle again.
    pub fn begin_round(&mut self, round: u32) {
        (self.round, self.started) = (round, false);
        (self.state.phase, self.state.finished_at) = (TaskPhase::Pending, None);
        (self.state.failed, self.state.in_doubt) = (false, false);
    }
}
