//! Whether a node has the memory to hold one more version of a job.
//!
//! A node cannot be refused the new version of an allocation that it has, or the allocation would lose its files. So
//! where there is no room, the update is a replacement, which can be refused while the disk stays with the old
//! allocation.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use tarpan_model::{id::NodeId, job::Job, weight};

use crate::reconcile::PassContext;

/// For an environment's jobs on a node. It is twice what placements may take, so each job can have two versions.
const MAX_WEIGHT: u64 = 512 << 20;
/// Such a job is small beside the memory that each of its allocations reserves.
const LIGHT: u64 = 256 << 10;
const WEIGHT_PER_STEP: u64 = 256;

/// What one pass has found out, for its job.
#[derive(Default)]
pub(crate) struct JobMemoryCheck {
    /// By address.
    weights: RefCell<HashMap<usize, u64>>,
    nodes: RefCell<HashMap<NodeId, bool>>,
}

impl JobMemoryCheck {
    pub fn is_on(&self, node: NodeId, job: &Arc<Job>, PassContext { view, meter, .. }: PassContext<'_>) -> bool {
        let weight_of = |job: &Arc<Job>| {
            *self.weights.borrow_mut().entry(Arc::as_ptr(job).addr()).or_insert_with(|| {
                let weight = weight::of(job);
                meter.spend((weight / WEIGHT_PER_STEP) as usize);
                weight
            })
        };
        if view.state_size(&job.namespace).bytes <= MAX_WEIGHT || weight_of(job) <= LIGHT {
            return true;
        }
        *self.nodes.borrow_mut().entry(node).or_insert_with(|| {
            let own =
                view.allocs_on(node).take_while(|_| meter.spend(1)).filter(|it| it.job.namespace == job.namespace);
            let kept = own.filter(|it| !it.status().is_terminal() || it.has_sticky_disk() || it.passes_disk_on());
            let jobs = kept.map(|alloc| &alloc.job).chain([job]);
            let weights: HashMap<_, _> = jobs.map(|job| (Arc::as_ptr(job).addr(), weight_of(job))).collect();
            weights.values().sum::<u64>() <= MAX_WEIGHT
        })
    }
}
