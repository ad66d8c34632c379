//! Streams that share one connection.
//!
//! Invariant: a sender has at most [`WINDOW`] pieces that the other end has not read, so delivery never waits and a
//! slow reader slows only its own stream.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarpan_model::id::Namespace;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Call, CallError, Cap, Charge, Ledger, LinkError, Piece, Reply,
    connection::{Frame, encode},
    outgoing::Outgoing,
};

const WINDOW: usize = 16;
const MAX_STREAMS: usize = 4096;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Signal {
    Open(Box<Call>),
    Piece(Piece),
    /// This many more pieces may be sent.
    Credit(u8),
    End,
}

struct StreamState {
    pieces: mpsc::Sender<Piece>,
    credit: Arc<Semaphore>,
    _ended: DropGuard,
}

impl Drop for StreamState {
    fn drop(&mut self) {
        self.credit.close();
    }
}

#[derive(Default)]
struct Table {
    last_id: u64,
    open: HashMap<u64, StreamState>,
    /// Credits and ends, which are sent without waiting. There are at most three for each stream.
    notices: Vec<(u64, Signal)>,
    closed: bool,
    /// From the first call that concerns an allocation.
    ledger: Option<Ledger>,
}

/// The open streams of one connection.
pub(crate) struct Streams {
    pub(crate) outgoing: Outgoing,
    table: Mutex<Table>,
}

impl Streams {
    pub(crate) fn new() -> Self {
        Self { outgoing: Outgoing::new(), table: Mutex::default() }
    }

    pub(crate) async fn call(
        self: &Arc<Self>,
        call: Call,
        environment: Option<&Namespace>,
    ) -> Result<Stream, LinkError> {
        let (id, charge) = {
            let mut table = self.table.lock();
            table.last_id += 1;
            let charge = call.alloc().zip(environment).map(|(alloc, environment)| {
                table.ledger.get_or_insert_with(|| Ledger::new(&Cap::STREAMS)).charge(alloc, environment, 1)
            });
            (table.last_id, charge.transpose()?)
        };
        let stream = self.register(id, charge)?;
        self.outgoing.push_piece(encode(&Frame::<()>::Stream(id, Signal::Open(Box::new(call))))?).await?;
        Ok(stream)
    }

    fn register(self: &Arc<Self>, id: u64, charge: Option<Charge>) -> Result<Stream, LinkError> {
        let mut table = self.table.lock();
        if table.closed {
            return Err(LinkError::Closed);
        }
        if table.open.len() >= MAX_STREAMS {
            return Err(LinkError::TooManyStreams);
        }
        let (sender, pieces) = mpsc::channel(WINDOW);
        let (credit, ended) = (Arc::new(Semaphore::new(WINDOW)), CancellationToken::new());
        table
            .open
            .insert(id, StreamState { pieces: sender, credit: credit.clone(), _ended: ended.clone().drop_guard() });
        let handle = Arc::new(Handle { id, streams: self.clone(), _charge: charge });
        Ok(Stream {
            sender: StreamSender { handle: handle.clone(), credit, ended },
            receiver: StreamReceiver { handle, pieces, unacknowledged: 0 },
        })
    }

    /// Acts on a signal from the other end, and returns the call if it opens one.
    pub(crate) fn deliver(self: &Arc<Self>, id: u64, signal: Signal) -> Result<Option<(Call, Stream)>, LinkError> {
        match signal {
            Signal::Open(call) => return Ok(Some((*call, self.register(id, None)?))),
            Signal::End => drop(self.table.lock().open.remove(&id)),
            Signal::Piece(piece) => {
                let table = self.table.lock();
                let sent = table.open.get(&id).map(|stream| stream.pieces.try_send(piece));
                if let Some(Err(mpsc::error::TrySendError::Full(_))) = sent {
                    return Err(LinkError::Overrun);
                }
            }
            Signal::Credit(count) => {
                if let Some(stream) = self.table.lock().open.get(&id) {
                    stream.credit.add_permits(usize::from(count).min(WINDOW - stream.credit.available_permits()));
                }
            }
        }
        Ok(None)
    }

    fn notify(&self, id: u64, signal: Signal) {
        self.table.lock().notices.push((id, signal));
        self.outgoing.wake_writer();
    }

    pub(crate) fn take_notices(&self) -> Result<Vec<u8>, LinkError> {
        let notices = std::mem::take(&mut self.table.lock().notices);
        let mut bytes = Vec::new();
        for (id, signal) in notices {
            bytes.extend(encode(&Frame::<()>::Stream(id, signal))?);
        }
        Ok(bytes)
    }

    pub(crate) fn end_all(&self) {
        let mut table = self.table.lock();
        table.closed = true;
        table.open.clear();
    }
}

/// Ends the stream when both halves are gone.
struct Handle {
    id: u64,
    streams: Arc<Streams>,
    _charge: Option<Charge>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let stream = self.streams.table.lock().open.remove(&self.id);
        if stream.is_some() {
            self.streams.notify(self.id, Signal::End);
        }
    }
}

/// Both directions of one call. Dropping it ends the call at the other end, after what was sent has been read.
pub struct Stream {
    pub sender: StreamSender,
    pub receiver: StreamReceiver,
}

impl Stream {
    /// Waits for the node's first piece, which says whether the call works.
    pub async fn reply(&mut self) -> Result<Reply, CallError> {
        match self.receiver.recv().await {
            Some(Piece::Reply(reply)) => Ok(*reply),
            Some(Piece::Failed(error)) => Err(error),
            Some(_) => Err(CallError::Failed("the node sent data before its answer".into())),
            None => Err(CallError::Unreachable("the node went away before it answered".into())),
        }
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stream").field(&self.sender.handle.id).finish()
    }
}

#[derive(Clone)]
pub struct StreamSender {
    handle: Arc<Handle>,
    credit: Arc<Semaphore>,
    ended: CancellationToken,
}

impl StreamSender {
    /// Waits while the other end is behind. If it is cancelled, nothing was sent.
    pub async fn send(&self, piece: Piece) -> Result<(), LinkError> {
        let credit = self.credit.acquire().await.map_err(|_| LinkError::Closed)?;
        let frame = encode(&Frame::<()>::Stream(self.handle.id, Signal::Piece(piece)))?;
        self.handle.streams.outgoing.push_piece(frame).await?;
        credit.forget();
        Ok(())
    }

    pub async fn reply(&self, reply: Result<Reply, CallError>) -> Result<(), LinkError> {
        self.send(reply.map_or_else(Piece::Failed, |reply| Piece::Reply(Box::new(reply)))).await
    }

    /// Completes when the other end has dropped the stream or the connection is gone.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }
}

pub struct StreamReceiver {
    handle: Arc<Handle>,
    pieces: mpsc::Receiver<Piece>,
    unacknowledged: u8,
}

impl StreamReceiver {
    /// The next piece, or `None` once the stream has ended. Cancel-safe.
    pub async fn recv(&mut self) -> Option<Piece> {
        let piece = self.pieces.recv().await?;
        self.unacknowledged += 1;
        if usize::from(self.unacknowledged) >= WINDOW / 2 {
            self.handle.streams.notify(self.handle.id, Signal::Credit(std::mem::take(&mut self.unacknowledged)));
        }
        Some(piece)
    }
}
