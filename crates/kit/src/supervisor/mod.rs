//! Keeps one worker running per key, restarting it with backoff.
//!
//! Invariants: two workers of one key never overlap, their resources included; a stop is never lost; and a failure
//! or panic in one worker affects no other, unless the owner ranks it as fatal. A worker costs one tokio task and a
//! map entry; the supervisor has no task of its own.
//!
//! ```
//! use tarpan_kit::{Exit, Supervisor};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tarpan_kit::BoxError> {
//! let supervisor = Supervisor::new("tenants");
//! for tenant in ["red", "blue", "red"] {
//!     supervisor.start(tenant, |cancel| async move {
//!         cancel.cancelled().await;
//!         Ok(Exit::Stopped)
//!     })?;
//! }
//! assert_eq!(supervisor.report().len(), 2);
//!
//! supervisor.stop_and_wait(&"red").await?;
//! supervisor.shutdown().await?;
//! # Ok(()) }
//! ```

mod options;
mod outcome;
mod table;
mod worker;

use std::fmt::{self, Display};
use std::hash::Hash;
use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::options::{Builder, SupervisorOptions};
pub use self::outcome::{
    BoxError, Exit, ShutdownError, ShuttingDown, WorkerError, WorkerReport, WorkerResult, WorkerState,
};
use self::table::WorkerTable;
use self::worker::{NoResource, Restart};
use crate::Stats;

/// Identifies a worker. Its `Display` names the worker in logs and errors.
pub trait Key: Clone + Eq + Hash + Display + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Display + Send + Sync + 'static> Key for K {}

/// Something that one run of a worker needs and that must be closed after it. See [`Supervisor::start_with`].
pub trait Resource: Send + Sync + 'static {
    /// Called exactly once, after the run has ended in whatever way. An error is only logged.
    fn close(&self) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// A set of workers by key. Clones share it; dropping the last one tells all workers to stop.
///
/// See the [module](self) for an example.
#[derive(Clone)]
pub struct Supervisor<K> {
    table: Arc<WorkerTable<K>>,
    _stop_all: Arc<DropGuard>,
}

impl<K: Key> Supervisor<K> {
    /// A supervisor with the default options. `name` appears in its log lines.
    pub fn new(name: impl Into<String>) -> Self {
        Self::with_options(name, SupervisorOptions::default())
    }

    /// Like [`new`](Self::new), with the given options.
    pub fn with_options(name: impl Into<String>, options: SupervisorOptions<K>) -> Self {
        let table = Arc::new(WorkerTable::new(name.into(), options));
        Self { _stop_all: Arc::new(table.closing.clone().drop_guard()), table }
    }

    /// Like [`with_options`](Self::with_options), as one chain of calls that starts from the default options.
    pub fn builder(name: impl Into<String>) -> Builder<K> {
        Builder { name: name.into(), options: SupervisorOptions::default() }
    }

    /// Makes sure that `key` has a worker, without waiting for it. Must be called within a tokio runtime.
    ///
    /// `run` is called again for each restart. Its token is cancelled when the worker should stop, and also once
    /// that run has ended.
    ///
    /// | The key is | Effect |
    /// | --- | --- |
    /// | unknown | The worker is launched |
    /// | starting, running or waiting | None: `run` is dropped |
    /// | stopping | The worker is launched as soon as the old one has exited |
    pub fn start<F, Fut>(&self, key: K, mut run: F) -> Result<(), ShuttingDown>
    where
        F: FnMut(CancellationToken) -> Fut + Send + 'static,
        Fut: Future<Output = WorkerResult> + Send + 'static,
    {
        self.start_with(key, NoResource::open, move |_, cancel| run(cancel))
    }

    /// Like [`start`](Self::start), for work that cannot be repeated: it is never restarted.
    ///
    /// An error or panic is logged, and ranked like any other.
    pub fn start_once<F, Fut>(&self, key: K, run: F) -> Result<(), ShuttingDown>
    where
        F: FnOnce(CancellationToken) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let mut run = Some(run);
        let run = move |_, cancel| {
            let running = run.take().map(|run| run(cancel));
            async move {
                if let Some(running) = running {
                    running.await?;
                }
                Ok(Exit::Finished)
            }
        };
        self.table.start(key, worker::worker_fn(NoResource::open, run, Restart::Never))
    }

    /// Like [`start`](Self::start), with a resource that is opened for each run and closed as part of its exit.
    ///
    /// A failure to open counts as a failed run. A stop drops an `open` that is in progress.
    ///
    /// ```
    /// # use tarpan_kit::{BoxError, Exit, Resource, Supervisor};
    /// struct Session;
    ///
    /// impl Resource for Session {
    ///     async fn close(&self) -> Result<(), BoxError> {
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
    /// let supervisor = Supervisor::new("tenants");
    /// supervisor.start_with("red", || async { Ok(Session) }, |_session, cancel| async move {
    ///     cancel.cancelled().await;
    ///     Ok(Exit::Stopped)
    /// })?;
    /// supervisor.shutdown().await?; // No session is open any more.
    /// # Ok(()) }
    /// ```
    pub fn start_with<R, O, OFut, F, Fut>(&self, key: K, open: O, run: F) -> Result<(), ShuttingDown>
    where
        R: Resource,
        O: FnMut() -> OFut + Send + 'static,
        OFut: Future<Output = Result<R, BoxError>> + Send + 'static,
        F: FnMut(Arc<R>, CancellationToken) -> Fut + Send + 'static,
        Fut: Future<Output = WorkerResult> + Send + 'static,
    {
        self.table.start(key, worker::worker_fn(open, run, Restart::OnFailure))
    }

    /// Tells the worker of `key` to stop, and cancels its restart or a start queued behind it. Does not wait.
    pub fn stop(&self, key: &K) {
        self.table.stop(key);
    }

    /// Like [`stop`](Self::stop), then waits until that worker has exited and its resource is closed.
    ///
    /// Returns the error that it stopped with. An unknown key is no error. The wait has no bound of its own.
    pub async fn stop_and_wait(&self, key: &K) -> Result<(), WorkerError> {
        self.table.stop_and_wait(key).await
    }

    /// The state of the worker of `key`, if there is one.
    pub fn state(&self, key: &K) -> Option<WorkerState> {
        self.table.state(key)
    }

    /// The keys that have a worker, in no order.
    pub fn keys(&self) -> Vec<K> {
        self.table.report().into_iter().map(|worker| worker.key).collect()
    }

    /// The status of every worker, sorted by the text of its key.
    pub fn report(&self) -> Vec<WorkerReport<K>> {
        let mut report = self.table.report();
        report.sort_by_cached_key(|worker| worker.key.to_string());
        report
    }

    /// Counts the workers that wait for a restart, all other workers, clean exits and failed runs.
    pub fn stats(&self) -> Stats {
        self.table.stats()
    }

    /// Tells all workers to stop and refuses new ones. Does not wait, and does not start the grace period.
    pub fn close(&self) {
        self.table.closing.cancel();
    }

    /// Whether it refuses new workers: after [`close`](Self::close), [`shutdown`](Self::shutdown) or a fatal error.
    pub fn is_closed(&self) -> bool {
        self.table.closing.is_cancelled()
    }

    /// Waits for `cancel`, a fatal error or a [close](Self::close), and then [shuts down](Self::shutdown).
    ///
    /// Use it to run one supervisor as a worker of another.
    pub async fn run(&self, cancel: CancellationToken) -> Result<(), ShutdownError> {
        cancel.run_until_cancelled(self.table.closing.cancelled()).await;
        self.shutdown().await
    }

    /// [Closes](Self::close), and waits for all workers to exit. Every caller gets the same result.
    ///
    /// Workers that outlast the [grace period](SupervisorOptions::with_grace) are named in the error and dropped at
    /// their next `await`. Their resources are still closed, which is waited for up to a second longer.
    pub async fn shutdown(&self) -> Result<(), ShutdownError> {
        self.table.shutdown().await
    }
}

impl<K> fmt::Debug for Supervisor<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor").field("name", &self.table.name).finish_non_exhaustive()
    }
}
