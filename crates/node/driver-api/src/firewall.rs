//! What a node tells its firewall, and asks of it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use futures_util::future::BoxFuture;

/// Where a bridged task reaches the ports that are published on the host's loopback. No interface has this address.
pub const HOST_LOOPBACK: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 2);

/// Keeps the bridged tasks of different environments apart, and from the ports of the host that are not open to them.
pub trait Firewall: Send + Sync {
    /// False if the agent is not root, or is told to leave the machine's firewall alone. It then closes nothing.
    fn is_on(&self) -> bool;

    /// Whether bridged tasks can use [`HOST_LOOPBACK`].
    fn leads_to_loopback(&self) -> bool;

    /// An error if `address` is a task of another environment. The rules let the host through, so the agent must ask
    /// this before it connects anywhere for a job.
    fn permit(&self, environment: &str, address: IpAddr) -> io::Result<()>;

    /// Whether this is an address and a port of the host that bridged tasks cannot reach.
    fn closes(&self, address: SocketAddr) -> bool;

    /// Replaces the ports that are open under `key`, from the next write of the rules on. True if that is a change.
    fn set_ports(&self, key: &str, ports: Vec<HostPort>) -> bool;

    /// As [`set_ports`](Self::set_ports), but in effect when it returns. It runs nothing while no task is bridged.
    fn publish<'a>(&'a self, key: &'a str, ports: Vec<HostPort>) -> BoxFuture<'a, ()>;

    /// Writes the rules again from time to time, while there are any. Returns at once if the firewall is off.
    /// Cancel-safe.
    fn keep_in_place(&self) -> BoxFuture<'_, ()>;
}

/// A port of the host that bridged tasks may reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    pub number: u16,
    /// Tasks reach it at [`HOST_LOOPBACK`].
    pub is_on_loopback: bool,
    /// A process on the host takes its connections, as opposed to a rule that passes them on.
    pub is_listener: bool,
    /// The bridged task that it is mapped to.
    pub leads_to: Option<SocketAddr>,
}

impl HostPort {
    /// The port of a program that is not a task.
    pub fn listener(number: u16) -> Self {
        Self { number, is_on_loopback: false, is_listener: true, leads_to: None }
    }
}
