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
    alloc::{AllocRecord, AllocReport, Allocation, ClientStatus, Observed},
    id::{AllocId, Namespace, NodeId},
    task_state::{TaskEvent, TaskEventType, TaskPhase, TaskState},
    time::Timestamp,
};
use tarpan_state::{Snapshot, Workload, weight};

use super::held::{Held, is_spare};

/// A message is cut at either of these, or once it has [`PART_BYTES`].
const ALLOCS_PER_MESSAGE: usize = 256;
const JOBS_PER_MESSAGE: usize = 4;
/// For an allocation with its job.
const MAX_BYTES: usize = 60 << 20;
const LARGE_JOB_BYTES: usize = 256 << 10;
/// For the memory that an environment's jobs take on one node.
const MAX_WEIGHT: u64 = 256 << 20;

/// What has been sent on one connection.
#[derive(Default)]
pub(super) struct Courier {
    workload: Workload,
    /// The changes in `workload` that are still to be sent.
    owed: VecDeque<AllocId>,
    held: Held,
    /// Those whose large job waits for a turn of their environment, oldest first.
    deferred: BTreeMap<Namespace, Vec<AllocId>>,
    /// The environments in `deferred` for which no turn has been asked yet.
    unasked: Vec<Namespace>,
    /// The address of the large job that the next message may carry.
    granted: Option<usize>,
    /// What is still to be sent of the first look. The node can have no others from an earlier connection.
    first: Option<BTreeSet<AllocId>>,
    has_sent_all: bool,
}

pub(super) struct Delivery {
    pub work: Work,
    /// The unfinished allocations that are too large to send. To the node they do not exist.
    pub too_large: Vec<(AllocId, TooLarge)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum TooLarge {
    #[error("The job is larger than the {} MiB that can be sent to a node", MAX_BYTES >> 20)]
    ForMessage,
    #[error("The jobs of this environment would take more than {} MiB of the node's memory", MAX_WEIGHT >> 20)]
    ForNode,
}

impl Courier {
    pub(super) fn look(&mut self, view: &Snapshot, node: NodeId) {
        let workload = view.node_entry(node).map(|entry| entry.workload().clone()).unwrap_or_default();
        let sent = std::mem::replace(&mut self.workload, workload.clone());
        self.owe(workload.changed_since(&sent).collect());
    }

    fn owe(&mut self, changed: VecDeque<AllocId>) {
        self.first.get_or_insert_with(|| changed.iter().copied().collect());
        self.owed = changed;
    }

    /// Whether there is anything to send now.
    pub(super) fn owes(&self) -> bool {
        !self.owed.is_empty() || self.is_complete_due()
    }

    fn is_complete_due(&self) -> bool {
        !self.has_sent_all && self.first.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Whether the node has been told that it has all its allocations.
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
        resumed.into_iter().for_each(|id| self.owed.push_front(id));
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

    /// The next message. `find` reads the snapshot of the last [`look`](Self::look).
    pub(super) fn next<'a>(
        &mut self,
        find: impl Fn(AllocId) -> Option<&'a Allocation>,
        encoded: &EncodedJobs,
    ) -> Option<Delivery> {
        let (mut work, mut too_large) = (Work::default(), Vec::new());
        let (mut bytes, granted) = (0, self.granted.take());
        // So that a job which is too large for the cache is not encoded for each of its allocations.
        let (mut job_sizes, mut has_shed) = (HashMap::new(), BTreeSet::new());
        while bytes < PART_BYTES
            && work.allocs.len() < ALLOCS_PER_MESSAGE
            && work.jobs.len() < JOBS_PER_MESSAGE
            && let Some(id) = self.owed.pop_front()
        {
            let Some(alloc) = find(id) else {
                self.remove(id, &mut work);
                bytes += size_of::<AllocId>();
                continue;
            };
            let job = Arc::as_ptr(&alloc.job).addr();
            let is_job_new = !self.held.has(&alloc.job);
            let job_size =
                if is_job_new { *job_sizes.entry(job).or_insert_with(|| encoded.size_of(&alloc.job)) } else { 0 };
            if (LARGE_JOB_BYTES + 1..=MAX_BYTES).contains(&job_size) && granted != Some(job) {
                self.defer(alloc);
                continue;
            }
            let (record, record_size) = record(alloc);
            let size = record_size.saturating_add(job_size);
            bytes = bytes.saturating_add(size);
            let weight = if is_job_new && size <= MAX_BYTES { encoded.weight_of(&alloc.job, weight::of) } else { 0 };
            let environment = &alloc.job.namespace;
            let fits = |held: &Held| !is_job_new || held.weight(environment) + weight <= MAX_WEIGHT;
            // Each look for spare ones goes through them all, so it makes room for many.
            if !fits(&self.held) && !is_spare(alloc) && has_shed.insert(environment) {
                work.removed.extend(self.held.shed(environment, (MAX_WEIGHT / 4 * 3).saturating_sub(weight), &find));
            }
            if size > MAX_BYTES || !(fits(&self.held) || self.must_stay(alloc)) {
                self.remove(id, &mut work);
                if !alloc.status().is_terminal() {
                    too_large.push((id, if size > MAX_BYTES { TooLarge::ForMessage } else { TooLarge::ForNode }));
                }
                continue;
            }
            if is_job_new {
                work.jobs.push(alloc.job.clone());
            }
            work.allocs.push(record);
            self.held.insert(alloc, weight);
        }
        if self.owed.is_empty() {
            self.owed = VecDeque::new();
        }
        if let Some(first) = self.first.as_mut().filter(|first| !first.is_empty()) {
            for id in work.allocs.iter().map(|alloc| &alloc.id).chain(&work.removed) {
                first.remove(id);
            }
        }
        work.complete = self.is_complete_due();
        self.has_sent_all |= work.complete;
        let has_news = work.complete || !work.allocs.is_empty() || !work.removed.is_empty();
        has_news.then_some(Delivery { work, too_large })
    }

    /// What the node had before this connection is not taken from it.
    fn must_stay(&self, alloc: &Allocation) -> bool {
        let has_begun = alloc.status() != ClientStatus::Pending || !alloc.observed.tasks.is_empty();
        let refusal = TooLarge::ForNode.to_string();
        let was_refused = alloc.observed.tasks.iter().flat_map(|task| &task.events).any(|it| it.message == refusal);
        let is_first = self.first.as_ref().is_some_and(|first| first.contains(&alloc.id));
        is_first && has_begun && !is_spare(alloc) && !was_refused
    }

    fn remove(&mut self, id: AllocId, work: &mut Work) {
        work.removed.push(id);
        self.held.remove(id);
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
pub(super) fn undeliverable(alloc: &Allocation, why: TooLarge, now: Timestamp) -> AllocReport {
    let event = TaskEvent {
        kind: TaskEventType::SetupFailure,
        time: now,
        message: why.to_string(),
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Allocations by number: two of one large job, one of another, and one of a small job elsewhere.
    fn allocs() -> BTreeMap<AllocId, Allocation> {
        let job = |environment: &str, bytes: usize| {
            let job = serde_json::json!({"ID": "j", "Namespace": environment, "Meta": {"m": "x".repeat(bytes)}});
            Arc::new(serde_json::from_value::<tarpan_model::job::Job>(job).unwrap())
        };
        let large = job("heavy", LARGE_JOB_BYTES);
        let jobs = [large.clone(), large, job("heavy", LARGE_JOB_BYTES), job("light", 1)];
        let ids = (1..).map(AllocId::from_u128);
        ids.zip(jobs).map(|(id, job)| (id, Allocation::new(id, job, "g".into(), 0))).collect()
    }

    /// The allocations in each message that can be sent now, and whether it says `complete`.
    fn drain(courier: &mut Courier, allocs: &BTreeMap<AllocId, Allocation>) -> Vec<(BTreeSet<AllocId>, bool)> {
        let messages = std::iter::from_fn(|| courier.next(|id| allocs.get(&id), &EncodedJobs::default()));
        messages.map(|it| (it.work.allocs.iter().map(|alloc| alloc.id).collect(), it.work.complete)).collect()
    }

    fn ids<C: FromIterator<AllocId>>(numbers: &[u128]) -> C {
        numbers.iter().copied().map(AllocId::from_u128).collect()
    }

    #[test]
    fn a_large_job_that_waits_for_its_turn_holds_up_no_other() {
        let (allocs, mut courier) = (allocs(), Courier::default());
        courier.owe(ids(&[1, 2, 3, 4]));
        assert_eq!(drain(&mut courier, &allocs), [(ids(&[4]), false)]);
        assert_eq!(courier.take_unasked(), [Namespace::from("heavy")]);
        courier.owe(ids(&[1, 4]));
        assert_eq!(drain(&mut courier, &allocs), [(ids(&[4]), false)]);
        assert!(courier.take_unasked().is_empty());

        for (sent, is_last) in [(&[1, 2][..], false), (&[3], true)] {
            courier.resume("heavy".into(), |id| allocs.get(&id));
            assert_eq!(drain(&mut courier, &allocs), [(ids(sent), is_last)]);
            assert_eq!(courier.take_unasked().is_empty(), is_last);
        }
        courier.owe(ids(&[1]));
        assert_eq!(drain(&mut courier, &allocs), [(ids(&[1]), false)], "a stop needs no turn");
    }

    /// With a job of its own.
    fn heavy(number: u128, status: ClientStatus, is_sticky: bool) -> (AllocId, Allocation) {
        let group = serde_json::json!({"Name": "g", "Tasks": [{"Name": "t"}], "EphemeralDisk": {"Sticky": is_sticky}});
        let job = serde_json::json!({"ID": "j", "Namespace": "heavy", "TaskGroups": [group]});
        let id = AllocId::from_u128(number);
        let mut alloc = Allocation::new(id, Arc::new(serde_json::from_value(job).unwrap()), "g".into(), 0);
        (alloc.record.observed.status, alloc.record.modify_index) = (status, number as u64);
        (id, alloc)
    }

    #[test]
    fn an_environments_jobs_take_only_so_much_of_a_node() {
        use ClientStatus::{Complete, Pending, Running};
        let states = [(Complete, false), (Complete, true), (Pending, false), (Pending, false), (Running, false)];
        let mut all: BTreeMap<_, _> =
            (1..).zip(states).map(|(at, (status, sticky))| heavy(at, status, sticky)).collect();
        let encoded = EncodedJobs::default();
        for alloc in all.values() {
            encoded.size_of(&alloc.job);
            encoded.weight_of(&alloc.job, |_| 101 << 20);
        }
        let light = allocs().remove(&AllocId::from_u128(4)).unwrap().job;
        all.insert(AllocId::from_u128(6), Allocation::new(AllocId::from_u128(6), light, "g".into(), 0));
        let send = |courier: &mut Courier, numbers: &[u128]| {
            courier.owe(ids(numbers));
            let Delivery { work, too_large } = courier.next(|id| all.get(&id), &encoded).unwrap();
            (Vec::from_iter(work.allocs.iter().map(|alloc| alloc.id)), work.removed, too_large)
        };
        let mut courier = Courier::default();
        assert_eq!(send(&mut courier, &[1, 2]), (ids(&[1, 2]), vec![], vec![]));
        assert_eq!(send(&mut courier, &[3]), (ids(&[3]), ids(&[1]), vec![]), "a finished one makes room");
        let refused = vec![(AllocId::from_u128(4), TooLarge::ForNode)];
        assert_eq!(send(&mut courier, &[4, 6]), (ids(&[6]), ids(&[4]), refused));
        assert_eq!(send(&mut courier, &[1]), (vec![], ids(&[1]), vec![]));

        // On a new connection, what runs and what has data stay.
        assert_eq!(send(&mut Courier::default(), &[3, 4, 5, 1, 2]), (ids(&[3, 4, 5, 2]), ids(&[1]), vec![]));

        // One that was refused has no data, so a new connection does not bring it in.
        let (id, mut refused) = heavy(7, Pending, true);
        refused.record.observed = undeliverable(&refused, TooLarge::ForNode, Timestamp::now()).observed;
        let mut courier = Courier::default();
        courier.owe([id].into());
        assert!(courier.must_stay(&heavy(7, Running, true).1) && !courier.must_stay(&refused));
    }

    #[test]
    fn complete_waits_only_for_what_there_was_at_first() {
        let (mut allocs, mut courier) = (allocs(), Courier::default());
        courier.owe(ids(&[1]));
        assert!(drain(&mut courier, &allocs).is_empty());
        allocs.remove(&AllocId::from_u128(1));
        courier.owe(ids(&[1, 3]));
        assert_eq!(drain(&mut courier, &allocs), [(ids(&[]), true)]);
        courier.resume("heavy".into(), |id| allocs.get(&id));
        assert_eq!(drain(&mut courier, &allocs), [(ids(&[3]), false)]);
    }
}
