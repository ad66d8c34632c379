//! Counts the nodes that were looked at, and why they were passed over.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Display};

use tarpan_model::{
    id::PoolName,
    job::{Task, TaskGroup},
    node::NodeInfo,
    placement::PlacementMetrics,
    resources::Amount,
};

use crate::fleet::Fleet;

/// How many reasons and node classes of each kind an evaluation names for a group.
const MOST_NAMED: usize = 32;
/// How many are stored with each allocation.
const MOST_NAMED_IN_ALLOC: usize = 8;

pub(super) fn of_pool(pool: &PoolName, fleet: &Fleet) -> PlacementMetrics {
    PlacementMetrics { pool: pool.clone(), nodes_in_pool: fleet.pool_size(pool), ..PlacementMetrics::default() }
}

pub(super) fn count_evaluated(metrics: &mut PlacementMetrics, node: &NodeInfo, nodes: u32) {
    metrics.nodes_evaluated += nodes;
    add(&mut metrics.nodes_available, &node.datacenter, nodes);
}

pub(super) fn count_filtered(metrics: &mut PlacementMetrics, node: &NodeInfo, nodes: u32, reason: &dyn Display) {
    metrics.nodes_filtered += nodes;
    add(&mut metrics.class_filtered, &node.class, nodes);
    add(&mut metrics.constraint_filtered, &reason.to_string(), nodes);
}

pub(super) fn count_exhausted(metrics: &mut PlacementMetrics, node: &NodeInfo, dimension: &dyn Display) {
    metrics.nodes_exhausted += 1;
    add(&mut metrics.class_exhausted, &node.class, 1);
    add(&mut metrics.dimension_exhausted, &dimension.to_string(), 1);
}

pub(super) fn name_exhausted_resources(metrics: &mut PlacementMetrics, group: &TaskGroup) {
    let lacks = |dimension: &str| u64::from(metrics.dimension_exhausted.contains_key(dimension));
    let asked = |task: &Task| Amount {
        cpu: lacks("cpu") * u64::from(task.resources.cpu),
        memory_mb: lacks("memory") * u64::from(task.resources.memory_mb),
        disk_mb: lacks("disk") * u64::from(group.ephemeral_disk.size_mb),
    };
    let tasks = group.tasks.iter().take(MOST_NAMED).map(|task| (task.name.clone(), asked(task)));
    metrics.resources_exhausted = tasks.filter(|(_, amount)| *amount != Amount::default()).collect();
}

/// Keeps the reasons and classes that account for the most nodes. The totals stay.
pub(super) fn trim(metrics: &mut PlacementMetrics) {
    keep_largest(&mut metrics.constraint_filtered, MOST_NAMED, depends_on_allocs);
    keep_largest(&mut metrics.constraint_filtered, MOST_NAMED, |reason| !depends_on_allocs(reason));
    for counts in [&mut metrics.class_filtered, &mut metrics.class_exhausted, &mut metrics.dimension_exhausted] {
        keep_largest(counts, MOST_NAMED, |_| true);
    }
}

/// What is stored with every allocation, and so is kept small.
pub(super) fn for_allocs(base_metrics: &PlacementMetrics) -> PlacementMetrics {
    let mut metrics = base_metrics.clone();
    if metrics.nodes_available.len() == 1 {
        metrics.datacenter = std::mem::take(&mut metrics.nodes_available).into_keys().next().map(Into::into);
    }
    for counts in [&mut metrics.nodes_available, &mut metrics.constraint_filtered, &mut metrics.class_filtered] {
        keep_largest(counts, MOST_NAMED_IN_ALLOC, |_| true);
    }
    metrics
}

fn keep_largest(counts: &mut BTreeMap<String, u32>, most: usize, among: fn(&str) -> bool) {
    if counts.len() > most {
        let (mut rivals, others): (Vec<_>, Vec<_>) = std::mem::take(counts).into_iter().partition(|it| among(&it.0));
        rivals.sort_by_key(|(_, count)| Reverse(*count));
        counts.extend(rivals.into_iter().take(most).chain(others));
    }
}

fn depends_on_allocs(reason: &str) -> bool {
    reason.starts_with("distinct_")
}

/// The same nodes are in the job's pool and datacenters as when `earlier` was written, and the same are ruled out.
pub(super) fn agrees_with(base_metrics: &PlacementMetrics, earlier: &PlacementMetrics) -> bool {
    // The reasons that depend on the job's other allocations are not part of the base metrics.
    let fixed = earlier.constraint_filtered.iter().filter(|(reason, _)| !depends_on_allocs(reason));
    (&base_metrics.pool, base_metrics.nodes_in_pool) == (&earlier.pool, earlier.nodes_in_pool)
        && base_metrics.nodes_available == earlier.nodes_available
        && fixed.eq(&base_metrics.constraint_filtered)
}

/// The two are about the same limit of a quota, whatever they say was needed.
pub(super) fn same_limit(a: &str, b: &str) -> bool {
    fn limit(text: &str) -> Option<(&str, &str)> {
        Some((text.split_once('(')?.0, text.split_once('>')?.1))
    }
    a == b || limit(a).is_some_and(|own| Some(own) == limit(b))
}

fn add(counts: &mut BTreeMap<String, u32>, key: &str, more: u32) {
    match counts.get_mut(key) {
        Some(count) => *count += more,
        None if key.is_empty() => {}
        None => drop(counts.insert(key.to_owned(), more)),
    }
}
