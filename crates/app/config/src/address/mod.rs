//! The addresses that an agent binds and advertises.

mod interfaces;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

use tarpan_hcl1::{Block, Error, SettingError};
use tarpan_template::{Interface, sockaddr};

use crate::no_effect::{Schema::Keys, Warnings};
use crate::value::{port, set};
pub(crate) use interfaces::{interfaces, is_link_local};

const HTTP_PORT: u16 = 4646;
pub(crate) const RPC_PORT: u16 = 4647;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Never empty.
    pub ips: Vec<IpAddr>,
    /// 0 is any free port.
    pub port: u16,
    advertised_host: String,
    advertised_port: Option<u16>,
}

impl Endpoint {
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.ips.iter().map(|&ip| SocketAddr::new(ip, self.port))
    }

    /// The `host:port` that is advertised to other agents.
    pub fn advertised(&self) -> String {
        join(&self.advertised_host, self.advertised_port.unwrap_or(self.port))
    }

    pub fn is_loopback(&self) -> bool {
        self.ips.iter().all(IpAddr::is_loopback)
    }
}

/// Reads `bind_addr`, `addresses`, `ports` and `advertise`, and gives the endpoints of the API and of the link.
pub(crate) fn read(
    top: &mut Block,
    host_interfaces: &[Interface],
    warnings: &mut Warnings,
) -> Result<[Endpoint; 2], Error> {
    let bind =
        top.get("bind_addr", |text| ips(text, host_interfaces))?.unwrap_or_else(|| vec![Ipv4Addr::LOCALHOST.into()]);
    let (mut addresses, mut ports, mut advertise) =
        (top.block("addresses")?, top.block("ports")?, top.block("advertise")?);
    let mut endpoint = |name, default_port| {
        let ips = addresses.get(name, |text| ips(text, host_interfaces))?.unwrap_or_else(|| bind.clone());
        let advertised_host = match ips.first() {
            Some(ip) if !ip.is_unspecified() => ip.to_string(),
            _ => sockaddr::expand("{{ GetPrivateIP }}", host_interfaces)
                .or_else(|_| sockaddr::expand("{{ GetPublicIP }}", host_interfaces))
                .unwrap_or_else(|_| Ipv4Addr::LOCALHOST.to_string()),
        };
        let mut endpoint = Endpoint { ips, port: default_port, advertised_host, advertised_port: None };
        set(&mut endpoint.port, ports.get(name, port)?);
        if let Some(given) = advertise.get(name, |text| host_and_port(&expand(text, host_interfaces)?))? {
            (endpoint.advertised_host, endpoint.advertised_port) = given;
        }
        Ok(endpoint)
    };
    let endpoints = [endpoint("http", HTTP_PORT)?, endpoint("rpc", RPC_PORT)?];
    for mut block in [addresses, ports, advertise] {
        warnings.no_effect(&mut block, "there is no gossip between servers", &[Keys("serf")])?;
        block.finish()?;
    }
    Ok(endpoints)
}

pub(crate) fn expand(text: &str, host_interfaces: &[Interface]) -> Result<String, SettingError> {
    sockaddr::expand(text, host_interfaces)
        .map_err(|error| SettingError::failed("has a template that does not work", error))
}

/// The addresses in a space-separated list.
pub(crate) fn ips(text: &str, host_interfaces: &[Interface]) -> Result<Vec<IpAddr>, SettingError> {
    let resolve = |word: &str| match host_and_port(word)? {
        (_, Some(_)) => Err(SettingError::invalid("takes no port; ports go in the `ports` block")),
        (host, None) => {
            let found = (host.as_str(), 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip());
            found
                .min_by_key(IpAddr::is_ipv6)
                .ok_or_else(|| SettingError::expected("an IP address or a name that resolves", word))
        }
    };
    let mut ips = Vec::new();
    for word in expand(text, host_interfaces)?.split_whitespace() {
        ips.extend(Some(resolve(word)?).filter(|ip| !ips.contains(ip)));
    }
    if ips.is_empty() { Err(SettingError::invalid("must be an IP address")) } else { Ok(ips) }
}

/// Reads `host`, `host:port`, `::1` or `[::1]:port`.
pub(crate) fn host_and_port(text: &str) -> Result<(String, Option<u16>), SettingError> {
    let bare = |host: &str| host.trim_start_matches('[').trim_end_matches(']').to_owned();
    let (host, port) = match text.rsplit_once(':') {
        Some((host, number)) if bare(text).parse::<IpAddr>().is_err() => (bare(host), Some(number.parse())),
        _ => (bare(text), None),
    };
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match port.transpose() {
        Ok(port) if is_name || host.parse::<IpAddr>().is_ok() => Ok((host, port)),
        _ => Err(SettingError::expected("a host or host:port", text)),
    }
}

pub(crate) fn join(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
