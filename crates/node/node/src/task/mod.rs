//! One task of an allocation: starting it, stopping it, and deciding what follows each run.

mod launch;
pub(crate) mod outcome;
mod record;
mod restart;
mod runner;
mod spec;
mod start;

use std::sync::Arc;
use std::time::Duration;

use tarpan_driver_api::{Driver, DriverError, Drivers, ExecRequest, ExecSession, ExitStatus, TaskId, TerminalSize};
use tarpan_model::env::TooLarge;

pub(crate) use self::record::{ActiveRun, StopRequest, TaskRecord};
pub(crate) use self::restart::Attempts;
pub(crate) use self::runner::run;
pub(crate) use self::start::is_tied_to_node;
use crate::alloc::AllocState;

/// How much of a script's output is kept.
const SCRIPT_OUTPUT_BYTES: usize = 4096;

/// Why a script has no exit status.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ScriptError {
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error(transparent)]
    Driver(#[from] DriverError),
    #[error("it did not end within {0:?}")]
    Timeout(Duration),
}

/// A handle to the current run of a task.
pub(crate) struct RunHandle {
    pub driver: Arc<dyn Driver>,
    pub id: TaskId,
    pub active_run: Arc<ActiveRun>,
}

impl RunHandle {
    /// `None` unless the task is running.
    pub fn of(drivers: &dyn Drivers, state: &AllocState, number: usize) -> Option<Self> {
        let active_run = state.task(number).active_run.clone()?;
        Some(Self { driver: drivers.get(state.assignment.task(number).driver), id: state.run_id(number), active_run })
    }

    pub async fn exec(&self, command: Vec<String>, terminal: Option<TerminalSize>) -> Result<ExecSession, DriverError> {
        self.driver.exec(&self.id, ExecRequest { command, env: self.active_run.env.vars.clone(), terminal }).await
    }

    /// Runs a command from the job in the task, and returns its exit status and output.
    pub async fn script(
        &self,
        command: &str,
        args: &[String],
        limit: Duration,
    ) -> Result<(ExitStatus, String), ScriptError> {
        let command = self.active_run.env.expand_command(command, args)?;
        let running =
            async { Ok::<_, DriverError>(self.exec(command, None).await?.capture(SCRIPT_OUTPUT_BYTES).await) };
        let captured = tokio::time::timeout(limit, running).await.map_err(|_| ScriptError::Timeout(limit))??;
        Ok((captured.status, String::from_utf8_lossy(&captured.output).into_owned()))
    }
}
