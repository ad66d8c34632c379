//! A socket that notices when its peer has gone, or has stopped reading and would pin an answer in memory for ever.

use std::{
    future::poll_fn,
    io,
    os::fd::AsFd,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::UnixStream,
    time::{Sleep, sleep},
};
use tokio_util::either::Either;

use super::limiter::ConnectionPermit;

/// Long enough for someone who pages through a followed log.
const WRITE_STALL_TIMEOUT: Duration = Duration::from_secs(600);
/// Between polls of a socket that nobody reads.
const HANG_UP_CHECK: Duration = Duration::from_millis(250);

pub(super) type Accepted = Either<tarpan_tls::Socket, UnixStream>;

struct Stream {
    socket: Accepted,
    /// A read is pending, and will notice a hang-up by itself.
    is_being_read: bool,
}

impl Stream {
    /// True even if data that the peer sent earlier is still unread.
    fn is_closed(&self) -> bool {
        let socket = match &self.socket {
            Either::Left(socket) => tarpan_tls::tcp(socket).as_fd(),
            Either::Right(socket) => socket.as_fd(),
        };
        let mut asked = [PollFd::new(&socket, PollFlags::RDHUP)];
        poll(&mut asked, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

pub(super) struct WatchedSocket {
    stream: Arc<Mutex<Stream>>,
    stalled: Option<Pin<Box<Sleep>>>,
    /// Kept with the socket, so that a websocket still counts.
    _permit: ConnectionPermit,
}

impl WatchedSocket {
    pub fn new(socket: Accepted, permit: ConnectionPermit) -> Self {
        Self { stream: Arc::new(Mutex::new(Stream { socket, is_being_read: false })), stalled: None, _permit: permit }
    }

    /// Completes when the peer has hung up without hyper noticing. hyper stops reading once it has a single byte beyond
    /// the current request, so a caller who sends one could leave its work running.
    ///
    /// Poll it right after the connection, in the same task: it has no wake-up of its own while hyper reads.
    pub fn hang_up(&self) -> impl Future<Output = ()> + use<> {
        let stream = Arc::downgrade(&self.stream);
        async move {
            let is = |test: fn(&Stream) -> bool| stream.upgrade().is_some_and(|stream| test(&stream.lock()));
            loop {
                poll_fn(|_| if is(|stream| !stream.is_being_read) { Poll::Ready(()) } else { Poll::Pending }).await;
                sleep(HANG_UP_CHECK).await;
                if is(Stream::is_closed) {
                    return;
                }
            }
        }
    }

    fn time_out_if_stalled(&mut self, cx: &mut Context<'_>, write: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            self.stalled = None;
            return write;
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(WRITE_STALL_TIMEOUT))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for WatchedSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut stream = self.stream.lock();
        let read = Pin::new(&mut stream.socket).poll_read(cx, buffer);
        stream.is_being_read = read.is_pending();
        read
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream.lock().socket).poll_write(cx, data);
        self.time_out_if_stalled(cx, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream.lock().socket).poll_write_vectored(cx, data);
        self.time_out_if_stalled(cx, write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream.lock().socket).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream.lock().socket).poll_shutdown(cx)
    }
}
