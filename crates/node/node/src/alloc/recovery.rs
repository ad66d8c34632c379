//! Rebuilds an allocation whose journal is lost or damaged, from its last report to the servers and the drivers' runs.
//!
//! Invariant: batch work is started only if there is evidence that it has not been started before.

use tarpan_model::alloc::Observed;
use tarpan_model::job::{Hook, Task};
use tarpan_model::task_state::{TaskEventType, TaskPhase};
use tarpan_model::time::Timestamp;

use super::{AllocState, Assignment, Stage, lifecycle};
use crate::provision::AllocCx;

/// Whether the servers' record shows that it has started on this node, and has not ended.
pub(crate) fn has_started(reported: &Observed) -> bool {
    !reported.status.is_terminal() && reported.tasks.iter().any(|task| task.started_at.is_some())
}

/// The initial state of an allocation that a server has sent. `reported` is set if it has been on this node before.
pub(crate) fn state(assignment: Assignment, reported: Option<Observed>, now: Timestamp) -> AllocState {
    let mut state = AllocState::new(assignment, now);
    let Some(reported) = reported else { return state };
    let progress = &mut state.progress;
    for record in &mut progress.tasks {
        if let Some(task) = reported.tasks.iter().find(|task| task.name == record.state.name) {
            record.state = task.clone();
        }
        record.started = record.state.started_at.is_some();
        (record.has_inputs, record.is_state_lost) = (record.started, !record.is_dead());
    }
    if progress.tasks.iter().any(|record| record.started || record.is_dead()) {
        progress.stage = Stage::Running;
    }
    progress.took_disk = reported.took_disk;
    (progress.services, progress.address) = (reported.services, reported.address);
    state
}

/// Asks the drivers about each task whose state is lost. Afterwards no task has `is_state_lost` set.
pub(super) async fn find_runs(cx: &AllocCx) {
    let cell = &cx.cell;
    let (state, alloc) = (cell.state(), cell.id.to_string());
    let mut found = Vec::new();
    for (number, (task, record)) in state.tasks().enumerate() {
        let listing = async {
            loop {
                match cx.drivers.get(task.driver).list().await {
                    Ok(runs) => return runs,
                    Err(_) => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
                }
            }
        };
        let given_up = async {
            cell.until(|state| state.is_shutting_down()).await;
            let _ = cx.machine.conditions.subscribe().wait_for(|now| now.driver(task.driver).is_down()).await;
        };
        found.push(match record.is_state_lost {
            // Cancel-safe: both arms only ask or wait.
            true => tokio::select! {
                runs = listing => runs.iter().filter_map(|run| run.run_of(&alloc, &task.name)).max(),
                () = given_up => None,
            },
            false => record.is_running().then_some(state.task(number).run),
        });
    }
    cell.update(|state| resolve(state, &found, crate::clock::now()));
    state.assignment.tasks().for_each(|task| cx.machine.conditions.recheck_driver(task.driver));
}

/// `found` has, for each task, the latest run that its driver knows.
fn resolve(state: &mut AllocState, found: &[Option<u64>], now: Timestamp) {
    let assignment = state.assignment.clone();
    let present = || assignment.tasks().zip(found).filter(|(_, run)| run.is_some()).map(|(task, _)| task);
    for (number, task) in assignment.tasks().enumerate() {
        let is_batch_work = lifecycle::is_batch_work(state, number);
        let record = state.task_mut(number);
        if !std::mem::take(&mut record.is_state_lost) {
            continue;
        }
        // A driver keeps a run until its end is saved, and only then does the next task of the life cycle start.
        let is_yet_to_come = !record.started && present().any(|other| waits_for_end_of(task, other));
        let has_succeeded = present().any(|other| !lifecycle::is_poststop(other) && waits_for_end_of(other, task));
        let message = match found[number] {
            Some(run) => {
                (record.run, record.has_inputs) = (run, true);
                "The node had lost its record of the task, and has found the task"
            }
            None if is_yet_to_come => continue,
            None if has_succeeded => {
                record.started = true;
                record.end(false, now);
                "The node had lost its record of the task, which has ended"
            }
            None if is_batch_work => {
                record.note_at(TaskEventType::RestoreFailed, "The node has lost its record of the task", now);
                record.end_in_doubt(now);
                state.progress.stage = state.progress.stage.max(Stage::Running);
                continue;
            }
            None if record.is_running() => {
                record.state.phase = TaskPhase::Pending;
                "The node had lost its record of the task, which no longer runs"
            }
            None => continue,
        };
        record.note_at(TaskEventType::Setup, message, now);
        state.progress.stage = state.progress.stage.max(Stage::Running);
    }
}

fn waits_for_end_of(task: &Task, other: &Task) -> bool {
    match (lifecycle::hook(task), lifecycle::hook(other)) {
        (Some(Hook::Poststop), theirs) => theirs != Some(Hook::Poststop),
        (None | Some(Hook::Poststart), Some(Hook::Prestart)) => !lifecycle::is_sidecar(other),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use tarpan_model::job::JobType;

    use super::*;
    use crate::alloc::fixture;

    /// The recovered states of the tasks init, main and tidy, when the servers have no report of them.
    fn recovered(kind: JobType, found: [Option<u64>; 3]) -> Vec<String> {
        let mut alloc = fixture::alloc(json!({"Tasks": [
            {"Name": "init", "Lifecycle": {"Hook": "prestart"}},
            {"Name": "main"},
            {"Name": "tidy", "Lifecycle": {"Hook": "poststop"}},
        ]}));
        Arc::make_mut(&mut alloc.job).kind = kind;
        let mut state = state(Assignment::new(alloc).unwrap(), Some(Observed::default()), Timestamp(1));
        resolve(&mut state, &found, Timestamp(2));
        let tasks = state.progress.tasks.iter();
        tasks
            .map(|it| if it.state.in_doubt { "doubt".into() } else { format!("{} {}", it.state.phase, it.run) })
            .collect()
    }

    #[test]
    fn batch_work_is_started_only_if_it_cannot_have_been() {
        assert_eq!(recovered(JobType::Batch, [None; 3]), ["doubt"; 3]);
        assert_eq!(recovered(JobType::Batch, [Some(2), None, None]), ["pending 2", "pending 0", "pending 0"]);
        assert_eq!(recovered(JobType::Batch, [None, Some(1), None]), ["dead 0", "pending 1", "pending 0"]);
        assert_eq!(recovered(JobType::Batch, [None, None, Some(0)]), ["doubt", "doubt", "pending 0"]);
        assert_eq!(recovered(JobType::Service, [None; 3]), ["pending 0"; 3]);
    }
}
