//! The network and the ports that a group asks for.

use serde::{Deserialize, Serialize};

words!(NetworkMode { Host = "host", Bridge = "bridge", None = "none" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Network {
    pub mode: NetworkMode,
    pub hostname: String,
    #[serde(rename = "DNS")]
    pub dns: Option<Dns>,
    pub reserved_ports: Vec<Port>,
    pub dynamic_ports: Vec<Port>,
}

impl Network {
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.reserved_ports.iter().chain(&self.dynamic_ports)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Port {
    pub label: String,
    /// The port on the host; 0 for a dynamic one.
    pub value: u16,
    /// The port inside the task's network; 0 or -1 for the same as on the host.
    pub to: i32,
    pub host_network: String,
    pub ignore_collision: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Dns {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}
