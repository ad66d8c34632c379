//! The tasks of one queue: a linked list by id, so that adding or removing one anywhere takes constant time.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::task::{Disposition, Entry, Outcome, QueueOptions, Task, TaskId, TaskState};
use crate::Stats;

const REPEAT_AFTER: Duration = Duration::from_millis(25);
/// Stands in for an unbounded wait, which an `Instant` cannot represent.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

struct Link<T: Task> {
    entry: Entry<T>,
    /// Set only for tasks added at the tail. Their ids are in queue order, so compaction preserves that order.
    key: Option<T::Key>,
    prev: Option<TaskId>,
    next: Option<TaskId>,
}

struct Run {
    id: TaskId,
    cancel: CancellationToken,
    ended: CancellationToken,
    woken: bool,
}

pub(super) struct TaskList<T: Task> {
    options: QueueOptions<T>,
    links: HashMap<TaskId, Link<T>>,
    first: Option<TaskId>,
    last: Option<TaskId>,
    last_id: u64,
    by_key: HashMap<T::Key, BTreeSet<TaskId>>,
    run: Option<Run>,
    completed: u64,
    failed: u64,
    pub(super) changed: Arc<Notify>,
}

impl<T: Task> TaskList<T> {
    pub(super) fn new(options: QueueOptions<T>) -> Self {
        let (links, by_key, changed) = Default::default();
        Self {
            options,
            links,
            first: None,
            last: None,
            last_id: 0,
            by_key,
            run: None,
            completed: 0,
            failed: 0,
            changed,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.links.len()
    }

    pub(super) fn stats(&self) -> Stats {
        // A run that a shutdown has dropped is never finished, and a drained task runs on outside the list.
        let run = self.run.as_ref().filter(|run| !run.ended.is_cancelled());
        let running_in_list = run.is_some_and(|run| self.links.contains_key(&run.id));
        Stats {
            waiting: self.len() - usize::from(running_in_list),
            active: usize::from(run.is_some()),
            completed: self.completed,
            failed: self.failed,
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        let link = |id: Option<TaskId>| self.links.get(&id?);
        std::iter::successors(link(self.first), move |it| link(it.next)).map(|it| &it.entry)
    }

    /// Makes two tasks neighbours. `None` is the queue's end.
    fn connect(&mut self, prev: Option<TaskId>, next: Option<TaskId>) {
        *prev.and_then(|id| self.links.get_mut(&id)).map_or(&mut self.first, |link| &mut link.next) = next;
        *next.and_then(|id| self.links.get_mut(&id)).map_or(&mut self.last, |link| &mut link.prev) = prev;
    }

    fn insert(&mut self, prev: Option<TaskId>, task: T, key: Option<T::Key>) -> TaskId {
        self.last_id += 1;
        let id = TaskId(self.last_id);
        let next = prev.map_or(self.first, |id| self.links[&id].next);
        if let Some(key) = key.clone() {
            self.by_key.entry(key).or_default().insert(id);
        }
        let entry = Entry { id, task, state: TaskState::Queued, failures: 0, error: None };
        self.links.insert(id, Link { entry, key, prev, next });
        self.connect(prev, Some(id));
        self.connect(Some(id), next);
        self.changed.notify_one();
        id
    }

    fn insert_all(&mut self, prev: Option<TaskId>, tasks: Vec<T>) {
        let _last = tasks.into_iter().fold(prev, |prev, task| Some(self.insert(prev, task, None)));
    }

    fn remove(&mut self, id: TaskId) -> Option<T> {
        let link = self.links.remove(&id)?;
        self.connect(link.prev, link.next);
        if let Some(key) = &link.key
            && self.by_key.get_mut(key).is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            self.by_key.remove(key);
        }
        self.changed.notify_one();
        Some(link.entry.task)
    }

    /// The tasks of a key that are not running, in order.
    fn foldable(&self, key: &T::Key) -> impl Iterator<Item = TaskId> {
        let running = self.run.as_ref().map(|run| run.id);
        self.by_key.get(key).into_iter().flatten().copied().filter(move |id| Some(*id) != running)
    }

    /// Returns whether the task was accepted.
    pub(super) fn append(&mut self, task: T) -> bool {
        let fits = self.len() < self.options.capacity
            || task.compaction_key().is_some_and(|key| self.foldable(&key).next().is_some());
        if fits {
            self.push(task);
        }
        fits
    }

    fn push(&mut self, task: T) {
        let threshold = self.options.compaction.as_ref().map(|(threshold, _)| *threshold);
        let key = task.compaction_key().filter(|_| threshold.is_some());
        self.insert(self.last, task, key.clone());
        let Some((key, threshold)) = key.zip(threshold) else { return };
        if self.by_key[&key].len() >= threshold || self.len() > self.options.capacity {
            let ids: Vec<_> = self.foldable(&key).collect();
            let absorbed = ids[1..].iter().filter_map(|id| self.remove(*id)).collect();
            self.fold(ids[0], absorbed);
        }
    }

    fn fold(&mut self, id: TaskId, absorbed: Vec<T>) -> Option<&T> {
        let (_, fold) = self.options.compaction.as_ref().filter(|_| !absorbed.is_empty())?;
        let survivor = &mut self.links.get_mut(&id)?.entry.task;
        fold(survivor, absorbed);
        Some(survivor)
    }

    pub(super) fn remove_adjacent(&mut self, id: TaskId, mut predicate: impl FnMut(&T, &T) -> bool) -> Vec<T> {
        let mut removed = Vec::new();
        while let Some(link) = self.links.get(&id)
            && let Some(next) = link.next.map(|next| &self.links[&next].entry)
            && next.state != TaskState::Running
            && predicate(&link.entry.task, &next.task)
        {
            removed.extend(self.remove(next.id));
        }
        removed
    }

    pub(super) fn combine(&mut self, id: TaskId, predicate: impl FnMut(&T, &T) -> bool) -> Option<T> {
        self.options.compaction.as_ref()?;
        let absorbed = self.remove_adjacent(id, predicate);
        self.fold(id, absorbed).cloned()
    }

    /// Returns the removed tasks and, if one of them is running, a token that is cancelled when its run ends.
    pub(super) fn drain(&mut self, mut predicate: impl FnMut(&T) -> bool) -> (Vec<T>, Option<CancellationToken>) {
        let ids: Vec<_> = self.iter().filter(|entry| predicate(&entry.task)).map(|entry| entry.id).collect();
        let run = self.run.as_ref().filter(|run| ids.contains(&run.id));
        let ended = run.inspect(|run| run.cancel.cancel()).map(|run| run.ended.clone());
        (ids.into_iter().filter_map(|id| self.remove(id)).collect(), ended)
    }

    pub(super) fn wake(&mut self, mut predicate: impl FnMut(&Entry<T>) -> bool) {
        for Link { entry, .. } in self.links.values_mut() {
            match (entry.state, &mut self.run) {
                (TaskState::Waiting(_), _) if predicate(entry) => {
                    entry.state = TaskState::Queued;
                    self.changed.notify_one();
                }
                (TaskState::Running, Some(run)) if predicate(entry) => run.woken = true,
                _ => {}
            }
        }
    }

    /// Starts the first task that is not blocked, or returns when to check again.
    pub(super) fn start(
        &mut self,
        cancel: &CancellationToken,
        ended: &CancellationToken,
    ) -> Result<(TaskId, T), Option<Instant>> {
        let id = self.choose(Instant::now())?;
        let entry = &mut self.links.get_mut(&id).ok_or(None)?.entry;
        entry.state = TaskState::Running;
        self.run = Some(Run { id, cancel: cancel.clone(), ended: ended.clone(), woken: false });
        Ok((id, entry.task.clone()))
    }

    fn choose(&self, now: Instant) -> Result<TaskId, Option<Instant>> {
        let (mut blocked_lanes, mut earliest) = (HashSet::new(), None::<Instant>);
        for entry in self.iter() {
            let lane = entry.task.lane();
            if lane.as_ref().is_some_and(|lane| blocked_lanes.contains(lane)) {
                continue;
            }
            match entry.state {
                TaskState::Waiting(until) if until > now => {
                    if until - now < LONGEST_WAIT / 2 {
                        earliest = Some(earliest.map_or(until, |other| other.min(until)));
                    }
                    blocked_lanes.insert(lane.ok_or(earliest)?);
                }
                _ => return Ok(entry.id),
            }
        }
        Err(earliest)
    }

    /// Ends the run. The outcome of a task that has been drained is dropped.
    pub(super) fn finish(&mut self, outcome: Outcome<T>) {
        let Some(Run { id, woken, .. }) = self.run.take() else { return };
        let Some(Link { entry, .. }) = self.links.get_mut(&id) else { return };
        let Outcome { disposition, head, after, tail, delay } = outcome;
        let wait = match &disposition {
            Disposition::Success | Disposition::Keep => None,
            Disposition::Repeat => Some(REPEAT_AFTER),
            Disposition::Fail(_) => Some(self.options.backoff.delay(entry.failures)),
        };
        entry.state = match delay.or(wait).filter(|_| !woken) {
            Some(wait) => TaskState::Waiting(Instant::now() + wait.min(LONGEST_WAIT)),
            None => TaskState::Queued,
        };
        if let Disposition::Fail(error) = disposition {
            self.failed += 1;
            (entry.failures, entry.error) = (entry.failures.saturating_add(1), Some(error));
            return;
        }
        (entry.failures, entry.error) = (0, None);
        if matches!(disposition, Disposition::Repeat) {
            return;
        }
        self.insert_all(Some(id), after);
        if matches!(disposition, Disposition::Success) {
            self.completed += 1;
            self.remove(id);
        }
        self.insert_all(None, head);
        tail.into_iter().for_each(|task| self.push(task));
    }
}
