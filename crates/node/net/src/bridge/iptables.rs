//! Runs `iptables`, and tells from its listing which of a network's rules are in place.

use std::net::IpAddr;

use tarpan_driver_api::DriverError;
use tarpan_host::tool;
use tokio::process::Command;

/// The firewall plugin makes this chain, and leaves its rules to us.
pub const ADMIN_CHAIN: &str = "TARPAN-ADMIN";

/// Returns what it has printed.
pub async fn run(arguments: &str) -> Result<String, DriverError> {
    match tool::run(Command::new("iptables").arg("-w").args(arguments.split(' ')), b"").await {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => Err(DriverError::cannot("change the firewall", String::from_utf8_lossy(&output.stderr).trim())),
        Err(error) => Err(DriverError::cannot("run iptables", error)),
    }
}

/// The rules of the tables `nat` and `filter`, one to a line.
pub struct Listing(String);

impl Listing {
    pub async fn read() -> Result<Self, DriverError> {
        Ok(Self(run("-t nat -S").await? + &run("-t filter -S").await?))
    }

    fn has(&self, chain: &str, text: &str) -> bool {
        let start = format!("-A {chain}");
        self.0.lines().any(|rule| rule.strip_prefix(&start).is_some_and(|rest| rest.contains(text)))
    }

    /// What it sends to other networks leaves with the host's address.
    pub fn masquerades(&self, ip: IpAddr) -> bool {
        self.has("POSTROUTING ", &format!("-s {ip}/"))
    }

    pub fn forwards(&self, ip: IpAddr) -> bool {
        self.has("FORWARD ", "-j CNI-FORWARD") && self.has("CNI-FORWARD ", &format!("-s {ip}/"))
    }

    pub fn maps_ports(&self, id: &str, ip: IpAddr) -> bool {
        ["PREROUTING ", "OUTPUT "].iter().all(|chain| self.has(chain, "-j CNI-HOSTPORT-DNAT"))
            && self.has("CNI-HOSTPORT-DNAT ", id)
            && self.has("CNI-DN-", &format!("--to-destination {ip}:"))
    }

    /// Other machines reach its mapped ports.
    pub fn admits(&self, ip: IpAddr) -> bool {
        self.has(ADMIN_CHAIN, &format!("-d {ip}/"))
    }
}
