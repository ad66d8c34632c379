//! Lays the sources of a module's values over each other, and checks the result.

use std::fmt;

use serde_json::{Map, Value};

use crate::{
    Bundle, Owner, Part,
    budget::Budget,
    document::Location,
    schema::{InvalidValue, Strictness, Violation},
    values::{self, Overlay, ValueTooLarge, empty},
};

/// The layer that a wrong value comes from.
#[derive(Debug)]
pub enum Origin {
    StoredConfig,
    File(Location),
}

impl fmt::Display for Origin {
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
    WrongType { origin: Origin, key: String, expected: &'static str },
    #[error("{origin}")]
    Invalid { origin: Origin, source: InvalidValue },
    #[error("{}: {invalid} (see {folder}/openapi/config-values.yaml)", Origin::StoredConfig)]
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
    /// `{key: values}` of one part. For the global one, also the flags that its hooks have set.
    pub fn values(&self, part: &Part, config: &Value, overlay: &Overlay) -> Value {
        // `check` refuses a configuration whose defaults cannot all be filled in.
        self.values_within(part, config, overlay, &mut Budget::default()).0
    }

    fn values_within(
        &self,
        part: &Part,
        config: &Value,
        overlay: &Overlay,
        budget: &mut Budget,
    ) -> (Value, Result<(), Violation>) {
        let mut own = empty();
        let layers = [&self.defaults.value, &part.defaults.value, config].map(|layer| &layer[&part.key]);
        layers.into_iter().filter(|layer| !layer.is_null()).for_each(|layer| values::merge(&mut own, layer));
        let filled = part.config_schema.iter().chain(&part.values_schema).try_for_each(|it| it.fill(&mut own, budget));
        let mut values = Value::Object(Map::from_iter([(part.key.clone(), own)]));
        overlay.lay_over(&mut values);
        (values, filled)
    }

    /// Whether a module is switched on, before its `enabled` script has a say. `global` are the global part's values.
    pub fn flag(&self, part: &Part, config: &Value, global: &Value) -> bool {
        let key = part.flag_key();
        [config, global, &self.defaults.value].into_iter().find_map(|source| source[&key].as_bool()).unwrap_or(false)
    }

    /// The values of a module before any hook has run, as its templates would see them.
    pub fn values_without_hooks(&self, part: &Part, config: &Value) -> Value {
        let mut values = self.values(&self.global, config, &Overlay::default());
        let enabled = self.modules.iter().filter(|part| self.flag(part, config, &Value::Null));
        let kinds = enabled.clone().flat_map(|part| &part.kinds);
        let extra = Self::discovered(enabled.map(|part| part.owner.label()), &Self::api_versions(kinds));
        values::merge(&mut values, &extra);
        values::merge(&mut values, &self.values(part, config, &Overlay::default()));
        values
    }

    /// What Tarpan itself adds to the global values.
    pub fn discovered<'a>(enabled: impl Iterator<Item = &'a str>, api_versions: &[String]) -> Value {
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
        for part in self.parts() {
            let is_module = part.owner != Owner::Global;
            for (file, layer) in [
                (Some(&self.defaults), &self.defaults.value),
                (Some(&part.defaults), &part.defaults.value),
                (None, config),
            ] {
                let wrong = |key: &str, expected| {
                    let origin =
                        file.map_or(Origin::StoredConfig, |file| Origin::File(file.locate(&format!("/{key}"))));
                    Err(ValuesError::WrongType { origin, key: key.into(), expected })
                };
                if !matches!(layer[&part.key], Value::Null | Value::Object(_)) {
                    return wrong(&part.key, "a mapping");
                }
                if is_module && !matches!(layer[&part.flag_key()], Value::Null | Value::Bool(_)) {
                    return wrong(&part.flag_key(), "true or false");
                }
            }
            // A module that is off need not be fully configured yet.
            let is_on = !is_module || self.flag(part, config, &Value::Null);
            let strictness = if is_on { Strictness::Whole } else { Strictness::Partial };
            part.check_config(config, strictness, budget)?;
            let (values, filled) = self.values_within(part, config, &Overlay::default(), budget);
            filled.map_err(|error| self.blame(part, config, error))?;
            values::check_size("the values", &values)
                .map_err(|source| ValuesError::TooLarge { folder: part.folder.clone(), source })?;
            if let Some(schema) = &part.values_schema {
                schema
                    .check(&values[&part.key], strictness, budget)
                    .map_err(|error| self.blame(part, config, error))?;
            }
        }
        Ok(())
    }

    /// Names the strongest layer that has a say at the place that is wrong.
    fn blame(&self, part: &Part, config: &Value, error: Violation) -> ValuesError {
        let pointer = format!("/{}{}", part.key, error.pointer);
        let origin =
            match [&part.defaults, &self.defaults].into_iter().find(|file| file.value.pointer(&pointer).is_some()) {
                _ if config.pointer(&pointer).is_some() => Origin::StoredConfig,
                Some(file) => Origin::File(file.locate(&pointer)),
                None => Origin::File(Location { file: format!("{}/openapi/values.yaml", part.folder), line: 1 }),
            };
        ValuesError::Invalid { origin, source: error.under(&part.key) }
    }
}

impl Part {
    pub fn check_config(&self, config: &Value, strictness: Strictness, budget: &mut Budget) -> Result<(), ValuesError> {
        let Some(schema) = &self.config_schema else { return Ok(()) };
        let mut own = Some(config[&self.key].clone()).filter(|own| !own.is_null()).unwrap_or_else(empty);
        schema.fill(&mut own, budget).and_then(|()| schema.check(&own, strictness, budget)).map_err(|error| {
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
            .map_or(Ok(()), |schema| schema.check(own, Strictness::Whole, &mut Budget::default()));
        checked.map_err(|error| ValuesError::PatchedValue(error.under(&self.key)))
    }

    pub fn check_for_rendering(&self, values: &Value) -> Result<(), ValuesError> {
        let Some(schema) = &self.render_schema else { return Ok(()) };
        let checked = schema.check(&values[&self.key], Strictness::Whole, &mut Budget::default());
        checked
            .map_err(|error| ValuesError::NotRenderable { folder: self.folder.clone(), source: error.under(&self.key) })
    }
}
