//! The cluster's own certificate authorities, and the nodes that may hold their certificates.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Index,
    id::{NodeId, PoolName},
    keyring::Sealed,
    time::Timestamp,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trust {
    /// Oldest first. The last one signs, and the others are trusted until they are retired.
    pub authorities: Vec<ClusterCa>,
    /// The fingerprints of those that were retired, so that no restore brings one back.
    pub retired: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterCa {
    /// Of its public key.
    pub fingerprint: String,
    /// In DER.
    pub certificate: Bytes,
    pub key: Sealed,
    pub create_time: Timestamp,
}

/// A node's right to certificates. None of them is valid without it.
///
/// It outlasts the node's record, so that a machine that was off for long comes back by itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Enrolment {
    pub node: NodeId,
    pub pool: PoolName,
    /// As in [`crate::node::Node`].
    pub secret_digest: Bytes,
    /// The fingerprint of the node's public key. If it is empty, no certificate is valid, and the node's secret gets it
    /// none: it runs in a server, or was purged before a restore brought its record back.
    pub key: String,
    /// The fingerprint of the CA whose certificate the node last showed.
    pub authority: String,
    /// When, and at which index, it was made or the node's record was last collected.
    pub seen_at: (Timestamp, Index),
}
