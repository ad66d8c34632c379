//! Deployments, and the requests that control them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index,
    deployment::{self, DeploymentStatus, GroupRollout},
    id::{AllocId, DeploymentId, EvalId, GroupName, JobId, Namespace},
    time::{Nanos, Timestamp},
};

use crate::Time;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Deployment {
    #[serde(rename = "ID")]
    pub id: DeploymentId,
    pub namespace: Namespace,
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub job_version: u64,
    pub job_modify_index: Index,
    pub job_spec_modify_index: Index,
    pub job_create_index: Index,
    pub is_multiregion: bool,
    pub task_groups: BTreeMap<GroupName, GroupState>,
    pub status: DeploymentStatus,
    pub status_description: String,
    pub eval_priority: u32,
    pub create_index: Index,
    pub modify_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl From<&deployment::Deployment> for Deployment {
    fn from(deployment: &deployment::Deployment) -> Self {
        Self {
            id: deployment.id,
            namespace: deployment.job_key.namespace.clone(),
            job_id: deployment.job_key.id.clone(),
            job_version: deployment.job_version,
            job_modify_index: deployment.job_revision,
            job_spec_modify_index: deployment.job_revision,
            job_create_index: deployment.job_create_index,
            is_multiregion: false,
            task_groups: deployment.groups.iter().map(|(name, group)| (name.clone(), group.into())).collect(),
            status: deployment.status(),
            status_description: deployment.description(),
            eval_priority: deployment.eval_priority,
            create_index: deployment.create_index,
            modify_index: deployment.modify_index,
            create_time: deployment.create_time,
            modify_time: deployment.modify_time,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GroupState {
    pub auto_revert: bool,
    pub auto_promote: bool,
    pub progress_deadline: Nanos,
    pub require_progress_by: Option<Time>,
    pub promoted: bool,
    pub placed_canaries: Vec<AllocId>,
    pub desired_canaries: u32,
    pub desired_total: u32,
    pub placed_allocs: u32,
    pub healthy_allocs: u32,
    pub unhealthy_allocs: u32,
}

impl From<&GroupRollout> for GroupState {
    fn from(group: &GroupRollout) -> Self {
        Self {
            auto_revert: group.auto_revert,
            auto_promote: group.auto_promote,
            progress_deadline: group.progress_deadline,
            require_progress_by: group.require_progress_by.map(Time),
            promoted: group.promoted,
            placed_canaries: group.placed_canaries.clone(),
            desired_canaries: group.desired_canaries,
            desired_total: group.desired_total,
            placed_allocs: group.placed,
            healthy_allocs: group.healthy,
            unhealthy_allocs: group.unhealthy,
        }
    }
}

/// `PUT /v1/deployment/promote/:id`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PromoteRequest {
    #[serde(rename = "DeploymentID", serialize_with = "crate::or_blank")]
    pub deployment_id: Option<DeploymentId>,
    pub all: bool,
    pub groups: Vec<GroupName>,
}

/// `PUT /v1/deployment/pause/:id`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PauseRequest {
    #[serde(rename = "DeploymentID", serialize_with = "crate::or_blank")]
    pub deployment_id: Option<DeploymentId>,
    pub pause: bool,
}

/// `PUT /v1/deployment/allocation-health/:id`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HealthRequest {
    #[serde(rename = "DeploymentID", serialize_with = "crate::or_blank")]
    pub deployment_id: Option<DeploymentId>,
    #[serde(rename = "HealthyAllocationIDs")]
    pub healthy_allocation_ids: Vec<AllocId>,
    #[serde(rename = "UnhealthyAllocationIDs")]
    pub unhealthy_allocation_ids: Vec<AllocId>,
}

/// The answer to each of those, and to `PUT /v1/deployment/fail/:id`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DeploymentWritten {
    #[serde(rename = "EvalID", serialize_with = "crate::or_blank")]
    pub eval_id: Option<EvalId>,
    pub eval_create_index: Index,
    pub deployment_modify_index: Index,
    /// The old version that was registered again.
    pub reverted_job_version: Option<u64>,
    pub index: Index,
}
