//! Node pools.

use serde::{Deserialize, Serialize};
use tarpan_model::{Index, Labels, id::PoolName, pool, scheduling::Algorithm, time::Nanos};

use crate::{Base64, Span};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodePool {
    pub name: PoolName,
    pub description: String,
    pub meta: Labels,
    /// The life of its nodes' certificates; zero for the servers' setting.
    #[serde(rename = "NodeIdentityTTL", deserialize_with = "text_or_nanos")]
    pub node_identity_ttl: Nanos,
    pub scheduler_configuration: Option<PoolScheduling>,
    pub hash: Base64,
    pub create_index: Index,
    pub modify_index: Index,
}

fn text_or_nanos<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Nanos, D::Error> {
    Span::deserialize(deserializer).map(|span| span.0)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PoolScheduling {
    pub scheduler_algorithm: Option<Algorithm>,
    pub memory_oversubscription_enabled: Option<bool>,
}

impl From<&pool::NodePool> for NodePool {
    fn from(pool: &pool::NodePool) -> Self {
        let scheduling = PoolScheduling {
            scheduler_algorithm: pool.algorithm,
            memory_oversubscription_enabled: pool.memory_oversubscription,
        };
        Self {
            name: pool.name.clone(),
            description: pool.description.clone(),
            meta: pool.meta.clone(),
            node_identity_ttl: pool.certificate_ttl.unwrap_or_default(),
            hash: crate::hash::of(&(&pool.name, &pool.description, &pool.meta, pool.certificate_ttl, &scheduling)),
            scheduler_configuration: Some(scheduling).filter(|it| !crate::is_default(it)),
            create_index: pool.create_index,
            modify_index: pool.modify_index,
        }
    }
}

impl From<NodePool> for pool::NodePool {
    fn from(pool: NodePool) -> Self {
        let scheduling = pool.scheduler_configuration.unwrap_or_default();
        Self {
            name: pool.name,
            description: pool.description,
            meta: pool.meta,
            algorithm: scheduling.scheduler_algorithm,
            memory_oversubscription: scheduling.memory_oversubscription_enabled,
            certificate_ttl: Some(pool.node_identity_ttl).filter(|ttl| !ttl.is_zero()),
            ..Self::default()
        }
    }
}
