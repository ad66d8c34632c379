//! Delays a task's start while its node cannot run it: the disk is full, or the driver is down.
//!
//! Invariant: the wait costs the task no restart attempt. It moves to another node if the servers will reschedule it
//! and that neither repeats batch work nor leaves sticky data behind. Otherwise it waits here.

use std::time::Duration;

use tarpan_model::job::{Hook, JobType};
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::{Nanos, Timestamp};
use tokio::time::{sleep, timeout};

use super::launch::Launched;
use super::outcome::RunEnd;
use super::runner::TaskRunner;
use crate::alloc::{AllocState, lifecycle};
use crate::machine::Readiness;
use crate::provision::task::ProvisionStates;

/// Long enough for an engine to be restarted.
const GRACE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

impl TaskRunner<'_> {
    /// Waits for the task's turn, and starts it. If it fails or is dropped, the driver's `destroy` removes what was
    /// begun.
    pub(super) async fn start(&self, states: &mut ProvisionStates) -> Result<Launched, RunEnd> {
        let Self { cx, cell, number, kind, .. } = *self;
        let delay = cell.state().task(number).restart_at.map(|at| at - crate::clock::now());
        if let Some(delay) = delay.filter(|delay| *delay > Nanos::ZERO) {
            sleep(delay.to_std()).await;
        }
        cell.until(|state| lifecycle::may_start(state, number)).await;
        if !cx.config().drivers.contains(&kind) {
            return Box::pin(self.launch(states)).await.map_err(RunEnd::NotStarted);
        }
        loop {
            self.await_readiness().await?;
            let failure = match Box::pin(self.launch(states)).await {
                Ok(launched) => return Ok(launched),
                Err(failure) => failure,
            };
            states.end_run();
            // The start may have succeeded although its response was lost.
            if cell.state().task(number).starting_in_boot.is_some() {
                let id = cell.state().run_id(number);
                if let Some(started) = self.retry_driver_call(|| self.driver.recover(&id)).await.flatten() {
                    return Ok(Box::pin(self.adopt(started, states)).await);
                }
                cell.update(|state| state.task_mut(number).starting_in_boot = None);
            }
            if !cx.examine_driver(kind).await && !cx.examine_disk().await {
                return Err(RunEnd::NotStarted(failure));
            }
        }
    }

    async fn await_readiness(&self) -> Result<(), RunEnd> {
        let (conditions, kind) = (&self.cx.machine.conditions, self.kind);
        let mut updates = conditions.subscribe();
        let mut is_noted = false;
        loop {
            let readiness = updates.borrow_and_update().for_task(kind).clone();
            match readiness {
                Readiness::Ready => return Ok(()),
                Readiness::Unknown => {}
                Readiness::Down { since, why } => {
                    if since.elapsed() >= GRACE && may_move(&self.cell.state(), self.number, crate::clock::now()) {
                        return Err(RunEnd::Displaced(format!("The node cannot start it: {why}")));
                    }
                    if !std::mem::replace(&mut is_noted, true) {
                        self.note(TaskEventType::Setup, format!("Waiting for the node: {why}"));
                    }
                }
            }
            if timeout(RETRY, updates.changed()).await.is_err() && conditions.is_driver_down(kind) {
                // An engine that has not been seen since the boot is otherwise polled only rarely.
                conditions.recheck_driver(kind);
            }
        }
    }
}

/// Whether failing the task's allocation here gets it rescheduled, without repeating any work.
fn may_move(state: &AllocState, number: usize, now: Timestamp) -> bool {
    let assignment = &state.assignment;
    let holds_work = state.tasks().enumerate().any(|(other, (task, record))| {
        let is_done = record.is_dead() && lifecycle::hook(task) != Some(Hook::Prestart);
        lifecycle::is_batch_work(state, other) && (record.is_running() || record.starting_in_boot.is_some() || is_done)
    });
    let is_replaced = match assignment.job.kind {
        JobType::SysBatch => false,
        _ if !has_started(state) => true,
        JobType::System => true,
        JobType::Service | JobType::Batch => assignment
            .group()
            .reschedule_policy
            .as_ref()
            .is_some_and(|policy| assignment.has_reschedules_left(policy, now)),
    };
    // A poststop task must not hold up a stop, nor the replacement of an allocation that has failed.
    let is_over = !assignment.is_live() || state.progress.tasks.iter().any(|record| record.state.failed);
    (is_over && lifecycle::is_poststop(assignment.task(number)))
        || (is_replaced && !holds_work && !is_tied_to_node(state))
}

/// Whether no other node can run the allocation: it is meant for this node, or its sticky data is here.
pub(crate) fn is_tied_to_node(state: &AllocState) -> bool {
    let assignment = &state.assignment;
    let has_data = assignment.lineage().disk.is_some() || state.progress.took_disk || has_started(state);
    assignment.job.kind == JobType::SysBatch || (assignment.has_sticky_disk() && has_data)
}

fn has_started(state: &AllocState) -> bool {
    state.progress.tasks.iter().any(|record| record.state.started_at.is_some())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::alloc::fixture;

    #[test]
    fn a_task_moves_only_if_it_is_replaced_and_no_work_is_repeated() {
        let moves = |kind, attempts: u32, ran: &[&str]| {
            let policy = json!({"Attempts": attempts, "Unlimited": false});
            let mut alloc =
                fixture::alloc(json!({"ReschedulePolicy": policy, "Tasks": [{"Name": "a"}, {"Name": "b"}]}));
            Arc::make_mut(&mut alloc.job).kind = kind;
            let mut state = fixture::state_of(alloc);
            ran.iter().for_each(|task| fixture::start(&mut state, task, Timestamp(1)));
            state.task_mut(0).state.phase = tarpan_model::task_state::TaskPhase::Pending;
            may_move(&state, 0, Timestamp(2))
        };
        assert!(moves(JobType::Service, 1, &["a", "b"]) && !moves(JobType::Service, 0, &["a", "b"]));
        assert!(moves(JobType::Batch, 0, &[]) && moves(JobType::Batch, 1, &["a"]));
        assert!(!moves(JobType::Batch, 1, &["b"]) && !moves(JobType::SysBatch, 1, &["a"]));
        assert!(!moves(JobType::SysBatch, 1, &[]));
    }

    #[test]
    fn a_task_waits_where_its_sticky_data_is() {
        let moves = |task, change: fn(&mut AllocState)| {
            let mut alloc = fixture::alloc(json!({
                "ReschedulePolicy": {"Unlimited": true},
                "EphemeralDisk": {"Sticky": true},
                "Tasks": [{"Name": "main"}, {"Name": "after", "Lifecycle": {"Hook": "poststop"}}],
            }));
            Arc::make_mut(&mut alloc.job).kind = JobType::Service;
            let mut state = fixture::state_of(alloc);
            change(&mut state);
            may_move(&state, state.assignment.number_of(task).unwrap(), Timestamp(2))
        };
        assert!(moves("main", |_| {}));
        assert!(!moves("main", |state| state.task_mut(0).state.started_at = Some(Timestamp(1))));
        assert!(!moves("main", |state| state.progress.took_disk = true));
        assert!(moves("after", |state| {
            fixture::start(state, "main", Timestamp(1));
            fixture::finish(state, "main", true);
        }));
    }
}
