//! Counts the nodes that were looked at, and why they were passed over.

use std::{collections::BTreeMap, fmt::Display};

use tarpan_model::{id::PoolName, node::NodeInfo, placement::PlacementMetrics};

use crate::fleet::Fleet;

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

/// The same nodes are within reach as when `earlier` was written, and the same are ruled out.
pub(super) fn agrees_with(survey: &PlacementMetrics, earlier: &PlacementMetrics) -> bool {
    // The reasons that depend on the job's other allocations are not part of a survey.
    let fixed = earlier.constraint_filtered.iter().filter(|(reason, _)| !reason.starts_with("distinct_"));
    (&survey.pool, survey.nodes_in_pool) == (&earlier.pool, earlier.nodes_in_pool)
        && survey.nodes_available == earlier.nodes_available
        && fixed.eq(&survey.constraint_filtered)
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
