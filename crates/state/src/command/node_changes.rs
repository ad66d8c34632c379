//! What follows when a node describes itself differently: its events, and the addresses of its ports.

use tarpan_model::{
    alloc::Allocation,
    node::{HostNetwork, Node, NodeInfo, Subsystem},
};

use crate::Txn;

impl Txn<'_> {
    pub(super) fn follow_info(&mut self, node: &mut Node, before: &NodeInfo) {
        for (subsystem, message) in news(before, &node.info) {
            self.add_event(node, subsystem, &message);
        }
        let unfinished = self.allocs_on(node.id()).filter(|alloc| !alloc.status().is_terminal());
        let moved: Vec<_> = unfinished.filter_map(|alloc| readdressed(alloc, &node.info)).collect();
        moved.into_iter().for_each(|alloc| self.put_alloc(alloc));
    }
}

fn news(before: &NodeInfo, now: &NodeInfo) -> Vec<(Subsystem, String)> {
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
        let old = before.network(name).filter(|old| old.address != *address)?.address;
        Some(format!("Address of host network {name:?} changed from {old} to {address}"))
    });
    let others = fitness.into_iter().chain(addresses).map(|message| (Subsystem::Cluster, message));
    drivers.map(|message| (Subsystem::Driver, message)).chain(others).collect()
}

/// The allocation with each port on the present address of its host network, or `None` if they all are.
fn readdressed(alloc: &Allocation, node: &NodeInfo) -> Option<Allocation> {
    let mut moved = None;
    for wanted in alloc.task_group()?.network()?.ports() {
        let name = if wanted.host_network.is_empty() { HostNetwork::DEFAULT } else { &wanted.host_network };
        let property = name.strip_prefix("${").and_then(|name| name.strip_suffix('}'));
        let name = property.map_or(Some(name.into()), |property| node.property(property));
        let Some(network) = name.and_then(|name| node.network(&name)) else { continue };
        let mut held = alloc.reservation.ports.iter();
        if let Some(at) = held.position(|port| port.label == wanted.label.as_str() && port.host_ip != network.address) {
            moved.get_or_insert_with(|| alloc.clone()).reservation.ports[at].host_ip = network.address;
        }
    }
    moved
}
