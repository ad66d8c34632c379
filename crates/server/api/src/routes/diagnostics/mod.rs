//! The routes that look into one agent: its log, its machine and its command line.
//!
//! Invariant: an agent gives the same answer whether it is asked itself, through another server or over its node's
//! link.

mod answer;
mod host;
mod journal;
mod target;

use std::{io, time::Duration};

use axum::{body::Body, response::IntoResponse};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::{StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};
use tarpan_link::{AgentCall, LogLevel, MonitorOptions};
use tarpan_model::time::Nanos;
use tarpan_wire::{Base64, fs::Frame};
use tokio::time::{sleep, timeout};

pub(super) use self::answer::ByteStream;
pub use self::answer::{LogSource, NodeCertificate};
pub(crate) use self::target::{Target, forward_to_server};
use crate::{
    Role,
    access::token::end_on_revocation,
    error::{Error, Result},
    reply::{JSON, Reply, TEXT},
    request::Request,
    size_limit,
    transport::forward,
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How often a client agent, which is not told of a revoked token, asks a server again.
const RECHECK: Duration = Duration::from_secs(3);
const DEFAULT_LOOKBACK: Nanos = Nanos::hours(72);

/// Makes the call on the agent that the request names.
async fn open(request: &Request, call: AgentCall) -> Result<ByteStream> {
    match Target::of(&request.context, &request.params)? {
        Target::Here | Target::Leader => Ok(answer::answer(&request.context, call).await?),
        Target::Node(node) => super::client::call_agent(request, node, call).await,
        Target::Server { address } => {
            Err(Error::new(StatusCode::BAD_GATEWAY, format!("another server than that one answers at {address}")))
        }
    }
}

/// The whole of a short answer.
pub(super) async fn collect(mut answer: ByteStream) -> Result<Vec<u8>> {
    let mut all = Vec::new();
    while let Some(bytes) = answer.try_next().await.map_err(bad_answer)? {
        all.extend(bytes);
        size_limit::check_size(all.len())?;
    }
    Ok(all)
}

pub(super) fn bad_answer(error: impl std::fmt::Display) -> Error {
    Error::new(StatusCode::BAD_GATEWAY, format!("the agent's answer cannot be read: {error}"))
}

pub async fn monitor(request: Request) -> Result<Reply> {
    let params = &request.params;
    let name = params.text("log_level").unwrap_or("info");
    let level = match name.trim().to_lowercase().as_str() {
        "trace" => LogLevel::Trace,
        "debug" => LogLevel::Debug,
        "info" => LogLevel::Info,
        "warn" => LogLevel::Warn,
        "error" => LogLevel::Error,
        "off" => LogLevel::Off,
        _ => return Err(Error::invalid(format!("Unknown log level: {name}"))),
    };
    let (json, include_location) = (params.flag("log_json")?, params.flag("log_include_location")?);
    send_log(request, AgentCall::Monitor(MonitorOptions { level, json, include_location })).await
}

pub async fn export(request: Request) -> Result<Reply> {
    let params = &request.params;
    if params.flag("on_disk")? {
        return Err(Error::invalid(
            "there is no log file: an agent logs to standard error. Under systemd, name its unit with -service-name",
        ));
    }
    let unit =
        params.text("service_name").ok_or_else(|| Error::invalid("Either -service-name or -on-disk must be set"));
    let since = params.parsed::<Nanos>("logs_since")?.filter(|since| !since.is_zero()).unwrap_or(DEFAULT_LOOKBACK);
    if since < Nanos::ZERO {
        return Err(Error::invalid("Invalid logs_since: it counts back from now, so it cannot be negative"));
    }
    let call = AgentCall::Journal { unit: unit?.into(), since, follow: params.flag("follow")? };
    send_log(request, call).await
}

async fn send_log(request: Request, call: AgentCall) -> Result<Reply> {
    let plain = request.params.flag("plain")?;
    let lines = open(&request, call).await?;
    let body = if plain { lines } else { framed(lines) };
    let body = Body::from_stream(body.take_until(request.tasks.cancel.clone().cancelled_owned()));
    let response = ([(CONTENT_TYPE, if plain { TEXT } else { JSON })], body).into_response();
    Reply::raw(end_on_revocation(Box::pin(until_refused(request)), response))
}

fn framed(lines: ByteStream) -> ByteStream {
    let frames = stream::unfold(lines, |mut lines| async {
        let frame = match timeout(HEARTBEAT, lines.next()).await {
            Err(_) => Ok(Frame::default()),
            Ok(data) => {
                data?.map(|data| Frame { data: Base64(data.into()), file_event: "log".into(), ..Frame::default() })
            }
        };
        Some((frame.and_then(|frame| serde_json::to_vec(&frame).map(Bytes::from).map_err(io::Error::other)), lines))
    });
    frames.boxed()
}

/// On a client agent, completes once a server refuses the caller. A server ends its own streams.
async fn until_refused(request: Request) {
    if let Role::Client { servers } = request.context.role()
        && (request.settings().access_control || request.head.headers.contains_key(forward::NEEDS_TOKEN))
    {
        loop {
            sleep(RECHECK).await;
            let verdict = forward::authorize_on_server(&request, servers).await;
            if verdict.is_err_and(|error| error.status == StatusCode::FORBIDDEN) {
                return;
            }
        }
    }
    std::future::pending().await
}

/// As in Nomad, the answer names the agent only if the request did.
pub async fn host(request: Request) -> Result<Reply> {
    let host = collect(open(&request, AgentCall::Host).await?).await?;
    let host: Value = serde_json::from_slice(&host).map_err(bad_answer)?;
    let settings = request.settings();
    let agent = match (request.params.text("node_id"), request.params.text("server_id")) {
        (None, None) => return Reply::json(&host),
        (Some(node), _) => node.to_owned(),
        (None, Some(_)) => format!("{}.{}", settings.name, settings.region),
    };
    Reply::json(&json!({"AgentID": agent, "HostData": host}))
}

pub async fn command_line(request: Request) -> Result<Reply> {
    Reply::stream(TEXT, collect(open(&request, AgentCall::CommandLine).await?).await?.into())
}

pub async fn profile(_: Request) -> Result<Reply> {
    let why = "pprof's profiles are made by Go's runtime, and Tarpan is not written in Go; use perf on its process";
    Err(Error::new(StatusCode::NOT_IMPLEMENTED, why))
}
