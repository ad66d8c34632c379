//! Serves the API over TCP: on the HTTP port, and on tunnels through the link's port.

use std::{io, net::IpAddr, sync::Arc};

use futures_util::{StreamExt, stream::poll_fn};
use tarpan_tls::AcceptError;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::timeout,
};
use tokio_util::{either::Either, sync::CancellationToken};

use super::{
    accept::serve_all,
    connection::{HEADER_TIMEOUT, refusal, refuse_connection, serve_connection},
    eviction::{OPEN_CONNECTIONS, TrackedConnection},
    listener::Listener,
};
use crate::{
    Context,
    dispatch::{Connection, ListenerTasks},
    share::Tenant,
};

const ONLY_HTTPS: &str = "Client sent an HTTP request to an HTTPS server; use an address that starts with https://. \
    `tarpan login-command` on a server prints a line that sets that up";

/// Serves the API on `listener` until `cancel`. Blocking queries and streams then end at once.
pub async fn serve(listener: TcpListener, context: Context, cancel: CancellationToken) -> io::Result<()> {
    let incoming = poll_fn(move |cx| listener.poll_accept(cx).map(Some));
    serve_all(incoming, cancel, move |(stream, _), tasks| serve_port_connection(stream, context.clone(), tasks)).await
}

/// Serves connections to the link's port whose first, unread byte is [`crate::TUNNEL_GREETING`], until `cancel`.
pub async fn serve_tunnels(
    mut tunnels: mpsc::Receiver<tarpan_tls::Socket>,
    context: Context,
    cancel: CancellationToken,
) -> io::Result<()> {
    let incoming = poll_fn(move |cx| tunnels.poll_recv(cx)).map(Ok);
    serve_all(incoming, cancel, move |socket, tasks| serve_tunnel_connection(socket, context.clone(), tasks)).await
}

async fn serve_port_connection(stream: TcpStream, context: Context, tasks: ListenerTasks) -> io::Result<()> {
    let listener =
        Listener::Port { local: stream.local_addr()?, peer: stream.peer_addr()?, is_from_owner: Arc::default() };
    let (peer, settings) = (listener.peer(), context.settings());
    let Some(permit) = context.connections().admit(peer, settings.max_connections_per_client) else {
        // Sent without TLS, since the limit exists to avoid the cost of a handshake.
        return io::Write::write_all(&mut stream.into_std()?, too_many(&context).as_bytes());
    };
    let tracked = track(peer);
    stream.set_nodelay(true)?;
    let is_local = peer.is_loopback() || stream.local_addr()?.ip().to_canonical() == peer;
    // A peer that may speak plain HTTP has as long for its first byte as for a request.
    let handshake_timeout =
        if is_local && settings.tls.api().is_none() { HEADER_TIMEOUT } else { settings.tls_handshake_timeout };
    let handshake =
        tracked.evicted.run_until_cancelled(timeout(handshake_timeout, settings.tls.accept_api(stream, is_local)));
    let socket = match Box::pin(tasks.cancel.run_until_cancelled(handshake)).await.flatten().transpose()? {
        Some(Ok(socket)) => socket,
        Some(Err(AcceptError::Plain(stream))) => {
            return refuse_connection(tarpan_tls::plain(stream), &refusal("400 Bad Request", ONLY_HTTPS)).await;
        }
        Some(Err(AcceptError::Failed(error))) => return Err(error),
        None => return Ok(()),
    };
    serve_connection(Either::Left(socket), permit, Connection { context, tasks, listener, tracked }).await
}

async fn serve_tunnel_connection(
    mut socket: tarpan_tls::Socket,
    context: Context,
    tasks: ListenerTasks,
) -> io::Result<()> {
    timeout(HEADER_TIMEOUT, socket.read_u8()).await??;
    let peer = tarpan_tls::tcp(&socket).peer_addr()?.ip().to_canonical();
    let is_follower = matches!(context.role(), crate::Role::Server { control, .. } if control.is_peer_server(peer));
    let limit = if is_follower { 0 } else { context.settings().max_connections_per_client };
    let Some(permit) = context.connections().admit(peer, limit) else {
        return refuse_connection(socket, &too_many(&context)).await;
    };
    let listener = Listener::Tunnel { peer, is_follower };
    serve_connection(Either::Left(socket), permit, Connection { context, tasks, listener, tracked: track(peer) }).await
}

fn track(peer: IpAddr) -> Arc<TrackedConnection> {
    Arc::new(OPEN_CONNECTIONS.track(Tenant::at(peer)))
}

fn too_many(context: &Context) -> String {
    let limit = context.settings().max_connections_per_client;
    refusal(
        "429 Too Many Requests",
        &format!("too many connections, from this address (limits.http_max_conns_per_client is {limit}) or in all"),
    )
}
