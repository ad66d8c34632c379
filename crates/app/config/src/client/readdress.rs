//! Finds a host network's next address, by the settings that chose its first.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use tarpan_model::node::HostNetwork;
use tarpan_node::AddressFinder;
use tarpan_template::Interface;

use crate::address::{interfaces, is_link_local};

/// What the configuration asks of a host network's address. With neither field, that it leads outward.
#[derive(Debug, Default)]
pub(super) struct Rule {
    pub interface: Option<String>,
    pub cidr: Option<IpNet>,
}

impl Rule {
    fn is_outward(&self) -> bool {
        self.interface.is_none() && self.cidr.is_none()
    }

    fn fits(&self, one: &Interface) -> bool {
        self.cidr.is_none_or(|cidr| cidr.contains(&one.address))
            && self.interface.as_ref().is_none_or(|name| *name == one.name)
            && (one.default_route || !self.is_outward())
    }

    /// Any other address is a fallback.
    pub fn is_met_by(&self, one: &Interface) -> bool {
        self.fits(one) && !is_link_local(one.address)
    }
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    pub by_network: BTreeMap<String, Rule>,
    pub prefer_v6: bool,
}

impl Rules {
    /// An address that the machine still has is kept unless it is a fallback, and so is one for which there is no
    /// other yet.
    fn next(&self, network: &HostNetwork, machine: &[Interface]) -> Option<HostNetwork> {
        let rule = self.by_network.get(&network.name)?;
        let found = self.better(rule, network, machine).or_else(|| successor(rule, network, machine))?;
        let is_fallback = network.is_fallback && !rule.is_met_by(found);
        Some(HostNetwork { device: found.name.clone(), address: found.address, is_fallback, ..network.clone() })
    }

    /// What a fallback is left for.
    fn better<'a>(&self, rule: &Rule, network: &HostNetwork, machine: &'a [Interface]) -> Option<&'a Interface> {
        let is_local = |address: IpAddr| address.is_loopback() || is_link_local(address);
        let is_way_out =
            |one: &Interface| rule.is_outward() && is_local(network.address) && one.up && !is_local(one.address);
        let better = machine.iter().filter(|one| network.is_fallback && (rule.is_met_by(one) || is_way_out(one)));
        better.min_by_key(|one| {
            (!rule.is_met_by(one), one.address.is_ipv6() != self.prefer_v6, one.address != network.address)
        })
    }
}

/// What takes the place of an address that the machine has lost.
fn successor<'a>(rule: &Rule, network: &HostNetwork, machine: &'a [Interface]) -> Option<&'a Interface> {
    if machine.iter().any(|one| one.address == network.address) {
        return None;
    }
    let fits = |one: &&Interface| rule.fits(one) || (rule.is_outward() && one.name == network.device);
    // Between two leases an interface is left with addresses of another kind.
    let kind = |address: IpAddr| (address.is_ipv6(), is_link_local(address));
    let alike = machine.iter().filter(fits).filter(|one| kind(one.address) == kind(network.address));
    alike.min_by_key(|one| one.name != network.device)
}

impl AddressFinder for Rules {
    fn follow(&self, networks: &[HostNetwork]) -> Vec<HostNetwork> {
        let machine = interfaces();
        networks.iter().map(|network| self.next(network, &machine).unwrap_or_else(|| network.clone())).collect()
    }

    fn addresses(&self) -> Vec<IpAddr> {
        interfaces().into_iter().map(|one| one.address).filter(|address| !is_link_local(*address)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The default route is on `wlan0`.
    fn follow(rule: Rule, address: &str, is_fallback: bool, machine: &[(&str, &str)]) -> Option<HostNetwork> {
        let interface = |(name, address): &(&str, &str)| Interface {
            name: (*name).into(),
            address: address.parse().unwrap(),
            prefix_len: 24,
            up: true,
            default_route: *name == "wlan0",
        };
        let (address, reserved_ports) = (address.parse().unwrap(), Vec::new());
        let network = HostNetwork { name: "n".into(), device: "eth0".into(), address, reserved_ports, is_fallback };
        let machine: Vec<_> = machine.iter().map(interface).collect();
        Rules { by_network: [("n".to_owned(), rule)].into(), prefer_v6: false }.next(&network, &machine)
    }

    #[test]
    fn a_fallback_is_left_for_the_default_route() {
        let next = |address, machine: &[(&str, &str)]| {
            follow(Rule::default(), address, true, machine).map(|it| format!("{} {}", it.address, it.is_fallback))
        };
        let (lo, docker) = (("lo", "127.0.0.1"), ("docker0", "172.17.0.1"));
        assert_eq!(next("172.17.0.1", &[lo, docker, ("eth0", "10.0.0.2"), ("wlan0", "fe80::1")]), None);
        for fallback in ["172.17.0.1", "127.0.0.1", "fe80::1", "10.1.0.1"] {
            let machine = [lo, docker, ("wlan0", "fe80::1"), ("wlan0", "fd00::1"), ("wlan0", "10.1.0.1")];
            assert_eq!(next(fallback, &machine).unwrap(), "10.1.0.1 false");
        }
        assert_eq!(next("127.0.0.1", &[lo, ("eth0", "10.0.0.2")]).unwrap(), "10.0.0.2 true");
    }

    #[test]
    fn an_address_is_given_up_only_when_it_is_gone_and_another_fits() {
        let next =
            |rule, machine: &[(&str, &str)]| follow(rule, "10.0.0.1", false, machine).map(|it| it.address.to_string());
        let (outward, range) = (Rule::default, || Rule { cidr: "10.0.0.0/24".parse().ok(), interface: None });
        assert_eq!(next(outward(), &[("eth0", "10.0.0.2"), ("eth0", "10.0.0.1"), ("wlan0", "10.1.0.1")]), None);
        assert_eq!(next(outward(), &[("eth0", "fe80::1"), ("eth0", "169.254.1.1"), ("docker0", "172.17.0.1")]), None);
        assert_eq!(next(outward(), &[("wlan0", "10.1.0.1"), ("eth0", "10.0.0.2")]).unwrap(), "10.0.0.2");
        assert_eq!(next(outward(), &[("wlan0", "10.1.0.1")]).unwrap(), "10.1.0.1");
        assert_eq!(next(range(), &[("eth0", "10.1.0.1"), ("eth1", "10.0.0.9")]).unwrap(), "10.0.0.9");
    }
}
