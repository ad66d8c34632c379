//! Answers DNS queries from the catalogue.
//!
//! Invariant: only healthy instances are ever named, and other names are forwarded only for this agent's tasks or, from
//! private addresses, to configured recursors. Knows nothing of how tasks are run.

mod agents;
mod answer;
mod directory;
mod forward;
mod instances;
mod listen;
mod name;
mod responder;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_kit::supervisor::ShutdownError;
use tarpan_kit::{CancellationToken, Supervisor};
use tarpan_link::{AgentDirectory, DirectoryUpdate};
use tarpan_model::id::Namespace;
use tokio::sync::Notify;

pub use self::directory::CatalogueSource;
use self::responder::{ListenerKind, Responder};

/// The only port that a `resolv.conf` can name.
pub const STANDARD_PORT: u16 = 53;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DnsSettings {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    /// The port is the default, not configured, so a failure to bind it is only a warning.
    pub port_is_optional: bool,
    /// In lower case, with no dot at either end.
    pub domain: String,
    pub recursors: Vec<SocketAddr>,
    /// With access control on, the environments visible to a client that is not one of the agent's tasks. `*` matches
    /// any text.
    pub public_environments: Vec<String>,
}

/// The tasks of one of the agent's nodes.
pub trait LocalTasks: Send + Sync {
    fn environment_at(&self, address: IpAddr) -> Option<Namespace>;

    /// Whether a task may be running whose address is not known yet.
    fn has_pending_address(&self) -> bool;

    /// Where they reach the ports that are published on the host's loopback, if they can.
    fn host_loopback(&self) -> Option<IpAddr> {
        None
    }
}

/// What the DNS server knows of the agent that it is part of.
pub struct DnsHost {
    pub datacenter: String,
    /// Gives the servers that the machine's own queries go to.
    pub servers: Box<dyn Fn() -> Vec<SocketAddr> + Send + Sync>,
}

/// One agent's DNS server. It has no listeners until they are added.
pub struct DnsServer {
    responder: Arc<Responder>,
    listeners: Supervisor<String>,
    bound: Mutex<HashSet<SocketAddr>>,
    /// The gateways whose failure has been logged.
    warned_gateways: Mutex<HashSet<IpAddr>>,
}

impl DnsServer {
    pub fn new(settings: &DnsSettings, source: CatalogueSource, host: DnsHost) -> Self {
        Self::with(Responder::new(settings, source, host))
    }

    /// For an agent that answers no queries itself. At a gateway it passes those of tasks on to the host's servers.
    pub fn forwarder(host: DnsHost) -> Self {
        let settings = DnsSettings {
            addresses: Vec::new(),
            port: STANDARD_PORT,
            port_is_optional: true,
            domain: String::new(),
            recursors: Vec::new(),
            public_environments: Vec::new(),
        };
        let mut responder = Responder::new(&settings, CatalogueSource::Link, host);
        responder.only_forwards = true;
        Self::with(responder)
    }

    fn with(responder: Responder) -> Self {
        Self {
            responder: Arc::new(responder),
            listeners: Supervisor::new("dns"),
            bound: Mutex::default(),
            warned_gateways: Mutex::default(),
        }
    }

    /// Answers anyone at `address`, over UDP and TCP, and returns the bound address.
    pub fn listen(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        self.open(address, ListenerKind::Public)
    }

    /// Answers this agent's tasks, and nobody else, at port 53 of their gateway. It can be called again after a
    /// failure.
    pub fn serve_gateway(&self, gateway: IpAddr) -> io::Result<()> {
        let address = SocketAddr::new(gateway, STANDARD_PORT);
        let Err(error) = self.open(address, ListenerKind::Gateway) else { return Ok(()) };
        let hint = match error.kind() {
            io::ErrorKind::AddrInUse => "; another agent or DNS server on this machine has that port",
            io::ErrorKind::PermissionDenied => "; that takes root or CAP_NET_BIND_SERVICE",
            _ => "",
        };
        let error = io::Error::new(error.kind(), format!("the agent cannot listen on {address}: {error}{hint}"));
        if self.warned_gateways.lock().insert(gateway) {
            tracing::warn!(%error, "tasks on this bridge keep the host's resolvers, and cannot look up services");
        }
        Err(error)
    }

    fn open(&self, address: SocketAddr, listener_kind: ListenerKind) -> io::Result<SocketAddr> {
        let mut bound = self.bound.lock();
        if bound.contains(&address) {
            return Ok(address);
        }
        let address = listen::start(&self.listeners, address, listener_kind, &self.responder)?;
        bound.insert(address);
        Ok(address)
    }

    pub fn add_tasks(&self, tasks: impl LocalTasks + 'static) {
        self.responder.nodes.write().push(Box::new(tasks));
    }

    /// Whether it must be given [updates](Self::apply_update).
    pub fn needs_directory(&self) -> bool {
        !self.responder.only_forwards && self.responder.directory.lock().needs_updates()
    }

    pub fn apply_update(&self, update: DirectoryUpdate) {
        self.responder.directory.lock().apply_update(update);
    }

    /// Notified when it needs an answer to [`tarpan_link::Up::ListAgents`].
    pub fn agents_wanted(&self) -> &Notify {
        &self.responder.agents.wanted
    }

    pub fn learn_agents(&self, agents: Option<AgentDirectory>) {
        self.responder.agents.learn(agents);
    }

    /// The search domain for a task's `resolv.conf`. `None` if it only forwards.
    pub fn search_domain(&self) -> Option<String> {
        (!self.responder.only_forwards).then(|| format!("service.{}", self.responder.domain))
    }

    /// Stops listening once it is cancelled.
    pub async fn run(&self, cancel: CancellationToken) -> Result<(), ShutdownError> {
        self.listeners.run(cancel).await
    }
}

impl std::fmt::Debug for DnsServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DnsServer").field("bound", &*self.bound.lock()).finish_non_exhaustive()
    }
}
