//! Speaks HTTP on one accepted connection, or refuses it.

use std::{convert::Infallible, io, pin::pin, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{
    ConnectionPermit,
    socket::{Accepted, WatchedSocket},
};
use crate::dispatch::{Connection, dispatch};

/// How long a request's headers may take to arrive. It also closes a connection that has been idle for so long.
pub(super) const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: usize = 128 * 1024;
/// How long answers in flight may take at shutdown.
const GRACE: Duration = Duration::from_secs(1);

pub(super) fn refusal(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// Hanging up on an unread request would reset the connection, and the caller could lose the answer.
pub(super) async fn refuse_connection(mut socket: impl AsyncRead + AsyncWrite + Unpin, answer: &str) -> io::Result<()> {
    let closing = async {
        socket.write_all(answer.as_bytes()).await?;
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(GRACE, closing).await?
}

pub(super) async fn serve_connection(
    stream: Accepted,
    permit: ConnectionPermit,
    connection: Connection,
) -> io::Result<()> {
    let (cancel, evicted) = (connection.tasks.cancel.clone(), connection.tracked.evicted.clone());
    let service = service_fn(move |request| {
        let connection = connection.clone();
        async move { Ok::<_, Infallible>(dispatch(connection, request).await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    builder.title_case_headers(true);
    let socket = WatchedSocket::new(stream, permit);
    let hang_up = socket.hang_up();
    let mut serving = pin!(builder.serve_connection(TokioIo::new(socket), service).with_upgrades());
    // Cancel-safe: only a borrow of the connection is dropped.
    let ended = tokio::select! {
        biased;
        ended = serving.as_mut() => ended,
        () = hang_up => Ok(()),
        () = evicted.cancelled() => return Err(io::Error::other("its caller has the most, and files are running out")),
        () = cancel.cancelled() => {
            serving.as_mut().graceful_shutdown();
            timeout(GRACE, serving).await?
        }
    };
    ended.map_err(io::Error::other)
}
