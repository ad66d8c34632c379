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
pub(crate) struct Slot(u32);

impl Slot {
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub node: Arc<Node>,
    pub usage: Usage,
    lowest_priority: OnceCell<Option<u32>>,
}

#[derive(Debug, Default)]
pub(crate) struct Fleet {
    view: Snapshot,
    slots: HashMap<NodeId, Slot>,
    machines: Vec<Option<Machine>>,
    vacant: Vec<Slot>,
    pool_sizes: BTreeMap<PoolName, u32>,
}

impl Fleet {
    pub fn follow(&mut self, view: &Snapshot, partitions: &mut Partitions) {
        let older = std::mem::replace(&mut self.view, view.clone());
        for id in view.nodes_changed_since(&older) {
            let machine = view.node_entry(id).and_then(|entry| {
                let (node, usage) = (entry.node()?.clone(), entry.usage().clone());
                Some(Machine { node, usage, lowest_priority: OnceCell::new() })
            });
            let slot = match (self.slot(id), &machine) {
                (Some(slot), _) => slot,
                (None, Some(_)) => self.admit(id),
                (None, None) => continue,
            };
            let old = std::mem::replace(&mut self.machines[slot.index()], machine);
            match (&old, &self.machines[slot.index()]) {
                (Some(old), Some(new)) if Arc::ptr_eq(&old.node, &new.node) => {
                    if old.usage.amount == new.usage.amount {
                        continue;
                    }
                }
                (old, new) => {
                    for (machine, change) in [(old, -1), (new, 1)] {
                        let Some(pool) = machine.as_ref().map(|machine| &machine.node.info.pool) else { continue };
                        let size = self.pool_sizes.entry(pool.clone()).or_default();
                        *size = size.saturating_add_signed(change);
                        if *size == 0 {
                            self.pool_sizes.remove(pool);
                        }
                    }
                    if new.is_none() {
                        self.slots.remove(&id);
                        self.vacant.push(slot);
                    }
                }
            }
            partitions.note_change(slot);
        }
    }

    fn admit(&mut self, id: NodeId) -> Slot {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.machines.push(None);
            Slot(self.machines.len() as u32 - 1)
        });
        self.slots.insert(id, slot);
        slot
    }

    pub fn view(&self) -> &Snapshot {
        &self.view
    }

    pub fn slot(&self, id: NodeId) -> Option<Slot> {
        self.slots.get(&id).copied()
    }

    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.slot(id).map(|slot| &self[slot].node)
    }

    /// Whether or not they take work.
    pub fn pool_size(&self, pool: &PoolName) -> u32 {
        if *pool == PoolName::ALL { self.slots.len() as u32 } else { self.pool_sizes.get(pool).copied().unwrap_or(0) }
    }

    /// Of the node's live allocations.
    pub fn lowest_priority(&self, slot: Slot, meter: &Meter<'_>) -> Option<u32> {
        let machine = &self[slot];
        *machine.lowest_priority.get_or_init(|| {
            let allocs = self.view.allocs_on(machine.node.id()).inspect(|_| _ = meter.spend_on_cache(1));
            allocs.filter(|alloc| alloc.is_live()).map(|alloc| alloc.job.priority).min()
        })
    }
}

impl Index<Slot> for Fleet {
    type Output = Machine;

    fn index(&self, slot: Slot) -> &Machine {
        self.machines[slot.index()].as_ref().expect("slots are handed out only for nodes of the latest snapshot")
    }
}
