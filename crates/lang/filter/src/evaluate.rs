//! Applies a filter to one record.
//!
//! A key that a map lacks is equal to nothing, contains nothing and is empty. A `null` stands for the zero of any type.

use std::cell::Cell;

use serde_json::Value;

use super::{Expression, FilterError, Names, Selector, Test};

const STEP_BYTES: usize = 256;
/// Of one search, which cannot be interrupted.
const MAX_SEARCH_STEPS: usize = 250_000;

type Result<T> = std::result::Result<T, FilterError>;

pub(super) struct Evaluator<'a> {
    pub record: &'a Value,
    pub optional: &'a [&'a str],
    pub steps_left: &'a Cell<u64>,
}

/// A name that `any` or `all` has bound, with those bound further out.
pub(super) struct Binding<'a> {
    name: &'a str,
    value: &'a Value,
    outer: Option<&'a Binding<'a>>,
}

impl<'a> Evaluator<'a> {
    pub fn evaluate(&self, expression: &Expression, bound: Option<&Binding<'_>>) -> Result<bool> {
        match expression {
            Expression::Or(terms) => some_is(true, terms.iter().map(|term| self.evaluate(term, bound))),
            Expression::And(terms) => {
                some_is(false, terms.iter().map(|term| self.evaluate(term, bound))).map(|any| !any)
            }
            Expression::Not(inner) => self.evaluate(inner, bound).map(|evaluate| !evaluate),
            Expression::Test(selector, test) => match self.select(selector, bound)? {
                None => Ok(matches!(test, Test::Empty | Test::Nil)),
                Some(value) => {
                    let steps = cost(value, test);
                    if steps > MAX_SEARCH_STEPS {
                        let advice = "use a shorter pattern";
                        return Err(FilterError(format!(
                            "too many steps in one search, over {MAX_SEARCH_STEPS}; {advice}"
                        )));
                    }
                    self.spend(steps)?;
                    passes(value, test).ok_or_else(|| type_error(selector, value, test))
                }
            },
            Expression::Quantified { all, collection, names, body } => {
                let with = |key: &Value, value: &Value, single: &Value| match names {
                    Names::One(name) => self.evaluate(body, Some(&Binding { name, value: single, outer: bound })),
                    Names::Two(first, second) => {
                        let outer = Binding { name: first, value: key, outer: bound };
                        self.evaluate(body, Some(&Binding { name: second, value, outer: Some(&outer) }))
                    }
                };
                let decided = match self.select(collection, bound)? {
                    None | Some(Value::Null) => false,
                    Some(Value::Array(items)) => {
                        some_is(!all, items.iter().enumerate().map(|(index, item)| with(&index.into(), item, item)))?
                    }
                    Some(Value::Object(map)) => some_is(
                        !all,
                        map.iter().map(|(key, value)| {
                            self.spend(key.len() / STEP_BYTES)?;
                            let key = key.as_str().into();
                            with(&key, value, &key)
                        }),
                    )?,
                    Some(_) => return Err(FilterError(format!("{} is not a list or a map", collection.0.join(".")))),
                };
                Ok(decided != *all)
            }
        }
    }

    fn spend(&self, steps: usize) -> Result<()> {
        let left = self.steps_left.get().checked_sub(steps as u64);
        self.steps_left.set(
            left.ok_or_else(|| FilterError("it takes too many steps; use fewer loops or shorter patterns".into()))?,
        );
        Ok(())
    }

    fn select<'b>(&self, selector: &Selector, bound: Option<&'b Binding<'b>>) -> Result<Option<&'b Value>>
    where
        'a: 'b,
    {
        self.spend(1)?;

        let Some((root, path)) = selector.0.split_first() else { return Ok(None) };
        let binding = std::iter::successors(bound, |binding| binding.outer).find(|binding| binding.name == root);
        let mut value = match binding.map(|binding| binding.value).or_else(|| self.record.get(root)) {
            Some(value) => value,
            None if self.optional.contains(&root.as_str()) => &Value::Null,
            None => return Err(FilterError(format!("these records have no field {root:?}"))),
        };
        for part in path {
            let next = match (value, part.parse::<usize>()) {
                (Value::Object(map), _) => map.get(part),
                (Value::Array(items), Ok(index)) => items.get(index),
                (Value::Array(_), Err(_)) => {
                    return Err(FilterError(format!("{part:?} is not a list's index; go through a list with `any`")));
                }
                (Value::Null, _) => None,
                _ => return Err(FilterError(format!("{} leads through a plain value", selector.0.join(".")))),
            };
            let Some(next) = next else { return Ok(None) };
            value = next;
        }
        Ok(Some(value))
    }
}

/// The extra steps that reading a long value costs. A search cannot be interrupted, so it is charged its worst case.
fn cost(value: &Value, test: &Test) -> usize {
    match (value, test) {
        (Value::String(text), Test::Matches(_, states)) => (text.len() + 1).saturating_mul(*states) / STEP_BYTES,
        (Value::Null, Test::Matches(_, states)) => states / STEP_BYTES,
        (Value::String(text), _) => text.len() / STEP_BYTES,
        (Value::Array(items), Test::Contains(text)) => items.len() * text.len().max(16) / STEP_BYTES,
        _ => 0,
    }
}

/// Stops at the first result that is `wanted`, or an error.
fn some_is(wanted: bool, mut results: impl Iterator<Item = Result<bool>>) -> Result<bool> {
    results.find(|result| *result != Ok(!wanted)).transpose().map(|found| found.is_some())
}

/// `None` if the test does not apply to this kind of value.
fn passes(value: &Value, test: &Test) -> Option<bool> {
    match (test, value) {
        (Test::Equals(text), _) => equals(value, text),
        (Test::Nil | Test::Empty, Value::Null) => Some(true),
        (Test::Nil | Test::Empty, Value::Array(items)) => Some(items.is_empty()),
        (Test::Nil | Test::Empty, Value::Object(map)) => Some(map.is_empty()),
        (Test::Nil | Test::Empty, Value::String(text)) => Some(text.is_empty()),
        (Test::Nil, _) => Some(false),
        (Test::Contains(_), Value::Null) => Some(false),
        (Test::Contains(part), Value::String(text)) => Some(text.contains(part)),
        (Test::Contains(key), Value::Object(map)) => Some(map.contains_key(key)),
        (Test::Contains(text), Value::Array(items)) => Some(items.iter().any(|item| equals(item, text) == Some(true))),
        (Test::Matches(pattern, _), Value::Null) => Some(pattern.is_match("")),
        (Test::Matches(pattern, _), Value::String(text)) => Some(pattern.is_match(text)),
        _ => None,
    }
}

/// Reads `text` as the type that `value` has.
fn equals(value: &Value, text: &str) -> Option<bool> {
    match value {
        Value::Null => Some(matches!(text, "" | "0" | "false")),
        Value::String(string) => Some(string == text),
        Value::Bool(flag) => crate::parse_bool(text).map(|wanted| wanted == *flag),
        Value::Number(number) => match (number.as_i128(), text.parse::<i128>()) {
            (Some(whole), Ok(wanted)) => Some(whole == wanted),
            _ => Some(number.as_f64()? == text.parse::<f64>().ok()?),
        },
        Value::Array(_) | Value::Object(_) => None,
    }
}

fn type_error(selector: &Selector, value: &Value, test: &Test) -> FilterError {
    let kind = match value {
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
        Value::Null | Value::String(_) => "text",
    };
    let problem = match test {
        Test::Equals(text) => format!("cannot equal {text:?}"),
        Test::Contains(_) => "contains nothing".into(),
        Test::Matches(..) => "cannot match a pattern".into(),
        Test::Empty | Test::Nil => "cannot be empty".into(),
    };
    FilterError(format!("{} is {kind}, so it {problem}", selector.0.join(".")))
}
