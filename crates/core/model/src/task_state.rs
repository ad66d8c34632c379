//! The state of one task of an allocation, as its node reports it.

use serde::{Deserialize, Serialize};

use crate::{
    id::TaskName,
    is_default,
    time::{Nanos, Timestamp},
};

words!(TaskPhase { Pending = "pending", Running = "running", Dead = "dead" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskState {
    pub name: TaskName,
    pub phase: TaskPhase,
    #[serde(skip_serializing_if = "is_default")]
    pub failed: bool,
    /// It is batch work that failed only in that nobody can tell how it ended. It may have succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub in_doubt: bool,
    /// It failed only because its node could not start it, and another node may.
    #[serde(skip_serializing_if = "is_default")]
    pub displaced: bool,
    /// Its allocation crashed the node's agent, and is in quarantine.
    #[serde(skip_serializing_if = "is_default")]
    pub quarantined: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub last_restart: Option<Timestamp>,
    /// When it last started.
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub finished_at: Option<Timestamp>,
    /// At most [`Self::MAX_EVENTS`], oldest first.
    pub events: Vec<TaskEvent>,
}

impl TaskState {
    pub const MAX_EVENTS: usize = 10;

    pub fn record(&mut self, event: TaskEvent) {
        if self.events.len() >= Self::MAX_EVENTS {
            self.events.remove(0);
        }
        self.events.push(event);
    }

    /// Its last run was seen to end by itself, with code 0.
    pub fn has_succeeded(&self) -> bool {
        use TaskEventType::{Killed, Restarting, Started, Terminated};
        let last = self.events.iter().rfind(|event| matches!(event.kind, Started | Terminated | Restarting | Killed));
        let code = last.and_then(|event| event.exit?.code);
        self.phase == TaskPhase::Dead && !self.failed && code == Some(0)
    }
}

words!(TaskEventType {
    Received = "Received",
    Setup = "Task Setup",
    SetupFailure = "Setup Failure",
    FailedValidation = "Failed Validation",
    DownloadingArtifacts = "Downloading Artifacts",
    ArtifactDownloadFailed = "Failed Artifact Download",
    Template = "Template",
    Driver = "Driver",
    DriverFailure = "Driver Failure",
    Started = "Started",
    Terminated = "Terminated",
    Restarting = "Restarting",
    NotRestarting = "Not Restarting",
    RestartSignaled = "Restart Signaled",
    Signaling = "Signaling",
    ShutdownDelay = "Waiting for shutdown delay",
    Killing = "Killing",
    Killed = "Killed",
    SiblingFailed = "Sibling Task Failed",
    LeaderDead = "Leader Task Dead",
    MainTasksDead = "Main Tasks Dead",
    AllocUnhealthy = "Alloc Unhealthy",
    HookMessage = "Task hook message",
    HookFailed = "Task hook failed",
    RestoreFailed = "Failed Restoring Task",
    Reconnected = "Reconnected",
});

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskEvent {
    pub kind: TaskEventType,
    pub time: Timestamp,
    /// A sentence for people.
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub fails_task: bool,
    /// How the task ended, on a `Terminated` event.
    #[serde(skip_serializing_if = "is_default")]
    pub exit: Option<Exit>,
    #[serde(skip_serializing_if = "is_default")]
    pub detail: Option<Box<EventDetail>>,
}

/// What the message of an event says, for programs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventDetail {
    /// The delay of `Restarting`, or the timeout of `Killing`.
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Nanos,
    /// The reason of `Restarting`, the signal of `Signaling`, or the task of `SiblingFailed`.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: String,
}

impl EventDetail {
    pub fn waiting(wait: Nanos) -> Self {
        Self { wait, ..Self::default() }
    }

    pub fn about(subject: impl ToString) -> Self {
        Self { subject: subject.to_string(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    /// `None` if nobody saw it end.
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub out_of_memory: bool,
}
