//! Why a driver could not do what it was asked.
//!
//! Invariant: `Display` gives the whole message, cause included, as it goes into a task event. The cause is kept in a
//! field, and is not also the `source`, or printing the chain of sources would show it twice.

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;

use tarpan_driver_spec::{Capabilities, ConfigErrors, DriverKind};

use crate::TaskId;

#[derive(Debug, Clone, thiserror::Error)]
pub enum DriverError {
    #[error("invalid task config: {0}")]
    Config(#[from] ConfigErrors),
    /// The task asks for what this node does not allow or have.
    #[error("{0}")]
    Refused(String),
    /// A failure that a retry may not meet.
    #[error("{0}")]
    Failed(String),
    /// As `Failed`, because of another error.
    #[error("cannot {action}: {cause}")]
    Cannot { action: String, cause: Arc<dyn Error + Send + Sync> },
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

    /// For a task that was handed to a runtime that its driver does not use.
    pub fn wrong_runtime(driver: DriverKind) -> Self {
        Self::Refused(format!("the driver {driver} does not use this runtime"))
    }

    pub fn capabilities(denied: Capabilities) -> Self {
        let names = denied.names().join(", ");
        Self::Refused(format!("this node does not allow the capabilities {names}; add them to the plugin's allow_caps"))
    }

    pub fn cannot(action: impl Display, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Cannot { action: action.to_string(), cause: cause.into().into() }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn the_message_is_whole_and_the_cause_is_kept() {
        let error = DriverError::cannot("open the log", io::Error::new(io::ErrorKind::StorageFull, "no space"));
        assert_eq!(error.to_string(), "cannot open the log: no space");
        assert!(error.is_recoverable());
        let DriverError::Cannot { cause, .. } = &error else { panic!("{error:?}") };
        assert_eq!(cause.downcast_ref::<io::Error>().map(io::Error::kind), Some(io::ErrorKind::StorageFull));
        assert!(error.source().is_none(), "a printed chain would repeat the cause");
    }
}
