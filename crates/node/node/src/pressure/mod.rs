//! Stops the allocation that takes far more than its share of something that the whole node is running out of.
//!
//! Invariant: one that is within its limits is never stopped. A node with no active allocation runs no timer for this.

mod disk;
mod processes;
mod space;
mod usage;

use tarpan_model::task_state::TaskEventType;

pub(crate) use self::disk::watch_space;
pub(crate) use self::processes::watch_processes;
use crate::alloc::{AllocState, ShutdownCause, lifecycle};
use crate::task::StopRequest;

/// Fails the allocation at once: shutdown delays are skipped, and no poststop task starts. False if it had no task left
/// to fail.
fn fail(state: &mut AllocState, why: &str) -> bool {
    let (assignment, mut has_failed) = (state.assignment.clone(), false);
    for (task, record) in assignment.tasks().zip(&mut state.progress.tasks) {
        if record.is_running() || !(record.is_dead() || lifecycle::is_poststop(task)) {
            record.stop_request = Some(StopRequest::Fail);
            record.note(TaskEventType::Killing, why);
            record.mark_last_event_fatal();
            has_failed = true;
        }
    }
    state.progress.abandoned = true;
    state.progress.shutdown_cause.get_or_insert(ShutdownCause::Stopped);
    has_failed
}
