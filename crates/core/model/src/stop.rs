//! Why the scheduler stopped an allocation, and whether that leaves its place to be filled.

use crate::{
    alloc::{AllocRecord, Allocation, DesiredStatus},
    job::{JobType, ReschedulePolicy},
};

words!(
    /// Stored as an allocation's `desired_description`, and read back from there.
    StopReason {
        NotNeeded = "alloc not needed due to job update",
        Updating = "alloc is being updated due to job update",
        Migrating = "alloc is being migrated",
        Rescheduled = "alloc was rescheduled because it failed",
        Lost = "alloc is lost since its node is down",
        OtherKept = "alloc not needed due to disconnected client reconnect",
        Suspended = "alloc is stopped while its environment is suspended",
        Superseded = "alloc had ended in a later state than the one that was restored",
        Surplus = "alloc not needed in the state that was restored",
    }
);

impl AllocRecord {
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.desired_description.as_ref().filter(|_| self.desired == DesiredStatus::Stop)?.parse().ok()
    }

    /// Nothing has replaced it, and the scheduler has not done away with its place. Once it has ended, it is all that
    /// tells which version ran there and how often that failed.
    pub fn holds_its_place(&self) -> bool {
        use StopReason::{Lost, Migrating, Superseded, Suspended};
        self.lineage().next.is_none()
            && (self.desired != DesiredStatus::Stop
                || matches!(self.stop_reason(), Some(Migrating | Lost | Suspended | Superseded)))
    }
}

impl Allocation {
    /// It is batch work that was stopped by hand, and runs again only as its `reschedule` block allows.
    pub fn was_halted(&self) -> bool {
        self.job.kind == JobType::Batch && self.transition.reschedule == Some(true)
    }

    /// It is batch work that is not run again when its node is lost: it allows no reschedule, or is in doubt already.
    pub fn is_unsafe_to_repeat(&self) -> bool {
        let policy = self.task_group().and_then(|group| group.reschedule_policy.as_ref());
        let allows_attempts = self.job.kind == JobType::Batch && policy.is_some_and(ReschedulePolicy::is_enabled);
        self.is_in_doubt() || (self.job.kind.is_batch() && !allows_attempts)
    }

    /// It is in doubt, by its node's word or for want of any, so only an operator has it run again.
    pub fn awaits_operator(&self) -> bool {
        self.is_in_doubt() || (self.stop_reason() == Some(StopReason::Lost) && self.is_unsafe_to_repeat())
    }

    /// Its tasks have ended as they would have if nobody had asked them to stop.
    pub fn has_done_its_work(&self) -> bool {
        let Some(group) = self.task_group().filter(|_| self.job.kind.is_batch()) else { return false };
        let is_led = group.tasks.iter().any(|task| task.leader);
        group.tasks.iter().all(|task| {
            let is_work = if is_led { task.leader } else { !task.lifecycle.is_some_and(|it| it.sidecar) };
            let state = self.observed.tasks.iter().find(|state| state.name == task.name);
            state.is_some_and(|state| if is_work { state.has_succeeded() } else { !state.failed })
        })
    }
}
