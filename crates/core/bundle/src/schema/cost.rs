//! Charges for a check before it is made, since the validator cannot be interrupted.
//!
//! Invariant: this visits every pair of subschema and nested value that the validator could.

use serde_json::Value;
use tarpan_model::weight;

use super::{SchemaError, SchemaErrorKind, shape::Patterns};
use crate::budget::{Budget, OverBudget};

/// The depth of schemas within schemas, references included.
pub(super) const MAX_NESTING: usize = 200;
/// The rate for a value that is compared, hashed or copied.
const BYTES_PER_STEP: u64 = 128;
const ERROR_BYTES: u64 = 256;

pub(super) struct CostEstimate<'a> {
    pub root: &'a Value,
    pub patterns: &'a Patterns,
    pub budget: &'a mut Budget,
    /// The size of the list of errors if every keyword failed.
    pub error_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    depth: usize,
    /// The size of its paths in the value and in the schema, which each error there holds.
    path_bytes: u64,
    /// An error in one of several alternatives holds a copy of the value.
    in_alternative: bool,
}

impl CostEstimate<'_> {
    pub fn visit(&mut self, schema: &Value, value: &Value, position: Position) -> Result<(), SchemaError> {
        self.budget.charge_steps(1)?;
        let Value::Object(keywords) = schema else {
            self.error_bytes += if *schema == false { ERROR_BYTES + position.path_bytes } else { 0 };
            return Ok(());
        };
        if position.depth == MAX_NESTING {
            return Err(SchemaErrorKind::NestedTooDeep.into());
        }
        let position = Position { depth: position.depth + 1, path_bytes: position.path_bytes + 16, ..position };
        if let Some(reference) = schema["$ref"].as_str() {
            self.budget.charge_steps(1 + reference.len() as u64 / 16)?;
            let target = self.root.pointer(reference.trim_start_matches('#')).unwrap_or(&Value::Null);
            return self.visit(target, value, position);
        }
        self.charge_keywords(schema, value, keywords.len() as u64, position)?;
        for (keyword, in_alternative) in [("allOf", position.in_alternative), ("anyOf", true), ("oneOf", true)] {
            for part in schema[keyword].as_array().into_iter().flatten() {
                self.visit(part, value, Position { in_alternative, ..position })?;
            }
        }
        let dependencies = schema["dependencies"].as_object().into_iter().flat_map(|all| all.values());
        for part in dependencies.chain(keywords.get("not")) {
            self.visit(part, value, position)?;
        }
        match value {
            Value::Object(fields) => {
                fields.iter().try_for_each(|(name, field)| self.field(schema, name, field, position))
            }
            Value::Array(items) => items.iter().enumerate().try_for_each(|(at, item)| match &schema["items"] {
                Value::Array(each) => self.visit(each.get(at).unwrap_or(&schema["additionalItems"]), item, position),
                all => self.visit(all, item, position),
            }),
            _ => Ok(()),
        }
    }

    fn charge_keywords(
        &mut self,
        schema: &Value,
        value: &Value,
        keywords: u64,
        position: Position,
    ) -> Result<(), SchemaError> {
        let listed =
            ["enum", "required", "dependencies", "not"].map(|keyword| schema.get(keyword).map_or(0, weight::of));
        let listed: u64 = listed.iter().sum();
        let is_read_whole = value.is_string() || position.in_alternative || schema["uniqueItems"] == true;
        let read = if is_read_whole { weight::of(value) } else { 0 };
        let properties = schema["properties"].as_object().map_or(0, |all| all.len() as u64);
        self.budget.charge_steps(3 + keywords / 4 + properties / 4 + (listed + read) / BYTES_PER_STEP)?;
        if let Value::String(text) = value {
            self.search(schema["pattern"].as_str(), text)?;
            // A format is parsed, and that of a regular expression is the slowest.
            self.budget.charge_steps(if schema["format"] == "regex" { 8 * read } else { 0 })?;
        }
        let errors = keywords.min(4) + listed / 64;
        let each = ERROR_BYTES + position.path_bytes + if position.in_alternative { read } else { 0 };
        self.error_bytes = self.error_bytes.saturating_add(errors.saturating_mul(each) + listed);
        Ok(())
    }

    fn field(&mut self, schema: &Value, name: &str, field: &Value, position: Position) -> Result<(), SchemaError> {
        self.budget.charge_steps(name.len() as u64 / BYTES_PER_STEP)?;
        let position = Position { path_bytes: position.path_bytes + 2 * name.len() as u64, ..position };
        for (pattern, part) in schema["patternProperties"].as_object().into_iter().flatten() {
            self.search(Some(pattern), name)?;
            self.visit(part, field, position)?;
        }
        self.visit(schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]), field, position)
    }

    fn search(&mut self, pattern: Option<&str>, text: &str) -> Result<(), SchemaError> {
        let Some(pattern) = pattern else { return Ok(()) };
        self.budget.charge_steps(pattern.len() as u64 / BYTES_PER_STEP)?;
        Ok(self.patterns.get(pattern).ok_or(OverBudget::Steps)?.charge(text, self.budget)?)
    }
}
