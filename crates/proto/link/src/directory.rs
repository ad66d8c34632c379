//! The part of the catalogue from which a node answers DNS queries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::id::{Namespace, ServiceName};

/// An update is cut here. A node that gets a first one in parts lacks some services for a moment, so this is high.
const PART_BYTES: usize = 8 << 20;

/// Changes to a node's directory. The first on a connection replaces all that the node had.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DirectoryUpdate {
    pub first: bool,
    /// Access control is on, so tasks may look only into their own environments, and a node has only those.
    pub guarded: bool,
    /// `None` for an environment that is gone, or no longer the node's to know.
    pub environments: BTreeMap<Namespace, Option<ServiceChanges>>,
}

impl DirectoryUpdate {
    /// Updates that each fit a message, and that in order have the same effect.
    pub fn into_parts(self) -> Vec<Self> {
        let Self { first, guarded, environments } = self;
        let (mut parts, mut part, mut bytes) = (Vec::new(), Self { first, guarded, ..Self::default() }, 0);
        for (environment, changes) in environments {
            part.environments.insert(environment.clone(), changes.as_ref().map(|_| ServiceChanges::new()));
            for change in changes.into_iter().flatten() {
                if bytes >= PART_BYTES {
                    parts.push(std::mem::replace(&mut part, Self { guarded, ..Self::default() }));
                    bytes = 0;
                }
                bytes += crate::encoded_size(&change);
                part.environments.entry(environment.clone()).or_default().get_or_insert_default().extend([change]);
            }
        }
        parts.push(part);
        parts
    }
}

/// The healthy agents, which are sent only to a node that asks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentDirectory {
    pub servers: Vec<Endpoint>,
    /// `None` if a caller without a token may not see the nodes.
    pub clients: Option<Vec<Endpoint>>,
}

/// The healthy instances of each service that has changed. `None` for one that has no instance, healthy or not.
pub type ServiceChanges = BTreeMap<ServiceName, Option<Vec<Endpoint>>>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    /// An IP address or a host name.
    pub address: String,
    pub port: u16,
    /// Those that could be part of a name.
    pub tags: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_part_of_a_large_update_replaces_the_directory() {
        let endpoint = Endpoint { address: "x".repeat(PART_BYTES / 2), ..Endpoint::default() };
        let services = ["a", "b", "c"].map(|name| (name.into(), Some(vec![endpoint.clone()])));
        let environments = [("big".into(), Some(services.into())), ("gone".into(), None)].into();
        let parts = DirectoryUpdate { first: true, guarded: true, environments }.into_parts();
        let outline = |part: &DirectoryUpdate| {
            let counts = part.environments.values().map(|changes| changes.as_ref().map(BTreeMap::len));
            (part.first, part.guarded, counts.collect::<Vec<_>>())
        };
        let expected = [(true, true, vec![Some(2)]), (false, true, vec![Some(1), None])];
        assert_eq!(parts.iter().map(outline).collect::<Vec<_>>(), expected);
    }
}
