//! Why a driver could not do what it was asked. Each message is whole, fit for a task event.

use std::fmt::Display;

use tarpan_model::driver::{Capabilities, ConfigErrors};

use crate::TaskId;

#[derive(Debug, Clone, thiserror::Error)]
pub enum DriverError {
    #[error("invalid task config: {0}")]
    Config(#[from] ConfigErrors),
    /// The task asks for what this node does not allow or have.
    #[error("{0}")]
    Refused(String),
    /// Something went wrong that may go right another time.
    #[error("{0}")]
    Failed(String),
    #[error("task {0} is not known to its driver")]
    UnknownTask(TaskId),
    #[error("task {0} is not running")]
    NotRunning(TaskId),
}

impl DriverError {
    /// Whether trying again, under the task's restart policy, can help.
    pub fn is_recoverable(&self) -> bool {
        !matches!(self, Self::Config(_) | Self::Refused(_))
    }

    pub fn capabilities(denied: Capabilities) -> Self {
        let names = denied.names().join(", ");
        Self::Refused(format!("this node does not allow the capabilities {names}; add them to the plugin's allow_caps"))
    }

    pub fn cannot(what: impl Display, cause: impl Display) -> Self {
        Self::Failed(format!("cannot {what}: {cause}"))
    }
}
