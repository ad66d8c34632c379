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

pub const INTERFACE: &str = "eth0";
pub const PLUGINS: [&str; 5] = ["loopback", "bridge", "host-local", "firewall", "portmap"];
/// The firewall plugin makes this chain, and leaves its rules to us.
const ADMIN_CHAIN: &str = "TARPAN-ADMIN";

/// One namespace's place on the bridge. Stored, so that it is removed under the settings that it was added with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attachment {
    pub id: String,
    pub namespace: PathBuf,
    pub bridge: BridgeSettings,
    pub ports: Vec<Port>,
    /// What the bridge plugin answered, which the later ones need.
    pub result: Option<Value>,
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
        let mut command = Command::new("iptables");
        command.args(["-w", action, ADMIN_CHAIN, "-o", &self.bridge.name, "-d", &ip.to_string()]);
        command.args(["-m", "conntrack", "--ctstate", "DNAT", "-m", "comment", "--comment", &self.id, "-j", "ACCEPT"]);
        match tool::run(&mut command, b"").await {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => {
                Err(DriverError::cannot("change the firewall", String::from_utf8_lossy(&output.stderr).trim()))
            }
            Err(error) => Err(DriverError::cannot("run iptables", error)),
        }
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
        self.call("DEL", "firewall", &self.namespace).await?;
        self.result = None;
        Ok(())
    }

    pub async fn remove_interface(&self) -> Result<(), DriverError> {
        let namespace = if super::namespace::exists(&self.namespace) { &self.namespace } else { Path::new("") };
        self.call("DEL", "bridge", namespace).await.map(drop)
    }
}
