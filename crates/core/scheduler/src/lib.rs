//! Turns a snapshot and an evaluation into a plan.
//!
//! [`reconcile`] says what each group needs, [`place`] finds the nodes, and [`fleet`] keeps them indexed for that.
//! Invariant: a plan depends only on the snapshot, the evaluation, the time and the generator that it is given, and
//! whatever the job says, a pass ends within the steps that the [`meter`] allows. Knows nothing of I/O, clocks or which
//! evaluation comes next.

mod changes;
mod condition;
mod distribution;
mod draft;
mod evals;
mod fleet;
mod job_memory;
mod meter;
mod pass;
mod pattern;
mod place;
mod reconcile;
mod requirements;
mod rollout;
mod rules;
mod update;

use tarpan_model::{alloc::DesiredStatus, eval::Evaluation, id::JobKey, time::Timestamp};
use tarpan_state::{Plan, Snapshot};

pub use self::{
    changes::DryRun,
    meter::{Effort, Limit, PassAborted},
};
use self::{
    fleet::{Fleet, Partitions},
    meter::{MOST_STEPS, Meter},
    pass::{Pass, Purpose, job_to_run},
    pattern::Patterns,
    reconcile::PassContext,
};

/// Holds only caches. It may be given any snapshots in any order, and is fastest when each is close to the last.
#[derive(Debug, Default)]
pub struct Scheduler {
    fleet: Fleet,
    partitions: Partitions,
    patterns: Patterns,
}

impl Scheduler {
    /// All that a pending or blocked evaluation calls for, or as much as one commit should hold. In that case the plan
    /// leaves the evaluation pending. For a job that is past a [`Limit`], the plan fails it.
    pub fn plan(&mut self, view: &Snapshot, eval: &Evaluation, now: Timestamp, rng: &mut fastrand::Rng) -> Plan {
        self.plan_within(view, eval, now, rng, Effort::Full(&|| false)).expect("only a turn or a caller ends a plan")
    }

    /// [`Self::plan`], unless the turn is over or the caller cancels it. Whether a pass runs out of steps depends on
    /// what is cached, so it takes a new scheduler to judge a job the same way each time.
    pub fn plan_within(
        &mut self,
        view: &Snapshot,
        eval: &Evaluation,
        now: Timestamp,
        rng: &mut fastrand::Rng,
        effort: Effort<'_>,
    ) -> Result<Plan, PassAborted> {
        let quarantine = view.quarantine_of(&eval.job_key).map(|it| Limit::Quarantine(it.reason.clone()));
        let planned = match self.pass(view, eval, now, rng, quarantine.map_or(Purpose::Commit, Purpose::Refuse), effort)
        {
            Err(PassAborted::Limit(limit)) => self.pass(view, eval, now, rng, Purpose::Refuse(limit), effort),
            other => other,
        };
        planned.map(|(plan, _)| plan)
    }

    /// What an evaluation of the job would do now, over all its plans. It ends soon after `is_cancelled` says so.
    pub fn dry_run(
        &mut self,
        view: &Snapshot,
        job: &JobKey,
        now: Timestamp,
        rng: &mut fastrand::Rng,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<DryRun, PassAborted> {
        if let Some(quarantine) = view.quarantine_of(job) {
            return Err(PassAborted::Limit(Limit::Quarantine(quarantine.reason.clone())));
        }
        let eval = Evaluation { job_key: job.clone(), ..Evaluation::default() };
        let (plan, counted) = self.pass(view, &eval, now, rng, Purpose::Show, Effort::Full(is_cancelled))?;
        let evicted =
            plan.allocs.into_iter().filter(|it| it.before.is_live() && it.after.desired == DesiredStatus::Evict);
        Ok(DryRun { preempted: evicted.map(|it| it.before).collect(), evals: plan.new_evals, ..counted })
    }

    /// Brings the caches up to `view` ahead of the next plan, and lets go of the snapshot that they held.
    pub fn catch_up(&mut self, view: &Snapshot) {
        self.fleet.follow(view, &mut self.partitions);
        self.partitions.by(&[], &Default::default(), &self.fleet, &Meter::new(Effort::Full(&|| false), u64::MAX));
    }

    fn pass(
        &mut self,
        view: &Snapshot,
        eval: &Evaluation,
        now: Timestamp,
        rng: &mut fastrand::Rng,
        purpose: Purpose,
        effort: Effort<'_>,
    ) -> Result<(Plan, DryRun), PassAborted> {
        self.fleet.follow(view, &mut self.partitions);
        // No limit keeps allocations from being stopped. That work is in proportion to their number.
        let only_stops = matches!(purpose, Purpose::Refuse(_)) || job_to_run(view, &eval.job_key, &purpose).is_none();
        let meter = Meter::new(effort, if only_stops { u64::MAX } else { MOST_STEPS });
        let suspended = view.is_suspended(&eval.job_key.namespace);
        let context = PassContext { view, fleet: &self.fleet, now, meter: &meter, suspended };
        meter.approve(Pass { context, eval, purpose, partitions: &mut self.partitions, rng }.run(&mut self.patterns))
    }
}
