//! `client.options`: lists of what is allowed, and the older spellings of the drivers' settings.

use tarpan_driver_spec::{DriverKind, Runtime};
use tarpan_hcl1::{Block, Error, SettingError};
use tarpan_node::NodeConfig;

use super::plugin;
use crate::no_effect::{Schema::Keys, Warnings};
use crate::value::commas;

/// An option, its runtime, and its path in that runtime's `plugin` block.
const DRIVER_OPTIONS: &[(&str, Runtime, &str)] = &[
    ("driver.raw_exec.enable", Runtime::Host, "enabled"),
    ("driver.raw_exec.no_cgroups", Runtime::Host, "no_cgroups"),
    ("docker.endpoint", Runtime::Docker, "endpoint"),
    ("docker.auth.config", Runtime::Docker, "auth.config"),
    ("docker.auth.helper", Runtime::Docker, "auth.helper"),
    ("docker.caps.allowlist", Runtime::Docker, "allow_caps"),
    ("docker.caps.whitelist", Runtime::Docker, "allow_caps"),
    ("docker.privileged.enabled", Runtime::Docker, "allow_privileged"),
    ("docker.volumes.enabled", Runtime::Docker, "volumes.enabled"),
    ("docker.volumes.selinuxlabel", Runtime::Docker, "volumes.selinuxlabel"),
    ("docker.tls.ca", Runtime::Docker, "tls.ca"),
    ("docker.tls.cert", Runtime::Docker, "tls.cert"),
    ("docker.tls.key", Runtime::Docker, "tls.key"),
    ("docker.cleanup.container", Runtime::Docker, "gc.container"),
    ("docker.cleanup.image", Runtime::Docker, "gc.image"),
    ("docker.cleanup.image.delay", Runtime::Docker, "gc.image_delay"),
    ("docker.nvidia_runtime", Runtime::Docker, "nvidia_runtime"),
];

pub(super) fn read(mut options: Block, node: &mut NodeConfig, warnings: &mut Warnings) -> Result<(), Error> {
    let mut list = |names: &[&'static str]| -> Result<Option<Vec<String>>, Error> {
        let mut found = None;
        for name in names {
            found = found.or(options.text(name)?);
        }
        Ok(found.map(|text| commas(&text).map(String::from).collect()))
    };
    let names = |list: &[String], driver: &DriverKind| list.iter().any(|name| name == driver.name());
    if let Some(allowed) = list(&["driver.allowlist", "driver.whitelist"])? {
        node.drivers.retain(|driver| names(&allowed, driver));
    }
    if let Some(denied) = list(&["driver.denylist", "driver.blacklist"])? {
        node.drivers.retain(|driver| !names(&denied, driver));
    }
    if let Some(checked) = list(&["user.checked_drivers"])? {
        node.user_checked_drivers = DriverKind::ALL.into_iter().filter(|driver| names(&checked, driver)).collect();
    }
    crate::value::set(&mut node.env_denylist, list(&["env.denylist", "env.blacklist"])?);
    crate::value::set(&mut node.user_denylist, list(&["user.denylist", "user.blacklist"])?);
    for name in ["driver.allowlist", "driver.whitelist", "driver.denylist", "driver.blacklist", "user.checked_drivers"]
    {
        options.all(name, |text| commas(text).try_for_each(not_a_misspelt_driver))?;
    }

    for &(option, runtime, path) in DRIVER_OPTIONS {
        if let (Some(text), Some(location)) = (options.text(option)?, options.location(option)) {
            let value = if path == "allow_caps" { commas(&text).collect() } else { serde_json::Value::from(text) };
            let (key, value) = match path.split_once('.') {
                Some((block, key)) => (block, serde_json::json!([{ key: value }])),
                None => (path, value),
            };
            plugin::apply(&mut node.plugins, runtime, &[(key.to_owned(), value)], |_| location, warnings)?;
        }
    }

    let probes = "fingerprint.allowlist fingerprint.whitelist fingerprint.denylist fingerprint.blacklist
        fingerprint.network.disallow_link_local";
    warnings.no_effect(&mut options, "a node asks its cloud only if `client.cloud` names it", &[Keys(probes)])?;
    // Nomad takes any name here, since outside drivers read them. So only a near miss is known to be a mistake.
    for item in options.rest() {
        if let Some(meant) = options.nearest_name(&item.name) {
            return Err(options.error(item, &format!("is not a known option; did you mean `{meant}`?")));
        }
        warnings.0.push(options.error(item, "has no effect: it is not a known option"));
    }
    Ok(())
}

/// A list may name drivers that only Nomad has. But a misspelt name in a denylist would leave its driver on.
fn not_a_misspelt_driver(name: &str) -> Result<(), SettingError> {
    match plugin::misspelt_driver(name) {
        Some(meant) => Err(SettingError::invalid(format!("names the driver {name:?}; did you mean `{meant}`?"))),
        None => Ok(()),
    }
}
