//! A long JSON array, whose text is made in pieces on several cores, just ahead of its reader.
//!
//! Invariant: however large the rows are and however often they repeat a record, only a few pieces are in memory. It
//! holds the keys of its rows, and the rows themselves only through a [`Pinned`] state.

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
    pinned::Pinned,
    pretty::indented,
    share::{Account, Claim, Lane, SMALL_BYTES},
};

/// The most in one piece.
pub(crate) const ROWS: usize = 256;
/// A piece also ends with the row that takes it past this.
const PIECE_BYTES: usize = 1 << 20;
/// The most pieces of one answer that are begun ahead of its reader.
const AHEAD: usize = 4;

/// Writes a comma and the row, or nothing if the state lacks it.
type WriteRow = dyn Fn(&Snapshot, usize, &mut Vec<u8>) -> serde_json::Result<()> + Send + Sync;

pub(crate) struct Pieces {
    store: Store,
    state: Snapshot,
    count: usize,
    /// Of the list of keys, which is held until the end.
    list_bytes: usize,
    write_row: Box<WriteRow>,
    /// The text before the first row, and after the last.
    head: Vec<u8>,
    tail: Vec<u8>,
    /// Of the rows.
    depth: usize,
}

impl Pieces {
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

    /// The whole text, if it is one piece.
    pub fn short_text(&self) -> serde_json::Result<Option<Vec<u8>>> {
        if self.count > ROWS {
            return Ok(None);
        }
        let (json, rest) = piece(&*self.write_row, &self.state, 0..self.count)?;
        Ok(rest.is_empty().then(|| [&self.head[..], json.get(1..).unwrap_or_default(), &self.tail[..]].concat()))
    }

    /// The answer breaks off if its tenant runs out of room for unread answers.
    pub fn into_body(self, pretty: bool, account: Account) -> Result<Body> {
        let Self { store, state, count, list_bytes, write_row, head, tail, depth } = self;
        let mut claim = account.room_for_answer();
        if list_bytes > SMALL_BYTES {
            claim.check()?;
            claim.grow(list_bytes);
        }
        let (head, tail) = if pretty { (indented(&head, 0)?, indented(&tail, depth)?) } else { (head, tail) };
        let (head, tail) = (Bytes::from(head), account.hold_answer(tail)?);
        let (state, indent) = (Pinned::new(store, state), pretty.then_some(depth));
        let maker = Arc::new(Maker { state, write_row, indent, account, _claim: claim });
        let runs = (0..count).step_by(ROWS).map(move |start| start..count.min(start + ROWS));
        let ahead = maker.clone();
        let begun = stream::iter(runs).map(move |rows| ahead.clone().make(rows)).buffered(AHEAD);
        let finished = begun.map_ok(move |(first, rest)| {
            let others = stream::try_unfold((maker.clone(), rest), |(maker, rows)| async move {
                if rows.is_empty() {
                    return Ok(None);
                }
                maker.clone().make(rows).await.map(|(text, rest)| Some((text, (maker, rest))))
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
fn piece(write: &WriteRow, state: &Snapshot, mut rows: Range<usize>) -> serde_json::Result<(Vec<u8>, Range<usize>)> {
    let mut json = Vec::new();
    while json.len() < PIECE_BYTES
        && let Some(row) = rows.next()
    {
        write(state, row, &mut json)?;
    }
    Ok((json, rows))
}

struct Maker {
    state: Pinned,
    write_row: Box<WriteRow>,
    /// The depth of the rows, for `?pretty`.
    indent: Option<usize>,
    account: Account,
    _claim: Claim,
}

impl Maker {
    /// In a task of its own, since a body whose reader has stalled is not polled, and would keep its turn.
    async fn make(self: Arc<Self>, rows: Range<usize>) -> io::Result<(Bytes, Range<usize>)> {
        let account = self.account.clone();
        let work = move || {
            let (json, rest) = piece(&*self.write_row, &self.state.state(), rows)?;
            let text = match self.indent {
                Some(depth) => indented(&json, depth)?,
                None => json,
            };
            Ok((self.account.hold_answer(text)?, rest))
        };
        let making = tokio::spawn(async move { account.in_turn(Lane::Short, work).await });
        AbortOnDropHandle::new(making).await?.map_err(|error| io::Error::other(error.message))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A `null` stands for a row that is gone.
    fn pieces(rows: &[Value]) -> Pieces {
        let item = |_: &Snapshot, row: &Value| Some(row.clone()).filter(|row| !row.is_null());
        Pieces::of(&Store::in_memory().0, &Snapshot::default(), rows.to_vec(), item)
    }

    async fn text(pieces: Pieces, pretty: bool) -> Bytes {
        axum::body::to_bytes(pieces.into_body(pretty, Account::for_test()).unwrap(), usize::MAX).await.unwrap()
    }

    #[tokio::test]
    async fn the_pieces_add_up_to_the_array_wherever_it_ends() {
        let counts = [1, ROWS - 1, ROWS, ROWS + 1, 2 * ROWS, (AHEAD + 3) * ROWS + 1];
        for (count, width) in counts.map(|count| (count, 1)).into_iter().chain([(3, PIECE_BYTES), (ROWS + 9, 5000)]) {
            let rows: Vec<_> = (0..count).map(|number| json!({"Row": [number, "x".repeat(width)]})).collect();
            let all = json!(rows);
            for (pretty, expected) in [(false, all.to_string()), (true, format!("{all:#}\n"))] {
                assert!(text(pieces(&rows), pretty).await == expected, "{count} rows");
            }
            let short = (count <= ROWS && width == 1).then(|| all.to_string().into_bytes());
            assert!(pieces(&rows).short_text().unwrap() == short, "{count} rows");
        }
        assert_eq!(pieces(&[]).short_text().unwrap().unwrap(), b"[]");
    }

    #[tokio::test]
    async fn rows_that_are_gone_are_left_out_also_in_an_object() {
        for kept in [vec![], vec![0], vec![ROWS + 1, ROWS + 3], vec![1, 3 * ROWS - 1]] {
            let rows: Vec<_> = (0..3 * ROWS).map(|at| json!(kept.contains(&at).then_some(at))).collect();
            for pretty in [false, true] {
                let text = text(pieces(&rows).in_object("A", "B", b"[1]"), pretty).await;
                let expected = json!({"A": kept, "B": [1]});
                assert_eq!(serde_json::from_slice::<Value>(&text).unwrap(), expected);
                assert!(!pretty || kept.is_empty() || text == format!("{expected:#}\n"));
            }
        }
    }
}
