//! Finds a host network's addresses again when the interfaces change, by the settings that chose the first ones.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use tarpan_model::node::HostNetwork;
use tarpan_node::AddressFinder;
use tarpan_template::Interface;

use crate::address::{interfaces, is_link_local};

/// What the configuration asks of a host network's address. With neither field, it asks for the default route.
#[derive(Clone, Debug, Default)]
pub(super) struct Rule {
    pub interface: Option<String>,
    pub cidr: Option<IpNet>,
}

impl Rule {
    fn wants_default_route(&self) -> bool {
        self.interface.is_none() && self.cidr.is_none()
    }

    fn fits(&self, one: &Interface) -> bool {
        self.cidr.is_none_or(|cidr| cidr.contains(&one.address))
            && self.interface.as_ref().is_none_or(|name| *name == one.name)
            && (one.default_route || !self.wants_default_route())
    }

    /// Any other address is a fallback.
    pub fn is_met_by(&self, one: &Interface) -> bool {
        self.fits(one) && !is_link_local(one.address)
    }
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    /// For each network's first address.
    pub by_network: BTreeMap<String, Rule>,
    pub blocks: Vec<NetworkBlock>,
    pub prefer_v6: bool,
}

/// A `host_network` block, which offers every address that it matches.
#[derive(Debug)]
pub(super) struct NetworkBlock {
    pub name: String,
    pub rule: Rule,
    pub reserved_ports: Vec<u16>,
}

impl Rules {
    /// Puts the further addresses of each network after its first one, those of the preferred family first. An address
    /// has the reserved ports of each of the network's blocks that matches it.
    pub fn with_further(&self, firsts: Vec<HostNetwork>, host_interfaces: &[Interface]) -> Vec<HostNetwork> {
        let mut ordered: Vec<_> = host_interfaces.iter().collect();
        ordered.sort_by_key(|one| one.address.is_ipv6() != self.prefer_v6);
        let mut all = Vec::new();
        for first in firsts {
            let (start, name) = (all.len(), first.name.clone());
            all.push(first);
            for block in self.blocks.iter().filter(|block| block.name == name) {
                for one in ordered.iter().filter(|one| block.rule.is_met_by(one)) {
                    match all[start..].iter_mut().find(|known| known.address == one.address) {
                        Some(HostNetwork { reserved_ports, .. }) => {
                            reserved_ports.extend(&block.reserved_ports);
                            reserved_ports.sort_unstable();
                            reserved_ports.dedup();
                        }
                        None => all.push(HostNetwork {
                            name: name.clone(),
                            device: one.name.clone(),
                            address: one.address,
                            reserved_ports: block.reserved_ports.clone(),
                            is_fallback: false,
                        }),
                    }
                }
            }
        }
        all
    }

    fn follow_on(&self, networks: &[HostNetwork], host_interfaces: &[Interface]) -> Vec<HostNetwork> {
        let firsts = networks.chunk_by(|a, b| a.name == b.name).map(|addresses| {
            let is_present = |known: &&HostNetwork| host_interfaces.iter().any(|one| one.address == known.address);
            let first = addresses.iter().find(is_present).unwrap_or(&addresses[0]);
            self.next(first, host_interfaces).unwrap_or_else(|| first.clone())
        });
        self.with_further(firsts.collect(), host_interfaces)
    }

    /// An address that the machine still has is kept unless it is a fallback, and so is one for which there is no
    /// other yet.
    fn next(&self, network: &HostNetwork, host_interfaces: &[Interface]) -> Option<HostNetwork> {
        let rule = self.by_network.get(&network.name)?;
        let found = self
            .upgrade_fallback(rule, network, host_interfaces)
            .or_else(|| replacement(rule, network, host_interfaces))?;
        let is_fallback = network.is_fallback && !rule.is_met_by(found);
        Some(HostNetwork { device: found.name.clone(), address: found.address, is_fallback, ..network.clone() })
    }

    /// An address that is better than the current fallback.
    fn upgrade_fallback<'a>(
        &self,
        rule: &Rule,
        network: &HostNetwork,
        host_interfaces: &'a [Interface],
    ) -> Option<&'a Interface> {
        let is_local = |address: IpAddr| address.is_loopback() || is_link_local(address);
        let is_routable = |one: &Interface| {
            rule.wants_default_route() && is_local(network.address) && one.up && !is_local(one.address)
        };
        let upgrade_fallback =
            host_interfaces.iter().filter(|one| network.is_fallback && (rule.is_met_by(one) || is_routable(one)));
        upgrade_fallback.min_by_key(|one| {
            (!rule.is_met_by(one), one.address.is_ipv6() != self.prefer_v6, one.address != network.address)
        })
    }
}

/// The replacement for an address that the machine has lost.
fn replacement<'a>(rule: &Rule, network: &HostNetwork, host_interfaces: &'a [Interface]) -> Option<&'a Interface> {
    if host_interfaces.iter().any(|one| one.address == network.address) {
        return None;
    }
    let fits = |one: &&Interface| rule.fits(one) || (rule.wants_default_route() && one.name == network.device);
    // Between two DHCP leases an interface has only link-local addresses, or those of the other family.
    let kind = |address: IpAddr| (address.is_ipv6(), is_link_local(address));
    let alike = host_interfaces.iter().filter(fits).filter(|one| kind(one.address) == kind(network.address));
    alike.min_by_key(|one| one.name != network.device)
}

impl AddressFinder for Rules {
    fn follow(&self, networks: &[HostNetwork]) -> Vec<HostNetwork> {
        self.follow_on(networks, &interfaces())
    }

    fn addresses(&self) -> Vec<IpAddr> {
        interfaces().into_iter().map(|one| one.address).filter(|address| !is_link_local(*address)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The default route is on `wlan0`.
    fn follow(rule: Rule, address: &str, is_fallback: bool, host_interfaces: &[(&str, &str)]) -> Option<HostNetwork> {
        let interface = |(name, address): &(&str, &str)| Interface {
            name: (*name).into(),
            address: address.parse().unwrap(),
            prefix_len: 24,
            up: true,
            default_route: *name == "wlan0",
        };
        let (address, reserved_ports) = (address.parse().unwrap(), Vec::new());
        let network = HostNetwork { name: "n".into(), device: "eth0".into(), address, reserved_ports, is_fallback };
        let host_interfaces: Vec<_> = host_interfaces.iter().map(interface).collect();
        Rules { by_network: [("n".to_owned(), rule)].into(), ..Rules::default() }.next(&network, &host_interfaces)
    }

    #[test]
    fn further_addresses_come_and_go_with_the_machines() {
        let rule = Rule { cidr: "10.0.0.0/24".parse().ok(), interface: None };
        let block = NetworkBlock { name: "n".into(), rule: rule.clone(), reserved_ports: Vec::new() };
        let rules = Rules { by_network: [("n".to_owned(), rule)].into(), blocks: vec![block], prefer_v6: false };
        let address = |host: u8| IpAddr::from([10, 0, 0, host]);
        let interface = |host: &u8| Interface {
            name: "eth0".into(),
            address: address(*host),
            prefix_len: 24,
            up: true,
            default_route: false,
        };
        let (name, device) = ("n".into(), "eth0".into());
        let mut networks =
            vec![HostNetwork { name, device, address: address(5), reserved_ports: vec![], is_fallback: false }];
        for (present, offered) in
            [(&[1, 5, 9][..], &[5, 1, 9][..]), (&[1, 9], &[1, 9]), (&[1], &[1]), (&[], &[1]), (&[7], &[7])]
        {
            networks = rules.follow_on(&networks, &Vec::from_iter(present.iter().map(interface)));
            assert!(networks.iter().map(|it| it.address).eq(offered.iter().copied().map(address)), "{networks:?}");
        }
    }

    #[test]
    fn a_fallback_is_replaced_by_the_default_route() {
        let next = |address, host_interfaces: &[(&str, &str)]| {
            follow(Rule::default(), address, true, host_interfaces)
                .map(|it| format!("{} {}", it.address, it.is_fallback))
        };
        let (lo, docker) = (("lo", "127.0.0.1"), ("docker0", "172.17.0.1"));
        assert_eq!(next("172.17.0.1", &[lo, docker, ("eth0", "10.0.0.2"), ("wlan0", "fe80::1")]), None);
        for fallback in ["172.17.0.1", "127.0.0.1", "fe80::1", "10.1.0.1"] {
            let host_interfaces = [lo, docker, ("wlan0", "fe80::1"), ("wlan0", "fd00::1"), ("wlan0", "10.1.0.1")];
            assert_eq!(next(fallback, &host_interfaces).unwrap(), "10.1.0.1 false");
        }
        assert_eq!(next("127.0.0.1", &[lo, ("eth0", "10.0.0.2")]).unwrap(), "10.0.0.2 true");
    }

    #[test]
    fn an_address_is_given_up_only_when_it_is_gone_and_another_fits() {
        let next = |rule, host_interfaces: &[(&str, &str)]| {
            follow(rule, "10.0.0.1", false, host_interfaces).map(|it| it.address.to_string())
        };
        let (external, range) = (Rule::default, || Rule { cidr: "10.0.0.0/24".parse().ok(), interface: None });
        assert_eq!(next(external(), &[("eth0", "10.0.0.2"), ("eth0", "10.0.0.1"), ("wlan0", "10.1.0.1")]), None);
        assert_eq!(next(external(), &[("eth0", "fe80::1"), ("eth0", "169.254.1.1"), ("docker0", "172.17.0.1")]), None);
        assert_eq!(next(external(), &[("wlan0", "10.1.0.1"), ("eth0", "10.0.0.2")]).unwrap(), "10.0.0.2");
        assert_eq!(next(external(), &[("wlan0", "10.1.0.1")]).unwrap(), "10.1.0.1");
        assert_eq!(next(range(), &[("eth0", "10.1.0.1"), ("eth1", "10.0.0.9")]).unwrap(), "10.0.0.9");
    }
}
