//! The language of `?filter=`: comparisons of a record's fields, joined by `and`, `or`, `not`, `any` and `all`.
//!
//! Invariant: reading an expression and applying it to a list both take bounded time and stack. Knows records only as
//! JSON.

mod evaluate;
mod parse;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use regex::Regex;
use serde_json::Value;

/// The comparisons that one request may make, beyond [`STEPS_PER_RECORD`]. No more than this can be saved up, so no
/// record takes long.
const STEPS: u64 = 1_000_000;
const STEPS_PER_RECORD: u64 = 1_000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid filter: {0}")]
pub struct FilterError(String);

#[derive(Debug)]
pub struct Filter {
    expression: Expression,
    /// The first parts of the selectors, each once.
    roots: Vec<String>,
    steps_left: Cell<u64>,
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        let (expression, roots) = parse::parse(text)?;
        Ok(Self { expression, roots, steps_left: Cell::new(STEPS) })
    }

    /// The fields of a record that it may read. Any other can be left out.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.roots.iter().map(String::as_str)
    }

    /// `optional` names the fields that a record leaves out when they are empty. Any other that it lacks is a mistake.
    pub fn matches(&self, record: &Value, optional: &[&str]) -> Result<bool, FilterError> {
        self.steps_left.set(self.steps_left.get().min(STEPS) + STEPS_PER_RECORD);
        evaluate::Evaluator { record, optional, steps_left: &self.steps_left }.evaluate(&self.expression, None)
    }
}

#[derive(Debug)]
enum Expression {
    Or(Vec<Expression>),
    And(Vec<Expression>),
    Not(Box<Expression>),
    Test(Selector, Test),
    Quantified { all: bool, collection: Selector, names: Names, body: Box<Expression> },
}

/// A path into a record. It has at least one part.
#[derive(Debug)]
struct Selector(Vec<String>);

#[derive(Debug)]
enum Test {
    Equals(String),
    Contains(String),
    /// With the most states that a search may have to follow for each byte.
    Matches(Regex, usize),
    Empty,
    Nil,
}

/// What `any` and `all` bind.
#[derive(Debug)]
enum Names {
    /// A list's item or a map's key.
    One(String),
    /// The index or key, then the value.
    Two(String, String),
}

/// The spellings that Go programs accept.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
