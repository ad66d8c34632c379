//! Makes a sandbox's `resolv.conf` the one that its programs use, however the host is set up.

pub const RESOLV_CONF: &str = "/etc/resolv.conf";
pub const NSSWITCH: &str = "/etc/nsswitch.conf";

/// The host's `nsswitch.conf`, with host names looked up only in the sandbox's own files and by DNS. A source such as
/// systemd's `resolve` asks a service of the host, which knows nothing of the sandbox's `resolv.conf`.
pub fn nsswitch_with_own_resolver(of_host: &str) -> String {
    let is_for_hosts = |line: &&str| line.split_once(':').is_some_and(|(database, _)| database.trim() == "hosts");
    let (hosts, others): (Vec<_>, Vec<_>) = of_host.lines().partition(is_for_hosts);
    // It answers for the machine's own name, which such a host may not have in its `hosts`.
    let own_name = if hosts.iter().any(|line| line.contains("myhostname")) { " myhostname" } else { "" };
    format!("{}\nhosts: files dns{own_name}\n", others.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sources_of_host_names_change() {
        let fedora =
            "passwd: files sss\nhosts:  files myhostname mdns4_minimal [NOTFOUND=return] resolve dns\nrpc: files\n";
        assert_eq!(nsswitch_with_own_resolver(fedora), "passwd: files sss\nrpc: files\nhosts: files dns myhostname\n");
        let arch = "# hosts: x\n hosts : mymachines resolve [!UNAVAIL=return] files dns";
        assert_eq!(nsswitch_with_own_resolver(arch), "# hosts: x\nhosts: files dns\n");
    }
}
