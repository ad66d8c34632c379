//! What kind of address an interface has.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::Interface;

/// The ranges that RFCs set aside and that a machine may have an address in. RFC 6890 lists them all.
const SPECIAL: &[(&str, &[&str])] = &[
    ("1122", &["127.0.0.0/8"]),
    ("1918", &["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]),
    ("2544", &["198.18.0.0/15"]),
    ("3849", &["2001:db8::/32"]),
    ("3927", &["169.254.0.0/16"]),
    ("4193", &["fc00::/7"]),
    ("4291", &["::1/128", "fe80::/10"]),
    ("5737", &["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"]),
    ("6598", &["100.64.0.0/10"]),
];

impl Interface {
    pub(super) fn net(&self) -> IpNet {
        IpNet::new(self.address, self.prefix_len).unwrap_or(self.address.into())
    }

    /// `None` for an RFC that is not known here.
    pub(super) fn is_in_rfc(&self, number: &str) -> Option<bool> {
        let mut ranges = SPECIAL
            .iter()
            .filter(|(rfc, _)| number == *rfc || number == "6890")
            .flat_map(|(_, ranges)| *ranges)
            .peekable();
        ranges.peek()?;
        Some(ranges.any(|range| range.parse::<IpNet>().is_ok_and(|range| range.contains(&self.address))))
    }

    pub(super) fn is_private(&self) -> bool {
        self.is_in_rfc("6890") == Some(true)
    }

    pub(super) fn is_link_local(&self) -> bool {
        match self.address {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
    }

    pub(super) fn is_forwardable(&self) -> bool {
        !self.address.is_loopback() && !self.is_link_local()
    }

    #[cfg(test)]
    pub(super) fn sample() -> Vec<Interface> {
        [
            ("lo", "127.0.0.1/8"),
            ("docker0", "172.17.0.1/16"),
            ("eth0", "10.1.0.5/24"),
            ("eth0", "fe80::1/64"),
            ("eth1", "9.9.9.9/24"),
        ]
        .map(|(name, net)| (name, net.parse::<IpNet>().unwrap()))
        .map(|(name, net)| Interface {
            name: name.into(),
            address: net.addr(),
            prefix_len: net.prefix_len(),
            up: true,
            default_route: name == "eth0",
        })
        .into()
    }
}
