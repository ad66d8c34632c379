//! Decides when each task of an allocation may start and when it must stop.
//!
//! Tasks start as prestart, main, poststart. They stop as leader, others, sidecars. Poststop tasks run after all that.

use tarpan_model::job::{Hook, Task};

use super::{AllocState, ShutdownCause, Stage};
use crate::task::TaskRecord;

pub fn hook(task: &Task) -> Option<Hook> {
    task.lifecycle.map(|lifecycle| lifecycle.hook)
}

pub fn is_poststop(task: &Task) -> bool {
    hook(task) == Some(Hook::Poststop)
}

pub fn is_sidecar(task: &Task) -> bool {
    task.lifecycle.is_some_and(|lifecycle| lifecycle.sidecar) && !is_poststop(task)
}

/// A main task or a sidecar: it runs for as long as the allocation does.
pub fn is_long_running(task: &Task) -> bool {
    task.lifecycle.is_none() || is_sidecar(task)
}

/// Whether the task does the work of a batch job, which must not be done twice.
pub fn is_batch_work(state: &AllocState, number: usize) -> bool {
    state.assignment.job.kind.is_batch() && !is_sidecar(state.assignment.task(number))
}

/// Whether a task still belongs to the round before a restart of all tasks.
pub fn is_in_earlier_round(state: &AllocState, record: &TaskRecord) -> bool {
    record.round < state.progress.round
}

fn before_poststop(state: &AllocState) -> impl Iterator<Item = (&Task, &TaskRecord)> {
    state.tasks().filter(|(task, _)| !is_poststop(task))
}

/// Why the allocation must shut down now, if it must.
pub fn shutdown_cause(state: &AllocState) -> Option<ShutdownCause> {
    if !state.assignment.is_live() || state.progress.forgotten {
        return Some(ShutdownCause::Stopped);
    }
    // A task that is in doubt may have succeeded, so it stops the others only if they depend on it.
    let is_fatal = |task, record: &TaskRecord| !record.state.in_doubt || hook(task) == Some(Hook::Prestart);
    if let Some((task, _)) = state.tasks().find(|(task, record)| record.state.failed && is_fatal(task, record)) {
        return Some(ShutdownCause::TaskFailed(task.name.clone()));
    }
    let has_ended = |record: &TaskRecord| record.is_dead() && !is_in_earlier_round(state, record);
    if state.tasks().any(|(task, record)| task.leader && has_ended(record)) {
        return Some(ShutdownCause::LeaderDead);
    }
    before_poststop(state)
        .all(|(task, record)| is_sidecar(task) || has_ended(record))
        .then_some(ShutdownCause::MainTasksDead)
}

pub fn may_start(state: &AllocState, number: usize) -> bool {
    let own = hook(state.assignment.task(number));
    if !state.confirmed || is_cancelled(state, number) {
        return false;
    }
    if own == Some(Hook::Poststop) {
        return state.is_shutting_down() && before_poststop(state).all(|(_, record)| record.is_dead());
    }
    if before_poststop(state).any(|(_, record)| is_in_earlier_round(state, record)) {
        return false;
    }
    let earlier = match own {
        // A restart under the restart policy does not wait for other tasks.
        _ if state.task(number).started => return true,
        Some(Hook::Prestart | Hook::Poststop) => return true,
        None => Some(Hook::Prestart),
        Some(Hook::Poststart) => None,
    };
    let mut earlier = state.tasks().filter(|(task, _)| hook(task) == earlier);
    earlier.all(
        |(task, record)| {
            if is_long_running(task) { record.started && !record.awaits_adoption() } else { record.is_dead() }
        },
    )
}

/// Whether the task must not be started or restarted.
pub fn is_cancelled(state: &AllocState, number: usize) -> bool {
    let progress = &state.progress;
    match is_poststop(state.assignment.task(number)) {
        true => progress.abandoned || (progress.forgotten && !state.confirmed),
        false => state.is_shutting_down(),
    }
}

/// Whether it is a running task's turn to be stopped for good.
pub fn must_stop(state: &AllocState, number: usize) -> bool {
    let turn = |task: &Task| if task.leader { 0 } else { 1 + u8::from(is_sidecar(task)) };
    let own = state.assignment.task(number);
    let its_turn = || before_poststop(state).all(|(task, record)| turn(task) >= turn(own) || record.is_dead());
    is_cancelled(state, number) && (state.progress.abandoned || (state.progress.stage >= Stage::Killing && its_turn()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tarpan_model::time::Timestamp;

    use super::*;
    use crate::alloc::fixture::{finish, start, state};

    fn full() -> AllocState {
        state(json!({"Tasks": [
            {"Name": "init", "Lifecycle": {"Hook": "prestart"}},
            {"Name": "proxy", "Lifecycle": {"Hook": "prestart", "Sidecar": true}},
            {"Name": "lead", "Leader": true},
            {"Name": "main"},
            {"Name": "notify", "Lifecycle": {"Hook": "poststart"}},
            {"Name": "tidy", "Lifecycle": {"Hook": "poststop"}},
        ]}))
    }

    fn those(state: &AllocState, chosen: impl Fn(usize, &TaskRecord) -> bool) -> String {
        let tasks = state.progress.tasks.iter().enumerate().filter(|(number, record)| chosen(*number, record));
        tasks.map(|(_, record)| record.state.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    fn starting(state: &AllocState) -> String {
        those(state, |number, record| !record.is_running() && !record.is_dead() && may_start(state, number))
    }

    fn stopping(state: &AllocState) -> String {
        those(state, |number, record| record.is_running() && must_stop(state, number))
    }

    fn all_running() -> AllocState {
        let mut state = full();
        assert_eq!(starting(&state), "init proxy");
        start(&mut state, "init", Timestamp(1));
        start(&mut state, "proxy", Timestamp(1));
        assert_eq!(starting(&state), "");
        finish(&mut state, "init", false);
        assert_eq!(starting(&state), "lead main");
        start(&mut state, "lead", Timestamp(2));
        assert_eq!(starting(&state), "main");
        start(&mut state, "main", Timestamp(2));
        assert_eq!(starting(&state), "notify");
        start(&mut state, "notify", Timestamp(3));
        assert_eq!(shutdown_cause(&state), None);
        state
    }

    #[test]
    fn tasks_start_and_stop_in_their_order() {
        let mut state = all_running();
        state.progress.shutdown_cause = Some(ShutdownCause::Stopped);
        assert_eq!(stopping(&state), "", "the services have not left yet");
        state.progress.stage = Stage::Killing;
        for turn in ["lead", "main notify", "proxy"] {
            assert_eq!((stopping(&state).as_str(), starting(&state).as_str()), (turn, ""));
            turn.split(' ').for_each(|task| finish(&mut state, task, false));
        }
        assert_eq!(starting(&state), "tidy");
        state.progress.abandoned = true;
        assert_eq!(starting(&state), "");
    }

    #[test]
    fn a_failure_or_the_leaders_end_shuts_the_rest_down() {
        let after = |task, failed| {
            let mut state = all_running();
            finish(&mut state, task, failed);
            shutdown_cause(&state)
        };
        assert_eq!(after("main", false), None);
        assert_eq!(after("notify", true), Some(ShutdownCause::TaskFailed("notify".into())));
        assert_eq!(after("lead", false), Some(ShutdownCause::LeaderDead));

        let mut state = state(
            json!({"Tasks": [{"Name": "a"}, {"Name": "s", "Lifecycle": {"Hook": "poststart", "Sidecar": true}}]}),
        );
        finish(&mut state, "a", false);
        assert_eq!(shutdown_cause(&state), Some(ShutdownCause::MainTasksDead));
    }

    #[test]
    fn nothing_starts_unconfirmed_or_while_a_task_is_in_an_earlier_round() {
        let mut state = full();
        state.confirmed = false;
        assert_eq!(starting(&state), "");
        state.confirmed = true;
        state.progress.round = 1;
        state.task_mut(0).round = 1;
        assert_eq!(starting(&state), "");
    }
}
