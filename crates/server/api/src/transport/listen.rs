//! Takes connections and serves each in a task of its own.
//!
//! Invariant: when a `serve` function returns, every connection that it took is closed.

use std::{convert::Infallible, io, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tarpan_tls::AcceptError;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::{either::Either, sync::CancellationToken};

use super::{
    Seat,
    crowd::{CROWD, Member},
    door::Door,
    socket::{Accepted, Socket},
};
use crate::{
    Context,
    dispatch::{Connection, Tasks, dispatch},
    share::Tenant,
};

/// For a request's headers to arrive, which also closes a connection that has been idle for so long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: usize = 128 * 1024;
const ONLY_HTTPS: &str = "Client sent an HTTP request to an HTTPS server; use an address that starts with https://. \
    `tarpan login-command` on a server prints a line that sets that up";
/// For answers in flight at shutdown.
const GRACE: Duration = Duration::from_secs(1);

/// Serves the API on `listener` until `cancel`. Blocking queries and streams then end at once.
pub async fn serve(listener: TcpListener, context: Context, cancel: CancellationToken) -> io::Result<()> {
    let tasks = Tasks::new(cancel);
    // Cancel-safe: a connection that is not accepted stays in the kernel's queue.
    while let Some(accepted) = tasks.cancel.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(tasks.tracker.spawn(logged(direct(stream, context.clone(), tasks.clone())))),
            Err(error) => recover(error).await?,
        }
    }
    drop(listener);
    tasks.finish().await;
    Ok(())
}

/// Serves connections to the link's port whose first, unread byte is [`crate::TUNNEL_GREETING`], until `cancel`.
pub async fn serve_tunnels(
    mut tunnels: mpsc::Receiver<tarpan_tls::Socket>,
    context: Context,
    cancel: CancellationToken,
) {
    let tasks = Tasks::new(cancel);
    while let Some(Some(stream)) = tasks.cancel.run_until_cancelled(tunnels.recv()).await {
        tasks.tracker.spawn(logged(tunnel(stream, context.clone(), tasks.clone())));
    }
    tasks.cancel.cancelled().await;
    tasks.finish().await;
}

/// Waits out a failure to accept, unless it is permanent. Most likely there are no file descriptors left.
pub(super) async fn recover(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::InvalidInput {
        return Err(error);
    }
    CROWD.make_room();
    tracing::warn!("cannot accept an HTTP connection: {error}");
    sleep(Duration::from_millis(100)).await;
    Ok(())
}

pub(super) async fn logged(conversation: impl Future<Output = io::Result<()>>) {
    if let Err(error) = conversation.await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}

async fn direct(stream: TcpStream, context: Context, tasks: Tasks) -> io::Result<()> {
    let door = Door::Port { local: stream.local_addr()?, peer: stream.peer_addr()?, is_owners: Arc::default() };
    let (peer, settings) = (door.peer(), context.settings());
    let Some(seat) = context.connections().admit(peer, settings.max_connections_per_client) else {
        // Said without TLS, since a handshake is the very cost that the limit is there to spare.
        return io::Write::write_all(&mut stream.into_std()?, too_many(&context).as_bytes());
    };
    let member = join(peer);
    stream.set_nodelay(true)?;
    let is_local = peer.is_loopback() || stream.local_addr()?.ip().to_canonical() == peer;
    // One that may speak plain HTTP has as long for its first byte as for a request.
    let patience =
        if is_local && settings.tls.api().is_none() { HEADER_TIMEOUT } else { settings.tls_handshake_timeout };
    let handshake = member.evicted.run_until_cancelled(timeout(patience, settings.tls.accept_api(stream, is_local)));
    let socket = match Box::pin(tasks.cancel.run_until_cancelled(handshake)).await.flatten().transpose()? {
        Some(Ok(socket)) => socket,
        Some(Err(AcceptError::Plain(stream))) => {
            return turn_away(tarpan_tls::plain(stream), &refusal("400 Bad Request", ONLY_HTTPS)).await;
        }
        Some(Err(AcceptError::Failed(error))) => return Err(error),
        None => return Ok(()),
    };
    converse(Either::Left(socket), seat, Connection { context, tasks, door, member }).await
}

async fn tunnel(mut socket: tarpan_tls::Socket, context: Context, tasks: Tasks) -> io::Result<()> {
    timeout(HEADER_TIMEOUT, socket.read_u8()).await??;
    let peer = tarpan_tls::tcp(&socket).peer_addr()?.ip().to_canonical();
    let is_follower = matches!(context.role(), crate::Role::Server { control, .. } if control.is_fellow_server(peer));
    let limit = if is_follower { 0 } else { context.settings().max_connections_per_client };
    let Some(seat) = context.connections().admit(peer, limit) else {
        return turn_away(socket, &too_many(&context)).await;
    };
    let door = Door::Tunnel { peer, is_follower };
    converse(Either::Left(socket), seat, Connection { context, tasks, door, member: join(peer) }).await
}

fn join(peer: IpAddr) -> Arc<Member> {
    Arc::new(CROWD.join(Tenant::at(peer)))
}

pub(super) fn refusal(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn too_many(context: &Context) -> String {
    let limit = context.settings().max_connections_per_client;
    refusal(
        "429 Too Many Requests",
        &format!("too many connections, from this address (limits.http_max_conns_per_client is {limit}) or in all"),
    )
}

/// Hanging up on an unread request would reset the connection, and the caller could lose the answer.
pub(super) async fn turn_away(mut socket: impl AsyncRead + AsyncWrite + Unpin, answer: &str) -> io::Result<()> {
    let farewell = async {
        socket.write_all(answer.as_bytes()).await?;
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(GRACE, farewell).await?
}

pub(super) async fn converse(stream: Accepted, seat: Seat, connection: Connection) -> io::Result<()> {
    let (cancel, evicted) = (connection.tasks.cancel.clone(), connection.member.evicted.clone());
    let service = service_fn(move |request| {
        let connection = connection.clone();
        async move { Ok::<_, Infallible>(dispatch(connection, request).await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    builder.title_case_headers(true);
    let socket = Socket::new(stream, seat);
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
