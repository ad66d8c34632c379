//! Why a command changed nothing.

use std::sync::Arc;

use tarpan_model::{id::Namespace, validate::Violation, variable::Variable};

use crate::StateSize;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// What the command is about does not exist.
    #[error("{0}")]
    NotFound(String),
    /// It can never work as asked, or not in this state.
    #[error("{0}")]
    Invalid(String),
    /// A condition that the caller set does not hold, or somebody else holds the thing.
    #[error("{0}")]
    Conflict(String),
    /// A check-and-set or a lock kept the caller out. Holds the variable as it is now.
    #[error("the variable has changed or is locked")]
    VariableConflict(Option<Arc<Variable>>),
    /// It would take an environment past its limit on state.
    #[error(
        "environment {environment:?} would store {size}; purge jobs or delete variables and resources, or have an \
         operator raise the limit with `tarpan env update {environment} -max-state MB`"
    )]
    Full { environment: Namespace, size: StateSize },
    /// It was decided from a state that has changed since. Decide again.
    #[error("the state changed in the meantime: {0}")]
    Stale(String),
}

impl Refusal {
    pub fn not_found(what: &str) -> Self {
        Self::NotFound(format!("{what} not found"))
    }
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        Self::Invalid(violation.to_string())
    }
}

/// Returns [`Refusal::Invalid`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Refusal::Invalid(format!($($message)*)))
    };
}
pub(crate) use refuse;
