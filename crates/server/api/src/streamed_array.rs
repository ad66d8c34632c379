//! A long JSON array, serialized in chunks on several cores, just ahead of its reader.
//!
//! Invariant: however large the rows are and however often they repeat a record, only a few chunks are in memory. It
//! holds the keys of its rows, and the rows themselves only through a [`PinnedSnapshot`].

use std::{io, ops::Range, sync::Arc};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::ready, stream};
use serde::Serialize;
use tarpan_state::Snapshot;
use tarpan_store::Store;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    error::Result,
    pinned_snapshot::PinnedSnapshot,
    pretty::indented,
    share::{MemoryCharge, SMALL_BYTES, TenantAccount, WorkClass},
};

/// The most rows in one chunk.
pub(crate) const CHUNK_ROWS: usize = 256;
/// A chunk also ends with the row that takes it past this size.
const CHUNK_BYTES: usize = 1 << 20;
/// The most chunks of one answer that are started ahead of its reader.
const CHUNKS_AHEAD: usize = 4;

/// Writes a comma and the row, or nothing if the state lacks it.
type WriteRow = dyn Fn(&Snapshot, usize, &mut Vec<u8>) -> serde_json::Result<()> + Send + Sync;

pub(crate) struct StreamedArray {
    store: Store,
    state: Snapshot,
    count: usize,
    /// The size of the list of keys, which is held until the end.
    list_bytes: usize,
    write_row: Box<WriteRow>,
    /// The text before the first row, and after the last.
    head: Vec<u8>,
    tail: Vec<u8>,
    /// The nesting depth of the rows.
    depth: usize,
}

impl StreamedArray {
    /// `item` may be given a later state than this one.
    pub fn of<K: Send + Sync + 'static, S: Serialize>(
        store: &Store,
        state: &Snapshot,
        mut keys: Vec<K>,
        item: impl Fn(&Snapshot, &K) -> Option<S> + Send + Sync + 'static,
    ) -> Self {
        keys.shrink_to_fit();
        let (count, list_bytes) = (keys.len(), size_of_val(keys.as_slice()));
        let write_row = Box::new(move |state: &Snapshot, row: usize, json: &mut Vec<u8>| {
            let Some(item) = item(state, &keys[row]) else { return Ok(()) };
            json.push(b',');
            serde_json::to_writer(json, &item)
        });
        let (head, tail) = (b"[".into(), b"]".into());
        Self { store: store.clone(), state: state.clone(), count, list_bytes, write_row, head, tail, depth: 1 }
    }

    /// Makes the array a field of an object, which has one other field after it. That one is given as JSON.
    pub fn in_object(self, name: &str, other_name: &str, other: &[u8]) -> Self {
        let tail = [format!("],\"{other_name}\":").as_bytes(), other, b"}"].concat();
        Self { head: format!("{{\"{name}\":[").into(), tail, depth: 2, ..self }
    }

    pub fn tail_mut(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    /// The whole text, if it fits in one chunk.
    pub fn short_text(&self) -> serde_json::Result<Option<Vec<u8>>> {
        if self.count > CHUNK_ROWS {
            return Ok(None);
        }
        let (json, rest) = chunk(&*self.write_row, &self.state, 0..self.count)?;
        Ok(rest.is_empty().then(|| [&self.head[..], json.get(1..).unwrap_or_default(), &self.tail[..]].concat()))
    }

    /// The answer is aborted if its tenant exceeds its budget for unread answers.
    pub fn into_body(self, pretty: bool, account: TenantAccount) -> Result<Body> {
        let Self { store, state, count, list_bytes, write_row, head, tail, depth } = self;
        let mut charge = account.charge_for_answer();
        if list_bytes > SMALL_BYTES {
            charge.check()?;
            charge.grow(list_bytes);
        }
        let (head, tail) = if pretty { (indented(&head, 0)?, indented(&tail, depth)?) } else { (head, tail) };
        let (head, tail) = (Bytes::from(head), account.charge_answer(tail)?);
        let (state, indent) = (PinnedSnapshot::new(store, state), pretty.then_some(depth));
        let writer = Arc::new(ChunkWriter { state, write_row, indent, account, _charge: charge });
        let runs = (0..count).step_by(CHUNK_ROWS).map(move |start| start..count.min(start + CHUNK_ROWS));
        let ahead = writer.clone();
        let begun = stream::iter(runs).map(move |rows| ahead.clone().write_chunk(rows)).buffered(CHUNKS_AHEAD);
        let finished = begun.map_ok(move |(first, rest)| {
            let others = stream::try_unfold((writer.clone(), rest), |(writer, rows)| async move {
                if rows.is_empty() {
                    return Ok(None);
                }
                writer.clone().write_chunk(rows).await.map(|(text, rest)| Some((text, (writer, rest))))
            });
            stream::once(ready(Ok(first))).chain(others)
        });
        // The first row has no comma before it, and the head has begun its line.
        let mut separator = indent.map_or(1, |depth| 2 + 2 * depth);
        let texts = finished.try_flatten().try_filter(|text: &Bytes| ready(!text.is_empty()));
        let texts = texts.map_ok(move |text| text.slice(std::mem::take(&mut separator)..));
        let whole = stream::iter([io::Result::Ok(head)]).chain(texts).chain(stream::iter([Ok(tail)]));
        Ok(Body::from_stream(whole))
    }
}

/// The text of the first of these rows, and the rows that are left.
fn chunk(write: &WriteRow, state: &Snapshot, mut rows: Range<usize>) -> serde_json::Result<(Vec<u8>, Range<usize>)> {
    let mut json = Vec::new();
    while json.len() < CHUNK_BYTES
        && let Some(row) = rows.next()
    {
        write(state, row, &mut json)?;
    }
    Ok((json, rows))
}

struct ChunkWriter {
    state: PinnedSnapshot,
    write_row: Box<WriteRow>,
    /// The depth of the rows, for `?pretty`.
    indent: Option<usize>,
    account: TenantAccount,
    _charge: MemoryCharge,
}

impl ChunkWriter {
    /// Runs in a task of its own, since a body whose reader has stalled is not polled, and would keep its turn.
    async fn write_chunk(self: Arc<Self>, rows: Range<usize>) -> io::Result<(Bytes, Range<usize>)> {
        let account = self.account.clone();
        let work = move || {
            let (json, rest) = chunk(&*self.write_row, &self.state.state(), rows)?;
            let text = match self.indent {
                Some(depth) => indented(&json, depth)?,
                None => json,
            };
            Ok((self.account.charge_answer(text)?, rest))
        };
        let writing = tokio::spawn(async move { account.run_in_turn(WorkClass::Short, work).await });
        AbortOnDropHandle::new(writing).await?.map_err(|error| io::Error::other(error.message))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A `null` stands for a row that is gone.
    fn array(rows: &[Value]) -> StreamedArray {
        let item = |_: &Snapshot, row: &Value| Some(row.clone()).filter(|row| !row.is_null());
        StreamedArray::of(&Store::in_memory().0, &Snapshot::default(), rows.to_vec(), item)
    }

    async fn text(array: StreamedArray, pretty: bool) -> Bytes {
        axum::body::to_bytes(array.into_body(pretty, TenantAccount::for_test()).unwrap(), usize::MAX).await.unwrap()
    }

    #[tokio::test]
    async fn the_chunks_add_up_to_the_array_wherever_it_ends() {
        let counts =
            [1, CHUNK_ROWS - 1, CHUNK_ROWS, CHUNK_ROWS + 1, 2 * CHUNK_ROWS, (CHUNKS_AHEAD + 3) * CHUNK_ROWS + 1];
        for (count, width) in
            counts.map(|count| (count, 1)).into_iter().chain([(3, CHUNK_BYTES), (CHUNK_ROWS + 9, 5000)])
        {
            let rows: Vec<_> = (0..count).map(|number| json!({"Row": [number, "x".repeat(width)]})).collect();
            let all = json!(rows);
            for (pretty, expected) in [(false, all.to_string()), (true, format!("{all:#}\n"))] {
                assert!(text(array(&rows), pretty).await == expected, "{count} rows");
            }
            let short = (count <= CHUNK_ROWS && width == 1).then(|| all.to_string().into_bytes());
            assert!(array(&rows).short_text().unwrap() == short, "{count} rows");
        }
        assert_eq!(array(&[]).short_text().unwrap().unwrap(), b"[]");
    }

    #[tokio::test]
    async fn rows_that_are_gone_are_left_out_also_in_an_object() {
        for kept in [vec![], vec![0], vec![CHUNK_ROWS + 1, CHUNK_ROWS + 3], vec![1, 3 * CHUNK_ROWS - 1]] {
            let rows: Vec<_> = (0..3 * CHUNK_ROWS).map(|at| json!(kept.contains(&at).then_some(at))).collect();
            for pretty in [false, true] {
                let text = text(array(&rows).in_object("A", "B", b"[1]"), pretty).await;
                let expected = json!({"A": kept, "B": [1]});
                assert_eq!(serde_json::from_slice::<Value>(&text).unwrap(), expected);
                assert!(!pretty || kept.is_empty() || text == format!("{expected:#}\n"));
            }
        }
    }
}
