//! The cluster's metrics, counted from one snapshot.

use std::collections::BTreeMap;

use prometheus_client::registry::Registry;
use tarpan_model::{
    alloc::ClientStatus, job_record::JobStatus, node::NodeStatus, resources::Amount, service::CheckStatus,
    task_state::TaskPhase,
};
use tarpan_state::{EvalQueue, Snapshot};

use super::series::{Gauges, StatusCounts};

const MIB: u64 = 1 << 20;
const LANES: [(EvalQueue, &str); 4] = [
    (EvalQueue::Ready, "ready"),
    (EvalQueue::Delayed, "delayed"),
    (EvalQueue::Blocked, "blocked"),
    (EvalQueue::Dependent, "dependent"),
];

pub(super) fn register(registry: &mut Registry, state: &Snapshot) {
    pools(registry, state);
    queues(registry, state);
    work(registry, state);
}

fn pools(registry: &mut Registry, state: &Snapshot) {
    let empty = || (StatusCounts::of(NodeStatus::WORDS), Amount::default(), Amount::default());
    let mut pools = BTreeMap::new();
    for node in state.nodes() {
        let (counts, capacity, allocated) = pools.entry(node.info.pool.as_str()).or_insert_with(empty);
        counts.count(node.status.as_str());
        if let Some(entry) = state.node_entry(node.id()).filter(|_| node.status == NodeStatus::Ready) {
            (*capacity, *allocated) = (*capacity + node.info.capacity(), *allocated + entry.usage().amount);
        }
    }
    let nodes = Gauges::new(registry, "nodes", "Nodes", ["pool", "status"]);
    let cpu = Gauges::new(registry, "pool_cpu_mhz", "The CPU of ready nodes", ["pool", "kind"]);
    let memory = Gauges::new(registry, "pool_memory_bytes", "The memory of ready nodes", ["pool", "kind"]);
    for (pool, (counts, capacity, allocated)) in pools {
        counts.put(&nodes, pool);
        for (kind, amount) in [("capacity", capacity), ("allocated", allocated)] {
            cpu.add([pool, kind], amount.cpu);
            memory.add([pool, kind], amount.memory_mb.saturating_mul(MIB));
        }
    }
}

fn queues(registry: &mut Registry, state: &Snapshot) {
    let evals = Gauges::new(registry, "scheduler_queue_length", "Evaluations that wait", ["environment", "queue"]);
    let deployments = Gauges::new(registry, "active_deployments", "Deployments under way", ["environment"]);
    for name in state.environments().map(|environment| &environment.name) {
        for (lane, word) in LANES {
            evals.add([name.as_str(), word], state.queue(name, lane).count() as u64);
        }
        deployments.add([name.as_str()], state.active_deployments(name).count() as u64);
    }
}

fn work(registry: &mut Registry, state: &Snapshot) {
    let gauges = [
        ("jobs", "Jobs"),
        ("allocations", "Allocations that have not been cleaned up"),
        ("tasks", "The tasks of unfinished allocations"),
        ("checks", "The health checks of unfinished allocations"),
    ]
    .map(|(name, help)| Gauges::new(registry, name, help, ["environment", "status"]));
    let restarts = Gauges::new(registry, "task_restarts", "Restarts in unfinished allocations", ["environment"]);
    for name in state.environments().map(|environment| &environment.name) {
        let [mut jobs, mut allocs, mut tasks, mut checks] =
            [JobStatus::WORDS, ClientStatus::WORDS, TaskPhase::WORDS, CheckStatus::WORDS].map(StatusCounts::of);
        let mut restarted = 0;
        for (_, entry) in state.job_entries_in(name) {
            if entry.record().is_some() {
                jobs.count(entry.status().as_str());
            }
            entry.allocs().for_each(|alloc| allocs.count(alloc.status().as_str()));
            for alloc in entry.allocs().filter(|alloc| !alloc.status().is_terminal()) {
                for task in &alloc.observed.tasks {
                    tasks.count(task.phase.as_str());
                    restarted += u64::from(task.restarts);
                }
                for check in alloc.observed.services.iter().flat_map(|service| &service.checks) {
                    checks.count(check.status.as_str());
                }
            }
        }
        for (counts, gauges) in [jobs, allocs, tasks, checks].into_iter().zip(&gauges) {
            counts.put(gauges, name.as_str());
        }
        restarts.add([name.as_str()], restarted);
    }
}
