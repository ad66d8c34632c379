//! Brings a server's state up to the log in etcd.
//!
//! Invariant: every decision rests on one atomic read of the leader, the head and the log. A watch only says when to
//! read again, so one that is lost or compacted costs time and nothing else.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering},
};

use futures_util::FutureExt;
use tarpan_files::run_blocking;
use tarpan_model::Index;
use tarpan_state::{Change, Entry, Snapshot, Touched};
use tokio::time::{sleep, timeout};
use tonic::Streaming;

use super::{
    Etcd,
    client::Connection,
    layout::{Blob, BlobKind, index_of},
    lead::OVERHEAD_BYTES,
    messages::{KeyValue, Op, Range, Txn, WatchAnswer},
};
use crate::{
    Damage, Store, StoreError, decode_state,
    disk::{FRAMING, check_format},
};

const BATCHES_PER_READ: i64 = 64;

/// The contents of etcd at a moment at which this server had the whole log.
pub(super) struct EtcdView {
    /// Whether the prefix has been set up.
    pub has_format: bool,
    pub leader: Option<KeyValue>,
    pub servers: Vec<KeyValue>,
}

pub(super) struct Follower {
    etcd: Arc<Etcd>,
    store: Store,
    /// The index of the newest state that is saved in etcd.
    pub saved_at: Index,
    watch: Option<(Arc<Connection>, Streaming<WatchAnswer>)>,
}

enum Fetched {
    Blob(Vec<u8>),
    /// The leader may have trimmed it since the blob was listed.
    MissingChunk {
        key: String,
    },
}

fn damaged(key: &str, problem: impl Into<Damage>) -> StoreError {
    StoreError::DamagedInEtcd { key: key.to_owned(), problem: problem.into() }
}

impl Follower {
    pub fn new(etcd: Arc<Etcd>, store: Store) -> Self {
        Self { etcd, store, saved_at: 0, watch: None }
    }

    /// Replays until nothing is left. The head must be closed. Cancel-safe: each step is published whole or not at all.
    pub async fn catch_up(&mut self) -> Result<EtcdView, StoreError> {
        let etcd = self.etcd.clone();
        let keys = &etcd.keys;
        let mut last_missing = None;
        loop {
            let next = self.store.snapshot().index() + 1;
            let then = vec![
                Op::get(keys.format()),
                Op::get(keys.head()),
                Op::get(keys.leader()),
                Op::read(keys.servers()),
                Op::read(Range { keys_only: true, ..keys.blobs_from(BlobKind::State, 0) }),
                Op::read(Range { limit: BATCHES_PER_READ, ..keys.blobs_from(BlobKind::Log, next) }),
            ];
            let answer = etcd.client.txn(Txn { then, ..Txn::default() }).await.map_err(StoreError::Etcd)?;
            let [format, head, mut leader, servers, states, batches] = answer.found();
            if let Some(row) = format.first() {
                check_format(Path::new(&format!("etcd's key {}", row.key)), &String::from_utf8_lossy(&row.value))?;
            }
            let head = match head.first() {
                Some(row) => {
                    String::from_utf8_lossy(&row.value).parse::<Index>().map_err(|error| damaged(&row.key, error))?
                }
                None if format.is_empty() && states.is_empty() && batches.is_empty() => 0,
                None => return Err(damaged(&keys.head(), Damage::Missing)),
            };
            if head < next - 1 {
                return Err(StoreError::WentBack { found: head, seen: next - 1 });
            }
            let saved_at = states.last().and_then(|row| index_of(&row.key)).unwrap_or(0);
            if std::mem::replace(&mut self.saved_at, saved_at) != saved_at {
                etcd.unsaved_bytes.store(0, Ordering::Relaxed);
            }

            let missing = if batches.first().is_some_and(|row| index_of(&row.key) == Some(next)) {
                self.replay(batches).await?
            } else if saved_at >= next {
                self.load(saved_at).await?
            } else if head >= next {
                return Err(damaged(&keys.blob(BlobKind::Log, next), Damage::Missing));
            } else {
                None
            };
            if self.store.snapshot().index() == head {
                return Ok(EtcdView { has_format: !format.is_empty(), leader: leader.pop(), servers });
            }
            // What the leader trims while it is being read is not found a second time, since a newer state is.
            if let Some(key) = missing
                && last_missing.replace(key.clone()).as_ref() == Some(&key)
            {
                return Err(damaged(&key, Damage::Missing));
            }
        }
    }

    async fn get(&self, key: &str) -> Result<Option<KeyValue>, StoreError> {
        let answer = self.etcd.client.txn(Txn { then: vec![Op::get(key.to_owned())], ..Txn::default() }).await;
        let [mut rows] = answer.map_err(StoreError::Etcd)?.found();
        Ok(rows.pop())
    }

    async fn fetch(&self, kind: BlobKind, row: &KeyValue) -> Result<Fetched, StoreError> {
        let blob: Blob = rmp_serde::from_slice(&row.value).map_err(|error| damaged(&row.key, error))?;
        let index = index_of(&row.key).ok_or_else(|| damaged(&row.key, Damage::NoIndexInName))?;
        let mut bytes = blob.bytes.to_vec();
        for number in 0..blob.chunks {
            let key = self.etcd.keys.chunk(kind, index, blob.term, number);
            let Some(chunk) = self.get(&key).await? else { return Ok(Fetched::MissingChunk { key }) };
            bytes.extend_from_slice(&chunk.value);
        }
        Ok(Fetched::Blob(bytes))
    }

    /// Returns a key that it needed and did not find, if there is one.
    async fn load(&mut self, index: Index) -> Result<Option<String>, StoreError> {
        let key = self.etcd.keys.blob(BlobKind::State, index);
        let Some(row) = self.get(&key).await? else { return Ok(Some(key)) };
        let bytes = match self.fetch(BlobKind::State, &row).await? {
            Fetched::Blob(bytes) => bytes,
            Fetched::MissingChunk { key } => return Ok(Some(key)),
        };
        let decoding = run_blocking(move || match decode_state(&bytes, index, &row.key) {
            Err(StoreError::Damaged { problem, .. }) => Err(damaged(&row.key, problem)),
            outcome => outcome,
        });
        self.store
            .shared
            .publish_whole(Arc::new(decoding.await.map_err(|error| damaged(&key, Damage::Panic(error)))??));
        Ok(None)
    }

    /// Returns the same as [`Self::load`].
    async fn replay(&mut self, batches: Vec<KeyValue>) -> Result<Option<String>, StoreError> {
        let (mut fetched, mut size) = (Vec::new(), 0);
        for row in batches {
            let bytes = match self.fetch(BlobKind::Log, &row).await? {
                Fetched::Blob(bytes) => bytes,
                Fetched::MissingChunk { key } => return Ok(Some(key)),
            };
            size += bytes.len() as u64 + OVERHEAD_BYTES;
            fetched.push((row.key, bytes));
        }
        let mut view = Snapshot::clone(&self.store.snapshot());
        let replaying = run_blocking(move || {
            let mut replayed = (Vec::new(), Vec::new());
            for (key, bytes) in fetched {
                for entry in decode_batch(&bytes).map_err(|problem| damaged(&key, problem))? {
                    replayed.extend([apply(&mut view, entry).map_err(|problem| damaged(&key, problem))?]);
                }
            }
            Ok::<_, StoreError>((view, replayed))
        });
        let (view, (entries, touched)) =
            replaying.await.map_err(|error| damaged(&self.etcd.keys.head(), Damage::Panic(error)))??;
        self.store.shared.publish(Arc::new(view), entries, &touched);
        self.etcd.unsaved_bytes.fetch_add(size, Ordering::Relaxed);
        self.etcd.space.note_written(size);
        Ok(None)
    }

    /// Returns when something may have changed, and after a tick at the latest.
    pub async fn pause(&mut self) {
        let (client, tick) = (&self.etcd.client, self.etcd.tick());
        let connection = client.connection();
        if self.watch.as_ref().is_none_or(|(watched, _)| !Arc::ptr_eq(watched, &connection)) {
            self.watch = client.watch(&connection, self.etcd.keys.watched()).await.map(|stream| (connection, stream));
        }
        let Some((_, stream)) = &mut self.watch else { return sleep(tick).await };
        let mut received = timeout(tick, stream.message()).await.ok();
        while let Some(message) = received {
            if !matches!(message, Ok(Some(WatchAnswer { canceled: false }))) {
                self.watch = None;
                return sleep(tick).await;
            }
            received = stream.message().now_or_never();
        }
    }

    pub fn stop_watching(&mut self) {
        self.watch = None;
    }
}

fn decode_batch(bytes: &[u8]) -> Result<Vec<Entry>, Damage> {
    let (body, _) = FRAMING.split(bytes).ok_or(Damage::Checksum)?;
    Ok(rmp_serde::from_slice(body)?)
}

/// Gives the entry back as its leader had it, with allocations joined to their jobs.
fn apply(view: &mut Snapshot, mut entry: Entry) -> Result<(Arc<Entry>, Touched), Damage> {
    if entry.index != view.index() + 1 {
        return Err(Damage::Gap { index: entry.index, previous: view.index() });
    }
    let mut touched = view.replay(entry.clone())?;
    entry.effects = touched.take_effects(view);
    let join = |change| match change {
        Change::LoadAlloc(record) => view.alloc(record.id).cloned().map(Change::PutAlloc),
        other => Some(other),
    };
    entry.changes = entry.changes.into_iter().filter_map(join).collect();
    Ok((Arc::new(entry), touched))
}
