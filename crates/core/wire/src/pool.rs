//! Node pools.

use serde::{Deserialize, Serialize};
use tarpan_model::{Index, Labels, id::PoolName, pool, scheduling::Algorithm};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodePool {
    pub name: PoolName,
    pub description: String,
    pub meta: Labels,
    pub scheduler_configuration: Option<PoolScheduling>,
    pub create_index: Index,
    pub modify_index: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PoolScheduling {
    pub scheduler_algorithm: Option<Algorithm>,
}

impl From<&pool::NodePool> for NodePool {
    fn from(pool: &pool::NodePool) -> Self {
        Self {
            name: pool.name.clone(),
            description: pool.description.clone(),
            meta: pool.meta.clone(),
            scheduler_configuration: pool.algorithm.map(|it| PoolScheduling { scheduler_algorithm: Some(it) }),
            create_index: pool.create_index,
            modify_index: pool.modify_index,
        }
    }
}

impl From<NodePool> for pool::NodePool {
    fn from(pool: NodePool) -> Self {
        let algorithm = pool.scheduler_configuration.and_then(|config| config.scheduler_algorithm);
        Self { name: pool.name, description: pool.description, meta: pool.meta, algorithm, ..Self::default() }
    }
}
