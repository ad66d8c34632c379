//! What a server may ask of a node, and the pieces that then flow on the call's stream.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tarpan_model::{
    Labels,
    id::{AllocId, TaskName},
    service::ServiceInstance,
    time::Timestamp,
};

use crate::{AgentCall, AllocStats, HostStats};

/// Any call may be answered with [`Piece::Failed`] instead of what it names. A call that streams sends
/// [`Reply::Done`] first, once it is known to work, and ends by dropping its stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// Streams [`Piece::Chunk`]s. Counting from the end, an offset of 0 means the whole log, as in Nomad.
    Logs { alloc: AllocId, task: TaskName, output: Output, origin: Origin, offset: u64, follow: bool },
    /// Streams [`Piece::Chunk`]s.
    Read { alloc: AllocId, path: String, origin: Origin, offset: u64, limit: Option<u64>, follow: bool },
    /// [`Reply::Files`].
    List { alloc: AllocId, path: String },
    /// [`Reply::File`].
    Stat { alloc: AllocId, path: String },
    /// Streams [`Piece::Stdout`], [`Piece::Stderr`] and last [`Piece::Exited`]; takes [`Piece::Stdin`],
    /// [`Piece::StdinClosed`] and [`Piece::Resize`].
    Exec { alloc: AllocId, task: TaskName, command: Vec<String>, terminal: bool },
    /// [`Reply::Done`]. With no task, all running ones.
    Signal { alloc: AllocId, task: Option<TaskName>, signal: String },
    /// [`Reply::Done`]. With no task, all running ones, or with `all_tasks` the finished ones too.
    Restart { alloc: AllocId, task: Option<TaskName>, all_tasks: bool },
    /// [`Reply::Checks`], with the latest result of each check.
    Checks { alloc: AllocId },
    /// [`Reply::AllocStats`].
    AllocStats { alloc: AllocId },
    /// [`Reply::HostStats`].
    HostStats,
    /// [`Reply::Meta`], after setting or, for `None`, unsetting the given keys.
    Meta { set: BTreeMap<String, Option<String>> },
    /// [`Reply::Done`]. Removes the directory of one finished allocation, or of all.
    Collect { alloc: Option<AllocId> },
    /// Only for a node of format 2 or later.
    Agent(AgentCall),
}

impl Call {
    /// The allocation that it concerns.
    pub fn alloc(&self) -> Option<AllocId> {
        match *self {
            Self::Logs { alloc, .. }
            | Self::Read { alloc, .. }
            | Self::List { alloc, .. }
            | Self::Stat { alloc, .. }
            | Self::Exec { alloc, .. }
            | Self::Signal { alloc, .. }
            | Self::Restart { alloc, .. }
            | Self::Checks { alloc }
            | Self::AllocStats { alloc } => Some(alloc),
            Self::Collect { alloc } => alloc,
            Self::HostStats | Self::Meta { .. } | Self::Agent(_) => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    Stdout,
    Stderr,
}

/// Where an offset counts from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Start,
    End,
}

/// One item on a stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    Reply(Box<Reply>),
    Failed(CallError),
    /// `file` is relative to the allocation's directory, and `offset` is the position after the data.
    Chunk {
        file: String,
        offset: u64,
        data: Bytes,
    },
    Stdin(Bytes),
    StdinClosed,
    Resize {
        rows: u16,
        columns: u16,
    },
    Stdout(Bytes),
    Stderr(Bytes),
    Exited {
        code: i32,
    },
}

impl Piece {
    /// The most data that one piece should carry.
    pub const MAX_DATA: usize = 64 * 1024;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    File(FileInfo),
    Files(Vec<FileInfo>),
    Checks(Vec<ServiceInstance>),
    AllocStats(AllocStats),
    HostStats(HostStats),
    Meta { effective: Labels, from_config: Labels, dynamic: BTreeMap<String, Option<String>> },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileInfo {
    pub name: String,
    pub size: u64,
    /// The type and permission bits, as in `st_mode`.
    pub mode: u32,
    pub modified: Timestamp,
    /// Not in a listing.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub content_type: String,
}

/// Why a call failed, in a sentence for people. The variant says whose fault it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum CallError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    /// The node is not connected, or went away.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Failed(String),
    /// The server's own refusal of one call too many. It never travels.
    #[error("{0}")]
    #[serde(skip)]
    TooMany(String),
}
