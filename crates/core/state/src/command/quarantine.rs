//! Putting a job that crashed an agent into quarantine, and taking it out.
//!
//! Invariant: a job in quarantine keeps its allocations, is not collected, and can be stopped, purged or changed.

use std::sync::Arc;

use tarpan_model::{
    Index,
    alloc::Allocation,
    eval::{EvalStatus, Evaluation, Trigger},
    id::{EvalId, JobKey},
    job_record::JobRecord,
    quarantine::Quarantine,
};

use super::FailEval;
use crate::{Command, Refusal, Txn};

/// Planning this evaluation from the state at `index` crashed a server. Returns the job, unless that has changed or
/// another server has planned it since.
#[derive(Debug, Clone)]
pub struct QuarantineJob {
    pub eval: EvalId,
    pub index: Index,
    pub reason: String,
}

impl Command for QuarantineJob {
    type Output = Option<JobKey>;
    const CAUSE: &str = "EvaluationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Option<JobKey>, Refusal> {
        let is_open = |eval: &&Arc<Evaluation>| !eval.status.is_terminal() && eval.snapshot_index <= self.index;
        let Some(eval) = txn.eval(self.eval).filter(is_open).cloned() else { return Ok(None) };
        let (key, reason) = (eval.job_key.clone(), self.reason);
        match txn.job(&key) {
            Some(job) if job.job_modify_index > self.index => return Ok(None),
            Some(_) => {
                let is_total = txn.quarantine_of(&key).is_some();
                txn.set_quarantine(&key, Some(Quarantine { reason, is_total }));
            }
            // A purged job has no record to mark. Its allocations must still be stopped, so it gets one more try.
            None if eval.trigger == Trigger::FailedFollowUp => txn.fail_open_evals(&key, &reason),
            None => FailEval { id: eval.id, reason }.apply(txn)?,
        }
        Ok(Some(key))
    }
}

/// Closes the open evaluations of a job in total quarantine, in place of planning them.
#[derive(Debug, Clone)]
pub struct SkipQuarantined(pub JobKey);

impl Command for SkipQuarantined {
    type Output = ();
    const CAUSE: &str = "EvaluationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        if let Some(quarantine) = txn.quarantine_of(&self.0).cloned() {
            txn.fail_open_evals(&self.0, &quarantine.reason);
        }
        Ok(())
    }
}

impl Txn<'_> {
    fn fail_open_evals(&mut self, key: &JobKey, reason: &str) {
        let open: Vec<_> = self.job_entry(key).into_iter().flat_map(|entry| entry.open_evals()).cloned().collect();
        for eval in open {
            let description = format!("the job is in quarantine: {reason}");
            self.put_eval(Evaluation { status: EvalStatus::Failed, description, ..Evaluation::clone(&eval) });
        }
    }

    pub(super) fn set_quarantine(&mut self, key: &JobKey, quarantine: Option<Quarantine>) {
        let (record, quarantine) = (self.job_entry(key).and_then(|entry| entry.record()), quarantine.map(Arc::new));
        if let Some(record) = record.filter(|record| record.quarantine != quarantine) {
            self.put_job_record(JobRecord { quarantine, ..JobRecord::clone(record) });
        }
    }

    /// One allocation that a node has quarantined may be that node's fault, and is replaced like any that failed. With
    /// a second of the same version, or of another launch of the same schedule, the job is the cause, and must not go
    /// on to further nodes.
    pub(super) fn note_quarantined(&mut self, alloc: &Allocation) {
        let key = &alloc.job_key;
        let is_current = self.job(key).is_some_and(|job| job.job_modify_index == alloc.job_revision);
        if !is_current || self.quarantine_of(key).is_some() {
            return;
        }
        let own = self.allocs_of(key).filter(|it| it.job_revision == alloc.job_revision);
        let parent = alloc.job.parent().and_then(|parent| self.job(&parent)).filter(|parent| parent.periodic.is_some());
        let launches = parent.into_iter().flat_map(|parent| {
            self.children(&parent.key()).filter(|(launch, _)| launch.create_index > parent.job_modify_index)
        });
        let earlier = own
            .chain(launches.flat_map(|(_, entry)| entry.allocs()))
            .find(|it| it.id != alloc.id && it.observed.is_quarantined())
            .map(|it| it.id);
        if let Some(earlier) = earlier {
            let reason = format!("allocations {earlier} and {} each brought a node's agent down", alloc.id);
            self.set_quarantine(key, Some(Quarantine { reason, is_total: false }));
        }
    }
}
