//! Recovery: continuing from a state that is older than what the nodes have seen.
//!
//! Invariant: work that may have run in the history that is lost runs again only when an operator releases it.

use std::sync::Arc;

use tarpan_model::{
    Index,
    alloc::Allocation,
    cluster::{ClusterRecord, Format, JobHold, JobRecovery, Recovery, SyncStatus},
    cron,
    environment::{Environment, Life},
    eval::Trigger,
    id::{AllocId, ClusterId, JobKey, NodeId},
    job_record::{JobRecord, JobStatus},
    node::{DrainStatus, Node, NodeStatus},
    stop::StopReason,
    time::Timestamp,
};

use super::{BeginEpoch, EvalRequest, LaunchOnSchedule};
use crate::{Change, Command, Refusal, Snapshot, Txn, execute, refusal::refuse};

/// The state that takes the place of `present` when `saved` is restored. Its index is above both of theirs.
pub fn restored(
    saved: &Snapshot,
    present: &Snapshot,
    now: Timestamp,
    rng: &mut fastrand::Rng,
) -> Result<Snapshot, Refusal> {
    fn after(
        view: &Snapshot,
        command: impl Command,
        now: Timestamp,
        rng: &mut fastrand::Rng,
    ) -> Result<Snapshot, Refusal> {
        Ok(execute(view, command, now, rng)?.change.map_or_else(|| view.clone(), |(after, ..)| after))
    }
    // Before the index jumps, so that the saved epoch ends where the saved state does.
    let is_earlier = saved.position().is_some_and(|position| present.descends_from(&position));
    let saved = after(saved, BeginEpoch { format: Format::CURRENT }, now, rng)?;
    let mut view = Snapshot::default();
    let loaded = view.load(present.index().max(saved.index()), saved.rows().collect());
    loaded.map_err(|error| Refusal::Invalid(error.to_string()))?;
    after(&view, Restore { present, is_earlier }, now, rng)
}

struct Restore<'a> {
    present: &'a Snapshot,
    /// The present state descends from the saved one.
    is_earlier: bool,
}

impl Command for Restore<'_> {
    type Output = ();
    const CAUSE: &'static str = RecoverWith::CAUSE;

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        // Those that have joined or come back since are waited for too, and need no join token a second time.
        for node in self.present.nodes().filter(|node| node.status != NodeStatus::Down) {
            if txn.node(node.id()).is_none_or(|saved| saved.status != NodeStatus::Ready) {
                txn.put_node(Node::clone(node));
            }
        }
        if self.is_earlier {
            txn.keep_purges_of(self.present);
        }
        txn.keep_trust_of(self.present);
        let replaced = self.present.cluster_id().filter(|id| Some(*id) != txn.cluster_id());
        txn.begin_recovery(txn.nodes().map(|node| node.id()).collect(), replaced)
    }
}

/// An operator accepts the present state in the place of a later one that these nodes have seen.
#[derive(Debug, Clone)]
pub struct RecoverWith(pub Vec<NodeId>);

impl Command for RecoverWith {
    type Output = ();
    const CAUSE: &str = "RecoveryBegan";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        txn.begin_recovery(self.0, txn.recovery().and_then(|earlier| earlier.replaced))
    }
}

/// The nodes have sent their inventories, or the wait for them has timed out. Scheduling resumes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EndInventoryWait;

impl Command for EndInventoryWait {
    type Output = ();
    const CAUSE: &str = "RecoveryGathered";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Some(recovery) = txn.recovery().filter(|_| txn.awaits_inventories()) else { return Ok(()) };
        txn.put_recovery(Recovery { gathered_at: Some((txn.now, txn.index())), ..recovery })
    }
}

/// Resolves some of a job's surplus allocations after a recovery, and may lift its hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResolveJobRecovery {
    pub key: JobKey,
    /// Of the state that it was decided from.
    pub index: Index,
    /// Surplus allocations that are the job's own from now on, to be kept, updated or stopped like any other.
    pub keep: Vec<AllocId>,
    /// Surplus allocations whose work others do.
    pub stop: Vec<AllocId>,
    pub lift_hold: bool,
}

impl Command for ResolveJobRecovery {
    type Output = ();
    const CAUSE: &str = "AllocationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Self { key, index, keep, stop, lift_hold } = self;
        let last_change = |alloc: &Allocation| if alloc.is_live() { alloc.desired_index } else { alloc.modify_index };
        if txn.allocs_of(&key).any(|alloc| last_change(alloc) > index) {
            return Err(Refusal::Stale("the job's allocations have changed".into()));
        }
        let Some(record) = txn.job_entry(&key).and_then(|entry| entry.record()).cloned() else { return Ok(()) };
        for id in stop.iter().filter(|id| record.is_surplus(**id)) {
            txn.stop_surplus(*id);
        }
        txn.edit_recovery(&key, |recovery| {
            keep.iter().chain(&stop).for_each(|id| _ = recovery.surplus.remove(id));
            recovery.hold = recovery.hold.filter(|_| !lift_hold);
        });
        txn.request_eval(EvalRequest { job: key, trigger: Trigger::JobRegister, ..EvalRequest::default() });
        Ok(())
    }
}

/// An operator lifts a job's hold. Surplus allocations of other versions are then resolved like any others.
#[derive(Debug, Clone)]
pub struct ReleaseJob(pub JobKey);

impl Command for ReleaseJob {
    type Output = ();
    const CAUSE: &str = "JobRegistered";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let job = txn.current_version(&self.0)?.job.clone();
        if txn.job_entry(&self.0).is_none_or(|entry| entry.hold().is_none()) {
            refuse!("job {:?} is not held", self.0.id);
        }
        // It came from a node, and nothing has been placed for it so far.
        if txn.job_entry(&self.0).is_some_and(|entry| entry.hold() == Some(JobHold::Unknown)) {
            tarpan_model::validate::validate_derived(&job)?;
        }
        txn.adopt_if_unknown(&self.0);
        ResolveJobRecovery { key: self.0, index: txn.index(), lift_hold: true, ..ResolveJobRecovery::default() }
            .apply(txn)
    }
}

impl Txn<'_> {
    fn begin_recovery(&mut self, nodes: Vec<NodeId>, replaced: Option<ClusterId>) -> Result<(), Refusal> {
        self.put_recovery(Recovery { replaced, gathered_at: None })?;
        for id in nodes {
            // It may have ended since, and would move what the node has been given after that.
            if let Some(mut node) = self.existing_node(id).ok().filter(|node| node.drain.is_some()) {
                self.end_drain(
                    &mut node,
                    DrainStatus::Canceled,
                    "Node drain disabled, since the state is an older one",
                );
                self.put_node(node);
            }
            self.set_sync_status(
                id,
                SyncStatus::AwaitingInventory,
                "Node is asked what it runs, since the state is an older one",
            );
        }
        let before = Snapshot::clone(self);
        // A TTL may have been extended since.
        for old in before.environments().filter(|it| it.life == Life::Alive && it.expires_at.is_some()) {
            self.put_environment(Environment { expires_at: Some(self.now + old.ttl), ..Environment::clone(old) });
        }
        for (job, entry) in before.all_jobs().filter(|(job, _)| job.kind.is_batch() && !job.stop) {
            // A sysbatch job that has finished still runs on nodes that join.
            let may_go_on = entry.status() != JobStatus::Dead || job.kind.is_per_node() && job.parent().is_none();
            if !job.is_parent() && may_go_on {
                self.hold(&job.key());
            }
            let schedule = job.periodic.as_ref().filter(|schedule| schedule.enabled && !job.is_parameterized());
            let until = entry.record().and_then(|record| record.launched_until).unwrap_or(job.submit_time);
            // As after downtime, one launch stands for all that were due.
            if let Some(time) = schedule.and_then(|schedule| cron::last_launch(schedule, until, self.now))
                && let Ok(Some(child)) =
                    (LaunchOnSchedule { key: job.key(), revision: job.job_modify_index, time }).apply(self)
            {
                self.hold(&child.job.key());
            }
        }
        Ok(())
    }

    /// Lifts the hold of a job that only nodes knew. What runs its current version becomes its own in the same step, or
    /// the scheduler would find the job empty.
    pub(super) fn adopt_if_unknown(&mut self, key: &JobKey) {
        let Some(entry) = self.job_entry(key).filter(|entry| entry.hold() == Some(JobHold::Unknown)) else { return };
        let revision = entry.record().map(|record| record.revision);
        let own: Vec<_> = entry.allocs().filter(|alloc| Some(alloc.job_revision) == revision).map(|it| it.id).collect();
        self.edit_recovery(key, |recovery| {
            own.iter().for_each(|id| _ = recovery.surplus.remove(id));
            recovery.hold = None;
        });
    }

    pub(super) fn hold(&mut self, key: &JobKey) {
        self.edit_recovery(key, |recovery| _ = recovery.hold.get_or_insert(JobHold::MayHaveRun));
        self.request_eval(EvalRequest { job: key.clone(), trigger: Trigger::JobRegister, ..EvalRequest::default() });
    }

    fn put_recovery(&mut self, recovery: Recovery) -> Result<(), Refusal> {
        let Some(record) = self.cluster() else { refuse!("that needs all servers to be upgraded first") };
        let record = ClusterRecord { recovery: Some(recovery), ..ClusterRecord::clone(record) };
        self.write(Change::PutCluster(Arc::new(record)));
        Ok(())
    }

    pub(super) fn edit_recovery(&mut self, key: &JobKey, edit: impl FnOnce(&mut JobRecovery)) {
        let Some(old) = self.job_entry(key).and_then(|entry| entry.record()) else { return };
        let mut record = JobRecord::clone(old);
        record.edit_recovery(edit);
        if record.recovery != old.recovery {
            self.put_job_record(record);
        }
    }

    fn stop_surplus(&mut self, id: AllocId) {
        let Some(mut alloc) = self.alloc(id).filter(|it| it.is_live()).map(|it| Allocation::clone(it)) else { return };
        alloc.stop(StopReason::Surplus);
        self.put_alloc(alloc);
    }
}
