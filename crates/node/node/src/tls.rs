//! TLS for the connections that jobs ask for: checks and artifacts.
//!
//! The machine's certificates are read at the first handshake that needs them, so plain HTTP works without any.

use std::io;

use rustls::ClientConfig;
use tarpan_text::error_chain;
use tarpan_tls::{ClientTls, Trust};

/// With `insecure`, any certificate is accepted.
pub(crate) fn client_config(insecure: bool) -> io::Result<ClientConfig> {
    let trust = if insecure { Trust::Unverified } else { Trust::System };
    ClientTls::new(trust).build().map_err(io::Error::other)
}

pub(crate) fn http_client(insecure: bool) -> io::Result<reqwest::ClientBuilder> {
    let agent = concat!("Tarpan/", env!("CARGO_PKG_VERSION"));
    Ok(reqwest::Client::builder().user_agent(agent).tls_backend_preconfigured(client_config(insecure)?))
}

/// The error with its causes, and without its URL, which may hold a secret.
pub(crate) fn http_error(error: reqwest::Error) -> io::Error {
    io::Error::other(error_chain(&error.without_url()))
}

/// The whole body of an answer that is no larger than `limit`.
pub(crate) async fn read_body(mut response: reqwest::Response, limit: usize) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(http_error)? {
        if body.len() + chunk.len() > limit {
            return Err(io::Error::other(format!("the answer is larger than {limit} bytes")));
        }
        body.extend(chunk);
    }
    Ok(body)
}
