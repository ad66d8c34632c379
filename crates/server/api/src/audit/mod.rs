//! The audit log: one line for each change and each refusal.
//!
//! Invariant: a line is written before the answer is sent, even if the caller has hung up. It holds the request's
//! method, the path and the names that were checked, never a header, a query or a body.

mod file;

use std::{net::IpAddr, sync::Arc};

pub use file::{AuditLog, AuditSettings};
use hyper::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use tarpan_control::Principal;
use tarpan_model::{
    id::{AccessorId, AllocId},
    time::Timestamp,
};
use tarpan_wire::Time;

use crate::{
    error::{Error, Result},
    transport::listener::Listener,
};

/// Anyone can have a request refused, so no part of a line is longer than this.
const MAX_TEXT: usize = 1024;

#[derive(Default, Serialize)]
#[serde(tag = "Kind", rename_all = "lowercase", rename_all_fields = "PascalCase")]
enum Actor {
    /// The token is invalid, or was never checked.
    #[default]
    Unknown,
    Anonymous,
    Owner,
    Token {
        #[serde(rename = "AccessorID")]
        accessor: AccessorId,
        name: String,
    },
    Task {
        #[serde(rename = "AllocID")]
        alloc: AllocId,
        namespace: String,
        job: String,
        task: String,
    },
    Environment {
        namespace: String,
        name: String,
    },
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Line {
    time: Time,
    who: Actor,
    from: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    forwarded_for: String,
    method: String,
    path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    target: String,
    outcome: &'static str,
    status: u16,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(skip)]
    is_change: bool,
}

/// Collects one request's audit line, and writes it when the last clone is dropped, if [`Self::end`] has not.
#[derive(Clone, Default)]
pub(crate) struct AuditEntry(Option<Arc<PendingLine>>);

struct PendingLine {
    log: Arc<AuditLog>,
    line: Mutex<Option<Line>>,
}

fn truncated(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT)].to_owned()
}

/// A token's secret looks like its accessor, and people mix them up. So only the first digits are logged.
fn without_secret(path: &str) -> &str {
    const TOKEN: &str = "/v1/acl/token/";
    if path.starts_with(TOKEN) { &path[..path.floor_char_boundary(TOKEN.len() + 8)] } else { path }
}

impl AuditEntry {
    pub fn begin<B>(log: Option<&Arc<AuditLog>>, request: &hyper::Request<B>, listener: &Listener) -> Self {
        Self(log.map(|log| {
            let hops = request.headers().get_all(crate::transport::forward::FORWARDED_FOR);
            let hops: Vec<_> = hops.iter().filter_map(|hop| hop.to_str().ok()).collect();
            let line = Line {
                from: listener.describe(),
                forwarded_for: truncated(&hops.join(", ")),
                method: truncated(request.method().as_str()),
                path: truncated(without_secret(request.uri().path())),
                ..Line::default()
            };
            Arc::new(PendingLine { log: log.clone(), line: Mutex::new(Some(line)) })
        }))
    }

    fn update(&self, change: impl FnOnce(&mut Line)) {
        if let Some(pending) = &self.0
            && let Some(line) = &mut *pending.line.lock()
        {
            change(line);
        }
    }

    pub fn set_caller(&self, principal: &Principal) {
        self.update(|line| {
            line.who = match principal.clone() {
                Principal::Anyone | Principal::Anonymous => Actor::Anonymous,
                Principal::Owner => Actor::Owner,
                Principal::Token(token) => Actor::Token { accessor: token.accessor, name: token.name.clone() },
                Principal::Task { alloc, workload } => {
                    Actor::Task { alloc, namespace: workload.namespace, job: workload.job, task: workload.task }
                }
                Principal::Environment { name, holder } => {
                    Actor::Environment { namespace: name.to_string(), name: holder }
                }
            }
        });
    }

    pub fn set_namespace(&self, namespace: &str) {
        self.update(|line| line.namespace = truncated(namespace));
    }

    /// Names the record that is changed, for routes whose path may not name it.
    pub fn set_target(&self, name: &str) {
        self.update(|line| line.target = truncated(name));
    }

    /// Refuses the change if it could not be recorded. That refusal's own line shows when the log works again.
    pub fn expect_change(&self) -> Result<()> {
        self.update(|line| line.is_change = true);
        match self.0.as_ref().is_some_and(|pending| pending.log.blocks_changes()) {
            true => {
                Err(Error::unavailable("the audit log cannot be written, so nothing may change; see the agent's log"))
            }
            false => Ok(()),
        }
    }

    /// Other errors may quote the body, so only a refusal gives its reason.
    pub fn end(&self, outcome: Result<StatusCode, &Error>) {
        let Some(pending) = &self.0 else { return };
        let Some(line) = pending.line.lock().take() else { return };
        let status = outcome.unwrap_or_else(|error| error.status);
        let (outcome, reason) = match outcome {
            Err(error) if status == StatusCode::FORBIDDEN => ("refused", truncated(&error.message)),
            _ if !line.is_change => return,
            _ if status.as_u16() >= 400 => ("failed", String::new()),
            _ => ("done", String::new()),
        };
        pending.log.record(Line { outcome, reason, status: status.as_u16(), ..line });
    }
}

/// A machine that was refused at the link's port.
pub struct RefusedJoin<'a> {
    pub from: IpAddr,
    /// The name that it gave, if it got that far.
    pub name: &'a str,
    pub reason: &'a str,
}

impl AuditLog {
    pub fn refused_join(&self, RefusedJoin { from, name, reason }: RefusedJoin<'_>) {
        self.record(Line {
            from: from.to_canonical().to_string(),
            method: "JOIN".into(),
            target: truncated(name),
            outcome: "refused",
            status: StatusCode::FORBIDDEN.as_u16(),
            reason: truncated(reason),
            ..Line::default()
        });
    }

    fn record(&self, line: Line) {
        if let Ok(json) = serde_json::to_string(&Line { time: Time(Timestamp::now()), ..line }) {
            self.append(&json);
        }
    }
}

impl Drop for PendingLine {
    fn drop(&mut self) {
        if let Some(line) = self.line.get_mut().take().filter(|line| line.is_change) {
            self.log.record(Line { outcome: "unknown", ..line });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::without_secret;

    #[test]
    fn a_path_names_a_token_by_its_first_digits() {
        assert_eq!(without_secret("/v1/acl/token/0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9"), "/v1/acl/token/0a1b2c3d");
        assert_eq!(without_secret("/v1/acl/token/self"), "/v1/acl/token/self");
        assert_eq!(without_secret("/v1/job/a-long-name-for-a-job"), "/v1/job/a-long-name-for-a-job");
    }
}
