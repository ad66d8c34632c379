//! Nodes ordered by their free room, so that the next one with enough is found without looking at those with too
//! little.
//!
//! Each class of nodes is a treap ordered by free memory, in which every subtree knows its most free CPU and disk.
//! Invariant: what a search returns depends on the entries alone, never on the order in which they came.

use tarpan_model::{id::NodeId, resources::Amount, scheduling::Algorithm};

use super::NodeHandle;

/// A node's place in the order. Ids are unique, so no two are equal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    memory_mb: u64,
    cpu: u64,
    id: NodeId,
}

#[derive(Debug, Clone, Copy, Default)]
struct Entry {
    key: Key,
    disk_mb: u64,
    /// Of this entry and all below it.
    most_cpu: u64,
    most_disk_mb: u64,
    smaller: Tree,
    larger: Tree,
}

/// The root of one class's entries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Tree(Option<NodeHandle>);

/// The entries of all trees. A handle is in at most one.
#[derive(Debug, Default)]
pub(super) struct Forest(Vec<Entry>);

/// Scatters handles, which keeps a tree's depth near the logarithm of its size. No two handles get the same rank.
fn rank(handle: NodeHandle) -> u32 {
    let mixed = (handle.0 ^ (handle.0 >> 16)).wrapping_mul(0x7feb_352d);
    let mixed = (mixed ^ (mixed >> 15)).wrapping_mul(0x846c_a68b);
    mixed ^ (mixed >> 16)
}

impl Forest {
    fn at(&self, handle: NodeHandle) -> &Entry {
        &self.0[handle.index()]
    }

    #[must_use]
    pub fn insert(&mut self, tree: Tree, handle: NodeHandle, id: NodeId, free: Amount) -> Tree {
        if self.0.len() <= handle.index() {
            self.0.resize(handle.index() + 1, Entry::default());
        }
        let key = Key { memory_mb: free.memory_mb, cpu: free.cpu, id };
        self.0[handle.index()] = Entry { key, disk_mb: free.disk_mb, ..Entry::default() };
        self.add(tree, handle, key)
    }

    fn add(&mut self, tree: Tree, handle: NodeHandle, key: Key) -> Tree {
        let Some(root) = tree.0.filter(|root| rank(*root) > rank(handle)) else {
            let (smaller, larger) = self.split(tree, key);
            return self.link(handle, smaller, larger);
        };
        let Entry { key: root_key, mut smaller, mut larger, .. } = *self.at(root);
        let side = if key < root_key { &mut smaller } else { &mut larger };
        *side = self.add(*side, handle, key);
        self.link(root, smaller, larger)
    }

    #[must_use]
    pub fn remove(&mut self, tree: Tree, handle: NodeHandle) -> Tree {
        let Some(root) = tree.0 else { return tree };
        let Entry { key, mut smaller, mut larger, .. } = *self.at(root);
        if root == handle {
            return self.join(smaller, larger);
        }
        let side = if self.at(handle).key < key { &mut smaller } else { &mut larger };
        *side = self.remove(*side, handle);
        self.link(root, smaller, larger)
    }

    fn split(&mut self, tree: Tree, at: Key) -> (Tree, Tree) {
        let Some(root) = tree.0 else { return (tree, tree) };
        let Entry { key, smaller, larger, .. } = *self.at(root);
        if key < at {
            let (below, above) = self.split(larger, at);
            (self.link(root, smaller, below), above)
        } else {
            let (below, above) = self.split(smaller, at);
            (below, self.link(root, above, larger))
        }
    }

    fn join(&mut self, below: Tree, above: Tree) -> Tree {
        match (below.0, above.0) {
            (None, _) => above,
            (_, None) => below,
            (Some(low), Some(high)) if rank(low) > rank(high) => {
                let larger = self.join(self.at(low).larger, above);
                self.link(low, self.at(low).smaller, larger)
            }
            (_, Some(high)) => {
                let smaller = self.join(below, self.at(high).smaller);
                self.link(high, smaller, self.at(high).larger)
            }
        }
    }

    fn link(&mut self, root: NodeHandle, smaller: Tree, larger: Tree) -> Tree {
        let (mut cpu, mut disk_mb) = (self.at(root).key.cpu, self.at(root).disk_mb);
        for child in [smaller.0, larger.0].into_iter().flatten() {
            (cpu, disk_mb) = (cpu.max(self.at(child).most_cpu), disk_mb.max(self.at(child).most_disk_mb));
        }
        let entry = &mut self.0[root.index()];
        (entry.smaller, entry.larger, entry.most_cpu, entry.most_disk_mb) = (smaller, larger, cpu, disk_mb);
        Tree(Some(root))
    }

    /// The first node past `after` that has `wanted` free and that `accept` takes: the fullest first for bin packing,
    /// and otherwise the emptiest.
    pub fn next(
        &self,
        tree: Tree,
        after: Option<NodeHandle>,
        wanted: Amount,
        algorithm: Algorithm,
        accept: &mut impl FnMut(NodeHandle) -> bool,
    ) -> Option<NodeHandle> {
        let root = tree.0?;
        let entry = self.at(root);
        if entry.most_cpu < wanted.cpu || entry.most_disk_mb < wanted.disk_mb {
            return None;
        }
        if entry.key.memory_mb < wanted.memory_mb {
            return self.next(entry.larger, after, wanted, algorithm, accept);
        }
        let after_key = after.map(|handle| self.at(handle).key);
        let (early, late, passed) = match algorithm {
            Algorithm::Binpack => (entry.smaller, entry.larger, after_key.is_some_and(|after| entry.key <= after)),
            Algorithm::Spread => (entry.larger, entry.smaller, after_key.is_some_and(|after| entry.key >= after)),
        };
        if passed {
            return self.next(late, after, wanted, algorithm, accept);
        }
        let roomy = entry.key.cpu >= wanted.cpu && entry.disk_mb >= wanted.disk_mb;
        self.next(early, after, wanted, algorithm, accept)
            .or_else(|| (roomy && accept(root)).then_some(root))
            .or_else(|| self.next(late, None, wanted, algorithm, accept))
    }

    pub fn for_each(&self, tree: Tree, visit: &mut impl FnMut(NodeHandle)) {
        if let Some(root) = tree.0 {
            self.for_each(self.at(root).smaller, visit);
            visit(root);
            self.for_each(self.at(root).larger, visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, iter::successors};

    use super::*;

    #[test]
    fn a_search_yields_what_filtering_a_sorted_list_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let amount =
            |rng: &mut fastrand::Rng| Amount { cpu: rng.u64(..8), memory_mb: rng.u64(..8), disk_mb: rng.u64(..8) };
        let (mut forest, mut tree, mut plain) = (Forest::default(), Tree::default(), BTreeMap::new());
        for _ in 0..1000 {
            let handle = NodeHandle(rng.u32(..60));
            if plain.remove(&handle).is_some() {
                tree = forest.remove(tree, handle);
            }
            if rng.u8(..4) > 0 {
                let free = amount(&mut rng);
                plain.insert(handle, free);
                tree = forest.insert(tree, handle, NodeId::from_u128(handle.0.into()), free);
            }
            let (wanted, mut accept) = (amount(&mut rng), |handle: NodeHandle| !handle.0.is_multiple_of(5));
            let mut expected: Vec<NodeHandle> = plain.keys().copied().collect();
            expected.retain(|handle| wanted - plain[handle] == Amount::default() && accept(*handle));
            expected.sort_by_key(|handle| (plain[handle].memory_mb, plain[handle].cpu));
            for algorithm in [Algorithm::Binpack, Algorithm::Spread] {
                let mut next = |after| forest.next(tree, after, wanted, algorithm, &mut accept);
                assert_eq!(successors(next(None), |last| next(Some(*last))).collect::<Vec<_>>(), expected);
                expected.reverse();
            }
        }
    }
}
