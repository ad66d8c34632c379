//! What follows when a node describes itself differently: its events, and the addresses of its ports.

use std::{collections::BTreeSet, net::IpAddr};

use tarpan_model::{
    alloc::Allocation,
    node::{HostNetwork, Node, NodeInfo, Subsystem},
};

use crate::Txn;

impl Txn<'_> {
    pub(super) fn follow_info(&mut self, node: &mut Node, before: &NodeInfo) {
        for (subsystem, message) in node_events(before, &node.info) {
            self.add_event(node, subsystem, &message);
        }
        let unfinished = || self.allocs_on(node.id()).filter(|alloc| !alloc.status().is_terminal());
        let ports = unfinished().flat_map(|alloc| &alloc.reservation.ports).filter(|port| !port.shared);
        let mut held = ports.map(|port| (port.host_ip, port.value)).collect();
        let moved: Vec<_> =
            unfinished().filter_map(|alloc| readdressed(alloc, before, &node.info, &mut held)).collect();
        moved.into_iter().for_each(|alloc| self.put_alloc(alloc));
    }
}

fn node_events(before: &NodeInfo, now: &NodeInfo) -> Vec<(Subsystem, String)> {
    let drivers = now.drivers.iter().filter_map(|(kind, driver)| {
        let was = before.drivers.get(kind)?;
        match (was.healthy, driver.healthy) {
            (true, false) => Some(format!("Driver {kind} is unhealthy: {}", driver.description)),
            (false, true) => Some(format!("Driver {kind} is healthy")),
            (true, true) | (false, false) => None,
        }
    });
    let fitness = match (&before.unfit, &now.unfit) {
        (None, Some(why)) => Some(format!("Node takes no new work: {why}")),
        (Some(_), None) => Some("Node takes new work again".to_owned()),
        (None, None) | (Some(_), Some(_)) => None,
    };
    let addresses = now.networks.iter().filter_map(|HostNetwork { name, address, .. }| {
        let is_first = now.network(name)?.address == *address;
        let old = before.network(name).filter(|old| is_first && old.address != *address)?.address;
        Some(format!("Address of host network {name:?} changed from {old} to {address}"))
    });
    let others = fitness.into_iter().chain(addresses).map(|message| (Subsystem::Cluster, message));
    drivers.map(|message| (Subsystem::Driver, message)).chain(others).collect()
}

/// A port stays on an address that the machine still has, unless that was a fallback and there is a better one.
fn must_move(port: IpAddr, network: &HostNetwork, before: &NodeInfo, node: &NodeInfo) -> bool {
    let was_fallback = before.network(&network.name).is_some_and(|old| old.is_fallback && old.address == port);
    let has_better_address = was_fallback && (!network.is_fallback || port.is_loopback());
    port != network.address && (has_better_address || !node.addresses.contains(&port))
}

/// The allocation with the ports that must move on a present address of their host network, or `None` if none moves. A
/// port stays where it is if others hold its number on every address.
fn readdressed(
    alloc: &Allocation,
    before: &NodeInfo,
    node: &NodeInfo,
    held: &mut BTreeSet<(IpAddr, u16)>,
) -> Option<Allocation> {
    let (mut moved, network) = (None, alloc.task_group()?.network()?);
    for wanted in network.ports() {
        let offered = || node.networks_for(wanted, network.mode);
        let mut ports = alloc.reservation.ports.iter().enumerate();
        let Some((at, port)) = ports.find(|(_, port)| port.label == wanted.label.as_str()) else { continue };
        if !offered().all(|network| must_move(port.host_ip, network, before, node)) {
            continue;
        }
        if let Some(free) = offered().find(|network| port.shared || held.insert((network.address, port.value))) {
            moved.get_or_insert_with(|| alloc.clone()).reservation.ports[at].host_ip = free.address;
        }
    }
    moved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_leaves_only_an_address_that_is_gone_or_was_a_fallback() {
        let (real, other, bridge, loopback) = ("10.0.0.1", "10.0.0.2", "172.17.0.1", "127.0.0.1");
        let moves = |port: &str, before: &str, now: &str, machine: &[&str]| {
            let [before, now] = [before, now].map(|address| NodeInfo {
                networks: vec![HostNetwork {
                    name: HostNetwork::DEFAULT.into(),
                    device: String::new(),
                    address: address.parse().unwrap(),
                    reserved_ports: Vec::new(),
                    is_fallback: [bridge, loopback].contains(&address),
                }],
                addresses: machine.iter().map(|address| address.parse().unwrap()).collect(),
                ..NodeInfo::default()
            });
            must_move(port.parse().unwrap(), &now.networks[0], &before, &now)
        };
        let all = [real, other, bridge, loopback];
        assert!(
            !moves(real, real, bridge, &all) && !moves(real, real, other, &all) && !moves(real, bridge, other, &all)
        );
        assert!(moves(real, real, other, &[other]) && moves(real, real, bridge, &[bridge]));
        assert!(moves(bridge, bridge, real, &all) && moves(loopback, loopback, bridge, &all));
    }
}
