//! The `hosts` and `resolv.conf` of a task that has a root of its own.

use std::collections::BTreeMap;

use tarpan_host::resolv_conf;

use crate::{AllocNetwork, Dns};

/// Contents by name in `/etc`, of those files that must differ from the host's.
pub fn etc_files(
    network: Option<&AllocNetwork>,
    dns: Option<&Dns>,
    extra_hosts: &[String],
) -> BTreeMap<&'static str, String> {
    let mut files = BTreeMap::new();
    if network.is_some() || dns.is_some() {
        let dns = dns.or_else(|| network?.dns.as_ref()).cloned().unwrap_or_default();
        files.insert("resolv.conf", resolv_conf(dns, network.is_some()));
    }
    if let Some(network) = network {
        let mut hosts = format!(
            "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n{} {}\n",
            network.ip, network.hostname
        );
        for (name, address) in extra_hosts.iter().filter_map(|entry| entry.split_once(':')) {
            let address = if address == "host-gateway" { network.gateway.to_string() } else { address.to_owned() };
            hosts += &format!("{address} {name}\n");
        }
        files.insert("hosts", hosts);
    }
    files
}
