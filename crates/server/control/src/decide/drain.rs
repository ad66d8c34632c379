//! Which allocations leave draining nodes next.
//!
//! Invariant: before a node's deadline, no more of a service's group is on the move than its `migrate.max_parallel`
//! allows, counted over all draining nodes together.

use std::collections::BTreeMap;

use tarpan_model::{
    alloc::{Allocation, ClientStatus, Transition},
    eval::Trigger,
    id::{GroupName, JobKey},
    job::{HealthCheck, JobType, TaskGroup},
    node::{Drain, Node, NodeStatus},
    time::Timestamp,
};
use tarpan_state::{
    Snapshot, Topic,
    command::{EvalRequest, FinishDrain, Transitions},
};

use super::{Action, Decider, Decision, MOST_MARKS};

type ByGroup<'a> = BTreeMap<&'a GroupName, Vec<&'a Allocation>>;

#[derive(Debug, Default)]
pub struct DrainDecider;

impl Decider for DrainDecider {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let mut decision = Decision::watching(Topic::Drains);
        let mut leaving: Vec<&Allocation> = Vec::new();
        let mut paced: BTreeMap<&JobKey, ByGroup<'_>> = BTreeMap::new();
        for (node, drain) in view.draining_nodes().filter_map(|node| Some((node, node.drain.as_ref()?))) {
            decision.watch.push(Topic::Node(node.id()));
            let overdue = drain.force_at.is_some_and(|time| time <= now);
            drain.force_at.filter(|_| !overdue).into_iter().for_each(|time| decision.wake_by(time));

            let remaining = remaining(view, node, drain, overdue);
            if remaining.is_empty() {
                decision.actions.push(Action::submit(FinishDrain { id: node.id(), drain: drain.clone() }));
            }
            // System jobs go last, since the others may need them while they wind down.
            let only_system_left = remaining.iter().all(|alloc| alloc.job.kind == JobType::System);
            for alloc in remaining.into_iter().filter(|alloc| alloc.is_live() && !is_marked(alloc)) {
                match alloc.job.kind {
                    _ if overdue => leaving.push(alloc),
                    JobType::Service => {
                        paced.entry(&alloc.job_key).or_default().entry(&alloc.group).or_default().push(alloc)
                    }
                    JobType::System if only_system_left => leaving.push(alloc),
                    // Batch work has until the deadline to finish.
                    JobType::System | JobType::Batch | JobType::SysBatch => {}
                }
            }
        }
        for (job, groups) in paced {
            decision.watch.push(Topic::Job(job.clone()));
            let mut live = ByGroup::new();
            for alloc in view.allocs_of(job).filter(|alloc| alloc.is_live() && groups.contains_key(&alloc.group)) {
                live.entry(&alloc.group).or_default().push(alloc);
            }
            for (name, candidates) in groups {
                let group = view.job(job).and_then(|job| job.group(name));
                leaving.extend(pace(view, group, &live.remove(name).unwrap_or_default(), candidates));
            }
        }

        let mut update = Transitions::default();
        for alloc in leaving.into_iter().take(MOST_MARKS) {
            update.mark(alloc.id, Transition { migrate: Some(true), ..Transition::default() });
            let (job, node_id) = (alloc.job_key.clone(), Some(alloc.node_id));
            update.evaluate(EvalRequest { job, trigger: Trigger::NodeDrain, node_id, deployment_id: None });
        }
        if !update.is_empty() {
            decision.actions.push(Action::Transitions(update));
        }
        decision
    }
}

fn is_marked(alloc: &Allocation) -> bool {
    alloc.transition.migrate == Some(true)
}

/// What the drain still waits for. Tasks that are stopping count while the node can say when they have stopped.
fn remaining<'a>(view: &'a Snapshot, node: &Node, drain: &Drain, overdue: bool) -> Vec<&'a Allocation> {
    let awaits_stops = !overdue && node.status == NodeStatus::Ready;
    (view.allocs_on(node.id()).map(|alloc| &**alloc))
        .filter(|alloc| !(drain.ignore_system_jobs && alloc.job.kind.is_per_node()))
        .filter(|alloc| if awaits_stops { !alloc.status().is_terminal() } else { alloc.is_live() && !is_marked(alloc) })
        .collect()
}

/// Those of one group's candidates that may leave now.
fn pace<'a>(
    view: &Snapshot,
    group: Option<&TaskGroup>,
    live: &[&Allocation],
    candidates: Vec<&'a Allocation>,
) -> Vec<&'a Allocation> {
    let limits = group.and_then(|group| Some((group.count as usize, group.migrate.as_ref()?.max_parallel as usize)));
    let Some((count, max_parallel @ 1..)) = limits else { return candidates };

    let replaces_one =
        |alloc: &Allocation| alloc.lineage().previous.and_then(|id| view.alloc(id)).is_some_and(|a| is_marked(a));
    let moving = live.iter().filter(|alloc| is_marked(alloc) || replaces_one(alloc) && !is_settled(alloc)).count();
    let serving = live.iter().filter(|alloc| !is_marked(alloc) && is_settled(alloc)).count();
    let allowed = max_parallel.saturating_sub(moving).min((serving + max_parallel).saturating_sub(count));

    // What serves nobody yet can go without taking anything away.
    let is_idle =
        |alloc: &&Allocation| alloc.status() == ClientStatus::Pending || alloc.canary && alloc.health.is_none();
    let (mut leaving, mut busy): (Vec<_>, Vec<_>) = candidates.into_iter().partition(is_idle);
    busy.sort_by_key(|alloc| (is_settled(alloc), alloc.index));
    leaving.extend(busy.into_iter().take(allowed));
    leaving
}

/// It runs, is not restarting for a template, and no verdict on it is still to come from its node.
fn is_settled(alloc: &Allocation) -> bool {
    let update = alloc.task_group().and_then(|group| group.update.as_ref()).filter(|_| alloc.deployment_id.is_some());
    let by_hand = update.is_some_and(|update| update.health_check == HealthCheck::Manual);
    alloc.status() == ClientStatus::Running && (alloc.health.is_some() || by_hand) && !alloc.has_restart_turn()
}
