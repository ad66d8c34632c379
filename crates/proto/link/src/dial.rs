//! The ways in which a node reaches a server.

use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_tls::Connector;
use tokio::sync::mpsc;

use crate::{LinkError, Transport};

/// What an in-process connection buffers in each direction.
const PIPE_BYTES: usize = 256 * 1024;

/// One way to reach one server.
#[derive(Debug, Clone)]
pub enum Dialer {
    /// A `host:port`, looked up at each dial.
    Tcp(String),
    /// The same, with mutual TLS.
    Tls(String, Connector),
    /// The server of the same agent, and how to dial another that it names.
    InProcess(mpsc::Sender<Transport>, Option<Connector>),
}

impl Dialer {
    pub fn remote(address: String, tls: Option<Connector>) -> Self {
        match tls {
            Some(tls) => Self::Tls(address, tls),
            None => Self::Tcp(address),
        }
    }

    /// The way to the leader that this server has named.
    pub fn elsewhere(&self, address: String) -> Self {
        match self {
            Self::Tcp(_) => Self::Tcp(address),
            Self::Tls(_, tls) => Self::Tls(address, tls.clone()),
            Self::InProcess(_, tls) => Self::remote(address, tls.clone()),
        }
    }

    pub async fn dial(&self) -> Result<Transport, LinkError> {
        match self {
            Self::Tcp(address) => Ok(Transport::new(tarpan_tls::dial(address, None).await?)),
            Self::Tls(address, tls) => Ok(Transport::new(tarpan_tls::dial(address, Some(tls)).await?)),
            Self::InProcess(server, _) => {
                let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
                server.send(Transport::new(theirs)).await.map_err(|_| LinkError::Closed)?;
                Ok(Transport::new(ours))
            }
        }
    }
}

impl std::fmt::Display for Dialer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Tcp(address) | Self::Tls(address, _) => address,
            Self::InProcess(..) => "this agent's own server",
        })
    }
}

/// The link addresses of a client agent's servers, which an operator can replace while it runs. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct ServerList(Arc<Mutex<Vec<String>>>);

impl ServerList {
    pub fn new(addresses: Vec<String>) -> Self {
        Self(Arc::new(Mutex::new(addresses)))
    }

    pub fn addresses(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub fn replace(&self, addresses: Vec<String>) {
        *self.0.lock() = addresses;
    }
}

/// All the ways in which a node reaches its servers.
#[derive(Debug, Clone)]
pub enum Dialers {
    Own(Dialer),
    Listed(ServerList, Option<Connector>),
}

impl Dialers {
    pub fn current(&self) -> Vec<Dialer> {
        match self {
            Self::Own(dialer) => vec![dialer.clone()],
            Self::Listed(list, tls) => list.addresses().into_iter().map(|it| Dialer::remote(it, tls.clone())).collect(),
        }
    }
}

/// The server's end of [`Dialer::InProcess`].
pub type InProcess = mpsc::Receiver<Transport>;

pub fn in_process(tls: Option<Connector>) -> (Dialer, InProcess) {
    let (sender, receiver) = mpsc::channel(1);
    (Dialer::InProcess(sender, tls), receiver)
}
