//! Where the agent may connect for an allocation, as for its checks and artifacts.
//!
//! Invariant: the firewall lets the host through, so the agent keeps itself from what the allocation's tasks cannot reach.

use std::io;
use std::net::SocketAddr;

use tarpan_drivers::{Firewall, NftFirewall};
use tarpan_model::driver::DriverConfig;
use tarpan_model::id::Namespace;
use tarpan_model::job::{NetworkMode, Task};

use crate::NodeConfig;
use crate::alloc::AllocState;

/// The default one reaches everything.
#[derive(Clone, Default)]
pub(crate) struct Reach {
    firewall: NftFirewall,
    environment: Namespace,
    /// None of its tasks is in a network that the firewall leaves alone.
    is_isolated: bool,
    /// What the engine has published for its running containers, also where the firewall does not know of them.
    own: Vec<SocketAddr>,
}

impl Reach {
    pub fn of(config: &NodeConfig, state: &AllocState) -> Self {
        let firewall = tarpan_drivers::firewall_of_agent(&config.alloc_dir).clone();
        if !firewall.is_on() {
            return Self::default();
        }
        let (group, mut own, mut is_isolated) = (state.plan.group(), Vec::new(), true);
        let has_own_network = group.network().is_some_and(|network| network.mode != NetworkMode::Host);
        for (number, task) in group.tasks.iter().enumerate() {
            let Some(docker) = docker(task) else {
                is_isolated &= has_own_network;
                continue;
            };
            let mode = docker.network_mode.as_deref();
            is_isolated &= matches!(mode, None | Some("default" | "bridge" | "none"));
            if state.task(number).is_running() && mode.map_or(!has_own_network, |mode| mode != "none") {
                let is_served = |label: &str| docker.ports.iter().chain(docker.port_map.keys()).any(|it| it == label);
                let served = state.plan.reservation.ports.iter().filter(|port| is_served(&port.label));
                own.extend(served.map(|port| SocketAddr::new(port.host_ip, port.value)));
            }
        }
        Self { firewall, environment: state.plan.job.namespace.clone(), is_isolated, own }
    }

    pub fn permit(&self, address: SocketAddr) -> io::Result<()> {
        self.firewall.permit(&self.environment, address.ip())?;
        if self.is_isolated && !self.own.contains(&address) && self.firewall.closes(address) {
            let why = format!(
                "{address} is a port of the node that no job publishes; see `client.bridge_network_allowed_host_ports`"
            );
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        Ok(())
    }

    /// A name that does not resolve here may do so at a proxy.
    pub async fn permit_url(&self, url: &reqwest::Url) -> io::Result<()> {
        let Some((host, port)) = url.host_str().zip(url.port_or_known_default()).filter(|_| self.firewall.is_on())
        else {
            return Ok(());
        };
        let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
        found.into_iter().flatten().try_for_each(|address| self.permit(address))
    }
}

fn docker(task: &Task) -> Option<Box<tarpan_model::driver::DockerConfig>> {
    match DriverConfig::check(task.driver, &task.config) {
        Ok(DriverConfig::Docker(docker)) => Some(docker),
        _ => None,
    }
}
