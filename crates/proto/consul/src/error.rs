//! Why a client cannot be built, or a call failed. The caller names Consul; these messages call it "it".

use std::{error::Error, io, path::PathBuf};

use reqwest::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("its address is no URL")]
    Address(#[from] url::ParseError),
    #[error("cannot use its ca_file {path:?}")]
    CaFile { path: PathBuf, source: Box<dyn Error + Send + Sync> },
    #[error("its token has characters that a header cannot carry")]
    Token,
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Http(#[from] reqwest::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Http(reqwest::Error),
    /// Consul refused a JSON call.
    #[error("{status}: {body}")]
    Refused { status: StatusCode, body: String },
    /// A KV query got an error status, or no index. The body is not read, since it would not be counted.
    #[error("it answered {0}")]
    UnexpectedAnswer(StatusCode),
    /// The error of the caller's `reserve` in [`Client::read_keys`](crate::Client::read_keys).
    #[error(transparent)]
    TooLarge(io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Base64(#[from] base64::DecodeError),
}

impl From<reqwest::Error> for CallError {
    /// Drops the URL, which may hold a password.
    fn from(error: reqwest::Error) -> Self {
        Self::Http(error.without_url())
    }
}
