//! TLS for the API, the link and every other connection, and the issuing of a cluster's certificates.
//!
//! [`ClientTls`] is the only place that builds a `rustls::ClientConfig`. Use it in place of a crypto provider, a root
//! store or a certificate verifier of your own: `ClientTls::new(Trust::System).build()` for an ordinary client, with
//! [`Trust::from_files`] for a `ca_file`, and with [`Trust::Anyone`] for a `tls_skip_verify`. tonic builds its own,
//! so give it [`ClientTls::into_verifier`].
//!
//! Invariant: between agents only the cluster's own CA is trusted, never the system's. Knows nothing of what the
//! connections carry.
#![forbid(unsafe_code)]

mod accept;
mod agent;
mod ca;
mod client;
pub mod cluster;
mod connect;
mod credentials;
mod fingerprint;
mod info;
mod issue;
mod secp521r1;
mod self_check;
#[cfg(test)]
mod tests;
mod validity;

use std::sync::{Arc, LazyLock};

pub use accept::{AcceptError, Acceptor, ClientCertificate, begins_with_handshake};
pub use agent::{AgentTls, TlsConfig};
pub use ca::CaSigner;
pub use client::{ClientTls, ExpectedName, Trust};
pub use connect::{Connector, HandshakeError, dial};
pub use credentials::{Credentials, FileError, certificates, certified_key, private_key};
pub use fingerprint::{Fingerprint, NotAFingerprint};
pub use info::CertificateInfo;
pub use issue::{CaSpec, CertificateRole, CertificateSpec, IssueError, IssuedCertificate, create_ca};
use rustls::crypto::CryptoProvider;
use tokio::{io::BufReader, net::TcpStream};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;
pub use validity::{Validity, ValidityStatus};

/// A connection, with or without TLS. Its next byte can be looked at with `fill_buf`.
pub type Socket = BufReader<Either<TcpStream, Box<TlsStream<TcpStream>>>>;

/// With a buffer of one byte, every read that finds it empty bypasses it.
const LOOK_AHEAD: usize = 1;

pub fn plain(stream: TcpStream) -> Socket {
    BufReader::with_capacity(LOOK_AHEAD, Either::Left(stream))
}

pub fn tcp(socket: &Socket) -> &TcpStream {
    match socket.get_ref() {
        Either::Left(stream) => stream,
        Either::Right(stream) => stream.get_ref().0,
    }
}

fn secured(stream: impl Into<TlsStream<TcpStream>>) -> Socket {
    BufReader::with_capacity(LOOK_AHEAD, Either::Right(Box::new(stream.into())))
}

pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "the provider with post-quantum key exchange needs cmake to build")]
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(secp521r1::add_to(rustls::crypto::ring::default_provider())));
    PROVIDER.clone()
}
