//! Finds a host network's next address, by the settings that chose its first.

use std::collections::BTreeMap;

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

/// By the name of the host network.
#[derive(Debug, Default)]
pub(super) struct Rules(pub BTreeMap<String, Rule>);

impl Rules {
    /// An address that the machine still has is kept, and so is one for which there is no other yet.
    fn next(&self, network: &HostNetwork, machine: &[Interface]) -> Option<HostNetwork> {
        let rule = self.0.get(&network.name).filter(|_| machine.iter().all(|one| one.address != network.address))?;
        let fits = |one: &&Interface| match rule {
            Rule { interface: None, cidr: None } => one.default_route || one.name == network.device,
            Rule { interface, cidr } => {
                cidr.is_none_or(|cidr| cidr.contains(&one.address))
                    && interface.as_ref().is_none_or(|it| *it == one.name)
            }
        };
        // Between two leases an interface is left with addresses of another kind.
        let kind = |address: std::net::IpAddr| (address.is_ipv6(), is_link_local(address));
        let alike = machine.iter().filter(fits).filter(|one| kind(one.address) == kind(network.address));
        let found = alike.min_by_key(|one| one.name != network.device)?;
        Some(HostNetwork { device: found.name.clone(), address: found.address, ..network.clone() })
    }
}

impl AddressFinder for Rules {
    fn follow(&self, networks: &[HostNetwork]) -> Vec<HostNetwork> {
        let machine = interfaces();
        networks.iter().map(|network| self.next(network, &machine).unwrap_or_else(|| network.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_given_up_only_when_it_is_gone_and_another_fits() {
        let next = |rule: Rule, machine: &[(&str, &str)]| {
            let interface = |(name, address): &(&str, &str)| Interface {
                name: (*name).into(),
                address: address.parse().unwrap(),
                prefix_len: 24,
                up: true,
                default_route: *name == "wlan0",
            };
            let address = "10.0.0.1".parse().unwrap();
            let network = HostNetwork { name: "n".into(), device: "eth0".into(), address, reserved_ports: Vec::new() };
            let machine: Vec<_> = machine.iter().map(interface).collect();
            Rules([("n".to_owned(), rule)].into()).next(&network, &machine).map(|it| it.address.to_string())
        };
        let (outward, range) = (Rule::default, || Rule { cidr: "10.0.0.0/24".parse().ok(), interface: None });
        assert_eq!(next(outward(), &[("eth0", "10.0.0.2"), ("eth0", "10.0.0.1")]), None);
        assert_eq!(next(outward(), &[("eth0", "fe80::1"), ("eth0", "169.254.1.1"), ("docker0", "172.17.0.1")]), None);
        assert_eq!(next(outward(), &[("wlan0", "10.1.0.1"), ("eth0", "10.0.0.2")]).unwrap(), "10.0.0.2");
        assert_eq!(next(outward(), &[("wlan0", "10.1.0.1")]).unwrap(), "10.1.0.1");
        assert_eq!(next(range(), &[("eth0", "10.1.0.1"), ("eth1", "10.0.0.9")]).unwrap(), "10.0.0.9");
    }
}
