//! Nodes, and the requests that drain them or change their metadata.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index, Labels,
    cluster::SyncStatus,
    id::{EvalId, NodeId, PoolName},
    node::{self, DrainStatus, NodeInfo, NodeStatus, Subsystem},
    time::Nanos,
};

use crate::{
    Time,
    node_resources::{NodeResources, ReservedResources, cidr_of, port_list},
};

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
    pub reserved_resources: Option<ReservedResources>,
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
            drivers: drivers(node),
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
    pub computed_class: String,
    #[serde(rename = "HTTPAddr")]
    pub http_addr: String,
    #[serde(rename = "TLSEnabled")]
    pub tls_enabled: bool,
    pub attributes: Labels,
    pub meta: Labels,
    pub node_resources: NodeResources,
    pub reserved_resources: ReservedResources,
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
            computed_class: computed_class(info),
            http_addr: info.http_addr.clone(),
            tls_enabled: info.http_tls,
            attributes: info.attributes.clone(),
            meta: info.meta.clone(),
            node_resources: info.into(),
            reserved_resources: info.into(),
            drivers: drivers(node),
            host_volumes: host_volumes(info),
            host_networks: info.networks.iter().rev().map(|network| (network.name.clone(), network.into())).collect(),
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DriverInfo {
    pub detected: bool,
    pub healthy: bool,
    pub health_description: String,
    /// Those of the node's that are about this driver.
    pub attributes: Labels,
    pub update_time: Time,
}

fn drivers(node: &node::Node) -> BTreeMap<String, DriverInfo> {
    let shown = node.info.drivers.iter().map(|(kind, driver)| {
        let (own, below) = (format!("driver.{kind}"), format!("driver.{kind}."));
        let others = node.info.attributes.range(below.clone()..).take_while(|(name, _)| name.starts_with(&below));
        let others = others.map(|(name, value)| (name.clone(), value.clone()));
        let shown = DriverInfo {
            detected: driver.detected,
            healthy: driver.healthy,
            health_description: driver.description.clone(),
            attributes: others.chain(driver.detected.then(|| (own, "true".to_owned()))).collect(),
            update_time: Time(node.driver_since(*kind)),
        };
        (kind.to_string(), shown)
    });
    shown.collect()
}

/// The same for nodes that only a constraint on something `unique` can tell apart.
fn computed_class(info: &NodeInfo) -> String {
    fn shared(labels: &Labels) -> Vec<(&String, &String)> {
        labels.iter().filter(|(name, _)| !name.starts_with("unique.")).collect()
    }
    let hash =
        crate::hash::of(&(&info.datacenter, &info.class, &info.pool, shared(&info.attributes), shared(&info.meta)));
    format!("v1:{}", hash.0.first_chunk().map_or(0, |start| u64::from_be_bytes(*start)))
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
    /// The first address that ports are given out on.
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
            cidr: cidr_of(network.address),
            reserved_ports: port_list(&network.reserved_ports),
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
    /// `token:` and its accessor, or empty.
    #[serde(rename = "AccessorID")]
    pub accessor_id: String,
    pub meta: Labels,
}

impl From<&node::DrainRecord> for LastDrain {
    fn from(drain: &node::DrainRecord) -> Self {
        let (started_at, updated_at) = (Time(drain.started_at), Time(drain.updated_at));
        let accessor_id = drain.requested_by.map(|accessor| format!("token:{accessor}")).unwrap_or_default();
        Self { started_at, updated_at, status: drain.status, accessor_id, meta: drain.meta.clone() }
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

/// The answer to `PUT /v1/node/:id/evaluate`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodeEvaluated {
    #[serde(flatten)]
    pub written: NodeWritten,
    pub scheduling_eligibility: Eligibility,
    pub num_nodes: usize,
    #[serde(rename = "LeaderRPCAddr")]
    pub leader_address: String,
    pub servers: Vec<ServerAddress>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ServerAddress {
    pub datacenter: String,
    #[serde(rename = "RPCAdvertiseAddr")]
    pub address: String,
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
