//! What a node tells its firewall, and asks of it.

use std::net::{Ipv4Addr, SocketAddr};

/// Where a bridged task reaches the ports that are published on the host's loopback. No interface has this address.
pub const HOST_LOOPBACK: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 2);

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
    /// Of a program that is no task.
    pub fn listener(number: u16) -> Self {
        Self { number, is_on_loopback: false, is_listener: true, leads_to: None }
    }
}
