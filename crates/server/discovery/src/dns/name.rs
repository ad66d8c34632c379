//! What a DNS name asks for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hickory_proto::rr::Name;

/// Job files that were written for Consul have this domain written in.
const CONSUL: &str = "consul";

/// A name under one of our domains. All its text is in lower case.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct LocalName {
    pub(super) zone: Name,
    pub(super) kind: NameKind,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum NameKind {
    Service {
        name: String,
        tag: Option<String>,
        environment: Option<String>,
    },
    /// The target of an SRV record.
    Address(IpAddr),
    Apex,
    /// The target of the zone's NS record: the agent that is asked.
    NameServer,
    /// It has no records, but there may be names below it. A resolver that gets NXDOMAIN for it never asks for those.
    EmptyNonTerminal,
    Nonexistent,
}

/// `None` for a name outside `domain` and `consul`.
pub(super) fn read(name: &Name, domain: &str) -> Option<LocalName> {
    let labels: Vec<String> = name.iter().map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()).collect();
    let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
    let own: Vec<&str> = domain.split('.').collect();
    let rest = labels.strip_suffix(own.as_slice()).or_else(|| labels.strip_suffix(&[CONSUL]))?;
    Some(LocalName { zone: name.trim_to(labels.len() - rest.len()), kind: kind(rest) })
}

fn kind(labels: &[&str]) -> NameKind {
    let (front, environment) = match labels {
        [] => return NameKind::Apex,
        ["ns"] => return NameKind::NameServer,
        [front @ .., "service"] => (front, None),
        [front @ .., "service", environment] => (front, Some((*environment).to_owned())),
        // RFC 2782's form needs no `service`.
        [name, tag] | [name, tag, _] if name.starts_with('_') && tag.starts_with('_') => {
            (&labels[..2], labels.get(2).map(|&environment| environment.to_owned()))
        }
        [_] | ["_tcp" | "_udp" | "addr", _] => return NameKind::EmptyNonTerminal,
        [hex, "addr"] | [hex, "addr", _] => return address(hex).map_or(NameKind::Nonexistent, NameKind::Address),
        _ => return NameKind::Nonexistent,
    };
    let (name, tag) = match front {
        [] | ["_tcp" | "_udp"] => return NameKind::EmptyNonTerminal,
        [name, protocol] if name.starts_with('_') && protocol.starts_with('_') => {
            (&name[1..], Some(protocol[1..].to_owned()).filter(|tag| tag != "tcp" && tag != "udp"))
        }
        [tag @ .., name] => (*name, (!tag.is_empty()).then(|| tag.join("."))),
    };
    NameKind::Service { name: name.to_owned(), tag, environment }
}

fn address(hex: &str) -> Option<IpAddr> {
    let number = u128::from_str_radix(hex, 16).ok().filter(|_| !hex.starts_with('+'))?;
    match hex.len() {
        8 => Some(Ipv4Addr::from(u32::try_from(number).ok()?).into()),
        32 => Some(Ipv6Addr::from(number).into()),
        _ => None,
    }
}

/// The name that [`read`] turns back into `address`.
pub(super) fn of_address(address: IpAddr, zone: &Name) -> Option<Name> {
    let hex = match address {
        IpAddr::V4(address) => format!("{:08x}", address.to_bits()),
        IpAddr::V6(address) => format!("{:032x}", address.to_bits()),
    };
    zone.prepend_label("addr").ok()?.prepend_label(hex.as_str()).ok()
}
