//! The dialling end.

use std::{io, net::Ipv4Addr, sync::Arc};

use rustls::ClientConfig;
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::TlsConnector;

use crate::{ClientTls, Credentials, ExpectedName, Socket, cluster::Dial};

/// How an agent dials a server: each shows the other a certificate of the cluster's authority.
#[derive(Debug, Clone)]
pub struct Connector(Way);

#[derive(Debug, Clone)]
enum Way {
    Fixed(watch::Sender<Arc<ClientConfig>>),
    Managed(Arc<dyn Dial>),
}

/// What is in the error of a dial that reached the server's port.
#[derive(Debug, thiserror::Error)]
#[error("the TLS handshake failed: {0}")]
pub struct HandshakeError(pub io::Error);

impl Connector {
    /// With a `server_name`, a certificate of the authority that lacks it is not a server's.
    pub fn new(credentials: &Credentials, server_name: Option<&str>) -> Result<Self, rustls::Error> {
        let name = server_name.map_or(Ok(ExpectedName::Any), ExpectedName::exactly)?;
        Self::fixed(ClientTls::with_credentials(credentials).expected_name(name))
    }

    pub(crate) fn fixed(tls: ClientTls) -> Result<Self, rustls::Error> {
        Ok(Self(Way::Fixed(watch::Sender::new(tls.build()?.into()))))
    }

    /// Leaves each dial to `dial`.
    pub fn managed(dial: Arc<dyn Dial>) -> Self {
        Self(Way::Managed(dial))
    }

    /// It and its clones become like `other`.
    pub(crate) fn adopt(&self, other: &Self) {
        if let (Way::Fixed(own), Way::Fixed(other)) = (&self.0, &other.0) {
            own.send_replace(other.borrow().clone());
        }
    }
}

/// Connects to a `host:port`. The caller bounds the time.
pub async fn dial(address: &str, tls: Option<&Connector>) -> io::Result<Socket> {
    let config = match tls {
        Some(Connector(Way::Managed(managed))) => return managed.dial(address).await,
        Some(Connector(Way::Fixed(config))) => Some(config.borrow().clone()),
        None => None,
    };
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let Some(config) = config else { return Ok(crate::plain(stream)) };
    // The verifier has its own idea of the name, and an address keeps any from being sent in the clear.
    let handshake = TlsConnector::from(config).connect(Ipv4Addr::UNSPECIFIED.into(), stream);
    Box::pin(handshake).await.map(crate::secured).map_err(|error| io::Error::new(error.kind(), HandshakeError(error)))
}
