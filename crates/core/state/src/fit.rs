//! Whether a reservation fits a node. The planner and the writer both ask here.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use imbl::OrdMap;
use tarpan_model::{
    node::NodeInfo,
    resources::{Amount, Reservation},
};

/// Of a port's label in a [`Shortage`], which evaluations store.
const LONGEST_LABEL: usize = 120;

/// The sum of the reservations of a node's live allocations. Cloning it is cheap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Usage {
    pub amount: Amount,
    pub allocs: u32,
    // Each with its number of holders. While a node sends its inventory, an allocation of the restored state may be a
    // second holder.
    ports: OrdMap<(u16, IpAddr), u16>,
    cores: OrdMap<u16, u16>,
}

impl Usage {
    pub fn add(&mut self, held: &Reservation) {
        self.amount = self.amount + held.amount;
        self.allocs += 1;
        self.count_holders(held, 1);
    }

    pub fn remove(&mut self, held: &Reservation) {
        self.amount = self.amount - held.amount;
        self.allocs = self.allocs.saturating_sub(1);
        self.count_holders(held, -1);
    }

    fn count_holders(&mut self, held: &Reservation, change: i16) {
        fn count<K: Ord + Clone>(holders: &mut OrdMap<K, u16>, key: K, change: i16) {
            let count = holders.get(&key).map_or(0, |count| *count).saturating_add_signed(change);
            crate::table::set(holders, key, (count > 0).then_some(count));
        }
        for port in held.ports.iter().filter(|port| !port.shared) {
            count(&mut self.ports, (port.value, port.host_ip), change);
        }
        for core in &held.cores {
            count(&mut self.cores, core.core, change);
        }
    }

    /// Neither an allocation nor the node's own configuration has the port on this address.
    pub fn port_is_free(&self, node: &NodeInfo, address: IpAddr, port: u16) -> bool {
        let from_port = self.ports.range((port, IpAddr::V4(Ipv4Addr::UNSPECIFIED))..).map(|(held, _)| held);
        !from_port.take_while(|held| held.0 == port).any(|held| overlap(held.1, address))
            && !node.reserved_ports.contains(&port)
            && !node.networks.iter().any(|net| overlap(net.address, address) && net.reserved_ports.contains(&port))
    }

    pub fn core_is_free(&self, core: u16) -> bool {
        !self.cores.contains_key(&core)
    }
}

/// A socket on the unspecified address listens on all others too.
fn overlap(a: IpAddr, b: IpAddr) -> bool {
    a == b || a.is_unspecified() || b.is_unspecified()
}

/// What a node lacks. It prints as the dimensions of Nomad's placement failures.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("cpu")]
    Cpu,
    #[error("memory")]
    Memory,
    #[error("disk")]
    Disk,
    #[error("cores")]
    Cores,
    #[error("network: reserved port collision {label}={port}")]
    Port { label: String, port: u16 },
}

pub fn fit(node: &NodeInfo, usage: &Usage, wanted: &Reservation) -> Result<(), Shortage> {
    let (total, capacity) = (usage.amount + wanted.amount, node.capacity());
    for (at, core) in wanted.cores.iter().enumerate() {
        let twice = wanted.cores[..at].iter().any(|earlier| earlier.core == core.core);
        if twice || !usage.core_is_free(core.core) || !node.cores.contains(&core.core) {
            return Err(Shortage::Cores);
        }
    }
    if total.cpu > capacity.cpu {
        return Err(Shortage::Cpu);
    }
    if total.memory_mb > capacity.memory_mb {
        return Err(Shortage::Memory);
    }
    if total.disk_mb > capacity.disk_mb {
        return Err(Shortage::Disk);
    }
    let mut earlier = BTreeSet::<(u16, IpAddr)>::new();
    for (at, port) in wanted.ports.iter().enumerate().filter(|(_, port)| !port.shared) {
        let from_port = earlier.range((port.value, IpAddr::V4(Ipv4Addr::UNSPECIFIED))..);
        if from_port.take_while(|other| other.0 == port.value).any(|other| overlap(other.1, port.host_ip))
            || !usage.port_is_free(node, port.host_ip, port.value)
        {
            return Err(Shortage::Port { label: port.label.chars().take(LONGEST_LABEL).collect(), port: port.value });
        }
        if at + 1 < wanted.ports.len() {
            earlier.insert((port.value, port.host_ip));
        }
    }
    Ok(())
}
