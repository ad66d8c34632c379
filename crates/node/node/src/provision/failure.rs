//! Why a task could not be started or kept running, as shown in its events.

use tarpan_driver_api::DriverError;
use tarpan_model::env::TooLarge;
use tarpan_model::task_state::TaskEventType;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Failure {
    pub kind: TaskEventType,
    pub message: String,
    /// Trying again can help.
    pub recoverable: bool,
}

impl Failure {
    pub fn permanent(kind: TaskEventType, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), recoverable: false }
    }

    pub fn transient(kind: TaskEventType, message: impl ToString) -> Self {
        Self { recoverable: true, ..Self::permanent(kind, message) }
    }

    /// For `map_err`: a transient failure of the set-up that reads "cannot `what`: the error".
    pub fn cannot<E: std::fmt::Display>(what: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self::transient(TaskEventType::SetupFailure, format!("cannot {what}: {error}"))
    }
}

impl From<TooLarge> for Failure {
    fn from(error: TooLarge) -> Self {
        Self::permanent(TaskEventType::FailedValidation, error)
    }
}

impl From<DriverError> for Failure {
    fn from(error: DriverError) -> Self {
        let is_config = matches!(error, DriverError::Config(_));
        let kind = if is_config { TaskEventType::FailedValidation } else { TaskEventType::DriverFailure };
        Self { kind, message: error.to_string(), recoverable: error.is_recoverable() }
    }
}
