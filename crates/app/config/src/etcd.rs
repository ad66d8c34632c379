//! The `etcd` block in `server`.

use std::time::Duration;

use tarpan_hcl1::{Block, Error, SettingError};
use tarpan_store::EtcdSettings;

use crate::no_effect::Schema::Keys;
use crate::no_effect::Warnings;
use crate::value::{boolean, duration, path, set};

pub(crate) fn read(server: &mut Block, warnings: &mut Warnings) -> Result<Option<EtcdSettings>, Error> {
    let Some(location) = server.location("etcd") else { return Ok(None) };
    let mut block = server.block("etcd")?;
    let mut etcd = EtcdSettings {
        endpoints: block.list("endpoints", endpoint)?,
        ca_file: block.get("ca_file", path)?,
        username: block.text("username")?,
        ..EtcdSettings::default()
    };
    set(&mut etcd.prefix, block.text("prefix")?);
    set(&mut etcd.lease, block.get("lease", lease)?);
    set(&mut etcd.compact, block.get("compact", boolean)?);
    let (certificate, key) = (block.get("cert_file", path)?, block.get("key_file", path)?);
    let password = block.text("password")?;
    block.finish()?;

    let secure = etcd.endpoints.iter().filter(|endpoint| endpoint.starts_with("https://")).count();
    let rules = [
        (etcd.endpoints.is_empty(), "needs `endpoints`, such as [\"http://10.0.0.1:2379\"]"),
        (certificate.is_some() != key.is_some(), "needs both of `cert_file` and `key_file`, or neither"),
        (etcd.username.is_some() != password.is_some(), "needs both of `username` and `password`, or neither"),
        (
            secure > 0 && etcd.ca_file.is_none(),
            "needs `ca_file`, the authority that its https endpoints are checked with",
        ),
        (
            secure < etcd.endpoints.len() && (etcd.ca_file.is_some() || key.is_some()),
            "names TLS files, so each of its endpoints must begin with https://",
        ),
    ];
    if let Some((_, problem)) = rules.iter().find(|(is_broken, _)| *is_broken) {
        return Err(location.error(format!("`server.etcd` {problem}")));
    }
    warnings.no_effect(server, "with etcd, the first server to start leads", &[Keys("bootstrap_expect")])?;
    Ok(Some(EtcdSettings { identity: certificate.zip(key), password: password.unwrap_or_default(), ..etcd }))
}

fn endpoint(text: &str) -> Result<String, SettingError> {
    let address = text.trim().trim_end_matches('/');
    let rest = address.strip_prefix("http://").or(address.strip_prefix("https://"));
    match rest.filter(|rest| !rest.contains(['/', '@'])).and_then(|rest| rest.rsplit_once(':')) {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(address.to_owned()),
        _ => Err(SettingError::invalid(
            "must be addresses such as \"http://10.0.0.1:2379\", with http or https, a host and a port",
        )),
    }
}

fn lease(text: &str) -> Result<Duration, SettingError> {
    let length = duration(text)?;
    if length.subsec_nanos() == 0 && (1..=300).contains(&length.as_secs()) {
        Ok(length)
    } else {
        Err(SettingError::expected("whole seconds, from \"1s\" to \"5m\"", text))
    }
}
