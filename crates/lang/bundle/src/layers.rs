//! Lays the sources of a module's values over each other, and checks the result.

use serde_json::{Map, Value};

use crate::{
    Bundle, Owner, Part,
    budget::Budget,
    schema::{Strictness, Violation},
    values::{self, Overlay, empty},
};

const STORED: &str = "the stored configuration";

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
    pub fn check(&self, config: &Value) -> Result<(), String> {
        let budget = &mut Budget::default();
        for part in self.parts() {
            let is_module = part.owner != Owner::Global;
            for (file, layer) in [
                (Some(&self.defaults), &self.defaults.value),
                (Some(&part.defaults), &part.defaults.value),
                (None, config),
            ] {
                let wrong = |key: &str, what: &str| match file {
                    Some(file) => Err(file.complain(&format!("/{key}"), format_args!("{key} must be {what}"))),
                    None => Err(format!("{STORED}: {key} must be {what}")),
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
            filled.map_err(|wrong| self.blame(part, config, &wrong))?;
            values::check_size(&format!("{}: the values", part.folder), &values)?;
            if let Some(schema) = &part.values_schema {
                schema
                    .check(&values[&part.key], strictness, budget)
                    .map_err(|wrong| self.blame(part, config, &wrong))?;
            }
        }
        Ok(())
    }

    /// Names the strongest layer that has a say at the place that is wrong.
    fn blame(&self, part: &Part, config: &Value, wrong: &Violation) -> String {
        let (pointer, message) = (format!("/{}{}", part.key, wrong.pointer), wrong.under(&part.key));
        if config.pointer(&pointer).is_some() {
            return format!("{STORED}: {message}");
        }
        match [&part.defaults, &self.defaults].into_iter().find(|file| file.value.pointer(&pointer).is_some()) {
            Some(file) => file.complain(&pointer, message),
            None => format!("{}/openapi/values.yaml:1: {message}", part.folder),
        }
    }
}

impl Part {
    pub fn check_config(&self, config: &Value, strictness: Strictness, budget: &mut Budget) -> Result<(), String> {
        let Some(schema) = &self.config_schema else { return Ok(()) };
        let mut own = Some(config[&self.key].clone()).filter(|own| !own.is_null()).unwrap_or_else(empty);
        schema.fill(&mut own, budget).and_then(|()| schema.check(&own, strictness, budget)).map_err(|wrong| {
            format!("{STORED}: {} (see {}/openapi/config-values.yaml)", wrong.under(&self.key), self.folder)
        })
    }

    /// Checks the result of [`Bundle::values`] once a hook has patched it.
    pub fn check_values(&self, values: &Value) -> Result<(), String> {
        for (key, value) in values.as_object().into_iter().flatten().filter(|(key, _)| **key != self.key) {
            value.as_bool().ok_or_else(|| format!("{key} must be true or false"))?;
        }
        let own = values.get(&self.key).filter(|own| own.is_object());
        let own = own.ok_or_else(|| format!("{} must stay an object", self.key))?;
        let checked = self
            .values_schema
            .as_ref()
            .map_or(Ok(()), |schema| schema.check(own, Strictness::Whole, &mut Budget::default()));
        checked.map_err(|wrong| wrong.under(&self.key))
    }

    pub fn check_for_rendering(&self, values: &Value) -> Result<(), String> {
        let Some(schema) = &self.render_schema else { return Ok(()) };
        let checked = schema.check(&values[&self.key], Strictness::Whole, &mut Budget::default());
        checked.map_err(|wrong| format!("{}/openapi/values.yaml: {}", self.folder, wrong.under(&self.key)))
    }
}
