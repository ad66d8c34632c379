//! A node: what it says about itself, and what the servers have decided about it.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Index, Labels,
    cluster::{Format, SyncStatus},
    env::{self, NodeName},
    id::{AccessorId, NodeId, PoolName},
    job::{NetworkMode, Port},
    resources::Amount,
    time::{Nanos, Timestamp},
};
use tarpan_driver_spec::DriverKind;

/// What a node reports about itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeInfo {
    pub id: NodeId,
    /// The newest that its agent speaks.
    pub format: Format,
    pub name: String,
    pub datacenter: String,
    pub class: String,
    pub pool: PoolName,
    /// Where its agent serves the API; empty if it serves none.
    pub http_addr: String,
    /// That address takes HTTPS.
    pub http_tls: bool,
    pub attributes: Labels,
    pub meta: Labels,
    pub drivers: BTreeMap<DriverKind, DriverInfo>,
    pub total: Amount,
    /// Kept back for the machine itself.
    pub reserved: Amount,
    /// The cores that tasks may reserve.
    pub cores: Vec<u16>,
    /// What one core counts for.
    pub core_mhz: u64,
    /// A port that names no host network goes to the one called `default`. A network with several addresses is here
    /// once for each, in the order in which they are given out.
    pub networks: Vec<HostNetwork>,
    /// Addresses that the machine has, on which a running allocation may stay. Newer ones may be missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    /// Never given out, on any address.
    pub reserved_ports: Vec<u16>,
    pub min_dynamic_port: u16,
    pub max_dynamic_port: u16,
    /// It can give an allocation a network namespace of its own.
    pub bridge: bool,
    pub host_volumes: BTreeMap<String, HostVolume>,
    /// Why it takes no new work for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfit: Option<String>,
}

impl NodeInfo {
    /// What allocations may use in all.
    pub fn capacity(&self) -> Amount {
        self.total - self.reserved
    }

    /// With its first address.
    pub fn network(&self, name: &str) -> Option<&HostNetwork> {
        self.networks.iter().find(|network| network.name == name)
    }

    /// The addresses that `port` may get, in order. A bridge forwards only those of the first one's family.
    pub fn networks_for(&self, port: &Port, mode: NetworkMode) -> impl Iterator<Item = &HostNetwork> + use<'_> {
        let written = if port.host_network.is_empty() { HostNetwork::DEFAULT } else { &port.host_network };
        let name = env::whole_reference(written).map_or(Some(written.into()), |name| self.property(name));
        let first = name.and_then(|name| self.network(&name));
        self.networks.iter().filter(move |other| {
            first.is_some_and(|first| {
                other.name == first.name
                    && (mode != NetworkMode::Bridge || other.address.is_ipv4() == first.address.is_ipv4())
            })
        })
    }

    /// The value of a name that job files write inside `${…}`, such as `attr.kernel.name`, in any of its spellings.
    pub fn property(&self, name: &str) -> Option<Cow<'_, str>> {
        // Where the name is a whole field, as in a constraint, a key may hold any character.
        let name = name.contains('[').then(|| env::dotted(name)).flatten().unwrap_or(name.trim().into());
        let value = match NodeName::parse(&name)? {
            NodeName::Id => return Some(self.id.to_string().into()),
            NodeName::Name => &self.name,
            NodeName::Datacenter => &self.datacenter,
            NodeName::Class => &self.class,
            NodeName::Pool => self.pool.as_str(),
            NodeName::Region => return None,
            NodeName::Attribute(key) => self.attributes.get(key)?,
            NodeName::Meta(key) => self.meta.get(key)?,
        };
        Some(value.into())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverInfo {
    pub detected: bool,
    pub healthy: bool,
    pub description: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostNetwork {
    pub name: String,
    pub device: String,
    pub address: IpAddr,
    #[serde(default)]
    pub reserved_ports: Vec<u16>,
    /// The address was chosen because no other had an outward route, and is given up when one does.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_fallback: bool,
}

impl HostNetwork {
    pub const DEFAULT: &str = "default";
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostVolume {
    pub path: String,
    pub read_only: bool,
}

words!(NodeStatus {
    Ready = "ready",
    /// Silent, and its loss is deferred or some of its allocations have a `disconnect` block that has not run out.
    Disconnected = "disconnected",
    Down = "down",
});

words!(
    /// Why the allocations of a silent node are left as they are.
    LossDeferral {
        /// No other machine is connected to the leader, and may be the one that is cut off.
        LeaderIsolated = "unreached",
        /// It waits for its turn to have its work replaced.
        Queued = "queued",
    }
);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub info: Arc<NodeInfo>,
    /// SHA-256 of the secret that it first registered with. Nobody else can take its id.
    pub secret_digest: Bytes,
    pub status: NodeStatus,
    pub status_since: Timestamp,
    #[serde(rename = "standing")]
    pub sync_status: SyncStatus,
    #[serde(rename = "reprieve", skip_serializing_if = "Option::is_none")]
    pub loss_deferral: Option<LossDeferral>,
    /// When what it reports of each driver last changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drivers_since: Vec<(DriverKind, Timestamp)>,
    pub eligible: bool,
    pub drain: Option<Drain>,
    pub last_drain: Option<DrainRecord>,
    /// The latest few, oldest first.
    pub events: Vec<NodeEvent>,
    pub create_index: Index,
    pub modify_index: Index,
}

impl Node {
    pub fn id(&self) -> NodeId {
        self.info.id
    }

    pub fn driver_since(&self, driver: DriverKind) -> Timestamp {
        self.drivers_since.iter().find(|(kind, _)| *kind == driver).map_or(self.status_since, |(_, since)| *since)
    }

    /// Takes over what the node now reports.
    pub fn set_info(&mut self, info: Arc<NodeInfo>, now: Timestamp) {
        let since = |(kind, driver): (&DriverKind, &DriverInfo)| {
            (*kind, if self.info.drivers.get(kind) == Some(driver) { self.driver_since(*kind) } else { now })
        };
        self.drivers_since = info.drivers.iter().map(since).collect();
        self.info = info;
    }

    /// Its allocations keep the status that it last reported.
    pub fn keeps_allocs(&self) -> bool {
        self.status == NodeStatus::Ready || self.loss_deferral.is_some()
    }

    /// Its services are offered to others.
    pub fn is_presumed_up(&self) -> bool {
        self.status == NodeStatus::Ready || self.loss_deferral == Some(LossDeferral::LeaderIsolated)
    }

    /// New allocations may be placed on it.
    pub fn is_schedulable(&self) -> bool {
        self.status == NodeStatus::Ready
            && self.sync_status == SyncStatus::Synced
            && self.eligible
            && self.drain.is_none()
            && self.info.unfit.is_none()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drain {
    /// As asked for: zero is no deadline, and a negative one is at once.
    pub deadline: Nanos,
    pub ignore_system_jobs: bool,
    pub started_at: Timestamp,
    /// When whatever is left is stopped.
    pub force_at: Option<Timestamp>,
}

words!(DrainStatus { Draining = "draining", Complete = "complete", Canceled = "canceled" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DrainRecord {
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    pub status: DrainStatus,
    pub meta: Labels,
    /// The token that last started, changed or cancelled it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<AccessorId>,
}

words!(Subsystem { Cluster = "Cluster", Drain = "Drain", Driver = "Driver" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeEvent {
    pub subsystem: Subsystem,
    pub message: String,
    pub time: Timestamp,
    pub create_index: Index,
}
