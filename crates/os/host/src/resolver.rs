//! The host's DNS resolver settings, and a `resolv.conf` that falls back on them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The second file has the upstream servers where the first names systemd's resolver, on loopback.
const HOST_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dns {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}

/// The servers, search domains and options that the host's own programs use.
pub fn host_resolver() -> Dns {
    let file = std::fs::read_to_string(HOST_FILES[0]).unwrap_or_default();
    Dns { servers: values(&file, "nameserver"), searches: values(&file, "search"), options: values(&file, "options") }
}

/// Whether the host names no server that can be reached from another network namespace.
pub fn is_resolver_on_loopback_only() -> bool {
    host_files().iter().all(|file| servers(file, true).is_empty())
}

/// The text of a `resolv.conf`. With `own_loopback`, the reader cannot reach a server on the host's loopback.
pub fn resolv_conf(dns: Dns, own_loopback: bool) -> String {
    render(dns, &host_files(), own_loopback)
}

fn host_files() -> [String; 2] {
    HOST_FILES.map(|path| std::fs::read_to_string(path).unwrap_or_default())
}

fn servers(file: &str, own_loopback: bool) -> Vec<String> {
    let is_local = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    let mut servers = values(file, "nameserver");
    servers.retain(|server| server.parse().is_ok_and(|ip| !(own_loopback && is_local(ip))));
    servers
}

fn values(file: &str, key: &str) -> Vec<String> {
    let lines = file.lines().map(str::split_whitespace).filter_map(|mut words| (words.next()? == key).then_some(words));
    lines.flatten().map(str::to_owned).collect()
}

/// What `dns` leaves empty comes from the first of the host's files that has a reachable server, or else the first.
fn render(dns: Dns, host_files: &[String; 2], own_loopback: bool) -> String {
    let servers = |file: &str| servers(file, own_loopback);
    let host = host_files.iter().find(|file| !servers(file).is_empty()).unwrap_or(&host_files[0]);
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
        assert_eq!(render(Dns::default(), &host, true), "nameserver 192.0.2.1\nsearch lan\n");
        let dns = Dns { searches: vec!["a".into(), "b".into()], ..Dns::default() };
        assert_eq!(render(dns, &host, false), "nameserver 127.0.0.53\nsearch a b\noptions edns0\n");
    }

    #[test]
    fn a_host_without_a_reachable_server_still_gives_its_domains_and_options() {
        let host = ["nameserver 0.0.0.0\nsearch lan\noptions ndots:2\n".to_owned(), String::new()];
        assert_eq!(render(Dns::default(), &host, true), "search lan\noptions ndots:2\n");
    }
}
