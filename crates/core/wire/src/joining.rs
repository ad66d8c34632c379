//! The cluster's own CA, and what a new machine or a person needs to reach the cluster.

use serde::{Deserialize, Serialize};

use crate::{Span, Time};

/// `PUT /v1/operator/join/node` and `/v1/operator/join/server`, which take a [`crate::acl::JoinRequest`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Invitation {
    pub token: String,
    #[serde(rename = "TTL")]
    pub ttl: Span,
    /// The CA's fingerprint.
    pub fingerprint: String,
    pub region: String,
    /// The link address of each server.
    pub servers: Vec<String>,
}

/// `GET /v1/agent/ca`: the CA that signs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CurrentCa {
    pub fingerprint: String,
    /// In PEM.
    pub certificate: String,
    /// The `host:port` of the leader's API. Empty unless it takes HTTPS with this CA.
    pub address: String,
}

/// An entry of `GET /v1/operator/ca`, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CaInfo {
    pub fingerprint: String,
    pub create_time: Option<Time>,
    pub signs: bool,
    /// How many nodes last showed a certificate of it.
    pub nodes: usize,
}
