//! Works out what one node has not been sent yet, at a cost in proportion to that.
//!
//! Invariant: every message fits the link, whatever jobs and allocations are stored. An allocation that has to wait
//! for a turn, because its job is large, holds up no other.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use tarpan_link::{EncodedJobs, PART_BYTES, Work, encoded_size, shorten_texts};
use tarpan_model::{
    alloc::{AllocRecord, Allocation, ClientStatus},
    id::{AllocId, Namespace, NodeId},
    weight,
};
use tarpan_state::{NodeAllocs, Snapshot};

use super::{
    sent_jobs::{SentJobs, is_removable},
    undeliverable::{MAX_BYTES, MAX_WEIGHT, TooLarge},
};

/// A message is cut at either of these, or once it has [`PART_BYTES`].
const ALLOCS_PER_MESSAGE: usize = 256;
const JOBS_PER_MESSAGE: usize = 4;
const LARGE_JOB_BYTES: usize = 256 << 10;

/// What has been sent on one connection.
#[derive(Default)]
pub(super) struct WorkSender {
    node_allocs: NodeAllocs,
    /// The changes in `node_allocs` that are still to be sent.
    unsent: VecDeque<AllocId>,
    sent_jobs: SentJobs,
    /// Those whose large job waits for a turn of their environment, oldest first.
    deferred: BTreeMap<Namespace, Vec<AllocId>>,
    /// The environments in `deferred` for which no turn has been asked yet.
    unasked: Vec<Namespace>,
    /// The address of the large job that the next message may carry.
    granted: Option<usize>,
    /// What is still to be sent of the first snapshot. The node can have no others from an earlier connection.
    first: Option<BTreeSet<AllocId>>,
    has_sent_all: bool,
}

pub(super) struct Delivery {
    pub work: Work,
    /// The unfinished allocations that are too large to send. To the node they do not exist.
    pub too_large: Vec<(AllocId, TooLarge)>,
}

impl WorkSender {
    pub(super) fn read_changes(&mut self, view: &Snapshot, node: NodeId) {
        let node_allocs = view.node_entry(node).map(|entry| entry.node_allocs().clone()).unwrap_or_default();
        let sent = std::mem::replace(&mut self.node_allocs, node_allocs.clone());
        let mut changed: Vec<_> = node_allocs.changed_since(&sent).collect();
        if self.first.is_none() {
            sort_by_priority(&mut changed, |id| view.alloc(id).map(|alloc| &**alloc));
        }
        self.queue(changed.into());
    }

    fn queue(&mut self, changed: VecDeque<AllocId>) {
        self.first.get_or_insert_with(|| changed.iter().copied().collect());
        self.unsent = changed;
    }

    /// Whether there is anything to send now.
    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty() || self.is_complete_due()
    }

    fn is_complete_due(&self) -> bool {
        !self.has_sent_all && self.first.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Whether the node has been notified that it has all its allocations.
    pub(super) fn has_sent_all(&self) -> bool {
        self.has_sent_all
    }

    /// The caller is to get a turn for each of these, and then [`resume`](Self::resume) it.
    pub(super) fn take_unasked(&mut self) -> Vec<Namespace> {
        std::mem::take(&mut self.unasked)
    }

    /// Has the next message carry the environment's large job that has waited longest.
    pub(super) fn resume<'a>(&mut self, environment: Namespace, find: impl Fn(AllocId) -> Option<&'a Allocation>) {
        let (mut resumed, mut rest) = (BTreeSet::new(), Vec::new());
        for alloc in self.deferred.remove(&environment).into_iter().flatten().filter_map(find) {
            let job = Arc::as_ptr(&alloc.job).addr();
            if *self.granted.get_or_insert(job) == job {
                resumed.insert(alloc.id);
            } else {
                rest.push(alloc.id);
            }
        }
        resumed.into_iter().for_each(|id| self.unsent.push_front(id));
        if !rest.is_empty() {
            self.deferred.insert(environment.clone(), rest);
            self.unasked.push(environment);
        }
    }

    fn defer(&mut self, alloc: &Allocation) {
        let waiting = self.deferred.entry(alloc.job_key.namespace.clone()).or_default();
        if waiting.is_empty() {
            self.unasked.push(alloc.job_key.namespace.clone());
        }
        waiting.push(alloc.id);
    }

    /// The next message. `find` reads the snapshot of the last [`read_changes`](Self::read_changes).
    pub(super) fn next<'a>(
        &mut self,
        find: impl Fn(AllocId) -> Option<&'a Allocation>,
        encoded: &EncodedJobs,
    ) -> Option<Delivery> {
        let (mut work, mut too_large) = (Work::default(), Vec::new());
        let (mut bytes, granted) = (0, self.granted.take());
        // So that a job which is too large for the cache is not encoded for each of its allocations.
        let (mut job_sizes, mut job_weights, mut has_shed) = (HashMap::new(), HashMap::new(), BTreeSet::new());
        while bytes < PART_BYTES
            && work.allocs.len() + too_large.len() < ALLOCS_PER_MESSAGE
            && work.jobs.len() < JOBS_PER_MESSAGE
            && let Some(id) = self.unsent.pop_front()
        {
            let Some(alloc) = find(id) else {
                self.remove(id, &mut work);
                bytes += size_of::<AllocId>();
                continue;
            };
            let job = Arc::as_ptr(&alloc.job).addr();
            let is_job_new = !self.sent_jobs.has(&alloc.job);
            let job_size =
                if is_job_new { *job_sizes.entry(job).or_insert_with(|| encoded.size_of(&alloc.job)) } else { 0 };
            if (LARGE_JOB_BYTES + 1..=MAX_BYTES).contains(&job_size) && granted != Some(job) {
                self.defer(alloc);
                continue;
            }
            let (record, record_size) = record(alloc);
            let size = record_size.saturating_add(job_size);
            let weight_of = || encoded.weight_of(&alloc.job, weight::of);
            let weight =
                if is_job_new && size <= MAX_BYTES { *job_weights.entry(job).or_insert_with(weight_of) } else { 0 };
            let refusal = if size > MAX_BYTES {
                Some(TooLarge::ForMessage)
            } else if is_job_new {
                self.make_room(alloc, weight, &find, &mut has_shed, &mut work).err()
            } else {
                None
            };
            if let Some(why) = refusal {
                self.remove(id, &mut work);
                bytes += size_of::<AllocId>();
                too_large.extend((!alloc.status().is_terminal()).then_some((id, why)));
                continue;
            }
            if has_shed.contains(&alloc.job.namespace) {
                // The node takes removals last.
                work.removed.retain(|removed| *removed != id);
            }
            bytes += size;
            if is_job_new {
                work.jobs.push(alloc.job.clone());
            }
            work.allocs.push(record);
            self.sent_jobs.insert(alloc, weight);
        }
        if self.unsent.is_empty() {
            self.unsent = VecDeque::new();
        }
        if let Some(first) = self.first.as_mut().filter(|first| !first.is_empty()) {
            for id in work.allocs.iter().map(|alloc| &alloc.id).chain(&work.removed) {
                first.remove(id);
            }
        }
        work.complete = self.is_complete_due();
        self.has_sent_all |= work.complete;
        let has_updates = work.complete || !work.allocs.is_empty() || !work.removed.is_empty();
        has_updates.then_some(Delivery { work, too_large })
    }

    /// For the allocation's job, which is new to the node. `has_shed` has the environments that did so in this message.
    fn make_room<'a>(
        &mut self,
        alloc: &Allocation,
        weight: u64,
        find: impl Fn(AllocId) -> Option<&'a Allocation>,
        has_shed: &mut BTreeSet<Namespace>,
        work: &mut Work,
    ) -> Result<(), TooLarge> {
        let environment = &alloc.job.namespace;
        let fits = |sent_jobs: &SentJobs| sent_jobs.weight(environment) + weight <= MAX_WEIGHT;
        if fits(&self.sent_jobs) {
            return Ok(());
        }
        if is_removable(alloc, &find) {
            return Err(TooLarge::ForNode);
        }
        // Each search for removable ones goes through them all, so it makes room for many.
        if has_shed.insert(environment.clone()) {
            work.removed.extend(self.sent_jobs.shed(environment, (MAX_WEIGHT / 4 * 3).saturating_sub(weight), &find));
        }
        // What the node has, also from before this connection, is not taken from it.
        let has_begun = alloc.status() != ClientStatus::Pending || !alloc.observed.tasks.is_empty();
        let is_from_before = has_begun && self.first.as_ref().is_some_and(|first| first.contains(&alloc.id));
        let must_stay = is_from_before || self.sent_jobs.has_alloc(alloc.id);
        if must_stay || fits(&self.sent_jobs) { Ok(()) } else { Err(TooLarge::ForNode) }
    }

    fn remove(&mut self, id: AllocId, work: &mut Work) {
        work.removed.push(id);
        self.sent_jobs.remove(id);
    }
}

/// Those that the node needs, oldest first, and then the removable ones, newest first. If not all fit, the last give
/// way.
fn sort_by_priority<'a>(ids: &mut [AllocId], find: impl Fn(AllocId) -> Option<&'a Allocation>) {
    let claim = |alloc: &Allocation| match is_removable(alloc, &find) {
        true => (true, !alloc.modify_index),
        false => (false, alloc.create_index),
    };
    ids.sort_by_cached_key(|id| find(*id).map(claim));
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

#[cfg(test)]
mod tests;
