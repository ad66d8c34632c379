//! A node pool: a set of nodes that jobs ask for by name.

use serde::{Deserialize, Serialize};

use crate::{Index, Labels, id::PoolName, is_default, scheduling::Algorithm, time::Nanos};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodePool {
    pub name: PoolName,
    pub description: String,
    pub meta: Labels,
    /// Overrides the cluster's for the jobs of this pool.
    pub algorithm: Option<Algorithm>,
    /// Likewise.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_oversubscription: Option<bool>,
    /// The life of its nodes' certificates, in place of the servers' setting.
    #[serde(skip_serializing_if = "is_default")]
    pub certificate_ttl: Option<Nanos>,
    pub create_index: Index,
    pub modify_index: Index,
}

/// The lives that a node's certificate may be given.
pub const CERTIFICATE_TTLS: std::ops::RangeInclusive<Nanos> = Nanos::seconds(3)..=Nanos::hours(365 * 24);
