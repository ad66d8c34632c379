//! What a plan does to its job's evaluations.
//!
//! Invariant: afterwards the job has at most one blocked evaluation, and a timer for exactly the allocations that wait
//! for a time.

use std::{collections::BTreeMap, sync::Arc};

use tarpan_model::{
    eval::{EvalStatus, Evaluation, Trigger},
    id::{DeploymentId, EvalId, GroupName, JobId},
    job::Job,
    placement::{GroupChanges, PlacementMetrics},
    time::{Nanos, Timestamp},
};
use tarpan_state::{Plan, Revised, Snapshot};

use crate::{
    draft::Draft,
    meter::{Limit, PassAborted},
    reconcile::WakeUp,
};

/// Allocations that are due within this long of each other share a timer.
const TIMER_WINDOW: Nanos = Nanos::seconds(1);

/// How many evaluations one plan closes beside its own. Each gets a copy of the outcome, and counts once more for each
/// group or job that this names. The others have turns of their own.
const MOST_CLOSED: usize = 2000;

/// The result of an evaluation.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    pub failed: BTreeMap<GroupName, PlacementMetrics>,
    pub queued: BTreeMap<GroupName, u32>,
    pub waiting_for: Vec<JobId>,
    pub deployment: Option<DeploymentId>,
    pub changes: BTreeMap<GroupName, GroupChanges>,
}

impl Outcome {
    /// Of an evaluation that takes several plans, the first counts all but the updates and evictions that it leaves.
    fn changes_of(&self, eval: &Evaluation) -> Vec<(GroupName, GroupChanges)> {
        if eval.changes.is_empty() {
            return self.changes.iter().map(|(group, changes)| (group.clone(), *changes)).collect();
        }
        let mut all = eval.changes.clone();
        for (group, sum) in &mut all {
            let later = self.changes.get(group).copied().unwrap_or_default();
            sum.ignore = sum.ignore.saturating_sub(later.destructive);
            sum.destructive = sum.destructive.saturating_add(later.destructive);
            sum.preemptions = sum.preemptions.saturating_add(later.preemptions);
        }
        all
    }
}

pub(crate) struct Evals<'a> {
    pub view: &'a Snapshot,
    pub eval: &'a Evaluation,
    pub now: Timestamp,
}

impl<'a> Evals<'a> {
    fn open(&self) -> impl Iterator<Item = &'a Arc<Evaluation>> + use<'a> {
        self.view.job_entry(&self.eval.job_key).into_iter().flat_map(|entry| entry.open_evals())
    }

    fn is_timer(&self, eval: &Evaluation) -> bool {
        eval.id != self.eval.id && eval.status == EvalStatus::Pending && eval.wait_until.is_some_and(|at| at > self.now)
    }

    fn follow_up(&self, job: &Job, trigger: Trigger, rng: &mut fastrand::Rng) -> Evaluation {
        Evaluation { previous: Some(self.eval.id), ..Evaluation::new(EvalId::random(rng), job, trigger) }
    }

    /// Gives each wake-up a timer, and cancels the timers that nothing waits for any more.
    pub fn set_timers<'d>(
        &self,
        mut wakes: Vec<WakeUp<'d>>,
        draft: &mut Draft<'d>,
        plan: &mut Plan,
        rng: &mut fastrand::Rng,
    ) {
        let mut unused: BTreeMap<_, _> = self.open().filter(|eval| self.is_timer(eval)).map(|it| (it.id, it)).collect();
        let timers = unused.clone();
        wakes.retain(|wake| {
            let timer = wake.alloc.lineage().followup_eval.and_then(|id| timers.get(&id));
            let serves = |at| wake.at <= at && at <= wake.at + TIMER_WINDOW;
            let timer = timer.filter(|timer| timer.trigger == wake.trigger && timer.wait_until.is_some_and(serves));
            if let Some(timer) = timer {
                unused.remove(&timer.id);
            }
            timer.is_none()
        });
        wakes.sort_by_key(|wake| (wake.trigger, wake.at));
        let mut rest = wakes.as_slice();
        while let Some(first) = rest.first().filter(|first| draft.has_room_for(first.alloc)) {
            let near = rest.partition_point(|wake| wake.trigger == first.trigger && wake.at <= first.at + TIMER_WINDOW);
            let (together, later) = rest.split_at(near);
            let job = self.view.job(&self.eval.job_key).unwrap_or(&first.alloc.job);
            let wait_until = together.last().map(|last| last.at);
            let timer = Evaluation { wait_until, ..self.follow_up(job, first.trigger, rng) };
            for wake in together {
                if draft.has_room_for(wake.alloc) {
                    draft.revise(wake.alloc).lineage_mut().followup_eval = Some(timer.id);
                }
            }
            plan.new_evals.push(timer);
            rest = later;
        }
        for timer in unused.into_values() {
            plan.evals.push(cancelled(timer, "nothing waits for this time any more"));
        }
    }

    /// Leaves the evaluation pending, for another plan to go on with.
    pub fn postpone(&self, outcome: &Outcome, plan: &mut Plan) {
        plan.evals.extend(self.view.eval(self.eval.id).map(|eval| {
            let mut revised = Revised::of(eval);
            (revised.after.status, revised.after.changes) = (EvalStatus::Pending, outcome.changes_of(eval));
            revised
        }));
    }

    /// Completes the evaluation and all others that are due, and leaves what could not be placed to a blocked one.
    pub fn conclude(&self, outcome: &Outcome, plan: &mut Plan, rng: &mut fastrand::Rng) {
        let blocked = self.open().find(|eval| eval.status == EvalStatus::Blocked);
        let stuck = !outcome.failed.is_empty() || !outcome.waiting_for.is_empty();
        let with_outcome = |eval: &Evaluation, status| Evaluation {
            status,
            failed: outcome.failed.clone(),
            queued: outcome.queued.clone(),
            waiting_for: outcome.waiting_for.clone(),
            deployment_id: outcome.deployment.or(eval.deployment_id),
            ..eval.clone()
        };
        let mut blocked_id = None;
        if let Some(job) = self.view.job(&self.eval.job_key).filter(|_| stuck) {
            let old = blocked.map_or_else(|| self.follow_up(job, Trigger::QueuedAllocs, rng), |old| (**old).clone());
            let description = match outcome.waiting_for.as_slice() {
                [] => "created to place remaining allocations",
                _ => "created to wait for the jobs that this one depends on",
            };
            let after = Evaluation {
                description: description.to_owned(),
                job_modify_index: job.job_modify_index,
                job_type: job.kind,
                priority: job.priority,
                ..with_outcome(&old, EvalStatus::Blocked)
            };
            blocked_id = Some(after.id);
            match blocked {
                None => plan.new_evals.push(after),
                Some(before) if **before != after => plan.evals.push(Revised { before: before.clone(), after }),
                Some(_) => {}
            }
        } else if let Some(other) = blocked.filter(|blocked| blocked.id != self.eval.id) {
            plan.evals.push(cancelled(other, "a later evaluation left nothing to place"));
        }
        let is_done = |eval: &&Arc<Evaluation>| match eval.status {
            EvalStatus::Blocked => eval.id == self.eval.id && blocked_id.is_none(),
            _ => !self.is_timer(eval),
        };
        let size = 1 + outcome.failed.len() + outcome.queued.len() + outcome.waiting_for.len();
        for before in self.to_close(is_done, MOST_CLOSED / size) {
            // The others have had their work done for them.
            let changes = if before.id == self.eval.id { outcome.changes_of(before) } else { Vec::new() };
            let after = Evaluation { blocked: blocked_id, changes, ..with_outcome(before, EvalStatus::Complete) };
            plan.evals.push(Revised { before: before.clone(), after });
        }
    }

    /// Fails the evaluation and the others that are due or blocked. Nothing tries again until something changes.
    pub fn fail(&self, limit: &Limit, plan: &mut Plan) {
        let description = PassAborted::Limit(limit.clone()).to_string();
        for before in self.to_close(|eval| !self.is_timer(eval), MOST_CLOSED) {
            let (description, (failed, queued, waiting_for)) = (description.clone(), Default::default());
            let (status, old) = (EvalStatus::Failed, Evaluation::clone(before));
            let after = Evaluation { status, description, failed, queued, waiting_for, ..old };
            plan.evals.push(Revised { before: before.clone(), after });
        }
    }

    /// Of the open evaluations that are done, the pass's own and `most` others.
    fn to_close(
        &self,
        is_done: impl Fn(&&'a Arc<Evaluation>) -> bool,
        most: usize,
    ) -> impl Iterator<Item = &'a Arc<Evaluation>> {
        let numbered = self.open().filter(is_done).enumerate();
        numbered.filter(move |(at, eval)| *at < most || eval.id == self.eval.id).map(|(_, eval)| eval)
    }
}

fn cancelled(eval: &Arc<Evaluation>, why: &str) -> Revised<Evaluation> {
    let mut revised = Revised::of(eval);
    (revised.after.status, revised.after.description) = (EvalStatus::Canceled, why.to_owned());
    revised
}
