//! A task group: the tasks that are placed together as one allocation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Affinity, Constraint, Disconnect, MigrateStrategy, Network, Object, ReschedulePolicy, RestartPolicy, Service,
    Spread, Task, UpdateStrategy,
};
use crate::{Labels, id::GroupName, time::Nanos};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskGroup {
    pub name: GroupName,
    pub count: u32,
    pub update: Option<UpdateStrategy>,
    pub migrate: Option<MigrateStrategy>,
    pub constraints: Vec<Constraint>,
    pub scaling: Option<Scaling>,
    pub restart_policy: RestartPolicy,
    pub disconnect: Option<Disconnect>,
    pub tasks: Vec<Task>,
    pub ephemeral_disk: EphemeralDisk,
    pub meta: Labels,
    pub reschedule_policy: Option<ReschedulePolicy>,
    pub affinities: Vec<Affinity>,
    pub spreads: Vec<Spread>,
    /// At most one.
    pub networks: Vec<Network>,
    pub services: Vec<Service>,
    pub volumes: BTreeMap<String, VolumeRequest>,
    pub shutdown_delay: Option<Nanos>,
}

impl TaskGroup {
    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    pub fn network(&self) -> Option<&Network> {
        self.networks.first()
    }

    /// Its own and its tasks'.
    pub fn all_services(&self) -> impl Iterator<Item = &Service> {
        self.services.iter().chain(self.tasks.iter().flat_map(|task| &task.services))
    }

    /// The update strategy, if changes to this group are rolled out by a deployment.
    pub fn rollout(&self) -> Option<&UpdateStrategy> {
        self.update.as_ref().filter(|update| update.max_parallel > 0)
    }

    /// How long an allocation on a silent node counts as unknown rather than lost.
    pub fn lost_after(&self) -> Option<Nanos> {
        self.disconnect.as_ref().map(|disconnect| disconnect.lost_after).filter(|after| *after > Nanos::ZERO)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EphemeralDisk {
    pub sticky: bool,
    #[serde(rename = "SizeMB")]
    pub size_mb: u32,
    pub migrate: bool,
}

words!(VolumeType { Host = "host" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct VolumeRequest {
    pub name: String,
    #[serde(rename = "Type")]
    pub kind: VolumeType,
    /// The name of a node's host volume.
    pub source: String,
    pub read_only: bool,
    /// The allocation's index is appended to the source: `data[0]`.
    pub per_alloc: bool,
}

impl VolumeRequest {
    /// The host volume that the allocation with this index needs.
    pub fn source_for(&self, index: u32) -> String {
        if self.per_alloc { format!("{}[{index}]", self.source) } else { self.source.clone() }
    }
}

/// Bounds on a group's count, and a policy that an autoscaler reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Scaling {
    #[serde(rename = "Type")]
    pub kind: String,
    pub policy: Object,
    pub min: u32,
    pub max: u32,
    pub enabled: bool,
}
