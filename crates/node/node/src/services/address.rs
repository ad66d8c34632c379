//! Where a service or a check is reached, by its `address_mode`.

use std::net::{IpAddr, Ipv4Addr};

use tarpan_driver_api::DriverNetwork;
use tarpan_model::job::AddressMode;
use tarpan_model::resources::ReservedPort;

pub(super) struct Addresses<'a> {
    pub ports: &'a [ReservedPort],
    /// The node's default address.
    pub host: Option<IpAddr>,
    /// The allocation's, if it has a network of its own.
    pub alloc: Option<IpAddr>,
    pub driver: Option<&'a DriverNetwork>,
}

#[derive(Debug, thiserror::Error)]
#[error("{port:?} is neither a port label of the group nor a number")]
pub(super) struct UnknownPort {
    port: String,
}

impl Addresses<'_> {
    /// `port` is a label, a number, or empty for none. A task with no address of its own is reached at the host's.
    pub fn resolve(&self, mode: AddressMode, port: &str) -> Result<(IpAddr, u16), UnknownPort> {
        let reserved = self.ports.iter().find(|reserved| reserved.label == port);
        let number = || match port {
            "" => Ok(0),
            _ => port.parse().map_err(|_| UnknownPort { port: port.to_owned() }),
        };
        let inner = match mode {
            AddressMode::Host => None,
            AddressMode::Auto => self.driver.filter(|driver| driver.auto_advertise).map(|driver| driver.ip),
            AddressMode::Driver => self.driver.map(|driver| driver.ip).or(self.alloc),
            AddressMode::Alloc | AddressMode::AllocIpv6 => self.alloc,
        };
        match (inner, reserved) {
            (None, Some(reserved)) => Ok((reserved.host_ip, reserved.value)),
            (None, None) => Ok((self.host.unwrap_or(Ipv4Addr::LOCALHOST.into()), number()?)),
            (Some(ip), _) => {
                let mapped = self.driver.and_then(|driver| driver.port_map.get(port).copied());
                let declared = reserved.map(|reserved| reserved.to.unwrap_or(reserved.value));
                Ok((ip, mapped.or(declared).map_or_else(number, Ok)?))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_picks_its_side_of_a_mapped_port() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let ports =
            [ReservedPort { label: "http".into(), host_ip: ip("10.0.0.2"), value: 20000, to: Some(80), shared: false }];
        let docker = |auto_advertise| DriverNetwork {
            ip: ip("172.17.0.2"),
            auto_advertise,
            port_map: [("old".to_owned(), 81)].into(),
        };
        let (default_bridge, own_network) = (docker(false), docker(true));
        for (alloc, driver, mode, port, expected) in [
            (None, Some(&default_bridge), AddressMode::Auto, "http", Some(("10.0.0.2", 20000))),
            (None, Some(&own_network), AddressMode::Auto, "http", Some(("172.17.0.2", 80))),
            (None, Some(&own_network), AddressMode::Host, "http", Some(("10.0.0.2", 20000))),
            (None, Some(&default_bridge), AddressMode::Driver, "old", Some(("172.17.0.2", 81))),
            (None, Some(&default_bridge), AddressMode::Driver, "6379", Some(("172.17.0.2", 6379))),
            (Some(ip("172.26.64.5")), None, AddressMode::Alloc, "http", Some(("172.26.64.5", 80))),
            (None, None, AddressMode::Auto, "8080", Some(("10.0.0.1", 8080))),
            (None, None, AddressMode::Auto, "", Some(("10.0.0.1", 0))),
            (None, None, AddressMode::Auto, "htp", None),
        ] {
            let addresses = Addresses { ports: &ports, host: Some(ip("10.0.0.1")), alloc, driver };
            assert_eq!(
                addresses.resolve(mode, port).ok(),
                expected.map(|(host, port)| (ip(host), port)),
                "{mode} {port}"
            );
        }
    }
}
