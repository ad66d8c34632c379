//! One look at one job, in order: reconcile every group, make the stops, place, and close the evaluation.
//!
//! Invariant: all stops come before any placement, so that one group can use the room that another gives up.

use std::{collections::BTreeMap, sync::Arc};

use tarpan_model::{
    alloc::Allocation,
    cluster::JobHold,
    eval::{EvalStatus, Evaluation},
    id::GroupName,
    job::Job,
    placement::PlacementMetrics,
};
use tarpan_state::Plan;

use crate::{
    DryRun, GroupChanges,
    condition::Patterns,
    draft::{Bounds, Draft},
    evals::{Evals, Outcome},
    fleet::Partitions,
    place::{Ledger, Placed, Placer},
    reconcile::{Alloc, Situation, Subject, Wake, Work, has_begun},
    rollout::{self, Rollout},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Commit,
    Show,
}

pub(crate) struct Pass<'a> {
    pub situation: Situation<'a>,
    pub eval: &'a Evaluation,
    pub purpose: Purpose,
    pub partitions: &'a mut Partitions,
    pub patterns: &'a mut Patterns,
    pub rng: &'a mut fastrand::Rng,
}

/// What a pass has decided so far.
struct Decided<'d> {
    plan: Plan,
    draft: Draft<'d>,
    wakes: Vec<Wake<'d>>,
    outcome: Outcome,
    changes: BTreeMap<GroupName, GroupChanges>,
}

impl<'a> Pass<'a> {
    pub fn run(mut self) -> (Plan, DryRun) {
        let Situation { view, fleet, now, .. } = self.situation;
        let key = &self.eval.job_key;
        let job = view.job(key).filter(|job| !job.stop && !job.is_parent());
        let is_wanted = |alloc: &Alloc<'_>| {
            job.is_some_and(|job| job.create_index == alloc.job.create_index && job.group(&alloc.group).is_some())
        };
        let record = view.job_entry(key).and_then(|entry| entry.record());
        let is_spared = |alloc: &Alloc<'_>| {
            job.is_some() && record.is_some_and(|record| record.is_surplus(alloc.id)) && self.situation.may_stay(alloc)
        };
        let (mut wanted, mut unwanted): (Vec<_>, Vec<_>) =
            view.allocs_of(key).filter(|alloc| !is_spared(alloc)).partition(is_wanted);
        for allocs in [&mut wanted, &mut unwanted] {
            allocs.sort_by(|a, b| a.group.cmp(&b.group));
        }

        let whole = self.purpose == Purpose::Show || job.is_some_and(|job| job.all_at_once);
        let mut decided = Decided {
            plan: Plan::empty(view, key),
            draft: Draft::new(Ledger::new(fleet, &key.namespace), if whole { Bounds::NONE } else { Bounds::USUAL }),
            wakes: Vec::new(),
            outcome: Outcome::default(),
            changes: BTreeMap::new(),
        };
        rollout::cancel_if_superseded(job.map(|job| &**job), &mut decided.plan);
        for allocs in unwanted.chunk_by(|a, b| a.group == b.group) {
            let work = self.situation.retire(allocs.iter().copied());
            decided.make_edits(&work);
            self.count(&allocs[0].group, allocs, &work, &Placed::default(), &mut decided);
        }
        if let Some(job) = job {
            if !job.depends_on.is_empty() && !wanted.iter().any(|alloc| has_begun(job, alloc)) {
                decided.outcome.waiting_for = view.unmet_dependencies(job);
            }
            self.schedule(job, &wanted, &mut decided);
        }

        let Decided { mut plan, mut draft, wakes, outcome, changes } = decided;
        let evals = Evals { view, eval: self.eval, now };
        if draft.unfinished {
            evals.postpone(&mut plan);
        } else {
            evals.set_timers(wakes, &mut draft, &mut plan, self.rng);
            evals.conclude(&outcome, &mut plan, self.rng);
        }
        plan.allocs = draft.revised.into_values().collect();
        plan.placements = draft.placements;
        plan.queued = record.is_some_and(|record| record.queued != outcome.queued).then_some(outcome.queued);
        (
            plan,
            DryRun { groups: changes, failed: outcome.failed, waiting_for: outcome.waiting_for, ..DryRun::default() },
        )
    }

    /// `allocs` are sorted by group.
    fn schedule<'d>(&mut self, job: &'d Arc<Job>, allocs: &'d [Alloc<'d>], decided: &mut Decided<'d>)
    where
        'a: 'd,
    {
        let situation = self.situation;
        let latest = situation.view.job_entry(&self.eval.job_key).and_then(|entry| entry.latest_deployment());
        let current = latest.filter(|deployment| deployment.job_revision == job.job_modify_index);
        let mut groups = Vec::with_capacity(job.task_groups.len());
        for group in &job.task_groups {
            let from = allocs.partition_point(|alloc| alloc.group < group.name);
            let own = &allocs[from..allocs.partition_point(|alloc| alloc.group <= group.name)];
            let deployment = current.map(|deployment| &**deployment);
            let subject = Subject { situation, job, group, deployment, allocs: own, job_allocs: allocs };
            let work = subject.reconcile(self.partitions, self.patterns);
            decided.make_edits(&work);
            groups.push((subject, work));
        }
        let hold = situation.view.job_entry(&self.eval.job_key).and_then(|entry| entry.hold());
        let obstacle = match () {
            () if situation.suspended => Some(PlacementMetrics::SUSPENDED),
            () if job.kind.is_batch() && hold.is_none() && situation.view.is_behind() => Some(PlacementMetrics::BEHIND),
            () => None,
        };
        if obstacle.is_some() || hold.is_some() || !decided.outcome.waiting_for.is_empty() {
            for (subject, mut work) in groups {
                // Nobody has asked for such a job, so it lacks nothing.
                if hold == Some(JobHold::Unknown) {
                    work.placements.clear();
                }
                let placed = Placed::held_back(&work, obstacle);
                self.count(&subject.group.name, subject.allocs, &work, &placed, decided);
                decided.wakes.append(&mut work.wakes);
            }
            return;
        }

        let mut rollout = Rollout::of(job, current, &groups, self.eval, situation.now, self.rng);
        let is_retry = self.eval.status == EvalStatus::Blocked && self.eval.job_modify_index == job.job_modify_index;
        for (subject, mut work) in groups {
            let name = &subject.group.name;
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
                subject: &subject,
                eval: self.eval.id,
                deployment,
                earlier_failure: self.eval.failed.get(name).filter(|_| is_retry),
                draft: &mut decided.draft,
                rng: self.rng,
                placed: Placed::default(),
            };
            let placed = placer.place(&work, self.partitions, self.patterns);
            rollout.iter_mut().for_each(|rollout| rollout.take_in(&subject, &work, &placed));
            self.count(name, subject.allocs, &work, &placed, decided);
            decided.wakes.append(&mut work.wakes);
        }
        // An allocation that has just been placed with an older version is one more to update, and may change
        // which version the empty nodes are to get. So the job is looked at again.
        let is_older = |alloc: &Allocation| alloc.job_revision != job.job_modify_index;
        decided.draft.unfinished |= decided.draft.placements.iter().any(is_older);
        decided.outcome.deployment = rollout.and_then(|it| it.finish(decided.draft.unfinished, &mut decided.plan));
    }

    fn count(&self, group: &GroupName, allocs: &[Alloc<'_>], work: &Work<'_>, placed: &Placed, into: &mut Decided<'_>) {
        into.outcome.queued.extend((placed.queued > 0).then(|| (group.clone(), placed.queued)));
        into.outcome.failed.extend(placed.failure.clone().map(|failure| (group.clone(), failure)));
        if self.purpose == Purpose::Show {
            let mut changes = GroupChanges::of(allocs, work, placed);
            // A purged job of the same name may have had the group too.
            changes.stop += into.changes.get(group).map_or(0, |earlier| earlier.stop);
            if changes != GroupChanges::default() || work.nowhere {
                into.changes.insert(group.clone(), changes);
            }
        }
    }
}

impl<'d> Decided<'d> {
    fn make_edits(&mut self, work: &Work<'d>) {
        for (alloc, edit) in &work.edits {
            if self.draft.has_room_for(alloc) {
                self.draft.edit(alloc, *edit);
            }
        }
    }
}
