//! What is wrong with a schema, or with a value under one.

use std::fmt;

use jsonschema::ValidationError;

use super::{
    cost::MAX_NESTING,
    depth::MAX_LEVELS,
    shape::{MAX_PATTERN_BYTES, MAX_POINTER_BYTES},
};
use crate::{budget::OverBudget, document};

/// Displayed without the pointer, which callers turn into a line of a file or, by [`Self::under`], a path.
#[derive(Debug, thiserror::Error)]
#[error("{kind}")]
pub struct SchemaError {
    /// The position of the error, as a JSON pointer.
    pub pointer: String,
    pub kind: SchemaErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum SchemaErrorKind {
    #[error("`type` must be object, array, string, integer, number or boolean")]
    UnknownType,
    #[error(transparent)]
    OverBudget(OverBudget),
    #[error(transparent)]
    Compile(Box<ValidationError<'static>>),
    #[error("this $ref leads outside the file, nowhere, or back to itself")]
    BadReference,
    #[error("what $ref leads to may lead on through {MAX_LEVELS} levels")]
    ReferencesTooDeep,
    #[error("the schema leads back to itself, or through more than {MAX_NESTING} levels")]
    NestedTooDeep,
    #[error("the names that lead to a part may have {MAX_POINTER_BYTES} bytes together")]
    PointerTooLong,
    #[error("a pattern may have {MAX_PATTERN_BYTES} bytes")]
    PatternTooLong,
    #[error("the schema has no such field")]
    UnknownField,
    /// Only the validator's masked message is kept, since its error holds the value, which may be a secret.
    #[error("{masked}")]
    Mismatch { masked: String },
    #[error("it does not match its schema, and is too large to say where")]
    MismatchTooLarge,
}

impl From<SchemaErrorKind> for SchemaError {
    fn from(kind: SchemaErrorKind) -> Self {
        Self { pointer: String::new(), kind }
    }
}

impl From<OverBudget> for SchemaError {
    fn from(error: OverBudget) -> Self {
        SchemaErrorKind::OverBudget(error).into()
    }
}

impl SchemaError {
    /// For a value that is stored under `key`, which may be empty.
    pub fn under(self, key: &str) -> InvalidValue {
        let key = (!key.is_empty()).then(|| key.to_owned());
        let segments: Vec<_> = key.into_iter().chain(document::pointer_segments(&self.pointer)).collect();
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
