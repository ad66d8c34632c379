//! The queries that one node follows for its tasks, and the caps on them.
//!
//! Invariant: a query is refused only for what its own allocation or environment holds.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tarpan_link::{Cap, Charge, Ledger, OverCap, Query};
use tarpan_model::id::{AllocId, NodeId, TaskName};
use tarpan_state::{Snapshot, Table, Topic};

use super::{
    answers::TaskQuery,
    query_group::{QueryChanges, QueryGroup, WatchedQuery},
};

/// A node applies the lower [`Cap::LOOKUPS`] itself. One of an earlier release may run a task that has this many.
const LOOKUPS: Cap = Cap { per_allocation: 16_384, ..Cap::LOOKUPS };
/// A task that has used up its lookups leaves its siblings their tokens.
const IDENTITIES: Cap = Cap { what: "requests for tokens", ..Cap::LOOKUPS };
const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(super) enum QueryRefused {
    #[error("allocation {0} is not on this node")]
    Foreign(AllocId),
    #[error("the name is longer than {MAX_NAME_BYTES} bytes")]
    LongName,
    #[error(transparent)]
    OverCap(#[from] OverCap),
}

pub(super) struct Queries {
    lookups: Ledger,
    identities: Ledger,
    data: Ledger,
    /// Each with the topic of its group.
    by_id: HashMap<u64, (Topic, Charge)>,
    /// Each with the number of its queries.
    groups: BTreeMap<Topic, (Arc<QueryChanges>, usize)>,
    unstarted: BTreeMap<Topic, QueryGroup>,
}

impl Default for Queries {
    fn default() -> Self {
        Self {
            lookups: Ledger::new(&LOOKUPS),
            identities: Ledger::new(&IDENTITIES),
            data: Ledger::new(&Cap::LOOKUP_DATA),
            by_id: HashMap::new(),
            groups: BTreeMap::new(),
            unstarted: BTreeMap::new(),
        }
    }
}

impl Queries {
    /// A node asks only on behalf of its own allocations, and so only in their namespaces.
    pub(super) fn add(
        &mut self,
        view: &Snapshot,
        node: NodeId,
        id: u64,
        alloc: AllocId,
        task: TaskName,
        query: Query,
    ) -> Result<(), QueryRefused> {
        self.remove(id);
        let found = view.alloc(alloc).filter(|alloc| alloc.node_id == node).ok_or(QueryRefused::Foreign(alloc))?;
        let namespace = found.job_key.namespace.clone();
        let (table, name, own_topic) = match &query {
            Query::Variable { path } => {
                (Table::Variables, path.as_str(), Some(Topic::Variable(namespace.clone(), path.clone())))
            }
            Query::Variables { prefix } => (Table::Variables, prefix.as_str(), None),
            Query::Service { name } => {
                (Table::Services, name.as_str(), Some(Topic::Service(namespace.clone(), name.clone())))
            }
            Query::Services => (Table::Services, "", None),
            Query::Nodes => (Table::Nodes, "", Some(Topic::LiveNodes)),
            Query::Datacenters => (Table::Nodes, "", Some(Topic::Datacenters)),
            Query::Identity => (Table::Allocs, "", Some(Topic::Alloc(alloc))),
        };
        if name.len().max(task.len()) > MAX_NAME_BYTES {
            return Err(QueryRefused::LongName);
        }
        let ledger = if query == Query::Identity { &self.identities } else { &self.lookups };
        let query_group = Topic::Within(table, namespace.clone());
        self.by_id.insert(id, (query_group.clone(), ledger.charge(alloc, &namespace, 1)?));
        let (changes, count) = self.groups.entry(query_group.clone()).or_insert_with(|| {
            let new = QueryGroup::new(namespace.clone(), query_group.clone());
            let changes = new.changes();
            self.unstarted.insert(query_group.clone(), new);
            (changes, 0)
        });
        *count += 1;
        let charge = self.data.open(alloc, &namespace);
        changes.add(
            id,
            WatchedQuery::new(TaskQuery { alloc, task, namespace, query }, own_topic.unwrap_or(query_group), charge),
        );
        Ok(())
    }

    pub(super) fn remove(&mut self, id: u64) {
        let Some((query_group, _charge)) = self.by_id.remove(&id) else { return };
        let Some((changes, count)) = self.groups.get_mut(&query_group) else { return };
        changes.remove(id);
        *count -= 1;
        if *count == 0 {
            changes.close();
            self.groups.remove(&query_group);
            self.unstarted.remove(&query_group);
        }
    }

    /// The groups that nobody runs yet.
    pub(super) fn take_new_groups(&mut self) -> impl Iterator<Item = QueryGroup> + use<> {
        std::mem::take(&mut self.unstarted).into_values()
    }
}
