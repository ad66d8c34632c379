//! What must hold after every commit, worked out from the rows rather than with the state's own indexes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Serialize, de::DeserializeOwned};
use tarpan_model::{
    alloc::{Allocation, ClientStatus, DesiredStatus},
    cluster::SyncStatus,
    cron,
    eval::EvalStatus,
    id::{JobKey, Namespace, NodeId},
    job::Operator,
    resources::Amount,
    stop::StopReason,
    time::Timestamp,
};
use tarpan_state::{Change, Entry, JobEntry, Snapshot, Topic, Touched};

use crate::transcript::alloc_name;

pub fn check_commit(before: &Snapshot, after: &Snapshot, touched: &Touched) {
    // A recount reads every row, so a long scenario has fewer.
    if after.index().is_multiple_of(8 << (after.index() / 256).min(8)) {
        check_weights(after);
    }
    for topic in touched.iter().collect::<BTreeSet<_>>() {
        if let Topic::Node(node) | Topic::NodeWork(node) = topic {
            check_node(after, *node);
        }
        if let Topic::Job(job) = topic {
            let new = || after.allocs_of(job).filter(|alloc| alloc.create_index == after.index());
            let is_placed = new().any(|alloc| !is_adopted(alloc));
            check_names(after, job, is_placed);
            if !new().any(|alloc| is_adopted(alloc)) {
                check_quota(before, after, &job.namespace);
            }
            check_surplus(before, after, job);
            if is_placed {
                assert!(!after.is_suspended(&job.namespace), "{job} is placed while its environment is suspended");
                check_placements(before, after, job);
                check_seats(before, after, job);
            }
            let evals = after.job_entry(job).into_iter().flat_map(|entry| entry.evals());
            assert!(evals.filter(|eval| eval.status == EvalStatus::Blocked).count() <= 1, "{job} is blocked twice");
        }
    }
}

fn check_weights(view: &Snapshot) {
    let mut totals = BTreeMap::<_, u64>::from_iter(view.environments().map(|it| (it.name.clone(), 0)));
    for row in view.rows() {
        if let Some(name) = row.environment() {
            let counts_twice = matches!(&row, tarpan_state::Change::PutJobVersion(it)
                if it.tag.is_some() && !it.job.stop
                    && view.job(&it.job.key()).is_some_and(|job| job.job_modify_index == it.job.job_modify_index));
            *totals.entry(name.clone()).or_default() += row.weight() * (1 + u64::from(counts_twice));
        }
    }
    totals.into_iter().for_each(|(name, bytes)| assert_eq!(view.state_size(&name).bytes, bytes, "the state of {name}"));
}

/// It was adopted from a node in a recovery.
fn is_adopted(alloc: &Allocation) -> bool {
    alloc.eval_id == Default::default()
}

/// It is beside the job's own allocations, or is only what an older state remembers.
fn is_apart(view: &Snapshot, alloc: &Allocation) -> bool {
    view.job_entry(&alloc.job_key).and_then(|entry| entry.record()).is_some_and(|record| record.is_surplus(alloc.id))
        || view.node(alloc.node_id).is_some_and(|node| node.sync_status != SyncStatus::Synced)
}

/// A surplus allocation that has a place in its job is stopped as such only when another has been running there.
fn check_surplus(before: &Snapshot, after: &Snapshot, job: &JobKey) {
    let stopped = after.allocs_of(job).filter(|alloc| alloc.stop_reason() == Some(StopReason::Surplus));
    for alloc in stopped.filter(|alloc| before.alloc(alloc.id).is_some_and(|old| old.is_live())) {
        let place = |it: &Allocation| (it.group.clone(), it.index, it.job.kind.is_per_node().then_some(it.node_id));
        let has_place = after.job(job).and_then(|job| job.group(&alloc.group)).is_some_and(|it| alloc.index < it.count);
        let mut others = after.allocs_of(job).filter(|other| other.id != alloc.id && place(other) == place(alloc));
        let is_replaced = others.any(|other| other.is_live() && other.status() == ClientStatus::Running);
        assert!(!alloc.job.kind.is_batch() && (is_replaced || !has_place), "{} stops too soon", alloc_name(alloc));
    }
}

fn check_node(view: &Snapshot, id: NodeId) {
    // Until a node has said all that it runs, the state has both that and what it remembers.
    let Some(node) =
        view.node(id).filter(|node| node.sync_status != SyncStatus::AwaitingInventory).map(|node| &node.info)
    else {
        return;
    };
    let (mut used, mut ports, mut cores) = (Amount::default(), BTreeSet::new(), BTreeSet::new());
    for held in view.allocs_on(id).filter(|alloc| alloc.is_live()).map(|alloc| &alloc.reservation) {
        used = used + held.amount;
        for port in held.ports.iter().filter(|port| !port.shared) {
            let is_free = ports.insert((port.host_ip, port.value)) && !node.reserved_ports.contains(&port.value);
            assert!(is_free, "port {} of {} is given out twice", port.value, node.name);
        }
        assert!(held.cores.iter().all(|core| cores.insert(core.core)), "a core of {} is given out twice", node.name);
    }
    assert_eq!(used - node.capacity(), Amount::default(), "{} is overcommitted", node.name);
}

/// A quota may have been lowered below what is in use, so it is growth that must stay within it.
fn check_quota(before: &Snapshot, after: &Snapshot, name: &Namespace) {
    let Some(quota) = after.environment(name).map(|it| it.quota).filter(|quota| *quota != Default::default()) else {
        return;
    };
    let [was, is] = [before, after].map(|view| {
        let live = view.allocs().filter(|alloc| alloc.is_live() && alloc.job_key.namespace == *name);
        let held = live.map(|alloc| alloc.reservation.amount);
        held.fold([0; 3], |[cpu, memory_mb, allocs], it| [cpu + it.cpu, memory_mb + it.memory_mb, allocs + 1])
    });
    for (part, limit) in [quota.cpu, quota.memory_mb, quota.allocs].into_iter().enumerate() {
        assert!(limit == 0 || is[part] <= limit.max(was[part]), "{name} is over its quota");
    }
}

/// Beside the allocation that has a name, there may be one canary, and those that have been out of touch. A promoted
/// canary shares its name until the next plan, so it counts as the holder only when something `is_placed`.
fn check_names(view: &Snapshot, job: &JobKey, is_placed: bool) {
    let mut seen = BTreeSet::new();
    let counts = |alloc: &&Arc<Allocation>| !is_apart(view, alloc) && (is_placed || !is_adopted(alloc));
    let live = view.allocs_of(job).filter(|alloc| alloc.is_live() && alloc.lineage().disconnected_at.is_none());
    for alloc in live.filter(counts) {
        let (node, canary) =
            if alloc.job.kind.is_per_node() { (Some(alloc.node_id), false) } else { (None, alloc.canary) };
        let canary_of = alloc.deployment_id.filter(|id| {
            let rollout = view.deployment(*id).and_then(|deployment| deployment.groups.get(&alloc.group));
            !is_placed && node.is_none() && !canary && rollout.is_some_and(|it| it.placed_canaries.contains(&alloc.id))
        });
        assert!(seen.insert((&alloc.group, alloc.index, node, canary, canary_of)), "{} runs twice", alloc_name(alloc));
    }
}

/// What was in a new allocation's place allowed it to be placed.
fn check_seats(before: &Snapshot, after: &Snapshot, job: &JobKey) {
    for alloc in after.allocs_of(job).filter(|alloc| before.alloc(alloc.id).is_none()) {
        let (name, per_node) = (alloc_name(alloc), alloc.job.kind.is_per_node());
        let slot = |it: &Allocation| (it.group.clone(), it.index, it.canary, per_node.then_some(it.node_id));
        for other in after.allocs_of(job).filter(|other| other.id != alloc.id && slot(other) == slot(alloc)) {
            let had_finished = before
                .alloc(other.id)
                .is_some_and(|it| (it.desired, it.status()) == (DesiredStatus::Run, ClientStatus::Complete));
            assert!(!(had_finished && other.job_revision == alloc.job_revision), "{name} runs finished work again");
            let disconnect = other.task_group().and_then(|group| group.disconnect.as_ref());
            let is_pinned =
                other.is_live() && other.lineage().next == Some(alloc.id) && disconnect.is_some_and(|it| !it.replace);
            assert!(!is_pinned, "{name} replaces one that must not be replaced");
        }
        let rollout = alloc.deployment_id.and_then(|id| after.deployment(id)?.groups.get(&alloc.group));
        let previous = alloc.lineage().previous.and_then(|id| before.alloc(id));
        let is_spreading = !alloc.canary && previous.map_or(!per_node, |it| it.job_revision != alloc.job_revision);
        assert!(
            !(is_spreading && rollout.is_some_and(|it| it.needs_promotion())),
            "{name} does not wait for promotion"
        );
    }
}

fn check_placements(before: &Snapshot, after: &Snapshot, job: &JobKey) {
    let is_surplus = |id| after.job_entry(job).and_then(|entry| entry.record()).is_some_and(|it| it.is_surplus(id));
    let live = || after.allocs_of(job).filter(|alloc| alloc.is_live() && !is_surplus(alloc.id));
    let mut updates = BTreeMap::new();
    for alloc in after.allocs_of(job).filter(|alloc| before.alloc(alloc.id).is_none()) {
        let (name, group, node) = (alloc_name(alloc), alloc.task_group().unwrap(), after.node(alloc.node_id).unwrap());
        assert!(node.is_schedulable(), "{name} is placed on a node that takes no work");
        for constraint in &group.constraints {
            let value = |alloc: &Allocation| {
                let name = constraint.left.trim_start_matches("${").trim_end_matches('}');
                after.node(alloc.node_id).and_then(|node| node.info.property(name))
            };
            // One of a newer version that the same plan placed later answers to its own constraints.
            let came_later = |other: &Allocation| {
                other.create_index == alloc.create_index && other.job_revision > alloc.job_revision
            };
            let siblings = || live().filter(|other| other.group == alloc.group && !came_later(other));
            let holds = match constraint.operator {
                Operator::Equal => value(alloc).is_some_and(|value| value == constraint.right),
                Operator::DistinctHosts => siblings().filter(|other| other.node_id == alloc.node_id).count() == 1,
                Operator::DistinctProperty => {
                    siblings().filter(|other| value(other) == value(alloc)).count()
                        <= constraint.right.parse().unwrap_or(1)
                }
                _ => true,
            };
            assert!(holds, "{name} breaks {constraint}");
        }
        for victim in alloc.lineage().preempted.iter().map(|id| after.alloc(*id).unwrap()) {
            assert!(victim.desired == DesiredStatus::Evict && victim.job.priority + 10 <= alloc.job.priority);
        }
        let previous = alloc.lineage().previous.and_then(|id| after.alloc(id));
        if previous.is_some_and(|old| old.stop_reason() == Some(StopReason::Updating)) {
            updates.insert(&alloc.group, alloc);
        }
    }
    // A plan that takes a running allocation away leaves no more than `max_parallel` waiting for their verdict.
    for (name, update) in updates {
        let Some(limit) = update.task_group().unwrap().rollout().map(|it| it.max_parallel as usize) else { continue };
        let is_new_version = |alloc: &Allocation| {
            let updated_now = before.alloc(alloc.id).is_some_and(|old| old.job_revision != alloc.job_revision);
            alloc.group == *name && alloc.deployment_id == update.deployment_id && !updated_now
        };
        let waiting = live()
            .filter(|it| is_new_version(it) && !is_apart(after, it) && !it.is_healthy() && it.lineage().next.is_none());
        assert!(update.deployment_id.is_some() && waiting.count() <= limit, "{} goes too fast", alloc_name(update));
    }
}

/// No periodic job waits for longer than until the second time of its schedule from now: the first may have had its
/// launch before the clock was set back.
pub fn check_schedules(view: &Snapshot, now: Timestamp) {
    for entry in view.environments().flat_map(|environment| view.scheduled_jobs(&environment.name)) {
        let (job, record) = entry.job().zip(entry.record()).unwrap();
        let after = |time| cron::next_launch(job.periodic.as_ref().unwrap(), time).unwrap();
        assert!(record.next_launch(job) <= after(now).and_then(after), "{} has stopped launching", job.key());
    }
}

/// What a reader of the log makes of `value`.
pub fn through_the_wire<T: Serialize + DeserializeOwned>(value: &T) -> T {
    rmp_serde::from_slice(&rmp_serde::to_vec_named(value).unwrap()).unwrap()
}

/// Gives a follower the next entry of the log, and compares the rows that it wrote with the leader's.
pub fn check_entry(follower: &mut Snapshot, entry: &Entry, leader: &Snapshot) {
    follower.replay(through_the_wire(entry)).unwrap();
    assert_eq!(follower.index(), leader.index());
    for change in &entry.changes {
        let is_same = match change {
            Change::PutAlloc(row) => follower.alloc(row.id) == leader.alloc(row.id),
            Change::PutEval(row) => follower.eval(row.id) == leader.eval(row.id),
            Change::PutDeployment(row) => follower.deployment(row.id) == leader.deployment(row.id),
            Change::PutNode(row) => follower.node(row.id()) == leader.node(row.id()),
            Change::PutJob(row) => {
                follower.job_entry(&row.key).map(JobEntry::record) == leader.job_entry(&row.key).map(JobEntry::record)
            }
            _ => follower.rows().eq(leader.rows()),
        };
        assert!(is_same, "replaying the log gives another row: {change:?}");
    }
}

/// Compares all rows, and what is derived from them.
pub fn check_replay(follower: &Snapshot, leader: &Snapshot) {
    assert!(follower.rows().eq(leader.rows()), "replaying the log gives other rows");
    for id in leader.nodes().map(|node| node.id()) {
        assert_eq!(follower.node_entry(id).unwrap().usage(), leader.node_entry(id).unwrap().usage());
    }
    for name in leader.environments().map(|environment| &environment.name) {
        assert_eq!(follower.environment_usage(name), leader.environment_usage(name));
    }
}
