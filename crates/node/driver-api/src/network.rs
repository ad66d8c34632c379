//! The network that an allocation has to itself, and that its tasks share.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::{Dns, DriverFuture, Port};

/// Makes and removes the networks of a node's allocations. Each call may be dropped or repeated with no harm.
pub trait Networks: Send + Sync {
    /// Whether this node can give allocations networks of their own.
    fn available(&self) -> bool;

    /// Node attributes; none where bridge mode is not available.
    fn attributes(&self) -> BoxFuture<'_, BTreeMap<String, String>>;

    /// Returns the allocation's network: the one that it has, if that is intact, or else a new one.
    fn create<'a>(&'a self, spec: &'a NetworkSpec) -> DriverFuture<'a, AllocNetwork>;

    /// The network that was last made for an allocation. Changes nothing.
    fn find<'a>(&'a self, alloc_id: &'a str) -> BoxFuture<'a, Option<AllocNetwork>>;

    /// Puts a network that an earlier agent made behind the firewall. An allocation without a network is no error.
    fn isolate<'a>(&'a self, alloc_id: &'a str, environment: &'a str) -> DriverFuture<'a, ()>;

    /// Maps an allocation's ports from their present addresses on the host. Its tasks are not disturbed.
    fn remap<'a>(&'a self, alloc_id: &'a str, ports: Vec<Port>) -> DriverFuture<'a, ()>;

    /// Puts back the rules of networks that another program has flushed: at once, and then from time to time while
    /// there are any. Never returns. Cancel-safe.
    fn keep_rules_in_place(&self) -> BoxFuture<'_, ()>;

    /// An allocation without a network is no error.
    fn destroy<'a>(&'a self, alloc_id: &'a str) -> DriverFuture<'a, ()>;

    /// The allocations that have a network, or part of one.
    fn list(&self) -> Vec<String>;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgeSettings {
    pub name: String,
    /// In CIDR notation.
    pub subnet: String,
    pub hairpin: bool,
    pub cni_path: Vec<PathBuf>,
    /// Ports of the host that bridged tasks may reach although no job publishes them.
    #[serde(skip)]
    pub allowed_host_ports: Vec<u16>,
}

impl Default for BridgeSettings {
    /// Nomad's bridge and subnet, which hosts' firewalls and resolvers are set up for.
    fn default() -> Self {
        let cni_path = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"].map(PathBuf::from).into();
        Self {
            name: "nomad".to_owned(),
            subnet: "172.26.64.0/20".to_owned(),
            hairpin: false,
            cni_path,
            allowed_host_ports: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct NetworkSpec {
    pub alloc_id: String,
    pub environment: String,
    pub hostname: Option<String>,
    pub ports: Vec<Port>,
    pub dns: Option<Dns>,
    /// Whether a `docker` task is to join it.
    pub with_containers: bool,
    /// Mode `none`: the namespace has loopback alone, which is then its address, and no port is mapped.
    pub isolated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocNetwork {
    pub ip: IpAddr,
    /// The host's address on the bridge.
    pub gateway: IpAddr,
    pub interface: String,
    pub hostname: String,
    pub dns: Option<Dns>,
    /// The file that the namespace is mounted on.
    pub namespace: PathBuf,
    /// The name of the container through which others join.
    pub holder: Option<String>,
}
