//! Nodes, and the requests that drain them or change their metadata.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index, Labels,
    cluster::SyncStatus,
    id::{EvalId, NodeId, PoolName},
    node::{self, DrainStatus, NodeInfo, NodeStatus, Subsystem},
    resources::Amount,
    time::Nanos,
};

use crate::{Time, resources::Network};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Eligibility {
    #[default]
    Eligible,
    Ineligible,
}

impl Eligibility {
    pub fn of(eligible: bool) -> Self {
        if eligible { Self::Eligible } else { Self::Ineligible }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Eligible => "eligible",
            Self::Ineligible => "ineligible",
        }
    }
}

/// An item of `GET /v1/nodes`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeStub {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: String,
    pub address: String,
    pub datacenter: String,
    pub node_class: String,
    pub node_pool: PoolName,
    pub version: String,
    pub drain: bool,
    pub scheduling_eligibility: Eligibility,
    pub status: NodeStatus,
    pub status_description: String,
    pub drivers: BTreeMap<String, DriverInfo>,
    pub host_volumes: BTreeMap<String, HostVolume>,
    pub last_drain: Option<LastDrain>,
    /// `os.name` alone, and only with `?os=true`.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub attributes: Labels,
    /// Only with `?resources=true`, like the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_resources: Option<NodeResources>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_resources: Option<NodeResources>,
    pub create_index: Index,
    pub modify_index: Index,
}

impl From<&node::Node> for NodeStub {
    fn from(node: &node::Node) -> Self {
        let info = &*node.info;
        let attribute = |name| info.attributes.get(name).cloned();
        let host = info.http_addr.rsplit_once(':').map(|(host, _)| host.trim_matches(['[', ']']).to_owned());
        Self {
            id: info.id,
            name: info.name.clone(),
            address: host.or_else(|| attribute("unique.network.ip-address")).unwrap_or_default(),
            datacenter: info.datacenter.clone(),
            node_class: info.class.clone(),
            node_pool: info.pool.clone(),
            version: attribute("tarpan.version").or_else(|| attribute("nomad.version")).unwrap_or_default(),
            drain: node.drain.is_some(),
            scheduling_eligibility: Eligibility::of(node.eligible),
            status: node.status,
            drivers: drivers(info),
            host_volumes: host_volumes(info),
            last_drain: node.last_drain.as_ref().map(LastDrain::from),
            create_index: node.create_index,
            modify_index: node.modify_index,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: String,
    pub datacenter: String,
    pub node_class: String,
    pub node_pool: PoolName,
    #[serde(rename = "HTTPAddr")]
    pub http_addr: String,
    #[serde(rename = "TLSEnabled")]
    pub tls_enabled: bool,
    pub attributes: Labels,
    pub meta: Labels,
    pub node_resources: NodeResources,
    pub reserved_resources: NodeResources,
    pub drivers: BTreeMap<String, DriverInfo>,
    pub host_volumes: BTreeMap<String, HostVolume>,
    pub host_networks: BTreeMap<String, HostNetwork>,
    pub drain: bool,
    pub drain_strategy: Option<DrainStrategy>,
    pub last_drain: Option<LastDrain>,
    pub scheduling_eligibility: Eligibility,
    pub status: NodeStatus,
    pub status_description: String,
    /// In Unix seconds.
    pub status_updated_at: i64,
    pub events: Vec<NodeEvent>,
    pub create_index: Index,
    pub modify_index: Index,
}

impl From<&node::Node> for Node {
    fn from(node: &node::Node) -> Self {
        let info = &*node.info;
        Self {
            id: info.id,
            name: info.name.clone(),
            datacenter: info.datacenter.clone(),
            node_class: info.class.clone(),
            node_pool: info.pool.clone(),
            http_addr: info.http_addr.clone(),
            tls_enabled: info.http_tls,
            attributes: info.attributes.clone(),
            meta: info.meta.clone(),
            node_resources: NodeResources::total(info),
            reserved_resources: info.reserved.into(),
            drivers: drivers(info),
            host_volumes: host_volumes(info),
            host_networks: info.networks.iter().map(|network| (network.name.clone(), network.into())).collect(),
            drain: node.drain.is_some(),
            drain_strategy: node.drain.as_ref().map(DrainStrategy::from),
            last_drain: node.last_drain.as_ref().map(LastDrain::from),
            scheduling_eligibility: Eligibility::of(node.eligible),
            status: node.status,
            status_description: standing_described(node),
            status_updated_at: node.status_since.unix_seconds(),
            events: node.events.iter().map(NodeEvent::from).collect(),
            create_index: node.create_index,
            modify_index: node.modify_index,
        }
    }
}

/// What a node has in all, or keeps back for itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeResources {
    #[serde(rename = "Cpu")]
    pub cpu: NodeCpu,
    pub memory: NodeMemory,
    pub disk: NodeDisk,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub networks: Vec<Network>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub min_dynamic_port: u16,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub max_dynamic_port: u16,
}

impl NodeResources {
    pub fn total(info: &NodeInfo) -> Self {
        let network = |network: &node::HostNetwork| Network {
            mode: "host".into(),
            device: network.device.clone(),
            ip: network.address.to_string(),
            ..Network::default()
        };
        Self {
            cpu: NodeCpu {
                cpu_shares: info.total.cpu,
                total_cpu_cores: info.cores.len(),
                reservable_cpu_cores: info.cores.clone(),
            },
            networks: info.networks.iter().map(network).collect(),
            min_dynamic_port: info.min_dynamic_port,
            max_dynamic_port: info.max_dynamic_port,
            ..info.total.into()
        }
    }
}

impl From<Amount> for NodeResources {
    fn from(amount: Amount) -> Self {
        Self {
            cpu: NodeCpu { cpu_shares: amount.cpu, ..NodeCpu::default() },
            memory: NodeMemory { memory_mb: amount.memory_mb },
            disk: NodeDisk { disk_mb: amount.disk_mb },
            ..Self::default()
        }
    }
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
pub struct DriverInfo {
    pub detected: bool,
    pub healthy: bool,
    pub health_description: String,
}

fn drivers(info: &NodeInfo) -> BTreeMap<String, DriverInfo> {
    let show = |driver: &node::DriverInfo| DriverInfo {
        detected: driver.detected,
        healthy: driver.healthy,
        health_description: driver.description.clone(),
    };
    info.drivers.iter().map(|(name, driver)| (name.to_string(), show(driver))).collect()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HostVolume {
    pub name: String,
    pub path: String,
    pub read_only: bool,
}

fn host_volumes(info: &NodeInfo) -> BTreeMap<String, HostVolume> {
    let show = |(name, volume): (&String, &node::HostVolume)| {
        (name.clone(), HostVolume { name: name.clone(), path: volume.path.clone(), read_only: volume.read_only })
    };
    info.host_volumes.iter().map(show).collect()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HostNetwork {
    pub name: String,
    pub interface: String,
    /// The one address that ports are given out on.
    #[serde(rename = "CIDR")]
    pub cidr: String,
    /// Separated by commas.
    pub reserved_ports: String,
}

impl From<&node::HostNetwork> for HostNetwork {
    fn from(network: &node::HostNetwork) -> Self {
        Self {
            name: network.name.clone(),
            interface: network.device.clone(),
            cidr: format!("{}/{}", network.address, if network.address.is_ipv4() { 32 } else { 128 }),
            reserved_ports: network.reserved_ports.iter().map(u16::to_string).collect::<Vec<_>>().join(","),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DrainStrategy {
    pub deadline: Nanos,
    pub ignore_system_jobs: bool,
    pub force_deadline: Option<Time>,
    pub started_at: Time,
}

impl From<&node::Drain> for DrainStrategy {
    fn from(drain: &node::Drain) -> Self {
        Self {
            deadline: drain.deadline,
            ignore_system_jobs: drain.ignore_system_jobs,
            force_deadline: drain.force_at.map(Time),
            started_at: Time(drain.started_at),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LastDrain {
    pub started_at: Time,
    pub updated_at: Time,
    pub status: DrainStatus,
    pub meta: Labels,
}

impl From<&node::DrainRecord> for LastDrain {
    fn from(drain: &node::DrainRecord) -> Self {
        let (started_at, updated_at) = (Time(drain.started_at), Time(drain.updated_at));
        Self { started_at, updated_at, status: drain.status, meta: drain.meta.clone() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeEvent {
    pub message: String,
    pub subsystem: Subsystem,
    pub timestamp: Time,
    pub create_index: Index,
}

impl From<&node::NodeEvent> for NodeEvent {
    fn from(event: &node::NodeEvent) -> Self {
        let (message, timestamp) = (event.message.clone(), Time(event.time));
        Self { message, subsystem: event.subsystem, timestamp, create_index: event.create_index }
    }
}

/// `PUT /v1/node/:id/drain`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DrainRequest {
    /// `None` ends a drain.
    pub drain_spec: Option<DrainSpec>,
    /// When a drain is ended, the node takes work again.
    pub mark_eligible: bool,
    pub meta: Labels,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DrainSpec {
    /// Zero is no deadline, and a negative one is at once.
    pub deadline: Nanos,
    pub ignore_system_jobs: bool,
}

/// `PUT /v1/node/:id/eligibility`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EligibilityRequest {
    pub eligibility: Option<Eligibility>,
}

/// The answer to a drain, a change of eligibility, an evaluation or a purge.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeWritten {
    #[serde(rename = "EvalIDs")]
    pub eval_ids: Vec<EvalId>,
    pub eval_create_index: Index,
    pub node_modify_index: Index,
    pub index: Index,
}

/// `PUT /v1/client/metadata`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MetaRequest {
    #[serde(rename = "NodeID", serialize_with = "crate::or_blank")]
    pub node_id: Option<NodeId>,
    /// `None` removes a key.
    pub meta: BTreeMap<String, Option<String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeMeta {
    /// What is in effect.
    pub meta: Labels,
    /// What was set, or removed, through the API.
    pub dynamic: BTreeMap<String, Option<String>>,
    /// What the agent's config says.
    #[serde(rename = "Static")]
    pub configured: Labels,
}

fn standing_described(node: &node::Node) -> String {
    match node.sync_status {
        SyncStatus::Synced => "",
        SyncStatus::AwaitingInventory => {
            "It takes no work until it has said what it runs; see `tarpan operator recovery status`"
        }
        SyncStatus::Diverged => "It has seen a state that this server lacks; see `tarpan operator recovery status`",
    }
    .to_owned()
}
