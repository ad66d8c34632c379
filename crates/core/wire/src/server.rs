//! The servers, in the shapes that Nomad has for its Raft peers and its autopilot.

use serde::{Deserialize, Serialize};
use tarpan_model::Index;

use crate::{Span, Time};

/// `GET /v1/operator/raft/configuration`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Peers {
    pub servers: Vec<Peer>,
    pub index: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Peer {
    #[serde(rename = "ID")]
    pub id: String,
    pub node: String,
    /// Of its link.
    pub address: String,
    pub leader: bool,
    /// It may become the leader, as every server may.
    pub voter: bool,
    /// Always `none`.
    pub raft_protocol: String,
}

/// The answer to `PUT /v1/operator/raft/transfer-leadership`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LeadershipTransfer {
    pub from: PeerName,
    pub to: PeerName,
    /// That server was the leader already.
    pub noop: bool,
    /// Always null: a failure has a status of its own.
    pub err: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PeerName {
    #[serde(rename = "ID")]
    pub id: String,
    pub address: String,
}

/// `GET /v1/status/replication`: how far the server that is asked has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Replication {
    #[serde(rename = "ID")]
    pub id: String,
    /// Since it last had the whole log.
    pub last_contact: Span,
    /// That of the leader that it knows, or zero.
    pub last_term: u64,
    pub last_index: Index,
}

/// `GET /v1/operator/autopilot/health`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ClusterHealth {
    pub healthy: bool,
    /// How many of the healthy servers can be lost. It says nothing of etcd's members.
    pub failure_tolerance: usize,
    pub servers: Vec<ServerHealth>,
    pub leader: String,
    pub voters: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<EtcdStatus>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ServerHealth {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub address: String,
    pub serf_status: String,
    pub version: String,
    pub leader: bool,
    pub last_contact: Span,
    pub last_term: u64,
    pub last_index: Index,
    pub healthy: bool,
    pub voter: bool,
    /// When it joined.
    pub stable_since: Time,
    /// Why it is not healthy.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub problem: String,
}

/// The room in etcd, as one server knows it. A size that etcd does not tell is null.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EtcdStatus {
    pub size_bytes: Option<u64>,
    pub in_use_bytes: Option<u64>,
    pub quota_bytes: Option<u64>,
    pub compaction_refused: bool,
    pub writes_refused: bool,
    pub warnings: Vec<String>,
}

/// `GET` and `PUT /v1/operator/autopilot/configuration`. An answer has every field, and a request those to set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AutopilotConfig {
    pub cleanup_dead_servers: Option<bool>,
    pub last_contact_threshold: Option<Span>,
    pub max_trailing_logs: Option<u64>,
    pub min_quorum: u64,
    pub server_stabilization_time: Span,
    pub enable_redundancy_zones: bool,
    pub disable_upgrade_migration: bool,
    pub enable_custom_upgrades: bool,
    pub create_index: Index,
    pub modify_index: Index,
}

/// The answer to `PUT /v1/agent/join`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Joined {
    pub num_joined: usize,
    pub error: String,
}
