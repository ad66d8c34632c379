//! The errors of a request.

use std::path::PathBuf;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type SharedCause = Arc<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not an agent's address; write it like http://127.0.0.1:4646, https://host:4646 or unix:///path")]
    Address(String),
    #[error("cannot use {path:?} for TLS")]
    TlsFile { path: PathBuf, source: Cause },
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("no certificate authority is known; name the cluster's with -ca-cert")]
    NoTrustedCa,
    #[error("a client certificate and its key must be given together")]
    IncompleteClientCertificate,
    /// Why the client could not be set up.
    #[error(transparent)]
    Unusable(SharedCause),
    #[error("the token has a character that no token can have")]
    InvalidToken,
    #[error("{0:?} is not an HTTP method")]
    InvalidMethod(String),
    #[error("{0:?} cannot be a name, or a part of a path")]
    InvalidName(String),
    /// The body cannot be written as JSON. Shared, since a request can be cloned and sent again.
    #[error(transparent)]
    Encode(Arc<serde_json::Error>),
    /// Here and in `Connection` the message shows the root of `cause`, so it is not a `source`, which would print it
    /// twice.
    #[error("no agent answers at {address} ({})", root_cause(&**cause))]
    Unreachable { address: String, cause: Cause },
    #[error("the connection to {address} failed ({})", root_cause(&**cause))]
    Connection { address: String, cause: Cause },
    /// The agent answered with an error.
    #[error("{}", status_message(*status, path, body))]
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
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Connection { .. } | Self::Status { status: 502..=504, .. })
    }

    /// The TLS handshake failed because the agent's certificate is not of a trusted CA, or not for the expected name.
    pub fn is_untrusted_certificate(&self) -> bool {
        let Self::Connection { cause, .. } = self else { return false };
        let mut error = root_cause(&**cause);
        // `source` skips the error that an `io::Error` wraps.
        while let Some(inner) = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
            error = inner;
        }
        matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
    }

    pub(crate) fn transport(address: &str, error: impl std::error::Error + Send + Sync + 'static) -> Self {
        let is_refused = chain(&error).filter_map(|error| error.downcast_ref::<std::io::Error>()).any(|error| {
            use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, NotFound};
            matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable | NotFound)
        });
        let (address, cause) = (address.to_owned(), Box::new(error));
        if is_refused { Self::Unreachable { address, cause } } else { Self::Connection { address, cause } }
    }

    /// Drops the URL, which may hold a password.
    pub(crate) fn http(address: &str, error: reqwest::Error) -> Self {
        Self::transport(address, error.without_url())
    }
}

fn status_message(status: u16, path: &str, body: &str) -> String {
    if body.is_empty() { format!("the agent answered {path} with status {status}") } else { body.to_owned() }
}

type DynError = dyn std::error::Error + 'static;

fn chain(error: &DynError) -> impl Iterator<Item = &DynError> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The layers above it each say only "error sending request".
fn root_cause(error: &DynError) -> &DynError {
    chain(error).last().unwrap_or(error)
}
