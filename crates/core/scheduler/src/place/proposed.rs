//! What the nodes and the job's environment will hold once the plan so far is applied.

use std::collections::{HashMap, HashSet};

use tarpan_model::{
    alloc::Allocation,
    environment::QuotaAmount,
    id::{AllocId, Namespace},
    resources::Reservation,
};
use tarpan_state::Usage;

use crate::fleet::{Fleet, NodeHandle};

/// What it costs to add an allocation to a node's usage, or to take it out.
pub(super) fn steps_to_move(alloc: &Allocation) -> usize {
    2 + 4 * (alloc.reservation.ports.len() + alloc.reservation.cores.len())
}

#[derive(Debug)]
pub(crate) struct ProposedUsage<'a> {
    pub fleet: &'a Fleet,
    changed: HashMap<NodeHandle, Usage>,
    released: HashSet<AllocId>,
    namespace: Namespace,
    pub quota: QuotaAmount,
    pub footprint: QuotaAmount,
    /// The bytes of state that the environment has left.
    pub room: u64,
}

impl<'a> ProposedUsage<'a> {
    pub fn new(fleet: &'a Fleet, namespace: &Namespace) -> Self {
        Self {
            fleet,
            changed: HashMap::new(),
            released: HashSet::new(),
            namespace: namespace.clone(),
            quota: fleet.view().environment(namespace).map(|environment| environment.quota).unwrap_or_default(),
            footprint: fleet.view().environment_usage(namespace),
            room: fleet.view().state_size(namespace).room(),
        }
    }

    pub fn usage(&self, handle: NodeHandle) -> &Usage {
        self.changed.get(&handle).unwrap_or(&self.fleet[handle].usage)
    }

    /// In no order that may decide anything.
    pub fn changed(&self) -> impl Iterator<Item = NodeHandle> {
        self.changed.keys().copied()
    }

    /// An allocation of the snapshot still holds its reservation.
    pub fn holds(&self, alloc: &Allocation) -> bool {
        alloc.is_live() && !self.released.contains(&alloc.id)
    }

    /// For a new allocation of the job.
    pub fn reserve(&mut self, handle: NodeHandle, reservation: &Reservation) {
        self.usage_mut(handle).add(reservation);
        self.footprint = self.footprint + QuotaAmount::of(reservation.amount);
    }

    pub fn release(&mut self, alloc: &Allocation) {
        if !alloc.is_live() || !self.released.insert(alloc.id) {
            return;
        }
        if let Some(handle) = self.fleet.handle(alloc.node_id) {
            self.usage_mut(handle).remove(&alloc.reservation);
        }
        if alloc.job_key.namespace == self.namespace {
            self.footprint = self.footprint - QuotaAmount::of(alloc.reservation.amount);
        }
    }

    /// Undoes the release of one of the job's allocations.
    pub fn restore(&mut self, alloc: &Allocation, handle: NodeHandle) {
        self.released.remove(&alloc.id);
        self.reserve(handle, &alloc.reservation);
    }

    fn usage_mut(&mut self, handle: NodeHandle) -> &mut Usage {
        self.changed.entry(handle).or_insert_with(|| self.fleet[handle].usage.clone())
    }
}
