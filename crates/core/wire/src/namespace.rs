//! An environment, as Nomad's tools see it.

use serde::{Deserialize, Serialize};
use tarpan_model::restrictions::{NameFilter, PoolLimits, Restrictions};
use tarpan_model::{Index, Labels, environment::Environment, id};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Namespace {
    pub name: id::Namespace,
    pub description: String,
    pub meta: Labels,
    pub capabilities: Option<Capabilities>,
    pub node_pool_configuration: Option<NodePoolConfiguration>,
    pub hash: crate::Base64,
    pub create_index: Index,
    pub modify_index: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Capabilities {
    pub enabled_task_drivers: Vec<String>,
    pub disabled_task_drivers: Vec<String>,
    pub enabled_network_modes: Vec<String>,
    pub disabled_network_modes: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodePoolConfiguration {
    pub default: String,
    /// `None` allows every pool, and an empty list only the default one.
    pub allowed: Option<Vec<String>>,
    pub denied: Vec<String>,
}

impl Namespace {
    pub fn restrictions(&self) -> Restrictions {
        let capabilities = self.capabilities.clone().unwrap_or_default();
        let NodePoolConfiguration { default, allowed, denied } =
            self.node_pool_configuration.clone().unwrap_or_default();
        Restrictions {
            drivers: NameFilter {
                enabled: capabilities.enabled_task_drivers,
                disabled: capabilities.disabled_task_drivers,
            },
            network_modes: NameFilter {
                enabled: capabilities.enabled_network_modes,
                disabled: capabilities.disabled_network_modes,
            },
            pools: PoolLimits { default: (!default.is_empty()).then(|| default.into()), allowed, denied },
        }
    }
}

impl From<&Environment> for Namespace {
    fn from(environment: &Environment) -> Self {
        let Restrictions { drivers, network_modes, pools } = environment.restrictions.clone();
        let capabilities = Capabilities {
            enabled_task_drivers: drivers.enabled,
            disabled_task_drivers: drivers.disabled,
            enabled_network_modes: network_modes.enabled,
            disabled_network_modes: network_modes.disabled,
        };
        let default = pools.default.map(|pool| pool.to_string()).unwrap_or_default();
        let pools = NodePoolConfiguration { default, allowed: pools.allowed, denied: pools.denied };
        Self {
            hash: crate::hash::of(&(
                &environment.name,
                &environment.description,
                &environment.meta,
                &capabilities,
                &pools,
            )),
            capabilities: Some(capabilities).filter(|it| !crate::is_default(it)),
            node_pool_configuration: Some(pools).filter(|it| !crate::is_default(it)),
            name: environment.name.clone(),
            description: environment.description.clone(),
            meta: environment.meta.clone(),
            create_index: environment.create_index,
            modify_index: environment.modify_index,
        }
    }
}
