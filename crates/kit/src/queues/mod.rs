//! Named, ordered queues of tasks, each with one worker that retries what fails.
//!
//! Invariants: a task stays in its queue until it has succeeded or is drained; tasks of one lane run in order;
//! and all queues share one lock, so [`Queues::inspect`] sees a task that moves exactly once. Appending and taking the
//! head cost the same at any length. An idle queue holds no timer.
//!
//! ```
//! use tarpan_kit::queues::{Outcome, QueueOptions, Queues, Task, Turn};
//!
//! #[derive(Clone)]
//! struct Greet(&'static str);
//!
//! impl Task for Greet {
//!     type Key = ();
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tarpan_kit::BoxError> {
//! let (greeted, mut greetings) = tokio::sync::mpsc::channel(1);
//! let queues = Queues::new("greetings");
//! queues.open("main", QueueOptions::default(), move |turn: Turn<Greet>| {
//!     let greeted = greeted.clone();
//!     async move { greeted.send(turn.task.0).await.map_or_else(Outcome::fail, |()| Outcome::success()) }
//! })?;
//! queues.append("main", Greet("world"))?;
//! assert_eq!(greetings.recv().await, Some("world"));
//! queues.shutdown().await?;
//! # Ok(()) }
//! ```

mod list;
mod task;
mod worker;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::list::TaskList;
pub use self::task::{Entry, Outcome, QueueError, QueueOptions, Task, TaskId, TaskState, Turn};
use crate::supervisor::{ShutdownError, ShuttingDown};
use crate::{Stats, Supervisor};

type TaskLists<T> = Arc<Mutex<BTreeMap<String, TaskList<T>>>>;

/// A set of queues by name. Clones share it; dropping the last one tells all workers to stop.
///
/// The closures that its methods take run under its lock, so they must not call back into it.
/// See the [module](self) for an example.
#[derive(Clone)]
pub struct Queues<T: Task> {
    lists: TaskLists<T>,
    workers: Supervisor<String>,
}

impl<T: Task> Queues<T> {
    /// A set with no queues yet. `name` appears in its log lines.
    pub fn new(name: impl Into<String>) -> Self {
        Self { lists: Arc::default(), workers: Supervisor::new(name) }
    }

    /// Creates a queue and starts its worker, in one step. A queue that exists is left as it is.
    ///
    /// Must be called within a tokio runtime. A panic in `handler` counts as the task's failure.
    pub fn open<F, Fut>(&self, name: &str, options: QueueOptions<T>, handler: F) -> Result<(), ShuttingDown>
    where
        F: Fn(Turn<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Outcome<T>> + Send + 'static,
    {
        let mut lists = self.lists.lock();
        if !lists.contains_key(name) {
            let (shared, own, handler) = (self.lists.clone(), name.to_owned(), Arc::new(handler));
            let work = move |stop| worker::work(shared.clone(), own.clone(), handler.clone(), stop);
            self.workers.start(name.to_owned(), work)?;
            lists.insert(name.to_owned(), TaskList::new(options));
        }
        Ok(())
    }

    /// Whether the queue has been opened.
    pub fn exists(&self, name: &str) -> bool {
        self.lists.lock().contains_key(name)
    }

    /// How many tasks a queue holds, the running one included; 0 if it is missing.
    pub fn length(&self, name: &str) -> usize {
        self.lists.lock().get(name).map_or(0, TaskList::len)
    }

    /// Adds a task at the tail, which may [compact](QueueOptions::with_compaction) the queue.
    pub fn append(&self, name: &str, task: T) -> Result<(), QueueError> {
        let mut lists = self.lists.lock();
        let list = lists.get_mut(name).ok_or_else(|| QueueError::NotFound(name.to_owned()))?;
        if list.append(task) { Ok(()) } else { Err(QueueError::Full(name.to_owned())) }
    }

    /// Removes the consecutive tasks directly after `id` that `predicate` accepts, and returns them.
    pub fn remove_adjacent(&self, name: &str, id: TaskId, mut predicate: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut lists = self.lists.lock();
        lists.get_mut(name).map(|list| list.remove_adjacent(id, |_, next| predicate(next))).unwrap_or_default()
    }

    /// Folds into the task `id` the consecutive tasks directly after it that `predicate(task, next)` accepts.
    ///
    /// The result stays in the queue, so a retry sees it all. Returns it, or `None` if nothing was absorbed, as is
    /// always the case in a queue without [compaction](QueueOptions::with_compaction).
    pub fn combine(&self, name: &str, id: TaskId, predicate: impl FnMut(&T, &T) -> bool) -> Option<T> {
        self.lists.lock().get_mut(name)?.combine(id, predicate)
    }

    /// Removes the tasks that `predicate` accepts. If one is running, it is cancelled and its outcome is ignored.
    pub fn drain(&self, name: &str, predicate: impl FnMut(&T) -> bool) -> Drained<T> {
        let (tasks, stopped) = self.lists.lock().get_mut(name).map(|list| list.drain(predicate)).unwrap_or_default();
        Drained { tasks, stopped }
    }

    /// Ends the wait of each task that `predicate` accepts, in all queues. One that is running skips its next wait.
    pub fn wake(&self, mut predicate: impl FnMut(&Entry<T>) -> bool) {
        self.lists.lock().values_mut().for_each(|list| list.wake(&mut predicate));
    }

    /// Calls `read` with a consistent view of all queues, without copying them.
    pub fn inspect<R>(&self, read: impl FnOnce(View<'_, T>) -> R) -> R {
        read(View(&self.lists.lock()))
    }

    /// A consistent copy of all queues.
    pub fn snapshot(&self) -> BTreeMap<String, Vec<Entry<T>>> {
        self.inspect(|view| view.names().map(|name| (name.to_owned(), view.tasks(name).cloned().collect())).collect())
    }

    /// Counts, over all queues, the tasks that are not running, those that are, successes and failed runs.
    pub fn stats(&self) -> Stats {
        self.lists.lock().values().map(TaskList::stats).fold(Stats::default(), |sum, queue| Stats {
            waiting: sum.waiting + queue.waiting,
            active: sum.active + queue.active,
            completed: sum.completed + queue.completed,
            failed: sum.failed + queue.failed,
        })
    }

    /// Cancels the running tasks, starts no others, and refuses new queues. Does not wait.
    ///
    /// Unfinished tasks stay in their queues, as do those appended later, so that a [`snapshot`](Self::snapshot) can
    /// save them.
    pub fn close(&self) {
        self.workers.close();
    }

    /// Whether it has stopped starting tasks.
    pub fn is_closed(&self) -> bool {
        self.workers.is_closed()
    }

    /// [Closes](Self::close), waits for the running tasks, and drops the handlers. No task runs afterwards.
    ///
    /// A handler that is still running after 30 s is dropped, and its queue is named in the error.
    pub async fn shutdown(&self) -> Result<(), ShutdownError> {
        self.workers.shutdown().await
    }
}

/// A consistent view of all queues, from [`Queues::inspect`].
pub struct View<'a, T: Task>(&'a BTreeMap<String, TaskList<T>>);

impl<'a, T: Task> View<'a, T> {
    /// The names of the queues, sorted.
    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a, T> {
        self.0.keys().map(String::as_str)
    }

    /// A queue's tasks from head to tail, the running one included; none if it is missing.
    pub fn tasks(&self, name: &str) -> impl Iterator<Item = &'a Entry<T>> + use<'a, T> {
        self.0.get(name).into_iter().flat_map(TaskList::iter)
    }

    /// A queue's tasks other than the running one, which need not be at the head.
    pub fn pending(&self, name: &str) -> impl Iterator<Item = &'a Entry<T>> + use<'a, T> {
        self.tasks(name).filter(|entry| entry.state != TaskState::Running)
    }
}

/// What [`Queues::drain`] removed.
#[derive(Debug)]
pub struct Drained<T> {
    /// The removed tasks, in queue order.
    pub tasks: Vec<T>,
    stopped: Option<CancellationToken>,
}

impl<T> Drained<T> {
    /// Waits until none of the tasks is running any more. A task must not wait for itself.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + use<T> {
        let stopped = self.stopped.clone();
        async move {
            if let Some(stopped) = stopped {
                stopped.cancelled().await;
            }
        }
    }
}

impl<T: Task> fmt::Debug for Queues<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queues").field("workers", &self.workers).finish_non_exhaustive()
    }
}

impl<T: Task> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
