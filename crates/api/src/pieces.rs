//! A long JSON array, whose text is made in pieces on several cores, just ahead of its reader.
//!
//! Invariant: however large the rows are and however often they repeat a record, only a few pieces are in memory.

use std::{io, ops::Range, sync::Arc};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::ready, stream};
use serde::Serialize;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    error::Result,
    pretty::indented,
    share::{Account, Claim, Lane, SMALL_BYTES},
};

/// The most in one piece.
pub(crate) const ROWS: usize = 256;
/// A piece also ends with the row that takes it past this.
const PIECE_BYTES: usize = 1 << 20;
/// The most pieces of one answer that are begun ahead of its reader.
const AHEAD: usize = 4;

type WriteRow = dyn Fn(usize, &mut Vec<u8>) -> serde_json::Result<()> + Send + Sync;

pub(crate) struct Pieces {
    count: usize,
    /// Of the list of rows, which is held until the end.
    list_bytes: usize,
    write_row: Box<WriteRow>,
}

impl Pieces {
    pub fn of<T: Send + Sync + 'static, S: Serialize>(
        rows: Vec<T>,
        item: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        let (count, list_bytes) = (rows.len(), size_of_val(rows.as_slice()));
        Self { count, list_bytes, write_row: Box::new(move |row, json| serde_json::to_writer(json, &item(&rows[row]))) }
    }

    /// The whole text, if it is one piece.
    pub fn short_text(&self) -> serde_json::Result<Option<Vec<u8>>> {
        if self.count > ROWS {
            return Ok(None);
        }
        self.piece(0..self.count).map(|(json, rest)| rest.is_empty().then_some(json))
    }

    /// The text of the first of these rows, and the rows that are left.
    fn piece(&self, mut rows: Range<usize>) -> serde_json::Result<(Vec<u8>, Range<usize>)> {
        let mut json = Vec::new();
        if rows.start == 0 {
            json.push(b'[');
        }
        while json.len() < PIECE_BYTES
            && let Some(row) = rows.next()
        {
            if row > 0 {
                json.push(b',');
            }
            (self.write_row)(row, &mut json)?;
        }
        if rows.start == self.count {
            json.push(b']');
        }
        Ok((json, rows))
    }

    /// The answer breaks off if its tenant runs out of room for unread answers.
    pub fn into_body(self, pretty: bool, account: Account) -> Result<Body> {
        let (count, mut claim) = (self.count, account.room_for_answer());
        if self.list_bytes > SMALL_BYTES {
            claim.check()?;
            claim.grow(self.list_bytes);
        }
        let maker = Arc::new(Maker { pieces: self, pretty, account, _claim: claim });
        let runs = (0..count.max(1)).step_by(ROWS).map(move |start| start..count.min(start + ROWS));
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
        Ok(Body::from_stream(finished.try_flatten()))
    }
}

struct Maker {
    pieces: Pieces,
    pretty: bool,
    account: Account,
    _claim: Claim,
}

impl Maker {
    /// In a task of its own, since a body whose reader has stalled is not polled, and would keep its turn.
    async fn make(self: Arc<Self>, rows: Range<usize>) -> io::Result<(Bytes, Range<usize>)> {
        let account = self.account.clone();
        let work = move || {
            let depth = usize::from(rows.start > 0);
            let (json, rest) = self.pieces.piece(rows)?;
            Ok((self.account.hold_answer(if self.pretty { indented(&json, depth) } else { json })?, rest))
        };
        let making = tokio::spawn(async move { account.in_turn(Lane::Short, work).await });
        AbortOnDropHandle::new(making).await?.map_err(|error| io::Error::other(error.message))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn the_pieces_add_up_to_the_array_wherever_it_ends() {
        let counts = [0, 1, ROWS - 1, ROWS, ROWS + 1, 2 * ROWS, (AHEAD + 3) * ROWS + 1];
        for (count, width) in counts.map(|count| (count, 1)).into_iter().chain([(3, PIECE_BYTES), (ROWS + 9, 5000)]) {
            let rows: Vec<_> = (0..count).map(|number| json!({"Row": [number, "x".repeat(width)]})).collect();
            let (all, pieces) = (json!(rows), || Pieces::of(rows.clone(), Clone::clone));
            for (pretty, expected) in [(false, all.to_string()), (true, format!("{all:#}\n"))] {
                let body = pieces().into_body(pretty, Account::for_test()).unwrap();
                assert!(axum::body::to_bytes(body, usize::MAX).await.unwrap() == expected, "{count} rows");
            }
            let is_short = count <= ROWS && width == 1;
            assert!(pieces().short_text().unwrap() == is_short.then(|| all.to_string().into_bytes()), "{count} rows");
        }
    }
}
