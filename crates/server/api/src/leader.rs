//! Decides which server answers a request, and forwards it to the leader.
//!
//! Invariant: a read that does not say `stale` is answered by the leader, after it has confirmed that it still leads, or
//! from a state as new as that leader's. A request is sent to a leader once, and never forwarded a second time.

use std::time::Duration;

use axum::{body::Body, response::Response};
use hyper::{HeaderMap, StatusCode, header::HOST};
use tarpan_control::{Control, Leadership, NoLeader};
use tarpan_model::Index;
use tarpan_state::Topic;
use tarpan_store::{Leader, Store};
use tarpan_tls::Socket;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Context, Role, Route, Settings, Verb,
    dispatch::ListenerTasks,
    error::{Error, Result},
    params::Params,
    request::Request,
    route::Handler,
    routes::{SNAPSHOT_PATH, diagnostics::Target},
    transport::forward,
};

/// How long a request waits for a reachable leader. It is longer than a change of leader takes.
const LEADER_WAIT: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_millis(250);
/// Marks a request that a follower has forwarded.
const FORWARDED_BY_FOLLOWER: &str = "x-tarpan-passed-on";
/// These routes matter most when there is no leader, so every server answers them from what it knows. Those
/// that depose a leader are among them, since that would cut off a forwarded request's answer.
const ANY_SERVER_ROUTES: &[&str] = &[
    "/v1/agent/members",
    "/v1/agent/join",
    "/v1/agent/force-leave",
    "/v1/operator/raft/peer",
    "/v1/operator/raft/transfer-leadership",
    "/v1/status/peers",
    "/v1/status/replication",
    "/v1/regions",
];

pub(crate) enum ServedBy {
    Here,
    Leader(Box<LeaderConnection>),
}

/// A connection to the leader on which no request has been sent yet.
pub(crate) struct LeaderConnection {
    leader: Leader,
    socket: Socket,
}

pub(crate) async fn served_by(
    context: &Context,
    route: &Route,
    params: &Params,
    headers: &HeaderMap,
) -> Result<ServedBy> {
    let Role::Server { control, store, .. } = context.role() else { return Ok(ServedBy::Here) };
    if Target::of_route(context, route, params) == Some(Target::Here) || ANY_SERVER_ROUTES.contains(&route.path) {
        return Ok(ServedBy::Here);
    }
    // A server without etcd always leads, except for a moment after a restore.
    if store.cluster().is_none() && control.term().is_some() {
        return Ok(ServedBy::Here);
    }
    let may_be_stale = matches!(route.handler, Handler::Read(_))
        || route.verb == Verb::Get
            && [SNAPSHOT_PATH, "/v1/status/leader", "/v1/operator/raft/configuration"].contains(&route.path);
    // A server that has not read the log yet would report an empty cluster.
    if may_be_stale && params.bare_flag("stale")? && store.snapshot().index() > 0 {
        return Ok(ServedBy::Here);
    }
    let found = Box::pin(find(control, store, context.settings(), headers.contains_key(FORWARDED_BY_FOLLOWER))).await;
    found.map_err(|error| identity_clash(context).map_or(error, Error::unavailable))
}

/// Describes the problem if the leader has this server's address or its id, but not both. This server then cannot reach
/// it.
pub(crate) fn identity_clash(context: &Context) -> Option<String> {
    let Role::Server { store, link_address, .. } = context.role() else { return None };
    let cluster = store.cluster()?.borrow().clone();
    let leader = &cluster.leader.as_ref()?.server;
    let address = &leader.link_address;
    let problem = match (leader.id == cluster.own_id, address == link_address) {
        (false, true) => "this server advertises that address too; give each its own `bind_addr` or `advertise.rpc`",
        (true, false) => "it has this server's id; if the data directory is a copy, remove `server-id` from the copy",
        (true, true) | (false, false) => return None,
    };
    Some(format!("No path to the leader at {address}: {problem}"))
}

async fn find(control: &Control, store: &Store, settings: &Settings, was_forwarded: bool) -> Result<ServedBy> {
    let deadline = Instant::now() + LEADER_WAIT;
    let mut problem = NoLeader::NotYet.to_string();
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let found = if was_forwarded {
            // The follower may have heard of this server's term first. If it is wrong, it soon hangs up.
            timeout(left, control.next_term()).await.map(Leadership::Here).map_err(|_| NoLeader::NotYet)
        } else {
            control.find_leader(left).await
        };
        match found.map_err(|error| Error::unavailable(error.to_string()))? {
            // Even a write may be refused by what its handler reads first, or by the caller's rights.
            Leadership::Here(term) => match store.confirm().await {
                Ok(()) => return Ok(ServedBy::Here),
                Err(_) => drop(timeout(REDIAL, term.cancelled()).await),
            },
            Leadership::Elsewhere(leader) => {
                let address = leader.server.link_address.clone();
                match leader.deposed.run_until_cancelled(forward::dial(&address, settings)).await {
                    Some(Ok(socket)) => return Ok(ServedBy::Leader(Box::new(LeaderConnection { leader, socket }))),
                    Some(Err(error)) => {
                        problem = format!("No path to the leader at {address}: {error}");
                        leader.deposed.run_until_cancelled(sleep(REDIAL)).await;
                    }
                    None => {}
                }
            }
        }
    }
    Err(Error::unavailable(problem))
}

/// A request in flight is aborted when the leader is deposed, since a paused or partitioned leader would never answer.
pub(crate) async fn forward_to_leader(
    mut request: hyper::Request<Body>,
    to_leader: Box<LeaderConnection>,
    tasks: &ListenerTasks,
) -> Result<Response> {
    request.headers_mut().insert(FORWARDED_BY_FOLLOWER, to_leader.leader.term.into());
    let own = ListenerTasks::new(to_leader.leader.deposed.child_token());
    // The listener's stop ends them too.
    let (relaying, stop, watched) = (own.tracker.token(), own.cancel.clone().drop_guard(), own.clone());
    tasks.spawn(async move {
        watched.finish().await;
        drop(stop);
    });
    let answer = own.cancel.run_until_cancelled(forward::relay(request, to_leader.socket, &own)).await;
    drop(relaying);
    answer.and_then(Result::ok).ok_or_else(|| {
        let problem = "the leader was lost before it answered; a write may or may not have been stored";
        Error::new(StatusCode::BAD_GATEWAY, problem)
    })
}

/// Waits until this server has all that the leader had when it was asked, so that it can answer in the leader's place.
pub(crate) async fn catch_up(context: &Context, to_leader: Box<LeaderConnection>, tasks: &ListenerTasks) -> Result<()> {
    let Role::Server { store, .. } = context.role() else { return Ok(()) };
    let question = hyper::Request::get("/v1/status/leader").header(HOST, "server").header(forward::AUTHORIZE_ONLY, 1);
    let question = question.body(Body::empty()).map_err(|error| Error::internal(&error))?;
    let answer = forward_to_leader(question, to_leader, tasks).await?;
    if !answer.status().is_success() {
        return Err(forward::refusal(answer).await);
    }
    // An older leader names no index.
    let index = answer.headers().get(tarpan_wire::header::INDEX).and_then(|it| it.to_str().ok()?.parse::<Index>().ok());
    let (index, watch) = (index.unwrap_or(1), store.watch([Topic::Any]));
    let caught_up = timeout(LEADER_WAIT, async {
        while store.snapshot().index() < index {
            watch.changed().await;
        }
    });
    caught_up
        .await
        .map_err(|_| Error::unavailable(format!("this server has not caught up with the leader's index {index}")))
}

/// Cancelled when what the leader streams or waits for may no longer be current. On a follower it never is.
pub(crate) fn term(request: &Request) -> CancellationToken {
    request.control().ok().and_then(Control::term).unwrap_or_default()
}

/// Whether this server knows of a leader, and how many milliseconds old its state may be.
pub(crate) fn contact(request: &Request) -> (bool, u64) {
    let Some(cluster) = request.store().ok().and_then(Store::cluster) else { return (true, 0) };
    if request.control().is_ok_and(|control| control.term().is_some()) {
        return (true, 0);
    }
    let cluster = cluster.borrow();
    let age = cluster.current_at.map_or(0, |then| then.elapsed().as_millis());
    (cluster.leader.is_some(), u64::try_from(age).unwrap_or(u64::MAX))
}
