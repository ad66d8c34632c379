//! What a node and its server tell each other.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tarpan_model::{
    alloc::{AllocRecord, AllocReport},
    cluster::Format,
    id::{AllocId, TaskName},
    job::Job,
    node::NodeInfo,
    time::Nanos,
};

use crate::{Answer, DirectoryUpdate, Query};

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
    },
    /// The other answer to [`Up::Hello`]. The server then hangs up.
    Refused {
        reason: String,
    },
    /// The answer to [`Up::Hello`] of a server that does not lead: the leader's link address. It then hangs up.
    Elsewhere {
        address: String,
    },
    Heartbeat,
    Work(Work),
    Stored {
        sequence: u64,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
    /// What a node's own reports change comes before their [`Down::Stored`].
    Directory(DirectoryUpdate),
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
    /// Job versions that the node does not have yet. It keeps each for as long as an allocation that it was sent on
    /// this connection, and that has not been removed, refers to it.
    // Last, for `EncodedJobs`.
    pub jobs: Vec<Arc<Job>>,
}
