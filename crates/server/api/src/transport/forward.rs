//! Forwards a request from a client agent to a server.
//!
//! It goes through the server's link port, the one address that such an agent knows and can reach. Bodies stream both
//! ways, websockets included. A request is sent once, to the server that [`super::choose_server`] has picked.

use std::{io, net::IpAddr, time::Duration};

use axum::{body::Body, response::Response};
use http_body_util::BodyExt;
use hyper::{HeaderMap, Method, StatusCode, body::Incoming, client::conn::http1, header, upgrade};
use hyper_util::rt::TokioIo;
use tarpan_link::ServerList;
use tarpan_tls::Socket;
use tokio::{io::AsyncWriteExt, time::timeout};

use super::limiter::OpenSocketGuard;
use crate::{Settings, dispatch::ListenerTasks, error::Error, params::Params, request::Request};

/// The first byte of a connection to the link's port that carries HTTP. No method can begin with it, so a web
/// page cannot send it: the `Host` of a request that comes this way is not checked.
pub const TUNNEL_GREETING: u8 = 0x01;

/// The addresses that a request has come through, for the audit log. A caller may have made up the first ones.
pub(crate) const FORWARDED_FOR: &str = "x-forwarded-for";
/// On a request that is to be checked against the caller's rights, and not carried out.
pub(crate) const AUTHORIZE_ONLY: &str = "x-tarpan-only-asking";

/// On a request from a task's socket, which needs a token also with access control off.
pub(crate) const NEEDS_TOKEN: &str = "x-tarpan-needs-token";

pub(super) const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

/// A connection to a server that is ready for a request.
pub(super) type Sender = http1::SendRequest<Body>;

pub(crate) async fn forward(
    request: hyper::Request<Incoming>,
    servers: &ServerList,
    settings: &Settings,
    tasks: &ListenerTasks,
) -> Result<Response, Error> {
    send(request.map(Body::new), servers, settings, tasks).await
}

/// Appends the peer to `X-Forwarded-For`, in case the request is forwarded.
pub(crate) fn add_forwarded_for(headers: &mut HeaderMap, peer: IpAddr) {
    if let Ok(peer) = peer.to_string().try_into() {
        headers.append(FORWARDED_FOR, peer);
    }
}

/// The address from which the forwarding server received the request.
pub(crate) fn last_hop(headers: &HeaderMap) -> Option<IpAddr> {
    headers.get_all(FORWARDED_FOR).iter().next_back()?.to_str().ok()?.parse().ok()
}

/// Has a server, which alone knows the tokens, authorize a request that this agent answers itself.
pub(crate) async fn authorize_on_server(request: &Request, servers: &ServerList) -> Result<(), Error> {
    let mut check = hyper::Request::new(Body::empty());
    (*check.method_mut(), *check.uri_mut()) = (request.head.method.clone(), request.head.uri.clone());
    for name in [tarpan_wire::header::TOKEN, "authorization", FORWARDED_FOR, NEEDS_TOKEN] {
        for value in request.head.headers.get_all(name) {
            check.headers_mut().append(name, value.clone());
        }
    }
    check.headers_mut().insert(AUTHORIZE_ONLY, 1_u16.into());
    let response = send(check, servers, request.settings(), &request.tasks).await?;
    if response.status().is_success() { Ok(()) } else { Err(refusal(response).await) }
}

/// The error that a server has answered with.
pub(crate) async fn refusal(response: Response) -> Error {
    let (head, body) = response.into_parts();
    let reason = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    Error::new(head.status, String::from_utf8_lossy(&reason))
}

pub(crate) async fn send(
    request: hyper::Request<Body>,
    servers: &ServerList,
    settings: &Settings,
    tasks: &ListenerTasks,
) -> Result<Response, Error> {
    let params = Params::parse(request.uri().query().unwrap_or_default())?;
    let stale = request.method() == Method::GET && params.bare_flag("stale")?;
    exchange(
        request,
        Box::pin(super::choose_server::server(&servers.addresses(), stale, settings, tasks)).await?,
        tasks,
    )
    .await
}

pub(crate) async fn relay(
    request: hyper::Request<Body>,
    server: Socket,
    tasks: &ListenerTasks,
) -> Result<Response, Error> {
    exchange(request, handshake(server, tasks).await?, tasks).await
}

pub(crate) fn no_answer(error: impl std::fmt::Display) -> Error {
    Error::new(StatusCode::BAD_GATEWAY, format!("the server did not answer: {error}"))
}

pub(super) async fn handshake(server: Socket, tasks: &ListenerTasks) -> Result<Sender, Error> {
    let (sender, connection) = http1::handshake(TokioIo::new(server)).await.map_err(no_answer)?;
    // Its failure shows in the answer, or as the end of the answer's body.
    let open_socket = OpenSocketGuard::new();
    tasks.spawn(async move {
        let _open_socket = open_socket;
        drop(connection.with_upgrades().await);
    });
    Ok(sender)
}

async fn exchange(
    mut request: hyper::Request<Body>,
    mut sender: Sender,
    tasks: &ListenerTasks,
) -> Result<Response, Error> {
    let ours = request.headers().contains_key(header::UPGRADE).then(|| upgrade::on(&mut request));
    let mut response = sender.send_request(request).await.map_err(no_answer)?;
    if let Some(ours) = ours.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let theirs = upgrade::on(&mut response);
        tasks.spawn(async {
            if let (Ok(ours), Ok(theirs)) = tokio::join!(ours, theirs) {
                drop(tokio::io::copy_bidirectional(&mut TokioIo::new(ours), &mut TokioIo::new(theirs)).await);
            }
        });
    }
    Ok(response.map(Body::new))
}

pub(crate) async fn dial_any(servers: &[String], settings: &Settings) -> Result<Socket, Error> {
    let mut failures = Vec::new();
    for server in servers {
        match dial(server, settings).await {
            Ok(stream) => return Ok(stream),
            Err(error) => failures.push(format!("{server}: {error}")),
        }
    }
    Err(unreachable(&failures))
}

pub(super) fn unreachable(failures: &[String]) -> Error {
    Error::unavailable(format!("this agent is not a server and cannot reach one ({})", failures.join("; ")))
}

pub(crate) async fn dial(server: &str, settings: &Settings) -> io::Result<Socket> {
    let mut stream = timeout(DIAL_TIMEOUT, tarpan_tls::dial(server, settings.tls.connector())).await??;
    stream.write_u8(TUNNEL_GREETING).await?;
    stream.flush().await?;
    Ok(stream)
}
