//! Turns what a group asks for into a reservation on one node: which cores, which addresses, which ports.
//!
//! Invariant: whatever it returns has passed the same [`fit`] that the writer will apply.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use tarpan_model::{
    id::Text,
    job::{NetworkMode, Port, TaskGroup},
    node::NodeInfo,
    resources::{Amount, Reservation, ReservedCore, ReservedPort},
};
use tarpan_state::{Shortage, Usage, fit};

use crate::{meter::Meter, requirements::Requirements};

/// The search for each of a group's ports beyond these goes on where the last ended, so all take one lap of the range.
const SCATTERED_PORTS: usize = 16;

/// What a node lacks. It prints as Nomad's tools expect.
#[derive(Debug)]
pub(super) enum Exhaustion {
    Room(Shortage),
    DynamicPort,
}

impl fmt::Display for Exhaustion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Room(shortage) => shortage.fmt(f),
            Self::DynamicPort => f.write_str("network: dynamic port selection failed"),
        }
    }
}

#[derive(Debug)]
pub(super) struct ResourceRequest<'a> {
    group: &'a TaskGroup,
    /// Apart from whole cores.
    pub amount: Amount,
    cores: u64,
    ports: Vec<(&'a Port, Text)>,
    pub meter: &'a Meter<'a>,
    /// What a try on one node costs, apart from the search for ports.
    steps: usize,
}

impl<'a> ResourceRequest<'a> {
    pub fn new(requirements: &Requirements<'a>) -> Self {
        let port_steps = requirements.ports().map(|port| 6 + port.host_network.len() / 64).sum::<usize>();
        Self {
            meter: requirements.meter,
            steps: 2 + port_steps,
            group: requirements.group,
            amount: Amount::of_group(requirements.group, 0),
            cores: requirements.group.tasks.iter().map(|task| u64::from(task.resources.cores)).sum(),
            ports: requirements.ports().map(|port| (port, port.label.as_str().into())).collect(),
        }
    }

    pub fn amount_on(&self, node: &NodeInfo) -> Amount {
        self.amount + Amount { cpu: self.cores.saturating_mul(node.core_mhz), ..Amount::default() }
    }

    /// The search for each dynamic port starts where `start` says. That changes which port it is, never whether there
    /// is one.
    pub fn reserve(
        &self,
        node: &NodeInfo,
        usage: &Usage,
        mut start: impl FnMut() -> u32,
    ) -> Result<Reservation, Exhaustion> {
        let cores = (self.cores as usize).min(node.cores.len());
        let core_steps = if cores > 0 { self.group.tasks.len() + node.cores.len() * (1 + cores / 64) } else { 0 };
        if !self.meter.spend(self.steps + core_steps) {
            return Err(Exhaustion::DynamicPort);
        }
        let mut reservation = Reservation { amount: self.amount_on(node), ..Reservation::default() };
        let mut free_cores = node.cores.iter().filter(|core| usage.core_is_free(**core));
        for task in self.group.tasks.iter().filter(|_| self.cores > 0) {
            for _ in 0..task.resources.cores {
                let core = *free_cores.next().ok_or(Exhaustion::Room(Shortage::Cores))?;
                reservation.cores.push(ReservedCore { task: task.name.clone(), core });
            }
        }
        reservation.ports.reserve_exact(self.ports.len());
        let (mut taken, mut last) = (BTreeSet::new(), None);
        let mode = self.group.network().map_or(NetworkMode::Host, |network| network.mode);
        for (at, (port, label)) in self.ports.iter().enumerate() {
            let mut addresses = node.networks_for(port, mode).map(|network| network.address).peekable();
            let first = *addresses.peek().ok_or(Exhaustion::DynamicPort)?;
            let shared = port.ignore_collision && port.value > 0;
            let (host_ip, value) = match port.value {
                0 => {
                    let from = last.filter(|_| at >= SCATTERED_PORTS).unwrap_or_else(&mut start);
                    let found = addresses.find_map(|ip| Some((ip, self.free_port(node, usage, ip, &taken, from)?)));
                    let (host_ip, value) = found.ok_or(Exhaustion::DynamicPort)?;
                    last = Some(u32::from(value - node.min_dynamic_port.max(1)) + 1);
                    (host_ip, value)
                }
                fixed if shared || node.networks.len() == 1 => (first, fixed),
                fixed => {
                    let is_free = |ip: &IpAddr| {
                        let is_ours = |held: &ReservedPort| !held.shared && (held.host_ip, held.value) == (*ip, fixed);
                        let is_held = taken.contains(&fixed) && reservation.ports.iter().any(is_ours);
                        !is_held && usage.port_is_free(node, *ip, fixed)
                    };
                    // With none free, `fit` names the collision.
                    let mut tried =
                        addresses.take_while(|ip| *ip == first || self.meter.spend(2 + node.networks.len()));
                    (tried.find(is_free).unwrap_or(first), fixed)
                }
            };
            if at + 1 < self.ports.len() {
                taken.insert(value);
            }
            let to = u16::try_from(port.to).ok().filter(|to| *to > 0);
            reservation.ports.push(ReservedPort { label: label.clone(), host_ip, value, to, shared });
        }
        fit(node, usage, &reservation).map_err(Exhaustion::Room)?;
        Ok(reservation)
    }

    pub fn fits(&self, node: &NodeInfo, usage: &Usage) -> Result<(), Exhaustion> {
        // Starting somewhere else each time avoids walking again and again over the same run of taken ports.
        self.reserve(node, usage, || usage.allocs.wrapping_mul(7919)).map(drop)
    }

    /// Ports are taken from all over the range, so one that was just given up, and may still be in use, is seldom
    /// picked.
    fn free_port(
        &self,
        node: &NodeInfo,
        usage: &Usage,
        address: IpAddr,
        taken: &BTreeSet<u16>,
        start: u32,
    ) -> Option<u16> {
        let (low, high) = (node.min_dynamic_port.max(1), node.max_dynamic_port);
        let first = low + (start % (u32::from(high.checked_sub(low)?) + 1)) as u16;
        let reserved =
            node.reserved_ports.len() + node.networks.iter().map(|it| it.reserved_ports.len()).sum::<usize>();
        (first..=high)
            .chain(low..first)
            .take_while(|_| self.meter.spend(2 + reserved / 256))
            .find(|port| !taken.contains(port) && usage.port_is_free(node, address, *port))
    }
}
