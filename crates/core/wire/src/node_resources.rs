//! What a node has, and what it keeps back for itself.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};
use tarpan_model::node::{HostNetwork, NodeInfo};

use crate::resources::Network;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeResources {
    #[serde(rename = "Cpu")]
    pub cpu: NodeCpu,
    pub processors: Processors,
    pub memory: NodeMemory,
    pub disk: NodeDisk,
    pub networks: Vec<Network>,
    pub node_networks: Vec<NodeNetwork>,
    pub min_dynamic_port: u16,
    pub max_dynamic_port: u16,
}

impl From<&NodeInfo> for NodeResources {
    fn from(info: &NodeInfo) -> Self {
        let network = |network: &HostNetwork| Network {
            mode: "host".into(),
            device: network.device.clone(),
            cidr: cidr_of(network.address),
            ip: network.address.to_string(),
            ..Network::default()
        };
        let bridge = info.bridge.then(|| Network { mode: "bridge".into(), ..Network::default() });
        Self {
            cpu: NodeCpu {
                cpu_shares: info.total.cpu,
                total_cpu_cores: info.cores.len(),
                reservable_cpu_cores: info.cores.clone(),
            },
            processors: Processors { topology: info.into() },
            memory: NodeMemory { memory_mb: info.total.memory_mb },
            disk: NodeDisk { disk_mb: info.total.disk_mb },
            networks: info.networks.iter().map(network).chain(bridge).collect(),
            node_networks: NodeNetwork::all_of(info),
            min_dynamic_port: info.min_dynamic_port,
            max_dynamic_port: info.max_dynamic_port,
        }
    }
}

pub(crate) fn cidr_of(address: IpAddr) -> String {
    format!("{address}/{}", if address.is_ipv4() { 32 } else { 128 })
}

pub(crate) fn port_list(ports: &[u16]) -> String {
    ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",")
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ReservedResources {
    #[serde(rename = "Cpu")]
    pub cpu: NodeCpu,
    pub memory: NodeMemory,
    pub disk: NodeDisk,
    pub networks: ReservedNetworks,
}

impl From<&NodeInfo> for ReservedResources {
    fn from(info: &NodeInfo) -> Self {
        Self {
            cpu: NodeCpu { cpu_shares: info.reserved.cpu, ..NodeCpu::default() },
            memory: NodeMemory { memory_mb: info.reserved.memory_mb },
            disk: NodeDisk { disk_mb: info.reserved.disk_mb },
            networks: ReservedNetworks { reserved_host_ports: port_list(&info.reserved_ports) },
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ReservedNetworks {
    /// Separated by commas.
    pub reserved_host_ports: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeCpu {
    /// In MHz.
    #[serde(rename = "CpuShares")]
    pub cpu_shares: u64,
    #[serde(rename = "TotalCpuCores", skip_serializing_if = "crate::is_default")]
    pub total_cpu_cores: usize,
    #[serde(rename = "ReservableCpuCores", skip_serializing_if = "crate::is_default")]
    pub reservable_cpu_cores: Vec<u16>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeMemory {
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeDisk {
    #[serde(rename = "DiskMB")]
    pub disk_mb: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Processors {
    pub topology: Topology,
}

/// The cores as the scheduler sees them: all alike, and equally near to all memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Topology {
    pub cores: Vec<Core>,
    /// The node's MHz, if they are not the sum of its cores'.
    pub override_total_compute: u64,
    /// The MHz that are reserved.
    pub override_withold_compute: u64,
}

impl From<&NodeInfo> for Topology {
    fn from(info: &NodeInfo) -> Self {
        let number = |name| info.attributes.get(name).and_then(|text| text.parse::<u64>().ok());
        let base_speed = number("cpu.frequency").unwrap_or(info.core_mhz);
        let measured = base_speed.saturating_mul(number("cpu.numcores").unwrap_or(info.cores.len() as u64));
        Self {
            cores: info.cores.iter().map(|&id| Core { id, base_speed, grade: true }).collect(),
            override_total_compute: if info.total.cpu == measured { 0 } else { info.total.cpu },
            override_withold_compute: info.reserved.cpu,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Core {
    #[serde(rename = "ID")]
    pub id: u16,
    /// In MHz.
    pub base_speed: u64,
    /// It counts as a performance core.
    pub grade: bool,
}

/// An interface, or the ability to make bridge networks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeNetwork {
    pub mode: String,
    pub device: String,
    pub addresses: Vec<NodeAddress>,
}

impl NodeNetwork {
    fn all_of(info: &NodeInfo) -> Vec<Self> {
        let mut devices = BTreeMap::<_, Vec<_>>::new();
        for network in &info.networks {
            devices.entry(network.device.clone()).or_default().push(NodeAddress {
                family: if network.address.is_ipv4() { "ipv4" } else { "ipv6" }.into(),
                alias: network.name.clone(),
                address: network.address.to_string(),
                reserved_ports: port_list(&network.reserved_ports),
            });
        }
        let bridge = info.bridge.then(|| Self { mode: "bridge".into(), ..Self::default() });
        let hosts = devices.into_iter().map(|(device, addresses)| Self { mode: "host".into(), device, addresses });
        hosts.chain(bridge).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeAddress {
    pub family: String,
    /// The host network that it belongs to.
    pub alias: String,
    pub address: String,
    pub reserved_ports: String,
}
