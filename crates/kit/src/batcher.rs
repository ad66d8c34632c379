//! Merges many updates into one commit, whose result all their submitters share.
//!
//! Invariants: batches are committed one at a time, in order, while the next one fills; and every [`Ticket`]
//! resolves, whether the commit ends, panics, is dropped or never starts. There is no retry.
//!
//! ```
//! use tarpan_kit::{BatchOptions, Batcher, CancellationToken};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let (batcher, committer) = Batcher::<Vec<&str>, usize>::new(BatchOptions::default());
//! let first = batcher.enqueue("a").await;
//! let second = batcher.enqueue("b").await;
//! tokio::spawn(committer.run(CancellationToken::new(), |batch| async move { batch.len() }));
//!
//! assert_eq!(first.await, Ok(2));
//! assert_eq!(second.await, Ok(2));
//! assert_eq!(batcher.submit("c").await, Ok(1));
//!
//! batcher.shutdown().await;
//! assert_eq!(batcher.stats().completed, 3);
//! # }
//! ```

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::stats::{Counters, Stats};

/// The collection that a [`Batcher`] fills, and how an update is merged into it.
///
/// A `Vec` keeps every update in order, and a map keeps the last value of each key. To merge by field, write
/// your own:
///
/// ```
/// use std::collections::BTreeMap;
///
/// #[derive(Default)]
/// struct Flags { drain: Option<bool>, cordon: Option<bool> }
///
/// #[derive(Default)]
/// struct ByHost(BTreeMap<String, Flags>);
///
/// impl tarpan_kit::Batch for ByHost {
///     type Item = (String, Flags);
///
///     fn merge(&mut self, (host, new): Self::Item) {
///         let held = self.0.entry(host).or_default();
///         held.drain = new.drain.or(held.drain);
///         held.cordon = new.cordon.or(held.cordon);
///     }
/// }
/// ```
pub trait Batch: Default {
    /// One submitter's update.
    type Item;

    /// Adds an update. It runs under the batcher's lock, so it must be quick and must not use the batcher.
    fn merge(&mut self, item: Self::Item);
}

impl<T> Batch for Vec<T> {
    type Item = T;

    fn merge(&mut self, item: T) {
        self.push(item);
    }
}

impl<K: Ord, V> Batch for BTreeMap<K, V> {
    type Item = (K, V);

    fn merge(&mut self, (key, value): (K, V)) {
        self.insert(key, value);
    }
}

impl<K: Eq + Hash, V, S: BuildHasher + Default> Batch for HashMap<K, V, S> {
    type Item = (K, V);

    fn merge(&mut self, (key, value): (K, V)) {
        self.insert(key, value);
    }
}

/// When a batch is committed and how large it may grow. Pass it to [`Batcher::new`].
///
/// The default has no window and takes 1,024 updates.
#[derive(Clone, Copy, Debug)]
pub struct BatchOptions {
    max_items: usize,
    window: Duration,
}

impl BatchOptions {
    /// Bounds the updates in one batch (at least 1), merged or not. Further submitters wait, in order.
    #[must_use]
    pub fn with_max_items(mut self, items: usize) -> Self {
        self.max_items = items.clamp(1, Semaphore::MAX_PERMITS);
        self
    }

    /// Holds a batch for `window` from its first update, or until it is full. Later updates do not extend it.
    #[must_use]
    pub fn with_window(mut self, window: Duration) -> Self {
        self.window = window;
        self
    }
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self { max_items: 1024, window: Duration::ZERO }
    }
}

/// Why an update has no result from its commit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The update was never handed to a commit.
    #[error("shutting down; the update was not committed")]
    Shutdown,
    /// [`Committer::run`] was dropped during this commit, which may or may not have taken effect.
    #[error("the commit was interrupted and may or may not have taken effect")]
    Interrupted,
    /// This commit panicked with the given message, and may or may not have taken effect.
    #[error("the commit panicked: {0}")]
    Panicked(String),
}

/// The future result of one batch. Clones resolve alike, and dropping one does not withdraw the update.
#[derive(Clone)]
#[must_use = "only the ticket tells whether the update was committed"]
pub struct Ticket<R>(Shared<oneshot::Receiver<Result<R, BatchError>>>);

type ResultSender<R> = oneshot::Sender<Result<R, BatchError>>;

impl<R: Clone> Ticket<R> {
    fn new() -> (ResultSender<R>, Self) {
        let (sender, result) = oneshot::channel();
        (sender, Self(result.shared()))
    }

    fn refused() -> Self {
        let (sender, ticket) = Self::new();
        let _ = sender.send(Err(BatchError::Shutdown));
        ticket
    }
}

impl<R: Clone> Future for Ticket<R> {
    type Output = Result<R, BatchError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map(|result| result.unwrap_or(Err(BatchError::Interrupted)))
    }
}

struct OpenBatch<B, R> {
    batch: B,
    /// One permit for each update in the batch, released when its commit starts.
    permits: OwnedSemaphorePermit,
    since: Instant,
    sender: ResultSender<R>,
    ticket: Ticket<R>,
}

struct Core<B, R> {
    options: BatchOptions,
    /// Closed, under the `open_batch` lock, when no more updates are taken.
    capacity: Arc<Semaphore>,
    open_batch: Mutex<Option<OpenBatch<B, R>>>,
    wake: Notify,
    /// How many updates the commit in flight holds.
    in_flight: AtomicUsize,
    counters: Counters,
    /// Cancelled when the committer is dropped.
    finished: CancellationToken,
}

impl<B, R> Core<B, R> {
    fn close(&self) {
        let _open_batch = self.open_batch.lock();
        self.capacity.close();
        self.wake.notify_one();
    }

    /// Closes, and rejects the batch that is still open.
    fn abandon(&self) {
        self.close();
        let abandoned = self.open_batch.lock().take();
        if let Some(batch) = abandoned {
            let _ = batch.sender.send(Err(BatchError::Shutdown));
        }
    }

    /// Counts the updates of the commit in flight, if there is one, as failed.
    fn count_failed_commit(&self) {
        self.counters.add_failed(self.in_flight.swap(0, Relaxed));
    }

    /// Waits until a batch is due. `None` means closed with nothing left. Cancel-safe.
    async fn next_due(&self) -> Option<(B, ResultSender<R>)> {
        loop {
            let remaining = {
                let mut open_batch = self.open_batch.lock();
                let closed = self.capacity.is_closed();
                let remaining =
                    open_batch.as_ref().map(|open| self.options.window.saturating_sub(open.since.elapsed()));
                let due = open_batch.take_if(|open| {
                    closed || remaining == Some(Duration::ZERO) || open.permits.num_permits() >= self.options.max_items
                });
                if let Some(due) = due {
                    self.in_flight.store(due.permits.num_permits(), Relaxed);
                    return Some((due.batch, due.sender));
                }
                if closed {
                    return None;
                }
                remaining
            };
            match remaining {
                Some(remaining) => drop(tokio::time::timeout(remaining, self.wake.notified()).await),
                None => self.wake.notified().await,
            }
        }
    }
}

/// Closes the batcher when its last handle and permit are gone.
struct CloseGuard<B, R>(Arc<Core<B, R>>);

impl<B, R> Drop for CloseGuard<B, R> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// The submitting side, for batches of type `B` whose commit returns an `R` (often a `Result`). Cheap to clone.
///
/// See the [module](self) for an example.
pub struct Batcher<B, R>(Arc<CloseGuard<B, R>>);

impl<B, R> Clone for Batcher<B, R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<B: Batch, R: Clone> Batcher<B, R> {
    /// A batcher, and the committer that must be [run](Committer::run) for anything to be committed.
    pub fn new(options: BatchOptions) -> (Self, Committer<B, R>) {
        let capacity = Arc::new(Semaphore::new(options.max_items));
        let core = Arc::new(Core {
            options,
            capacity,
            open_batch: Mutex::new(None),
            wake: Notify::new(),
            in_flight: AtomicUsize::new(0),
            counters: Counters::default(),
            finished: CancellationToken::new(),
        });
        (Self(Arc::new(CloseGuard(Arc::clone(&core)))), Committer(core))
    }

    /// Adds an update and waits for its commit. If dropped half-way, the update may still be committed.
    pub async fn submit(&self, item: B::Item) -> Result<R, BatchError> {
        self.enqueue(item).await.await
    }

    /// Waits for capacity and adds an update, without waiting for its commit.
    pub async fn enqueue(&self, item: B::Item) -> Ticket<R> {
        match self.reserve().await {
            Ok(permit) => permit.submit(item),
            Err(_) => Ticket::refused(),
        }
    }

    /// Waits for capacity for one update, first come first served, so that it can be added later without waiting.
    ///
    /// Use it when updates must join in the order in which a lock of yours was taken. Cancel-safe.
    ///
    /// ```
    /// # use tarpan_kit::{BatchError, Batcher};
    /// async fn append(log: &Batcher<Vec<u64>, ()>, last: &std::sync::Mutex<u64>) -> Result<(), BatchError> {
    ///     let permit = log.reserve().await?;
    ///     let ticket = {
    ///         let mut last = last.lock().unwrap();
    ///         *last += 1;
    ///         permit.submit(*last)
    ///     };
    ///     ticket.await
    /// }
    /// ```
    pub async fn reserve(&self) -> Result<Permit<B, R>, BatchError> {
        let permit = Arc::clone(&self.0.0.capacity).acquire_owned().await.map_err(|_| BatchError::Shutdown)?;
        Ok(Permit { batcher: self.clone(), permit })
    }

    /// Counts updates: in the open batch, in the commit in flight, and in past commits.
    ///
    /// A commit counts as failed if it panicked or was interrupted. What it returns is not looked at.
    pub fn stats(&self) -> Stats {
        let core = &self.0.0;
        let open_batch = core.open_batch.lock();
        let waiting = open_batch.as_ref().map_or(0, |open| open.permits.num_permits());
        core.counters.stats(waiting, core.in_flight.load(Relaxed))
    }

    /// Accepts no more updates. Those already added are committed, and then [`Committer::run`] returns.
    ///
    /// Does not wait. Dropping the last handle does the same.
    pub fn close(&self) {
        self.0.0.close();
    }

    /// Whether it refuses updates: after [`close`](Self::close), or once the committer is cancelled or gone.
    pub fn is_closed(&self) -> bool {
        self.0.0.capacity.is_closed()
    }

    /// [Closes](Self::close), and waits until the [`Committer`] has finished its run or been dropped.
    ///
    /// Every ticket is then resolved. The wait has no bound of its own, and a commit must not call this.
    pub async fn shutdown(&self) {
        self.close();
        self.0.0.finished.cancelled().await;
    }
}

/// Capacity for one update, from [`Batcher::reserve`]. Dropping it releases the capacity.
#[must_use]
pub struct Permit<B, R> {
    batcher: Batcher<B, R>,
    permit: OwnedSemaphorePermit,
}

impl<B: Batch, R: Clone> Permit<B, R> {
    /// Adds the update now. If the batcher has closed meanwhile, the ticket says [`BatchError::Shutdown`].
    pub fn submit(self, item: B::Item) -> Ticket<R> {
        let core = &self.batcher.0.0;
        let mut open_batch = core.open_batch.lock();
        if core.capacity.is_closed() {
            return Ticket::refused();
        }
        if let Some(open) = &mut *open_batch {
            open.batch.merge(item);
            open.permits.merge(self.permit);
            if open.permits.num_permits() >= core.options.max_items {
                core.wake.notify_one();
            }
            return open.ticket.clone();
        }
        let mut batch = B::default();
        batch.merge(item);
        let (sender, ticket) = Ticket::new();
        *open_batch =
            Some(OpenBatch { batch, permits: self.permit, since: Instant::now(), sender, ticket: ticket.clone() });
        core.wake.notify_one();
        ticket
    }
}

/// The committing side of a [`Batcher`]. Dropping it, or the future of [`run`](Self::run), resolves every ticket.
#[must_use = "nothing is committed unless the committer runs"]
pub struct Committer<B, R>(Arc<Core<B, R>>);

impl<B, R> Committer<B, R> {
    /// Hands each batch to `commit`, and its result to the batch's submitters, until cancelled or closed.
    ///
    /// On cancellation a commit in flight is finished, and all else is refused with [`BatchError::Shutdown`].
    /// A panic in `commit` also ends the batcher, since later updates may build on the lost ones; that is the
    /// only error returned.
    pub async fn run<F, Fut>(self, cancel: CancellationToken, mut commit: F) -> Result<(), BatchError>
    where
        F: FnMut(B) -> Fut,
        Fut: Future<Output = R>,
    {
        // Cancel-safe: a batch leaves the batcher only in the poll that returns it.
        while let Some(Some((batch, sender))) = cancel.run_until_cancelled(self.0.next_due()).await {
            let mut committing = pin!(crate::panic::catch(async { commit(batch).await }));
            let outcome = match cancel.run_until_cancelled(&mut committing).await {
                Some(outcome) => outcome,
                None => {
                    self.0.abandon();
                    committing.await
                }
            };
            match outcome {
                Ok(result) => {
                    self.0.counters.add_completed(self.0.in_flight.swap(0, Relaxed));
                    let _ = sender.send(Ok(result));
                }
                Err(message) => {
                    self.0.abandon();
                    self.0.count_failed_commit();
                    let error = BatchError::Panicked(message);
                    let _ = sender.send(Err(error.clone()));
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

impl<B, R> Drop for Committer<B, R> {
    fn drop(&mut self) {
        self.0.abandon();
        self.0.count_failed_commit();
        self.0.finished.cancel();
    }
}

macro_rules! opaque_debug {
    ($($name:ident<$($param:ident),+>),+) => {$(
        impl<$($param),+> fmt::Debug for $name<$($param),+> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}

opaque_debug!(Batcher<B, R>, Permit<B, R>, Committer<B, R>, Ticket<R>);
