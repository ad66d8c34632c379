//! One pass over one job, in order: reconcile every group, make the stops, place, and close the evaluation.
//!
//! Invariant: all stops come before any placement, so that one group can use the room that another gives up.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use tarpan_model::{
    alloc::Allocation,
    cluster::JobHold,
    deployment::DeploymentStatus,
    eval::{EvalStatus, Evaluation},
    id::{GroupName, JobId, JobKey},
    job::Job,
    placement::{GroupChanges, PlacementMetrics},
};
use tarpan_state::{Plan, Snapshot};

use crate::{
    DryRun,
    changes::count_changes,
    draft::{Bounds, Draft},
    evals::{Evals, Outcome},
    fleet::Partitions,
    job_memory::JobMemoryCheck,
    meter::Limit,
    pattern::Patterns,
    place::{PlacementResult, Placer, ProposedUsage},
    reconcile::{Alloc, GroupReconciler, GroupWork, PassContext, WakeUp, has_begun},
    rollout::{self, PlannedDeployment},
    rules::RuleCache,
};

/// What it costs to find an allocation's group and slot, and to work out its state.
const STEPS_PER_ALLOC: usize = 6;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Purpose {
    Commit,
    Show,
    /// The job is past a limit. Its allocations stay as they are, and its evaluations fail.
    Refuse(Limit),
}

pub(crate) struct Pass<'a> {
    pub context: PassContext<'a>,
    pub eval: &'a Evaluation,
    pub purpose: Purpose,
    pub partitions: &'a mut Partitions,
    pub rng: &'a mut fastrand::Rng,
}

/// What a pass has decided so far.
struct Decided<'d> {
    plan: Plan,
    draft: Draft<'d>,
    wakes: Vec<WakeUp<'d>>,
    outcome: Outcome,
    /// Placements were left untried for lack of room in the plan.
    is_cut_short: bool,
}

/// The job, unless it wants no allocations. A dry run of a periodic or parameterized job shows what a launch would do.
pub(crate) fn job_to_run<'a>(view: &'a Snapshot, key: &JobKey, purpose: &Purpose) -> Option<&'a Arc<Job>> {
    view.job(key).filter(|job| !job.stop && (!job.is_parent() || *purpose == Purpose::Show))
}

impl<'a> Pass<'a> {
    /// What it returns means nothing if the pass has been aborted.
    pub fn run(mut self, patterns: &'a mut Patterns) -> (Plan, DryRun) {
        let PassContext { view, fleet, now, meter, .. } = self.context;
        let key = &self.eval.job_key;
        let job = job_to_run(view, key, &self.purpose);
        let size = view.job_entry(key).map_or(0, |entry| entry.allocs().len() + entry.open_evals().count());
        if !meter.spend(STEPS_PER_ALLOC * size) {
            return (Plan::empty(view, key), DryRun::default());
        }
        let is_refused = matches!(self.purpose, Purpose::Refuse(_));
        let groups: BTreeSet<_> = job.iter().flat_map(|job| &job.task_groups).map(|group| &group.name).collect();
        let is_wanted = |alloc: &Alloc<'_>| {
            job.is_some_and(|job| job.create_index == alloc.job.create_index)
                && (is_refused || groups.contains(&alloc.group))
        };
        let record = view.job_entry(key).and_then(|entry| entry.record());
        let is_kept_surplus = |alloc: &Alloc<'_>| {
            job.is_some() && record.is_some_and(|record| record.is_surplus(alloc.id)) && self.context.may_stay(alloc)
        };
        let (mut wanted, mut unwanted): (Vec<_>, Vec<_>) =
            view.allocs_of(key).filter(|alloc| !is_kept_surplus(alloc)).partition(is_wanted);
        for allocs in [&mut wanted, &mut unwanted] {
            allocs.sort_by(|a, b| a.group.cmp(&b.group));
        }

        let bounds = match self.purpose {
            Purpose::Show => Bounds::SHOWN,
            Purpose::Commit if job.is_some_and(|job| job.all_at_once) => Bounds::ALL_AT_ONCE,
            Purpose::Commit | Purpose::Refuse(_) => Bounds::USUAL,
        };
        let mut decided = Decided {
            plan: Plan::empty(view, key),
            draft: Draft::new(ProposedUsage::new(fleet, &key.namespace), bounds, meter),
            wakes: Vec::new(),
            outcome: Outcome::default(),
            is_cut_short: false,
        };
        rollout::cancel_if_superseded(job.map(|job| &**job), &mut decided.plan);
        for allocs in unwanted.chunk_by(|a, b| a.group == b.group) {
            let work = self.context.retire(allocs.iter().copied());
            decided.make_edits(&work);
            self.count(&allocs[0].group, allocs, &work, &PlacementResult::default(), &mut decided);
        }
        if is_refused {
            let work = self.context.leave_alone(&wanted);
            decided.make_edits(&work);
            decided.wakes.extend(work.into_wakes());
        } else if let Some(job) = job {
            if !job.depends_on.is_empty() && !wanted.iter().any(|alloc| has_begun(job, alloc)) {
                decided.outcome.waiting_for = self.unmet_dependencies(job);
            }
            self.schedule(job, &wanted, &mut RuleCache::new(job, patterns, meter), &mut decided);
        }

        let Decided { mut plan, mut draft, wakes, outcome, is_cut_short } = decided;
        let evals = Evals { view, eval: self.eval, now };
        if !draft.unfinished {
            evals.set_timers(wakes, &mut draft, &mut plan, self.rng);
        }
        match &self.purpose {
            _ if draft.unfinished || meter.is_aborted() => evals.postpone(&outcome, &mut plan),
            Purpose::Refuse(limit) => evals.fail(limit, &mut plan),
            Purpose::Commit | Purpose::Show => evals.conclude(&outcome, &mut plan, self.rng),
        }
        plan.allocs = draft.revised.into_values().collect();
        plan.placements = draft.placements;
        let has_new_counts = !is_refused && record.is_some_and(|record| record.queued != outcome.queued);
        plan.queued = has_new_counts.then_some(outcome.queued);
        let (failed, waiting_for, is_partial) = (outcome.failed, outcome.waiting_for, is_cut_short);
        (plan, DryRun { groups: outcome.changes, failed, waiting_for, is_partial, ..DryRun::default() })
    }

    fn unmet_dependencies(&self, job: &Job) -> Vec<JobId> {
        let PassContext { view, meter, .. } = self.context;
        let keys = job.depends_on.iter().map(|dependency| JobKey::new(job.namespace.clone(), dependency.job.clone()));
        let mut entries = keys.flat_map(|key| view.children(&key).map(|(_, entry)| entry).chain(view.job_entry(&key)));
        let is_paid = entries.all(|entry| meter.spend(10 + 2 * entry.allocs().len()));
        if is_paid { view.unmet_dependencies(job) } else { Vec::new() }
    }

    /// `allocs` are sorted by group.
    fn schedule<'d>(
        &mut self,
        job: &'d Arc<Job>,
        allocs: &'d [Alloc<'d>],
        rules: &mut RuleCache<'d>,
        decided: &mut Decided<'d>,
    ) where
        'a: 'd,
    {
        let context = self.context;
        let latest = context.view.job_entry(&self.eval.job_key).and_then(|entry| entry.latest_deployment());
        let current = latest.filter(|deployment| deployment.job_revision == job.job_modify_index);
        // So that whoever submits the same version again learns that it has failed.
        decided.outcome.deployment = current.filter(|it| it.status() == DeploymentStatus::Failed).map(|it| it.id);
        let (mut groups, room) = (Vec::with_capacity(job.task_groups.len()), Rc::new(JobMemoryCheck::default()));
        for group in job.task_groups.iter().take_while(|_| !context.meter.is_aborted()) {
            let from = allocs.partition_point(|alloc| alloc.group < group.name);
            let own = &allocs[from..allocs.partition_point(|alloc| alloc.group <= group.name)];
            let deployment = current.map(|deployment| &**deployment);
            let (verdicts, room) = (Default::default(), room.clone());
            let reconciler =
                GroupReconciler { context, job, group, deployment, allocs: own, job_allocs: allocs, verdicts, room };
            let work = reconciler.reconcile(self.partitions, rules);
            decided.make_edits(&work);
            groups.push((reconciler, work));
        }
        let hold = context.view.job_entry(&self.eval.job_key).and_then(|entry| entry.hold());
        let obstacle = match () {
            () if context.suspended => Some(PlacementMetrics::SUSPENDED),
            () if job.kind.is_batch() && hold.is_none() && context.view.is_behind() => Some(PlacementMetrics::BEHIND),
            () => None,
        };
        if obstacle.is_some() || hold.is_some() || !decided.outcome.waiting_for.is_empty() {
            for (reconciler, mut work) in groups {
                // Nobody has asked for such a job, so it lacks nothing.
                if hold == Some(JobHold::Unknown) {
                    work.placements.clear();
                }
                let placed = PlacementResult::held_back(&work, obstacle);
                self.count(&reconciler.group.name, reconciler.allocs, &work, &placed, decided);
                decided.wakes.extend(work.into_wakes());
            }
            return;
        }

        let mut rollout = PlannedDeployment::of(job, current, &groups, self.eval, context.now, self.rng);
        let is_retry = self.eval.status == EvalStatus::Blocked && self.eval.job_modify_index == job.job_modify_index;
        for (reconciler, work) in groups.into_iter().take_while(|_| !context.meter.is_aborted()) {
            let name = &reconciler.group.name;
            let deployment = rollout.as_ref().and_then(|rollout| rollout.id_for(name));
            for alloc in &work.in_place {
                if decided.draft.has_room_for(alloc) {
                    let after = decided.draft.revise(alloc);
                    after.set_job(job.clone());
                    (after.eval_id, after.canary) = (self.eval.id, false);
                    (after.deployment_id, after.health) = (deployment, after.health.filter(|_| deployment.is_none()));
                }
            }
            let placer = Placer {
                reconciler: &reconciler,
                eval: self.eval.id,
                deployment,
                earlier_failure: self.eval.failed.get(name).filter(|_| is_retry),
                draft: &mut decided.draft,
                rng: self.rng,
                placed: PlacementResult::default(),
                new_weights: BTreeMap::new(),
            };
            let placed = placer.place(&work, self.partitions, rules);
            rollout.iter_mut().for_each(|rollout| rollout.record_group(&reconciler, &work, &placed));
            self.count(name, reconciler.allocs, &work, &placed, decided);
            decided.wakes.extend(work.into_wakes());
        }
        // An allocation that has just been placed with an older version is one more to update, and may change
        // which version the empty nodes are to get. So the job is looked at again.
        let is_older = |alloc: &Allocation| alloc.job_revision != job.job_modify_index;
        decided.is_cut_short = decided.draft.unfinished;
        decided.draft.unfinished |= decided.draft.placements.iter().any(is_older);
        if let Some(rollout) = rollout {
            decided.outcome.deployment = rollout.finish(decided.draft.unfinished, &mut decided.plan);
        }
    }

    fn count(
        &self,
        group: &GroupName,
        allocs: &[Alloc<'_>],
        work: &GroupWork<'_>,
        placed: &PlacementResult,
        into: &mut Decided<'_>,
    ) {
        into.outcome.queued.extend((placed.queued > 0).then(|| (group.clone(), placed.queued)));
        into.outcome.failed.extend(placed.failure.clone().map(|failure| (group.clone(), failure)));
        let named = |it: &PlacementMetrics| it.nodes_available.len() + it.constraint_filtered.len() * 8;
        self.context.meter.spend(placed.failure.as_ref().map_or(0, |failure| 100 + 8 * named(failure)));
        let mut changes = count_changes(allocs, work, placed);
        // A purged job of the same name may have had the group too.
        changes.stop += into.outcome.changes.get(group).map_or(0, |earlier| earlier.stop);
        if changes != GroupChanges::default() || work.nowhere {
            into.outcome.changes.insert(group.clone(), changes);
        }
    }
}

impl<'d> Decided<'d> {
    fn make_edits(&mut self, work: &GroupWork<'d>) {
        for (alloc, edit) in &work.edits {
            if self.draft.has_room_for(alloc) {
                self.draft.edit(alloc, *edit);
            }
        }
    }
}
