//! The interface between a node and its agent's DNS server.

use std::fmt::Debug;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use tarpan_driver_api::Drivers;
use tarpan_link::{AgentDirectory, DirectoryUpdate};
use tarpan_model::id::Namespace;
use tokio::sync::Notify;

use crate::alloc::AllocState;
use crate::allocations::Allocations;

pub trait NameServer: Debug + Send + Sync {
    /// The domain under which a task looks for a name without dots. `None` if it knows no services, and only passes
    /// queries on to the host's servers.
    fn search_domain(&self) -> Option<String>;

    /// Makes sure that it answers at port 53 of a bridge's gateway.
    fn serve_gateway(&self, gateway: IpAddr) -> io::Result<()>;

    /// Called once by each node, so that the server can tell whose task is asking.
    fn admit(&self, tasks: TaskAddresses);

    /// Whether the node is to follow the catalogue for it.
    fn needs_directory(&self) -> bool;

    /// Later queries are answered with this update in effect.
    fn learn(&self, update: DirectoryUpdate);

    /// Notified when a query needs the agents, for the node to ask its server.
    fn agents_wanted(&self) -> &Notify;

    /// `None` if they have not changed.
    fn learn_agents(&self, agents: Option<AgentDirectory>);
}

/// The addresses of a node's tasks.
pub struct TaskAddresses {
    allocations: Weak<Allocations>,
    drivers: Weak<dyn Drivers>,
}

impl TaskAddresses {
    pub(crate) fn new(allocations: &Arc<Allocations>, drivers: &Arc<dyn Drivers>) -> Self {
        Self { allocations: Arc::downgrade(allocations), drivers: Arc::downgrade(drivers) }
    }

    fn states(&self) -> impl Iterator<Item = Arc<AllocState>> {
        let cells = self.allocations.upgrade().into_iter().flat_map(|allocations| allocations.all());
        cells.map(|cell| cell.state()).filter(|state| !state.is_released())
    }

    /// The environment of the bridged allocation or the container that has this address.
    pub fn environment_at(&self, address: IpAddr) -> Option<Namespace> {
        let has_it = |state: &Arc<AllocState>| {
            let mut containers =
                state.progress.tasks.iter().filter_map(|task| task.active_run.as_ref()?.network.as_ref());
            state.progress.address == Some(address) || containers.any(|network| network.ip == address)
        };
        self.states().find(has_it).map(|state| state.assignment.job_key.namespace.clone())
    }

    /// Where they reach the ports that are published on the host's loopback, if they can.
    pub fn host_loopback(&self) -> Option<IpAddr> {
        crate::egress::host_loopback(self.drivers.upgrade()?.firewall())
    }

    /// Whether a task may be running whose address is not known yet.
    pub fn may_grow(&self) -> bool {
        self.states().any(|state| state.progress.tasks.iter().any(|task| task.active_run.is_none() && !task.is_dead()))
    }
}
