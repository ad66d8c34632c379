//! TLS with the cluster's own CA, which needs no file from an operator.
//!
//! Invariant: only a server's certificate has [`SERVER_NAME`], a host's name or an address. A node chooses none of the
//! names in its own.

mod node;
mod peer;
mod signer;
#[cfg(test)]
mod tests;

use std::{fmt::Debug, io, pin::Pin};

pub use node::{NodeCredentials, NodeKey, ServerTrust, is_untrusted, speaks_no_tls, to_pem};
pub use peer::Peer;
pub use signer::{NewCa, ServerCredentials, Signer};

use crate::{Acceptor, Socket};

/// In every server's certificate, whatever its region and address.
pub const SERVER_NAME: &str = "server.tarpan";

pub type IoFuture<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

/// Dials a server's link port, after getting a certificate if it needs one.
pub trait Dial: Debug + Send + Sync {
    fn dial<'a>(&'a self, address: &'a str) -> IoFuture<'a, Socket>;
}

/// Where an agent gets the certificate for its API.
pub trait ApiCertificates: Debug + Send + Sync {
    /// The cluster has no CA that it could use, as during an upgrade, so HTTP is taken on every address.
    fn is_plain(&self) -> bool;

    fn acceptor(&self) -> IoFuture<'_, Acceptor>;
}
