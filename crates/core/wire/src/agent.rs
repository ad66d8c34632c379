//! What an agent says about itself and the servers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::{Labels, id::NodeId, job::Object};

/// `GET /v1/agent/self`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSelf {
    pub config: Object,
    pub member: Member,
    /// By part of the agent: `nomad`, `client` and `runtime`.
    pub stats: BTreeMap<String, Labels>,
}

impl AgentSelf {
    /// The node that this agent runs, if it runs one.
    pub fn node_id(&self) -> Option<NodeId> {
        self.stats.get("client")?.get("node_id")?.parse().ok()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Member {
    pub name: String,
    pub addr: String,
    pub port: u16,
    pub status: String,
    /// Among others `region`, `dc`, `build`, and the link's `rpc_addr` and `port`.
    pub tags: Labels,
    /// The oldest and the newest format that it reads, and the one that the cluster uses.
    pub protocol_min: u32,
    pub protocol_max: u32,
    pub protocol_cur: u32,
}

/// `GET /v1/agent/members`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Members {
    pub server_name: String,
    pub server_region: String,
    #[serde(rename = "ServerDC")]
    pub server_dc: String,
    pub members: Vec<Member>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<crate::server::EtcdStatus>,
}

/// `GET /v1/agent/health`, with a part for each role that the agent has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<RoleHealth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<RoleHealth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<crate::server::EtcdStatus>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleHealth {
    pub ok: bool,
    pub message: String,
}

impl RoleHealth {
    /// Appends to the message, and leaves `ok` unchanged.
    pub fn note(&mut self, note: String) {
        self.message = if self.message == "ok" { note } else { format!("{}; {note}", self.message) };
    }
}

/// `GET /v1/agent/link`: where nodes connect.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LinkInfo {
    /// As `host:port`.
    pub address: String,
    /// The link accepts only certificates of the operator's own CA.
    pub needs_certificate: bool,
}
