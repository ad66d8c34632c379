//! What the scheduler saw when it placed an allocation, or could not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{id::PoolName, is_default};

/// What a plan would do to one group. Placements count whether or not they find a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GroupChanges {
    pub place: u32,
    pub stop: u32,
    /// Allocations that stay as they are, those whose update comes later included.
    pub ignore: u32,
    pub in_place: u32,
    pub destructive: u32,
    pub canary: u32,
    pub migrate: u32,
    pub preemptions: u32,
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
