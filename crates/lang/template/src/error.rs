//! Errors, and where in the template they arose.
//!
//! Invariant: a message names types, functions and keys, never the data itself, which may be secret.

use crate::sockaddr::SockaddrError;
use crate::{OverBudget, PatternError};

/// A message may quote a name, which a template can make as long as it likes.
const MAX_MESSAGE_BYTES: usize = 4096;

/// Why a template cannot be parsed or rendered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub line: usize,
    pub column: usize,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Syntax,
    UnknownFunction,
    /// The template is well formed, but uses something of Nomad's that Tarpan lacks.
    Unsupported,
    /// A source of data answered with a failure.
    Source,
    /// An action failed on the values that it was given.
    Render,
    /// Too much output, work or nesting.
    Limit,
}

/// An error without a line and column. The innermost action that it passes through sets its offset.
#[derive(Debug)]
pub(crate) struct RawError {
    kind: ErrorKind,
    message: String,
    offset: Option<usize>,
}

pub(crate) type Fallible<T> = Result<T, RawError>;

impl RawError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), offset: None }
    }

    pub(crate) fn at(mut self, offset: usize) -> Self {
        self.offset.get_or_insert(offset);
        self
    }

    pub(crate) fn inside(mut self, function: &str) -> Self {
        if self.offset.is_none() {
            self.message = format!("{function}: {}", self.message);
        }
        self
    }

    /// Whether it would also have happened had all data been there.
    pub(crate) fn is_independent_of_missing_data(&self) -> bool {
        self.kind == ErrorKind::Source
    }

    pub(crate) fn is_unsupported(&self) -> bool {
        self.kind == ErrorKind::Unsupported
    }

    pub(crate) fn is_limit(&self) -> bool {
        self.kind == ErrorKind::Limit
    }

    pub(crate) fn locate(mut self, source: &str) -> Error {
        self.message.truncate(self.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let before = source.get(..self.offset.unwrap_or(0)).unwrap_or(source);
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        Error { kind: self.kind, line: before.matches('\n').count() + 1, column, message: self.message }
    }
}

impl From<OverBudget> for RawError {
    fn from(error: OverBudget) -> Self {
        Self::new(ErrorKind::Limit, error.to_string())
    }
}

impl From<PatternError> for RawError {
    fn from(error: PatternError) -> Self {
        let kind = if matches!(error, PatternError::Invalid(_)) { ErrorKind::Render } else { ErrorKind::Limit };
        Self::new(kind, error.to_string())
    }
}

impl From<SockaddrError> for RawError {
    fn from(error: SockaddrError) -> Self {
        let kind = if matches!(error, SockaddrError::OverBudget(_)) { ErrorKind::Limit } else { ErrorKind::Render };
        Self::new(kind, error.to_string())
    }
}

impl From<String> for RawError {
    fn from(message: String) -> Self {
        Self::new(ErrorKind::Render, message)
    }
}

impl From<&str> for RawError {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}
