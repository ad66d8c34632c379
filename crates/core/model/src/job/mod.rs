//! A job with every default filled in: one version of it, which never changes once it is registered.
//!
//! Its serde form is the JSON of Nomad's API. What does change about a job is in [`crate::job_record`].

mod group;
mod network;
mod placement;
mod policy;
mod service;
mod task;
mod trigger;

pub use group::*;
pub use network::*;
pub use placement::*;
pub use policy::*;
use serde::{Deserialize, Serialize};
pub use service::*;
pub use task::*;
pub use trigger::*;

use crate::{
    Index, Labels,
    id::{JobId, JobKey, Namespace, PoolName},
    time::Timestamp,
};

/// JSON whose shape is not ours to know, such as a driver's `config`.
pub type Object = serde_json::Map<String, serde_json::Value>;

words!(JobType { Service = "service", Batch = "batch", System = "system", SysBatch = "sysbatch" });

impl JobType {
    /// Its tasks are meant to end.
    pub fn is_batch(self) -> bool {
        matches!(self, Self::Batch | Self::SysBatch)
    }

    /// It runs once on every node that suits it.
    pub fn is_per_node(self) -> bool {
        matches!(self, Self::System | Self::SysBatch)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Job {
    pub stop: bool,
    pub region: String,
    pub namespace: Namespace,
    #[serde(rename = "ID")]
    pub id: JobId,
    /// Empty unless a periodic or parameterized job launched this one.
    #[serde(rename = "ParentID")]
    pub parent_id: JobId,
    pub name: String,
    #[serde(rename = "Type")]
    pub kind: JobType,
    pub priority: u32,
    pub all_at_once: bool,
    /// Patterns, in which `*` stands for any text.
    pub datacenters: Vec<String>,
    pub node_pool: PoolName,
    pub constraints: Vec<Constraint>,
    pub affinities: Vec<Affinity>,
    pub spreads: Vec<Spread>,
    pub task_groups: Vec<TaskGroup>,
    /// For display. Each group has its own merged copy, which is the one that counts.
    pub update: UpdateStrategy,
    pub periodic: Option<Periodic>,
    pub parameterized_job: Option<Parameterized>,
    pub dispatched: bool,
    pub dispatch_idempotency_token: String,
    pub payload: Option<Payload>,
    pub meta: Labels,
    #[serde(rename = "UI")]
    pub ui: Option<Object>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<Dependency>,

    // Set at registration.
    pub version: u64,
    pub submit_time: Timestamp,
    /// When the first version was registered. A job that is purged and registered again has a new one.
    pub create_index: Index,
    /// When this version was registered. With the key, it names this very value for ever.
    pub job_modify_index: Index,
}

impl Job {
    pub fn key(&self) -> JobKey {
        JobKey { namespace: self.namespace.clone(), id: self.id.clone() }
    }

    pub fn parent(&self) -> Option<JobKey> {
        (!self.parent_id.is_empty()).then(|| JobKey::new(self.namespace.clone(), self.parent_id.clone()))
    }

    pub fn group(&self, name: &str) -> Option<&TaskGroup> {
        self.task_groups.iter().find(|group| group.name == name)
    }

    /// It waits to be dispatched. A dispatched child keeps the block, but is not parameterized.
    pub fn is_parameterized(&self) -> bool {
        self.parameterized_job.is_some() && !self.dispatched
    }

    /// It launches children and has no allocations of its own.
    pub fn is_parent(&self) -> bool {
        self.periodic.is_some() || self.is_parameterized()
    }

    /// The two ask for the same thing, whenever they were registered.
    pub fn same_spec(&self, other: &Self) -> bool {
        let Self { version, submit_time, create_index, job_modify_index, .. } = *self;
        // Nearly every change is in these two, and then nothing need be copied.
        self.stop == other.stop
            && self.task_groups == other.task_groups
            && *self == Self { version, submit_time, create_index, job_modify_index, ..other.clone() }
    }
}
