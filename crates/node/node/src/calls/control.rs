//! Calls that change something: signals, restarts, node meta and collection.

use std::collections::BTreeMap;
use std::sync::Arc;

use tarpan_driver_api::Drivers;
use tarpan_driver_spec::Signal;
use tarpan_files::run_blocking;
use tarpan_link::{CallError, Reply};
use tarpan_model::id::AllocId;
use tarpan_model::task_state::{EventDetail, TaskEventType};

use super::{failed, find, not_running, running, task_number};
use crate::alloc::{AllocCell, AllocState, lifecycle};
use crate::allocations::Allocations;
use crate::gc;
use crate::machine::Machine;
use crate::task::StopRequest;

/// The named task, which must be running, or else all that are.
fn selected_tasks(state: &AllocState, task: Option<&str>) -> Result<Vec<usize>, CallError> {
    let only = task.map(|task| task_number(state, task)).transpose()?;
    let numbers = (0..state.progress.tasks.len()).filter(|number| only.is_none_or(|only| only == *number));
    match (numbers.filter(|number| state.task(*number).is_running()).collect::<Vec<_>>(), task) {
        (numbers, _) if !numbers.is_empty() => Ok(numbers),
        (_, Some(task)) => Err(not_running(task)),
        (_, None) => Err(CallError::Invalid("no task of the allocation is running".to_owned())),
    }
}

pub(super) async fn signal(
    drivers: &dyn Drivers,
    cell: &AllocCell,
    task: Option<&str>,
    name: &str,
) -> Result<Reply, CallError> {
    let signal = if name.is_empty() { Ok(Signal::KILL) } else { name.parse() };
    let signal = signal.map_err(|error| CallError::Invalid(error.to_string()))?;
    let state = cell.state();
    for number in selected_tasks(&state, task)? {
        let task = running(drivers, &state, &state.assignment.task(number).name)?;
        cell.update(|state| {
            let message = format!("Task being sent signal {signal}");
            state.task_mut(number).note_with(TaskEventType::Signaling, message, EventDetail::about(signal));
        });
        task.driver.signal(&task.id, signal).await.map_err(failed)?;
    }
    Ok(Reply::Done)
}

pub(super) fn restart(state: &mut AllocState, task: Option<&str>, all_tasks: bool) -> Result<Reply, CallError> {
    if state.is_shutting_down() {
        return Err(CallError::Invalid("the allocation has stopped or is stopping".to_owned()));
    }
    if all_tasks && task.is_none() {
        state.progress.round = state.progress.round.saturating_add(1);
        let assignment = state.assignment.clone();
        for (_, record) in
            assignment.tasks().zip(&mut state.progress.tasks).filter(|(task, _)| !lifecycle::is_poststop(task))
        {
            record.note(TaskEventType::RestartSignaled, "User requested all tasks to restart");
        }
        return Ok(Reply::Done);
    }
    let why = if task.is_some() { "User requested task to restart" } else { "User requested running tasks to restart" };
    for number in selected_tasks(state, task)? {
        state.task_mut(number).request_stop(StopRequest::Restart, TaskEventType::RestartSignaled, why);
    }
    Ok(Reply::Done)
}

pub(super) async fn meta(machine: &Arc<Machine>, set: BTreeMap<String, Option<String>>) -> Result<Reply, CallError> {
    let is_name = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
    if let Some(key) = set.keys().find(|key| !key.split('.').all(is_name)) {
        return Err(CallError::Invalid(format!(
            "{key:?} cannot be a meta key; use letters, digits, _ and -, joined by dots"
        )));
    }
    let shared = machine.clone();
    let dynamic = run_blocking(move || shared.set_meta(set)).await.flatten().map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidInput => CallError::Invalid(error.to_string()),
        _ => failed(format!("cannot save the meta: {error}")),
    })?;
    Ok(Reply::Meta { effective: machine.info().meta.clone(), from_config: machine.config.meta.clone(), dynamic })
}

pub(super) async fn collect(allocations: &Allocations, only: Option<AllocId>) -> Result<Reply, CallError> {
    let cells = match only.map(|id| find(allocations, id)).transpose()? {
        Some(cell) if cell.state().is_released() && cell.state().keeps_disk() => {
            let why = "keeps sticky data for its replacement; stop the job to give the data up";
            return Err(CallError::Invalid(format!("allocation {} {why}", cell.id.short())));
        }
        Some(cell) if cell.state().is_released() => vec![cell],
        Some(cell) => return Err(CallError::Invalid(format!("allocation {} has not finished", cell.id.short()))),
        None => gc::collectable(allocations),
    };
    for cell in cells {
        allocations.collect(&cell).await;
    }
    Ok(Reply::Done)
}
