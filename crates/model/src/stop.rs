//! Why the scheduler stopped an allocation, and whether that leaves its place to be filled.

use crate::{
    alloc::{AllocRecord, Allocation, DesiredStatus},
    job::JobType,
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
}
