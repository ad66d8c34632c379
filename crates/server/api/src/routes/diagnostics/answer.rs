//! Answers the calls about this agent, for its own API and for its node's link.

use std::{fmt::Debug, future::ready, io, os::unix::ffi::OsStringExt, sync::Arc};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::json;
use tarpan_link::{AgentCall, AgentCallHandler, CallError, MonitorOptions, Piece, Reply, StreamSender};
use tarpan_tls::CertificateInfo;

use super::{host, journal};
use crate::Context;

pub(crate) type ByteStream = BoxStream<'static, io::Result<Bytes>>;

/// The most lines that are sent as one piece.
const LINES_AT_ONCE: usize = 64;

/// The log of the agent's process.
pub trait LogSource: Debug + Send + Sync {
    /// That of standard error, such as `INFO`.
    fn level(&self) -> String;
    /// The lines from now on, each with its line end. `None` if too many callers follow them already.
    fn follow(&self, options: MonitorOptions) -> Option<BoxStream<'static, Bytes>>;
}

/// The certificate that the cluster's own CA gives a client agent.
pub trait NodeCertificate: Debug + Send + Sync {
    /// `None` while it has none.
    fn current(&self) -> Option<CertificateInfo>;
    /// Has it replaced as soon as a server answers.
    fn renew_soon(&self);
}

impl Context {
    /// For the agent's node, to which the leader sends these calls.
    pub fn agent_call_handler(&self) -> AgentCallHandler {
        let context = self.clone();
        AgentCallHandler(Arc::new(move |call, sender| Box::pin(answer_on_link(context.clone(), call, sender))))
    }
}

/// A second reply marks the end, so that a lost link does not pass for it.
async fn answer_on_link(context: Context, call: AgentCall, sender: StreamSender) -> Result<(), CallError> {
    let mut answer = answer(&context, call).await?;
    sender.reply(Ok(Reply::Done)).await.map_err(failed)?;
    while let Some(bytes) = answer.next().await {
        let bytes = bytes.map_err(failed)?;
        for part in bytes.chunks(Piece::MAX_DATA) {
            sender.send(Piece::Stdout(bytes.slice_ref(part))).await.map_err(failed)?;
        }
    }
    sender.reply(Ok(Reply::Done)).await.map_err(failed)
}

pub(super) async fn answer(context: &Context, call: AgentCall) -> Result<ByteStream, CallError> {
    let settings = context.settings();
    let whole: Vec<u8> = match call {
        AgentCall::Monitor(options) => {
            let logs = settings.logs.as_ref().ok_or_else(|| failed("this agent keeps no log"))?;
            let lines = logs.follow(options).ok_or_else(|| too_many("monitors"))?;
            return Ok(lines.ready_chunks(LINES_AT_ONCE).map(|lines| Ok(lines.concat().into())).boxed());
        }
        AgentCall::Journal { unit, since, follow } => return journal::read(&unit, since, follow).await,
        AgentCall::Host => tarpan_files::run_blocking(host::describe).await.map_err(failed)?.to_string().into(),
        AgentCall::CommandLine => command_line(std::env::args_os().map(OsStringExt::into_vec)),
        AgentCall::Identity => {
            let certificate = settings.node_certificate.as_ref().and_then(|it| it.current());
            let claims = certificate.map(|it| {
                json!({"iss": it.issuer, "jti": it.serial, "iat": it.not_before, "nbf": it.not_before, "exp": it.not_after})
            });
            claims.unwrap_or_else(|| json!({})).to_string().into()
        }
        // Without a certificate a node is known by its secret, which never expires.
        AgentCall::RenewIdentity => {
            settings.node_certificate.iter().for_each(|it| it.renew_soon());
            Vec::new()
        }
    };
    Ok(stream::once(ready(Ok(whole.into()))).boxed())
}

/// The arguments, separated by NULs, without the values of the flags that take a secret.
fn command_line(arguments: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let (mut shown, mut is_secret) = (Vec::new(), false);
    for argument in arguments {
        let text = String::from_utf8_lossy(&argument);
        let (flag, value) = text.split_once('=').map_or((&*text, None), |(flag, value)| (flag, Some(value)));
        let takes_secret = flag.starts_with('-') && ["token", "auth", "encrypt"].iter().any(|it| flag.ends_with(it));
        let was_secret = std::mem::replace(&mut is_secret, takes_secret && value.is_none());
        shown.push(match value {
            _ if was_secret => host::REDACTED.into(),
            Some(_) if takes_secret => format!("{flag}={}", host::REDACTED).into_bytes(),
            _ => argument.clone(),
        });
    }
    shown.join(&0)
}

pub(super) fn failed(error: impl ToString) -> CallError {
    CallError::Failed(error.to_string())
}

/// Not [`CallError::TooMany`], which cannot travel on the link.
pub(super) fn too_many(what: &str) -> CallError {
    CallError::Unreachable(format!("this agent serves as many {what} as it may; try again when one has ended"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_has_no_token() {
        let typed = "tarpan agent -consul-token=a -client-intro-token b -dc=x --encrypt c -client";
        let shown = command_line(typed.split(' ').map(Into::into));
        let expected =
            "tarpan agent -consul-token=<redacted> -client-intro-token <redacted> -dc=x --encrypt <redacted> -client";
        assert_eq!(String::from_utf8(shown).unwrap(), expected.replace(' ', "\0"));
    }
}
