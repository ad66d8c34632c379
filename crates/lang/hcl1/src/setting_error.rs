//! Why the text of one setting is refused.

use std::error::Error;

/// What a function that reads one value returns. [`Block`](crate::Block) puts the file, the line and the setting's name
/// before its message, and its causes after: "`ports.http` must be …".
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("must be {expected}, not {found:?}")]
    Unexpected { expected: String, found: String },
    /// The value breaks a rule of the setting. No other error lies behind it.
    #[error("{0}")]
    Invalid(String),
    /// Something that the value leads to has failed.
    #[error("{problem}")]
    Failed { problem: &'static str, source: Box<dyn Error + Send + Sync> },
}

impl SettingError {
    /// `expected` follows "must be". `found` is shown, so it must not be a secret.
    pub fn expected(expected: impl Into<String>, found: &str) -> Self {
        Self::Unexpected { expected: expected.into(), found: found.to_owned() }
    }

    pub fn invalid(problem: impl Into<String>) -> Self {
        Self::Invalid(problem.into())
    }

    pub fn failed(problem: &'static str, source: impl Error + Send + Sync + 'static) -> Self {
        Self::Failed { problem, source: Box::new(source) }
    }
}
