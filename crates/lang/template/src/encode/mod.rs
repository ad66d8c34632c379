//! Values as JSON, YAML and TOML, laid out as Go's libraries do, so that output matches Nomad's.
//!
//! Callers must have charged each value to the size budget.

pub(crate) mod json;
pub(crate) mod toml;
pub(crate) mod yaml;

use crate::value::Value;

/// The members of a map or record.
fn members(value: &Value) -> Option<Vec<(String, Value)>> {
    match value {
        Value::Map(map) => Some(map.snapshot().into_iter().collect()),
        Value::Record(record) if record.encoded.is_none() => {
            Some(record.fields.iter().map(|(name, item)| ((*name).to_owned(), item.clone())).collect())
        }
        _ => None,
    }
}
