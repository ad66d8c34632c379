//! The addresses that the agent may connect to on an allocation's behalf, as for its checks and artifacts.
//!
//! Invariant: the firewall does not filter the host, so the agent itself refuses the addresses that the allocation's
//! tasks cannot reach.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tarpan_driver_api::{Drivers, Firewall, HOST_LOOPBACK};
use tarpan_model::id::Namespace;
use tarpan_model::job::{NetworkMode, Task, TaskGroup};

use crate::alloc::AllocState;

/// The default permits every address.
#[derive(Clone, Default)]
pub(crate) struct EgressPolicy {
    /// `None` while the firewall is off.
    drivers: Option<Arc<dyn Drivers>>,
    environment: Namespace,
    /// All its tasks are in networks that the firewall filters.
    is_isolated: bool,
    /// The ports that the engine has published for its running containers, even those that the firewall does not know.
    own: Vec<SocketAddr>,
}

impl EgressPolicy {
    pub fn of(drivers: &Arc<dyn Drivers>, state: &AllocState) -> Self {
        if drivers.firewall().is_on() {
            Self { drivers: Some(drivers.clone()), ..Self::without_firewall(state) }
        } else {
            Self::default()
        }
    }

    fn without_firewall(state: &AllocState) -> Self {
        let (mut own, mut is_isolated) = (Vec::new(), true);
        let has_own_network = state.assignment.own_network().is_some();
        for (task, record) in state.tasks() {
            let Some(container) = task.container_network() else {
                is_isolated &= has_own_network;
                continue;
            };
            let mode = container.mode.as_deref();
            is_isolated &= container.names_default_bridge() || matches!(mode, None | Some("none"));
            if record.is_running() && mode.map_or(!has_own_network, |mode| mode != "none") {
                let ports = state.assignment.reservation.ports.iter();
                let served = ports.filter(|port| container.port_labels().any(|label| port.label == label));
                own.extend(served.map(|port| SocketAddr::new(port.host_ip, port.value)));
            }
        }
        Self { drivers: None, environment: state.assignment.job.namespace.clone(), is_isolated, own }
    }

    pub fn permit(&self, address: SocketAddr) -> io::Result<()> {
        let Some(firewall) = self.drivers.as_ref().map(|drivers| drivers.firewall()) else { return Ok(()) };
        firewall.permit(&self.environment, address.ip())?;
        if self.is_isolated && !self.own.contains(&address) && firewall.closes(address) {
            let why = format!(
                "{address} is a port of the node that no job publishes; see `client.bridge_network_allowed_host_ports`"
            );
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        Ok(())
    }

    /// A name that does not resolve here may do so at a proxy.
    pub async fn permit_url(&self, url: &reqwest::Url) -> io::Result<()> {
        let Some((host, port)) = url.host_str().zip(url.port_or_known_default()).filter(|_| self.drivers.is_some())
        else {
            return Ok(());
        };
        let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
        found.into_iter().flatten().try_for_each(|address| self.permit(address))
    }
}

/// Whether a task is on the allocation's bridge or on the container engine's default one.
pub(crate) fn is_bridged(group: &TaskGroup, task: &Task) -> bool {
    let of_group = group.network().map_or(NetworkMode::Host, |network| network.mode);
    match task.container_network() {
        Some(container) if container.mode.is_some() => container.names_default_bridge(),
        Some(_) => of_group != NetworkMode::None,
        None => of_group == NetworkMode::Bridge,
    }
}

/// The address at which bridged tasks reach ports published on the host's 127.0.0.1, since their own 127.0.0.1 is
/// another.
pub(crate) fn host_loopback(firewall: &dyn Firewall) -> Option<IpAddr> {
    firewall.leads_to_loopback().then_some(HOST_LOOPBACK.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tarpan_model::resources::ReservedPort;
    use tarpan_model::time::Timestamp;

    use super::*;
    use crate::alloc::fixture;

    #[test]
    fn a_port_is_the_allocations_own_while_the_container_that_publishes_it_runs() {
        // Not in the order of their names, by which the node numbers them.
        let mut alloc = fixture::alloc(json!({"Tasks": [
            {"Name": "web", "Driver": "docker", "Config": {"image": "web", "ports": ["http"]}},
            {"Name": "init", "Driver": "docker", "Config": {"image": "init"}},
        ]}));
        let host_ip = IpAddr::from([10, 0, 0, 1]);
        let port = ReservedPort { label: "http".into(), value: 20_001, to: None, host_ip, shared: false };
        alloc.reservation.ports.push(port);
        let mut state = fixture::state_of(alloc);
        fixture::start(&mut state, "init", Timestamp(0));
        assert_eq!(EgressPolicy::without_firewall(&state).own, []);
        fixture::finish(&mut state, "init", false);
        fixture::start(&mut state, "web", Timestamp(0));
        assert_eq!(EgressPolicy::without_firewall(&state).own, [SocketAddr::new(host_ip, 20_001)]);
    }
}
