//! Whether a slot that has lost its allocation gets another, when, and of which version.
//!
//! Invariant: while a rollout is held back, no slot gets a version that it did not have.

use tarpan_model::{
    eval::Trigger,
    job::{JobType, ReschedulePolicy},
    time::{Nanos, Timestamp},
};

use super::{
    Alloc, Cause, GroupReconciler, GroupWork, PlacementRequest, WakeUp, backoff,
    slot::{AllocCondition, LeftBecause, Slot, SlotAlloc},
};

/// A system job has no `reschedule` block. Its failed allocations come back on their nodes at this pace.
const SYSTEM_POLICY: ReschedulePolicy = ReschedulePolicy::UNLIMITED;

impl<'a> GroupReconciler<'a> {
    /// The allocation that a slot needs now, short of an update. `held` says that the rollout is held back.
    pub(super) fn fill(
        &self,
        index: u32,
        slot: Slot<'a>,
        held: bool,
        work: &mut GroupWork<'a>,
    ) -> Option<PlacementRequest<'a>> {
        let SlotAlloc { alloc, state } = match slot {
            Slot::Vacant(Some(last)) => last,
            Slot::Vacant(None) => return (!held).then(|| self.wanted(index, None, Cause::Vacancy)),
            // It runs, but its deployment has given up on it.
            Slot::Held(alloc) if self.is_marked(alloc) && alloc.is_unhealthy() => {
                SlotAlloc { alloc, state: AllocCondition::Left(LeftBecause::Failed) }
            }
            Slot::Held(_) | Slot::Kept(_) | Slot::Finished => return None,
        };
        let job = if held { &alloc.job } else { self.job };
        self.context.meter.spend(4 + 2 * self.steps_for_previous(job, alloc)).then_some(())?;
        let mut wanted = PlacementRequest { job, ..self.wanted(index, Some(alloc), Cause::Vacancy) };
        if job.job_modify_index != alloc.job_revision {
            // Another version starts without a reschedule history, and need not wait out the failures of this one.
            if state == AllocCondition::Left(LeftBecause::Failed) {
                return Some(PlacementRequest { cause: Cause::Failure, ..wanted });
            }
        } else if state == AllocCondition::Disconnected {
            wanted.reschedules = backoff::history(policy_of(alloc)?, alloc, Nanos::ZERO, self.context.now);
        } else {
            wanted.reschedules.clone_from(&alloc.lineage().reschedules);
        }
        match state {
            // Nothing of it ran, so its replacement repeats nothing and costs no attempt.
            AllocCondition::Left(LeftBecause::Failed) if alloc.was_rejected_by_node() => wanted.cause = Cause::Failure,
            AllocCondition::Left(LeftBecause::Failed) => {
                let delay = self.reschedule_now(alloc, held, work)?;
                let policy = policy_of(alloc).cloned().unwrap_or_default();
                wanted.reschedules = backoff::history(&policy, alloc, delay, self.context.now);
                wanted.cause = Cause::Failure;
            }
            AllocCondition::Left(LeftBecause::Migrated) => {
                wanted.cause = Cause::Migration;
                // Batch work that was stopped by hand may be unsafe to repeat, which its policy says.
                if alloc.was_stopped_by_user() && job.job_modify_index == alloc.job_revision {
                    let stopped_at = alloc.ended_at();
                    let policy = policy_of(alloc).filter(|policy| alloc.has_reschedules_left(policy, stopped_at))?;
                    wanted.reschedules = backoff::history(policy, alloc, Nanos::ZERO, self.context.now);
                }
            }
            // It may have run, even if its node has not said that it started.
            AllocCondition::Left(LeftBecause::Lost(_))
                if alloc.is_unsafe_to_repeat()
                    && job.job_modify_index == alloc.job_revision
                    && alloc.transition.force_reschedule != Some(true) =>
            {
                return None;
            }
            // Two must not run at once, so its node is given the time that it takes to stop it by itself.
            AllocCondition::Left(LeftBecause::Lost(since)) => {
                let stops_after = alloc.task_group().and_then(|group| group.disconnect.as_ref()?.stop_on_client_after);
                if let Some(after) = stops_after {
                    self.once(alloc, since + after, Trigger::MaxDisconnectTimeout, work)?;
                }
            }
            AllocCondition::Left(LeftBecause::Ended)
            | AllocCondition::Disconnected
            | AllocCondition::Present
            | AllocCondition::Finished
            | AllocCondition::Irrelevant => {}
        }
        Some(wanted)
    }

    /// The watcher of the running deployment wants it replaced.
    fn is_marked(&self, alloc: Alloc<'a>) -> bool {
        alloc.transition.reschedule == Some(true) && self.in_rollout(alloc) && !self.has_failed()
    }

    /// The delay that a failed allocation has waited out, if it is to be replaced now.
    fn reschedule_now(&self, alloc: Alloc<'a>, held: bool, work: &mut GroupWork<'a>) -> Option<Nanos> {
        if alloc.transition.force_reschedule == Some(true) || alloc.transition.migrate == Some(true) {
            return Some(Nanos::ZERO);
        }
        // One that never worked is replaced only when its deployment marks it, since the deployment may fail instead.
        let is_unproven = alloc.is_unhealthy() && alloc.deployment_id.is_some() && (held || self.in_rollout(alloc));
        if is_unproven && !self.is_marked(alloc) {
            return None;
        }
        let failed_at = alloc.health.filter(|_| alloc.is_live()).map_or(alloc.ended_at(), |verdict| verdict.time);
        let policy = policy_of(alloc).filter(|policy| alloc.has_reschedules_left(policy, failed_at))?;
        // Waiting spares the cluster a task that keeps failing, which this one has not done.
        if alloc.is_displaced() {
            return Some(Nanos::ZERO);
        }
        let delay = backoff::delay(policy, &alloc.lineage().reschedules, failed_at);
        // Where `modify_time` stands in for the failure, noting a follow-up moves it, which must not move the
        // follow-up.
        let followup = alloc.lineage().followup_eval.and_then(|id| self.context.view.eval(id));
        let promised = followup.filter(|eval| eval.trigger == Trigger::AllocFailure).and_then(|eval| eval.wait_until);
        let due = promised.map_or(failed_at + delay, |promised| promised.min(failed_at + delay));
        self.once(alloc, due, Trigger::AllocFailure, work).map(|()| delay)
    }

    /// `Some` once it is `at`. Until then it asks to be woken.
    fn once(&self, alloc: Alloc<'a>, at: Timestamp, trigger: Trigger, work: &mut GroupWork<'a>) -> Option<()> {
        let early = self.context.now < at;
        work.wakes.extend(early.then_some(WakeUp { alloc, at, trigger }));
        (!early).then_some(())
    }
}

fn policy_of(alloc: Alloc<'_>) -> Option<&ReschedulePolicy> {
    match alloc.job.kind {
        JobType::System => Some(&SYSTEM_POLICY),
        JobType::SysBatch => None,
        JobType::Service | JobType::Batch => alloc.task_group()?.reschedule_policy.as_ref(),
    }
}
