//! Works out what one node has not been sent yet, at a cost in proportion to that.
//!
//! Invariant: every message fits the link, whatever jobs and allocations are stored.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    sync::Arc,
};

use tarpan_link::{EncodedJobs, PART_BYTES, Work, encoded_size, shorten_texts};
use tarpan_model::{
    alloc::{AllocRecord, AllocReport, Allocation, ClientStatus, Observed},
    id::{AllocId, Namespace, NodeId},
    job::Job,
    task_state::{TaskEvent, TaskEventType, TaskPhase, TaskState},
    time::Timestamp,
};
use tarpan_state::{Snapshot, Workload};

/// A message is cut at either of these, or once it has [`PART_BYTES`].
const ALLOCS_PER_MESSAGE: usize = 256;
const JOBS_PER_MESSAGE: usize = 4;
/// For an allocation with its job.
const MAX_BYTES: usize = 60 << 20;
const LARGE_JOB_BYTES: usize = 256 << 10;

/// What has been sent on one connection.
#[derive(Default)]
pub(super) struct Courier {
    workload: Workload,
    /// The changes in `workload` that are still to be sent.
    owed: VecDeque<AllocId>,
    allocs: HashMap<AllocId, Arc<Job>>,
    /// How many of `allocs` have each job, by its address.
    jobs: HashMap<usize, u32>,
    has_sent_all: bool,
}

pub(super) struct Delivery {
    pub work: Work,
    /// The unfinished allocations that are too large to send. To the node they do not exist.
    pub too_large: Vec<AllocId>,
    /// The environment of a large job in it.
    pub large_job_of: Option<Namespace>,
}

impl Courier {
    /// Says whether there is anything to send.
    pub(super) fn look(&mut self, view: &Snapshot, node: NodeId) -> bool {
        let workload = view.node_entry(node).map(|entry| entry.workload().clone()).unwrap_or_default();
        let sent = std::mem::replace(&mut self.workload, workload.clone());
        self.owed = workload.changed_since(&sent).collect();
        self.owes()
    }

    fn owes(&self) -> bool {
        !self.owed.is_empty() || !self.has_sent_all
    }

    /// The next message from the snapshot of the last [`look`](Self::look).
    pub(super) fn next(&mut self, view: &Snapshot, encoded: &EncodedJobs) -> Option<Delivery> {
        if !self.owes() {
            return None;
        }
        let (mut work, mut too_large) = (Work { position: view.position(), ..Work::default() }, Vec::new());
        let (mut bytes, mut large_job_of) = (0, None);
        while bytes < PART_BYTES
            && work.allocs.len() < ALLOCS_PER_MESSAGE
            && work.jobs.len() < JOBS_PER_MESSAGE
            && let Some(id) = self.owed.pop_front()
        {
            let Some(alloc) = view.alloc(id) else {
                self.remove(id, &mut work);
                bytes += size_of::<AllocId>();
                continue;
            };
            let (record, record_size) = record(alloc);
            let is_job_new = !self.jobs.contains_key(&Arc::as_ptr(&alloc.job).addr());
            let size = record_size.saturating_add(if is_job_new { encoded.size_of(&alloc.job) } else { 0 });
            bytes = bytes.saturating_add(size);
            if size > MAX_BYTES {
                self.remove(id, &mut work);
                if !alloc.status().is_terminal() {
                    too_large.push(id);
                }
                continue;
            }
            if is_job_new {
                work.jobs.push(alloc.job.clone());
            }
            if size - record_size > LARGE_JOB_BYTES {
                large_job_of = Some(alloc.job_key.namespace.clone());
            }
            work.allocs.push(record);
            *self.jobs.entry(Arc::as_ptr(&alloc.job).addr()).or_default() += 1;
            let replaced = self.allocs.insert(id, alloc.job.clone());
            self.release(replaced);
        }
        if self.owed.is_empty() {
            self.owed = VecDeque::new();
            work.complete = !std::mem::replace(&mut self.has_sent_all, true);
        }
        Some(Delivery { work, too_large, large_job_of })
    }

    fn remove(&mut self, id: AllocId, work: &mut Work) {
        work.removed.push(id);
        let job = self.allocs.remove(&id);
        self.release(job);
    }

    fn release(&mut self, job: Option<Arc<Job>>) {
        if let Some(Entry::Occupied(mut users)) = job.map(|job| self.jobs.entry(Arc::as_ptr(&job).addr())) {
            *users.get_mut() -= 1;
            if *users.get() == 0 {
                users.remove();
            }
        }
    }
}

/// What the node is sent of it, and at most how large that is.
fn record(alloc: &Allocation) -> (AllocRecord, usize) {
    let mut record = AllocRecord { metrics: None, ..alloc.record.clone() };
    let size = encoded_size(&record);
    if size <= PART_BYTES {
        return (record, size);
    }
    // The node works these out anew.
    (record.observed.services, record.observed.dependencies) = (Vec::new(), None);
    shorten_texts(&mut record.observed);
    let size = encoded_size(&record);
    (record, size)
}

/// Fails an allocation that cannot be sent, in the place of its node.
pub(super) fn undeliverable(alloc: &Allocation, now: Timestamp) -> AllocReport {
    let event = TaskEvent {
        kind: TaskEventType::SetupFailure,
        time: now,
        message: format!("The job is larger than the {} MiB that can be sent to a node", MAX_BYTES >> 20),
        fails_task: true,
        exit: None,
    };
    let tasks = alloc.task_group().into_iter().flat_map(|group| &group.tasks).map(|task| TaskState {
        name: task.name.clone(),
        phase: TaskPhase::Dead,
        failed: true,
        finished_at: Some(now),
        events: vec![event.clone()],
        ..TaskState::default()
    });
    let observed = Observed { status: ClientStatus::Failed, tasks: tasks.collect(), ..Observed::default() };
    AllocReport { id: alloc.id, observed, ..AllocReport::default() }
}
