//! The nodes of the latest snapshot, indexed for finding free capacity.
//!
//! Invariant: it is a cache. It follows snapshots at a cost in proportion to what changed between them, and no answer
//! depends on which snapshots it has seen before.

mod partition;
mod room;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashMap},
    ops::Index,
    sync::Arc,
};

use tarpan_model::{
    id::{NodeId, PoolName},
    node::Node,
};
use tarpan_state::{Snapshot, Usage};

pub(crate) use self::partition::{ClassId, Partition, Partitions};
use crate::meter::Meter;

/// A node's number in the cache. It depends on the order in which nodes came, so it must never decide anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeHandle(u32);

impl NodeHandle {
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug)]
pub(crate) struct CachedNode {
    pub node: Arc<Node>,
    pub usage: Usage,
    lowest_priority: OnceCell<Option<u32>>,
}

#[derive(Debug, Default)]
pub(crate) struct Fleet {
    view: Snapshot,
    handles: HashMap<NodeId, NodeHandle>,
    cached_nodes: Vec<Option<CachedNode>>,
    vacant: Vec<NodeHandle>,
    pool_sizes: BTreeMap<PoolName, u32>,
}

impl Fleet {
    pub fn follow(&mut self, view: &Snapshot, partitions: &mut Partitions) {
        let older = std::mem::replace(&mut self.view, view.clone());
        for id in view.nodes_changed_since(&older) {
            let cached = view.node_entry(id).and_then(|entry| {
                let (node, usage) = (entry.node()?.clone(), entry.usage().clone());
                Some(CachedNode { node, usage, lowest_priority: OnceCell::new() })
            });
            let handle = match (self.handle(id), &cached) {
                (Some(handle), _) => handle,
                (None, Some(_)) => self.admit(id),
                (None, None) => continue,
            };
            let old = std::mem::replace(&mut self.cached_nodes[handle.index()], cached);
            match (&old, &self.cached_nodes[handle.index()]) {
                (Some(old), Some(new)) if Arc::ptr_eq(&old.node, &new.node) => {
                    if old.usage.amount == new.usage.amount {
                        continue;
                    }
                }
                (old, new) => {
                    for (cached, change) in [(old, -1), (new, 1)] {
                        let Some(pool) = cached.as_ref().map(|cached| &cached.node.info.pool) else { continue };
                        let size = self.pool_sizes.entry(pool.clone()).or_default();
                        *size = size.saturating_add_signed(change);
                        if *size == 0 {
                            self.pool_sizes.remove(pool);
                        }
                    }
                    if new.is_none() {
                        self.handles.remove(&id);
                        self.vacant.push(handle);
                    }
                }
            }
            partitions.note_change(handle);
        }
    }

    fn admit(&mut self, id: NodeId) -> NodeHandle {
        let handle = self.vacant.pop().unwrap_or_else(|| {
            self.cached_nodes.push(None);
            NodeHandle(self.cached_nodes.len() as u32 - 1)
        });
        self.handles.insert(id, handle);
        handle
    }

    pub fn view(&self) -> &Snapshot {
        &self.view
    }

    pub fn handle(&self, id: NodeId) -> Option<NodeHandle> {
        self.handles.get(&id).copied()
    }

    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.handle(id).map(|handle| &self[handle].node)
    }

    /// Whether or not they take work.
    pub fn pool_size(&self, pool: &PoolName) -> u32 {
        if *pool == PoolName::ALL { self.handles.len() as u32 } else { self.pool_sizes.get(pool).copied().unwrap_or(0) }
    }

    /// Of the node's live allocations.
    pub fn lowest_priority(&self, handle: NodeHandle, meter: &Meter<'_>) -> Option<u32> {
        let cached = &self[handle];
        *cached.lowest_priority.get_or_init(|| {
            let allocs = self.view.allocs_on(cached.node.id()).inspect(|_| _ = meter.spend_on_cache(1));
            allocs.filter(|alloc| alloc.is_live()).map(|alloc| alloc.job.priority).min()
        })
    }
}

impl Index<NodeHandle> for Fleet {
    type Output = CachedNode;

    fn index(&self, handle: NodeHandle) -> &CachedNode {
        self.cached_nodes[handle.index()].as_ref().expect("slots are handed out only for nodes of the latest snapshot")
    }
}
