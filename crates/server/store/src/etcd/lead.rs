//! The writes of one leader.
//!
//! Invariant: any failure to commit ends the term. So one term never writes two things at one index, a repeated
//! transaction can tell that its first attempt went through, and what is still on its way is fenced by the next term.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tarpan_files::run_blocking;
use tarpan_kit::CancellationToken;
use tarpan_model::{Index, cluster::Format};
use tarpan_state::{Entry, Snapshot};
use tokio::{runtime::Handle, time::sleep};

use super::{
    Etcd,
    layout::{Blob, BlobKind, CHUNK_BYTES, INLINE_BYTES},
    messages::{Compare, Op, Range, Txn},
};
use crate::{
    Log, Store, StoreError,
    disk::{FRAMING, format_line},
    encode_state,
};

/// The state is saved once the log has grown by this much, and by as much as the last saved state.
const MIN_BYTES_BETWEEN_SAVES: u64 = 4 << 20;
const PAUSE_AFTER_FAILED_TRIM: Duration = Duration::from_secs(10);
/// What a batch costs etcd beside its bytes: two keys and their revisions.
pub(super) const OVERHEAD_BYTES: u64 = 256;

pub(super) struct LeaderTerm {
    pub etcd: Arc<Etcd>,
    /// The revision at which this leader's key was made.
    pub term: i64,
    /// The index of the last entry in etcd.
    pub head: Mutex<Index>,
    /// That of the state at `head`.
    pub format: Mutex<Format>,
    pub over: CancellationToken,
}

impl LeaderTerm {
    fn fence(&self) -> Compare {
        Compare::created_at(self.etcd.keys.leader(), self.term)
    }

    /// Runs operations if this server still leads, and gives etcd's revision. None of them may commit an entry.
    async fn fenced(&self, then: Vec<Op>) -> Result<i64, StoreError> {
        let answer = self.etcd.client.txn(Txn { when: vec![self.fence()], then, otherwise: Vec::new() }).await;
        let answer = answer.map_err(StoreError::Etcd)?;
        if answer.succeeded { Ok(answer.header.revision) } else { Err(StoreError::NotLeader) }
    }

    /// Stores the chunks of large bytes, and gives the operation that commits them.
    async fn prepare(&self, kind: BlobKind, index: Index, bytes: Bytes) -> Result<Op, StoreError> {
        self.etcd.space.note_written(bytes.len() as u64 + OVERHEAD_BYTES);
        let mut blob = Blob { term: self.term, ..Blob::default() };
        if bytes.len() <= INLINE_BYTES {
            blob.bytes = bytes;
        } else {
            for chunk in bytes.chunks(CHUNK_BYTES) {
                let key = self.etcd.keys.chunk(kind, index, self.term, blob.chunks);
                self.fenced(vec![Op::put(key, bytes.slice_ref(chunk))]).await?;
                blob.chunks += 1;
            }
        }
        Ok(Op::put(self.etcd.keys.blob(kind, index), rmp_serde::to_vec_named(&blob)?))
    }

    /// Adds a batch or a whole state at `index`, which takes the log to `after`.
    async fn commit(&self, kind: BlobKind, index: Index, bytes: Bytes, after: &Snapshot) -> Result<(), StoreError> {
        let (keys, last) = (&self.etcd.keys, after.index());
        let mut then = vec![self.prepare(kind, index, bytes).await?, Op::put(keys.head(), last.to_string())];
        if after.format() > *self.format.lock() {
            then.push(Op::put(keys.format(), format_line(after.format())));
        }
        if kind == BlobKind::State {
            then.extend(
                [BlobKind::Log, BlobKind::State].into_iter().flat_map(|it| keys.before(it, index)).map(Op::delete),
            );
        }
        let when = vec![self.fence(), Compare::holds(keys.head(), self.head.lock().to_string())];
        let otherwise = vec![Op::get(keys.blob(kind, index)), Op::get(keys.head())];
        let answer = self.etcd.client.txn(Txn { when, then, otherwise }).await;
        let answer = answer.map_err(|error| StoreError::Unconfirmed(Some(error)))?;
        if !answer.succeeded {
            let [blob, head] = answer.found();
            match blob.first().and_then(|row| rmp_serde::from_slice::<Blob>(&row.value).ok()) {
                // An earlier attempt went through.
                Some(blob) if blob.term == self.term => {}
                Some(_) => return Err(StoreError::NotLeader),
                None if head.first().is_some_and(|row| row.value == self.head.lock().to_string()) => {
                    return Err(StoreError::NotLeader);
                }
                // It may have been committed and trimmed since.
                None => return Err(StoreError::Unconfirmed(None)),
            }
        }
        (*self.head.lock(), *self.format.lock()) = (last, after.format());
        Ok(())
    }

    /// Deletes the chunks of writes that earlier leaders began and never committed. It must come before this leader's
    /// first write. `saved_at` is the index of the newest saved state.
    pub async fn remove_uncommitted(&self, saved_at: Index) -> Result<(), StoreError> {
        let (keys, head) = (&self.etcd.keys, *self.head.lock());
        let ranges = [keys.chunks_from(BlobKind::State, saved_at + 1), keys.chunks_from(BlobKind::Log, head + 1)];
        let then = ranges.iter().map(|range| Op::read(Range { keys_only: true, limit: 1, ..range.clone() })).collect();
        let found: [_; 2] =
            self.etcd.client.txn(Txn { then, ..Txn::default() }).await.map_err(StoreError::Etcd)?.found();
        if found.iter().any(|rows| !rows.is_empty()) {
            self.delete(Vec::new(), ranges.into()).await?;
        }
        Ok(())
    }

    /// Runs operations, and with them deletes keys and gives their room back.
    async fn delete(&self, mut then: Vec<Op>, ranges: Vec<Range>) -> Result<(), StoreError> {
        then.extend(ranges.into_iter().map(Op::delete));
        let revision = self.fenced(then).await?;
        if self.etcd.settings.compact {
            self.etcd.compact(revision).await;
        }
        Ok(())
    }

    /// Saves the state whenever that is due, and trims what came before the save before. So a follower that is only
    /// a little behind finds its entries. When etcd is short of room it trims the whole log, since refused writes would
    /// never make another save due. `saved_at` is the index of the newest saved state.
    pub async fn keep_trimmed(&self, store: &Store, mut saved_at: Index) {
        let (mut saved_bytes, mut written_at_whole_trim, mut failed_at) = (0, 0, None::<Instant>);
        loop {
            sleep(self.etcd.tick()).await;
            let (enough, written) = (MIN_BYTES_BETWEEN_SAVES.max(saved_bytes), self.etcd.space.written());
            let trims_whole = self.etcd.is_short_of_room()
                && written - written_at_whole_trim >= enough
                && failed_at.is_none_or(|then| then.elapsed() >= PAUSE_AFTER_FAILED_TRIM);
            if !trims_whole && self.etcd.unsaved_bytes.load(Ordering::Relaxed) < enough {
                continue;
            }
            self.etcd.unsaved_bytes.store(0, Ordering::Relaxed);
            let view = store.snapshot();
            let index = view.index();
            let outcome = if trims_whole && index == saved_at {
                self.delete(Vec::new(), self.etcd.keys.before(BlobKind::Log, index + 1).into())
                    .await
                    .map(|()| saved_bytes)
            } else {
                self.save(view, if trims_whole { index } else { saved_at }).await
            };
            match outcome {
                Ok(size) => {
                    (saved_at, saved_bytes) = (index, size);
                    if trims_whole {
                        written_at_whole_trim = self.etcd.space.written().min(written + size + OVERHEAD_BYTES);
                    }
                }
                Err(error) => {
                    failed_at = Some(Instant::now());
                    tracing::warn!(error = &error as &dyn std::error::Error, "etcd was not trimmed; nothing is lost");
                }
            }
        }
    }

    async fn save(&self, view: Arc<Snapshot>, trim_to: Index) -> Result<u64, StoreError> {
        let (keys, index) = (&self.etcd.keys, view.index());
        let encoding = run_blocking(move || encode_state(&view));
        let bytes = encoding.await.map_err(|_| StoreError::NotLeader)??;
        let size = bytes.len() as u64;
        self.etcd.check_room_for_state(size)?;
        let commit = self.prepare(BlobKind::State, index, bytes.into()).await?;
        let superseded = [keys.before(BlobKind::Log, trim_to + 1), keys.before(BlobKind::State, index)].concat();
        self.delete(vec![commit], superseded).await?;
        Ok(size)
    }
}

/// The log through which the writer commits, in this server's latest term.
pub(super) struct EtcdLog {
    pub leader_term: Arc<Mutex<Option<Arc<LeaderTerm>>>>,
    pub runtime: Handle,
}

impl EtcdLog {
    fn within_term(&self, work: impl AsyncFnOnce(&LeaderTerm) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let leader_term = self.leader_term.lock().clone().filter(|leader_term| !leader_term.over.is_cancelled());
        let leader_term = leader_term.ok_or(StoreError::NotLeader)?;
        let outcome = self.runtime.block_on(leader_term.over.run_until_cancelled(work(&leader_term)));
        outcome.unwrap_or(Err(StoreError::Unconfirmed(None))).inspect_err(|_| leader_term.over.cancel())
    }
}

impl Log for EtcdLog {
    fn append(&mut self, entries: &[Arc<Entry>], after: &Arc<Snapshot>) -> Result<(), StoreError> {
        let mut bytes = Vec::new();
        FRAMING.encode(entries, &mut bytes)?;
        self.within_term(async |leader_term| {
            leader_term.etcd.unsaved_bytes.fetch_add(bytes.len() as u64 + OVERHEAD_BYTES, Ordering::Relaxed);
            let first = *leader_term.head.lock() + 1;
            leader_term.commit(BlobKind::Log, first, bytes.into(), after).await
        })
    }

    fn replace(&mut self, view: &Arc<Snapshot>) -> Result<(), StoreError> {
        let bytes = encode_state(view)?;
        self.within_term(async |leader_term| {
            leader_term.etcd.unsaved_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            leader_term.commit(BlobKind::State, view.index(), bytes.into(), view).await
        })
    }

    fn confirm(&mut self) -> Result<(), StoreError> {
        self.within_term(async |leader_term| leader_term.fenced(Vec::new()).await.map(drop))
    }
}
