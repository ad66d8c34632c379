//! What happens to the leader's state as a whole: a restore, a rollback, and another cluster's in its place.
//!
//! Invariant: no batch work whose end was stored in any history is placed again, unless an operator has released it.

use std::sync::Arc;

use tarpan_model::{
    alloc::{Allocation, ClientStatus, DesiredStatus},
    cluster::{Format, SyncStatus},
    id::{GroupName, JobKey, NodeId},
    job::Job,
    time::Nanos,
};
use tarpan_state::{
    Change, Command, Entry, HistoryMismatch, Plan, Refusal, ScratchState, Snapshot,
    command::{BeginEpoch, RecoverWith, ReleaseJob, restored},
    execute,
};

use crate::{transcript::alloc_name, world::World};

#[derive(Default)]
pub struct HistoryChecker {
    saved: Option<Snapshot>,
    finished: Vec<Work>,
}

/// One run that a batch job asks for, in terms that hold in every history.
struct Work {
    job: Arc<Job>,
    place: (GroupName, u32, Option<NodeId>),
}

impl Work {
    fn of(alloc: &Allocation) -> Self {
        let place = (alloc.group.clone(), alloc.index, alloc.job.kind.is_per_node().then_some(alloc.node_id));
        Self { job: alloc.job.clone(), place }
    }

    fn is(&self, other: &Self) -> bool {
        let version = |job: &Job| (job.version, job.submit_time);
        self.place == other.place && version(&self.job) == version(&other.job) && self.job.same_spec(&other.job)
    }
}

impl HistoryChecker {
    pub fn check(&mut self, before: &Snapshot, entry: &Entry) {
        for change in &entry.changes {
            match change {
                Change::PutAlloc(alloc) if alloc.job.kind.is_batch() => {
                    let work = Work::of(alloc);
                    let is_repeat = self.finished.iter().any(|done| done.is(&work));
                    let is_placed = entry.cause == Plan::CAUSE && before.alloc(alloc.id).is_none();
                    assert!(!(is_placed && is_repeat), "{} repeats work of another history", alloc_name(alloc));
                    if (alloc.desired, alloc.status()) == (DesiredStatus::Run, ClientStatus::Complete) && !is_repeat {
                        self.finished.push(work);
                    }
                }
                // To submit a job anew is to ask for its work again.
                Change::PutJobVersion(version) if !version.foreign && entry.cause == "JobRegistered" => {
                    let is_launch = version.job.parent().is_some();
                    self.finished.retain(|done| is_launch || done.job.key() != version.job.key());
                }
                _ => {}
            }
        }
    }
}

impl World {
    pub fn save(&mut self) {
        self.past.saved = Some(self.view.clone());
    }

    fn saved(&self) -> Result<Snapshot, Refusal> {
        self.past.saved.clone().ok_or_else(|| Refusal::Invalid("nothing is saved".into()))
    }

    /// With `offline`, into an empty store.
    pub fn restore(&mut self, offline: bool) -> Result<(), Refusal> {
        let (saved, present) = (self.saved()?, if offline { Snapshot::default() } else { self.view.clone() });
        let now = saved.clock().anchor.time(&self.reading());
        let view = restored(&saved, &present, now, &mut self.epochs)?;
        self.lead_from_other_state(view);
        Ok(())
    }

    /// The leader starts on a copy of its data, and is not told that it is an old one.
    pub fn roll_back(&mut self) -> Result<(), Refusal> {
        let saved = self.saved()?;
        // A node that has seen nothing since cannot warn it.
        if self
            .agents
            .values()
            .any(|agent| saved.check_node_history(&agent.registration(), agent.membership, self.now).is_ok())
        {
            self.past.finished.clear();
        }
        self.lead_from_other_state(saved);
        Ok(())
    }

    /// For a while the nodes reach the leader of an empty cluster, which writes more than theirs ever has.
    pub fn swap_cluster(&mut self, length: Nanos) {
        let mut other = ScratchState::new(self.now, 1).view;
        while other.index() <= self.view.index() {
            let begun = execute(&other, BeginEpoch { format: Format::CURRENT }, self.now, &mut self.epochs);
            other = begun.unwrap().change.unwrap().0;
        }
        for agent in self.agents.values_mut().filter(|agent| agent.connected) {
            let running: Vec<_> = agent.running(self.now).collect();
            let joined = execute(&other, agent.hello(), self.now, &mut self.epochs).unwrap();
            if joined.output.is_ok() {
                agent.follow(other.clone(), self.now);
            }
            assert!(agent.running(self.now).eq(running), "{} follows another cluster", agent.info.name);
            assert!(joined.change.is_none(), "{} has joined another cluster", agent.info.name);
        }
        self.restart_after(length);
    }

    /// As `operator recovery accept -all`.
    pub fn accept(&mut self) -> Result<(), Refusal> {
        let mismatched = self.agents.values_mut().filter(|agent| agent.connected && agent.refused.is_some());
        let mut ahead = Vec::new();
        for agent in mismatched {
            agent.accepted = true;
            ahead.extend(matches!(agent.refused, Some(HistoryMismatch::OtherHistory { .. })).then_some(agent.info.id));
        }
        if ahead.is_empty() { Ok(()) } else { self.submit(RecoverWith(ahead)) }
    }

    pub fn release(&mut self, job: JobKey) -> Result<(), Refusal> {
        self.submit(ReleaseJob(job.clone()))?;
        self.past.finished.retain(|done| done.job.key() != job);
        Ok(())
    }

    /// The node is synced, so it may be sent work.
    pub fn is_member(&self, node: NodeId) -> bool {
        !self.view.awaits_inventories()
            && self.view.node(node).is_none_or(|node| node.sync_status == SyncStatus::Synced)
    }
}
