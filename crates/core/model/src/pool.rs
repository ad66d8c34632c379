//! A node pool: a set of nodes that jobs ask for by name.

use serde::{Deserialize, Serialize};

use crate::{Index, Labels, id::PoolName, scheduling::Algorithm};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodePool {
    pub name: PoolName,
    pub description: String,
    pub meta: Labels,
    /// Overrides the cluster's for the jobs of this pool.
    pub algorithm: Option<Algorithm>,
    pub create_index: Index,
    pub modify_index: Index,
}
