//! What differs between the servers' state and the nodes.

use serde::{Deserialize, Serialize};
use tarpan_model::id::{AllocId, ClusterId, JobId, Namespace, NodeId};

/// The answer of `GET /v1/operator/recovery`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Recovery {
    #[serde(rename = "ClusterID")]
    pub cluster_id: ClusterId,
    /// The format of the stored state.
    pub format: u32,
    /// Nothing is scheduled while the nodes report what they run.
    pub gathering: bool,
    pub strangers: Vec<Stranger>,
    /// Nodes that have not been heard from since a restore.
    pub awaited: Vec<AwaitedNode>,
    pub jobs: Vec<UnsettledJob>,
}

/// A node that dials the server and takes no orders from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Stranger {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: String,
    pub reason: String,
    pub remedy: String,
    /// Access control is on, and it has shown no certificate or join token. It cannot be accepted until it does.
    pub needs_token: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AwaitedNode {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unsettled {
    /// Some of its batch work may have run, and is not placed.
    #[default]
    Held,
    /// It runs, and the state did not know it.
    Unknown,
    /// Allocations that the state did not know run beside its own.
    Surplus,
}

impl Unsettled {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Unknown => "unknown",
            Self::Surplus => "surplus",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct UnsettledJob {
    #[serde(rename = "ID")]
    pub id: JobId,
    pub namespace: Namespace,
    pub state: Unsettled,
    /// How many allocations are not placed.
    pub held: u32,
    /// Those that run, and that the state did not know.
    pub surplus: Vec<AllocId>,
}

/// The body of `PUT /v1/operator/recovery/accept`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AcceptRequest {
    #[serde(rename = "NodeIDs")]
    pub node_ids: Vec<NodeId>,
}

/// The body of `PUT /v1/operator/recovery/release`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ReleaseRequest {
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    /// If unset, the request's namespace.
    pub namespace: Option<Namespace>,
}
