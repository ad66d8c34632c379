//! Starts one run of a task, or adopts one, with what its provisions give it.
//!
//! Invariant: the intent to start is saved before the driver is asked, and for batch work synced.

use std::io;

use tarpan_driver_api::Started;
use tarpan_model::task_state::TaskEventType;

use super::runner::TaskRunner;
use super::spec;
use crate::alloc::lifecycle;
use crate::env::Env;
use crate::provision::task::{ProvisionStates, resume_in_quarantine};
use crate::provision::{Failure, TaskCx};

/// A task that has started, with the environment that it was given.
pub(super) struct Launched {
    pub started: Started,
    pub env: Env,
}

impl TaskRunner<'_> {
    /// If it fails or is dropped, the driver's `destroy` removes what was begun.
    pub(super) async fn launch(&self, states: &mut ProvisionStates) -> Result<Launched, Failure> {
        let cx = TaskCx::new(self.cx, self.number);
        let (spec, env) = spec::of_run(&cx, self.provisions.prepare(&cx, states).await?)?;
        self.record_intent().await.map_err(Failure::cannot("save the task's state"))?;
        let progress = |message| self.note(TaskEventType::Driver, message);
        Ok(Launched { started: self.driver.start(&spec, &progress).await?, env })
    }

    /// Saves the intent to start, since a run that the next agent does not know of could happen twice.
    async fn record_intent(&self) -> io::Result<()> {
        let Self { cx, cell, number, .. } = *self;
        if !lifecycle::is_batch_work(&cell.state(), number) {
            return cell.save();
        }
        // Check the driver first: once a start is attempted, only the driver can confirm that it failed, and until then
        // the work cannot move to another node.
        if cx.examine_driver(self.kind).await {
            return Err(io::Error::other("its driver is down"));
        }
        cell.update(|state| state.task_mut(number).starting_in_boot = Some(cx.machine.boot.clone()));
        cell.sync().await
    }

    /// Takes over a run that the driver already has. A failure here must not affect the run.
    pub(super) async fn adopt(&self, started: Started, states: &mut ProvisionStates) -> Launched {
        let cx = TaskCx::new(self.cx, self.number);
        if cx.state().is_quarantined() {
            resume_in_quarantine(&cx).await;
            return Launched { started, env: Env::default() };
        }
        Launched { started, env: self.provisions.resume(&cx, states).await.env }
    }
}
