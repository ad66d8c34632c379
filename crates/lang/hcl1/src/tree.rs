//! What a file says, whichever syntax it is in.

use std::fmt;
use std::sync::Arc;

/// A source and a line in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// A file's name, or what stands in for one, such as a flag.
    pub source: Arc<str>,
    /// Counted from 1. `None` for a source without lines.
    pub line: Option<usize>,
}

impl Location {
    /// A whole source, with no line.
    pub fn of(source: &str) -> Location {
        Location { source: source.into(), line: None }
    }

    pub(crate) fn at(&self, line: usize) -> Location {
        Location { source: self.source.clone(), line: Some(line) }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error { location: self.clone(), message: message.into() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.source),
            None => f.write_str(&self.source),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct Error {
    pub location: Location,
    pub message: String,
}

/// `name = value`. A block is an item whose value is an object, and each label is one more level of objects:
/// `plugin "docker" { … }` is `plugin = { docker = { … } }`, as JSON has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub name: String,
    pub value: Value,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    /// In decimal, as written.
    Number(String),
    String(String),
    List(Vec<Value>),
    /// In the order written. A name may come more than once.
    Object(Vec<Item>),
}

impl Value {
    /// A string, number or bool as text, since people write `port = "80"` and `rack = 1` alike.
    pub fn text(&self) -> Option<&str> {
        match self {
            Value::Bool(true) => Some("true"),
            Value::Bool(false) => Some("false"),
            Value::Number(text) | Value::String(text) => Some(text),
            Value::Null | Value::List(_) | Value::Object(_) => None,
        }
    }

    /// The items of an object, or of a list of objects, which is how JSON repeats a block.
    pub fn items(&self) -> Option<Vec<&Item>> {
        match self {
            Value::Null => Some(Vec::new()),
            Value::Object(items) => Some(items.iter().collect()),
            Value::List(values) => values.iter().map(Value::items).collect::<Option<Vec<_>>>().map(|all| all.concat()),
            Value::Bool(_) | Value::Number(_) | Value::String(_) => None,
        }
    }
}
