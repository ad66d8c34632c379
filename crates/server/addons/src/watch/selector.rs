//! Selects the objects of a watch. An object must match all of its selectors.

use serde::Deserialize;
use serde_json::{Value, json};
use tarpan_model::{Labels, environment::Environment};

use super::ObjectSource;

#[derive(Debug, Default)]
pub struct Selection {
    pub names: Option<Names>,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
    pub namespace: NamespaceSelector,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Names {
    match_names: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<LabelExpression>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct LabelExpression {
    key: String,
    operator: LabelOperator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, Deserialize)]
enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct FieldSelector {
    match_expressions: Vec<FieldExpression>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct FieldExpression {
    field: String,
    operator: FieldOperator,
    value: String,
}

#[derive(Debug, PartialEq, Deserialize)]
enum FieldOperator {
    #[serde(alias = "=", alias = "==")]
    Equals,
    #[serde(alias = "!=")]
    NotEquals,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NamespaceSelector {
    name_selector: Option<Names>,
    label_selector: LabelSelector,
}

impl Selection {
    /// A watch never leaves its environment, so this selector can only disable it there.
    pub fn covers(&self, environment: &Environment) -> bool {
        let NamespaceSelector { name_selector, label_selector } = &self.namespace;
        admits(name_selector, &environment.name) && label_selector.admits(&json!(environment.meta))
    }

    pub fn admits(&self, source: &ObjectSource, object: &Value) -> bool {
        let (name, labels) = source.name_and_labels();
        let name = object.pointer(name).and_then(Value::as_str).unwrap_or_default();
        let holds = |FieldExpression { field, operator, value }: &FieldExpression| {
            let found = match field.split('.').try_fold(object, |parent, segment| parent.get(segment)) {
                None if field == "metadata.name" => name.to_owned(),
                None | Some(Value::Null) => String::new(),
                Some(Value::String(text)) => text.clone(),
                Some(other) => other.to_string(),
            };
            (found == *value) == (*operator == FieldOperator::Equals)
        };
        admits(&self.names, name)
            && self.labels.admits(object.pointer(labels).unwrap_or(&Value::Null))
            && self.fields.match_expressions.iter().all(holds)
    }
}

fn admits(names: &Option<Names>, name: &str) -> bool {
    names.as_ref().is_none_or(|names| names.match_names.iter().any(|wanted| wanted == name))
}

impl LabelSelector {
    fn admits(&self, labels: &Value) -> bool {
        let holds = |LabelExpression { key, operator, values }: &LabelExpression| {
            let is_among = values.iter().any(|value| labels[key] == *value);
            match operator {
                LabelOperator::In => is_among,
                LabelOperator::NotIn => !is_among,
                LabelOperator::Exists => labels.get(key).is_some(),
                LabelOperator::DoesNotExist => labels.get(key).is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels[key] == *value) && self.match_expressions.iter().all(holds)
    }
}
