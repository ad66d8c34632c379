//! Accepts TLS connections.

use std::{io, sync::Arc};

use rustls::{
    ServerConfig,
    client::verify_server_name,
    pki_types::{CertificateDer, ServerName},
    server::{ParsedCertificate, WebPkiClientVerifier},
};
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::{Credentials, Socket};

/// The first byte of every TLS connection.
const HANDSHAKE: u8 = 0x16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientCertificate {
    NotAsked,
    /// One that the CA has signed.
    Required,
    /// The same, or none at all.
    Optional,
}

#[derive(Debug, thiserror::Error)]
pub enum AcceptError {
    /// Holds the connection, from which nothing has been read.
    #[error("the other end does not use TLS")]
    Plain(TcpStream),
    #[error(transparent)]
    Failed(#[from] io::Error),
}

impl From<AcceptError> for io::Error {
    fn from(error: AcceptError) -> Self {
        match error {
            AcceptError::Failed(error) => error,
            AcceptError::Plain(_) => Self::other(error.to_string()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Acceptor(watch::Sender<Current>);

#[derive(Debug, Clone)]
struct Current {
    config: Arc<ServerConfig>,
    certificate: Option<CertificateDer<'static>>,
}

impl Acceptor {
    pub fn new(credentials: &Credentials, clients: ClientCertificate) -> Result<Self, rustls::Error> {
        let verifier = WebPkiClientVerifier::builder_with_provider(credentials.roots.clone(), crate::provider());
        let verifier = match clients {
            ClientCertificate::NotAsked => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientCertificate::Required => verifier.build(),
            ClientCertificate::Optional => verifier.allow_unauthenticated().build(),
        };
        let verifier = verifier.map_err(|error| rustls::Error::General(error.to_string()))?;
        let mut config = ServerConfig::builder_with_provider(crate::provider())
            .with_protocol_versions(credentials.versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(credentials.own.clone());
        if clients == ClientCertificate::Optional {
            // A resumed session would not have its certificate checked again.
            config.send_tls13_tickets = 0;
        }
        Ok(Self(watch::Sender::new(Current { config: config.into(), certificate: credentials.chain.first().cloned() })))
    }

    /// Whether its own certificate is good for this name.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        has_name(self.0.borrow().certificate.as_ref(), name)
    }

    /// Gives it and its clones the configuration of `other`.
    pub(crate) fn replace_with(&self, other: &Self) {
        self.0.send_replace(other.0.borrow().clone());
    }

    /// The caller sets the timeout.
    pub async fn accept(&self, stream: TcpStream) -> Result<Socket, AcceptError> {
        if !begins_with_handshake(&stream).await? {
            return Err(AcceptError::Plain(stream));
        }
        let acceptor = TlsAcceptor::from(self.0.borrow().config.clone());
        // Boxed, so that a connection without TLS does not hold room for a handshake.
        Ok(crate::secured(Box::pin(acceptor.accept(stream)).await?))
    }
}

/// Waits for the first byte, and leaves it unread. A connection that ends without one is an error.
pub async fn begins_with_handshake(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    match stream.peek(&mut first).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(first == [HANDSHAKE]),
    }
}

/// The handshake has verified it.
pub(crate) fn peer_certificate(socket: &Socket) -> Option<&CertificateDer<'static>> {
    let Either::Right(stream) = socket.get_ref() else { return None };
    stream.get_ref().1.peer_certificates()?.first()
}

/// Whether the peer presented a verified certificate with this name.
pub(crate) fn peer_is_named(socket: &Socket, name: &str) -> bool {
    has_name(peer_certificate(socket), name)
}

fn has_name(certificate: Option<&CertificateDer<'_>>, name: &str) -> bool {
    match (certificate.map(ParsedCertificate::try_from), ServerName::try_from(name)) {
        (Some(Ok(leaf)), Ok(name)) => verify_server_name(&leaf, &name).is_ok(),
        _ => false,
    }
}
