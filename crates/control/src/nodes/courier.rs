//! Works out what one node has not been sent yet, at a cost in proportion to that.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use tarpan_link::Work;
use tarpan_model::{
    alloc::AllocRecord,
    id::{AllocId, NodeId},
    job::Job,
};
use tarpan_state::{Snapshot, Workload};

/// A message is cut at either of these, which keeps it well under the link's limit.
const ALLOCS_PER_MESSAGE: usize = 256;
const JOBS_PER_MESSAGE: usize = 4;

/// What has been sent on one connection.
#[derive(Default)]
pub(super) struct Courier {
    workload: Workload,
    allocs: HashMap<AllocId, Arc<Job>>,
    /// How many of `allocs` have each job, by its address.
    jobs: HashMap<usize, u32>,
    has_sent_all: bool,
}

impl Courier {
    pub(super) fn news(&mut self, view: &Snapshot, node: NodeId) -> Vec<Work> {
        let workload = view.node_entry(node).map(|entry| entry.workload().clone()).unwrap_or_default();
        let sent = std::mem::replace(&mut self.workload, workload.clone());
        let (mut messages, mut work) = (Vec::new(), Work::default());
        for id in workload.changed_since(&sent) {
            let replaced = match view.alloc(id) {
                Some(alloc) => {
                    let users = self.jobs.entry(Arc::as_ptr(&alloc.job).addr()).or_default();
                    work.jobs.extend((*users == 0).then(|| alloc.job.clone()));
                    *users += 1;
                    work.allocs.push(AllocRecord { metrics: None, ..alloc.record.clone() });
                    self.allocs.insert(id, alloc.job.clone())
                }
                None => {
                    work.removed.push(id);
                    self.allocs.remove(&id)
                }
            };
            if let Some(Entry::Occupied(mut users)) = replaced.map(|job| self.jobs.entry(Arc::as_ptr(&job).addr())) {
                *users.get_mut() -= 1;
                if *users.get() == 0 {
                    users.remove();
                }
            }
            if work.allocs.len() >= ALLOCS_PER_MESSAGE || work.jobs.len() >= JOBS_PER_MESSAGE {
                messages.push(std::mem::take(&mut work));
            }
        }
        work.complete = !std::mem::replace(&mut self.has_sent_all, true);
        if work.complete || !work.allocs.is_empty() || !work.removed.is_empty() {
            messages.push(work);
        }
        messages.iter_mut().for_each(|work| work.position = view.position());
        messages
    }
}
