//! What must hold in true time, whatever the clocks in the cluster say.
//!
//! Each deadline is noted in true time when it is set, so that no later clock affects when it is due.

use std::collections::BTreeMap;

use tarpan_model::{
    alloc::ClientStatus,
    deployment::DeploymentOutcome,
    id::{AllocId, DeploymentId, EvalId, GroupName, Namespace, NodeId},
    node::NodeStatus,
    time::{Nanos, Timestamp},
};
use tarpan_state::{Change, Command, Entry, Snapshot, command::SetClock};

use crate::{transcript::alloc_name, world::GRACE};

/// A pause up to this long may go unnoticed, and this much of a longer one.
const UNNOTICED: Nanos = Nanos::seconds(3);

/// Something that the state waits for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    Progress(DeploymentId, GroupName),
    Drain(NodeId),
    Ttl(Namespace),
    Timer(EvalId),
    Disconnect(AllocId),
}

#[derive(Default)]
pub struct DeadlineChecker {
    due: BTreeMap<Deadline, Timestamp>,
    /// When each node was cut off, and when it came back.
    cuts: BTreeMap<NodeId, Vec<(Timestamp, Option<Timestamp>)>>,
    /// When the leader's pauses ended, and their lengths.
    pauses: Vec<(Timestamp, Nanos)>,
    /// When each allocation was reported to have failed.
    failures: BTreeMap<AllocId, Timestamp>,
    /// The leader has been away since the clock was last recorded.
    was_away: bool,
    /// The state has been replaced since then, so its deadlines are not those that were noted.
    is_other_state: bool,
}

impl DeadlineChecker {
    pub fn note_cut(&mut self, node: NodeId, now: Timestamp) {
        self.cuts.entry(node).or_default().push((now, None));
    }

    pub fn note_return(&mut self, node: NodeId, now: Timestamp) {
        if let Some((_, back)) = self.cuts.get_mut(&node).and_then(|cuts| cuts.last_mut()) {
            back.get_or_insert(now);
        }
    }

    pub fn note_pause(&mut self, ended: Timestamp, length: Nanos) {
        self.pauses.push((ended, length));
        self.was_away = true;
    }

    pub fn note_takeover(&mut self) {
        self.was_away = true;
    }

    pub fn note_other_state(&mut self) {
        self.is_other_state = true;
    }

    /// How much of the time from `since` on the leader was paused for.
    fn paused_since(&self, since: Timestamp) -> Nanos {
        let within = self.pauses.iter().filter(|(ended, _)| *ended > since);
        within.fold(Nanos::ZERO, |sum, (_, length)| sum + (*length - UNNOTICED).max(Nanos::ZERO))
    }

    pub fn check(&mut self, before: &Snapshot, after: &Snapshot, entry: &Entry, now: Timestamp) {
        let in_true_time = |time: Timestamp| now + (time - entry.time);
        if std::mem::take(&mut self.is_other_state) {
            let rows = after.rows().flat_map(|row| deadlines(&row));
            self.due = rows.map(|(deadline, time)| (deadline, in_true_time(time))).collect();
            let failed = after.allocs().filter(|alloc| alloc.status() == ClientStatus::Failed);
            self.failures = failed.map(|alloc| (alloc.id, in_true_time(alloc.ended_at()))).collect();
        }
        if entry.cause == SetClock::CAUSE {
            let may_extend = std::mem::take(&mut self.was_away);
            for (deadline, time) in after.rows().flat_map(|row| deadlines(&row)) {
                let (is, was) = (in_true_time(time), self.due.insert(deadline.clone(), in_true_time(time)));
                let is_excused = may_extend && matches!(deadline, Deadline::Progress(..) | Deadline::Disconnect(_));
                assert!(was == Some(is) || is_excused && was < Some(is), "{deadline:?} has moved from {was:?} to {is}");
            }
            return;
        }
        for change in &entry.changes {
            self.check_change(before, change, now, &in_true_time);
            self.due.extend(deadlines(change).into_iter().map(|(deadline, time)| (deadline, in_true_time(time))));
        }
    }

    /// Each deadline is as far from the leader's present as it is from the true one.
    pub fn check_due(&self, view: &Snapshot, leaders_time: Timestamp, now: Timestamp) {
        for (deadline, time) in view.rows().flat_map(|row| deadlines(&row)) {
            assert_eq!(self.due.get(&deadline), Some(&(now + (time - leaders_time))), "{deadline:?} has moved");
        }
    }

    fn check_change(
        &mut self,
        before: &Snapshot,
        change: &Change,
        now: Timestamp,
        in_true_time: &dyn Fn(Timestamp) -> Timestamp,
    ) {
        match change {
            Change::PutNode(new)
                if new.status != NodeStatus::Ready
                    && before.node(new.id()).is_some_and(|old| old.status == NodeStatus::Ready) =>
            {
                // A decision may be carried out after the node is back, even after a pause.
                let is_to_blame = |(since, back): &(Timestamp, Option<Timestamp>)| {
                    let until = back.unwrap_or(now);
                    let active_time = |from| now - from - self.paused_since(from);
                    active_time(*since) - active_time(until) >= GRACE && active_time(until) <= GRACE + GRACE
                };
                let mut cuts = self.cuts.get(&new.id()).into_iter().flatten();
                assert!(cuts.any(is_to_blame), "{} is blamed for the leader's absence", new.info.name);
            }
            Change::PutDeployment(new)
                if new.ending == Some(DeploymentOutcome::ProgressDeadline)
                    && before.deployment(new.id).is_some_and(|old| old.is_active()) =>
            {
                let had = now - in_true_time(new.create_time);
                let least = new.groups.values().map(|group| group.progress_deadline).min().unwrap_or_default();
                assert!(had - self.paused_since(now - had) >= least, "{} fails after {had}", new.job_key);
            }
            Change::PutAlloc(new) if new.status() == ClientStatus::Failed => {
                let failed = *self.failures.entry(new.id).or_insert(now);
                if new.holds_slot() {
                    assert_eq!(in_true_time(new.ended_at()), failed, "{} is not replaced on time", alloc_name(new));
                }
            }
            Change::DeleteAlloc(id) => drop(self.failures.remove(id)),
            _ => {}
        }
    }
}

fn deadlines(row: &Change) -> Vec<(Deadline, Timestamp)> {
    let one = |deadline, time: Option<Timestamp>| time.map(|time| (deadline, time)).into_iter().collect();
    match row {
        Change::PutDeployment(row) if row.is_active() => (row.groups.iter())
            .filter_map(|(name, group)| Some((Deadline::Progress(row.id, name.clone()), group.require_progress_by?)))
            .collect(),
        Change::PutNode(row) => one(Deadline::Drain(row.id()), row.drain.as_ref().and_then(|drain| drain.force_at)),
        Change::PutEnvironment(row) => one(Deadline::Ttl(row.name.clone()), row.expires_at),
        Change::PutEval(row) if !row.status.is_terminal() => one(Deadline::Timer(row.id), row.wait_until),
        Change::PutAlloc(row) if row.is_live() => one(Deadline::Disconnect(row.id), row.lineage().disconnected_at),
        _ => Vec::new(),
    }
}
