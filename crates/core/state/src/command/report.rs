//! Stores nodes' reports about their allocations.
//!
//! Invariant: a node writes only to its own allocations, and one that has ended never comes back to life. No decision
//! rests on a node's clock: where a decision needs the time of an event, the server records when the report arrived.

use tarpan_model::{
    alloc::{AllocReport, Allocation, ClientStatus, DesiredStatus, HealthVerdict},
    eval::Trigger,
    id::NodeId,
    job::Reconcile,
    stop::StopReason,
    task_state::{TaskPhase, TaskState},
    time::Timestamp,
};

use super::EvalRequest;
use crate::{Command, Refusal, Txn};

#[derive(Debug, Clone)]
pub struct ReportAllocs {
    pub node: NodeId,
    pub reports: Vec<AllocReport>,
}

impl Command for ReportAllocs {
    type Output = ();
    const CAUSE: &str = "AllocationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        for report in self.reports {
            let Some(old) = txn.alloc(report.id).filter(|alloc| alloc.node_id == self.node).cloned() else { continue };
            let Some(new) = updated(&old, report, txn.now) else { continue };
            let trigger = match (old.status(), new.status()) {
                (ClientStatus::Unknown, _) | (ClientStatus::Lost, ClientStatus::Complete) => Some(Trigger::Reconnect),
                (was, ClientStatus::Failed) if !was.is_terminal() && new.desired == DesiredStatus::Run => {
                    Some(Trigger::AllocFailure)
                }
                _ => None,
            };
            txn.note_restart(&old, &new);
            let is_newly_quarantined = new.observed.is_quarantined() && !old.observed.is_quarantined();
            txn.put_reported_alloc(new);
            if is_newly_quarantined {
                txn.note_quarantined(&old);
            }
            if let Some(trigger) = trigger {
                let job = old.job_key.clone();
                txn.request_eval(EvalRequest { job, trigger, node_id: Some(self.node), deployment_id: None });
            }
        }
        Ok(())
    }
}

/// The allocation with the report in it, or `None` if the report changes nothing.
pub(super) fn updated(old: &Allocation, report: AllocReport, now: Timestamp) -> Option<Allocation> {
    let mut observed = report.observed;
    if observed.status == ClientStatus::Unknown || observed.status == ClientStatus::Lost {
        return None;
    }
    let is_complete = observed.status == ClientStatus::Complete;
    if old.status().is_terminal() {
        if !observed.status.is_terminal() {
            return None;
        }
        observed.status = old.status();
    }
    for task in &mut observed.tasks {
        task.events.drain(..task.events.len().saturating_sub(TaskState::MAX_EVENTS));
    }
    let verdict = report.health.filter(|_| report.deployment_id == old.deployment_id);
    let health = old.health.or(verdict.map(|verdict| HealthVerdict { time: now, ..verdict }));
    if observed == old.observed && health == old.health {
        return None;
    }
    let mut new = old.clone();
    (new.observed, new.health) = (observed, health);
    // Batch work that was given up with its node, and that nothing has replaced, turns out to have finished.
    if is_complete && new.stop_reason() == Some(StopReason::Lost) && new.holds_slot() && new.has_completed_tasks() {
        new.observed.status = ClientStatus::Complete;
        (new.desired, new.desired_description) = (DesiredStatus::Run, None);
    }
    note_times(old, &mut new, now);
    Some(new)
}

fn note_times(old: &Allocation, new: &mut Allocation, now: Timestamp) {
    let has_just_ended = new.status().is_terminal() && !old.status().is_terminal();
    if has_just_ended && (new.status() == ClientStatus::Failed || new.was_stopped_by_user()) {
        new.report_times.get_or_insert_default().ended = Some(now);
    }
    let disconnect = new.task_group().and_then(|group| group.disconnect.as_ref());
    if disconnect.is_some_and(|disconnect| disconnect.reconcile == Reconcile::LongestRunning)
        && let Some(task) = new.longest_running_task()
    {
        // A task has a new start time if it has restarted, but also if its node's clock has been set.
        let was = old.observed.tasks.iter().find(|was| was.name == task.name);
        let is_same_run = was.is_some_and(|was| {
            was.phase == TaskPhase::Running && was.restarts == task.restarts || was.started_at == task.started_at
        });
        if !is_same_run {
            new.report_times.get_or_insert_default().started = Some(now);
        }
    }
}
