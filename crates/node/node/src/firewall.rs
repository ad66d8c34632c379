//! Tells the firewall which ports an allocation publishes, and a bridged task where it reaches those on loopback.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tarpan_drivers::{HOST_LOOPBACK, HostPort, TaskId};
use tarpan_model::driver::DriverConfig;
use tarpan_model::job::{NetworkMode, Task, TaskGroup};
use tarpan_model::resources::ReservedPort;

use crate::agent::Node;
use crate::alloc::AllocState;

/// Whether it is on the allocation's bridge or on the container engine's default one.
fn is_bridged(group: &TaskGroup, task: &Task) -> bool {
    let of_group = group.network().map_or(NetworkMode::Host, |network| network.mode);
    match DriverConfig::check(task.driver, &task.config) {
        Ok(DriverConfig::Docker(docker)) => match docker.network_mode.as_deref() {
            None => of_group != NetworkMode::None,
            Some(mode) => matches!(mode, "default" | "bridge"),
        },
        _ => of_group == NetworkMode::Bridge,
    }
}

/// A port opens the host's listener of that number only if a task could be that listener. Otherwise a bridged job could
/// ask for the number of any program on the host. The driver opens the ports of containers on the default bridge.
fn ports(state: &AllocState) -> Vec<HostPort> {
    let (group, reserved) = (state.plan.group(), &state.plan.reservation.ports);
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

/// Before any allocation is resumed, so that the first table of a new agent closes nothing that was open.
pub(crate) fn recall(node: &Node, state: &AllocState) {
    if !state.is_released() {
        node.drivers.firewall().set_ports(&state.plan.id.to_string(), ports(state));
    }
}

pub(crate) async fn publish(node: &Node, state: &AllocState) {
    node.drivers.firewall().publish(&state.plan.id.to_string(), ports(state)).await;
}

pub(crate) async fn withdraw(node: &Node, state: &AllocState) {
    node.drivers.firewall().publish(&state.plan.id.to_string(), Vec::new()).await;
}

/// For a task that an earlier agent started. It runs on whatever comes of this.
pub(crate) async fn adopt(node: &Node, state: &AllocState, number: usize) {
    let (alloc, environment) = (state.plan.id.to_string(), &state.plan.job.namespace);
    let id = TaskId::new(&alloc, &state.plan.task(number).name, state.task(number).run);
    let isolate = async {
        node.drivers.networks().isolate(&alloc, environment).await?;
        node.drivers.get(state.plan.task(number).driver).isolate(&id, environment).await
    };
    if let Err(error) = isolate.await {
        tracing::warn!(task = %id, %error, "cannot isolate a task that an earlier agent started");
    }
}

/// Where the node's bridged tasks reach what is published on 127.0.0.1, which to them is themselves.
pub(crate) fn host_loopback(node: &Node) -> Option<IpAddr> {
    node.drivers.firewall().leads_to_loopback().then_some(HOST_LOOPBACK.into())
}

/// The same for one task. `None` if it is not bridged.
pub(crate) fn host_loopback_for(node: &Node, group: &TaskGroup, task: &Task) -> Option<IpAddr> {
    host_loopback(node).filter(|_| is_bridged(group, task))
}

/// Opens the agent's API, which asks for a token, and the ports that the operator allows.
pub(crate) fn open_own_ports(node: &Node) {
    let config = node.config();
    let api = config.http_addr.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    let ports = config.bridge.allowed_host_ports.iter().copied().chain(api);
    node.drivers.firewall().set_ports("agent", ports.map(HostPort::listener).collect());
}
