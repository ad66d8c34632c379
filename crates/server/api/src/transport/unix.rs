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
    connection::{converse, refusal, turn_away},
    crowd::CROWD,
    door::Door,
};
use crate::{
    Context, Role,
    dispatch::{Connection, Tasks},
    share::{Party, Tenant},
};

/// Gives management rights to this process's user and to root, and hangs up on anyone else.
pub async fn serve_owner(listener: UnixListener, context: Context, cancel: CancellationToken) -> io::Result<()> {
    let incoming = poll_fn(move |cx| listener.poll_accept(cx).map(Some));
    serve_all(incoming, cancel, move |(stream, _), tasks| owner(stream, context.clone(), tasks)).await
}

/// Serves connections that were made from within an environment, until `cancel`. Each request needs a token, also with
/// access control off.
pub async fn serve_tenants(
    mut callers: mpsc::Receiver<(UnixStream, Namespace)>,
    context: Context,
    cancel: CancellationToken,
) -> io::Result<()> {
    let incoming = poll_fn(move |cx| callers.poll_recv(cx)).map(Ok);
    serve_all(incoming, cancel, move |(stream, environment), tasks| tenant(stream, environment, context.clone(), tasks))
        .await
}

async fn owner(stream: UnixStream, context: Context, tasks: Tasks) -> io::Result<()> {
    // The socket's mode says the same, but someone may have changed that.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        let reason = "Permission denied: this socket is only for the agent's own user and root";
        return turn_away(stream, &refusal("403 Forbidden", reason)).await;
    }
    let here = Ipv4Addr::LOCALHOST.into();
    let Some(seat) = context.connections().admit(here, 0) else {
        return turn_away(stream, &refusal("429 Too Many Requests", "too many connections")).await;
    };
    let member = Arc::new(CROWD.join(Tenant::at(here)));
    converse(Either::Right(stream), seat, Connection { context, tasks, door: Door::OwnerSocket, member }).await
}

async fn tenant(stream: UnixStream, environment: Namespace, context: Context, tasks: Tasks) -> io::Result<()> {
    let most = context.settings().max_connections_per_client;
    // All that a client passes on counts as one address at the server, and no environment may take the whole of that.
    let limit = if matches!(context.role(), Role::Client { .. }) { most.div_ceil(2) } else { most };
    let Some(seat) = context.connections().admit_tenant(environment.clone(), limit) else {
        let reason = format!(
            "too many connections, from this environment ({limit}; see limits.http_max_conns_per_client) or in all"
        );
        return turn_away(stream, &refusal("429 Too Many Requests", &reason)).await;
    };
    let member = Arc::new(CROWD.join(Tenant { party: Party::Environment(environment), environment: None }));
    converse(Either::Right(stream), seat, Connection { context, tasks, door: Door::TenantSocket, member }).await
}
