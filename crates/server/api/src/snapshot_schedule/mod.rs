//! Takes snapshots of a server's own state on a schedule, and keeps the last few.
//!
//! Invariant: the wall clock is asked only for the age of a snapshot from before the start. An old snapshot is removed
//! only once a newer one is durable.

mod folder;

use std::{
    io,
    num::NonZeroUsize,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, gauge::ConstGauge},
    registry::Registry,
};
use tarpan_files::run_blocking;
use tarpan_kit::CancellationToken;
use tarpan_model::time::Timestamp;
use tarpan_state::Snapshot;
use tarpan_store::Store;
use tokio::time::sleep;

use self::folder::Folder;
use crate::snapshot_file;

/// After a failure, unless the interval is shorter.
const RETRY: Duration = Duration::from_secs(30);
/// Between polls of a state that is not loaded, or not current.
const STATE_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotSettings {
    pub path: PathBuf,
    pub interval: Duration,
    pub retain: NonZeroUsize,
}

/// Clones share the schedule.
#[derive(Debug, Clone)]
pub struct SnapshotSchedule {
    settings: SnapshotSettings,
    newest: Arc<Mutex<Option<Age>>>,
    failures: Counter,
}

/// An age that grows with the monotonic clock.
#[derive(Debug, Clone, Copy)]
struct Age {
    was: Duration,
    at: Instant,
}

impl Age {
    /// `None` for a time in the future, from which no age follows.
    fn of(taken: Timestamp) -> Option<Self> {
        let now = Timestamp::now();
        (taken <= now).then(|| Self { was: (now - taken).to_std(), at: Instant::now() })
    }

    fn now(self) -> Duration {
        self.was + self.at.elapsed()
    }
}

impl SnapshotSchedule {
    pub fn new(settings: SnapshotSettings) -> Self {
        Self { settings, newest: Arc::default(), failures: Counter::default() }
    }

    /// Keeps running through disk errors. A file that is being written when it is cancelled appears whole or not at
    /// all.
    pub async fn run(self, store: Store, cancel: CancellationToken) {
        cancel.run_until_cancelled(self.repeat(&store)).await;
    }

    async fn repeat(&self, store: &Store) {
        let (_, folder) = self.current_state(store).await;
        // A folder that cannot be read is reported by the first attempt, which is then due.
        let newest = run_blocking(move || folder.newest()).await.flatten().ok().flatten();
        *self.newest.lock() = newest.and_then(Age::of);
        loop {
            let age = self.newest.lock().map_or(Duration::MAX, Age::now);
            sleep(self.settings.interval.saturating_sub(age)).await;
            let ((view, folder), schedule) = (self.current_state(store).await, self.clone());
            let outcome = run_blocking(move || schedule.take(&view, &folder)).await;
            if let Err(error) = outcome.flatten() {
                self.failures.inc();
                tracing::error!(folder = ?self.settings.path, %error, "a scheduled snapshot failed; trying again");
                sleep(RETRY.min(self.settings.interval)).await;
            }
        }
    }

    /// Waits while the server is cut off from etcd, so that an old state never passes for a new snapshot.
    async fn current_state(&self, store: &Store) -> (Arc<Snapshot>, Folder) {
        loop {
            let servers = store.cluster().map(|servers| servers.borrow().clone());
            let is_current = servers.as_ref().is_none_or(|it| it.etcd_error.is_none() && it.current_at.is_some());
            let view = store.snapshot();
            if let Some(cluster) = view.cluster_id().filter(|_| is_current) {
                let server = servers.map(|it| format!("-{}", it.own_id)).unwrap_or_default();
                return (view, Folder { path: self.settings.path.clone(), cluster, server });
            }
            drop(view);
            sleep(STATE_WAIT).await;
        }
    }

    fn take(&self, view: &Snapshot, folder: &Folder) -> io::Result<()> {
        let (taken, at) = (Timestamp::now(), Instant::now());
        let path = folder.add(&snapshot_file::encode(view)?, taken)?;
        *self.newest.lock() = Some(Age { was: Duration::ZERO, at });
        tracing::info!(?path, index = view.index(), "saved a snapshot");
        folder.keep_newest(self.settings.retain.get())
    }

    pub(crate) fn register_metrics(&self, registry: &mut Registry) {
        registry.register("snapshot_failures", "Scheduled snapshots that failed", self.failures.clone());
        if let Some(age) = *self.newest.lock() {
            let seconds = ConstGauge::new(age.now().as_secs_f64().floor());
            registry.register("snapshot_age_seconds", "The age of the newest scheduled snapshot", seconds);
        }
    }
}
