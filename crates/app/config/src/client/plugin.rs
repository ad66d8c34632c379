//! The `plugin` blocks. Their settings belong to the drivers; this adds the file and line to what those say of them.

use serde_json::Value as Json;
use tarpan_driver_spec::{ConfigError, DriverKind, Plugins, Runtime};
use tarpan_hcl1::{Block, Error, Item, Location, Value};

use crate::no_effect::{Schema::Keys, Warnings};

pub(super) fn read(top: &mut Block, plugins: &mut Plugins, warnings: &mut Warnings) -> Result<(), Error> {
    let before = plugins.clone();
    let mut seen = Vec::new();
    for (label, mut plugin) in top.labelled("plugin")? {
        let config = plugin.block("config")?.rest();
        warnings.no_effect(&mut plugin, "the drivers are built in", &[Keys("args")])?;
        plugin.finish()?;
        let Some(runtime) = Runtime::of_plugin(&label.name) else {
            if let Some(meant) = misspelt_driver(&label.name) {
                return Err(label
                    .location
                    .error(format!("there is no plugin {:?}; did you mean `{meant}`?", label.name)));
            }
            warnings.0.push(
                label
                    .location
                    .error(format!("`plugin.{}` has no effect: the drivers are docker, exec and raw_exec", label.name)),
            );
            continue;
        };
        // As in Nomad, a later block for one plugin replaces an earlier one whole.
        if seen.contains(&runtime) {
            warnings.0.push(
                label
                    .location
                    .error(format!("this `plugin.{}` block replaces the earlier one, which has no effect", label.name)),
            );
            plugins.reset(runtime, &before);
        }
        seen.push(runtime);
        let entries: Vec<_> = config.iter().map(|item| (item.name.clone(), json(&item.value))).collect();
        apply(plugins, runtime, &entries, |path| location_of(&config, path).unwrap_or(&label.location), warnings)?;
    }
    Ok(())
}

/// `location` finds a setting by its dotted path.
pub(super) fn apply<'a>(
    plugins: &mut Plugins,
    runtime: Runtime,
    entries: &[(String, Json)],
    location: impl Fn(&str) -> &'a Location,
    warnings: &mut Warnings,
) -> Result<(), Error> {
    let plugin = runtime.plugin_name();
    let about =
        |path: &str, message: &dyn std::fmt::Display| location(path).error(format!("plugin `{plugin}`: {message}"));
    let noted =
        plugins.apply(runtime, entries.iter().map(|(key, value)| (key, value))).map_err(|errors| {
            match errors.0.first() {
                Some(
                    ConfigError::Unknown { key, .. }
                    | ConfigError::Missing { key }
                    | ConfigError::Invalid { key, .. }
                    | ConfigError::Unsupported { key, .. },
                ) => about(key, &errors),
                None => about("", &errors),
            }
        })?;
    warnings.0.extend(noted.iter().map(|warning| about(warning.split(' ').next().unwrap_or_default(), warning)));
    Ok(())
}

pub(super) fn misspelt_driver(name: &str) -> Option<&'static str> {
    // `exec2` is a driver of Nomad's, and no slip.
    tarpan_text::nearest(name, DriverKind::ALL.map(DriverKind::name)).filter(|meant| *meant != name && name != "exec2")
}

fn location_of<'a>(items: &[&'a Item], path: &str) -> Option<&'a Location> {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    let item = items.iter().rfind(|item| item.name == name)?;
    item.value.items().and_then(|inner| location_of(&inner, rest)).or(Some(&item.location))
}

/// In the shape that job files give the drivers: a block is a list of objects.
fn json(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => Json::from(*flag),
        Value::Number(text) | Value::String(text) => Json::from(text.as_str()),
        Value::List(values) => match value.items() {
            Some(items) if !items.is_empty() => object(items),
            _ => values.iter().map(json).collect(),
        },
        Value::Object(items) => object(items),
    }
}

fn object<'a>(items: impl IntoIterator<Item = &'a Item>) -> Json {
    Json::Array(vec![items.into_iter().map(|item| (item.name.clone(), json(&item.value))).collect()])
}
