//! Brings each key to the state that was last asked for.
//!
//! Invariants: one reconcile runs per key at a time; the newest request wins, and requests are never merged; and every
//! [`Handle`] gets exactly one [`Outcome`]. A key with work costs one tokio task and holds one waiting request at most,
//! so submitting never waits. An idle key costs nothing. There is no retry.
//!
//! ```
//! use tarpan_kit::{Outcome, Reactor};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let reactor = Reactor::new(8, |pool: &str, size: u32, _superseded| async move {
//!     if size > 100 { Err(format!("{pool} cannot grow to {size}")) } else { Ok(size) }
//! });
//! let older = reactor.submit("web", 2);
//! let newer = reactor.submit("web", 3);
//! assert_eq!(older.await, Outcome::Superseded);
//! assert_eq!(newer.await, Outcome::Done(3));
//! assert!(matches!(reactor.submit("db", 500).await, Outcome::Failed(_)));
//!
//! reactor.shutdown().await;
//! assert_eq!(reactor.submit("web", 4).await, Outcome::ShutDown);
//! # }
//! ```

mod slots;

use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::slots::{Put, Slots};
use crate::stats::{Counters, Stats};

/// How much a [`Reactor`] does at once. Pass it to [`Reactor::with_options`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ReactorOptions {
    concurrency: usize,
}

impl ReactorOptions {
    /// Sets how many keys (at least 1) are reconciled at a time. The default is 16.
    pub fn with_concurrency(mut self, keys: usize) -> Self {
        self.concurrency = keys.clamp(1, Semaphore::MAX_PERMITS);
        self
    }
}

impl Default for ReactorOptions {
    fn default() -> Self {
        Self { concurrency: 16 }
    }
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome<T, E> {
    /// Its reconcile succeeded, and no newer request had come.
    Done(T),
    /// A newer request for its key took its place. It must not be submitted again, which would undo that one.
    Superseded,
    /// Its reconcile failed, and no newer request had come.
    Failed(ReconcileError<E>),
    /// The reactor shut down first. Its reconcile may have started.
    ShutDown,
}

/// Why a reconcile failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReconcileError<E> {
    /// It returned this error.
    #[error(transparent)]
    Returned(E),
    /// It panicked with this message.
    #[error("the reconcile panicked: {0}")]
    Panicked(String),
}

/// The future outcome of one request. Dropping it does not withdraw the request.
#[must_use = "only the handle tells whether the state was reached"]
pub struct Handle<T, E>(oneshot::Receiver<Outcome<T, E>>);

impl<T, E> Future for Handle<T, E> {
    type Output = Outcome<T, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map(|outcome| outcome.unwrap_or(Outcome::ShutDown))
    }
}

/// Dropping it resolves the handle to [`Outcome::ShutDown`] and cancels the reconcile's token.
struct Reply<T, E> {
    sender: oneshot::Sender<Outcome<T, E>>,
    _cancel_on_drop: DropGuard,
}

type Reconcile<K, D, T, E> = Box<dyn Fn(K, D, CancellationToken) -> BoxFuture<'static, Result<T, E>> + Send + Sync>;

struct Core<K, D, T, E> {
    slots: Slots<K, (D, CancellationToken), Reply<T, E>>,
    reconcile: Reconcile<K, D, T, E>,
    permits: Semaphore,
    closing: CancellationToken,
    runners: TaskTracker,
    /// How many reconciles are running.
    active: AtomicUsize,
    counters: Counters,
}

/// Counts one reconcile as running until it is dropped.
struct ActiveGuard<'a>(&'a AtomicUsize);

impl<'a> ActiveGuard<'a> {
    fn new(active: &'a AtomicUsize) -> Self {
        active.fetch_add(1, Relaxed);
        Self(active)
    }
}

impl Drop for ActiveGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl<K: Clone + Eq + Hash, D, T, E> Core<K, D, T, E> {
    fn close(&self) {
        self.closing.cancel();
        self.runners.close();
        self.slots.close().for_each(drop);
    }

    /// Serves one key until it has no request left.
    async fn run(&self, key: K) {
        // The permit is acquired first, so that the request taken is the newest. A busy key requeues behind the others.
        while let Ok(_permit) = self.permits.acquire().await
            && let Some((desired, superseded)) = self.slots.take(&key)
        {
            let reconciled = crate::panic::catch(async {
                let _active = ActiveGuard::new(&self.active);
                (self.reconcile)(key.clone(), desired, superseded).await
            });
            let outcome = match reconciled.await {
                Ok(Ok(done)) => Outcome::Done(done),
                Ok(Err(error)) => Outcome::Failed(ReconcileError::Returned(error)),
                Err(message) => Outcome::Failed(ReconcileError::Panicked(message)),
            };
            if let Some(reply) = self.slots.retire(&key) {
                if matches!(outcome, Outcome::Done(_)) {
                    self.counters.add_completed(1);
                } else {
                    self.counters.add_failed(1);
                }
                let _ = reply.sender.send(outcome);
                return;
            }
        }
    }
}

/// Shuts the reactor down when it is dropped while armed.
struct CloseGuard<K: Clone + Eq + Hash, D, T, E> {
    core: Arc<Core<K, D, T, E>>,
    armed: bool,
}

impl<K: Clone + Eq + Hash, D, T, E> CloseGuard<K, D, T, E> {
    fn disarm(mut self) {
        self.armed = false;
    }
}

impl<K: Clone + Eq + Hash, D, T, E> Drop for CloseGuard<K, D, T, E> {
    fn drop(&mut self) {
        if self.armed {
            self.core.close();
        }
    }
}

/// Reconciles desired states of type `D` by key `K`, each returning a `T` or an `E`. Clones share it; dropping the last
/// one shuts it down.
///
/// See the [module](self) for an example.
pub struct Reactor<K: Clone + Eq + Hash, D, T, E>(Arc<CloseGuard<K, D, T, E>>);

impl<K, D, T, E> Reactor<K, D, T, E>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    D: Send + 'static,
    T: Send + 'static,
    E: Send + 'static,
{
    /// A reactor that runs `reconcile` for up to `concurrency` keys (at least 1) at a time, first come first served.
    ///
    /// `reconcile` gets a key, its whole desired state, and a token that is cancelled when a newer request has come.
    /// It may then return early with any result, which nobody sees. The newer request waits until it has returned.
    pub fn new<F, Fut>(concurrency: usize, reconcile: F) -> Self
    where
        F: Fn(K, D, CancellationToken) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
    {
        Self::with_options(ReactorOptions::default().with_concurrency(concurrency), reconcile)
    }

    /// Like [`new`](Self::new), with the given options.
    pub fn with_options<F, Fut>(options: ReactorOptions, reconcile: F) -> Self
    where
        F: Fn(K, D, CancellationToken) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
    {
        let core = Arc::new(Core {
            slots: Slots::new(),
            reconcile: Box::new(move |key, desired, superseded| Box::pin(reconcile(key, desired, superseded))),
            permits: Semaphore::new(options.concurrency),
            closing: CancellationToken::new(),
            runners: TaskTracker::new(),
            active: AtomicUsize::new(0),
            counters: Counters::default(),
        });
        Self(Arc::new(CloseGuard { core, armed: true }))
    }

    /// Asks for `key` to be brought to `desired`. An unfinished request for that key is superseded at once. Must be
    /// called within a tokio runtime.
    pub fn submit(&self, key: K, desired: D) -> Handle<T, E> {
        let core = &self.0.core;
        let ((sender, outcome), superseded) = (oneshot::channel(), CancellationToken::new());
        let reply = Reply { sender, _cancel_on_drop: superseded.clone().drop_guard() };
        // Taken first, so that a shutdown that finds this request also waits for its runner.
        let tracked = core.runners.token();
        // Whatever comes back is dropped here, outside the table's lock.
        match core.slots.put(key.clone(), (desired, superseded), reply) {
            Put::First => {
                // If the runtime drops the runner, nobody would serve its key again.
                let guard = CloseGuard { core: Arc::clone(core), armed: true };
                tokio::spawn(async move {
                    let core = &guard.core;
                    core.closing.run_until_cancelled(core.run(key)).await;
                    guard.disarm();
                    drop(tracked);
                });
            }
            Put::Replaced(_work, older) => drop(older.sender.send(Outcome::Superseded)),
            Put::Closed(_work, _reply) => {}
        }
        Handle(outcome)
    }

    /// How many keys are being reconciled or are waiting to be.
    pub fn busy_keys(&self) -> usize {
        self.0.core.slots.len()
    }

    /// Counts the requests that wait, the running reconciles, and the requests that ended in [`Outcome::Done`] and in
    /// [`Outcome::Failed`].
    pub fn stats(&self) -> Stats {
        let core = &self.0.core;
        core.counters.stats(core.slots.waiting(), core.active.load(Relaxed))
    }

    /// Answers all unfinished and later requests with [`Outcome::ShutDown`], and drops the running reconciles at their
    /// next `await`. Does not wait.
    pub fn close(&self) {
        self.0.core.close();
    }

    /// Whether it answers every new request with [`Outcome::ShutDown`].
    pub fn is_closed(&self) -> bool {
        self.0.core.closing.is_cancelled()
    }

    /// [Closes](Self::close), and waits until the running reconciles have been dropped.
    pub async fn shutdown(&self) {
        self.close();
        self.0.core.runners.wait().await;
    }
}

impl<K: Clone + Eq + Hash, D, T, E> Clone for Reactor<K, D, T, E> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Clone + Eq + Hash, D, T, E> fmt::Debug for Reactor<K, D, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reactor").field("busy_keys", &self.0.core.slots.len()).finish_non_exhaustive()
    }
}

impl<T, E> fmt::Debug for Handle<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
