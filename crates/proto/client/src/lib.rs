//! A typed client for the HTTP API.
//!
//! Invariant: it talks to the one configured address and follows no redirect, so a token goes nowhere else.
//! Prints nothing, and reads no settings from the environment but the proxy's.

mod access;
mod client;
mod error;
mod exec;
mod joining;
mod request;
mod routes;
mod server_routes;
mod stream;
mod tls;
mod watch;

pub use client::{Client, Settings};
pub use error::{Error, Result};
pub use exec::{ExecReceiver, ExecSender};
pub use request::{Reply, Request, segment};
pub use stream::{Frames, Stream};
pub use tls::TlsSettings;
pub use watch::Watch;
