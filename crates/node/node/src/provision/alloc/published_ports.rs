//! The allocation's ports in the node's firewall. A task's provision opens them, and this closes them.

use std::net::{Ipv4Addr, SocketAddr};

use tarpan_driver_api::{Firewall, HostPort};
use tarpan_model::job::NetworkMode;
use tarpan_model::resources::ReservedPort;

use super::AllocProvision;
use crate::alloc::AllocState;
use crate::egress::is_bridged;
use crate::provision::{AllocCx, Failure};

#[derive(Default)]
pub(super) struct PublishedPorts;

impl AllocProvision for PublishedPorts {
    async fn release(&self, cx: &AllocCx) -> Result<(), Failure> {
        cx.drivers.firewall().publish(&cx.cell.id.to_string(), Vec::new()).await;
        Ok(())
    }
}

/// A port opens the host's listener of that number only if a task could be that listener. Otherwise a bridged job could
/// ask for the number of any program on the host. The driver opens the ports of containers on the default bridge.
pub(in crate::provision) fn host_ports(state: &AllocState) -> Vec<HostPort> {
    let (group, reserved) = (state.assignment.group(), &state.assignment.reservation.ports);
    let own_address = match group.network().filter(|_| !reserved.is_empty()).map(|network| network.mode) {
        Some(NetworkMode::Bridge) if state.progress.address.is_some() => state.progress.address,
        Some(NetworkMode::Host) if group.tasks.iter().any(|task| !is_bridged(group, task)) => None,
        _ => return Vec::new(),
    };
    let port = |port: &ReservedPort| HostPort {
        number: port.value,
        is_on_loopback: port.host_ip == Ipv4Addr::LOCALHOST,
        is_listener: own_address.is_none(),
        leads_to: own_address.map(|address| SocketAddr::new(address, port.to.unwrap_or(port.value))),
    };
    reserved.iter().map(port).collect()
}

/// Call before any allocation is resumed, so that a new agent's first firewall table closes no port that was open.
pub(crate) fn restore(firewall: &dyn Firewall, state: &AllocState) {
    if !state.is_released() {
        firewall.set_ports(&state.assignment.id.to_string(), host_ports(state));
    }
}
