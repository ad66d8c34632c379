//! Splits the nodes that take work into classes that a job cannot tell apart, so that one node stands for its class.
//!
//! Jobs that read the same properties share a partition, and a property that a job does not read splits nothing for it.
//! Invariant: [`Partitions::by`] hands out a partition only once it is up to date with the fleet.

use std::{collections::HashMap, sync::Arc};

use tarpan_model::{
    id::{Namespace, NodeId},
    node::NodeInfo,
    resources::Amount,
    scheduling::Algorithm,
};

use super::{
    Fleet, NodeHandle,
    room::{Forest, Tree},
};
use crate::meter::Meter;

/// Beyond these, the environment with the most partitions loses its least recently used one.
const MOST_PARTITIONS: usize = 32;
/// A partition by more properties than this, or by longer names, is kept only until the next such is asked for.
const MOST_PROPERTIES: usize = 32;
const LONGEST_NAME: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ClassId(usize);

#[derive(Debug)]
pub(crate) struct Class {
    /// A node that is or was in the class.
    pub sample: Arc<NodeInfo>,
    pub size: u32,
    tree: Tree,
}

#[derive(Debug, Default)]
pub(crate) struct Partitions {
    /// For jobs that read no property.
    plain: Partition,
    /// Each with the environment that it was built for, the most recently used first.
    kept: Vec<(Namespace, Partition)>,
    wide: Option<Partition>,
}

impl Partitions {
    pub(super) fn note_change(&mut self, handle: NodeHandle) {
        let kept = self.kept.iter_mut().map(|(_, partition)| partition);
        kept.chain(&mut self.wide).chain([&mut self.plain]).for_each(|partition| partition.note_change(handle));
    }

    /// The partition for a job that reads these properties, which are sorted. `None` if the pass is aborted.
    pub fn by(
        &mut self,
        properties: &[&str],
        environment: &Namespace,
        fleet: &Fleet,
        meter: &Meter<'_>,
    ) -> Option<&Partition> {
        let partition = if meter.is_aborted() {
            return None;
        } else if properties.is_empty() {
            &mut self.plain
        } else if properties.len() > MOST_PROPERTIES || properties.iter().any(|name| name.len() > LONGEST_NAME) {
            let known = self.wide.take().filter(|wide| wide.properties == properties);
            let mut wide = known.unwrap_or_else(|| Partition::new(properties, fleet));
            // A half-built one is not kept, or it could grow beyond the step budget of any pass.
            return wide.catch_up(fleet, meter).then(|| &*self.wide.insert(wide));
        } else {
            match self.kept.iter().position(|(_, partition)| partition.properties == properties) {
                Some(at) => self.kept[..=at].rotate_right(1),
                None => {
                    self.kept.insert(0, (environment.clone(), Partition::new(properties, fleet)));
                    self.make_room();
                }
            }
            &mut self.kept[0].1
        };
        partition.catch_up(fleet, meter).then_some(&*partition)
    }

    fn make_room(&mut self) {
        if self.kept.len() > MOST_PARTITIONS {
            let share = |at: &usize| self.kept.iter().filter(|(owner, _)| *owner == self.kept[*at].0).count();
            // Of equals, this is the last.
            if let Some(at) = (1..self.kept.len()).max_by_key(share) {
                self.kept.remove(at);
            }
        }
    }
}

#[derive(Debug, Clone, Default)]
struct ClassMembership {
    /// With the description of the node that put it there.
    class: Option<(ClassId, Arc<NodeInfo>)>,
    changed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Partition {
    properties: Vec<String>,
    ids: HashMap<Box<[u8]>, ClassId>,
    /// Those in `vacant` have no nodes.
    classes: Vec<Class>,
    vacant: Vec<ClassId>,
    forest: Forest,
    members: Vec<ClassMembership>,
    changed: Vec<NodeHandle>,
}

impl Partition {
    fn new(properties: &[&str], fleet: &Fleet) -> Self {
        let properties = properties.iter().map(|name| (*name).to_owned()).collect();
        let mut partition = Self { properties, ..Self::default() };
        (0..fleet.cached_nodes.len() as u32).for_each(|handle| partition.note_change(NodeHandle(handle)));
        partition
    }

    fn note_change(&mut self, handle: NodeHandle) {
        if self.members.len() <= handle.index() {
            self.members.resize(handle.index() + 1, ClassMembership::default());
        }
        if !std::mem::replace(&mut self.members[handle.index()].changed, true) {
            self.changed.push(handle);
        }
    }

    /// Returns whether it is up to date.
    fn catch_up(&mut self, fleet: &Fleet, meter: &Meter<'_>) -> bool {
        let mut key = Vec::new();
        let steps = 16 + self.properties.iter().map(|name| 1 + name.len() / 64).sum::<usize>();
        while let Some(handle) = self.changed.pop_if(|_| meter.spend_on_cache(steps + key.len() / 8)) {
            let old = std::mem::take(&mut self.members[handle.index()]).class;
            if let Some((ClassId(id), _)) = old {
                let class = &mut self.classes[id];
                (class.tree, class.size) = (self.forest.remove(class.tree, handle), class.size - 1);
            }
            if let Some(cached) =
                fleet.cached_nodes[handle.index()].as_ref().filter(|cached| cached.node.is_schedulable())
            {
                let info = &cached.node.info;
                let id = match &old {
                    Some((id, described)) if Arc::ptr_eq(described, info) => *id,
                    _ => self.class_for(info, &mut key),
                };
                let (class, free) = (&mut self.classes[id.0], info.capacity() - cached.usage.amount);
                (class.tree, class.size) = (self.forest.insert(class.tree, handle, info.id, free), class.size + 1);
                self.members[handle.index()].class = Some((id, info.clone()));
            }
            if let Some((id, described)) = old.filter(|(id, _)| self.classes[id.0].size == 0) {
                write_key(&described, &self.properties, &mut key);
                self.ids.remove(&*key);
                self.vacant.push(id);
            }
        }
        self.changed.is_empty()
    }

    fn class_for(&mut self, node: &Arc<NodeInfo>, key: &mut Vec<u8>) -> ClassId {
        write_key(node, &self.properties, key);
        if let Some(id) = self.ids.get(&**key) {
            return *id;
        }
        let class = Class { sample: node.clone(), size: 0, tree: Tree::default() };
        let id = self.vacant.pop().unwrap_or(ClassId(self.classes.len()));
        match self.classes.get_mut(id.0) {
            Some(vacant) => *vacant = class,
            None => self.classes.push(class),
        }
        self.ids.insert(key.as_slice().into(), id);
        id
    }

    /// In no order that may decide anything.
    pub fn classes(&self) -> impl Iterator<Item = (ClassId, &Class)> {
        self.classes.iter().enumerate().filter(|(_, class)| class.size > 0).map(|(id, class)| (ClassId(id), class))
    }

    /// `None` if the node takes no work.
    pub fn class_of(&self, handle: NodeHandle) -> Option<ClassId> {
        self.members.get(handle.index())?.class.as_ref().map(|(id, _)| *id)
    }

    pub fn for_each_in(&self, class: ClassId, mut visit: impl FnMut(NodeHandle)) {
        self.forest.for_each(self.classes[class.0].tree, &mut visit);
    }

    /// The nodes of the classes that pass `test`, sorted.
    pub fn nodes_where(&self, fleet: &Fleet, test: impl Fn(&NodeInfo) -> bool) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        for (id, _) in self.classes().filter(|(_, class)| test(&class.sample)) {
            self.for_each_in(id, |handle| nodes.push(fleet[handle].node.id()));
        }
        nodes.sort_unstable();
        nodes
    }

    /// The class's first node past `after`, in the algorithm's order, that has `wanted` free and that `accept` takes.
    pub fn next_with_room(
        &self,
        class: ClassId,
        after: Option<NodeHandle>,
        wanted: Amount,
        algorithm: Algorithm,
        mut accept: impl FnMut(NodeHandle) -> bool,
    ) -> Option<NodeHandle> {
        self.forest.next(self.classes[class.0].tree, after, wanted, algorithm, &mut accept)
    }
}

/// Encodes all that nodes of one class have in common. That includes their rough size, so that less free memory means a
/// fuller node.
fn write_key(node: &NodeInfo, properties: &[String], key: &mut Vec<u8>) {
    key.clear();
    key.extend(node.core_mhz.to_le_bytes());
    let capacity = node.capacity();
    key.extend([node.bridge.into(), capacity.cpu.leading_zeros() as u8, capacity.memory_mb.leading_zeros() as u8]);
    // Text never holds the byte 0xff.
    let mut field = |tag: u8, text: &str| {
        key.push(tag);
        key.extend(text.as_bytes());
        key.push(0xff);
    };
    field(b'p', &node.pool);
    field(b'c', &node.datacenter);
    field(b'k', &node.class);
    for (driver, _) in node.drivers.iter().filter(|(_, info)| info.detected && info.healthy) {
        field(b'd', driver.name());
    }
    for (name, volume) in &node.host_volumes {
        field(if volume.read_only { b'r' } else { b'w' }, name);
    }
    for network in &node.networks {
        field(b'n', &network.name);
    }
    for name in properties {
        match node.property(name) {
            Some(value) => field(b'=', &value),
            None => field(b'!', ""),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::{Effort, MOST_STEPS};

    #[test]
    fn an_environment_that_asks_for_many_partitions_loses_only_its_own() {
        let (mut partitions, fleet) = (Partitions::default(), Fleet::default());
        let meter = Meter::new(Effort::Turn, MOST_STEPS);
        partitions.by(&["meta.rack"], &"modest".into(), &fleet, &meter);
        for number in 0..100 {
            let name = format!("meta.{number}");
            partitions.by(&[&name], &"greedy".into(), &fleet, &meter);
            partitions.by(&[&*name; MOST_PROPERTIES + 1], &"greedy".into(), &fleet, &meter);
        }
        assert_eq!(partitions.kept.len(), MOST_PARTITIONS);
        assert!(partitions.kept.iter().all(|(_, partition)| partition.properties.len() == 1));
        assert!(partitions.kept.iter().any(|(_, partition)| partition.properties == ["meta.rack"]));
    }
}
