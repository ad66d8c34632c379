//! A dry run of a job's registration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tarpan_model::{
    Index,
    id::{GroupName, JobId},
    placement::GroupChanges,
};

use crate::{
    Time,
    alloc::AllocStub,
    diff::JobDiff,
    eval::{Evaluation, Metrics},
};

/// `PUT /v1/job/:id/plan`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PlanRequest {
    pub job: Value,
    pub diff: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobPlan {
    /// The modify index of the registered job; 0 if there is none.
    pub job_modify_index: Index,
    pub diff: Option<JobDiff>,
    pub annotations: Annotations,
    /// `None` if everything fits.
    #[serde(rename = "FailedTGAllocs")]
    pub failed_tg_allocs: Option<BTreeMap<GroupName, Metrics>>,
    /// The jobs of `depends_on` that are not ready.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub waiting_for: Vec<JobId>,
    pub created_evals: Vec<Evaluation>,
    pub next_periodic_launch: Option<Time>,
    pub warnings: String,
    pub index: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Annotations {
    #[serde(rename = "DesiredTGUpdates")]
    pub desired_tg_updates: BTreeMap<GroupName, DesiredUpdates>,
    pub preempted_allocs: Vec<AllocStub>,
}

impl Annotations {
    pub fn of(groups: impl IntoIterator<Item = (GroupName, GroupChanges)>) -> Self {
        let desired_tg_updates = groups.into_iter().map(|(group, changes)| (group, changes.into())).collect();
        Self { desired_tg_updates, preempted_allocs: Vec::new() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DesiredUpdates {
    pub ignore: u32,
    pub place: u32,
    pub migrate: u32,
    pub stop: u32,
    pub in_place_update: u32,
    pub destructive_update: u32,
    pub canary: u32,
    pub preemptions: u32,
    pub disconnect: u32,
    pub reconnect: u32,
    pub reschedule_now: u32,
    pub reschedule_later: u32,
}

impl From<GroupChanges> for DesiredUpdates {
    fn from(changes: GroupChanges) -> Self {
        Self {
            ignore: changes.ignore,
            place: changes.place,
            migrate: changes.migrate,
            stop: changes.stop,
            in_place_update: changes.in_place,
            destructive_update: changes.destructive,
            canary: changes.canary,
            preemptions: changes.preemptions,
            disconnect: changes.disconnect,
            reconnect: changes.reconnect,
            reschedule_now: changes.reschedule_now,
            reschedule_later: changes.reschedule_later,
        }
    }
}
