//! What can go wrong between asking and having an answer.

use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not an agent's address; write it like http://127.0.0.1:4646, https://host:4646 or unix:///path")]
    Address(String),
    #[error("cannot use {path:?} for TLS")]
    TlsFile { path: PathBuf, source: Cause },
    /// The caller asked for something that cannot be sent.
    #[error("{0}")]
    Unsendable(String),
    #[error("no agent answers at {address} ({reason})")]
    Unreachable { address: String, reason: String },
    #[error("the connection to {address} failed ({reason})")]
    Connection { address: String, reason: String },
    /// The agent answered with an error.
    #[error("{}", if body.is_empty() { format!("the agent answered {path} with status {status}") } else { body.clone() })]
    Status { status: u16, path: String, body: String },
    /// A command in a task could not start, or was cut off.
    #[error("{0}")]
    Exec(String),
    #[error("cannot understand the answer to {path}")]
    Answer { path: String, source: Cause },
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status() == Some(404)
    }

    /// The agent may be restarting or between leaders, so the same request may work in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Connection { .. } | Self::Status { status: 502..=504, .. })
    }

    /// Keeps only the innermost cause: the layers above it each say "error sending request".
    pub(crate) fn transport(address: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |error| error.source());
        let (address, reason) = (address.to_owned(), chain().last().unwrap_or(error).to_string());
        let refused = chain().filter_map(|error| error.downcast_ref::<std::io::Error>()).any(|error| {
            use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, NotFound};
            matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable | NotFound)
        });
        if refused { Self::Unreachable { address, reason } } else { Self::Connection { address, reason } }
    }
}
