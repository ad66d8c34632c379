//! What nodes say about their allocations.
//!
//! Invariant: a node writes only to its own allocations, and one that has ended never comes back to life.

use tarpan_model::{
    alloc::{AllocReport, Allocation, ClientStatus, DesiredStatus},
    eval::Trigger,
    id::NodeId,
    task_state::TaskState,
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
            let Some(new) = updated(&old, report) else { continue };
            let trigger = match (old.status(), new.status()) {
                (ClientStatus::Unknown, _) => Some(Trigger::Reconnect),
                (was, ClientStatus::Failed) if !was.is_terminal() && new.desired == DesiredStatus::Run => {
                    Some(Trigger::AllocFailure)
                }
                _ => None,
            };
            txn.note_restart(&old, &new);
            txn.put_reported_alloc(new);
            if let Some(trigger) = trigger {
                let job = old.job_key.clone();
                txn.request_eval(EvalRequest { job, trigger, node_id: Some(self.node), deployment_id: None });
            }
        }
        Ok(())
    }
}

/// The allocation with the report in it, or `None` if the report changes nothing.
fn updated(old: &Allocation, report: AllocReport) -> Option<Allocation> {
    let mut observed = report.observed;
    if observed.status == ClientStatus::Unknown || observed.status == ClientStatus::Lost {
        return None;
    }
    if old.status().is_terminal() {
        if !observed.status.is_terminal() {
            return None;
        }
        observed.status = old.status();
    }
    for task in &mut observed.tasks {
        task.events.drain(..task.events.len().saturating_sub(TaskState::MAX_EVENTS));
    }
    let health = old.health.or(report.health.filter(|_| report.deployment_id == old.deployment_id));
    if observed == old.observed && health == old.health {
        return None;
    }
    let mut new = old.clone();
    (new.observed, new.health) = (observed, health);
    Some(new)
}
