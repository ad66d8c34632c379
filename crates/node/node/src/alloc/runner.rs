//! Takes one allocation from its arrival to the removal of its directory.
//!
//! Invariant: the work may be dropped at any `await` and restarted from the saved state. That is how an agent stops
//! without stopping tasks, and how the next one adopts them.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::Nanos;
use tokio::time::{sleep, timeout};

use super::{AllocState, ShutdownCause, Stage, lifecycle, predecessor, recovery};
use crate::allocations::Allocations;
use crate::provision::alloc::{AllocAdditions, directory};
use crate::provision::{AllocCx, Failure, Provisions, TaskCx};
use crate::task;
use crate::uplink::Uplink;

const SET_UP_RETRY: Duration = Duration::from_secs(2);

pub(super) struct AllocRunner {
    pub cx: AllocCx,
    pub provisions: Arc<Provisions>,
    pub allocations: Arc<Allocations>,
    pub uplink: Arc<Uplink>,
}

impl AllocRunner {
    pub async fn run(&self) {
        let cell = &self.cx.cell;
        Box::pin(self.resume()).await;
        // Boxed, so that a finished allocation does not keep the memory that running it took.
        tokio::join!(Box::pin(self.run_to_release()), self.uplink.report(cell));
        cell.finish();
        let kept = async {
            cell.until(|state| !state.keeps_disk() || state.discard || state.progress.forgotten).await;
            self.allocations.finished.notify_one();
            cell.until(|state| state.discard || state.progress.forgotten).await;
        };
        // Cancel-safe: one arm only waits, and a report is sent or dropped whole.
        tokio::select! {
            () = kept => {}
            never = self.report_evictions() => match never {},
        }

        if let Err(error) = cell.dir.remove().await.and(cell.destroy()) {
            tracing::warn!(dir = %cell.dir.path().display(), %error, "cannot remove all of a finished allocation");
        }
        self.cx.config().health.set_quarantined(cell.id, false);
        self.allocations.remove(cell.id);
    }

    async fn resume(&self) {
        let stage = self.cx.state().progress.stage;
        if stage == Stage::Released {
            // Only its directory is left.
            directory::close_to_other_users(&self.cx).await;
        } else if stage != Stage::Waiting || self.cx.cell.dir.path().exists() {
            self.provisions.alloc.resume(&self.cx).await;
        }
    }

    /// Reports again when a finished allocation gets an event because its files are evicted.
    async fn report_evictions(&self) -> Infallible {
        let cell = &self.cx.cell;
        let last_event = |state: &AllocState| Some(state.progress.tasks.first()?.state.events.last()?.time);
        // The event may have been added while the last report was in flight.
        let mut reported = Some(cell.state()).filter(|it| !it.progress.overran_disk).and_then(|it| last_event(&it));
        loop {
            let newer = |state: &AllocState| last_event(state).filter(|time| Some(*time) != reported);
            reported = Some(cell.wait_for(newer).await);
            // Keeps it from being collected before the servers have the event.
            cell.stored.send_replace(0);
            Box::pin(self.uplink.report(cell)).await;
            cell.finish();
        }
    }

    async fn run_to_release(&self) {
        let (cx, provisions) = (&self.cx, &*self.provisions);
        if cx.state().is_released() {
            return;
        }
        let tasks = async {
            if cx.state().progress.tasks.iter().any(|task| task.is_state_lost) {
                Box::pin(recovery::find_runs(cx)).await;
            }
            let is_resumed = cx.state().progress.stage != Stage::Waiting;
            if !is_resumed {
                Box::pin(self.set_up()).await;
            }
            let numbers = 0..cx.state().progress.tasks.len();
            join_all(numbers.map(|number| Box::pin(task::run(cx, &provisions.task, number, is_resumed)))).await;
        };
        let background = async {
            tokio::join!(self.shut_down(), provisions.alloc.follow(cx));
            pending::<Infallible>().await
        };
        tokio::select! {
            // Not dropped: the other arm never ends.
            () = tasks => {}
            // Cancel-safe: with all tasks dead, the background work has nothing left to do.
            never = background => match never {},
        }
        Box::pin(self.release()).await;
    }

    /// Leaves the allocation either ready for its tasks, or with all of them dead.
    async fn set_up(&self) {
        let cell = &self.cx.cell;
        let ready = async || {
            cell.until(|state| state.confirmed).await;
            self.allocations.lost.until_resolved().await;
            predecessor::wait(&self.allocations, cell).await;
        };
        let mut is_noted = false;
        let (outcome, is_displaced) = loop {
            let outcome = tokio::select! {
                biased;
                // Cancel-safe: both arms only wait.
                () = cell.until(|state| state.is_shutting_down()) => None,
                () = ready() => Some(self.prepare().await),
            };
            let Some(Err(failure)) = &outcome else { break (outcome, false) };
            let is_displaced = self.is_node_at_fault().await;
            if !is_displaced || !task::is_tied_to_node(&cell.state()) {
                break (outcome, is_displaced);
            }
            if !std::mem::replace(&mut is_noted, true) {
                let message = format!("Waiting for the node: {}", failure.message);
                cell.update(|state| {
                    state.progress.tasks.iter_mut().for_each(|task| task.note(TaskEventType::Setup, &message))
                });
            }
            sleep(SET_UP_RETRY).await;
        };
        cell.update(|state| {
            state.progress.stage = Stage::Running;
            let is_disconnected = state.progress.shutdown_cause == Some(ShutdownCause::Disconnected);
            let tasks = state.progress.tasks.iter_mut();
            match outcome {
                Some(Ok(AllocAdditions { address })) => {
                    tasks.for_each(|task| task.note(TaskEventType::Setup, "Building Task Directory"));
                    state.progress.address = address;
                }
                Some(Err(failure)) => tasks.for_each(|task| {
                    task.fail(failure.kind, &failure.message);
                    task.state.displaced = is_displaced;
                }),
                None => tasks.for_each(|task| {
                    task.note(TaskEventType::Killed, "Task stopped while it waited to start");
                    task.end(is_disconnected, crate::clock::now());
                }),
            }
        });
    }

    async fn prepare(&self) -> Result<AllocAdditions, Failure> {
        // Saved first, so that the next agent finds whatever is created here.
        self.cx.cell.save().map_err(Failure::cannot("save the allocation's state"))?;
        self.provisions.alloc.prepare(&self.cx).await
    }

    async fn is_node_at_fault(&self) -> bool {
        let mut is_at_fault = self.cx.examine_disk().await;
        for task in self.cx.state().assignment.tasks() {
            is_at_fault = is_at_fault || self.cx.examine_driver(task.driver).await;
        }
        is_at_fault
    }

    /// Once the allocation is shutting down, moves it to [`Stage::Killing`] after its services have drained.
    async fn shut_down(&self) {
        let cell = &self.cx.cell;
        cell.until(|state| state.is_shutting_down() && state.progress.stage >= Stage::Running).await;
        let state = cell.state();
        if state.progress.stage == Stage::Running {
            let delay = state.assignment.group().shutdown_delay.unwrap_or_default();
            let drained = async {
                self.cx.until_services_withdrawn().await;
                if delay > Nanos::ZERO {
                    let _ = timeout(delay.to_std(), cell.until(|state| state.assignment.skips_shutdown_delay())).await;
                }
            };
            let nothing_to_drain = cell.until(|state| {
                state.progress.abandoned
                    || !state.tasks().any(|(task, record)| record.is_running() && !lifecycle::is_poststop(task))
            });
            // Cancel-safe: both arms only wait.
            tokio::select! {
                () = drained => {}
                () = nothing_to_drain => {}
            }
            cell.update(|state| state.progress.stage = Stage::Killing);
        }
        // Nobody can see or stop the poststop tasks of a forgotten allocation, so they get a time limit.
        cell.until(|state| {
            state.progress.forgotten
                && state.tasks().all(|(task, record)| record.is_dead() || lifecycle::is_poststop(task))
        })
        .await;
        sleep(self.cx.config().max_kill_timeout).await;
        cell.update(|state| state.progress.abandoned = true);
    }

    /// Releases all provisions. The allocation is reported as finished only afterwards.
    async fn release(&self) {
        for number in 0..self.cx.state().progress.tasks.len() {
            self.provisions.task.release(&TaskCx::new(&self.cx, number)).await;
        }
        self.provisions.alloc.release(&self.cx).await;
        self.cx.cell.update(|state| state.progress.stage = Stage::Released);
    }
}
