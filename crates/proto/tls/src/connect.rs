//! Dials a server's link port, with or without TLS.

use std::{io, net::Ipv4Addr, sync::Arc};

use rustls::ClientConfig;
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::TlsConnector;

use crate::{ClientTls, Credentials, ExpectedName, Socket, cluster::Dial};

/// How an agent dials a server: each presents a certificate of the cluster's CA.
#[derive(Debug, Clone)]
pub struct Connector(Mode);

#[derive(Debug, Clone)]
enum Mode {
    Fixed(watch::Sender<Arc<ClientConfig>>),
    Managed(Arc<dyn Dial>),
}

/// The inner error of a dial that connected but failed its handshake.
#[derive(Debug, thiserror::Error)]
#[error("the TLS handshake failed: {0}")]
pub struct HandshakeError(pub io::Error);

impl Connector {
    /// With a `server_name`, a certificate of the CA that lacks this name is refused.
    pub fn new(credentials: &Credentials, server_name: Option<&str>) -> Result<Self, rustls::Error> {
        let name = server_name.map_or(Ok(ExpectedName::Any), ExpectedName::exactly)?;
        Self::fixed(ClientTls::with_credentials(credentials).expected_name(name))
    }

    pub(crate) fn fixed(tls: ClientTls) -> Result<Self, rustls::Error> {
        Ok(Self(Mode::Fixed(watch::Sender::new(tls.build()?.into()))))
    }

    /// Leaves each dial to `dial`.
    pub fn managed(dial: Arc<dyn Dial>) -> Self {
        Self(Mode::Managed(dial))
    }

    /// Gives it and its clones the configuration of `other`.
    pub(crate) fn replace_with(&self, other: &Self) {
        if let (Mode::Fixed(own), Mode::Fixed(other)) = (&self.0, &other.0) {
            own.send_replace(other.borrow().clone());
        }
    }
}

/// Connects to a `host:port`. The caller sets the timeout.
pub async fn dial(address: &str, tls: Option<&Connector>) -> io::Result<Socket> {
    let config = match tls {
        Some(Connector(Mode::Managed(managed))) => return managed.dial(address).await,
        Some(Connector(Mode::Fixed(config))) => Some(config.borrow().clone()),
        None => None,
    };
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let Some(config) = config else { return Ok(crate::plain(stream)) };
    // The verifier checks its own expected name. An IP address here keeps any name out of the unencrypted SNI.
    let handshake = TlsConnector::from(config).connect(Ipv4Addr::UNSPECIFIED.into(), stream);
    Box::pin(handshake).await.map(crate::secured).map_err(|error| io::Error::new(error.kind(), HandshakeError(error)))
}
