//! The `dns` block.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tarpan_discovery::dns::{DnsSettings, STANDARD_PORT};
use tarpan_hcl1::{Block, Error, SettingError};
use tarpan_model::id::Namespace;
use tarpan_template::Interface;

use crate::address::{ips, is_link_local};
use crate::value::{boolean, port, text};

const DEFAULT_PORT: u16 = 4653;

/// Reads the block even if DNS is off, so that a mistake in it shows at once.
pub(crate) fn read(top: &mut Block, dev: bool, host_interfaces: &[Interface]) -> Result<Option<DnsSettings>, Error> {
    let bind =
        top.get("bind_addr", |text| ips(text, host_interfaces))?.unwrap_or_else(|| vec![Ipv4Addr::LOCALHOST.into()]);
    let mut dns = top.block("dns")?;
    let (enabled, given_port) = (dns.get("enabled", boolean)?, dns.get("port", port)?);
    let (addresses, port) = (each_address(&bind, host_interfaces), given_port.unwrap_or(DEFAULT_PORT));
    let recursors = dns.list("recursors", |text| match recursor(text)? {
        own if own.port() == port && addresses.contains(&own.ip()) => {
            Err(SettingError::invalid(format!("has {own}, which is this agent")))
        }
        other => Ok(other),
    })?;
    let public_environments = match dns.location("public_environments") {
        Some(_) => dns.list("public_environments", text)?,
        None if dev || top.block("acl")?.location("enabled").is_some() => vec!["*".into()],
        None => vec![Namespace::DEFAULT.into()],
    };
    let settings = DnsSettings {
        addresses,
        port,
        port_is_optional: enabled.is_none() && given_port.is_none(),
        domain: dns.get("domain", domain)?.unwrap_or_else(|| "tarpan".into()),
        recursors,
        public_environments,
    };
    dns.finish()?;
    Ok(enabled.unwrap_or(dev).then_some(settings))
}

/// A UDP socket on the wildcard address may reply from an address that was not queried, and resolvers drop that.
fn each_address(bind: &[IpAddr], host_interfaces: &[Interface]) -> Vec<IpAddr> {
    let mut all = Vec::new();
    for &ip in bind {
        let own = host_interfaces.iter().filter(|it| it.up && !is_link_local(it.address)).map(|it| it.address);
        match ip.is_unspecified() {
            true => all.extend(own.filter(|own| own.is_ipv4() || ip.is_ipv6())),
            false => all.push(ip),
        }
    }
    all.sort();
    all.dedup();
    all
}

fn recursor(text: &str) -> Result<SocketAddr, SettingError> {
    let address = text.trim().parse().or_else(|_| text.trim().parse().map(|ip| SocketAddr::new(ip, STANDARD_PORT)));
    address.map_err(|_| SettingError::expected("IP addresses, each with or without a port", text))
}

fn domain(text: &str) -> Result<String, SettingError> {
    let domain = text.trim().trim_matches('.').to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    // The rest of a name's 253 characters are for a tag, a service and an environment.
    match domain.len() <= 100 && domain.split('.').all(is_label) {
        true => Ok(domain),
        false => Err(SettingError::expected("a domain of up to 100 letters, digits, hyphens and dots", text)),
    }
}
