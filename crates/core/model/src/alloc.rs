//! An allocation: one task group placed on one node.
//!
//! What the servers want of it is kept apart from what its node reports, and each side writes only its own part.

use std::{ops, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Index,
    id::{AllocId, DeploymentId, EvalId, GroupName, JobKey, NodeId},
    is_default,
    job::{Job, ReschedulePolicy, Task, TaskGroup},
    placement::PlacementMetrics,
    resources::Reservation,
    restart::{RestartReport, RestartTurn, ServiceDependencies},
    service::ServiceInstance,
    stop::DesiredDescription,
    task_state::TaskState,
    time::{Nanos, Timestamp},
};

/// An allocation with the job version that it runs, which it shares with its siblings. It derefs to its record.
#[derive(Debug, Clone, PartialEq)]
pub struct Allocation {
    /// The version that the record's `job_key` and `job_revision` name. Change it with [`Self::set_job`].
    pub job: Arc<Job>,
    pub record: AllocRecord,
}

impl Allocation {
    /// A pending allocation that the servers want to run. The caller adds where it runs and what it holds.
    pub fn new(id: AllocId, job: Arc<Job>, group: GroupName, index: u32) -> Self {
        let (job_key, job_revision) = (job.key(), job.job_modify_index);
        Self { job, record: AllocRecord { id, job_key, job_revision, group, index, ..AllocRecord::default() } }
    }

    pub fn set_job(&mut self, job: Arc<Job>) {
        self.record.job_revision = job.job_modify_index;
        self.job = job;
    }

    pub fn task_group(&self) -> Option<&TaskGroup> {
        self.job.group(&self.group)
    }

    /// The `memory_max` that applies to one of its tasks: 0 for none, and -1 for no limit.
    pub fn memory_max_mb(&self, task: &Task) -> i64 {
        if self.ignores_memory_max { 0 } else { task.resources.memory_max_mb }
    }

    /// Of its leader or, without one, its main tasks: the one that has run for longest.
    pub fn longest_running_task(&self) -> Option<&TaskState> {
        let tasks = &self.task_group()?.tasks;
        let led = tasks.iter().any(|task| task.leader);
        let counts = |state: &&TaskState| {
            tasks.iter().any(|task| task.name == state.name && if led { task.leader } else { task.lifecycle.is_none() })
        };
        let started = self.observed.tasks.iter().filter(|state| state.started_at.is_some());
        started.filter(counts).min_by_key(|state| state.started_at)
    }
}

impl ops::Deref for Allocation {
    type Target = AllocRecord;

    fn deref(&self) -> &AllocRecord {
        &self.record
    }
}

impl ops::DerefMut for Allocation {
    fn deref_mut(&mut self) -> &mut AllocRecord {
        &mut self.record
    }
}

/// Writes the record alone, so a placement costs the same whatever the size of its job.
impl Serialize for Allocation {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.record.serialize(serializer)
    }
}

words!(DesiredStatus { Run = "run", Stop = "stop", Evict = "evict" });

/// An allocation as it is in the log and on the link.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocRecord {
    pub id: AllocId,
    pub job_key: JobKey,
    /// The `job_modify_index` of the version that it runs.
    pub job_revision: Index,
    pub group: GroupName,
    /// The number in its name: `web.app[3]`.
    pub index: u32,
    pub node_id: NodeId,
    pub eval_id: EvalId,
    pub reservation: Reservation,
    /// It was placed while memory oversubscription was off.
    #[serde(skip_serializing_if = "is_default")]
    pub ignores_memory_max: bool,
    /// Shared by the allocations of one group that one plan placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Arc<PlacementMetrics>>,

    #[serde(skip_serializing_if = "is_default")]
    pub desired: DesiredStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_description: Option<DesiredDescription>,
    #[serde(skip_serializing_if = "is_default")]
    pub transition: Transition,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment_id: Option<DeploymentId>,
    /// It is a canary that has not been promoted.
    #[serde(skip_serializing_if = "is_default")]
    pub canary: bool,
    /// The verdict for its present deployment or migration. Set once; cleared when it joins another deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthVerdict>,
    /// Boxed because most allocations have none. Read it with [`Self::lineage`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Box<Lineage>>,
    /// The answer to its latest request to restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_turn: Option<RestartTurn>,

    /// The node's last report, except that the servers set the status to `lost` or `unknown`.
    #[serde(skip_serializing_if = "is_default")]
    pub observed: Observed,
    /// Boxed because it is noted only where a decision may need it.
    #[serde(rename = "heard", skip_serializing_if = "Option::is_none")]
    pub report_times: Option<Box<ReportTimes>>,

    pub create_index: Index,
    pub modify_index: Index,
    /// When the servers last changed their part. Only such changes are sent to the node.
    pub desired_index: Index,
    /// When `health` was last set.
    #[serde(skip_serializing_if = "is_default")]
    pub health_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl AllocRecord {
    pub fn name(&self) -> String {
        format!("{}.{}[{}]", self.job_key.id, self.group, self.index)
    }

    pub fn status(&self) -> ClientStatus {
        self.observed.status
    }

    /// The servers want it and it has not ended. Exactly these allocations hold their reservations.
    pub fn is_live(&self) -> bool {
        self.desired == DesiredStatus::Run && !self.status().is_terminal()
    }

    pub fn is_healthy(&self) -> bool {
        self.health.is_some_and(|verdict| verdict.healthy)
    }

    pub fn is_unhealthy(&self) -> bool {
        self.health.is_some_and(|verdict| !verdict.healthy)
    }

    pub fn lineage(&self) -> &Lineage {
        static NONE: Lineage = Lineage {
            previous: None,
            next: None,
            disk: None,
            next_takes_disk: false,
            reschedules: Vec::new(),
            followup_eval: None,
            preempted: Vec::new(),
            preempted_by: None,
            disconnected_at: None,
        };
        self.lineage.as_deref().unwrap_or(&NONE)
    }

    pub fn lineage_mut(&mut self) -> &mut Lineage {
        self.lineage.get_or_insert_default()
    }

    /// When the report of its end reached the servers, or else when it last changed.
    pub fn ended_at(&self) -> Timestamp {
        self.report_times.as_ref().and_then(|report_times| report_times.ended).unwrap_or(self.modify_time)
    }

    /// The policy allows one more replacement of it, given that it failed at `failed_at`.
    pub fn has_reschedules_left(&self, policy: &ReschedulePolicy, failed_at: Timestamp) -> bool {
        let recent = self.lineage().reschedules.iter().filter(|event| failed_at - event.time < policy.interval);
        !self.is_in_doubt() && (policy.unlimited || recent.count() < policy.attempts as usize)
    }

    /// Its work may have been done, so only an operator has it run again.
    pub fn is_in_doubt(&self) -> bool {
        self.observed.tasks.iter().any(|task| task.in_doubt)
    }

    /// It failed through a fault of its node.
    pub fn is_displaced(&self) -> bool {
        self.observed.tasks.iter().any(|task| task.displaced)
    }

    /// Its node rejected it before any of its tasks had started.
    pub fn was_rejected_by_node(&self) -> bool {
        self.is_displaced() && self.observed.tasks.iter().all(|task| task.started_at.is_none() && !task.in_doubt)
    }
}

/// When the reports of an allocation's start and end reached the servers. They decide by these, since a node's own
/// times are of another clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportTimes {
    /// Since when its leader has run or, without one, the longest running of its main tasks.
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
}

/// What the servers ask the scheduler or the node to do with an allocation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transition {
    pub migrate: Option<bool>,
    /// Its replacement takes one of the attempts of its `reschedule` block.
    pub reschedule: Option<bool>,
    pub force_reschedule: Option<bool>,
    pub no_shutdown_delay: Option<bool>,
}

impl Transition {
    /// Takes the fields that `newer` sets and keeps the rest.
    pub fn merge(&mut self, newer: Self) {
        self.migrate = newer.migrate.or(self.migrate);
        self.reschedule = newer.reschedule.or(self.reschedule);
        self.force_reschedule = newer.force_reschedule.or(self.force_reschedule);
        self.no_shutdown_delay = newer.no_shutdown_delay.or(self.no_shutdown_delay);
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HealthVerdict {
    pub healthy: bool,
    pub time: Timestamp,
}

/// How an allocation is tied to those before and after it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    pub previous: Option<AllocId>,
    pub next: Option<AllocId>,
    /// The allocation that made the sticky disk which this one takes over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<AllocId>,
    #[serde(skip_serializing_if = "is_default")]
    pub next_takes_disk: bool,
    /// The failures that led to it, oldest first.
    pub reschedules: Vec<Reschedule>,
    /// The evaluation that will replace it, or give it up, once a delay has passed.
    pub followup_eval: Option<EvalId>,
    pub preempted: Vec<AllocId>,
    pub preempted_by: Option<AllocId>,
    /// Set when it becomes `unknown`, and cleared when the scheduler has dealt with its return.
    pub disconnected_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reschedule {
    pub time: Timestamp,
    pub previous_alloc: AllocId,
    pub previous_node: NodeId,
    pub delay: Nanos,
}

words!(ClientStatus {
    Pending = "pending",
    Running = "running",
    Complete = "complete",
    Failed = "failed",
    Lost = "lost",
    Unknown = "unknown",
});

impl ClientStatus {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Complete | Self::Failed | Self::Lost)
    }
}

/// The state of an allocation on its node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    pub status: ClientStatus,
    pub tasks: Vec<TaskState>,
    /// The services that it offers now. A stopping task's are taken out before it is signalled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceInstance>,
    /// Its address in its own network namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<std::net::IpAddr>,
    /// It has taken over the sticky data of those before it.
    #[serde(skip_serializing_if = "is_default")]
    pub took_disk: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Box<RestartReport>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Box<ServiceDependencies>>,
}

impl Observed {
    pub fn is_quarantined(&self) -> bool {
        self.tasks.iter().any(|task| task.quarantined)
    }
}

/// A node's whole report about one allocation. A newer report replaces an older one whole.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocReport {
    pub id: AllocId,
    pub observed: Observed,
    pub health: Option<HealthVerdict>,
    /// The deployment that the verdict is for. One for any other deployment is dropped.
    pub deployment_id: Option<DeploymentId>,
}
