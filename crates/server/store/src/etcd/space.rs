//! Follows the size of etcd's database, and whether its history is being compacted.
//!
//! Invariant: where this server cannot give room back, users' writes stop short of etcd's quota. At the quota etcd
//! grants no lease, so there would be no leader until an operator had cleared its alarm.

use std::{
    convert::Infallible,
    fmt,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Etcd, EtcdError};
use crate::{Store, StoreError};

/// Of the quota, for what keeps jobs running and for the compaction, which first copies the pages that it keeps.
const RESERVE_PERCENT: u64 = 15;
/// About the log that a small cluster keeps.
const MIN_RESERVE_BYTES: u64 = 12 << 20;
/// The size is read again after this many bytes have been written, and otherwise at an interval.
const BYTES_BETWEEN_READS: u64 = 1 << 20;
const READ_INTERVAL: Duration = Duration::from_secs(15);
const READ_INTERVAL_WHEN_SHORT: Duration = Duration::from_secs(2);
/// How long a quota from the metrics page is kept, and a refusal to compact.
const RECHECK_INTERVAL: Duration = Duration::from_secs(300);
const RECHECK_INTERVAL_WHEN_FULL: Duration = Duration::from_secs(5);
/// Compacting to it removes nothing, and so only shows whether this user may compact.
const FIRST_REVISION: i64 = 1;

/// The database of the member that this server uses, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DatabaseSize {
    /// Of its file, which is what etcd holds against the quota. Only defragmenting shrinks it.
    pub total: u64,
    /// Without the pages that are free to be used again.
    pub in_use: u64,
    /// `None` if it has none, or does not tell.
    pub quota: Option<u64>,
}

impl DatabaseSize {
    fn from_metrics(page: &str) -> Option<Self> {
        let read = |name: &str| {
            let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
            value.trim().parse::<f64>().ok().filter(|value| *value > 0.0).map(|value| value as u64)
        };
        Some(Self {
            total: read("etcd_mvcc_db_total_size_in_bytes")?,
            in_use: read("etcd_mvcc_db_total_size_in_use_in_bytes")?,
            quota: read("etcd_server_quota_backend_bytes"),
        })
    }

    fn would_pass(&self, level: Level, more: u64) -> bool {
        self.quota.is_some_and(|quota| self.in_use.saturating_add(more) >= level.of(quota))
    }
}

#[derive(Clone, Copy)]
enum Level {
    Warning,
    FullForUsers,
    FullForStates,
}

impl Level {
    /// About 70%, 85% and 95% of a large quota.
    fn of(self, quota: u64) -> u64 {
        let reserve = (quota / 100 * RESERVE_PERCENT).max(MIN_RESERVE_BYTES).min(quota / 2);
        match self {
            Self::Warning => (quota - reserve) / 6 * 5,
            Self::FullForUsers => quota - reserve,
            Self::FullForStates => quota - reserve / 3,
        }
    }
}

impl fmt::Display for DatabaseSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "etcd's database uses {} MiB", self.in_use >> 20)?;
        self.quota.map_or(Ok(()), |quota| write!(f, " of its quota of {} MiB", quota >> 20))
    }
}

/// What a server knows of the room in etcd.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EtcdSpace {
    /// `None` until etcd has told it.
    pub size: Option<DatabaseSize>,
    /// etcd's words, if it refused the last compaction that this server asked for.
    pub compaction_refusal: Option<String>,
    /// Users' writes are refused.
    pub is_full: bool,
}

impl EtcdSpace {
    /// What an operator must act on, each with its remedy.
    pub fn warnings(&self) -> Vec<String> {
        let mut all = Vec::new();
        if let Some(refusal) = &self.compaction_refusal {
            all.push(format!(
                "etcd refuses to compact its history ({refusal}), which therefore grows: give the user the root role, \
                 or start etcd with --auto-compaction-retention=5m and set `server.etcd.compact = false`"
            ));
        }
        match self.size {
            Some(size) if self.is_full => all.push(StoreError::EtcdNearlyFull(size).to_string()),
            Some(size) if size.would_pass(Level::Warning, 0) => {
                all.push(format!("{size}: compact it, or raise its --quota-backend-bytes"));
            }
            _ => {}
        }
        all
    }
}

#[derive(Default)]
pub(super) struct SpaceTracker {
    /// The bytes that this server has written or replayed since its start.
    written: AtomicU64,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    size: Option<DatabaseSize>,
    /// How much of `written` is sure to be in that size.
    counted: u64,
    compaction_refusal: Option<String>,
}

impl SpaceTracker {
    pub fn note_written(&self, bytes: u64) {
        self.written.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }
}

impl Etcd {
    /// Refuses if `more` bytes would take a database that this server does not compact past a level.
    fn check_room(&self, level: Level, more: u64) -> Result<(), StoreError> {
        let known = self.space.known.lock();
        let compacts = self.settings.compact && known.compaction_refusal.is_none();
        // It errs on the high side, and a trim must not be put off for that.
        let uncounted = match level {
            Level::FullForStates => 0,
            Level::Warning | Level::FullForUsers => self.space.written().saturating_sub(known.counted),
        };
        match known.size {
            Some(size) if !compacts && size.would_pass(level, uncounted + more) => {
                Err(StoreError::EtcdNearlyFull(DatabaseSize { in_use: size.in_use + uncounted, ..size }))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_room_for_users(&self) -> Result<(), StoreError> {
        self.check_room(Level::FullForUsers, 0)
    }

    pub(super) fn is_short_of_room(&self) -> bool {
        self.space.known.lock().size.is_some_and(|size| size.would_pass(Level::Warning, 0))
    }

    /// A saved state gives no room back before the next compaction, and may itself be what reaches the quota.
    pub(super) fn check_room_for_state(&self, bytes: u64) -> Result<(), StoreError> {
        self.check_room(Level::FullForStates, bytes)
    }

    /// Returns whether etcd has answered, with a compaction or a refusal.
    pub(super) async fn compact(&self, revision: i64) -> bool {
        let refusal = match self.client.compact(revision).await {
            Ok(()) => None,
            Err(EtcdError::Refused { status, .. }) => Some(status.message().to_owned()),
            Err(error) => {
                tracing::warn!(%error, "etcd's history was not compacted");
                return false;
            }
        };
        self.space.known.lock().compaction_refusal = refusal;
        true
    }

    fn space(&self) -> EtcdSpace {
        let (is_full, known) = (self.check_room_for_users().is_err(), self.space.known.lock());
        EtcdSpace { size: known.size, compaction_refusal: known.compaction_refusal.clone(), is_full }
    }

    /// `from_page` is the quota that the metrics page last gave, and when. Before etcd 3.6 nothing else has it.
    async fn read_size(&self, from_page: &mut Option<(Option<u64>, Instant)>) -> Option<DatabaseSize> {
        let status = self.client.status().await.map(|status| DatabaseSize {
            total: status.size.unsigned_abs(),
            in_use: status.in_use.unsigned_abs(),
            quota: u64::try_from(status.quota).ok().filter(|quota| *quota > 0),
        });
        match (status, *from_page) {
            (Some(size @ DatabaseSize { quota: Some(_), .. }), _) => Some(size),
            // The operator of a full database may just have raised the quota.
            (Some(size), Some((quota, at)))
                if at.elapsed() < RECHECK_INTERVAL
                    && !(DatabaseSize { quota, ..size }).would_pass(Level::Warning, 0) =>
            {
                Some(DatabaseSize { quota, ..size })
            }
            _ => {
                let size = self.client.metrics_page().await.and_then(|page| DatabaseSize::from_metrics(&page));
                *from_page = Some((size.and_then(|size| size.quota), Instant::now()));
                size.or(status)
            }
        }
    }

    /// Finds out whether this user may compact. Once a refusal has ended, the leader makes up for what was missed.
    async fn try_compacting(&self, store: &Store) -> bool {
        let was_refused = self.space.known.lock().compaction_refusal.is_some();
        if was_refused && store.leads() {
            let Ok(answer) = self.client.txn(Default::default()).await else { return false };
            self.compact(answer.header.revision).await
        } else {
            self.compact(FIRST_REVISION).await
        }
    }

    /// Keeps the store's [`EtcdSpace`] current. Cancel-safe.
    pub(super) async fn follow_space(&self, store: &Store) -> Infallible {
        let is_due = |last: Option<Instant>, interval| last.is_none_or(|last| last.elapsed() >= interval);
        let (mut read_at, mut asked_at, mut from_page, mut shown) = (None, None, None, EtcdSpace::default());
        let (mut written_at_read, mut settled) = (0, 0);
        let Some(mut cluster) = store.cluster() else { return std::future::pending().await };
        // Nothing is asked of an etcd whose data this server has not accepted.
        drop(cluster.wait_for(|cluster| cluster.current_at.is_some()).await);
        loop {
            let interval =
                if shown.is_full || self.is_short_of_room() { READ_INTERVAL_WHEN_SHORT } else { READ_INTERVAL };
            if is_due(read_at, interval) || self.space.written() - written_at_read >= BYTES_BETWEEN_READS {
                // The pages that a compaction has freed count as in use until etcd's next commit, and refused writes
                // cause none. A lease causes one, and leaves no history.
                if self.is_short_of_room()
                    && let Ok(lease) = self.client.grant(self.settings.lease).await
                {
                    self.client.revoke(lease).await;
                }
                (read_at, written_at_read) = (Some(Instant::now()), settled);
                if let Some(size) = self.read_size(&mut from_page).await {
                    let mut known = self.space.known.lock();
                    (known.size, known.counted) = (Some(size), settled);
                }
            }
            // Each trim asks too, but a full database has no more trims.
            let interval = if shown.is_full { RECHECK_INTERVAL_WHEN_FULL } else { RECHECK_INTERVAL };
            let is_in_doubt = asked_at.is_none() || shown.compaction_refusal.is_some();
            let is_wanted = self.settings.compact && cluster.borrow().etcd_error.is_none() && is_in_doubt;
            if is_wanted && is_due(asked_at, interval) && self.try_compacting(store).await {
                asked_at = Some(Instant::now());
            }
            let space = self.space();
            let outline = |it: &EtcdSpace| (it.warnings().len(), it.is_full);
            if outline(&space) != outline(&shown) {
                space.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
            }
            if space != shown {
                store.update_cluster(|cluster| cluster.space = space.clone());
                shown = space;
            }
            // etcd counts a write in its size a moment after it has acknowledged it.
            settled = self.space.written();
            sleep(self.tick()).await;
        }
    }
}
