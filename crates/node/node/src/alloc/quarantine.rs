//! Quarantines an allocation that crashed the previous agent.
//!
//! Its tasks are stopped and failed, and nothing is prepared for them again. If it was already shutting down, the
//! shutdown is what crashed: it then counts as finished, its tasks and network are left to the drivers' sweep, and its
//! directory is moved aside unread.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;

use parking_lot::Mutex;
use tarpan_crash::{Cause, Work};
use tarpan_model::id::AllocId;
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::Timestamp;

use super::{AllocCell, AllocState, ShutdownCause, Stage, lifecycle};
use crate::NodeConfig;
use crate::files::{AllocDir, allow_missing};
use crate::task::StopRequest;

/// In `alloc_dir`.
const FOLDER: &str = ".quarantine";

/// The suspects whose state has yet to be read, or to come from a server.
pub(crate) struct Quarantine(Mutex<BTreeMap<AllocId, Cause>>);

impl Quarantine {
    pub fn new(config: &NodeConfig) -> Self {
        let suspects = config.suspects.list().into_iter().filter_map(|suspect| match suspect.work {
            Work::Allocation(id) => Some((id, suspect.cause)),
            Work::Planning { .. } => None,
        });
        Self(Mutex::new(suspects.collect()))
    }

    /// Makes the cell of an allocation, after quarantining it if it is a suspect.
    pub fn make_cell(
        &self,
        config: &NodeConfig,
        mut state: AllocState,
        make: impl FnOnce(AllocState) -> AllocCell,
    ) -> AllocCell {
        let id = state.assignment.id;
        let cause = self.0.lock().remove(&id);
        if let Some(cause) = cause {
            let job = &state.assignment.job_key;
            tracing::error!(
                alloc = %id, job = %job.id, environment = %job.namespace,
                "an allocation is put in quarantine: it brought the agent down ({cause})"
            );
            quarantine(&mut state, cause, crate::clock::now());
            if state.is_released() {
                move_directory(config, id);
            }
        }
        if state.is_quarantined() {
            config.health.set_quarantined(id, true);
        }
        let cell = make(state);
        if cause.is_some() && cell.force_save().is_ok() {
            config.suspects.dismiss(Work::Allocation(id));
        }
        cell
    }

    /// Call once a server has sent all the node's allocations. A suspect that is left then has at most a directory.
    pub fn clean_up(&self, config: &NodeConfig) {
        for (id, cause) in std::mem::take(&mut *self.0.lock()) {
            tracing::error!(alloc = %id, "an allocation that is no longer wanted brought the agent down ({cause})");
            move_directory(config, id);
            config.suspects.dismiss(Work::Allocation(id));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

fn quarantine(state: &mut AllocState, cause: Cause, now: Timestamp) {
    let message = format!("The allocation is in quarantine: it brought the node's agent down ({cause})");
    let was_shutting_down = state.is_quarantined() || state.progress.tasks.iter().all(|task| task.is_dead());
    let is_set_up = state.progress.stage != Stage::Waiting;
    for number in 0..state.progress.tasks.len() {
        let is_batch_work = lifecycle::is_batch_work(state, number);
        let record = state.task_mut(number);
        record.state.quarantined = true;
        record.note_at(TaskEventType::RestoreFailed, &message, now);
        if record.is_dead() {
            continue;
        }
        record.mark_last_event_fatal();
        // It may have finished while no agent was running.
        record.state.in_doubt =
            is_batch_work && (record.starting_in_boot.is_some() || record.is_running() || record.is_state_lost);
        if is_set_up && !was_shutting_down {
            record.stop_request = Some(StopRequest::Fail);
        } else {
            record.is_state_lost = false;
            record.end(true, now);
        }
    }
    let progress = &mut state.progress;
    progress.shutdown_cause.get_or_insert(ShutdownCause::Stopped);
    progress.abandoned = true;
    progress.stage = progress.stage.max(if was_shutting_down { Stage::Released } else { Stage::Killing });
}

fn move_directory(config: &NodeConfig, id: AllocId) {
    let (from, folder) = (AllocDir::new(&config.alloc_dir, id), config.alloc_dir.join(FOLDER));
    if !from.path().exists() {
        return;
    }
    let to = folder.join(id.to_string());
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    match made.and_then(|()| allow_missing(fs::rename(from.path(), &to))) {
        Ok(()) => tracing::error!(path = %to.display(), "a directory is put in quarantine; remove it by hand"),
        Err(error) => tracing::error!(path = %from.path().display(), %error, "cannot put a directory in quarantine"),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use tarpan_model::alloc::ClientStatus;
    use tarpan_model::job::JobType;

    use super::*;
    use crate::alloc::fixture;

    fn batch() -> AllocState {
        let tasks = json!([{"Name": "main"}, {"Name": "tidy", "Lifecycle": {"Hook": "poststop"}}]);
        let mut alloc = fixture::alloc(json!({"Tasks": tasks}));
        Arc::make_mut(&mut alloc.job).kind = JobType::Batch;
        let mut state = fixture::state_of(alloc);
        state.progress.stage = Stage::Running;
        fixture::start(&mut state, "main", Timestamp(1));
        state
    }

    #[test]
    fn what_runs_is_stopped_nothing_starts_and_batch_work_is_not_repeated() {
        let mut state = batch();
        quarantine(&mut state, Cause::Abort, Timestamp(2));
        assert!(lifecycle::must_stop(&state, 0) && lifecycle::is_cancelled(&state, 1));
        assert_eq!([0, 1].map(|number| state.task(number).state.in_doubt), [true, false]);
        assert_eq!(state.status(), ClientStatus::Running);

        quarantine(&mut state, Cause::Abort, Timestamp(3));
        assert_eq!(state.status(), ClientStatus::Failed, "a second crash leaves nothing more to do for it");
    }

    #[test]
    fn work_that_was_done_stays_done() {
        let mut state = batch();
        ["main", "tidy"].into_iter().for_each(|task| fixture::finish(&mut state, task, false));
        quarantine(&mut state, Cause::Fault, Timestamp(2));
        assert_eq!((state.status(), state.is_quarantined()), (ClientStatus::Complete, true));
    }
}
