//! Asking the scheduler to look at a job.
//!
//! Invariant: after any request there is a pending evaluation whose `modify_index` is at least the request's index,
//! and a plan made from an older state leaves such an evaluation pending. So no request is lost by being merged.

use tarpan_model::{
    alloc::{ClientStatus, Transition},
    eval::{EvalStatus, Evaluation, Trigger},
    id::{DeploymentId, EvalId, JobKey, NodeId},
    job::Job,
    time::Nanos,
};

use crate::{Change, Command, Refusal, Txn, refusal::refuse};

/// For this long, nodes that come and go reopen a job's last evaluation instead of each making a new one.
const NODE_WAVE: Nanos = Nanos::minutes(1);
const RETRY_AFTER_FAILURE: Nanos = Nanos::minutes(1);

/// A reason for the scheduler to look at a job, from the system rather than from a user.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EvalRequest {
    pub job: JobKey,
    pub trigger: Trigger,
    pub node_id: Option<NodeId>,
    pub deployment_id: Option<DeploymentId>,
}

/// It also takes the job out of quarantine.
#[derive(Debug, Clone)]
pub struct EvaluateJob {
    pub key: JobKey,
    /// Failed allocations, and those in doubt, are replaced now, whatever their policy says.
    pub force_reschedule: bool,
}

impl Command for EvaluateJob {
    type Output = EvalId;
    const CAUSE: &str = "EvaluationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<EvalId, Refusal> {
        let job = txn.current_version(&self.key)?.job.clone();
        let failed = txn.allocs_of(&self.key).filter(|alloc| {
            let is_lost_in_doubt = alloc.status() == ClientStatus::Lost && alloc.awaits_operator();
            (alloc.status() == ClientStatus::Failed || is_lost_in_doubt) && alloc.lineage().next.is_none()
        });
        for id in failed.filter(|_| self.force_reschedule).map(|alloc| alloc.id).collect::<Vec<_>>() {
            txn.transition(id, Transition { force_reschedule: Some(true), ..Transition::default() });
        }
        txn.set_quarantine(&self.key, None);
        match txn.evaluate(&job, Trigger::JobRegister, None) {
            Some(id) => Ok(id),
            None => refuse!("can't evaluate a periodic or parameterized job: only its children are scheduled"),
        }
    }
}

/// Records that the scheduler could not deal with an evaluation, and arranges another try.
#[derive(Debug, Clone)]
pub struct FailEval {
    pub id: EvalId,
    pub reason: String,
}

impl Command for FailEval {
    type Output = ();
    const CAUSE: &str = "EvaluationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Some(old) = txn.eval(self.id).filter(|eval| !eval.status.is_terminal()).cloned() else { return Ok(()) };
        let id = EvalId::random(txn.rng);
        txn.put_eval(Evaluation {
            status: EvalStatus::Failed,
            description: self.reason,
            next: Some(id),
            ..Evaluation::clone(&old)
        });
        txn.put_eval(Evaluation {
            id,
            status: EvalStatus::Pending,
            trigger: Trigger::FailedFollowUp,
            wait_until: Some(txn.now + RETRY_AFTER_FAILURE),
            previous: Some(self.id),
            ..Evaluation::clone(&old)
        });
        Ok(())
    }
}

/// Lets an operator clear a flood of evaluations. Returns how many were deleted.
#[derive(Debug, Clone)]
pub struct DeleteEvals(pub Vec<EvalId>);

impl Command for DeleteEvals {
    type Output = usize;
    const CAUSE: &str = "EvaluationDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<usize, Refusal> {
        if !txn.scheduler_config().paused {
            refuse!("eval broker is enabled; eval broker must be paused to delete evals");
        }
        let before = txn.evals().len();
        for id in self.0 {
            if txn.eval(id).is_some() {
                txn.write(Change::DeleteEval(id));
            }
        }
        Ok(before - txn.evals().len())
    }
}

impl Txn<'_> {
    /// A new evaluation, for a user to follow. A parent has nothing to schedule and gets none.
    pub(super) fn evaluate(&mut self, job: &Job, trigger: Trigger, priority: Option<u32>) -> Option<EvalId> {
        if job.is_parent() {
            return None;
        }
        let id = self.eval_id(&job.key());
        self.put_eval(Evaluation { priority: priority.unwrap_or(job.priority), ..Evaluation::new(id, job, trigger) });
        Some(id)
    }

    /// A request to stop or to look again is never refused. In a full environment it reuses the id of the job's latest
    /// evaluation, so that repeating it adds no rows.
    pub(super) fn eval_id(&mut self, job: &JobKey) -> EvalId {
        let entry = self.job_entry(job).filter(|_| self.state_size(&job.namespace).is_full());
        let is_reusable = |eval: &Evaluation| match eval.status {
            EvalStatus::Pending => eval.wait_until.is_none(),
            status => status.is_terminal(),
        };
        let latest = entry.and_then(|entry| entry.evals().rev().find(|eval| is_reusable(eval))).map(|eval| eval.id);
        latest.unwrap_or_else(|| EvalId::random(self.rng))
    }

    /// Makes sure that the scheduler will look at the job again, merging with an evaluation that is there if it can.
    pub(crate) fn request_eval(&mut self, request: EvalRequest) -> Option<EvalId> {
        let entry = self.job_entry(&request.job)?;
        let job = entry.job().or_else(|| entry.allocs().next().map(|alloc| &alloc.job))?.clone();
        let waiting = entry.open_evals().find(|eval| eval.status == EvalStatus::Pending && eval.wait_until.is_none());
        let same_wave = || {
            entry.evals().rev().find(|eval| eval.status != EvalStatus::Blocked).filter(|last| {
                (request.trigger, last.trigger, last.status)
                    == (Trigger::NodeUpdate, Trigger::NodeUpdate, EvalStatus::Complete)
                    && job.kind.is_per_node()
                    && last.job_modify_index == job.job_modify_index
                    && self.now - last.modify_time < NODE_WAVE
            })
        };
        let eval = match waiting.or_else(same_wave) {
            Some(eval) if eval.modify_index == self.index() && eval.status == EvalStatus::Pending => {
                return Some(eval.id);
            }
            Some(eval) => Evaluation { status: EvalStatus::Pending, ..Evaluation::clone(eval) },
            None => {
                let deployment = request.deployment_id.and_then(|id| self.deployment(id));
                let priority = deployment.map(|row| row.eval_priority).filter(|priority| *priority > 0);
                Evaluation {
                    priority: priority.unwrap_or(job.priority),
                    node_id: request.node_id,
                    deployment_id: request.deployment_id,
                    ..Evaluation::new(EvalId::random(self.rng), &job, request.trigger)
                }
            }
        };
        let id = eval.id;
        self.put_eval(eval);
        Some(id)
    }
}
