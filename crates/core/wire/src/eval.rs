//! Evaluations, and the scheduler's metrics of a placement.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index,
    eval::{self, EvalStatus, Trigger},
    id::{DeploymentId, EvalId, GroupName, JobId, Namespace, NodeId, PoolName, TaskName},
    job::JobType,
    placement::PlacementMetrics,
    time::Timestamp,
};

use crate::{Time, plan::Annotations, resources::Resources};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Evaluation {
    #[serde(rename = "ID")]
    pub id: EvalId,
    pub namespace: Namespace,
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub job_modify_index: Index,
    #[serde(rename = "Type")]
    pub kind: JobType,
    pub priority: u32,
    pub triggered_by: Trigger,
    #[serde(rename = "NodeID", skip_serializing_if = "Option::is_none")]
    pub node_id: Option<NodeId>,
    #[serde(rename = "DeploymentID", skip_serializing_if = "Option::is_none")]
    pub deployment_id: Option<DeploymentId>,
    pub status: EvalStatus,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub status_description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_until: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_eval: Option<EvalId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_eval: Option<EvalId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_eval: Option<EvalId>,
    /// With `?related=true`: those that it leads to or comes from.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub related_evals: Vec<Evaluation>,
    #[serde(rename = "FailedTGAllocs", skip_serializing_if = "crate::is_default")]
    pub failed_tg_allocs: BTreeMap<GroupName, Metrics>,
    /// The jobs of `depends_on` that were not ready.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub waiting_for: Vec<JobId>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub queued_allocations: BTreeMap<GroupName, u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_annotations: Option<Annotations>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub snapshot_index: Index,
    pub create_index: Index,
    pub modify_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl From<&eval::Evaluation> for Evaluation {
    fn from(eval: &eval::Evaluation) -> Self {
        let none_queued = eval.changes.iter().map(|(group, _)| (group.clone(), 0));
        Self {
            id: eval.id,
            namespace: eval.job_key.namespace.clone(),
            job_id: eval.job_key.id.clone(),
            job_modify_index: eval.job_modify_index,
            kind: eval.job_type,
            priority: eval.priority,
            triggered_by: eval.trigger,
            node_id: eval.node_id,
            deployment_id: eval.deployment_id,
            status: eval.status,
            status_description: eval.description.clone(),
            wait_until: eval.wait_until.map(Time),
            previous_eval: eval.previous,
            next_eval: eval.next,
            blocked_eval: eval.blocked,
            related_evals: Vec::new(),
            failed_tg_allocs: Metrics::by_group(&eval.failed),
            waiting_for: eval.waiting_for.clone(),
            queued_allocations: none_queued.chain(eval.queued.clone()).collect(),
            plan_annotations: (!eval.changes.is_empty()).then(|| Annotations::of(eval.changes.iter().cloned())),
            snapshot_index: eval.snapshot_index,
            create_index: eval.create_index,
            modify_index: eval.modify_index,
            create_time: eval.create_time,
            modify_time: eval.modify_time,
        }
    }
}

/// The fields mean what they do in [`PlacementMetrics`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Metrics {
    pub node_pool: PoolName,
    pub nodes_in_pool: u32,
    pub nodes_evaluated: u32,
    pub nodes_available: BTreeMap<String, u32>,
    pub nodes_filtered: u32,
    pub class_filtered: BTreeMap<String, u32>,
    pub constraint_filtered: BTreeMap<String, u32>,
    pub nodes_exhausted: u32,
    pub class_exhausted: BTreeMap<String, u32>,
    pub dimension_exhausted: BTreeMap<String, u32>,
    pub resources_exhausted: BTreeMap<TaskName, Resources>,
    pub quota_exhausted: Vec<String>,
    pub coalesced_failures: u32,
}

impl Metrics {
    pub fn by_group(failed: &BTreeMap<GroupName, PlacementMetrics>) -> BTreeMap<GroupName, Self> {
        failed.iter().map(|(group, metrics)| (group.clone(), metrics.into())).collect()
    }
}

impl From<&PlacementMetrics> for Metrics {
    fn from(metrics: &PlacementMetrics) -> Self {
        let in_only_datacenter = metrics.datacenter.as_ref().map(|name| (name.to_string(), metrics.nodes_evaluated));
        let exhausted = metrics.resources_exhausted.iter().map(|(task, amount)| (task.clone(), (*amount).into()));
        Self {
            node_pool: metrics.pool.clone(),
            nodes_in_pool: metrics.nodes_in_pool,
            nodes_evaluated: metrics.nodes_evaluated,
            nodes_available: metrics.nodes_available.clone().into_iter().chain(in_only_datacenter).collect(),
            nodes_filtered: metrics.nodes_filtered,
            class_filtered: metrics.class_filtered.clone(),
            constraint_filtered: metrics.constraint_filtered.clone(),
            nodes_exhausted: metrics.nodes_exhausted,
            class_exhausted: metrics.class_exhausted.clone(),
            dimension_exhausted: metrics.dimension_exhausted.clone(),
            resources_exhausted: exhausted.collect(),
            quota_exhausted: metrics.quota_exhausted.clone(),
            coalesced_failures: metrics.coalesced_failures,
        }
    }
}

/// `GET /v1/evaluations/count`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EvalCount {
    pub count: usize,
}

/// `DELETE /v1/evaluations`, with one of the two fields. The answer is an [`EvalCount`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DeleteRequest {
    #[serde(rename = "EvalIDs")]
    pub eval_ids: Vec<EvalId>,
    pub filter: String,
}
