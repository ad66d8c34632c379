//! The audit log: one line for each change and each refusal.
//!
//! Invariant: a line is written before its answer leaves, also if the caller has hung up. Of a request it holds the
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
    transport::door::Door,
};

/// Anyone can have a request refused, so no part of a line is longer than this.
const MAX_TEXT: usize = 1024;

#[derive(Default, Serialize)]
#[serde(tag = "Kind", rename_all = "lowercase", rename_all_fields = "PascalCase")]
enum Who {
    /// The token does not count, or was never looked at.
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
    who: Who,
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

/// Gathers one request's line, and writes it when the last clone is dropped, if [`Self::end`] has not.
#[derive(Clone, Default)]
pub(crate) struct Trail(Option<Arc<Gathering>>);

struct Gathering {
    log: Arc<AuditLog>,
    line: Mutex<Option<Line>>,
}

fn bounded(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT)].to_owned()
}

/// A token's secret looks like its accessor, and people give the one for the other. So only the first digits stay.
fn without_secret(path: &str) -> &str {
    const TOKEN: &str = "/v1/acl/token/";
    if path.starts_with(TOKEN) { &path[..path.floor_char_boundary(TOKEN.len() + 8)] } else { path }
}

impl Trail {
    pub fn begin<B>(log: Option<&Arc<AuditLog>>, request: &hyper::Request<B>, door: &Door) -> Self {
        Self(log.map(|log| {
            let hops = request.headers().get_all(crate::transport::forward::FORWARDED_FOR);
            let hops: Vec<_> = hops.iter().filter_map(|hop| hop.to_str().ok()).collect();
            let line = Line {
                from: door.describe(),
                forwarded_for: bounded(&hops.join(", ")),
                method: bounded(request.method().as_str()),
                path: bounded(without_secret(request.uri().path())),
                ..Line::default()
            };
            Arc::new(Gathering { log: log.clone(), line: Mutex::new(Some(line)) })
        }))
    }

    fn note(&self, change: impl FnOnce(&mut Line)) {
        if let Some(gathering) = &self.0
            && let Some(line) = &mut *gathering.line.lock()
        {
            change(line);
        }
    }

    pub fn caller(&self, principal: &Principal) {
        self.note(|line| {
            line.who = match principal.clone() {
                Principal::Anyone | Principal::Anonymous => Who::Anonymous,
                Principal::Owner => Who::Owner,
                Principal::Token(token) => Who::Token { accessor: token.accessor, name: token.name.clone() },
                Principal::Task { alloc, workload } => {
                    Who::Task { alloc, namespace: workload.namespace, job: workload.job, task: workload.task }
                }
                Principal::Environment { name, holder } => {
                    Who::Environment { namespace: name.to_string(), name: holder }
                }
            }
        });
    }

    pub fn place(&self, namespace: &str) {
        self.note(|line| line.namespace = bounded(namespace));
    }

    /// What is changed, where the path may not say.
    pub fn target(&self, name: &str) {
        self.note(|line| line.target = bounded(name));
    }

    /// Refuses the change if it could not be recorded. That refusal's own line shows when the log works again.
    pub fn expect_change(&self) -> Result<()> {
        self.note(|line| line.is_change = true);
        match self.0.as_ref().is_some_and(|gathering| gathering.log.bars_changes()) {
            true => {
                Err(Error::unavailable("the audit log cannot be written, so nothing may change; see the agent's log"))
            }
            false => Ok(()),
        }
    }

    /// Other errors may quote the body, so only a refusal gives its reason.
    pub fn end(&self, outcome: Result<StatusCode, &Error>) {
        let Some(gathering) = &self.0 else { return };
        let Some(line) = gathering.line.lock().take() else { return };
        let status = outcome.unwrap_or_else(|error| error.status);
        let (outcome, reason) = match outcome {
            Err(error) if status == StatusCode::FORBIDDEN => ("refused", bounded(&error.message)),
            _ if !line.is_change => return,
            _ if status.as_u16() >= 400 => ("failed", String::new()),
            _ => ("done", String::new()),
        };
        gathering.log.record(Line { outcome, reason, status: status.as_u16(), ..line });
    }
}

/// A machine that was turned away at the link's port.
pub struct RefusedJoin<'a> {
    pub from: IpAddr,
    /// The name that it gave, if it came that far.
    pub name: &'a str,
    pub reason: &'a str,
}

impl AuditLog {
    pub fn refused_join(&self, RefusedJoin { from, name, reason }: RefusedJoin<'_>) {
        self.record(Line {
            from: from.to_canonical().to_string(),
            method: "JOIN".into(),
            target: bounded(name),
            outcome: "refused",
            status: StatusCode::FORBIDDEN.as_u16(),
            reason: bounded(reason),
            ..Line::default()
        });
    }

    fn record(&self, line: Line) {
        if let Ok(json) = serde_json::to_string(&Line { time: Time(Timestamp::now()), ..line }) {
            self.append(&json);
        }
    }
}

impl Drop for Gathering {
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
