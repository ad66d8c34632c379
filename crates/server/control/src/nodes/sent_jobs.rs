//! The allocations and jobs that a node has been sent, and the memory that the jobs take there.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use tarpan_model::{
    alloc::{Allocation, ClientStatus},
    id::{AllocId, Namespace},
    job::Job,
    task_state::TaskPhase,
};

use super::undeliverable::was_refused;

#[derive(Default)]
pub(super) struct SentJobs {
    allocs: HashMap<AllocId, Arc<Job>>,
    /// By address.
    jobs: HashMap<usize, SentJob>,
    weights: HashMap<Namespace, u64>,
}

struct SentJob {
    allocs: u32,
    weight: u64,
}

impl SentJobs {
    pub fn has(&self, job: &Arc<Job>) -> bool {
        self.jobs.contains_key(&Arc::as_ptr(job).addr())
    }

    pub fn has_alloc(&self, id: AllocId) -> bool {
        self.allocs.contains_key(&id)
    }

    /// Of the environment's jobs.
    pub fn weight(&self, environment: &Namespace) -> u64 {
        self.weights.get(environment).copied().unwrap_or(0)
    }

    /// `weight` counts only for a job that is new.
    pub fn insert(&mut self, alloc: &Allocation, weight: u64) {
        let job = self.jobs.entry(Arc::as_ptr(&alloc.job).addr()).or_insert_with(|| {
            *self.weights.entry(alloc.job.namespace.clone()).or_default() += weight;
            SentJob { allocs: 0, weight }
        });
        job.allocs += 1;
        let replaced = self.allocs.insert(alloc.id, alloc.job.clone());
        self.release(replaced);
    }

    pub fn remove(&mut self, id: AllocId) {
        let job = self.allocs.remove(&id);
        self.release(job);
    }

    /// Removes the environment's allocations that the node can do without, oldest first, until its weight is at most
    /// `goal`.
    pub fn shed<'a>(
        &mut self,
        environment: &Namespace,
        goal: u64,
        find: impl Fn(AllocId) -> Option<&'a Allocation>,
    ) -> Vec<AllocId> {
        let own = self.allocs.iter().filter(|(_, job)| job.namespace == *environment).filter_map(|(id, _)| find(*id));
        let mut removable: Vec<_> =
            own.filter(|alloc| is_removable(alloc, &find)).map(|alloc| (alloc.modify_index, alloc.id)).collect();
        removable.sort_unstable();
        let shed = |(_, id)| (self.weight(environment) > goal).then(|| self.remove(id)).map(|()| id);
        removable.into_iter().map_while(shed).collect()
    }

    fn release(&mut self, job: Option<Arc<Job>>) {
        let Some(job) = job else { return };
        let Entry::Occupied(mut held) = self.jobs.entry(Arc::as_ptr(&job).addr()) else { return };
        held.get_mut().allocs -= 1;
        if held.get().allocs == 0
            && let (gone, Entry::Occupied(mut weight)) = (held.remove(), self.weights.entry(job.namespace.clone()))
        {
            *weight.get_mut() -= gone.weight;
            if *weight.get() == 0 {
                weight.remove();
            }
        }
    }
}

/// It has ended on the node, and has no data for a successor.
pub(super) fn is_removable<'a>(alloc: &Allocation, find: impl Fn(AllocId) -> Option<&'a Allocation>) -> bool {
    let has_ended = match alloc.status() {
        ClientStatus::Complete | ClientStatus::Failed => true,
        ClientStatus::Lost => alloc.observed.tasks.iter().all(|task| task.phase == TaskPhase::Dead),
        ClientStatus::Pending | ClientStatus::Running | ClientStatus::Unknown => false,
    };
    let gave_disk = || alloc.lineage().next.and_then(&find).is_some_and(|next| next.has_taken_disk());
    has_ended && (!(alloc.has_sticky_disk() || alloc.passes_disk_on()) || gave_disk() || was_refused(alloc))
}
