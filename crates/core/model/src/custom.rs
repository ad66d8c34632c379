//! Custom resources: objects of kinds that add-on modules declare.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Index,
    id::{KindName, ModuleName, ResourceName},
    job::Object,
    time::Timestamp,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceKind {
    pub kind: KindName,
    pub group: String,
    pub plural: String,
    /// The singular and the short names.
    pub aliases: Vec<String>,
    /// The `openAPIV3Schema` of each version that is served.
    pub versions: BTreeMap<String, Object>,
    /// The version of an object that names none.
    pub default_version: String,
    /// The module that declared it last.
    pub module: ModuleName,
}

impl ResourceKind {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [self.kind.as_str(), &self.plural].into_iter().chain(self.aliases.iter().map(String::as_str))
    }

    /// In any letter case.
    pub fn is_called(&self, name: &str) -> bool {
        self.names().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn api_version(&self, version: &str) -> String {
        if self.group.is_empty() { version.to_owned() } else { format!("{}/{version}", self.group) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CustomResource {
    pub kind: KindName,
    pub name: ResourceName,
    /// The whole object, with defaults, and without the metadata that the fields below give.
    pub object: Object,
    /// Rises when anything but `metadata` and `status` changes.
    pub generation: u64,
    pub create_time: Timestamp,
    pub create_index: Index,
    pub modify_index: Index,
}
