//! Allocations, as items of a list and in full.

use std::{borrow::Cow, collections::BTreeMap, ops::Deref};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tarpan_model::{
    Index,
    alloc::{self, ClientStatus, DesiredStatus},
    id::{AllocId, DeploymentId, EvalId, GroupName, JobId, Namespace, NodeId, TaskName},
    job::JobType,
    stop::DesiredDescription,
    time::{Nanos, Timestamp},
};

use crate::{
    Time, decode_value,
    eval::Metrics,
    job::Job,
    resources::{AllocatedResources, Resources, TaskMemory},
    task::TaskState,
};

/// An item of a list of allocations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AllocStub {
    #[serde(rename = "ID")]
    pub id: AllocId,
    #[serde(rename = "EvalID")]
    pub eval_id: EvalId,
    pub name: String,
    pub namespace: Namespace,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    pub node_name: String,
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub job_type: JobType,
    pub job_version: u64,
    pub task_group: GroupName,
    /// In a list, only with `?resources=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_resources: Option<AllocatedResources>,
    pub desired_status: DesiredStatus,
    #[serde(serialize_with = "crate::or_blank")]
    pub desired_description: Option<DesiredDescription>,
    pub desired_transition: DesiredTransition,
    pub client_status: ClientStatus,
    pub client_description: Cow<'static, str>,
    pub task_states: BTreeMap<TaskName, TaskState>,
    #[serde(rename = "DeploymentID", skip_serializing_if = "Option::is_none")]
    pub deployment_id: Option<DeploymentId>,
    pub deployment_status: Option<AllocHealth>,
    #[serde(rename = "FollowupEvalID", serialize_with = "crate::or_blank")]
    pub followup_eval_id: Option<EvalId>,
    #[serde(serialize_with = "crate::or_blank")]
    pub next_allocation: Option<AllocId>,
    pub reschedule_tracker: Option<RescheduleTracker>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub preempted_allocations: Vec<AllocId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempted_by_allocation: Option<AllocId>,
    pub create_index: Index,
    pub modify_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl AllocStub {
    pub fn new(alloc: &alloc::Allocation, node_name: &str) -> Self {
        let mut stub = Self::without_tasks(alloc, node_name);
        stub.task_states.extend(alloc.observed.tasks.iter().map(|task| (task.name.clone(), task.into())));
        stub
    }

    pub fn without_tasks(alloc: &alloc::Allocation, node_name: &str) -> Self {
        let lineage = alloc.lineage();
        let events: Vec<_> = lineage.reschedules.iter().map(RescheduleEvent::from).collect();
        Self {
            id: alloc.id,
            eval_id: alloc.eval_id,
            name: alloc.name(),
            namespace: alloc.job_key.namespace.clone(),
            node_id: alloc.node_id,
            node_name: node_name.to_owned(),
            job_id: alloc.job_key.id.clone(),
            job_type: alloc.job.kind,
            job_version: alloc.job.version,
            task_group: alloc.group.clone(),
            allocated_resources: None,
            desired_status: alloc.desired,
            desired_description: alloc.desired_description.clone(),
            desired_transition: alloc.transition.into(),
            client_status: alloc.status(),
            client_description: describe(alloc.status()).into(),
            task_states: BTreeMap::new(),
            deployment_id: alloc.deployment_id,
            deployment_status: (alloc.canary || alloc.health.is_some()).then(|| alloc.into()),
            followup_eval_id: lineage.followup_eval,
            next_allocation: lineage.next,
            reschedule_tracker: (!events.is_empty()).then_some(RescheduleTracker { events }),
            preempted_allocations: lineage.preempted.clone(),
            preempted_by_allocation: lineage.preempted_by,
            create_index: alloc.create_index,
            modify_index: alloc.modify_index,
            create_time: alloc.create_time,
            modify_time: alloc.modify_time,
        }
    }
}

fn describe(status: ClientStatus) -> &'static str {
    match status {
        ClientStatus::Pending => "No tasks have started",
        ClientStatus::Running => "Tasks are running",
        ClientStatus::Complete => "All tasks have completed",
        ClientStatus::Failed => "Failed tasks",
        ClientStatus::Lost => "Its node is down",
        ClientStatus::Unknown => "Its node is disconnected",
    }
}

/// An allocation in full. It derefs to the fields that it shares with a list's item.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Allocation {
    #[serde(flatten)]
    pub stub: AllocStub,
    #[serde(flatten)]
    pub detail: AllocDetail,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AllocDetail {
    /// Left out of events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    pub metrics: Metrics,
    pub resources: Resources,
    pub task_resources: BTreeMap<TaskName, Resources>,
    pub shared_resources: Resources,
    #[serde(serialize_with = "crate::or_blank")]
    pub previous_allocation: Option<AllocId>,
    pub network_status: Option<NetworkStatus>,
    pub alloc_modify_index: Index,
}

impl Allocation {
    pub fn new(alloc: &alloc::Allocation, node_name: &str, job: Option<Job>) -> Self {
        let held = AllocatedResources::from(alloc);
        let shared_resources = Resources::from(&held.shared);
        let amount = alloc.reservation.amount;
        let most = |task: &TaskMemory| task.memory_max_mb.max(task.memory_mb.cast_signed());
        let memory_max_mb = held.tasks.values().map(|task| most(&task.memory)).sum();
        let detail = AllocDetail {
            job,
            metrics: alloc.metrics.as_deref().map(Metrics::from).unwrap_or_default(),
            resources: Resources { memory_max_mb, networks: shared_resources.networks.clone(), ..amount.into() },
            task_resources: held.tasks.iter().map(|(name, task)| (name.clone(), task.into())).collect(),
            shared_resources,
            previous_allocation: alloc.lineage().previous,
            network_status: alloc.observed.address.map(|address| NetworkStatus { address: address.to_string() }),
            alloc_modify_index: alloc.desired_index,
        };
        Self { stub: AllocStub { allocated_resources: Some(held), ..AllocStub::new(alloc, node_name) }, detail }
    }
}

impl Deref for Allocation {
    type Target = AllocStub;

    fn deref(&self) -> &AllocStub {
        &self.stub
    }
}

/// Written out because a flattened field would not be read leniently.
impl<'de> Deserialize<'de> for Allocation {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let read = || Ok(Self { stub: decode_value(value.clone())?, detail: decode_value(value)? });
        read().map_err(|error: serde_json::Error| serde::de::Error::custom(error))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NetworkStatus {
    pub address: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DesiredTransition {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migrate: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reschedule: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_reschedule: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_shutdown_delay: Option<bool>,
}

impl From<alloc::Transition> for DesiredTransition {
    fn from(transition: alloc::Transition) -> Self {
        let alloc::Transition { migrate, reschedule, force_reschedule, no_shutdown_delay } = transition;
        Self { migrate, reschedule, force_reschedule, no_shutdown_delay }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AllocHealth {
    /// `None` until its health is decided.
    pub healthy: Option<bool>,
    pub canary: bool,
    pub timestamp: Option<Time>,
    pub modify_index: Index,
}

impl From<&alloc::Allocation> for AllocHealth {
    fn from(alloc: &alloc::Allocation) -> Self {
        Self {
            healthy: alloc.health.map(|verdict| verdict.healthy),
            canary: alloc.canary,
            timestamp: alloc.health.map(|verdict| Time(verdict.time)),
            modify_index: alloc.health_index,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RescheduleTracker {
    pub events: Vec<RescheduleEvent>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RescheduleEvent {
    pub reschedule_time: Timestamp,
    #[serde(rename = "PrevAllocID")]
    pub prev_alloc_id: AllocId,
    #[serde(rename = "PrevNodeID")]
    pub prev_node_id: NodeId,
    pub delay: Nanos,
}

impl From<&alloc::Reschedule> for RescheduleEvent {
    fn from(event: &alloc::Reschedule) -> Self {
        Self {
            reschedule_time: event.time,
            prev_alloc_id: event.previous_alloc,
            prev_node_id: event.previous_node,
            delay: event.delay,
        }
    }
}

/// The answer to `PUT /v1/allocation/:id/stop`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AllocStopped {
    #[serde(rename = "EvalID")]
    pub eval_id: EvalId,
    pub index: Index,
}
