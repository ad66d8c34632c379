//! Decides what follows a run of a task, and records that in its events.

use std::time::SystemTime;

use tarpan_driver_api::{ExitStatus, TaskExit};
use tarpan_model::task_state::{self, EventDetail, TaskEventType, TaskPhase};
use tarpan_model::time::{Nanos, Timestamp};

use super::restart::NoRestart;
use super::{StopRequest, TaskRecord};
use crate::alloc::{AllocState, ShutdownCause, lifecycle};
use crate::provision::Failure;

#[derive(Debug)]
pub(super) enum RunEnd {
    Exited(TaskExit),
    NotStarted(Failure),
    /// The node cannot start it, for this reason, so it is to be rescheduled.
    Displaced(String),
    /// It was cancelled, or all tasks were restarted, before it had started.
    Interrupted,
}

pub(super) fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| Nanos::from(since).0))
}

pub(crate) fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Nanos(time.0).to_std()
}

/// Leaves the task either dead or waiting for its next run.
pub(super) fn finish_run(state: &mut AllocState, number: usize, end: &RunEnd, now: Timestamp, jitter: f64) {
    let assignment = state.assignment.clone();
    let task = assignment.task(number);
    let is_cancelled = lifecycle::is_cancelled(state, number);
    let next_round = lifecycle::is_in_earlier_round(state, state.task(number)).then_some(state.progress.round);
    let shutdown_cause = state.progress.shutdown_cause.clone().filter(|_| is_cancelled);
    let is_batch_work = lifecycle::is_batch_work(state, number);
    let record = state.task_mut(number);
    let (stop_request, signalled) = (record.stop_request.take(), std::mem::take(&mut record.signalled));
    (record.active_run, record.restart_at, record.state.phase) = (None, None, TaskPhase::Pending);
    (record.run, record.starting_in_boot, record.is_state_lost) = (record.run + 1, None, false);
    record.holds_services &= stop_request == Some(StopRequest::Restart) && next_round.is_none();

    let (status, ended_at) = match end {
        RunEnd::Exited(exit) => {
            note_exit(record, exit);
            (Some(exit.status), timestamp(exit.at))
        }
        RunEnd::NotStarted(failure) => {
            record.note_at(failure.kind, &failure.message, now);
            (None, now)
        }
        RunEnd::Displaced(why) => {
            record.note_at(TaskEventType::SetupFailure, why, now);
            (None, now)
        }
        RunEnd::Interrupted => (None, now),
    };
    if stop_request == Some(StopRequest::Fail) {
        return record.end(true, ended_at);
    }
    if is_cancelled {
        match end {
            RunEnd::Exited(_) if signalled && !ended_before_signal(record, ended_at) => {
                record.note_at(TaskEventType::Killed, "Task successfully killed", now)
            }
            RunEnd::Exited(_) | RunEnd::NotStarted(_) | RunEnd::Displaced(_) => {}
            RunEnd::Interrupted => {
                note_shutdown_cause(record, shutdown_cause.as_ref());
                record.note_at(TaskEventType::Killed, "Task stopped while it waited to start", now);
            }
        }
        // The servers did not ask for a stop after a disconnect, so it must not be reported as complete.
        return record.end(shutdown_cause == Some(ShutdownCause::Disconnected), ended_at);
    }
    let is_unobserved = matches!(status, Some(ExitStatus::Unknown | ExitStatus::Rebooted));
    if is_batch_work && is_unobserved && next_round.is_none() && stop_request.is_none() {
        return record.end_in_doubt(ended_at);
    }
    if let Some(round) = next_round {
        record.begin_round(round);
    }
    if status == Some(ExitStatus::Rebooted) {
        record.started = false;
        // Secrets were in memory.
        let is_secret = |path: &str| path.to_lowercase().contains("secrets");
        record.has_inputs &= !task.artifacts.iter().any(|artifact| is_secret(&artifact.relative_dest));
    }

    let is_meant_to_end = !lifecycle::is_sidecar(task) && (task.lifecycle.is_some() || assignment.job.kind.is_batch());
    let restart = match end {
        RunEnd::Interrupted => return,
        _ if next_round.is_some()
            || stop_request == Some(StopRequest::Restart)
            || status == Some(ExitStatus::Rebooted) =>
        {
            Ok(EventDetail::default())
        }
        RunEnd::Exited(exit) if exit.status.success() && is_meant_to_end && stop_request.is_none() => {
            return record.end(false, ended_at);
        }
        RunEnd::Displaced(_) => {
            record.state.displaced = true;
            Err(NoRestart::Displaced)
        }
        RunEnd::NotStarted(failure) if !failure.recoverable => Err(NoRestart::Unrecoverable),
        RunEnd::Exited(_) | RunEnd::NotStarted(_) => {
            let policy = &task.restart_policy;
            let wait = record.attempts.next(policy, now, jitter);
            wait.map(|wait| EventDetail { wait, subject: record.attempts.reason(policy).to_owned() })
        }
    };
    match restart {
        Ok(restart) => {
            let delay = restart.wait;
            record.note_at(TaskEventType::Restarting, format!("Task restarting in {delay}"), now);
            record.explain_last_event(restart);
            record.state.restarts = record.state.restarts.saturating_add(1);
            (record.state.last_restart, record.restart_at) = (Some(now), Some(now + delay));
        }
        Err(why) => {
            record.note_at(TaskEventType::NotRestarting, why.to_string(), now);
            record.mark_last_event_fatal();
            record.end(true, ended_at);
        }
    }
}

/// After downtime, an agent can receive a stop before it finds that the task had already ended.
fn ended_before_signal(record: &TaskRecord, ended_at: Timestamp) -> bool {
    let events = &record.state.events;
    let start = events.iter().rposition(|event| event.kind == TaskEventType::Started);
    let first_signal = start.and_then(|start| events[start..].iter().find(|it| it.kind == TaskEventType::Killing));
    first_signal.is_some_and(|signal| ended_at < signal.time)
}

fn note_exit(record: &mut TaskRecord, exit: &TaskExit) {
    let code = exit.status.code();
    let (mut message, signal) = match exit.status {
        ExitStatus::Code(code) => (format!("Exit Code: {code}"), None),
        ExitStatus::Signal(signal) => {
            (format!("Exit Code: {}, Signal: {signal}", code.unwrap_or_default()), Some(signal))
        }
        ExitStatus::Unknown => ("Exit Code: unknown, because nothing saw the task end".to_owned(), None),
        ExitStatus::Rebooted => ("Exit Code: unknown, because the machine restarted".to_owned(), None),
    };
    if exit.oom_killed {
        message.push_str(", Exit Message: \"OOM Killed\"");
    }
    record.note_at(TaskEventType::Terminated, message, timestamp(exit.at));
    if let Some(event) = record.state.events.last_mut() {
        event.exit = Some(task_state::Exit { code, signal, out_of_memory: exit.oom_killed });
    }
}

/// Adds an event for why a task is being stopped, unless the servers asked for the stop.
pub(super) fn note_shutdown_cause(record: &mut TaskRecord, shutdown_cause: Option<&ShutdownCause>) {
    match shutdown_cause {
        None | Some(ShutdownCause::Stopped) => {}
        Some(ShutdownCause::Disconnected) => {
            record.note(TaskEventType::Killing, "No server could be reached for stop_on_client_after");
            record.mark_last_event_fatal();
        }
        Some(ShutdownCause::TaskFailed(name)) => {
            let message = format!("Task's sibling {name:?} failed");
            record.note_with(TaskEventType::SiblingFailed, message, EventDetail::about(name));
        }
        Some(ShutdownCause::LeaderDead) => record.note(TaskEventType::LeaderDead, "Leader Task in Group dead"),
        Some(ShutdownCause::MainTasksDead) => record.note(TaskEventType::MainTasksDead, "Main tasks in the group died"),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};
    use tarpan_model::job::JobType;

    use super::*;
    use crate::alloc::fixture;

    /// The resulting state of a task that has no restart attempts.
    fn after(kind: JobType, lifecycle: Value, stop_request: Option<StopRequest>, end: RunEnd) -> String {
        let mut alloc = fixture::alloc(json!({"Tasks": [{"Name": "t", "Lifecycle": lifecycle}]}));
        Arc::make_mut(&mut alloc.job).kind = kind;
        let mut state = fixture::state_of(alloc);
        fixture::start(&mut state, "t", Timestamp(1));
        state.task_mut(0).stop_request = stop_request;
        finish_run(&mut state, 0, &end, Timestamp(2), 0.0);
        let task = &state.task(0).state;
        assert_eq!(state.task(0).run, 1);
        format!("{}{}: {}", task.phase, if task.failed { " failed" } else { "" }, task.events.last().unwrap().message)
    }

    fn exited(status: ExitStatus) -> RunEnd {
        RunEnd::Exited(TaskExit { status, oom_killed: false, at: SystemTime::UNIX_EPOCH })
    }

    #[test]
    fn success_ends_only_a_task_that_is_meant_to_end() {
        let (done, crashed) = ("dead: Exit Code: 0", "dead failed: Policy allows no restarts");
        let success = |kind, lifecycle| after(kind, lifecycle, None, exited(ExitStatus::Code(0)));
        assert_eq!(success(JobType::Batch, json!(null)), done);
        assert_eq!(success(JobType::Service, json!({"Hook": "prestart"})), done);
        assert_eq!(success(JobType::Service, json!(null)), crashed);
        assert_eq!(success(JobType::Batch, json!({"Hook": "prestart", "Sidecar": true})), crashed);
    }

    #[test]
    fn batch_work_whose_end_nobody_saw_is_not_repeated() {
        for status in [ExitStatus::Unknown, ExitStatus::Rebooted] {
            let left = after(JobType::Batch, json!(null), None, exited(status));
            assert_eq!(left, "dead failed: It may have succeeded, so it is not run again");
        }
    }

    #[test]
    fn a_requested_restart_and_a_reboot_cost_no_attempt() {
        let batch = |stop_request, status| after(JobType::Batch, json!(null), stop_request, exited(status));
        assert_eq!(batch(Some(StopRequest::Restart), ExitStatus::Code(0)), "pending: Task restarting in 0s");
        assert_eq!(
            after(JobType::Service, json!(null), None, exited(ExitStatus::Rebooted)),
            "pending: Task restarting in 0s"
        );
        assert_eq!(
            batch(Some(StopRequest::RestartAsFailure), ExitStatus::Code(0)),
            "dead failed: Policy allows no restarts"
        );
        assert_eq!(batch(Some(StopRequest::Fail), ExitStatus::Signal(2)), "dead failed: Exit Code: 130, Signal: 2");
    }
}
