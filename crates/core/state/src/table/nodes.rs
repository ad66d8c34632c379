//! Nodes, each with its allocations and what they hold.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, ordmap::DiffItem};
use tarpan_model::{
    Index,
    alloc::Allocation,
    cluster::SyncStatus,
    id::{AllocId, NodeId},
    node::{Node, NodeInfo, NodeStatus},
    time::Nanos,
};

use super::{Events, RowOwner, TableSpec};
use crate::{Change, RowEvent, Snapshot, Table, Topic, Touched, Usage, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct Nodes {
    entries: OrdMap<NodeId, Shared>,
    draining: OrdSet<NodeId>,
    /// Those that are alive and have seen a history that the state lacks.
    pub(super) diverged: OrdSet<NodeId>,
    /// Each with the number of its nodes.
    datacenters: OrdMap<String, usize>,
}

impl Nodes {
    /// Moves one node between datacenters, and says whether one has come or gone.
    fn recount(&mut self, from: Option<&String>, to: Option<&String>) -> bool {
        let mut has_changed = false;
        for (name, step) in from.map(|name| (name, -1)).into_iter().chain(to.map(|name| (name, 1))) {
            let before = self.datacenters.get(name).copied().unwrap_or(0);
            let after = before.saturating_add_signed(step);
            super::set(&mut self.datacenters, name.clone(), (after > 0).then_some(after));
            has_changed |= before == 0 || after == 0;
        }
        has_changed
    }
}

/// What [`Topic::LiveNodes`] is about.
fn as_listed(node: &Option<Arc<Node>>) -> Option<impl PartialEq> {
    let NodeInfo { name, networks, datacenter, meta, .. } =
        &*node.as_ref().filter(|node| node.status != NodeStatus::Down)?.info;
    Some((name, networks, datacenter, meta))
}

impl TableSpec for Nodes {
    type Key = NodeId;
    type Row = Arc<Node>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::PutsAndDeletes {
        put: |row| RowEvent::Node(row),
        last: |view, id| view.node(*id).cloned().map(Change::PutNode),
    };

    fn key(row: &Self::Row) -> Self::Key {
        row.id()
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.nodes().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, id: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let is_up = |node: Option<&Arc<Node>>| node.is_some_and(|node| node.is_presumed_up());
        let listed = (is_up(view.node(id)) != is_up(row.as_ref())).then(|| view.listed(view.allocs_on(id)));
        let old = view.edit_node(id, touched, |entry| std::mem::replace(&mut entry.node, row.clone()));
        if let Some(before) = listed {
            touched.effects.note_instances(before, view.listed(view.allocs_on(id)));
        }
        touched.table(Table::Nodes);
        if as_listed(&old) != as_listed(&row) {
            touched.mark(Topic::LiveNodes);
        }
        let [from, to] = [&old, &row].map(|node| node.as_ref().map(|node| &node.info.datacenter));
        if from != to && view.tables.nodes.recount(from, to) {
            touched.mark(Topic::Datacenters);
        }
        if super::set_member(
            &mut view.tables.nodes.draining,
            &id,
            row.as_ref().is_some_and(|node| node.drain.is_some()),
        ) {
            touched.mark(Topic::Drains);
        }
        let has_diverged =
            row.as_ref().is_some_and(|node| node.sync_status == SyncStatus::Diverged && node.keeps_allocs());
        if super::set_member(&mut view.tables.nodes.diverged, &id, has_diverged) {
            touched.table(Table::Settings);
            touched.mark(Topic::Capacity);
        }
        if let Some(new) = row.as_ref().filter(|new| new.is_schedulable())
            && !old.as_ref().is_some_and(|old| old.is_schedulable() && old.info == new.info)
        {
            touched.mark(Topic::Capacity);
        }
        if old.map(|node| node.is_presumed_up()) != row.as_ref().map(|node| node.is_presumed_up()) {
            view.allocs_on(id).for_each(|alloc| super::catalogue::touch(alloc, touched));
        }
        if row.is_none() {
            touched.row(Topic::NodeWork(id));
        }
    }
}

/// Equal only to its own clones, so that a diff of two snapshots never looks inside.
#[derive(Debug, Clone, Default)]
struct Shared(Arc<NodeEntry>);

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// It outlives its node for as long as allocations name that node.
#[derive(Debug, Clone, Default)]
pub struct NodeEntry {
    node: Option<Arc<Node>>,
    node_allocs: NodeAllocs,
    usage: Usage,
    touched: Index,
}

impl NodeEntry {
    pub fn node(&self) -> Option<&Arc<Node>> {
        self.node.as_ref()
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    pub fn node_allocs(&self) -> &NodeAllocs {
        &self.node_allocs
    }

    /// When the node or one of its allocations last changed.
    pub fn touched(&self) -> Index {
        self.touched
    }
}

/// All allocations of a node, each with its `desired_index`. Cloning it is cheap.
#[derive(Debug, Clone, Default)]
pub struct NodeAllocs(OrdMap<AllocId, Index>);

impl NodeAllocs {
    /// Those that were added or removed since `older`, or of which the servers' part has changed.
    pub fn changed_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = AllocId> {
        older.0.diff(&self.0).map(changed_key)
    }
}

fn changed_key<K: Copy, V>(item: DiffItem<'_, '_, K, V>) -> K {
    match item {
        DiffItem::Add(key, _) | DiffItem::Remove(key, _) | DiffItem::Update { new: (key, _), .. } => *key,
    }
}

impl Snapshot {
    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.node_entry(id)?.node()
    }

    pub fn node_entry(&self, id: NodeId) -> Option<&NodeEntry> {
        self.tables.nodes.entries.get(&id).map(|entry| &*entry.0)
    }

    /// By id.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &Arc<Node>> {
        self.tables.nodes.entries.values().filter_map(|entry| entry.0.node())
    }

    pub fn nodes_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &Arc<Node>> + use<'_> {
        let entries = NodeId::with_prefix(prefix).into_iter().flat_map(|span| self.tables.nodes.entries.range(span));
        entries.filter_map(|(_, entry)| entry.0.node())
    }

    /// Those that have a node, by name.
    pub fn datacenters(&self) -> impl Iterator<Item = &String> {
        self.tables.nodes.datacenters.keys()
    }

    pub fn draining_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.tables.nodes.draining.iter().filter_map(|id| self.node(*id))
    }

    /// The nodes whose entry differs from that in `older`, which may be any snapshot, at a cost in proportion to them.
    pub fn nodes_changed_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = NodeId> {
        older.tables.nodes.entries.diff(&self.tables.nodes.entries).map(changed_key)
    }

    /// Live or not, by id.
    pub fn allocs_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Allocation>> {
        self.node_entry(node).into_iter().flat_map(|entry| entry.node_allocs.0.keys()).filter_map(|id| self.alloc(*id))
    }

    /// The longest that any live allocation of a node may stay out of touch before it counts as lost.
    pub fn longest_disconnect(&self, node: NodeId) -> Option<Nanos> {
        self.allocs_on(node).filter(|alloc| alloc.is_live()).filter_map(|alloc| alloc.task_group()?.lost_after()).max()
    }

    fn edit_node<T>(&mut self, id: NodeId, touched: &mut Touched, edit: impl FnOnce(&mut NodeEntry) -> T) -> T {
        let entry = Arc::make_mut(&mut self.tables.nodes.entries.entry(id).or_default().0);
        entry.touched = self.index;
        let result = edit(entry);
        if entry.node.is_none() && entry.node_allocs.0.is_empty() {
            self.tables.nodes.entries.remove(&id);
        }
        touched.row(Topic::Node(id));
        result
    }

    /// Keeps a node's entry in step with one of its allocations.
    pub(super) fn index_on_node(&mut self, old: Option<&Allocation>, new: Option<&Allocation>, touched: &mut Touched) {
        let Some(alloc) = new.or(old) else { return };
        let [held, holds] = [old, new].map(|alloc| alloc.filter(|a| a.is_live()).map(|a| &a.reservation));
        let [was, is] = [old, new].map(|alloc| alloc.map(|alloc| alloc.desired_index));
        self.edit_node(alloc.node_id, touched, |entry| {
            if held != holds {
                held.into_iter().for_each(|held| entry.usage.remove(held));
                holds.into_iter().for_each(|holds| entry.usage.add(holds));
            }
            if was != is {
                super::set(&mut entry.node_allocs.0, alloc.id, is);
            }
        });
        if was != is {
            touched.row(Topic::NodeWork(alloc.node_id));
        }
        if held.is_some() && held != holds {
            touched.mark(Topic::Capacity);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_of_nodes_and_datacenters_are_marked_only_when_they_change() {
        let mut view = Snapshot::default();
        let mut write = |id: u128, node: Option<(&str, NodeStatus, bool)>| {
            let (id, mut touched) = (NodeId::from_u128(id), Touched::default());
            let row = node.map(|(datacenter, status, eligible)| {
                let info = Arc::new(NodeInfo { id, datacenter: datacenter.into(), ..NodeInfo::default() });
                Arc::new(Node { info, status, eligible, ..Node::default() })
            });
            Nodes::write(&mut view, id, row, &mut touched);
            let [nodes, datacenters] = [Topic::LiveNodes, Topic::Datacenters].map(|it| touched.marked.contains(&it));
            (nodes, datacenters, Vec::from_iter(view.datacenters().cloned()).join(" "))
        };
        assert_eq!(write(1, Some(("a", NodeStatus::Ready, true))), (true, true, "a".into()));
        assert_eq!(write(2, Some(("a", NodeStatus::Ready, true))), (true, false, "a".into()));
        assert_eq!(write(2, Some(("a", NodeStatus::Ready, false))), (false, false, "a".into()));
        assert_eq!(write(2, Some(("b", NodeStatus::Ready, false))), (true, true, "a b".into()));
        assert_eq!(write(1, Some(("a", NodeStatus::Down, true))), (true, false, "a b".into()));
        assert_eq!(write(1, None), (false, true, "b".into()));
    }
}
