//! Frames on a byte stream.
//!
//! Each side first sends `TRPN` and its version. After that a frame is a four-byte big-endian length and MessagePack
//! with named fields. Invariant: every queue here is bounded, and nothing is spawned.

use std::{
    future::poll_fn,
    io,
    marker::PhantomData,
    mem::MaybeUninit,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf, ReadHalf, WriteHalf};

use crate::{
    Call, Down, EncodedJobs, LinkError, Stream, Up, Work,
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

/// The node's end of a link.
pub async fn connect(transport: Transport) -> Result<(Outbox<Up>, Inbox<Down>, Pump), LinkError> {
    open(transport, MAX_FRAME_BYTES).await
}

/// The server's end of a link.
pub async fn accept(transport: Transport) -> Result<(Outbox<Down>, Inbox<Up>, Pump), LinkError> {
    open(transport, MAX_HELLO_BYTES).await
}

async fn open<Out, In>(
    Transport(mut io): Transport,
    most_bytes: usize,
) -> Result<(Outbox<Out>, Inbox<In>, Pump), LinkError> {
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
    let inbox = Inbox { reader, buffer: BytesMut::new(), most_bytes, streams: streams.clone(), message: PhantomData };
    Ok((Outbox { streams: streams.clone(), message: PhantomData }, inbox, Pump { writer, streams }))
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
        // Outside the future, which would keep room for the message in every task that may ever send one.
        let frame = encode(&Frame::Message(message));
        async move { self.streams.outgoing.push(frame?).await }
    }
}

impl Outbox<Down> {
    /// The same as sending [`Down::Work`], and cheaper for jobs that other nodes are sent too.
    pub fn send_work(&self, work: Work, jobs: &EncodedJobs) -> impl Future<Output = Result<(), LinkError>> {
        let frame = jobs.frame(work);
        async move { self.streams.outgoing.push(frame?).await }
    }

    /// Starts a call on the node.
    pub async fn call(&self, call: Call) -> Result<Stream, LinkError> {
        self.streams.call(call).await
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
            match self.take_frame()? {
                Some(Frame::Message(message)) => return Ok(Incoming::Message(message)),
                Some(Frame::Stream(id, signal)) => {
                    if let Some((call, stream)) = self.streams.deliver(id, signal)? {
                        return Ok(Incoming::Call(call, stream));
                    }
                }
                None => {
                    if poll_fn(|context| self.poll_read(context)).await? == 0 {
                        return Err(LinkError::Closed);
                    }
                }
            }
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
pub struct Pump {
    writer: WriteHalf<Box<dyn Io>>,
    streams: Arc<Streams>,
}

impl Pump {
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
        let frames = self.streams.outgoing.take();
        let (count, mut bytes) = (frames.len(), Vec::new());
        for frame in frames.into_iter().chain([notices]) {
            if bytes.is_empty() || bytes.len() + frame.len() > WRITE_BYTES {
                self.writer.write_all(&std::mem::replace(&mut bytes, frame)).await?;
            } else {
                bytes.extend(frame);
            }
        }
        self.writer.write_all(&bytes).await?;
        self.streams.outgoing.written(count);
        Ok(self.writer.flush().await?)
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.streams.outgoing.close();
    }
}
