//! What the agent and the keeper say to each other: one JSON value a line, on a unix socket.
//!
//! Invariant: a keeper outlives upgrades of its agent. So a new field has a default, a request that the keeper does
//! not know is answered with an error, and any other change raises [`VERSION`]. A new field that a sandbox's safety
//! rests on raises [`SANDBOX_LEVEL`].

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tarpan_driver_api::logs::LogTarget;
use tarpan_driver_api::{ExitStatus, Resources, TaskExit, TaskId};
use tarpan_driver_spec::{DriverKind, Signal};
use tarpan_sandbox::cgroup::Cgroup;
use tarpan_sandbox::{ProcessContext, Program, SandboxSpec};

pub const VERSION: u32 = 1;
/// A keeper of a lower level would ignore a part of a [`SandboxSpec`], so it is never asked for one.
pub const SANDBOX_LEVEL: u32 = 1;

/// Marks the processes of a task that has no cgroup.
pub const TASK_VARIABLE: &str = "TARPAN_TASK_ID";

#[derive(Debug, Serialize, Deserialize)]
pub struct Call<R> {
    pub number: u64,
    pub request: R,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered with the task, once its program runs.
    Start(Box<Launch>),
    Inspect(TaskId),
    List(DriverKind),
    /// With `stopping`, the task's end is not attributed to its memory limit.
    Signal {
        id: TaskId,
        signal: Signal,
        stopping: bool,
    },
    /// Drops the record of a task that has ended.
    Forget(TaskId),
    /// Comes with three descriptors, on a connection of its own whose end kills the command. Answered on its exit.
    Exec {
        id: TaskId,
        program: Program,
        terminal: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The first on each connection.
    Hello {
        version: u32,
        #[serde(default)]
        pid: u32,
        #[serde(default)]
        sandbox_level: u32,
    },
    Answer {
        number: u64,
        answer: Answer,
    },
    /// Sent to everyone.
    Ended(TaskId),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Task(Box<TaskInfo>),
    Tasks(Vec<TaskId>),
    Exited(ExitStatus),
    UnknownTask,
    NotRunning,
    Failed(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskInfo {
    pub pid: i32,
    pub started_at: SystemTime,
    pub cgroup: Option<Cgroup>,
    pub exit: Option<TaskExit>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub id: TaskId,
    pub driver: DriverKind,
    pub program: Program,
    pub context: ProcessContext,
    pub resources: Resources,
    pub logs: Option<LogTarget>,
    pub sandbox: Option<SandboxSpec>,
}

pub fn encode(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
