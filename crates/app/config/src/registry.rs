//! The `registry` blocks of a server.

use std::time::Duration;

use tarpan_discovery::registry::{CloudMapSettings, ConsulSettings, RegistrySettings, Target};
use tarpan_hcl1::{Block, Error, Item, SettingError};
use tarpan_model::id::Namespace;

use crate::address::host_and_port;
use crate::value::{boolean, choice, duration, path};

const RESYNC: Duration = Duration::from_secs(300);
const MIN_RESYNC: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Kind {
    CloudMap,
    Consul,
}

pub(crate) fn read(server: &mut Block) -> Result<Vec<RegistrySettings>, Error> {
    let mut all = Vec::<RegistrySettings>::new();
    for (label, block) in server.labelled("registry")? {
        let new = read_one(label, block)?;
        let clash = |why: String| Err(label.location.error(format!("`server.registry.{}` {why}", new.name)));
        if all.iter().any(|old| old.name == new.name) {
            return clash("is defined twice".into());
        }
        // Each would remove the other's entries as having no owner.
        if let Some(old) = all.iter().find(|old| is_same_target(&old.target, &new.target)) {
            return clash(format!("is the same registry as {:?}; list all its `environments` in one block", old.name));
        }
        all.push(new);
    }
    Ok(all)
}

fn is_same_target(one: &Target, other: &Target) -> bool {
    match (one, other) {
        (Target::Consul(a), Target::Consul(b)) => a.address == b.address,
        (Target::CloudMap(a), Target::CloudMap(b)) => {
            (&a.namespace, &a.region, &a.endpoint) == (&b.namespace, &b.region, &b.endpoint)
        }
        _ => false,
    }
}

fn read_one(label: &Item, mut block: Block) -> Result<RegistrySettings, Error> {
    let missing = |name: &str, what: &str| {
        label.location.error(format!("`server.registry.{}.{name}` is not set; it must be {what}", label.name))
    };
    let kind = block.get("type", choice(&[("cloudmap", Kind::CloudMap), ("consul", Kind::Consul)]))?;
    let target = match kind.ok_or_else(|| missing("type", "cloudmap or consul"))? {
        Kind::CloudMap => Target::CloudMap(CloudMapSettings {
            namespace: block.text("namespace")?.ok_or_else(|| missing("namespace", "a Cloud Map namespace"))?,
            region: block.text("region")?,
            endpoint: block.get("endpoint", |text| url(text, "https"))?,
            instance_metadata: block.get("instance_metadata", boolean)?.unwrap_or(false),
            address_records: block.get("address_records", boolean)?.unwrap_or(false),
        }),
        Kind::Consul => Target::Consul(read_consul(&mut block, missing("address", "Consul's URL"))?),
    };
    let environments = match block.location("environments") {
        Some(_) => block.list("environments", pattern)?,
        None => vec![Namespace::DEFAULT.to_owned()],
    };
    let resync = block.get("resync", |text| match duration(text)? {
        short if short < MIN_RESYNC => Err(SettingError::expected("at least 1s", text)),
        interval => Ok(interval),
    })?;
    let (agents, resync) = (block.get("agents", boolean)?.unwrap_or(false), resync.unwrap_or(RESYNC));
    block.finish()?;
    let settings = RegistrySettings { name: label.name.clone(), target, environments, agents, resync };
    if agents && !settings.serves(&Namespace::DEFAULT.into()) {
        let problem = format!("`server.registry.{}.agents` needs \"default\" among its `environments`", label.name);
        return Err(label.location.error(problem));
    }
    Ok(settings)
}

fn read_consul(block: &mut Block, no_address: Error) -> Result<ConsulSettings, Error> {
    let (token, ca_file) = (block.text("token")?, block.get("ca_file", path)?);
    let address = block.get("address", |text| match url(text, if ca_file.is_some() { "https" } else { "http" })? {
        plain if ca_file.is_some() && plain.starts_with("http:") => {
            Err(SettingError::invalid("must begin with https:// to use `ca_file`"))
        }
        address => Ok(address),
    })?;
    Ok(ConsulSettings { address: address.ok_or(no_address)?, token, ca_file })
}

fn url(text: &str, default_scheme: &str) -> Result<String, SettingError> {
    let (scheme, rest) = text.trim().trim_end_matches('/').split_once("://").unwrap_or((default_scheme, text.trim()));
    match ["http", "https"].contains(&scheme) && host_and_port(rest.split('/').next().unwrap_or_default()).is_ok() {
        true => Ok(format!("{scheme}://{rest}")),
        false => Err(SettingError::expected("an http or https URL", text)),
    }
}

fn pattern(text: &str) -> Result<String, SettingError> {
    match !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-*".contains(&byte)) {
        true => Ok(text.to_owned()),
        false => Err(SettingError::expected("names of environments, in which `*` stands for any text", text)),
    }
}
