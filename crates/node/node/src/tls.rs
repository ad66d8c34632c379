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
