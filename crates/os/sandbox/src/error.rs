//! Why a process could not be launched. Print it with its chain of sources.

use std::fmt::Display;
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("cannot run {0:?}: there is no such file in the task's directory or on its PATH")]
    CommandNotFound(String),
    #[error("cannot run {0:?}: its interpreter is missing")]
    InterpreterNotFound(String),
    /// The library's message includes its own cause.
    #[error("cannot filter system calls: {0}")]
    Seccomp(Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot {action}")]
    Io { action: String, source: io::Error },
}

pub type LaunchResult<T = ()> = Result<T, LaunchError>;

pub trait OrCannot<T> {
    /// Names the action that failed, as in "cannot ACTION".
    fn or_cannot(self, action: impl Display) -> LaunchResult<T>;
}

impl<T, E: Into<io::Error>> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, action: impl Display) -> LaunchResult<T> {
        self.map_err(|error| LaunchError::Io { action: action.to_string(), source: error.into() })
    }
}
