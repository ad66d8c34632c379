//! Runs and restarts one task, until it is dead and its allocation is shutting down.
//!
//! Invariant: the end of a run is saved before the driver forgets the run.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tarpan_driver_api::{Driver, DriverError, DriverFuture, ExitStatus, Started, TaskExit, TaskId};
use tarpan_driver_spec::{DriverKind, Signal};
use tarpan_kit::Backoff;
use tarpan_model::task_state::{EventDetail, TaskEventType, TaskPhase};
use tarpan_model::time::Nanos;
use tokio::time::{sleep, timeout};

use super::launch::Launched;
use super::outcome::{self, RunEnd};
use super::{ActiveRun, StopRequest};
use crate::alloc::{AllocCell, AllocState, lifecycle};
use crate::provision::task::{ProvisionStates, TaskProvisions};
use crate::provision::{AllocCx, TaskCx};

/// Caps the `kill_timeout` of an abandoned allocation's tasks.
const FORCED_KILL_TIMEOUT: Duration = Duration::from_secs(5);
const DESTROY_TRIES: u32 = 5;
/// A healthy driver answers within this time.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct TaskRunner<'a> {
    pub cx: &'a AllocCx,
    pub cell: &'a Arc<AllocCell>,
    pub provisions: &'a TaskProvisions,
    pub number: usize,
    pub kind: DriverKind,
    pub driver: Arc<dyn Driver>,
}

/// With `is_resumed`, the driver is asked first whether it has the task already.
pub(crate) async fn run(cx: &AllocCx, provisions: &TaskProvisions, number: usize, mut is_resumed: bool) {
    let (cell, kind) = (&cx.cell, cx.state().assignment.task(number).driver);
    let runner = TaskRunner { cx, cell, provisions, number, kind, driver: cx.drivers.get(kind) };
    let mut states = ProvisionStates::default();
    loop {
        if !cell.state().task(number).is_dead() {
            let id = cell.state().run_id(number);
            let end = runner.one_run(&id, &mut states, std::mem::take(&mut is_resumed)).await;
            states.end_run();
            if matches!(end, RunEnd::Interrupted) || !cell.state().assignment.task(number).templates.is_empty() {
                // A mount or a write in flight must not complete after the clean-up, or after that of the next run.
                cell.disk.wait_until_idle().await;
            }
            cell.update(|state| outcome::finish_run(state, number, &end, crate::clock::now(), fastrand::f64()));
            let is_batch_work = lifecycle::is_batch_work(&cell.state(), number);
            let saved = if is_batch_work { cell.sync().await } else { cell.save() };
            // Otherwise the run is swept once its end is saved.
            if saved.is_ok() {
                runner.destroy(&id).await;
            }
            continue;
        }
        states = ProvisionStates::default();
        cell.until(|state| state.is_shutting_down() || lifecycle::is_in_earlier_round(state, state.task(number))).await;
        if cell.state().is_shutting_down() {
            return;
        }
        cell.update(|state| {
            let round = state.progress.round;
            if !state.is_shutting_down() {
                state.task_mut(number).begin_round(round);
            }
        });
    }
}

impl TaskRunner<'_> {
    pub(super) fn note(&self, kind: TaskEventType, message: impl Into<String>) {
        self.cell.update(|state| state.task_mut(self.number).note(kind, message));
    }

    async fn one_run(&self, id: &TaskId, states: &mut ProvisionStates, is_resumed: bool) -> RunEnd {
        let Self { cell, number, .. } = *self;
        let found = if is_resumed { Box::pin(self.find(id)).await } else { None };
        let interrupted = |state: &AllocState| {
            lifecycle::is_cancelled(state, number) || lifecycle::is_in_earlier_round(state, state.task(number))
        };
        let Launched { started, env } = match found {
            Some(started) => Box::pin(self.adopt(started, states)).await,
            None if cell.state().task(number).is_running() || self.was_started_in_earlier_boot() => {
                return RunEnd::Exited(Box::pin(self.await_exit_status(id, self.unobserved_exit())).await);
            }
            None => tokio::select! {
                biased;
                // Cancel-safe: it only waits.
                () = cell.until(interrupted) => return RunEnd::Interrupted,
                // May be dropped: the caller has the driver destroy whatever was begun.
                launched = Box::pin(self.start(states)) => match launched {
                    Ok(launched) => launched,
                    Err(end) => return end,
                },
            },
        };
        cell.update(|state| {
            let record = state.task_mut(number);
            if !record.is_running() {
                // The clock may have been set back since.
                let at = outcome::timestamp(started.at).min(crate::clock::now());
                (record.state.phase, record.state.started_at, record.started) = (TaskPhase::Running, Some(at), true);
                record.holds_services = false;
                record.note_at(TaskEventType::Started, "Task started by client", at);
            }
            record.active_run = Some(Arc::new(ActiveRun { env, network: started.network }));
        });
        let exit = tokio::select! {
            // Cancel-safe, as all the drivers' calls are.
            exit = self.retry_driver_call(|| self.driver.wait(id)) => exit,
            // May be dropped: the task has ended, so there is nothing left to stop.
            exit = self.stop_when_requested(id) => exit,
            // May be dropped, as every call of a provision may.
            never = self.follow(states) => match never {},
        };
        states.end_run();
        RunEnd::Exited(Box::pin(self.await_exit_status(id, exit.unwrap_or_else(|| self.unobserved_exit()))).await)
    }

    /// Asks the driver for the run that an earlier agent may have started. Gives up once the answer is not needed.
    async fn find(&self, id: &TaskId) -> Option<Started> {
        let Self { cx, cell, number, .. } = *self;
        let give_up = async {
            sleep(DRIVER_TIMEOUT).await;
            if cell.state().task(number).is_running() {
                let stopped = async {
                    cell.until(|state| lifecycle::must_stop(state, number)).await;
                    Box::pin(self.stop(id)).await
                };
                // Cancel-safe, as all the drivers' calls are.
                return tokio::select! { biased; () = self.driver.wait_until_gone(id) => {}, _ = stopped => {} };
            }
            let mut updates = cx.machine.conditions.subscribe();
            let _ = updates.wait_for(|now| now.driver(self.kind).is_down()).await;
            cell.until(|state| state.task(number).starting_in_boot.is_none() || lifecycle::is_cancelled(state, number))
                .await;
        };
        // Cancel-safe, as all the drivers' calls are.
        tokio::select! {
            found = self.retry_driver_call(|| self.driver.recover(id)) => found.flatten(),
            () = give_up => None,
        }
    }

    /// Waits for the real exit status of batch work, which an engine that is down reports when it is back.
    async fn await_exit_status(&self, id: &TaskId, exit: TaskExit) -> TaskExit {
        let Self { cell, number, .. } = *self;
        let state = cell.state();
        let is_wanted = lifecycle::is_batch_work(&state, number) && !state.task(number).signalled;
        if exit.status != ExitStatus::Unknown || !is_wanted {
            return exit;
        }
        let given_up = async {
            sleep(DRIVER_TIMEOUT).await;
            cell.update(|state| {
                let record = state.task_mut(number);
                // Marked as lost, so that the next agent does not take it for a task that has yet to start.
                (record.active_run, record.state.phase, record.is_state_lost) = (None, TaskPhase::Pending, true);
                record.note(
                    TaskEventType::Driver,
                    "The task no longer runs. Waiting for the driver to tell how it ended",
                );
            });
            cell.until(|state| lifecycle::is_cancelled(state, number)).await;
        };
        // Cancel-safe, as all the drivers' calls are.
        tokio::select! {
            status = self.retry_driver_call(|| self.driver.wait_for_status(id)) => status.unwrap_or(exit),
            () = given_up => exit,
        }
    }

    fn was_started_in_earlier_boot(&self) -> bool {
        self.cell.state().task(self.number).starting_in_boot.as_ref().is_some_and(|boot| *boot != self.cx.machine.boot)
    }

    fn unobserved_exit(&self) -> TaskExit {
        let is_from_earlier_boot =
            self.cell.is_from_earlier_boot && self.cell.state().task(self.number).awaits_adoption();
        let status = if is_from_earlier_boot || self.was_started_in_earlier_boot() {
            ExitStatus::Rebooted
        } else {
            ExitStatus::Unknown
        };
        TaskExit { status, oom_killed: false, at: outcome::system_time(crate::clock::now()) }
    }

    /// Retries a call about a task that may be running, since an error from an engine that is down says nothing about
    /// its containers. `None` if the driver does not know the task, or if the servers have forgotten the allocation.
    pub(super) async fn retry_driver_call<'a, T>(&self, call: impl Fn() -> DriverFuture<'a, T>) -> Option<T> {
        let mut backoff = backoff();
        let mut is_noted = false;
        loop {
            match call().await {
                Ok(answer) => return Some(answer),
                Err(DriverError::UnknownTask(_)) => return None,
                Err(_) if is_noted && self.cell.state().progress.forgotten => return None,
                Err(_) if is_noted => {}
                Err(error) => {
                    self.note(
                        TaskEventType::Driver,
                        format!("The driver does not answer, and is asked again: {error}"),
                    );
                    is_noted = true;
                }
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn follow(&self, states: &mut ProvisionStates) -> Infallible {
        self.provisions.follow(&TaskCx::new(self.cx, self.number), states).await;
        pending().await
    }

    async fn stop_when_requested(&self, id: &TaskId) -> Option<TaskExit> {
        let Self { cell, number, .. } = *self;
        cell.until(|state| lifecycle::must_stop(state, number) || !state.task(number).is_serving(state)).await;
        Box::pin(async {
            self.drain().await;
            self.stop(id).await
        })
        .await
    }

    /// Waits for the task's services to be withdrawn, and for its shutdown delays.
    async fn drain(&self) {
        let Self { cx, cell, number, .. } = *self;
        let state = cell.state();
        if state.task(number).signalled {
            return;
        }
        if lifecycle::is_cancelled(&state, number) {
            cell.update(|now| {
                outcome::note_shutdown_cause(now.task_mut(number), state.progress.shutdown_cause.as_ref())
            });
        } else {
            cx.until_services_withdrawn().await;
        }
        let delay = crate::restarts::group_delay(&state, number) + state.assignment.task(number).shutdown_delay;
        let skips_delay = |state: &AllocState| state.progress.abandoned || state.assignment.skips_shutdown_delay();
        if delay > Nanos::ZERO && !skips_delay(&state) {
            self.note(
                TaskEventType::ShutdownDelay,
                format!("Waiting for shutdown_delay of {delay} before killing the task."),
            );
            let _ = timeout(delay.to_std(), cell.until(skips_delay)).await;
        }
    }

    async fn stop(&self, id: &TaskId) -> Option<TaskExit> {
        let assignment = self.cell.state().assignment.clone();
        let task = assignment.task(self.number);
        let signal = task.kill_signal.parse().ok().or(self.kind.spec().default_kill_signal);
        let kill_timeout = task.kill_timeout.to_std().min(self.cx.config().max_kill_timeout);
        self.cell.update(|state| {
            let is_cancelled = lifecycle::is_cancelled(state, self.number);
            let (record, wait) = (state.task_mut(self.number), Nanos::from(kill_timeout));
            record.signalled = true;
            // As in Nomad, a restart has only the event that asked for it.
            if is_cancelled || record.stop_request == Some(StopRequest::Fail) {
                let message = format!("Sent interrupt. Waiting {wait} before force killing");
                record.note_with(TaskEventType::Killing, message, EventDetail::waiting(wait));
            }
        });
        let cut_short = async {
            self.cell.until(|state| state.progress.abandoned).await;
            sleep(FORCED_KILL_TIMEOUT).await;
            self.retry_driver_call(|| self.driver.stop(id, Some(Signal::KILL), Duration::ZERO)).await
        };
        // Cancel-safe, as all the drivers' calls are.
        tokio::select! {
            exit = self.retry_driver_call(|| self.driver.stop(id, signal, kill_timeout)) => exit,
            exit = cut_short => exit,
        }
    }

    /// What cannot be removed now is left to the sweep of the driver.
    async fn destroy(&self, id: &TaskId) {
        let (conditions, kind) = (&self.cx.machine.conditions, self.kind);
        let removing = async {
            let mut backoff = backoff();
            for _ in 0..DESTROY_TRIES {
                let Err(error) = self.driver.destroy(id).await else { return };
                tracing::warn!(task = %id, %error, "cannot remove what a task left");
                self.cx.examine_driver(kind).await;
                sleep(backoff.next_delay()).await;
            }
            conditions.recheck_driver(kind);
        };
        let mut updates = conditions.subscribe();
        // Cancel-safe, as all the drivers' calls are.
        tokio::select! {
            biased;
            _ = updates.wait_for(|now| now.driver(kind).is_down()) => {}
            () = Box::pin(removing) => {}
        }
    }
}

fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(100), Duration::from_secs(5))
}
