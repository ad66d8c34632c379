//! What is wrong with a schema, or with a value under one.

use std::fmt;

use jsonschema::ValidationError;

use super::{
    cost::MOST_NESTED,
    depth::MOST_LEVELS,
    shape::{LONGEST_PATTERN, LONGEST_POINTER},
};
use crate::{budget::Spent, document};

/// Displayed without the pointer, which callers turn into a line of a file or, by [`Self::under`], a path.
#[derive(Debug, thiserror::Error)]
#[error("{kind}")]
pub struct Violation {
    /// Where it is wrong, as a JSON pointer.
    pub pointer: String,
    pub kind: SchemaErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum SchemaErrorKind {
    #[error(transparent)]
    OverBudget(Spent),
    #[error(transparent)]
    Compile(Box<ValidationError<'static>>),
    #[error("this $ref leads outside the file, nowhere, or back to itself")]
    BadReference,
    #[error("what $ref leads to may lead on through {MOST_LEVELS} levels")]
    ReferencesTooDeep,
    #[error("the schema leads back to itself, or through more than {MOST_NESTED} levels")]
    NestedTooDeep,
    #[error("the names that lead to a part may have {LONGEST_POINTER} bytes together")]
    PointerTooLong,
    #[error("a pattern may have {LONGEST_PATTERN} bytes")]
    PatternTooLong,
    #[error("the schema has no such field")]
    UnknownField,
    /// Only the validator's masked message is kept, since its error holds the value, which may be a secret.
    #[error("{masked}")]
    Mismatch { masked: String },
    #[error("it does not match its schema, and is too large to say where")]
    MismatchTooLarge,
}

impl From<SchemaErrorKind> for Violation {
    fn from(kind: SchemaErrorKind) -> Self {
        Self { pointer: String::new(), kind }
    }
}

impl From<Spent> for Violation {
    fn from(error: Spent) -> Self {
        SchemaErrorKind::OverBudget(error).into()
    }
}

impl Violation {
    /// For a value that is stored under `key`, which may be empty.
    pub fn under(self, key: &str) -> InvalidValue {
        let key = (!key.is_empty()).then(|| key.to_owned());
        let segments: Vec<_> = key.into_iter().chain(document::steps(&self.pointer)).collect();
        InvalidValue { path: segments.join("."), kind: self.kind }
    }
}

/// Displayed as `web.replicas: value is not of type "integer"`.
#[derive(Debug, thiserror::Error)]
pub struct InvalidValue {
    pub path: String,
    pub kind: SchemaErrorKind,
}

impl fmt::Display for InvalidValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => self.kind.fmt(f),
            path => write!(f, "{path}: {}", self.kind),
        }
    }
}
