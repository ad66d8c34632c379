//! What a node asks on behalf of a task: the data that its templates follow, and its identity.

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index, Labels,
    cluster::Format,
    id::{Namespace, NodeId, ServiceName, VariablePath},
    node::{HostNetwork, NodeInfo},
    service::CatalogueEntry,
    time::Timestamp,
};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// Answered with [`Answer::Variables`], which holds it or is empty.
    Variable { path: VariablePath },
    /// Answered with [`Answer::Variables`]: all whose path starts with the prefix, in order.
    Variables { prefix: String },
    /// Answered with [`Answer::Instances`], healthy or not.
    Service { name: ServiceName },
    /// Answered with [`Answer::Services`]: those that have a healthy instance.
    Services,
    /// Answered with [`Answer::Identity`].
    Identity,
    /// Answered with [`Answer::Nodes`]: those that are not down.
    Nodes,
    /// Answered with [`Answer::Datacenters`]: those of all nodes.
    Datacenters,
}

impl Query {
    /// The oldest format that has it.
    pub fn format(&self) -> Format {
        if matches!(self, Self::Nodes | Self::Datacenters) { Format::TWO } else { Format::ONE }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Variables(Vec<OpenVariable>),
    Instances(Vec<CatalogueEntry>),
    Services(Vec<ServiceSummary>),
    /// The token that proves who the task is.
    Identity(String),
    /// Why the query cannot be answered, for people.
    Refused(String),
    Nodes(Vec<NodeSummary>),
    Datacenters(Vec<String>),
}

/// What a record, and a text in a list or map, take in memory beside their bytes.
const RECORD_WEIGHT: usize = 384;
const TEXT_WEIGHT: usize = 48;

impl Answer {
    /// Roughly its memory, and more than its size on the link.
    pub fn weight(&self) -> usize {
        match self {
            Self::Variables(all) => all.iter().map(OpenVariable::weight).sum(),
            Self::Instances(all) => all.iter().map(instance_weight).sum(),
            Self::Services(all) => all.iter().map(ServiceSummary::weight).sum(),
            Self::Nodes(all) => all.iter().map(NodeSummary::weight).sum(),
            Self::Datacenters(all) => weight_of(all),
            Self::Identity(text) | Self::Refused(text) => text.len(),
        }
    }
}

fn weight_of<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| TEXT_WEIGHT + text.len()).sum()
}

/// Its part of [`Answer::weight`].
pub fn instance_weight(entry: &CatalogueEntry) -> usize {
    let CatalogueEntry { instance, job, node_name, datacenter, .. } = entry;
    let task = instance.task.as_ref().map_or(0, |task| task.len());
    let names = instance.name.len() + task + job.namespace.len() + job.id.len();
    let checks = instance.checks.iter().flat_map(|check| [&check.id, &check.name, &check.output]);
    let texts = [&instance.id, &instance.address, node_name, datacenter].into_iter().chain(&instance.tags);
    RECORD_WEIGHT + names + weight_of(texts.chain(instance.meta.keys()).chain(instance.meta.values()).chain(checks))
}

impl OpenVariable {
    pub fn weight(&self) -> usize {
        RECORD_WEIGHT + self.namespace.len() + self.path.len() + weight_of(self.items.keys().chain(self.items.values()))
    }
}

impl ServiceSummary {
    pub fn weight(&self) -> usize {
        2 * TEXT_WEIGHT + self.name.len() + weight_of(&self.tags)
    }
}

/// What a template sees of a node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSummary {
    pub id: NodeId,
    pub name: String,
    pub address: String,
    pub datacenter: String,
    pub meta: Labels,
}

impl NodeSummary {
    pub fn of(info: &NodeInfo) -> Self {
        Self {
            id: info.id,
            name: info.name.clone(),
            address: info.network(HostNetwork::DEFAULT).map(|network| network.address.to_string()).unwrap_or_default(),
            datacenter: info.datacenter.clone(),
            meta: info.meta.clone(),
        }
    }

    pub fn weight(&self) -> usize {
        let texts = [&self.name, &self.address, &self.datacenter].into_iter();
        RECORD_WEIGHT + weight_of(texts.chain(self.meta.keys()).chain(self.meta.values()))
    }
}

/// A variable with its items decrypted.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenVariable {
    pub namespace: Namespace,
    pub path: VariablePath,
    pub items: Labels,
    pub create_index: Index,
    pub modify_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl std::fmt::Debug for OpenVariable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OpenVariable").field("path", &self.path).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceSummary {
    pub name: ServiceName,
    pub tags: Vec<String>,
}
