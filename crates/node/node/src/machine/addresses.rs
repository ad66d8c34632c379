//! Keeps the addresses of the node's host networks up to date while the agent runs.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tarpan_files::run_blocking;
use tarpan_model::node::HostNetwork;

use super::Machine;
use crate::allocations::Allocations;
use crate::provision::alloc::node_address;
use crate::uplink::Uplink;

const INTERVAL: Duration = Duration::from_secs(5);
pub(super) const ATTRIBUTE: &str = "unique.network.ip-address";

pub trait AddressFinder: Debug + Send + Sync {
    /// The same networks, each with another address if the machine has lost the one that it had, or has a better one
    /// than a fallback, and with the further addresses that fit it now. May block.
    fn follow(&self, networks: &[HostNetwork]) -> Vec<HostNetwork>;

    /// The machine's addresses, except link-local ones. May block.
    fn addresses(&self) -> Vec<IpAddr>;
}

pub(crate) async fn follow_addresses(machine: &Machine, allocations: &Allocations, uplink: &Uplink) {
    let fixed = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let may_change =
        machine.config.networks.iter().any(|network| network.is_fallback || !fixed.contains(&network.address));
    let Some(finder) = machine.config.address_finder.as_ref().filter(|_| may_change) else { return };
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (finder, before) = (finder.clone(), machine.info());
        let known = before.networks.clone();
        let found = run_blocking(move || (finder.follow(&known), finder.addresses()));
        let Ok((networks, present)) = found.await else { continue };
        let is_kept =
            |was: &HostNetwork| networks.iter().any(|now| (&now.name, now.address) == (&was.name, was.address));
        if before.networks.iter().all(is_kept) {
            // New addresses come with every Docker network, and are of no use to the servers unless they are offered.
            let is_offered = |address: &IpAddr| networks.iter().any(|network| network.address == *address);
            let present = present.into_iter().filter(|it| before.addresses.contains(it) || is_offered(it)).collect();
            machine.change_info(|info| {
                (info.networks, info.addresses) = (networks, present);
            });
            continue;
        }
        let addresses: Vec<_> =
            networks.iter().map(|network| format!("{} {}", network.name, network.address)).collect();
        tracing::warn!(now = addresses.join(", "), "the address of a host network has changed");
        machine.change_info(|info| {
            (info.networks, info.addresses) = (networks, present);
            let default = info.network(HostNetwork::DEFAULT).map(|network| network.address.to_string());
            info.attributes.extend(default.map(|address| (ATTRIBUTE.to_owned(), address)));
        });
        for cell in allocations.all() {
            cell.update(|state| node_address::refresh_services(machine, state));
        }
        // A connection from the old address is dead, and noticing that would take as long as the servers' heartbeat
        // timeout.
        uplink.redial();
    }
}
