//! Reconciles the cluster with its jobs after a restore: when to stop waiting for nodes, what becomes of surplus
//! allocations, and which holds are needless.
//!
//! Invariant: a surplus allocation is stopped only when others do its work. One that is in its replacement's way is
//! given to the scheduler, which stops it only for a placement that has a node.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
};

use tarpan_model::{
    Index,
    alloc::{Allocation, ClientStatus, DesiredStatus},
    cluster::{JobHold, SyncStatus},
    eval::EvalStatus,
    id::NodeId,
    job::{HealthCheck, Job},
    job_update::is_destructive,
    node::NodeStatus,
    time::{Nanos, Timestamp},
};
use tarpan_state::{
    JobEntry, Snapshot, Table, Topic,
    command::{EndInventoryWait, ResolveJobRecovery},
};

use super::{Action, Decider, Decision};

/// Nodes that the state does not know cannot be waited for by name. They dial again within this time.
const SHORTEST_INVENTORY_WAIT: Nanos = Nanos::seconds(3);
/// A node that is gone must not hold up all scheduling until it is called down.
const LONGEST_INVENTORY_WAIT: Nanos = Nanos::seconds(15);

#[derive(Debug, Default)]
pub struct RecoveryDecider {
    /// When it first saw the present wait for inventories.
    waiting_since: Option<(Timestamp, Index)>,
}

impl Decider for RecoveryDecider {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let mut decision = Decision::watching(Topic::Table(Table::Settings));
        decision.watch.push(Topic::Recovery);
        self.waiting_since = view.awaits_inventories().then(|| self.waiting_since.unwrap_or((now, view.index())));
        let awaits_any =
            || view.nodes().any(|it| it.sync_status == SyncStatus::AwaitingInventory && it.status != NodeStatus::Down);
        if let Some(since) = self.waiting_since.map(|(time, index)| view.clock().corrected(time, index)) {
            let until = since + if awaits_any() { LONGEST_INVENTORY_WAIT } else { SHORTEST_INVENTORY_WAIT };
            if now < until {
                decision.watch.push(Topic::Table(Table::Nodes));
                decision.wake_by(until);
                return decision;
            }
        }
        for entry in view.recovering_jobs() {
            let Some(job) = entry.job() else { continue };
            if entry.hold() == Some(JobHold::Unknown)
                && entry.record().and_then(|it| it.recovery.as_ref()).is_none_or(|it| it.surplus.is_empty())
            {
                continue;
            }
            decision.watch.push(Topic::Job(job.key()));
            let command = RecoveringJob::new(view, entry, job).resolve();
            if command.lift_hold || !command.keep.is_empty() || !command.stop.is_empty() {
                decision.actions.push(Action::submit(command));
            }
        }
        if view.recovering_jobs().next().is_some() {
            decision.watch.push(Topic::Table(Table::Nodes));
        }
        // Last, so that the scheduler finds the allocations that are kept in their slots.
        if view.awaits_inventories() && decision.actions.is_empty() {
            decision.actions.push(Action::submit(EndInventoryWait));
        }
        decision
    }
}

struct RecoveringJob<'a> {
    view: &'a Snapshot,
    entry: &'a JobEntry,
    job: &'a Job,
    /// Of each group.
    counts: BTreeMap<&'a str, u32>,
    /// For each version and group that has been looked at, whether its allocations must be replaced.
    outdated: RefCell<BTreeMap<(Index, &'a str), bool>>,
}

/// How far the job's own allocations have come. A job that runs on every node is counted node by node.
struct Progress {
    asked: u64,
    serving: BTreeMap<Option<NodeId>, u64>,
    /// The nodes on which one of them does not serve yet.
    unready: BTreeSet<NodeId>,
    lacks_room: bool,
}

/// The one allocation that a job asks for with a group's name and an index, or on a node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Slot<'a>(&'a str, u32, Option<NodeId>);

enum Resolution {
    Keep,
    Stop,
    Wait,
}

impl<'a> RecoveringJob<'a> {
    fn new(view: &'a Snapshot, entry: &'a JobEntry, job: &'a Job) -> Self {
        let counts = job.task_groups.iter().map(|group| (group.name.as_str(), group.count)).collect();
        Self { view, entry, job, counts, outdated: RefCell::default() }
    }

    fn resolve(&self) -> ResolveJobRecovery {
        let mut command =
            ResolveJobRecovery { key: self.job.key(), index: self.view.index(), ..ResolveJobRecovery::default() };
        let Some(record) = self.entry.record() else { return command };
        let ids = record.recovery.iter().flat_map(|recovery| recovery.surplus.iter().copied());
        let mut surplus = Vec::new();
        for id in ids {
            match self.view.alloc(id).filter(|alloc| alloc.is_live()) {
                Some(alloc) => surplus.push(alloc),
                None => command.keep.push(id),
            }
        }
        if record.hold() == Some(JobHold::Unknown) {
            return command;
        }
        // Of two for one slot, the one that needs no update is preferred.
        surplus.sort_by_cached_key(|alloc| self.is_outdated(alloc));
        let own = self.entry.allocs().filter(|alloc| !record.is_surplus(alloc.id) && self.fills_its_slot(alloc));
        let mut filled: BTreeMap<_, _> = own.map(|alloc| (self.slot(alloc), alloc)).collect();
        let waits_for_slot = surplus.iter().any(|alloc| self.has_slot(alloc));
        let mut progress = self.progress();
        filled.values().for_each(|alloc| self.count(alloc, &mut progress));
        for alloc in surplus {
            let resolution = match filled.get(&self.slot(alloc)) {
                _ if self.job.stop => Resolution::Keep,
                rival if self.job.kind.is_batch() => self.resolve_batch(alloc, rival.is_some()),
                _ if !self.has_slot(alloc) => self.resolve_extra(alloc, &progress, waits_for_slot),
                Some(rival) if serves(rival) => Resolution::Stop,
                Some(_) => Resolution::Wait,
                None if self.cannot_start_beside(alloc) || !self.is_outdated(alloc) => Resolution::Keep,
                None => Resolution::Wait,
            };
            match resolution {
                Resolution::Keep => {
                    if let Entry::Vacant(slot) = filled.entry(self.slot(alloc)) {
                        self.count(slot.insert(alloc), &mut progress);
                    }
                    command.keep.push(alloc.id);
                }
                Resolution::Stop => command.stop.push(alloc.id),
                Resolution::Wait => {}
            }
        }
        command.lift_hold = record.hold() == Some(JobHold::MayHaveRun)
            && record.queued.is_empty()
            && command.keep.is_empty()
            && self.is_accounted_for();
        command
    }

    /// Batch work runs to its end, as the job's own if it is just what the job lacks.
    fn resolve_batch(&self, alloc: &Allocation, has_rival: bool) -> Resolution {
        let is_current = alloc.job_revision == self.job.job_modify_index;
        if is_current && self.has_slot(alloc) && !has_rival { Resolution::Keep } else { Resolution::Wait }
    }

    /// With none counted as serving yet.
    fn progress(&self) -> Progress {
        let mut failures =
            self.entry.open_evals().filter(|it| it.status == EvalStatus::Blocked).flat_map(|it| it.failed.values());
        let unready = self.entry.allocs().filter(|it| it.is_live() && self.has_slot(it) && !serves(it));
        Progress {
            asked: self.job.task_groups.iter().map(|group| u64::from(group.count)).sum(),
            serving: BTreeMap::new(),
            unready: unready.map(|alloc| alloc.node_id).collect(),
            lacks_room: failures.any(|failure| failure.nodes_exhausted > 0 || !failure.quota_exhausted.is_empty()),
        }
    }

    fn count(&self, own: &'a Allocation, progress: &mut Progress) {
        if self.has_slot(own) && serves(own) {
            *progress.serving.entry(self.slot(own).2).or_default() += 1;
        }
    }

    /// The job has no slot for it, so it is judged by the progress of the whole job.
    fn resolve_extra(&self, extra: &'a Allocation, progress: &Progress, others_go_first: bool) -> Resolution {
        let serving = progress.serving.get(&self.slot(extra).2).copied().unwrap_or(0);
        // Such a job asks for nothing on a node that does not suit it.
        let is_done_there = self.job.kind.is_per_node()
            && !self.view.awaits_inventories()
            && self.entry.open_evals().next().is_none()
            && !progress.unready.contains(&extra.node_id);
        let must_make_room = progress.lacks_room && !others_go_first;
        if serving >= progress.asked || is_done_there || must_make_room { Resolution::Stop } else { Resolution::Wait }
    }

    fn cannot_start_beside(&self, alloc: &Allocation) -> bool {
        let mut blocked = self.entry.open_evals().filter(|eval| eval.status == EvalStatus::Blocked);
        // Until the wait for inventories ends, a blocked evaluation is out of date.
        let found_no_room =
            !self.view.awaits_inventories() && blocked.any(|eval| eval.failed.contains_key(&alloc.group));
        self.job.kind.is_per_node() || alloc.has_sticky_disk() || found_no_room
    }

    /// The scheduler has nothing to place, and every node that may have run some of the job has sent its inventory.
    fn is_accounted_for(&self) -> bool {
        let is_synced = |node| self.view.node(node).is_some_and(|node| node.sync_status == SyncStatus::Synced);
        let all_are_synced = match self.job.kind.is_per_node() {
            true => self.view.nodes().all(|node| node.sync_status == SyncStatus::Synced),
            false => self.entry.allocs().all(|alloc| alloc.status().is_terminal() || is_synced(alloc.node_id)),
        };
        all_are_synced && self.entry.open_evals().next().is_none()
    }

    /// One on a node that has not sent its inventory may no longer exist.
    fn fills_its_slot(&self, alloc: &Allocation) -> bool {
        let is_done = self.job.kind.is_batch()
            && alloc.job_revision == self.job.job_modify_index
            && alloc.status() == ClientStatus::Complete
            && alloc.desired == DesiredStatus::Run;
        let node = self.view.node(alloc.node_id);
        let is_synced =
            node.is_some_and(|node| node.sync_status == SyncStatus::Synced && node.status == NodeStatus::Ready);
        alloc.job.create_index == self.job.create_index && !alloc.canary && (is_done || (alloc.is_live() && is_synced))
    }

    fn slot(&self, alloc: &'a Allocation) -> Slot<'a> {
        Slot(&alloc.group, alloc.index, self.job.kind.is_per_node().then_some(alloc.node_id))
    }

    fn has_slot(&self, alloc: &Allocation) -> bool {
        self.counts.get(alloc.group.as_str()).is_some_and(|count| alloc.index < *count)
    }

    fn is_outdated(&self, alloc: &'a Allocation) -> bool {
        let compare = || is_destructive(&alloc.job, self.job, &alloc.group);
        alloc.job_revision != self.job.job_modify_index
            && *self.outdated.borrow_mut().entry((alloc.job_revision, &alloc.group)).or_insert_with(compare)
    }
}

/// It is healthy or, if nothing judges its health, running.
fn serves(alloc: &Allocation) -> bool {
    let migrate = alloc.task_group().and_then(|group| group.migrate.as_ref());
    let is_judged = alloc.deployment_id.is_some() || migrate.is_some_and(|it| it.health_check != HealthCheck::Manual);
    alloc.status() == ClientStatus::Running && (alloc.is_healthy() || !is_judged)
}
