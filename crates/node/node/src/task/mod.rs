//! One task of an allocation: starting it, stopping it, and deciding what follows each run.

mod gate;
mod launch;
mod outcome;
mod record;
mod restart;
mod runner;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use tarpan_driver_api::{Driver, DriverError, Drivers, ExecRequest, ExecSession, ExitStatus, TaskId, TerminalSize};
use tarpan_model::env::TooLarge;

pub(crate) use self::gate::is_tied_to_node;
pub(crate) use self::record::{Live, Order, TaskRecord};
pub(crate) use self::restart::Attempts;
pub(crate) use self::runner::run;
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

/// A way to act on the present run of a task.
pub(crate) struct Handle {
    pub driver: Arc<dyn Driver>,
    pub id: TaskId,
    pub live: Arc<Live>,
}

impl Handle {
    /// `None` unless the task is running.
    pub fn of(drivers: &dyn Drivers, state: &AllocState, number: usize) -> Option<Self> {
        let live = state.task(number).live.clone()?;
        Some(Self { driver: drivers.get(state.plan.task(number).driver), id: state.run_id(number), live })
    }

    pub async fn exec(&self, command: Vec<String>, terminal: Option<TerminalSize>) -> Result<ExecSession, DriverError> {
        self.driver.exec(&self.id, ExecRequest { command, env: self.live.env.vars.clone(), terminal }).await
    }

    /// Runs a command of the job's in the task, and gives its exit and output.
    pub async fn script(
        &self,
        command: &str,
        args: &[String],
        limit: Duration,
    ) -> Result<(ExitStatus, String), ScriptError> {
        let command = self.live.env.expand_command(command, args)?;
        let running =
            async { Ok::<_, DriverError>(self.exec(command, None).await?.capture(SCRIPT_OUTPUT_BYTES).await) };
        let captured = tokio::time::timeout(limit, running).await.map_err(|_| ScriptError::Timeout(limit))??;
        Ok((captured.status, String::from_utf8_lossy(&captured.output).into_owned()))
    }
}
