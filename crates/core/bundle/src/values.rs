//! Merging values, and the patches by which hooks change them.

use std::collections::{BTreeMap, BTreeSet};

use json_patch::{PatchErrorKind, PatchOperation};
use serde_json::{Map, Value};

use crate::{
    budget::{Budget, OverBudget},
    document::{self, DocumentError, pointer_segments},
};

/// The size of one module's values, or of the stored configuration, as JSON.
const MAX_BYTES: usize = 1 << 20;
/// Well below the depth that the JSON parser can read back.
const MAX_DEPTH: usize = 48;
const MAX_OPERATIONS: usize = 10_000;

#[derive(Debug, thiserror::Error)]
#[error("{what} may have {} KiB and {MAX_DEPTH} levels", MAX_BYTES >> 10)]
pub struct ValueTooLarge {
    pub what: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error("{file}: `replace` is not allowed; use `add`")]
    Replace { file: String },
    #[error("{file}: {path:?} is not among this hook's own values")]
    ForeignPath { file: String, path: String },
    #[error("a patch may have {MAX_OPERATIONS} operations")]
    TooManyOperations,
    #[error("{what} may have {MAX_DEPTH} levels")]
    TooDeep { what: &'static str },
    #[error("{path}")]
    Operation { path: String, source: PatchErrorKind },
    #[error(transparent)]
    TooLarge(#[from] ValueTooLarge),
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
}

pub fn empty() -> Value {
    Value::Object(Map::new())
}

pub fn check_size(what: &'static str, value: &Value) -> Result<(), ValueTooLarge> {
    fn is_deeper(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(_) | Value::Object(_) if levels == 0 => true,
            Value::Array(items) => items.iter().any(|item| is_deeper(item, levels - 1)),
            Value::Object(fields) => fields.values().any(|field| is_deeper(field, levels - 1)),
            _ => false,
        }
    }
    if is_deeper(value, MAX_DEPTH) || value.to_string().len() > MAX_BYTES {
        return Err(ValueTooLarge { what });
    }
    Ok(())
}

/// Applies a JSON patch. No step of it can make the value much larger or deeper than [`check_size`] allows.
pub fn apply_patch<'a>(
    what: &'static str,
    value: &mut Value,
    operations: &'a [PatchOperation],
    is_skipped: impl Fn(&'a PatchOperation, &Value) -> bool,
    budget: &mut Budget,
) -> Result<(), PatchError> {
    if operations.len() > MAX_OPERATIONS {
        return Err(PatchError::TooManyOperations);
    }
    for operation in operations {
        let path = operation.path();
        if path.count() > MAX_DEPTH {
            return Err(PatchError::TooDeep { what });
        }
        if is_skipped(operation, value) {
            continue;
        }
        json_patch::patch(value, std::slice::from_ref(operation))
            .map_err(|error| PatchError::Operation { path: path.to_string(), source: error.kind })?;
        if matches!(operation, PatchOperation::Copy(_) | PatchOperation::Move(_)) {
            check_size(what, value)?;
            budget.charge_value(value)?;
        }
    }
    Ok(check_size(what, value)?)
}

/// Objects merge; anything else, arrays and null included, replaces.
pub fn merge(below: &mut Value, above: &Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            above.iter().for_each(|(name, value)| merge(below.entry(name).or_insert(Value::Null), value));
        }
        (below, above) => *below = above.clone(),
    }
}

/// What a hook wrote to one of its two patch files.
#[derive(Debug, Default)]
pub struct Patch(Vec<PatchOperation>);

impl Patch {
    /// `owns` says which keys at the top the hook may change.
    pub fn read(name: &str, bytes: &[u8], owns: impl Fn(&str) -> bool) -> Result<Self, PatchError> {
        let read = |written: &Value| {
            if written["op"] == "replace" {
                return Err(PatchError::Replace { file: name.into() });
            }
            for path in [&written["path"], &written["from"]].into_iter().filter_map(Value::as_str) {
                if !pointer_segments(path).first().is_some_and(|key| owns(key)) {
                    return Err(PatchError::ForeignPath { file: name.into(), path: path.into() });
                }
            }
            Ok(document::decode_item(name, written)?)
        };
        document::computed_stream(name, bytes)?.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removing what is absent is no error.
    pub fn apply(&self, values: &mut Value) -> Result<(), PatchError> {
        let removes_nothing = |operation: &PatchOperation, values: &Value| {
            matches!(operation, PatchOperation::Remove(_)) && values.pointer(operation.path().as_str()).is_none()
        };
        apply_patch("values", values, &self.0, removes_nothing, &mut Budget::default())
    }

    fn changed_paths(&self) -> impl Iterator<Item = Vec<String>> {
        let paths = self.0.iter().flat_map(|operation| match operation {
            PatchOperation::Test(_) => vec![],
            PatchOperation::Move(moved) => vec![moved.from.as_str(), moved.path.as_str()],
            other => vec![other.path().as_str()],
        });
        paths.map(pointer_segments)
    }
}

/// The top layer of values: what hooks have set or removed, by path. It is kept in memory only.
///
/// It holds results rather than operations, and an array whole, so that every append is kept and none is repeated.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Overlay(BTreeMap<Vec<String>, Option<Value>>);

impl Overlay {
    /// `values` are those that the hook saw, with this overlay in them.
    pub fn with_patch(&self, patch: &Patch, mut values: Value) -> Result<Self, PatchError> {
        patch.apply(&mut values)?;
        let (mut entries, mut done) = (self.0.clone(), BTreeSet::new());
        for mut path in patch.changed_paths() {
            let (mut result, mut length) = (Some(&values), 0);
            while let (Some(Value::Object(fields)), Some(segment)) = (result, path.get(length)) {
                (result, length) = (fields.get(segment), length + 1);
            }
            path.truncate(length);
            if !done.insert(path.clone()) {
                continue;
            }
            let beneath =
                entries.range(path.clone()..).map(|(other, _)| other).take_while(|other| other.starts_with(&path));
            beneath.cloned().collect::<Vec<_>>().iter().for_each(|other| drop(entries.remove(other)));
            entries.insert(path, result.cloned());
        }
        Ok(Self(entries))
    }

    pub fn weight(&self) -> u64 {
        tarpan_model::weight::of(&self.0)
    }

    pub fn apply_to(&self, values: &mut Value) {
        for (path, result) in &self.0 {
            let Some((last, parents)) = path.split_last() else { continue };
            let parent = parents.iter().try_fold(&mut *values, |parent, segment| match result {
                Some(_) => Some(parent.as_object_mut()?.entry(segment).or_insert_with(empty)),
                None => parent.get_mut(segment),
            });
            match (parent.and_then(Value::as_object_mut), result) {
                (Some(parent), Some(value)) => drop(parent.insert(last.clone(), value.clone())),
                (Some(parent), None) => drop(parent.shift_remove(last)),
                (None, _) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patch(text: &str) -> Result<Patch, PatchError> {
        Patch::read("patch", text.as_bytes(), |key| key == "web")
    }

    #[test]
    fn every_append_is_kept_and_patches_outlive_a_change_below_them() {
        let over = |overlay: &Overlay, mut values| {
            overlay.apply_to(&mut values);
            values
        };
        let mut overlay = Overlay::default();
        for text in [
            r#"{"op":"add","path":"/web/list/-","value":1} {"op":"add","path":"/web/list/-","value":2}"#,
            r#"[{"op":"add","path":"/web/list/-","value":3}, {"op":"add","path":"/web/inner/a","value":1}]"#,
            r#"{"op":"add","path":"/web/inner","value":{"b":2}} {"op":"remove","path":"/web/gone"}"#,
        ] {
            overlay = overlay
                .with_patch(&patch(text).unwrap(), over(&overlay, json!({"web": {"list": [0], "inner": {}}})))
                .unwrap();
        }
        let result = over(&overlay, json!({"web": {"gone": 1, "new": 1}}));
        assert_eq!(result, json!({"web": {"list": [0, 1, 2, 3], "inner": {"b": 2}, "new": 1}}));
    }

    #[test]
    fn a_patch_cannot_nest_double_or_copy_without_end() {
        let refusal = |operations: Vec<Value>| {
            let mut values = json!({"web": {"a": ["x".repeat(300_000)]}});
            patch(&Value::from(operations).to_string()).unwrap().apply(&mut values).unwrap_err().to_string()
        };
        let deep = (0..100).fold(json!({}), |inner, _| json!({"a": inner}));
        let nest =
            |at: usize| json!({"op": "add", "path": format!("/web{}", "/a".repeat(1 + 100 * at)), "value": deep});
        assert!(refusal((0..190).map(nest).collect()).contains("48 levels"));
        let copy = |to| json!({"op": "copy", "from": "/web/a", "path": to});
        assert!(refusal(vec![copy("/web/a/-"); 60]).contains("1024 KiB"));
        assert!(refusal(vec![copy("/web/b"); 10_001]).contains("10000 operations"));
    }

    #[test]
    fn a_patch_whose_value_would_change_is_refused() {
        for text in [r#"{"op":"add","path":"/web/a","value":1234e56}"#, "op: add\npath: /web/a\nvalue: no"] {
            assert!(patch(text).unwrap_err().to_string().contains("put it in quotes"), "{text}");
        }
    }

    #[test]
    fn a_hook_may_write_any_fraction_that_it_computes() {
        for (text, number) in [("0.50", 0.5), ("2.000000", 2.0), ("0.25000000000000000001", 0.25)] {
            let mut values = json!({"web": {}});
            patch(&format!(r#"{{"op":"add","path":"/web/a","value":{text}}}"#)).unwrap().apply(&mut values).unwrap();
            assert_eq!(values["web"]["a"], number);
        }
    }

    #[test]
    fn a_patch_stays_under_its_own_key() {
        for text in [
            r#"{"op":"replace","path":"/web/a","value":1}"#,
            r#"{"op":"add","path":"/webEnabled","value":1}"#,
            r#"{"op":"add","path":"","value":1}"#,
            r#"{"op":"move","from":"/global/a","path":"/web/a"}"#,
        ] {
            assert!(patch(text).is_err(), "{text}");
        }
    }
}
