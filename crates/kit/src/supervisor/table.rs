//! The table of a supervisor's workers.
//!
//! Invariant: a key has an entry exactly as long as a task works for it, and only that task removes it. The
//! owner's closures are never called or dropped under the lock, so they may use the supervisor.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Key, ShutdownError, ShuttingDown, SupervisorOptions, WorkerError, WorkerReport, WorkerState};
use crate::stats::{Counters, Stats};

/// How long a shutdown waits for the resources of the workers that it has dropped.
const RESOURCE_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs a worker until it exits for good, restarts included.
pub(super) type WorkerFn<K> = Box<dyn FnOnce(WorkerHandle<K>) -> BoxFuture<'static, Result<(), WorkerError>> + Send>;

struct Entry<K> {
    /// Overridden by `stop`: once that is cancelled, the worker is stopping.
    phase: WorkerState,
    restarts: u64,
    last_error: Option<WorkerError>,
    stop: CancellationToken,
    successor: Option<WorkerFn<K>>,
    waiters: Vec<oneshot::Sender<Result<(), WorkerError>>>,
}

impl<K> Entry<K> {
    fn state(&self) -> WorkerState {
        if self.stop.is_cancelled() { WorkerState::Stopping } else { self.phase }
    }
}

pub(super) struct WorkerTable<K> {
    pub(super) name: String,
    pub(super) options: SupervisorOptions<K>,
    /// The parent of every worker's stop token.
    pub(super) closing: CancellationToken,
    /// Cancelled when the grace period ends.
    pub(super) grace_expired: CancellationToken,
    entries: Mutex<HashMap<K, Entry<K>>>,
    counters: Counters,
    emptied: Notify,
    fatal: Mutex<Option<(u32, String, WorkerError)>>,
    shutdown_began: OnceLock<Instant>,
    outcome: OnceCell<Result<(), ShutdownError>>,
}

impl<K: Key> WorkerTable<K> {
    pub(super) fn new(name: String, options: SupervisorOptions<K>) -> Self {
        Self {
            name,
            options,
            closing: CancellationToken::new(),
            grace_expired: CancellationToken::new(),
            entries: Mutex::default(),
            counters: Counters::default(),
            emptied: Notify::new(),
            fatal: Mutex::default(),
            shutdown_began: OnceLock::new(),
            outcome: OnceCell::new(),
        }
    }

    pub(super) fn start(self: &Arc<Self>, key: K, worker_fn: WorkerFn<K>) -> Result<(), ShuttingDown> {
        let mut entries = self.entries.lock();
        if self.closing.is_cancelled() {
            return Err(ShuttingDown);
        }
        match entries.get_mut(&key) {
            Some(entry) if entry.stop.is_cancelled() => {
                let _displaced = entry.successor.replace(worker_fn);
                drop(entries);
            }
            Some(_) => {}
            None => {
                let handle = self.register(&mut entries, key);
                drop(entries);
                handle.launch(worker_fn);
            }
        }
        Ok(())
    }

    fn register(self: &Arc<Self>, entries: &mut HashMap<K, Entry<K>>, key: K) -> WorkerHandle<K> {
        let stop = self.closing.child_token();
        let entry = Entry {
            phase: WorkerState::Starting,
            restarts: 0,
            last_error: None,
            stop: stop.clone(),
            successor: None,
            waiters: Vec::new(),
        };
        entries.insert(key.clone(), entry);
        WorkerHandle { table: Arc::clone(self), key, stop }
    }

    fn deregister(self: &Arc<Self>, key: K, result: &Result<(), WorkerError>) {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.remove(&key) else { return };
        if result.is_ok() {
            self.counters.add_completed(1);
        }
        let handle =
            (entry.successor.is_some() && !self.closing.is_cancelled()).then(|| self.register(&mut entries, key));
        if entries.is_empty() {
            self.emptied.notify_waiters();
        }
        drop(entries);
        for waiter in entry.waiters {
            let _ = waiter.send(result.clone());
        }
        if let Some((handle, worker_fn)) = handle.zip(entry.successor) {
            handle.launch(worker_fn);
        }
    }

    fn update<T>(&self, key: &K, change: impl FnOnce(&mut Entry<K>) -> T) -> Option<T> {
        self.entries.lock().get_mut(key).map(change)
    }

    fn stop_for(&self, key: &K, waiter: Option<oneshot::Sender<Result<(), WorkerError>>>) {
        let _cancelled_successor = self.update(key, |entry| {
            entry.stop.cancel();
            entry.waiters.retain(|waiter| !waiter.is_closed());
            entry.waiters.extend(waiter);
            entry.successor.take()
        });
    }

    pub(super) fn stop(&self, key: &K) {
        self.stop_for(key, None);
    }

    pub(super) async fn stop_and_wait(&self, key: &K) -> Result<(), WorkerError> {
        let (waiter, exited) = oneshot::channel();
        self.stop_for(key, Some(waiter));
        exited.await.unwrap_or(Ok(()))
    }

    pub(super) fn state(&self, key: &K) -> Option<WorkerState> {
        self.entries.lock().get(key).map(Entry::state)
    }

    pub(super) fn report(&self) -> Vec<WorkerReport<K>> {
        let to_report = |(key, entry): (&K, &Entry<K>)| WorkerReport {
            key: key.clone(),
            state: entry.state(),
            restarts: entry.restarts,
            last_error: entry.last_error.clone(),
        };
        self.entries.lock().iter().map(to_report).collect()
    }

    pub(super) fn stats(&self) -> Stats {
        let entries = self.entries.lock();
        let waiting = entries.values().filter(|entry| entry.state() == WorkerState::Waiting).count();
        self.counters.stats(waiting, entries.len() - waiting)
    }

    async fn until_empty(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.entries.lock().is_empty() {
                return;
            }
            emptied.await;
        }
    }

    pub(super) async fn shutdown(&self) -> Result<(), ShutdownError> {
        self.closing.cancel();
        let began = *self.shutdown_began.get_or_init(Instant::now);
        let wait_for_workers = || async {
            let _ = timeout(self.options.grace.saturating_sub(began.elapsed()), self.until_empty()).await;
            let mut stuck: Vec<String> = self.report().iter().map(|worker| worker.key.to_string()).collect();
            stuck.sort();
            let fatal = self.fatal.lock().clone().map(|(_, key, error)| (key, error));
            if fatal.is_none() && stuck.is_empty() { Ok(()) } else { Err(ShutdownError { fatal, stuck }) }
        };
        let outcome = self.outcome.get_or_init(wait_for_workers).await.clone();
        self.grace_expired.cancel();
        let _ = timeout(RESOURCE_CLOSE_TIMEOUT, self.until_empty()).await;
        outcome
    }
}

/// A worker's access to its own entry in the table.
#[derive(Clone)]
pub(super) struct WorkerHandle<K> {
    pub(super) table: Arc<WorkerTable<K>>,
    pub(super) key: K,
    pub(super) stop: CancellationToken,
}

impl<K: Key> WorkerHandle<K> {
    fn launch(self, worker_fn: WorkerFn<K>) {
        tokio::spawn(async move {
            // `worker_fn` catches the worker's panics. This catches those of destructors and of the ranking.
            let result = crate::panic::catch(worker_fn(self.clone())).await;
            self.table.deregister(self.key, &result.unwrap_or_else(|message| Err(WorkerError::Panicked(message))));
        });
    }

    pub(super) fn enter(&self, phase: WorkerState) {
        self.table.update(&self.key, |entry| {
            entry.restarts += u64::from(phase == WorkerState::Starting);
            entry.phase = phase;
        });
    }

    /// Records a failure. If it is fatal, this stops every worker.
    pub(super) fn failed(&self, error: &WorkerError) {
        self.table.counters.add_failed(1);
        let _earlier = self.table.update(&self.key, |entry| entry.last_error.replace(error.clone()));
        if matches!(error, WorkerError::Stuck) {
            return;
        }
        if let Some(rank) = (self.table.options.rank)(&self.key, error) {
            let mut fatal = self.table.fatal.lock();
            if fatal.as_ref().is_none_or(|(held, ..)| rank > *held) {
                *fatal = Some((rank, self.key.to_string(), error.clone()));
            }
            self.table.closing.cancel();
        }
    }
}
