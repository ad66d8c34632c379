//! Frames on a byte stream.
//!
//! Each side first sends `TRPN` and its version. After that a frame is a four-byte big-endian length and MessagePack
//! with named fields. Invariant: every queue here is bounded, and nothing is spawned.

use std::{
    future::poll_fn,
    io,
    marker::PhantomData,
    mem::MaybeUninit,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tarpan_model::id::Namespace;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf, ReadHalf, WriteHalf},
    time::{error::Elapsed, timeout},
};

use crate::{
    Call, Down, EncodedJobs, LinkError, Stream, Up, Work,
    size::check_counts,
    stream::{Signal, Streams},
};

const MAGIC: &[u8; 4] = b"TRPN";
const VERSION: u8 = 1;
const MAX_FRAME_BYTES: usize = 64 << 20;
/// Until a node has said who it is.
const MAX_HELLO_BYTES: usize = 512 << 10;
const MAX_DEPTH: usize = 256;
const READ_BYTES: usize = 32 * 1024;
const WRITE_BYTES: usize = 128 * 1024;

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Any two-way byte stream.
pub struct Transport(Box<dyn Io>);

impl Transport {
    pub fn new(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        Self(Box::new(io))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Frame<M> {
    Message(M),
    Stream(u64, Signal),
}

pub(crate) fn encode<M: Serialize>(frame: &Frame<M>) -> Result<Vec<u8>, LinkError> {
    let mut bytes = Vec::with_capacity(512);
    bytes.extend([0; 4]);
    rmp_serde::encode::write_named(&mut bytes, frame)?;
    seal(bytes)
}

/// Fills in the length at the start of a frame.
pub(crate) fn seal(mut bytes: Vec<u8>) -> Result<Vec<u8>, LinkError> {
    let length = bytes.len() - 4;
    if length > MAX_FRAME_BYTES {
        return Err(LinkError::TooLarge(length));
    }
    bytes[..4].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(bytes)
}

#[derive(Clone, Copy, PartialEq)]
enum Peer {
    Server,
    Node,
}

/// The node's end of a link.
pub async fn connect(transport: Transport) -> Result<(Outbox<Up>, Inbox<Down>, FrameWriter), LinkError> {
    open(transport, Peer::Server).await
}

/// The server's end of a link.
pub async fn accept(transport: Transport) -> Result<(Outbox<Down>, Inbox<Up>, FrameWriter), LinkError> {
    open(transport, Peer::Node).await
}

async fn open<Out, In>(
    Transport(mut io): Transport,
    peer: Peer,
) -> Result<(Outbox<Out>, Inbox<In>, FrameWriter), LinkError> {
    let mut greeting = [VERSION; 5];
    greeting[..4].copy_from_slice(MAGIC);
    io.write_all(&greeting).await?;
    io.flush().await?;
    io.read_exact(&mut greeting).await?;
    match greeting {
        [magic @ .., _] if magic != *MAGIC => return Err(LinkError::NotALink),
        [.., theirs] if theirs != VERSION => return Err(LinkError::Version { ours: VERSION, theirs }),
        _ => {}
    }
    let (reader, writer) = tokio::io::split(io);
    let streams = Arc::new(Streams::new());
    let most_bytes = if peer == Peer::Node { MAX_HELLO_BYTES } else { MAX_FRAME_BYTES };
    let inbox =
        Inbox { reader, peer, buffer: BytesMut::new(), most_bytes, streams: streams.clone(), message: PhantomData };
    Ok((Outbox { streams: streams.clone(), message: PhantomData }, inbox, FrameWriter { writer, streams }))
}

/// A message that is ready to be sent, so that a large one can be encoded on another thread.
pub struct Encoded<M>(Vec<u8>, PhantomData<fn(M)>);

impl<M: Serialize> Encoded<M> {
    pub fn new(message: &M) -> Result<Self, LinkError> {
        Ok(Self(encode(&Frame::Message(message))?, PhantomData))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Sends messages. Clones share the connection.
pub struct Outbox<M> {
    streams: Arc<Streams>,
    message: PhantomData<fn(M)>,
}

impl<M> Clone for Outbox<M> {
    fn clone(&self) -> Self {
        Self { streams: self.streams.clone(), message: PhantomData }
    }
}

impl<M: Serialize> Outbox<M> {
    /// Queues a message, waiting while the queue is full. If it is cancelled, nothing was sent.
    pub fn send(&self, message: M) -> impl Future<Output = Result<(), LinkError>> {
        // Encoded outside the future, which would otherwise reserve space for the message in every task that may ever
        // send one.
        let frame = encode(&Frame::Message(message));
        async move { self.streams.outgoing.push(frame?).await }
    }

    pub fn send_encoded(&self, message: Encoded<M>) -> impl Future<Output = Result<(), LinkError>> {
        self.streams.outgoing.push(message.0)
    }

    /// Waits until the large message that is queued, if one is, has been written.
    pub async fn large_written(&self) {
        self.streams.outgoing.large_written().await;
    }

    /// Runs `sending` for as long as the other end reads something in each `idle_timeout`, however much is ahead of it.
    pub async fn while_read<T>(&self, idle_timeout: Duration, sending: impl Future<Output = T>) -> Result<T, Elapsed> {
        let mut sending = pin!(sending);
        loop {
            let before = self.streams.outgoing.progress();
            let outcome = timeout(idle_timeout, &mut sending).await;
            if outcome.is_ok() || self.streams.outgoing.progress() == before {
                return outcome;
            }
        }
    }
}

impl Outbox<Down> {
    /// The same as sending [`Down::Work`], and cheaper for jobs that other nodes are sent too.
    pub fn send_work(&self, work: Work, jobs: &EncodedJobs) -> impl Future<Output = Result<(), LinkError>> {
        let frame = jobs.frame(work);
        async move { self.streams.outgoing.push(frame?).await }
    }

    /// Starts a call on the node. One for an allocation counts under [`Cap::STREAMS`](crate::Cap::STREAMS).
    pub async fn call(&self, call: Call, environment: Option<&Namespace>) -> Result<Stream, LinkError> {
        self.streams.call(call, environment).await
    }
}

/// What arrived.
#[derive(Debug)]
pub enum Incoming<M> {
    Message(M),
    /// Only a node gets these.
    Call(Call, Stream),
}

/// Receives messages. Streams make progress only while it is being read, and end when it is dropped.
pub struct Inbox<M> {
    reader: ReadHalf<Box<dyn Io>>,
    peer: Peer,
    buffer: BytesMut,
    /// Of the next frame.
    most_bytes: usize,
    streams: Arc<Streams>,
    message: PhantomData<fn() -> M>,
}

impl<M: DeserializeOwned> Inbox<M> {
    /// Cancel-safe: a frame that has partly arrived stays in the buffer.
    pub async fn recv(&mut self) -> Result<Incoming<M>, LinkError> {
        loop {
            if let Some(incoming) = self.take_incoming()? {
                return Ok(incoming);
            }
            self.read().await?;
        }
    }

    /// The same, unless not a byte arrives for `idle_timeout`. So a large message on a slow connection does not time
    /// out.
    pub async fn recv_within(&mut self, idle_timeout: Duration) -> Result<Result<Incoming<M>, LinkError>, Elapsed> {
        loop {
            if let Some(outcome) = self.take_incoming().transpose() {
                return Ok(outcome);
            }
            if let Err(error) = timeout(idle_timeout, self.read()).await? {
                return Ok(Err(error));
            }
        }
    }

    fn take_incoming(&mut self) -> Result<Option<Incoming<M>>, LinkError> {
        while let Some(frame) = self.take_frame()? {
            match frame {
                Frame::Message(message) => return Ok(Some(Incoming::Message(message))),
                Frame::Stream(id, signal) => {
                    if let Some((call, stream)) = self.streams.deliver(id, signal)? {
                        return Ok(Some(Incoming::Call(call, stream)));
                    }
                }
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> Result<(), LinkError> {
        match poll_fn(|context| self.poll_read(context)).await {
            Ok(0) => Err(LinkError::Closed),
            // Under TLS, that is how a peer that has simply hung up looks.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(LinkError::Closed),
            read => Ok(read.map(drop)?),
        }
    }

    /// By way of the stack, so that the buffer is only as large as what has really arrived, and an idle link has none.
    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut room = [MaybeUninit::uninit(); READ_BYTES];
        let mut read = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut self.reader).poll_read(context, &mut read))?;
        self.buffer.extend_from_slice(read.filled());
        Poll::Ready(Ok(read.filled().len()))
    }

    fn take_frame(&mut self) -> Result<Option<Frame<M>>, LinkError> {
        let Some((length, rest)) = self.buffer.split_first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(*length) as usize;
        if length > self.most_bytes {
            return Err(LinkError::TooLarge(length));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        if self.peer == Peer::Node {
            check_counts(body)?;
        }
        let mut decoder = rmp_serde::Deserializer::from_read_ref(body);
        decoder.set_max_depth(MAX_DEPTH);
        let frame = Frame::deserialize(&mut decoder)?;
        self.buffer.advance(4 + length);
        if matches!(frame, Frame::Message(_)) {
            self.most_bytes = MAX_FRAME_BYTES;
        }
        if self.buffer.is_empty() {
            self.buffer = BytesMut::new();
        }
        Ok(Some(frame))
    }
}

impl<M> Drop for Inbox<M> {
    fn drop(&mut self) {
        self.streams.end_all();
    }
}

/// Writes what is queued. Its owner runs it beside the [`Inbox`] for as long as the connection lasts.
pub struct FrameWriter {
    writer: WriteHalf<Box<dyn Io>>,
    streams: Arc<Streams>,
}

impl FrameWriter {
    /// Returns only when the connection has failed.
    pub async fn run(mut self) -> LinkError {
        loop {
            self.streams.outgoing.woken().await;
            if let Err(error) = self.write().await {
                return error;
            }
        }
    }

    /// Writes what has been queued so far and hangs up.
    pub async fn finish(mut self) -> Result<(), LinkError> {
        self.write().await?;
        Ok(self.writer.shutdown().await?)
    }

    async fn write(&mut self) -> Result<(), LinkError> {
        // A stream's end must follow its pieces, so notices are taken first and written after all that was queued.
        let notices = self.streams.take_notices()?;
        let ((frames, room), mut bytes) = (self.streams.outgoing.take(), Vec::new());
        for frame in frames.into_iter().chain([notices]) {
            if bytes.is_empty() || bytes.len() + frame.len() > WRITE_BYTES {
                self.write_bytes(&std::mem::replace(&mut bytes, frame)).await?;
            } else {
                bytes.extend(frame);
            }
        }
        self.write_bytes(&bytes).await?;
        self.streams.outgoing.written(room);
        Ok(self.writer.flush().await?)
    }

    async fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(WRITE_BYTES) {
            self.writer.write_all(chunk).await?;
            self.streams.outgoing.note_progress();
        }
        Ok(())
    }
}

impl Drop for FrameWriter {
    fn drop(&mut self) {
        self.streams.outgoing.close();
    }
}
