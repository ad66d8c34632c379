//! Keeps the stored times true when the leader's wall clock is set, or another machine's takes its place.
//!
//! Invariant: a step of the clock leaves the time remaining until each deadline as it was. Every time that a decision
//! waits for is moved here. The times of ended records, which only garbage collection reads, are too many, and are
//! corrected as they are read.

use std::sync::Arc;

use tarpan_model::{
    alloc::{Allocation, ClientStatus, DesiredStatus},
    clock::{ClockEstimate, Reading, beyond_tolerance},
    deployment::Deployment,
    environment::{Environment, Life},
    eval::Evaluation,
    node::{Node, NodeStatus},
    scheduling::SchedulerConfig,
    time::{Nanos, Timestamp},
    variable::{Lock, Variable},
};

use super::downtime::Downtime;
use crate::{Change, Command, Refusal, Snapshot, Txn};

/// Brings the stored times in line with the leader's wall clock, and extends deadlines by the time without a leader.
/// Returns the step that it found.
#[derive(Debug, Clone, Copy)]
pub struct SetClock {
    pub reading: Reading,
    pub event: ClockEvent,
}

#[derive(Debug, Clone, Copy)]
pub enum ClockEvent {
    /// A term begins. Nodes have `grace` to find the new leader.
    Takeover { last_entry: Timestamp, estimate: Option<ClockEstimate>, grace: Nanos },
    /// The leader has found that its clock was set, or that it did not run for the time `away`.
    Check { away: Nanos },
    /// The time is logged even if nothing has changed, for a new follower to see.
    Announcement,
}

impl Command for SetClock {
    type Output = Nanos;
    const CAUSE: &str = "ClockSet";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Nanos, Refusal> {
        let Self { reading, event } = self;
        let mut clock = txn.clock().clone();
        let last_sign = match event {
            ClockEvent::Takeover { last_entry, .. } => last_entry.max(clock.noted_at),
            ClockEvent::Check { .. } | ClockEvent::Announcement => clock.noted_at,
        };
        let measured = clock.anchor.step_to(&reading);
        let step = measured.unwrap_or_else(|| match event {
            ClockEvent::Takeover { estimate: Some(estimate), .. } => estimate.skew(&reading),
            // All that is known is that time has not run backwards.
            _ => beyond_tolerance((reading.wall - last_sign).min(Nanos::ZERO)),
        });
        if measured != Some(Nanos::ZERO) {
            clock.anchor = reading.anchor();
        }
        txn.now = clock.anchor.time(&reading);
        if !step.is_zero() {
            clock.note_step(txn.index(), step);
            txn.move_times(step);
        }
        if measured.is_none() && matches!(event, ClockEvent::Takeover { estimate: None, .. }) {
            txn.restore_ttls(last_sign + step);
        }
        txn.rewind_schedules(step);
        match event {
            ClockEvent::Takeover { grace, .. } => {
                txn.extend_deadlines(Downtime::AtMost { since: last_sign + step, grace })
            }
            ClockEvent::Check { away } if away > Nanos::ZERO => txn.extend_deadlines(Downtime::Measured(away)),
            ClockEvent::Check { .. } | ClockEvent::Announcement => {}
        }
        if clock != *txn.clock() || matches!(event, ClockEvent::Announcement) {
            clock.noted_at = txn.now;
            let row = SchedulerConfig { clock, ..txn.scheduler_config().clone() };
            txn.write(Change::PutSchedulerConfig(Arc::new(row)));
        }
        Ok(step)
    }
}

impl Txn<'_> {
    fn move_times(&mut self, step: Nanos) {
        let (before, modify_index) = (Snapshot::clone(self), self.index());
        let moved = |time: Option<Timestamp>| time.map(|time| time + step);
        // A row may have been skipped by earlier steps, while no decision depended on its times.
        let modified = |time, index| before.clock().corrected(time, index) + step;

        for old in before.environments() {
            if old.expires_at.or(old.forced_at).is_some() {
                let (expires_at, forced_at) = (moved(old.expires_at), moved(old.forced_at));
                let row = Environment { expires_at, forced_at, modify_index, ..Environment::clone(old) };
                self.write(Change::PutEnvironment(Arc::new(row)));
            }
            for old in before.active_deployments(&old.name) {
                let (create_time, modify_time) = (old.create_time + step, old.modify_time + step);
                let mut row = Deployment { create_time, modify_time, modify_index, ..Deployment::clone(old) };
                for group in row.groups.values_mut() {
                    group.require_progress_by = moved(group.require_progress_by);
                }
                self.write(Change::PutDeployment(Arc::new(row)));
            }
        }
        for old in before.nodes().filter(|node| node.status != NodeStatus::Ready || node.drain.is_some()) {
            let mut row = Node { status_since: old.status_since + step, ..Node::clone(old) };
            if let Some(drain) = &mut row.drain {
                (drain.started_at, drain.force_at) = (drain.started_at + step, moved(drain.force_at));
            }
            self.put_node(row);
        }
        for old in before.evals().filter(|eval| !eval.status.is_terminal() && eval.wait_until.is_some()) {
            self.put_eval(Evaluation { wait_until: moved(old.wait_until), ..Evaluation::clone(old) });
        }
        for old in before.allocs().filter(|alloc| has_pending_deadlines(&before, alloc)) {
            let mut row = Allocation::clone(old);
            (row.modify_time, row.modify_index) = (modified(old.modify_time, old.modify_index), modify_index);
            if let Some(verdict) = &mut row.health {
                verdict.time = verdict.time + step;
            }
            if let Some(report_times) = &mut row.report_times {
                (report_times.started, report_times.ended) = (moved(report_times.started), moved(report_times.ended));
            }
            if let Some(lineage) = &mut row.lineage {
                lineage.disconnected_at = moved(lineage.disconnected_at);
                lineage.reschedules.iter_mut().for_each(|event| event.time = event.time + step);
            }
            self.write(Change::PutAlloc(Arc::new(row)));
        }
        for old in before.all_variables() {
            if let Some(lock) = &old.lock {
                self.put_lock(old, Lock { renewed_at: lock.renewed_at + step, ..lock.clone() });
            }
        }
        for old in before.acl_tokens().filter(|token| token.expires_at.is_some()) {
            let mut row = old.clone();
            Arc::make_mut(&mut row).expires_at = moved(old.expires_at);
            self.write(Change::PutAclToken(row));
        }
    }

    /// After a reboot, a clock that is ahead looks like a long downtime. So a TTL that seems to have expired after
    /// `since`, the last sign of a leader, gets back the time that it had left then.
    fn restore_ttls(&mut self, since: Timestamp) {
        let before = Snapshot::clone(self);
        for old in before.environments().filter(|environment| environment.life == Life::Alive) {
            if let Some(end) = old.expires_at.filter(|end| since < *end && *end <= self.now) {
                let expires_at = Some(self.now + (end - since).min(old.ttl));
                self.put_environment(Environment { expires_at, ..Environment::clone(old) });
            }
        }
    }

    /// Like a renewal, it leaves the variable's index alone.
    pub(super) fn put_lock(&mut self, variable: &Variable, lock: Lock) {
        self.write(Change::PutVariable(Arc::new(Variable { lock: Some(lock), ..variable.clone() })));
    }
}

/// The scheduler or a deployment may yet decide something by one of its times.
fn has_pending_deadlines(view: &Snapshot, alloc: &Allocation) -> bool {
    if alloc.deployment_id.and_then(|id| view.deployment(id)).is_some_and(|deployment| deployment.is_active()) {
        return true;
    }
    if alloc.is_live() {
        let lineage = alloc.lineage();
        let has_history = !lineage.reschedules.is_empty() || lineage.disconnected_at.is_some();
        return has_history || alloc.is_unhealthy() || alloc.report_times.is_some();
    }
    let has_finished =
        alloc.job.kind.is_batch() && (alloc.desired, alloc.status()) == (DesiredStatus::Run, ClientStatus::Complete);
    alloc.holds_slot() && !has_finished
}
