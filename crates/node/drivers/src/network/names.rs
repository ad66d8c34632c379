//! The `hosts` and `resolv.conf` of a task that has a root of its own.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::{AllocNetwork, Dns};

/// The second has the real servers where the first names systemd's resolver, on loopback.
const HOST_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];

/// Contents by name in `/etc`, of those files that must differ from the host's.
pub fn files(
    network: Option<&AllocNetwork>,
    dns: Option<&Dns>,
    extra_hosts: &[String],
) -> BTreeMap<&'static str, String> {
    let mut files = BTreeMap::new();
    if network.is_some() || dns.is_some() {
        let dns = dns.or_else(|| network?.dns.as_ref()).cloned().unwrap_or_default();
        let host = HOST_FILES.map(|path| std::fs::read_to_string(path).unwrap_or_default());
        files.insert("resolv.conf", resolv_conf(dns, &host, network.is_some()));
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

/// The servers, search domains and options that the host's own programs use.
pub fn host_resolver() -> Dns {
    let file = std::fs::read_to_string(HOST_FILES[0]).unwrap_or_default();
    Dns { servers: values(&file, "nameserver"), searches: values(&file, "search"), options: values(&file, "options") }
}

fn values(file: &str, key: &str) -> Vec<String> {
    let lines = file.lines().map(str::split_whitespace).filter_map(|mut words| (words.next()? == key).then_some(words));
    lines.flatten().map(str::to_owned).collect()
}

/// What `dns` leaves empty comes from the first of the host's files that has a server within reach.
fn resolv_conf(dns: Dns, host_files: &[String], own_loopback: bool) -> String {
    let servers = |file: &str| {
        let mut servers = values(file, "nameserver");
        servers.retain(|server| server.parse::<IpAddr>().is_ok_and(|ip| !(own_loopback && ip.is_loopback())));
        servers
    };
    let host = host_files.iter().find(|file| !servers(file).is_empty()).map_or("", String::as_str);
    let or_host = |own: Vec<String>, host| if own.is_empty() { host } else { own };
    let mut text: String =
        or_host(dns.servers, servers(host)).iter().map(|server| format!("nameserver {server}\n")).collect();
    for (key, own) in [("search", dns.searches), ("options", dns.options)] {
        let words = or_host(own, values(host, key));
        if !words.is_empty() {
            text += &format!("{key} {}\n", words.join(" "));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_on_the_hosts_loopback_is_of_no_use_in_a_namespace() {
        let host = [
            "nameserver 127.0.0.53\noptions edns0\n".to_owned(),
            "# real\nnameserver 192.0.2.1\nsearch lan\n".to_owned(),
        ];
        assert_eq!(resolv_conf(Dns::default(), &host, true), "nameserver 192.0.2.1\nsearch lan\n");
        let dns = Dns { searches: vec!["a".into(), "b".into()], ..Dns::default() };
        assert_eq!(resolv_conf(dns, &host, false), "nameserver 127.0.0.53\nsearch a b\noptions edns0\n");
    }
}
