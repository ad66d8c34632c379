//! A job's counts, their history, and the policies that an autoscaler reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index,
    id::{EvalId, GroupName, JobId, Namespace, ScalingPolicyId},
    job::{Job, Object, TaskGroup},
    job_record,
    time::Timestamp,
};
use uuid::Uuid;

/// `PUT /v1/job/:id/scale`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ScaleRequest {
    /// `None` only records an event.
    pub count: Option<u32>,
    pub target: Target,
    pub message: String,
    pub error: bool,
    pub meta: Object,
    /// Allows a count outside the policy's bounds.
    pub policy_override: bool,
    pub enforce_index: bool,
    /// With `enforce_index`, or if it is not 0, the job's `JobModifyIndex` must be this.
    pub job_modify_index: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Target {
    pub namespace: Namespace,
    pub job: JobId,
    pub group: GroupName,
}

/// `GET /v1/job/:id/scale`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ScaleStatus {
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub namespace: Namespace,
    pub job_create_index: Index,
    pub job_modify_index: Index,
    pub job_stopped: bool,
    pub task_groups: BTreeMap<GroupName, GroupScale>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GroupScale {
    pub desired: u32,
    pub placed: u32,
    pub running: u32,
    pub healthy: u32,
    pub unhealthy: u32,
    /// Newest first.
    pub events: Vec<ScalingEvent>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ScalingEvent {
    pub time: Timestamp,
    pub count: Option<u32>,
    pub previous_count: u32,
    pub message: String,
    pub error: bool,
    pub meta: Object,
    #[serde(rename = "EvalID", skip_serializing_if = "Option::is_none")]
    pub eval_id: Option<EvalId>,
    pub create_index: Index,
}

impl From<&job_record::ScalingEvent> for ScalingEvent {
    fn from(event: &job_record::ScalingEvent) -> Self {
        Self {
            time: event.time,
            count: event.count,
            previous_count: event.previous_count,
            message: event.message.clone(),
            error: event.error,
            meta: event.meta.clone(),
            eval_id: event.eval_id,
            create_index: event.create_index,
        }
    }
}

/// An item of `GET /v1/scaling/policies`, and the whole of `GET /v1/scaling/policy/:id`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ScalingPolicy {
    #[serde(rename = "ID")]
    pub id: ScalingPolicyId,
    pub namespace: Namespace,
    #[serde(rename = "Type")]
    pub kind: String,
    pub target: Target,
    pub enabled: bool,
    pub min: u32,
    pub max: u32,
    pub policy: Object,
    pub create_index: Index,
    pub modify_index: Index,
}

impl ScalingPolicy {
    /// A policy is not stored: it is a group's `scaling` block, and its id is derived from its place.
    pub fn id_of(job: &Job, group: &TaskGroup) -> ScalingPolicyId {
        let place = format!("{}\0{}\0{}", job.namespace, job.id, group.name);
        ScalingPolicyId::from_u128(Uuid::new_v5(&Uuid::nil(), place.as_bytes()).as_u128())
    }

    pub fn of(job: &Job, group: &TaskGroup) -> Option<Self> {
        group.scaling.as_ref().map(|scaling| Self {
            id: Self::id_of(job, group),
            namespace: job.namespace.clone(),
            kind: scaling.kind.clone(),
            target: Target { namespace: job.namespace.clone(), job: job.id.clone(), group: group.name.clone() },
            enabled: scaling.enabled && !job.stop,
            min: scaling.min,
            max: scaling.max,
            policy: scaling.policy.clone(),
            create_index: job.create_index,
            modify_index: job.job_modify_index,
        })
    }
}
