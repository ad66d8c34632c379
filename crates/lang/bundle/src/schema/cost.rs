//! Charges for a check before it is made, since the validator cannot be interrupted.
//!
//! Invariant: this visits every pair of a part of the schema and a part of the value that the validator could.

use serde_json::Value;
use tarpan_model::weight;

use super::{SchemaErrorKind, Violation, shape::Patterns};
use crate::budget::{Budget, Spent};

/// Of schemas within schemas, references included.
pub(super) const MOST_NESTED: usize = 200;
/// Of a value that is compared, hashed or copied.
const BYTES_PER_STEP: u64 = 128;
const ERROR_BYTES: u64 = 256;

pub(super) struct Estimate<'a> {
    pub root: &'a Value,
    pub patterns: &'a Patterns,
    pub budget: &'a mut Budget,
    /// What a list of all errors would take if everything were wrong.
    pub error_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    depth: usize,
    /// Of the ways to it through the value and the schema, which each error there holds.
    path_bytes: u64,
    /// An error in one of several alternatives holds a copy of the value.
    in_alternative: bool,
}

impl Estimate<'_> {
    pub fn visit(&mut self, schema: &Value, value: &Value, place: Place) -> Result<(), Violation> {
        self.budget.steps(1)?;
        let Value::Object(keywords) = schema else {
            self.error_bytes += if *schema == false { ERROR_BYTES + place.path_bytes } else { 0 };
            return Ok(());
        };
        if place.depth == MOST_NESTED {
            return Err(SchemaErrorKind::NestedTooDeep.into());
        }
        let place = Place { depth: place.depth + 1, path_bytes: place.path_bytes + 16, ..place };
        if let Some(reference) = schema["$ref"].as_str() {
            self.budget.steps(1 + reference.len() as u64 / 16)?;
            let target = self.root.pointer(reference.trim_start_matches('#')).unwrap_or(&Value::Null);
            return self.visit(target, value, place);
        }
        self.charge_keywords(schema, value, keywords.len() as u64, place)?;
        for (keyword, in_alternative) in [("allOf", place.in_alternative), ("anyOf", true), ("oneOf", true)] {
            for part in schema[keyword].as_array().into_iter().flatten() {
                self.visit(part, value, Place { in_alternative, ..place })?;
            }
        }
        let dependencies = schema["dependencies"].as_object().into_iter().flat_map(|all| all.values());
        for part in dependencies.chain(keywords.get("not")) {
            self.visit(part, value, place)?;
        }
        match value {
            Value::Object(fields) => fields.iter().try_for_each(|(name, field)| self.field(schema, name, field, place)),
            Value::Array(items) => items.iter().enumerate().try_for_each(|(at, item)| match &schema["items"] {
                Value::Array(each) => self.visit(each.get(at).unwrap_or(&schema["additionalItems"]), item, place),
                all => self.visit(all, item, place),
            }),
            _ => Ok(()),
        }
    }

    fn charge_keywords(&mut self, schema: &Value, value: &Value, keywords: u64, place: Place) -> Result<(), Violation> {
        let listed =
            ["enum", "required", "dependencies", "not"].map(|keyword| schema.get(keyword).map_or(0, weight::of));
        let listed: u64 = listed.iter().sum();
        let is_read_whole = value.is_string() || place.in_alternative || schema["uniqueItems"] == true;
        let read = if is_read_whole { weight::of(value) } else { 0 };
        let properties = schema["properties"].as_object().map_or(0, |all| all.len() as u64);
        self.budget.steps(3 + keywords / 4 + properties / 4 + (listed + read) / BYTES_PER_STEP)?;
        if let Value::String(text) = value {
            self.search(schema["pattern"].as_str(), text)?;
            // A format is parsed, and that of a regular expression is the slowest.
            self.budget.steps(if schema["format"] == "regex" { 8 * read } else { 0 })?;
        }
        let errors = keywords.min(4) + listed / 64;
        let each = ERROR_BYTES + place.path_bytes + if place.in_alternative { read } else { 0 };
        self.error_bytes = self.error_bytes.saturating_add(errors.saturating_mul(each) + listed);
        Ok(())
    }

    fn field(&mut self, schema: &Value, name: &str, field: &Value, place: Place) -> Result<(), Violation> {
        self.budget.steps(name.len() as u64 / BYTES_PER_STEP)?;
        let place = Place { path_bytes: place.path_bytes + 2 * name.len() as u64, ..place };
        for (pattern, part) in schema["patternProperties"].as_object().into_iter().flatten() {
            self.search(Some(pattern), name)?;
            self.visit(part, field, place)?;
        }
        self.visit(schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]), field, place)
    }

    fn search(&mut self, pattern: Option<&str>, text: &str) -> Result<(), Violation> {
        let Some(pattern) = pattern else { return Ok(()) };
        self.budget.steps(pattern.len() as u64 / BYTES_PER_STEP)?;
        Ok(self.patterns.get(pattern).ok_or(Spent::Steps)?.charge(text, self.budget)?)
    }
}
