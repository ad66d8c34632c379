//! Works out which changes of the catalogue one DNS directory has not been sent yet.
//!
//! Invariant: the updates, applied in order, give exactly the healthy instances of the last snapshot.

use std::collections::{BTreeMap, BTreeSet};

use tarpan_link::{DirectoryUpdate, Endpoint, ServiceChanges};
use tarpan_model::{
    Index,
    id::{Namespace, NodeId, ServiceName},
    service::ServiceInstance,
};
use tarpan_state::{Snapshot, Table, Topic};

/// No longer name can be asked for or given as an answer.
const MAX_NAME_BYTES: usize = 255;
/// A service travels in one message. Past this, its further instances are listed without their tags.
const MAX_TAG_BYTES: usize = 16 << 20;
const MAX_ENDPOINTS: usize = 100_000;

#[derive(Debug)]
pub struct DirectoryFeed {
    guarded: bool,
    /// The node that is sent only the environments in which it has an unfinished allocation.
    only_for: Option<NodeId>,
    /// The indexes of the topics at the last read.
    seen_indexes: Option<Vec<Index>>,
    sent: BTreeMap<Namespace, Sent>,
}

#[derive(Debug, Default)]
struct Sent {
    index: Index,
    services: BTreeMap<ServiceName, Index>,
}

impl DirectoryFeed {
    /// For a node, or with `None` for the server itself. `guarded` says that access control is on.
    pub fn new(guarded: bool, node: Option<NodeId>) -> Self {
        Self { guarded, only_for: node.filter(|_| guarded), seen_indexes: None, sent: BTreeMap::new() }
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> + use<> {
        [Table::Services, Table::Environments].map(Topic::Table).into_iter().chain(self.only_for.map(Topic::Node))
    }

    /// `None` if nothing has changed, which is quick to find out.
    pub fn next_update(&mut self, view: &Snapshot) -> Option<DirectoryUpdate> {
        let indexes: Vec<Index> = self.topics().map(|topic| view.index_of(&topic)).collect();
        if self.seen_indexes.as_ref() == Some(&indexes) {
            return None;
        }
        let first = self.seen_indexes.replace(indexes).is_none();
        let visible: BTreeSet<&Namespace> = match self.only_for {
            Some(node) => {
                let unfinished = view.allocs_on(node).filter(|alloc| !alloc.status().is_terminal());
                unfinished.map(|alloc| &alloc.job_key.namespace).collect()
            }
            None => view.environments().map(|environment| &environment.name).collect(),
        };
        let gone = self.sent.extract_if(.., |name, _| !visible.contains(name));
        let mut environments: BTreeMap<_, _> = gone.map(|(name, _)| (name, None)).collect();
        for name in visible {
            let is_new = !self.sent.contains_key(name);
            let changes = self.sent.entry(name.clone()).or_default().changes_since_sent(view, name);
            if is_new || !changes.is_empty() {
                environments.insert(name.clone(), Some(changes));
            }
        }
        (first || !environments.is_empty()).then_some(DirectoryUpdate { first, guarded: self.guarded, environments })
    }
}

impl Sent {
    fn changes_since_sent(&mut self, view: &Snapshot, environment: &Namespace) -> ServiceChanges {
        let index = view.index_of(&Topic::Within(Table::Services, environment.clone()));
        let mut changes = ServiceChanges::new();
        if std::mem::replace(&mut self.index, index) == index {
            return changes;
        }
        let mut before = std::mem::take(&mut self.services);
        for name in view.service_names(environment) {
            let index = view.index_of(&Topic::Service(environment.clone(), name.clone()));
            if before.remove(name) != Some(index) {
                changes.insert(name.clone(), Some(endpoints(view, environment, name)));
            }
            self.services.insert(name.clone(), index);
        }
        changes.extend(before.into_keys().map(|name| (name, None)));
        changes
    }
}

fn endpoints(view: &Snapshot, environment: &Namespace, name: &ServiceName) -> Vec<Endpoint> {
    // Most tags are a proxy's settings, which are long and which nobody can ask for.
    let is_name = |tag: &String| {
        tag.len() <= MAX_NAME_BYTES && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let mut tag_bytes = 0;
    let endpoint = |instance: ServiceInstance| {
        let mut tags: Vec<_> = instance.tags.into_iter().filter(is_name).collect();
        tag_bytes += tags.iter().map(|tag| size_of::<String>() + tag.len()).sum::<usize>();
        if tag_bytes > MAX_TAG_BYTES {
            tags = Vec::new();
        }
        Endpoint { address: instance.address, port: instance.port, tags }
    };
    let healthy = view.instances(environment, name).filter(|entry| entry.healthy).map(|entry| entry.instance);
    healthy.filter(|instance| instance.address.len() <= MAX_NAME_BYTES).take(MAX_ENDPOINTS).map(endpoint).collect()
}
