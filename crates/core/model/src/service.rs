//! A service as a running allocation offers it, with the results of its checks.

use serde::{Deserialize, Serialize};

use crate::{
    Labels,
    id::{ServiceName, TaskName},
    job::{OnUpdate, Provider},
    time::Timestamp,
};

/// Part of an allocation's report, so it cannot outlive the allocation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceInstance {
    /// Unique in the cluster and the same for as long as the allocation lives.
    pub id: String,
    pub name: ServiceName,
    /// `None` for a group's service.
    pub task: Option<TaskName>,
    pub provider: Provider,
    pub address: String,
    pub port: u16,
    pub tags: Vec<String>,
    pub meta: Labels,
    pub checks: Vec<CheckResult>,
}

impl ServiceInstance {
    /// The worst of its checks.
    pub fn status(&self) -> CheckStatus {
        self.checks.iter().map(|check| check.status).max().unwrap_or(CheckStatus::Passing)
    }
}

words!(
    /// Ordered from best to worst.
    CheckStatus { Passing = "passing", Warning = "warning", Pending = "pending", Critical = "critical" }
);

/// A node reports a result when its status changes, not at every run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckResult {
    pub id: String,
    pub name: String,
    pub status: CheckStatus,
    pub on_update: OnUpdate,
    pub output: String,
    /// The status of an HTTP check's answer.
    pub status_code: Option<u16>,
    pub time: Timestamp,
}

/// An instance with where it runs: an entry of the catalogue.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogueEntry {
    pub instance: ServiceInstance,
    pub job: crate::id::JobKey,
    pub alloc_id: crate::id::AllocId,
    pub node_id: crate::id::NodeId,
    pub node_name: String,
    pub datacenter: String,
    /// Its checks pass, its node is ready, and its allocation has not been asked to stop.
    pub healthy: bool,
    /// It is out of the catalogue for a restart, and this is how it was. See [`crate::restart::ServiceDependencies`].
    #[serde(skip_serializing_if = "crate::is_default")]
    pub withdrawn: bool,
    pub create_index: crate::Index,
    pub modify_index: crate::Index,
}
