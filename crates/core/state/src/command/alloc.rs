//! What the servers ask of single allocations.

use std::collections::BTreeMap;

use tarpan_model::{
    alloc::{Allocation, Transition},
    eval::Trigger,
    id::{AllocId, EvalId, JobKey},
    job::JobType,
};

use super::EvalRequest;
use crate::{Command, Refusal, Txn};

/// Has the scheduler stop an allocation and replace it.
#[derive(Debug, Clone, Default)]
pub struct StopAlloc {
    pub id: AllocId,
    pub no_shutdown_delay: bool,
    /// A batch allocation is replaced under its reschedule policy.
    pub reschedule: bool,
}

impl Command for StopAlloc {
    type Output = EvalId;
    const CAUSE: &str = "AllocationUpdateDesiredStatus";

    fn apply(self, txn: &mut Txn<'_>) -> Result<EvalId, Refusal> {
        let alloc = txn.alloc(self.id).cloned().ok_or_else(|| Refusal::not_found("alloc"))?;
        let no_shutdown_delay = self.no_shutdown_delay.then_some(true);
        let reschedule = (self.reschedule && alloc.job.kind == JobType::Batch).then_some(true);
        txn.transition(
            self.id,
            Transition { migrate: Some(true), no_shutdown_delay, reschedule, ..Transition::default() },
        );
        let job = txn.job(&alloc.job_key).unwrap_or(&alloc.job).clone();
        txn.evaluate(&job, Trigger::AllocStop, None).ok_or_else(|| Refusal::not_found("the allocation's job"))
    }
}

/// Transitions of allocations, and the evaluations that will act on them. Any number of these merge into one commit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Transitions {
    pub allocs: BTreeMap<AllocId, Transition>,
    /// One for each job, and so one for each deployment.
    pub evals: BTreeMap<JobKey, EvalRequest>,
}

impl Transitions {
    pub fn mark(&mut self, alloc: AllocId, transition: Transition) {
        self.allocs.entry(alloc).or_default().merge(transition);
    }

    pub fn evaluate(&mut self, request: EvalRequest) {
        self.evals.insert(request.job.clone(), request);
    }

    pub fn merge(&mut self, newer: Self) {
        newer.allocs.into_iter().for_each(|(alloc, transition)| self.mark(alloc, transition));
        self.evals.extend(newer.evals);
    }

    pub fn is_empty(&self) -> bool {
        self.allocs.is_empty() && self.evals.is_empty()
    }
}

impl Command for Transitions {
    type Output = ();
    const CAUSE: &str = "AllocationUpdateDesiredStatus";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        for (id, transition) in self.allocs {
            txn.transition(id, transition);
        }
        for request in self.evals.into_values() {
            txn.request_eval(request);
        }
        Ok(())
    }
}

impl Txn<'_> {
    /// Merges a transition into an allocation, if that still exists.
    pub(super) fn transition(&mut self, id: AllocId, transition: Transition) {
        let Some(old) = self.alloc(id) else { return };
        let mut merged = old.transition;
        merged.merge(transition);
        if merged != old.transition {
            let mut alloc = Allocation::clone(old);
            alloc.transition = merged;
            self.put_alloc(alloc);
        }
    }
}
