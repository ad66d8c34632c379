//! OpenAPI schemas: filling in their defaults and checking values against them.
//!
//! Invariant: a schema reaches no file or address, and an error never quotes the value, which may be a secret. All that
//! it does is charged to a budget first.

mod cost;
mod depth;
mod error;
mod shape;

use jsonschema::{Draft, Validator, error::ValidationErrorKind};
use serde_json::{Map, Value};

pub use self::error::{InvalidValue, SchemaError, SchemaErrorKind};
use crate::budget::{Budget, OverBudget};

/// How deep defaults are filled in, which stops the recursion of a schema that refers to itself.
const MAX_DEPTH: usize = 32;
/// The validator can locate an error only by listing all errors.
const MAX_ERROR_BYTES: u64 = 256 << 20;
/// Filling in a default costs one step per this many bytes of its size.
const DEFAULT_BYTES_PER_STEP: u64 = 4;

pub struct Schema {
    source: Value,
    validator: Validator,
    patterns: shape::Patterns,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    Full,
    /// Required fields may be missing.
    Partial,
}

/// The one `type` that a part of `root` gives the value at a path, apart from `null`.
pub(crate) fn declared_type<'a>(root: &'a Value, schema: &'a Value, path: &[String]) -> Option<&'a str> {
    let field = path.iter().try_fold(resolve(root, schema)?, |parent, step| {
        let named = parent["properties"].get(step);
        resolve(root, named.or_else(|| parent.get("items")).or_else(|| parent.get("additionalProperties"))?)
    })?;
    match &field["type"] {
        Value::Array(both) if both.len() == 2 && both[1] == "null" => both[0].as_str(),
        single => single.as_str(),
    }
}

impl Schema {
    pub fn new(mut source: Value, budget: &mut Budget) -> Result<Self, SchemaError> {
        to_json_schema(&mut source, true);
        let patterns = shape::check(&source, budget)?;
        let mut plain = source.clone();
        shape::strip_identifiers(&mut plain);
        match jsonschema::options()
            .with_draft(Draft::Draft4)
            .with_pattern_options(shape::pattern_options())
            .build(&plain)
        {
            Ok(validator) => Ok(Self { source, validator, patterns }),
            Err(error) => {
                let pointer = error.instance_path().to_string();
                let is_type = pointer.ends_with("/type") && !pointer.ends_with("/properties/type");
                let kind = if is_type { SchemaErrorKind::UnknownType } else { SchemaErrorKind::Compile(error.into()) };
                Err(SchemaError { pointer, kind })
            }
        }
    }

    pub(crate) fn declared_type(&self, path: &[String]) -> Option<&str> {
        declared_type(&self.source, &self.source, path)
    }

    /// Defaults only set missing fields. After an error, only some have been filled.
    pub fn fill_defaults(&self, value: &mut Value, budget: &mut Budget) -> Result<(), SchemaError> {
        Ok(self.fill_from(&self.source, value, 0, budget)?)
    }

    fn fill_from(
        &self,
        schema: &Value,
        value: &mut Value,
        depth: usize,
        budget: &mut Budget,
    ) -> Result<(), OverBudget> {
        let schema = resolve_with_budget(&self.source, schema, budget)?;
        let Some(schema) = schema.filter(|_| depth < MAX_DEPTH) else { return Ok(()) };
        for part in schema["allOf"].as_array().into_iter().flatten() {
            self.fill_from(part, value, depth + 1, budget)?;
        }
        match value {
            Value::Object(fields) => {
                for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                    let resolved = resolve_with_budget(&self.source, property, budget)?;
                    let default = property.get("default").or_else(|| resolved?.get("default"));
                    if let Some(default) = default.filter(|_| !fields.contains_key(name)) {
                        budget.charge_steps(tarpan_model::weight::of(&(name, default)) / DEFAULT_BYTES_PER_STEP)?;
                        fields.insert(name.clone(), default.clone());
                    }
                }
                fields.iter_mut().try_for_each(|(name, field)| {
                    budget.charge_steps(name.len() as u64 / 128)?;
                    let own = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                    self.fill_from(own, field, depth + 1, budget)
                })
            }
            Value::Array(items) => {
                items.iter_mut().try_for_each(|item| self.fill_from(&schema["items"], item, depth + 1, budget))
            }
            _ => Ok(()),
        }
    }

    pub fn check(&self, value: &Value, strictness: Strictness, budget: &mut Budget) -> Result<(), SchemaError> {
        let mut estimate = cost::CostEstimate { root: &self.source, patterns: &self.patterns, budget, error_bytes: 0 };
        estimate.visit(&self.source, value, Default::default())?;
        if self.validator.is_valid(value) {
            return Ok(());
        }
        if estimate.error_bytes > MAX_ERROR_BYTES {
            return Err(SchemaErrorKind::MismatchTooLarge.into());
        }
        let counts = |kind: &ValidationErrorKind| strictness == Strictness::Full || kind.keyword() != "required";
        let Some(error) = self.validator.iter_errors(value).find(|error| counts(error.kind())) else { return Ok(()) };
        let pointer = error.instance_path().to_string();
        Err(match error.kind() {
            ValidationErrorKind::AdditionalProperties { unexpected } if !unexpected.is_empty() => SchemaError {
                pointer: format!("{pointer}/{}", unexpected[0].replace('~', "~0").replace('/', "~1")),
                kind: SchemaErrorKind::UnknownField,
            },
            _ => SchemaError { pointer, kind: SchemaErrorKind::Mismatch { masked: error.masked().to_string() } },
        })
    }
}

fn resolve<'a>(root: &'a Value, schema: &'a Value) -> Option<&'a Value> {
    resolve_with_budget(root, schema, &mut Budget::default()).ok()?
}

fn resolve_with_budget<'a>(
    root: &'a Value,
    mut schema: &'a Value,
    budget: &mut Budget,
) -> Result<Option<&'a Value>, OverBudget> {
    for _ in 0..MAX_DEPTH {
        let reference = schema["$ref"].as_str();
        budget.charge_steps(1 + reference.map_or(0, str::len) as u64 / 16)?;
        let Some(reference) = reference else { return Ok(schema.is_object().then_some(schema)) };
        let Some(target) = reference.strip_prefix('#').and_then(|pointer| root.pointer(pointer)) else { break };
        schema = target;
    }
    Ok(None)
}

/// Calls `visit` with each schema directly inside one, and whether it describes a value by itself.
fn for_each_subschema(schema: &mut Map<String, Value>, mut visit: impl FnMut(&mut Value, bool)) {
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("properties" | "patternProperties" | "definitions", Value::Object(all)) => {
                all.values_mut().for_each(|it| visit(it, true))
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(all)) => all.iter_mut().for_each(|it| visit(it, false)),
            ("items" | "additionalProperties", inner) => visit(inner, true),
            _ => {}
        }
    }
}

/// From OpenAPI to JSON Schema. An object that does not say otherwise is closed.
fn to_json_schema(schema: &mut Value, stands_alone: bool) {
    let Value::Object(fields) = schema else { return };
    let is_set = |name| fields.get(name) == Some(&Value::Bool(true));
    let (is_open, nullable) =
        (is_set("x-kubernetes-preserve-unknown-fields") || fields.contains_key("allOf"), is_set("nullable"));
    if stands_alone
        && !is_open
        && (fields.contains_key("properties") || fields.get("type").is_some_and(|it| it == "object"))
    {
        fields.entry("additionalProperties").or_insert(false.into());
    }
    if nullable && let Some(kind @ Value::String(_)) = fields.get_mut("type") {
        *kind = vec![kind.take(), "null".into()].into();
    }
    if fields.get("required").and_then(Value::as_array).is_some_and(Vec::is_empty) {
        fields.remove("required");
    }
    for_each_subschema(fields, |inner, alone| to_json_schema(inner, alone && stands_alone));
}

fn require(schema: &mut Map<String, Value>, names: &Value) {
    let Some(names) = names.as_array() else { return };
    if let Value::Array(required) = schema.entry("required").or_insert(Value::Array(Vec::new())) {
        let present: std::collections::HashSet<_> = required.iter().collect();
        required.extend(names.iter().filter(|name| !present.contains(name)).cloned().collect::<Vec<_>>());
    }
}

/// Does what `x-extend` asks for. The schema's own entries win.
pub fn extend(schema: &mut Value, parent: &Value) {
    let (Value::Object(own), Value::Object(parent)) = (schema, parent) else { return };
    for (keyword, inherited) in parent {
        match (keyword.as_str(), own.get_mut(keyword), inherited) {
            ("required", ..) => require(own, inherited),
            ("properties" | "patternProperties" | "definitions", Some(Value::Object(own)), Value::Object(all)) => {
                for (name, inner) in all {
                    own.entry(name).or_insert_with(|| inner.clone());
                }
            }
            (name, None, _)
                if name.starts_with("x-")
                    || ["properties", "patternProperties", "definitions", "title", "description"].contains(&name) =>
            {
                own.insert(keyword.clone(), inherited.clone());
            }
            _ => {}
        }
    }
}

/// Makes the fields of `x-required-for-helm` required.
pub fn for_rendering(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    if let Some(names) = fields.remove("x-required-for-helm") {
        require(fields, &names);
    }
    for_each_subschema(fields, |inner, _| for_rendering(inner));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compile(source: Value) -> Result<Schema, SchemaError> {
        Schema::new(source, &mut Budget::default())
    }

    fn check(schema: &Schema, value: &Value) -> Result<(), SchemaError> {
        schema.check(value, Strictness::Full, &mut Budget::default())
    }

    /// Each definition is what `link` makes of a reference to the next.
    fn chain(length: usize, link: impl Fn(Value) -> Value) -> Value {
        let next = |at: usize| json!({"$ref": format!("#/definitions/d{at}")});
        let mut all: Map<_, _> = (0..length).map(|at| (format!("d{at}"), link(next(at + 1)))).collect();
        all.insert(format!("d{length}"), json!({"type": "string"}));
        json!({"allOf": [next(0)], "definitions": all})
    }

    #[test]
    fn the_longest_chain_of_references_that_compiles_fits_the_stack() {
        let links: [fn(Value) -> Value; 3] = [
            |next| json!({"not": next}),
            |next| json!({"items": {"items": {"items": {"additionalProperties": next}}}}),
            |next| json!({"properties": {"a": next}}),
        ];
        for (link, longest) in links.into_iter().zip([145, 58, 97]) {
            let _ = check(&compile(chain(longest, link)).unwrap(), &json!(1));
            assert!(compile(chain(5000, link)).err().unwrap().to_string().contains("300 levels"));
        }
    }

    #[test]
    fn levels_add_up_along_one_path_and_around_cycles() {
        let to = |name: &str| json!({"$ref": format!("#/definitions/{name}")});
        // Each kind refers to a shared definition, which refers to what `shared` makes of all kinds.
        let kinds = |shared: fn(Map<String, Value>) -> Value| {
            let names = || (0..400).map(|at| format!("kind{at}"));
            let all: Map<_, _> = names().map(|name| (name.clone(), to(&name))).collect();
            let kind = json!({"properties": {"metadata": to("shared")}});
            let mut definitions: Map<_, _> = names().map(|name| (name, kind.clone())).collect();
            definitions.insert("shared".into(), shared(all.clone()));
            compile(json!({"properties": all, "definitions": definitions}))
        };
        let wide = kinds(|_| json!({"properties": {"owner": {"$ref": "#/definitions/shared"}}})).unwrap();
        check(&wide, &json!({"kind7": {"metadata": {"owner": {}}}})).unwrap();
        assert!(kinds(|all| json!({"properties": all})).err().unwrap().to_string().contains("300 levels"));
        for length in [160, 400] {
            let mut backwards = chain(length, |next| json!({"not": next}));
            // So the search reaches the end of the chain first.
            backwards["allOf"] = (0..length).rev().map(|at| to(&format!("d{at}"))).collect();
            assert!(compile(backwards).err().unwrap().to_string().contains("300 levels"));
        }
    }

    #[test]
    fn short_texts_are_charged_for_backtracking_only_if_they_need_it() {
        let names = |pattern: &str, name: &str, count: usize| {
            let keys: Map<_, _> = (0..count).map(|at| (format!("{name}{at}"), json!(1))).collect();
            let items = json!(Vec::from_iter(keys.keys()));
            [
                (json!({"items": {"pattern": pattern}}), items),
                (json!({"patternProperties": {pattern: {}}}), keys.into()),
            ]
            .map(|(source, value)| check(&compile(source).unwrap(), &value))
        };
        names("^(?!-)[a-z0-9-]+$", "web-", 20_000).into_iter().for_each(Result::unwrap);
        for outcome in names("^(?=(a|a(?!x))*b)a", &"a".repeat(20), 2000) {
            assert!(outcome.unwrap_err().to_string().contains("10000000 steps"));
        }
    }

    #[test]
    fn an_exponential_check_is_refused_before_it_starts() {
        let refusal = |source, value| check(&compile(source).unwrap(), &value).unwrap_err().to_string();
        let long = "a".repeat(500_000);
        for (source, value) in [
            (chain(60, |next| json!({"anyOf": [next, next]})), json!(1)),
            (json!({"pattern": "[a-z]{3000}[^a-z]"}), json!(long)),
            (json!({"patternProperties": {"(?=(a*)*b)a": {}}}), json!({long: 1})),
            (json!({"items": {"enum": Vec::from_iter((0..20_000).map(|at| [at]))}}), json!(vec![[0]; 20_000])),
        ] {
            assert!(refusal(source, value).contains("10000000 steps"));
        }
        assert!(refusal(json!({"allOf": [{"$ref": "#"}]}), json!(1)).contains("back to itself"));
    }

    #[test]
    fn ordinary_patterns_search_long_texts() {
        let patterns =
            json!({"properties": {"a": {"pattern": "^[A-Za-z0-9+/=]*$"}, "b": {"pattern": "^(?!x)\\w{1,63}$"}}});
        let schema = compile(patterns).unwrap();
        check(&schema, &json!({"a": "a".repeat(1 << 20), "b": "name"})).unwrap();
        assert_eq!(check(&schema, &json!({"b": "x"})).unwrap_err().pointer, "/b");
    }

    #[test]
    fn recursive_defaults_exhaust_the_budget() {
        let own = json!({"$ref": "#", "default": {}});
        let schema = compile(json!({"properties": {"a": own, "b": own}})).unwrap();
        assert!(
            schema.fill_defaults(&mut json!({}), &mut Budget::default()).unwrap_err().to_string().contains("steps")
        );
    }

    #[test]
    fn defaults_fill_gaps_and_objects_are_closed() {
        let schema = compile(json!({
            "definitions": {"port": {"properties": {"n": {"type": "integer", "default": 80}}}},
            "properties": {
                "a": {"default": 1},
                "b": {"type": "string", "nullable": true, "default": "x"},
                "ports": {"type": "array", "items": {"$ref": "#/definitions/port"}},
            },
        }))
        .unwrap();
        let mut value = json!({"b": null, "ports": [{}, {"n": 1}]});
        schema.fill_defaults(&mut value, &mut Budget::default()).unwrap();
        assert_eq!(value, json!({"a": 1, "b": null, "ports": [{"n": 80}, {"n": 1}]}));
        check(&schema, &value).unwrap();
        let message = |value| check(&schema, &value).unwrap_err().under("web").to_string();
        assert_eq!(message(json!({"ports": [{"m": 1}]})), "web.ports.0.m: the schema has no such field");
        assert!(!message(json!({"ports": "secret"})).contains("secret"));
    }

    #[test]
    fn a_reference_stays_inside_its_schema() {
        for reference in ["other.yaml", "#/nowhere", "#/properties/a"] {
            let refused = compile(json!({"properties": {"a": {"$ref": reference}}})).err().unwrap();
            assert_eq!(refused.pointer, "/properties/a/$ref");
        }
    }
}
