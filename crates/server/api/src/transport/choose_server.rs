//! Picks the server to which a client agent forwards a request.
//!
//! A request is sent once, since a write must not be repeated. So where there is a choice, each server is first sent a
//! read-only probe, and the request follows on the first connection that has led to a leader. Connecting alone proves
//! nothing: a paused server accepts connections, and one that is cut off from etcd still answers.

use std::time::Duration;

use axum::body::Body;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use http_body_util::{BodyExt, Limited};
use hyper::{StatusCode, header};
use tarpan_wire::server::Replication;
use tokio::{
    net::lookup_host,
    time::{Instant, sleep_until, timeout},
};

use super::forward::{self, DIAL_TIMEOUT, Sender};
use crate::{Settings, dispatch::ListenerTasks, error::Error};

/// How long one server is probed alone, before the next is probed too.
const HEAD_START: Duration = Duration::from_millis(200);
/// Longer than a server itself waits for a leader.
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_PROBE_BYTES: usize = 64 << 10;

enum Probed {
    Works(Sender),
    /// It answers, but cannot reach a leader. It can still say why.
    Leaderless(Sender),
}

/// With `stale`, a server need not know a leader.
pub(super) async fn server(
    servers: &[String],
    stale: bool,
    settings: &Settings,
    tasks: &ListenerTasks,
) -> Result<Sender, Error> {
    let addresses = join_all(servers.iter().map(|server| resolve(server))).await.concat();
    if addresses.len() < 2 {
        return forward::handshake(forward::dial_any(&addresses, settings).await?, tasks).await;
    }
    let (mut waiting, mut probes) = (addresses.iter(), FuturesUnordered::new());
    let (mut fallback, mut failures) = (None, Vec::new());
    loop {
        let next = waiting.next();
        probes.extend(next.map(|address| async move {
            let probed = timeout(PROBE_TIMEOUT, probe(address, stale, settings, tasks)).await;
            (address, probed.unwrap_or_else(|_| Err(Error::unavailable("it does not answer"))))
        }));
        let next_turn = Instant::now() + HEAD_START;
        // Cancel-safe: the probes stay in their set.
        tokio::select! {
            () = sleep_until(next_turn), if waiting.len() > 0 => {}
            ended = probes.next() => match ended {
                Some((_, Ok(Probed::Works(sender)))) => return Ok(sender),
                Some((_, Ok(Probed::Leaderless(sender)))) => fallback = Some(sender),
                Some((address, Err(error))) => failures.push(format!("{address}: {}", error.message)),
                None => return fallback.ok_or_else(|| forward::unreachable(&failures)),
            },
        }
    }
}

/// One name may stand for several servers. One that does not resolve is left for the dialling to report.
async fn resolve(server: &str) -> Vec<String> {
    match timeout(DIAL_TIMEOUT, lookup_host(server)).await {
        Ok(Ok(found)) => found.map(|address| address.to_string()).collect(),
        _ => vec![server.to_owned()],
    }
}

async fn probe(address: &str, stale: bool, settings: &Settings, tasks: &ListenerTasks) -> Result<Probed, Error> {
    let socket = forward::dial(address, settings).await.map_err(|error| Error::unavailable(error.to_string()))?;
    let mut sender = forward::handshake(socket, tasks).await?;
    let mut status = ask_for_leader(&mut sender, stale).await?;
    // The leader that it knew has just been deposed, and it now waits for the next.
    if status == StatusCode::BAD_GATEWAY {
        status = ask_for_leader(&mut sender, stale).await?;
    }
    Ok(if status.is_success() { Probed::Works(sender) } else { Probed::Leaderless(sender) })
}

/// Leaves the connection ready for another request.
async fn ask_for_leader(sender: &mut Sender, stale: bool) -> Result<StatusCode, Error> {
    let (status, _) = get(sender, if stale { "/v1/status/leader?stale" } else { "/v1/status/leader" }).await?;
    sender.ready().await.map_err(forward::no_answer)?;
    Ok(status)
}

async fn get(sender: &mut Sender, path: &str) -> Result<(StatusCode, bytes::Bytes), Error> {
    let request = hyper::Request::get(path).header(header::HOST, "server").body(Body::empty());
    let request = request.map_err(|error| Error::internal(&error))?;
    let (head, body) = sender.send_request(request).await.map_err(forward::no_answer)?.into_parts();
    Ok((head.status, Limited::new(body, MAX_PROBE_BYTES).collect().await.map_err(forward::no_answer)?.to_bytes()))
}

/// Asks the server at a link address who it is, and how much of the log it has.
pub(crate) async fn replication_of(
    address: &str,
    settings: &Settings,
    tasks: &ListenerTasks,
) -> Result<Replication, Error> {
    let asking = async {
        let socket = forward::dial(address, settings).await.map_err(|error| Error::unavailable(error.to_string()))?;
        match get(&mut forward::handshake(socket, tasks).await?, "/v1/status/replication").await? {
            (StatusCode::OK, body) => serde_json::from_slice(&body).map_err(forward::no_answer),
            (status, _) => Err(Error::unavailable(format!("it answers with {status}"))),
        }
    };
    timeout(DIAL_TIMEOUT, asking).await.unwrap_or_else(|_| Err(Error::unavailable("it does not answer")))
}
