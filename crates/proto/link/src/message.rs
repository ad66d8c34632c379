//! The messages between a node and its server.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tarpan_model::{
    alloc::{AllocRecord, AllocReport},
    cluster::{Format, Membership, Position},
    id::{AllocId, TaskName},
    job::Job,
    node::NodeInfo,
    time::Nanos,
};

use crate::{AgentDirectory, Answer, DirectoryUpdate, Query};

/// From node to server.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Up {
    /// The first message. `secret` is random, kept by the node, and the same for as long as its id is.
    Hello {
        info: Arc<NodeInfo>,
        secret: Bytes,
        /// For a node that the servers do not know yet, and that has no certificate.
        #[serde(default)]
        join_token: Option<String>,
        #[serde(default)]
        membership: Membership,
    },
    /// Its fingerprint or its meta has changed.
    Info(Arc<NodeInfo>),
    /// Sent at the interval that [`Down::Welcome`] gave, and answered with [`Down::Heartbeat`].
    Heartbeat,
    /// Answered with [`Down::Stored`] once it is durable. If it cannot be stored, the server hangs up.
    Reports {
        sequence: u64,
        reports: Vec<AllocReport>,
    },
    /// Answered with [`Down::Answer`] at once and after each change, until [`Up::Unwatch`] or the connection's end.
    /// The query is asked in the allocation's namespace, with the rights of the task.
    Watch {
        id: u64,
        alloc: AllocId,
        #[serde(default)]
        task: TaskName,
        query: Query,
    },
    Unwatch {
        id: u64,
    },
    /// Answered with [`Down::Directory`] at once and after each change, until the connection's end.
    WatchDirectory,
    /// Answered once, with [`Down::Agents`]. Since format 2.
    ListAgents,
    /// Some of the allocations that the node has, all of one job version, each with its present state. Only after a
    /// [`Down::Welcome`] that asks for them.
    Inventory {
        job: Arc<Job>,
        allocs: Vec<AllocRecord>,
    },
    /// The node has no others. Its work follows.
    InventoryEnd,
}

/// From server to node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Down {
    /// The answer to [`Up::Hello`]. A server that stays silent for `heartbeat + grace` is gone.
    Welcome {
        region: String,
        heartbeat: Nanos,
        grace: Nanos,
        /// The newest that the server speaks.
        #[serde(default)]
        format: Format,
        /// A server of format 1 names none.
        #[serde(default)]
        position: Option<Position>,
        /// The server's state may lack some of what the node has seen.
        #[serde(default)]
        wants_inventory: bool,
    },
    /// The other answer to [`Up::Hello`]. The server then hangs up.
    Refused {
        reason: String,
        /// The server is of another cluster than the node, or of another history.
        #[serde(default)]
        is_stranger: bool,
    },
    /// The answer to [`Up::Hello`] of a server that does not lead: the leader's link address. It then hangs up.
    Elsewhere {
        address: String,
    },
    Heartbeat,
    /// In place of [`Self::Heartbeat`] from format 2 on, so that an idle node too notices a server that goes back.
    HeartbeatAt(Position),
    Work(Work),
    Stored {
        sequence: u64,
        /// A point at which they are in the state.
        #[serde(default)]
        position: Option<Position>,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
    /// What a node's own reports change comes before their [`Down::Stored`].
    Directory(DirectoryUpdate),
    /// `None` if they are as they were last sent on this connection.
    Agents(Option<AgentDirectory>),
}

/// Changes to the allocations of a node.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    /// New allocations, and those of which the servers' part has changed. Stopped and finished ones are included.
    pub allocs: Vec<AllocRecord>,
    /// Allocations that the servers have forgotten.
    pub removed: Vec<AllocId>,
    /// Set once on each connection: with this message the node has been sent all its allocations, and the servers do
    /// not know any other that it has.
    pub complete: bool,
    /// Of the state that it was read from.
    pub position: Option<Position>,
    /// Job versions that the node does not have yet. It keeps each for as long as an allocation that it was sent on
    /// this connection, and that has not been removed, refers to it.
    // Last, for `EncodedJobs`.
    pub jobs: Vec<Arc<Job>>,
}
