//! An evaluation: a request that the scheduler look at one job, and its result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Index,
    id::{DeploymentId, EvalId, GroupName, JobId, JobKey, NodeId},
    is_default,
    job::{Job, JobType},
    placement::{GroupChanges, PlacementMetrics},
    time::Timestamp,
};

words!(EvalStatus {
    Pending = "pending",
    /// It is tried again whenever room may have appeared, or what it waits for is ready.
    Blocked = "blocked",
    Complete = "complete",
    Failed = "failed",
    Canceled = "canceled",
});

impl EvalStatus {
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Pending | Self::Blocked)
    }
}

words!(Trigger {
    JobRegister = "job-register",
    JobDeregister = "job-deregister",
    JobScaling = "job-scaling",
    PeriodicJob = "periodic-job",
    NodeUpdate = "node-update",
    NodeDrain = "node-drain",
    AllocStop = "alloc-stop",
    AllocFailure = "alloc-failure",
    DeploymentWatcher = "deployment-watcher",
    QueuedAllocs = "queued-allocs",
    FailedFollowUp = "failed-follow-up",
    Preemption = "preemption",
    MaxDisconnectTimeout = "max-disconnect-timeout",
    Reconnect = "reconnect",
});

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evaluation {
    pub id: EvalId,
    pub job_key: JobKey,
    pub job_type: JobType,
    pub job_modify_index: Index,
    pub priority: u32,
    pub trigger: Trigger,
    #[serde(skip_serializing_if = "is_default")]
    pub node_id: Option<NodeId>,
    #[serde(skip_serializing_if = "is_default")]
    pub deployment_id: Option<DeploymentId>,
    pub status: EvalStatus,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    /// It is left alone until then.
    #[serde(skip_serializing_if = "is_default")]
    pub wait_until: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub previous: Option<EvalId>,
    #[serde(skip_serializing_if = "is_default")]
    pub next: Option<EvalId>,
    /// The evaluation that holds what this one could not place.
    #[serde(skip_serializing_if = "is_default")]
    pub blocked: Option<EvalId>,
    /// Why groups could not be placed. A blocked evaluation has the latest reasons.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: BTreeMap<GroupName, PlacementMetrics>,
    /// The jobs of `depends_on` that were not ready.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_for: Vec<JobId>,
    #[serde(skip_serializing_if = "is_default")]
    pub queued: BTreeMap<GroupName, u32>,
    /// What the scheduler set out to do.
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Vec<(GroupName, GroupChanges)>,
    /// The index of the state that the scheduler looked at.
    #[serde(skip_serializing_if = "is_default")]
    pub snapshot_index: Index,
    pub create_index: Index,
    pub modify_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl Evaluation {
    /// A pending evaluation of `job`. Its indexes and times are set when it is written.
    pub fn new(id: EvalId, job: &Job, trigger: Trigger) -> Self {
        Self {
            id,
            job_key: job.key(),
            job_type: job.kind,
            job_modify_index: job.job_modify_index,
            priority: job.priority,
            trigger,
            ..Self::default()
        }
    }
}
