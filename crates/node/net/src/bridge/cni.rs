//! Joins a network namespace to the bridge, and removes it again, by running the standard CNI plugins.
//!
//! Invariant: `remove` undoes any part of `add`, and may be repeated.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tarpan_driver_api::{BridgeSettings, DriverError, Port};
use tarpan_host::tool;
use tokio::process::Command;

use super::iptables::{self, ADMIN_CHAIN, Listing};

pub const INTERFACE: &str = "eth0";
pub const PLUGINS: [&str; 5] = ["loopback", "bridge", "host-local", "firewall", "portmap"];

/// One namespace's place on the bridge. Stored, so that it is removed under the settings that it was added with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attachment {
    pub id: String,
    pub namespace: PathBuf,
    pub bridge: BridgeSettings,
    pub ports: Vec<Port>,
    /// What the bridge plugin answered, which the later ones need.
    pub result: Option<Value>,
    /// Its rules have been restored, so it may have one that the bridge plugin does not remove.
    #[serde(default)]
    pub has_own_masquerade: bool,
}

pub fn find(plugin: &str, dirs: &[PathBuf]) -> Option<PathBuf> {
    dirs.iter().map(|dir| dir.join(plugin)).find(|path| path.is_file())
}

/// The version in a plugin's banner. Debian's builds say `unknown`.
pub async fn version(plugin: &Path) -> Option<String> {
    let output = tool::run(Command::new(plugin).env_remove("CNI_COMMAND"), b"").await.ok()?;
    Some(String::from_utf8_lossy(&output.stderr).lines().next()?.split_whitespace().last()?.to_owned())
}

impl Attachment {
    fn config(&self, plugin: &str) -> Value {
        let mut config = match plugin {
            "bridge" => json!({
                "bridge": self.bridge.name,
                "ipMasq": true,
                "isGateway": true,
                "forceAddress": true,
                "hairpinMode": self.bridge.hairpin,
                // Shared by every agent of the host that uses this bridge, and emptied by a reboot.
                "ipam": {
                    "type": "host-local",
                    "dataDir": "/var/run/cni",
                    "ranges": [[{"subnet": self.bridge.subnet}]],
                    "routes": [{"dst": "0.0.0.0/0"}],
                },
            }),
            "firewall" => {
                json!({"backend": "iptables", "iptablesAdminChainName": ADMIN_CHAIN, "prevResult": self.result})
            }
            "portmap" => {
                let mappings = self.ports.iter().flat_map(|port| {
                    let host_ip = (!port.host_ip.is_unspecified()).then_some(port.host_ip);
                    let inside = port.to.unwrap_or(port.host_port);
                    ["tcp", "udp"].map(|protocol| {
                        json!({
                            "hostIP": host_ip,
                            "hostPort": port.host_port,
                            "containerPort": inside,
                            "protocol": protocol,
                        })
                    })
                });
                let mappings: Vec<_> = mappings.collect();
                json!({"snat": true, "runtimeConfig": {"portMappings": mappings}, "prevResult": self.result})
            }
            _ => json!({}),
        };
        (config["cniVersion"], config["name"], config["type"]) =
            ("0.4.0".into(), self.bridge.name.as_str().into(), plugin.into());
        config
    }

    async fn call(&self, verb: &str, plugin: &str, namespace: &Path) -> Result<Value, DriverError> {
        let what = format!("run the CNI plugin {plugin} ({verb})");
        let dirs = &self.bridge.cni_path;
        let program =
            find(plugin, dirs).ok_or_else(|| DriverError::cannot(&what, format!("it is in none of {dirs:?}")))?;
        let mut command = Command::new(program);
        command
            .env("CNI_COMMAND", verb)
            .env("CNI_CONTAINERID", &self.id)
            .env("CNI_NETNS", namespace)
            .env("CNI_IFNAME", INTERFACE);
        command.env("CNI_PATH", std::env::join_paths(dirs).map_err(|error| DriverError::cannot(&what, error))?);
        let output = tool::run(&mut command, self.config(plugin).to_string().as_bytes()).await;
        let output = output.map_err(|error| DriverError::cannot(&what, error))?;
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        match output.status.success() {
            true => Ok(answer),
            false => Err(DriverError::cannot(
                what,
                answer["msg"].as_str().unwrap_or(&String::from_utf8_lossy(&output.stderr)).trim(),
            )),
        }
    }

    /// The namespace's address and its gateway.
    pub fn addresses(&self) -> Option<(IpAddr, IpAddr)> {
        let first = &self.result.as_ref()?["ips"][0];
        first["address"].as_str()?.split('/').next()?.parse().ok().zip(first["gateway"].as_str()?.parse().ok())
    }

    /// Adds, deletes or checks the rule that lets other machines reach the mapped ports where forwarding is closed,
    /// as Docker leaves it.
    async fn inbound_rule(&self, action: &str) -> Result<(), DriverError> {
        let Some((ip, _)) = self.addresses() else { return Ok(()) };
        let Self { id, bridge: BridgeSettings { name, .. }, .. } = self;
        let rule = format!("-o {name} -d {ip} -m conntrack --ctstate DNAT -m comment --comment {id} -j ACCEPT");
        iptables::run(&format!("{action} {ADMIN_CHAIN} {rule}")).await.map(drop)
    }

    /// The same for the rule that stands in for the bridge plugin's, which that makes only with a new interface.
    async fn masquerade_rule(&self, action: &str) -> Result<(), DriverError> {
        let Some((ip, _)) = self.addresses() else { return Ok(()) };
        let Self { id, bridge: BridgeSettings { subnet, .. }, .. } = self;
        let rule = format!("-s {ip} ! -d {subnet} -m addrtype ! --dst-type MULTICAST -m comment --comment {id}");
        iptables::run(&format!("-t nat {action} POSTROUTING {rule} -j MASQUERADE")).await.map(drop)
    }

    pub fn lacks_rules(&self, rules: &Listing) -> bool {
        let Some((ip, _)) = self.addresses().filter(|(ip, _)| ip.is_ipv4()) else { return false };
        // The plugin maps nothing from an address of the other family.
        let is_mapped = self.ports.iter().any(|port| port.host_ip.is_ipv4() || port.host_ip.is_unspecified());
        let has_ports = !is_mapped || rules.maps_ports(&self.id, ip) && rules.admits(ip);
        !(rules.masquerades(ip) && rules.forwards(ip) && has_ports)
    }

    /// Adds the rules that are missing. Store the attachment with `has_own_masquerade` set before.
    pub async fn restore_rules(&self, rules: &Listing) -> Result<(), DriverError> {
        let Some((ip, _)) = self.addresses() else { return Ok(()) };
        if !rules.masquerades(ip) {
            self.masquerade_rule("-A").await?;
        }
        // The plugins add no rule twice.
        self.call("ADD", "firewall", &self.namespace).await?;
        if !self.ports.is_empty() {
            self.call("ADD", "portmap", &self.namespace).await?;
            if !rules.admits(ip) {
                self.inbound_rule("-A").await?;
            }
        }
        Ok(())
    }

    pub async fn add_loopback(&self) -> Result<(), DriverError> {
        self.call("ADD", "loopback", &self.namespace).await.map(drop)
    }

    /// Joins the namespace to the bridge. Store the attachment before going on with [`Self::add_rules`].
    pub async fn add_interface(&mut self) -> Result<(), DriverError> {
        self.result = Some(self.call("ADD", "bridge", &self.namespace).await?);
        Ok(())
    }

    pub async fn add_rules(&self) -> Result<(), DriverError> {
        self.call("ADD", "firewall", &self.namespace).await?;
        if !self.ports.is_empty() {
            self.call("ADD", "portmap", &self.namespace).await?;
            self.inbound_rule("-A").await?;
        }
        Ok(())
    }

    pub async fn remap(&mut self, ports: Vec<Port>) -> Result<(), DriverError> {
        self.call("DEL", "portmap", &self.namespace).await?;
        self.ports = ports;
        self.call("ADD", "portmap", &self.namespace).await.map(drop)
    }

    /// Store the attachment before going on with [`Self::remove_interface`], which frees the address for others.
    pub async fn remove_rules(&mut self) -> Result<(), DriverError> {
        if self.result.is_none() {
            return Ok(());
        }
        if !self.ports.is_empty() {
            if self.inbound_rule("-C").await.is_ok() {
                self.inbound_rule("-D").await?;
            }
            self.call("DEL", "portmap", &self.namespace).await?;
        }
        if self.has_own_masquerade && self.masquerade_rule("-C").await.is_ok() {
            self.masquerade_rule("-D").await?;
        }
        self.call("DEL", "firewall", &self.namespace).await?;
        self.result = None;
        Ok(())
    }

    pub async fn remove_interface(&self) -> Result<(), DriverError> {
        let namespace = if super::namespace::exists(&self.namespace) { &self.namespace } else { Path::new("") };
        match self.call("DEL", "bridge", namespace).await {
            Ok(_) => Ok(()),
            // If its rules were flushed, the plugin fails over them after it has removed the interface. Without an
            // interface it does not look for them.
            Err(_) => self.call("DEL", "bridge", namespace).await.map(drop),
        }
    }
}
