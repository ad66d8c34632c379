//! One run of one check.
//!
//! Invariant: it ends within the check's timeout, keeps a bounded part of the answer, and dials nothing but its target.

mod grpc;
mod http;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tarpan_driver_api::ExitStatus;
use tarpan_model::job::{Check, CheckType};
use tarpan_model::service::CheckStatus;
use tarpan_text::error_chain;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use crate::provision::AllocCx;
use crate::task::RunHandle;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Limited because the servers store the output.
const MAX_OUTPUT_BYTES: usize = 4096;

#[derive(Debug)]
pub(super) struct Probe {
    pub id: String,
    /// Interpolated.
    pub check: Check,
    pub target: Target,
    /// The task that `check_restart` restarts; `None` for all that run.
    pub restarts: Option<usize>,
}

/// Its serialised form goes into the id of the check, so the names of the variants must not change.
#[derive(Debug, Serialize)]
pub(super) enum Target {
    Socket {
        host: String,
        port: u16,
    },
    Script {
        task: usize,
    },
    /// Why it has no address.
    #[serde(rename = "Nowhere")]
    NoAddress(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub status: CheckStatus,
    pub output: String,
    pub code: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
enum DialError {
    #[error("{kind} check of {authority}")]
    Failed { kind: CheckType, authority: String, source: io::Error },
    #[error("{kind} check of {authority}: no answer within {limit:?}")]
    Timeout { kind: CheckType, authority: String, limit: Duration },
}

impl Outcome {
    fn new(status: CheckStatus, output: impl Into<String>) -> Self {
        Self { status, output: output.into(), code: None }
    }
}

impl Probe {
    pub async fn run(&self, cx: &AllocCx) -> Outcome {
        let limit = if self.check.timeout.0 > 0 { self.check.timeout.to_std() } else { DEFAULT_TIMEOUT };
        let critical = |why: String| Outcome::new(CheckStatus::Critical, why);
        let mut outcome = match &self.target {
            Target::NoAddress(why) => critical(why.clone()),
            Target::Socket { host, port } => {
                let egress = crate::egress::EgressPolicy::of(&cx.drivers, &cx.state());
                let dialled = dial(&self.check, host, *port, limit, |address| egress.permit(address)).await;
                dialled.unwrap_or_else(|error| critical(error_chain(&error)))
            }
            Target::Script { task } => match RunHandle::of(&*cx.drivers, &cx.state(), *task) {
                Some(task) => {
                    let ran = task.script(&self.check.command, &self.check.args, limit).await;
                    ran.map_or_else(|error| critical(error.to_string()), script_outcome)
                }
                None => critical("the check's task is not running".to_owned()),
            },
        };
        outcome.output.truncate(outcome.output.floor_char_boundary(MAX_OUTPUT_BYTES));
        outcome.output.shrink_to_fit();
        outcome
    }
}

fn script_outcome((exit, output): (ExitStatus, String)) -> Outcome {
    match exit.code() {
        Some(0) => Outcome::new(CheckStatus::Passing, output),
        Some(1) => Outcome::new(CheckStatus::Warning, output),
        _ => Outcome::new(CheckStatus::Critical, output),
    }
}

async fn dial(
    check: &Check,
    host: &str,
    port: u16,
    limit: Duration,
    permit: impl Fn(SocketAddr) -> io::Result<()>,
) -> Result<Outcome, DialError> {
    let authority = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let checking = async {
        let addresses: Vec<_> = tokio::net::lookup_host((host, port)).await?.collect();
        addresses.iter().try_for_each(|address| permit(*address))?;
        let socket = TcpStream::connect(&addresses[..]).await?;
        match check.kind {
            CheckType::Http => {
                let secure = check.protocol.eq_ignore_ascii_case("https");
                http::run_check(wrap(socket, check, host, secure.then_some("http/1.1")).await?, check, &authority).await
            }
            CheckType::Grpc => {
                grpc::run_check(wrap(socket, check, host, check.grpc_use_tls.then_some("h2")).await?, check, &authority)
                    .await
            }
            CheckType::Tcp | CheckType::Script => Ok(Outcome::new(CheckStatus::Passing, "connected")),
        }
    };
    let kind = check.kind;
    match tokio::time::timeout(limit, checking).await {
        Ok(Ok(outcome)) => {
            Ok(Outcome { output: format!("{kind} check of {authority}: {}", outcome.output), ..outcome })
        }
        Ok(Err(source)) => Err(DialError::Failed { kind, authority, source }),
        Err(_) => Err(DialError::Timeout { kind, authority, limit }),
    }
}

/// Adds TLS if an ALPN protocol is given.
async fn wrap(
    socket: TcpStream,
    check: &Check,
    host: &str,
    protocol: Option<&str>,
) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
    socket.set_nodelay(true)?;
    let Some(protocol) = protocol else { return Ok(Either::Left(socket)) };
    let mut config = crate::tls::client_config(check.tls_skip_verify)?;
    config.alpn_protocols = vec![protocol.into()];
    let name = if check.tls_server_name.is_empty() { host } else { &check.tls_server_name };
    let name = name.to_owned().try_into().map_err(io::Error::other)?;
    Ok(Either::Right(tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, socket).await?))
}

#[cfg(test)]
mod tests;
