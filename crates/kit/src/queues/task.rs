//! The types that a queue and its handler exchange about a task.

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Backoff;

/// A piece of work. The handler gets a clone, so keep large parts in an `Arc`.
pub trait Task: Clone + Send + 'static {
    /// Identifies a lane, or a set of tasks that can be compacted.
    type Key: Clone + Eq + Hash + Send;

    /// A waiting task blocks the later tasks of its lane; other lanes go on. Without a lane it blocks all later tasks.
    fn lane(&self) -> Option<Self::Key> {
        None
    }

    /// Tasks with the same key may be folded into one. A fold must leave the key as it is.
    fn compaction_key(&self) -> Option<Self::Key> {
        None
    }
}

/// Identifies a task within its queue. Ids increase and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub(super) u64);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a task in a queue is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskState {
    /// It is ready, and runs when no earlier task blocks it.
    Queued,
    /// The handler is running it.
    Running,
    /// It has run, and runs again no sooner than this, unless it is woken.
    Waiting(Instant),
}

/// A task in its queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry<T> {
    /// Its id within the queue.
    pub id: TaskId,
    /// The task, with all that it has absorbed.
    pub task: T,
    /// What it is doing.
    pub state: TaskState,
    /// How many of its runs in a row have failed.
    pub failures: u32,
    /// The error of the last of those runs.
    pub error: Option<String>,
}

/// One run of a task, as the handler gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Turn<T> {
    /// The name of its queue.
    pub queue: String,
    /// Its id within the queue.
    pub id: TaskId,
    /// The task as it was when the run began.
    pub task: T,
    /// Cancelled when the task is drained or the queues shut down. The handler should then return soon.
    pub cancel: CancellationToken,
}

#[derive(Debug)]
pub(super) enum Disposition {
    Success,
    Keep,
    Repeat,
    Fail(String),
}

/// How a run ended, and which tasks follow from it. Each list keeps its order.
#[derive(Debug)]
#[must_use]
pub struct Outcome<T> {
    pub(super) disposition: Disposition,
    pub(super) head: Vec<T>,
    pub(super) after: Vec<T>,
    pub(super) tail: Vec<T>,
    pub(super) delay: Option<Duration>,
}

impl<T> Outcome<T> {
    fn new(disposition: Disposition) -> Self {
        Self { disposition, head: Vec::new(), after: Vec::new(), tail: Vec::new(), delay: None }
    }

    /// The task is done, and leaves the queue.
    pub fn success() -> Self {
        Self::new(Disposition::Success)
    }

    /// The task stays, and runs again after the tasks that it puts at the head.
    pub fn keep() -> Self {
        Self::new(Disposition::Keep)
    }

    /// The task runs again after 25 ms. Further tasks are ignored.
    pub fn repeat() -> Self {
        Self::new(Disposition::Repeat)
    }

    /// The task stays, and runs again after the queue's backoff. Further tasks are ignored.
    pub fn fail(error: impl fmt::Display) -> Self {
        Self::new(Disposition::Fail(error.to_string()))
    }

    /// Puts tasks at the front of the queue.
    pub fn with_head(mut self, tasks: impl IntoIterator<Item = T>) -> Self {
        self.head.extend(tasks);
        self
    }

    /// Puts tasks directly after this one.
    pub fn with_after(mut self, tasks: impl IntoIterator<Item = T>) -> Self {
        self.after.extend(tasks);
        self
    }

    /// Puts tasks at the back of the queue.
    pub fn with_tail(mut self, tasks: impl IntoIterator<Item = T>) -> Self {
        self.tail.extend(tasks);
        self
    }

    /// Sets how long a task that stays waits for its next run. `Duration::MAX` waits until it is woken.
    pub fn with_delay(mut self, delay: Duration) -> Self {
        self.delay = Some(delay);
        self
    }
}

pub(super) type Fold<T> = Box<dyn Fn(&mut T, Vec<T>) + Send>;

/// The capacity, backoff and compaction of one queue. Pass it to [`Queues::open`](super::Queues::open).
#[must_use]
pub struct QueueOptions<T> {
    pub(super) capacity: usize,
    pub(super) backoff: Backoff,
    pub(super) compaction: Option<(usize, Fold<T>)>,
}

impl<T> QueueOptions<T> {
    /// Sets the length at which appending is refused. The default is 10,000.
    ///
    /// The tasks of an [`Outcome`] are always taken, since refusing them would lose work that nobody can resubmit.
    pub fn with_capacity(mut self, tasks: usize) -> Self {
        self.capacity = tasks;
        self
    }

    /// Sets the waits after failures. By default they grow from 5 s to 32 s.
    pub fn with_backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// Once `threshold` appended tasks have one [key](Task::compaction_key), or the queue is full, folds them into the
    /// earliest, adjacent or not. A running task is left alone.
    ///
    /// `fold` gets the survivor and the absorbed tasks in order, and must merge their work into the survivor.
    pub fn with_compaction(mut self, threshold: usize, fold: impl Fn(&mut T, Vec<T>) + Send + 'static) -> Self {
        self.compaction = Some((threshold, Box::new(fold)));
        self
    }
}

impl<T> Default for QueueOptions<T> {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(32)).with_factor(1.37);
        Self { capacity: 10_000, backoff, compaction: None }
    }
}

impl<T> fmt::Debug for QueueOptions<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueOptions").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}

/// Why a task was not appended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueueError {
    /// No queue of this name has been opened.
    #[error("queue {0:?} not found")]
    NotFound(String),
    /// The queue is at its capacity, and compaction makes no room.
    #[error("queue {0:?} is full")]
    Full(String),
}
