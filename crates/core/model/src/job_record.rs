//! What the cluster knows about a job beside its specification.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Index, Labels,
    cluster::{JobHold, JobRecovery},
    cron,
    id::{AccessorId, AllocId, EvalId, GroupName, JobKey},
    is_default,
    job::{Job, Object},
    quarantine::Quarantine,
    restart::RestartHalt,
    time::Timestamp,
};

words!(
    /// Derived from a job's allocations and evaluations, never stored.
    JobStatus { Pending = "pending", Running = "running", Dead = "dead" }
);

/// A registered job. It exists from the first registration until the job is purged or collected.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    pub key: JobKey,
    /// The `job_modify_index` of the current version.
    pub revision: Index,
    /// Allocations that the scheduler wanted and could not place, by group.
    pub queued: BTreeMap<GroupName, u32>,
    /// For a periodic job, the time up to which launches have been dealt with.
    pub launched_until: Option<Timestamp>,
    /// The latest times of its schedule that have had their launch, oldest first. A clock that is set back comes to
    /// them again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launched_for: Vec<Timestamp>,
    /// Why the current version's schedule makes no more launches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_refusal: Option<String>,
    /// Newest first.
    pub scaling_events: Vec<ScalingEvent>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub restart_halts: BTreeMap<GroupName, RestartHalt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Arc<JobRecovery>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Arc<Quarantine>>,
    pub modify_index: Index,
}

impl JobRecord {
    pub fn hold(&self) -> Option<JobHold> {
        self.recovery.as_ref()?.hold
    }

    pub fn is_surplus(&self, alloc: AllocId) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| recovery.surplus.contains(&alloc))
    }

    /// Drops the recovery once nothing is left to resolve.
    pub fn edit_recovery(&mut self, edit: impl FnOnce(&mut JobRecovery)) {
        let mut recovery = self.recovery.take().map(Arc::unwrap_or_clone).unwrap_or_default();
        edit(&mut recovery);
        self.recovery = (!is_default(&recovery)).then(|| Arc::new(recovery));
    }

    /// The first time of the job's schedule that has not been dealt with. Admission has checked the schedule.
    pub fn next_launch(&self, job: &Job) -> Option<Timestamp> {
        let periodic = job.periodic.as_ref().filter(|_| self.launch_refusal.is_none())?;
        let timetable = cron::Timetable::parse(periodic).ok()?;
        let mut next = timetable.next(self.launched_until.unwrap_or(job.submit_time))?;
        while self.launched_for.contains(&next) {
            next = timetable.next(next)?;
        }
        Some(next)
    }
}

/// One version of a job. It is kept while it is in the job's history or an allocation runs it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobVersion {
    pub job: Arc<Job>,
    /// A deployment of it has succeeded, or an operator said so.
    pub stable: bool,
    /// An automatic revert registered it, so its canaries need no promotion by hand.
    pub auto_reverted: bool,
    /// It was adopted from a node in a recovery, so it is no part of the job's history.
    #[serde(skip_serializing_if = "is_default")]
    pub foreign: bool,
    pub tag: Option<VersionTag>,
    pub submission: Option<Arc<Submission>>,
    /// The token that registered it, or the version or the parent that it was made from.
    #[serde(skip_serializing_if = "is_default")]
    pub submitted_by: Option<AccessorId>,
}

impl JobVersion {
    /// What a version that is made from this one takes over, apart from the job.
    pub fn origin(&self) -> Self {
        Self { submission: self.submission.clone(), submitted_by: self.submitted_by, ..Self::default() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VersionTag {
    pub name: String,
    pub description: String,
    pub tagged_at: Timestamp,
}

/// The file that a version came from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub source: String,
    pub format: String,
    pub variable_flags: Labels,
    pub variables: String,
}

/// A change of a group's count, or an autoscaler's note about one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScalingEvent {
    pub group: GroupName,
    pub time: Timestamp,
    pub count: Option<u32>,
    pub previous_count: u32,
    pub message: String,
    pub error: bool,
    pub meta: Object,
    pub eval_id: Option<EvalId>,
    pub create_index: Index,
}

impl ScalingEvent {
    /// In bytes of memory, roughly.
    pub fn size(&self) -> usize {
        fn of_object(object: &Object) -> usize {
            object.iter().map(|(key, value)| key.len() + of_value(value)).sum()
        }
        /// The request's decoder has bounded the depth.
        fn of_value(value: &Value) -> usize {
            let inner = match value {
                Value::String(text) => text.len(),
                Value::Array(items) => items.iter().map(of_value).sum(),
                Value::Object(object) => of_object(object),
                Value::Null | Value::Bool(_) | Value::Number(_) => 0,
            };
            size_of::<Value>() + inner
        }
        size_of::<Self>() + self.group.len() + self.message.len() + of_object(&self.meta)
    }
}
