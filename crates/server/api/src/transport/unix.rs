//! Serves the API on Unix sockets: to the machine's owner, and to tasks and hooks.

use std::{io, net::Ipv4Addr, sync::Arc};

use futures_util::{StreamExt, stream::poll_fn};
use tarpan_model::id::Namespace;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::mpsc,
};
use tokio_util::{either::Either, sync::CancellationToken};

use super::{
    accept::serve_all,
    connection::{refusal, refuse_connection, serve_connection},
    eviction::OPEN_CONNECTIONS,
    listener::Listener,
};
use crate::{
    Context, Role,
    dispatch::{Connection, ListenerTasks},
    share::{Requester, Tenant},
};

/// Gives management rights to this process's user and to root, and hangs up on anyone else.
pub async fn serve_owner(listener: UnixListener, context: Context, cancel: CancellationToken) -> io::Result<()> {
    let incoming = poll_fn(move |cx| listener.poll_accept(cx).map(Some));
    serve_all(incoming, cancel, move |(stream, _), tasks| serve_owner_connection(stream, context.clone(), tasks)).await
}

/// Serves connections that were made from within an environment, until `cancel`. Each request needs a token, also with
/// access control off.
pub async fn serve_tenants(
    mut callers: mpsc::Receiver<(UnixStream, Namespace)>,
    context: Context,
    cancel: CancellationToken,
) -> io::Result<()> {
    let incoming = poll_fn(move |cx| callers.poll_recv(cx)).map(Ok);
    serve_all(incoming, cancel, move |(stream, environment), tasks| {
        serve_tenant_connection(stream, environment, context.clone(), tasks)
    })
    .await
}

async fn serve_owner_connection(stream: UnixStream, context: Context, tasks: ListenerTasks) -> io::Result<()> {
    // The socket's mode says the same, but someone may have changed that.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        let reason = "Permission denied: this socket is only for the agent's own user and root";
        return refuse_connection(stream, &refusal("403 Forbidden", reason)).await;
    }
    let here = Ipv4Addr::LOCALHOST.into();
    let Some(permit) = context.connections().admit(here, 0) else {
        return refuse_connection(stream, &refusal("429 Too Many Requests", "too many connections")).await;
    };
    let tracked = Arc::new(OPEN_CONNECTIONS.track(Tenant::at(here)));
    serve_connection(
        Either::Right(stream),
        permit,
        Connection { context, tasks, listener: Listener::OwnerSocket, tracked },
    )
    .await
}

async fn serve_tenant_connection(
    stream: UnixStream,
    environment: Namespace,
    context: Context,
    tasks: ListenerTasks,
) -> io::Result<()> {
    let most = context.settings().max_connections_per_client;
    // All that a client agent forwards counts as one address at the server, and no environment may take the whole of
    // that.
    let limit = if matches!(context.role(), Role::Client { .. }) { most.div_ceil(2) } else { most };
    let Some(permit) = context.connections().admit_tenant(environment.clone(), limit) else {
        let reason = format!(
            "too many connections, from this environment ({limit}; see limits.http_max_conns_per_client) or in all"
        );
        return refuse_connection(stream, &refusal("429 Too Many Requests", &reason)).await;
    };
    let tracked =
        Arc::new(OPEN_CONNECTIONS.track(Tenant { requester: Requester::Environment(environment), environment: None }));
    serve_connection(
        Either::Right(stream),
        permit,
        Connection { context, tasks, listener: Listener::TenantSocket, tracked },
    )
    .await
}
