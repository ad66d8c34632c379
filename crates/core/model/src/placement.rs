//! What the scheduler saw when it placed an allocation, or could not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    id::{PoolName, TaskName, Text},
    is_default,
    resources::Amount,
};

/// What a plan would do to one group. Placements count whether or not they find a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupChanges {
    #[serde(skip_serializing_if = "is_default")]
    pub place: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub stop: u32,
    /// Allocations that stay as they are, those whose update comes later included.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub in_place: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub destructive: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub canary: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub migrate: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub preemptions: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub disconnect: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub reconnect: u32,
    /// Of `place`, those that replace a failed allocation.
    #[serde(skip_serializing_if = "is_default")]
    pub reschedule_now: u32,
    /// Failed allocations that wait for their replacement.
    #[serde(skip_serializing_if = "is_default")]
    pub reschedule_later: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlacementMetrics {
    pub pool: PoolName,
    pub nodes_in_pool: u32,
    /// The nodes of the pool that take work and are in one of the job's datacenters.
    pub nodes_evaluated: u32,
    /// Those nodes, by datacenter.
    #[serde(skip_serializing_if = "is_default")]
    pub nodes_available: BTreeMap<String, u32>,
    /// Takes the place of `nodes_available` in an allocation if they are all in one, since a map is large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datacenter: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub nodes_filtered: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub class_filtered: BTreeMap<String, u32>,
    /// How many nodes each constraint, missing driver or missing volume excluded.
    #[serde(skip_serializing_if = "is_default")]
    pub constraint_filtered: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub nodes_exhausted: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub class_exhausted: BTreeMap<String, u32>,
    /// How many suitable nodes lacked each resource.
    #[serde(skip_serializing_if = "is_default")]
    pub dimension_exhausted: BTreeMap<String, u32>,
    /// What each task asks for of the resources that were lacking.
    #[serde(skip_serializing_if = "is_default")]
    pub resources_exhausted: Vec<(TaskName, Amount)>,
    #[serde(skip_serializing_if = "is_default")]
    pub quota_exhausted: Vec<String>,
    /// How many more allocations of the group failed in the same way.
    #[serde(skip_serializing_if = "is_default")]
    pub coalesced_failures: u32,
}

impl PlacementMetrics {
    /// In `quota_exhausted`, which is the only place that Nomad's tools show such a sentence from.
    pub const SUSPENDED: &str = "environment is suspended";
    pub const FULL: &str = "the environment has reached its limit on stored state";
    pub const BEHIND: &str = "batch work waits while nodes have seen a later state than the servers'";
}
