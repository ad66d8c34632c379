//! Merges the layers of a module's values, and checks the result.

use std::fmt;

use serde_json::{Map, Value};

use crate::{
    Bundle, Component, Owner,
    budget::Budget,
    document::Location,
    schema::{InvalidValue, SchemaError, Strictness},
    values::{self, Overlay, ValueTooLarge, empty},
};

/// The layer that an invalid value comes from.
#[derive(Debug)]
pub enum ValueOrigin {
    StoredConfig,
    File(Location),
}

impl fmt::Display for ValueOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StoredConfig => f.write_str("the stored configuration"),
            Self::File(location) => location.fmt(f),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ValuesError {
    #[error("{origin}: {key} must be {expected}")]
    WrongType { origin: ValueOrigin, key: String, expected: &'static str },
    #[error("{origin}")]
    Invalid { origin: ValueOrigin, source: InvalidValue },
    #[error("{}: {invalid} (see {folder}/openapi/config-values.yaml)", ValueOrigin::StoredConfig)]
    InvalidConfig { folder: String, invalid: InvalidValue },
    #[error("{folder}")]
    TooLarge { folder: String, source: ValueTooLarge },
    #[error("{folder}/openapi/values.yaml")]
    NotRenderable { folder: String, source: InvalidValue },
    #[error("{key} must be true or false")]
    PatchedFlag { key: String },
    #[error("{key} must stay an object")]
    PatchedRoot { key: String },
    #[error(transparent)]
    PatchedValue(InvalidValue),
}

impl Bundle {
    /// `{key: values}` of one component. For the global one, also the flags that its hooks have set.
    pub fn values(&self, component: &Component, config: &Value, overlay: &Overlay) -> Value {
        // `check` refuses a configuration whose defaults cannot all be filled in.
        self.values_with_budget(component, config, overlay, &mut Budget::default()).0
    }

    fn values_with_budget(
        &self,
        component: &Component,
        config: &Value,
        overlay: &Overlay,
        budget: &mut Budget,
    ) -> (Value, Result<(), SchemaError>) {
        let mut own = empty();
        let layers = [&self.defaults.value, &component.defaults.value, config].map(|layer| &layer[&component.key]);
        layers.into_iter().filter(|layer| !layer.is_null()).for_each(|layer| values::merge(&mut own, layer));
        let filled = component
            .config_schema
            .iter()
            .chain(&component.values_schema)
            .try_for_each(|it| it.fill_defaults(&mut own, budget));
        let mut values = Value::Object(Map::from_iter([(component.key.clone(), own)]));
        overlay.apply_to(&mut values);
        (values, filled)
    }

    /// Whether a module is enabled by its flag, before its `enabled` script runs. `global` holds the global component's
    /// values.
    pub fn flag(&self, component: &Component, config: &Value, global: &Value) -> bool {
        let key = component.flag_key();
        [config, global, &self.defaults.value].into_iter().find_map(|source| source[&key].as_bool()).unwrap_or(false)
    }

    /// The values of a module before any hook has run, as its templates would see them.
    pub fn values_without_hooks(&self, component: &Component, config: &Value) -> Value {
        let mut values = self.values(&self.global, config, &Overlay::default());
        let enabled = self.modules.iter().filter(|component| self.flag(component, config, &Value::Null));
        let kinds = enabled.clone().flat_map(|component| &component.kinds);
        let extra =
            Self::discovery_values(enabled.map(|component| component.owner.label()), &Self::api_versions(kinds));
        values::merge(&mut values, &extra);
        values::merge(&mut values, &self.values(component, config, &Overlay::default()));
        values
    }

    /// What Tarpan itself adds to the global values.
    pub fn discovery_values<'a>(enabled: impl Iterator<Item = &'a str>, api_versions: &[String]) -> Value {
        let enabled: Vec<_> = enabled.collect();
        serde_json::json!({"global": {"enabledModules": enabled, "discovery": {"apiVersions": api_versions}}})
    }

    /// `group/version/Kind` of each.
    pub fn api_versions<'a>(kinds: impl Iterator<Item = &'a tarpan_model::custom::ResourceKind>) -> Vec<String> {
        kinds
            .flat_map(|it| it.versions.keys().map(move |version| format!("{}/{}", it.api_version(version), it.kind)))
            .collect()
    }

    /// Checks the files' values together with a stored configuration.
    pub fn check(&self, config: &Value) -> Result<(), ValuesError> {
        let budget = &mut Budget::default();
        for component in self.components() {
            let is_module = component.owner != Owner::Global;
            for (file, layer) in [
                (Some(&self.defaults), &self.defaults.value),
                (Some(&component.defaults), &component.defaults.value),
                (None, config),
            ] {
                let invalid = |key: &str, expected| {
                    let origin = file
                        .map_or(ValueOrigin::StoredConfig, |file| ValueOrigin::File(file.locate(&format!("/{key}"))));
                    Err(ValuesError::WrongType { origin, key: key.into(), expected })
                };
                if !matches!(layer[&component.key], Value::Null | Value::Object(_)) {
                    return invalid(&component.key, "a mapping");
                }
                if is_module && !matches!(layer[&component.flag_key()], Value::Null | Value::Bool(_)) {
                    return invalid(&component.flag_key(), "true or false");
                }
            }
            // A disabled module need not be fully configured yet.
            let is_on = !is_module || self.flag(component, config, &Value::Null);
            let strictness = if is_on { Strictness::Full } else { Strictness::Partial };
            component.check_config(config, strictness, budget)?;
            let (values, filled) = self.values_with_budget(component, config, &Overlay::default(), budget);
            filled.map_err(|error| self.attribute_error(component, config, error))?;
            values::check_size("the values", &values)
                .map_err(|source| ValuesError::TooLarge { folder: component.folder.clone(), source })?;
            if let Some(schema) = &component.values_schema {
                schema
                    .check(&values[&component.key], strictness, budget)
                    .map_err(|error| self.attribute_error(component, config, error))?;
            }
        }
        Ok(())
    }

    /// Attributes the error to the topmost layer that sets the invalid value.
    fn attribute_error(&self, component: &Component, config: &Value, error: SchemaError) -> ValuesError {
        let pointer = format!("/{}{}", component.key, error.pointer);
        let origin = match [&component.defaults, &self.defaults]
            .into_iter()
            .find(|file| file.value.pointer(&pointer).is_some())
        {
            _ if config.pointer(&pointer).is_some() => ValueOrigin::StoredConfig,
            Some(file) => ValueOrigin::File(file.locate(&pointer)),
            None => ValueOrigin::File(Location { file: format!("{}/openapi/values.yaml", component.folder), line: 1 }),
        };
        ValuesError::Invalid { origin, source: error.under(&component.key) }
    }
}

impl Component {
    pub fn check_config(&self, config: &Value, strictness: Strictness, budget: &mut Budget) -> Result<(), ValuesError> {
        let Some(schema) = &self.config_schema else { return Ok(()) };
        let mut own = Some(config[&self.key].clone()).filter(|own| !own.is_null()).unwrap_or_else(empty);
        schema.fill_defaults(&mut own, budget).and_then(|()| schema.check(&own, strictness, budget)).map_err(|error| {
            ValuesError::InvalidConfig { folder: self.folder.clone(), invalid: error.under(&self.key) }
        })
    }

    /// Checks the result of [`Bundle::values`] once a hook has patched it.
    pub fn check_values(&self, values: &Value) -> Result<(), ValuesError> {
        for (key, value) in values.as_object().into_iter().flatten().filter(|(key, _)| **key != self.key) {
            value.as_bool().ok_or_else(|| ValuesError::PatchedFlag { key: key.clone() })?;
        }
        let own = values.get(&self.key).filter(|own| own.is_object());
        let own = own.ok_or_else(|| ValuesError::PatchedRoot { key: self.key.clone() })?;
        let checked = self
            .values_schema
            .as_ref()
            .map_or(Ok(()), |schema| schema.check(own, Strictness::Full, &mut Budget::default()));
        checked.map_err(|error| ValuesError::PatchedValue(error.under(&self.key)))
    }

    pub fn check_for_rendering(&self, values: &Value) -> Result<(), ValuesError> {
        let Some(schema) = &self.render_schema else { return Ok(()) };
        let checked = schema.check(&values[&self.key], Strictness::Full, &mut Budget::default());
        checked
            .map_err(|error| ValuesError::NotRenderable { folder: self.folder.clone(), source: error.under(&self.key) })
    }
}
