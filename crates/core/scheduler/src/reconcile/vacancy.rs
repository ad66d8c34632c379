//! Whether a seat that has lost its allocation gets another, when, and of which version.
//!
//! Invariant: while a rollout is held back, no seat gets a version that it did not have.

use tarpan_model::{
    eval::Trigger,
    job::{JobType, ReschedulePolicy},
    time::{Nanos, Timestamp},
};

use super::{
    Alloc, Cause, Subject, Wake, Wanted, Work, backoff,
    seat::{Fate, Leaving, Member, Seat},
};

/// A system job has no `reschedule` block. Its failed allocations come back on their nodes at this pace.
const SYSTEM_POLICY: ReschedulePolicy = ReschedulePolicy::UNLIMITED;

impl<'a> Subject<'a> {
    /// The allocation that a seat needs now, short of an update. `held` says that the rollout is held back.
    pub(super) fn fill(&self, index: u32, seat: Seat<'a>, held: bool, work: &mut Work<'a>) -> Option<Wanted<'a>> {
        let Member { alloc, fate } = match seat {
            Seat::Vacant(Some(last)) => last,
            Seat::Vacant(None) => return (!held).then(|| self.wanted(index, None, Cause::Vacancy)),
            // It runs, but its deployment has given up on it.
            Seat::Held(alloc) if self.is_marked(alloc) && alloc.is_unhealthy() => {
                Member { alloc, fate: Fate::Left(Leaving::Failed) }
            }
            Seat::Held(_) | Seat::Kept(_) | Seat::Finished => return None,
        };
        let job = if held { &alloc.job } else { self.job };
        self.situation.meter.spend(4 + 2 * self.steps_for_previous(job, alloc)).then_some(())?;
        let mut wanted = Wanted { job, ..self.wanted(index, Some(alloc), Cause::Vacancy) };
        if job.job_modify_index != alloc.job_revision {
            // Another version starts without a reschedule history, and need not wait out the failures of this one.
            if fate == Fate::Left(Leaving::Failed) {
                return Some(Wanted { cause: Cause::Failure, ..wanted });
            }
        } else if fate == Fate::Away {
            wanted.reschedules = backoff::history(policy_of(alloc)?, alloc, Nanos::ZERO, self.situation.now);
        } else {
            wanted.reschedules.clone_from(&alloc.lineage().reschedules);
        }
        match fate {
            // Nothing of it ran, so its replacement repeats nothing and costs no attempt.
            Fate::Left(Leaving::Failed) if alloc.was_rejected_by_node() => wanted.cause = Cause::Failure,
            Fate::Left(Leaving::Failed) => {
                let delay = self.reschedule_now(alloc, held, work)?;
                let policy = policy_of(alloc).cloned().unwrap_or_default();
                wanted.reschedules = backoff::history(&policy, alloc, delay, self.situation.now);
                wanted.cause = Cause::Failure;
            }
            Fate::Left(Leaving::Migrated) => {
                wanted.cause = Cause::Migration;
                // Batch work that was stopped by hand may be unsafe to repeat, which its policy says.
                if alloc.was_stopped_by_user() && job.job_modify_index == alloc.job_revision {
                    let stopped_at = alloc.ended_at();
                    let policy = policy_of(alloc).filter(|policy| alloc.has_reschedules_left(policy, stopped_at))?;
                    wanted.reschedules = backoff::history(policy, alloc, Nanos::ZERO, self.situation.now);
                }
            }
            // It may have run, even if its node has not said that it started.
            Fate::Left(Leaving::Lost(_))
                if alloc.is_unsafe_to_repeat()
                    && job.job_modify_index == alloc.job_revision
                    && alloc.transition.force_reschedule != Some(true) =>
            {
                return None;
            }
            // Two must not run at once, so its node is given the time that it takes to stop it by itself.
            Fate::Left(Leaving::Lost(since)) => {
                let stops_after = alloc.task_group().and_then(|group| group.disconnect.as_ref()?.stop_on_client_after);
                if let Some(after) = stops_after {
                    self.once(alloc, since + after, Trigger::MaxDisconnectTimeout, work)?;
                }
            }
            Fate::Left(Leaving::Ended) | Fate::Away | Fate::Here | Fate::Finished | Fate::Past => {}
        }
        Some(wanted)
    }

    /// The watcher of the running deployment wants it replaced.
    fn is_marked(&self, alloc: Alloc<'a>) -> bool {
        alloc.transition.reschedule == Some(true) && self.in_rollout(alloc) && !self.has_failed()
    }

    /// The delay that a failed allocation has waited out, if it is to be replaced now.
    fn reschedule_now(&self, alloc: Alloc<'a>, held: bool, work: &mut Work<'a>) -> Option<Nanos> {
        if alloc.transition.force_reschedule == Some(true) || alloc.transition.migrate == Some(true) {
            return Some(Nanos::ZERO);
        }
        // One that never worked is replaced only when its deployment marks it, since the deployment may fail instead.
        let on_trial = alloc.is_unhealthy() && alloc.deployment_id.is_some() && (held || self.in_rollout(alloc));
        if on_trial && !self.is_marked(alloc) {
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
        let followup = alloc.lineage().followup_eval.and_then(|id| self.situation.view.eval(id));
        let promised = followup.filter(|eval| eval.trigger == Trigger::AllocFailure).and_then(|eval| eval.wait_until);
        let due = promised.map_or(failed_at + delay, |promised| promised.min(failed_at + delay));
        self.once(alloc, due, Trigger::AllocFailure, work).map(|()| delay)
    }

    /// `Some` once it is `at`. Until then it asks to be woken.
    fn once(&self, alloc: Alloc<'a>, at: Timestamp, trigger: Trigger, work: &mut Work<'a>) -> Option<()> {
        let early = self.situation.now < at;
        work.wakes.extend(early.then_some(Wake { alloc, at, trigger }));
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
