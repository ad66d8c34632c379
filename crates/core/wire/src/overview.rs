//! Nodes, jobs and services in a few fields each, for a caller that shows a whole cluster and keeps it current.

use serde::{Deserialize, Serialize};
use tarpan_model::{
    id::{JobId, Namespace, NodeId, PoolName, ServiceName},
    job::JobType,
    job_record::JobStatus,
    node::NodeStatus,
    resources::Amount,
    time::Timestamp,
};

use crate::why::Finding;

/// The records that changed after `?since=`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ChangedSince<T> {
    /// The number of all records, changed or not. A caller that holds more after merging `items` has missed a removal.
    pub count: usize,
    pub items: Vec<T>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CpuAndMemory {
    /// In MHz.
    #[serde(rename = "CPU")]
    pub cpu: u64,
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
}

impl From<Amount> for CpuAndMemory {
    fn from(amount: Amount) -> Self {
        Self { cpu: amount.cpu, memory_mb: amount.memory_mb }
    }
}

/// An item of `GET /v1/overview/nodes`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct OverviewNode {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: String,
    pub datacenter: String,
    pub node_pool: PoolName,
    pub status: NodeStatus,
    pub drain: bool,
    pub eligible: bool,
    /// What allocations may reserve.
    pub capacity: CpuAndMemory,
    pub allocated: CpuAndMemory,
    pub allocs: u32,
}

/// An item of `GET /v1/overview/jobs`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct OverviewJob {
    #[serde(rename = "ID")]
    pub id: JobId,
    pub namespace: Namespace,
    #[serde(rename = "Type")]
    pub kind: JobType,
    pub periodic: bool,
    pub parameterized: bool,
    pub status: JobStatus,
    pub stop: bool,
    pub version: u64,
    pub submit_time: Timestamp,
    /// The sum of its groups' counts. `None` for a job that runs on every node.
    pub desired: Option<u64>,
    /// These three count the allocations that the servers still want and have not replaced.
    pub starting: u32,
    pub running: u32,
    pub complete: u32,
    pub allocated: CpuAndMemory,
    /// The first of `/v1/job/:id/why`. A periodic job that has none takes that of its latest launch.
    pub finding: Option<Finding>,
    /// Only with `?placements=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placements: Option<Vec<NodeUsage>>,
}

/// What a job holds on one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeUsage {
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    pub allocs: u32,
    pub allocated: CpuAndMemory,
}

/// An item of `GET /v1/overview/services`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct OverviewService {
    pub name: ServiceName,
    pub namespace: Namespace,
    pub instances: u32,
    pub healthy: u32,
    pub jobs: Vec<JobId>,
    pub tags: Vec<String>,
}
