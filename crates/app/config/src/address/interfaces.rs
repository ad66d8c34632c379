//! The addresses of this machine.

use std::net::IpAddr;

use tarpan_template::Interface;

/// Empty if they cannot be read.
pub(crate) fn interfaces() -> Vec<Interface> {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    let default = routes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", ..] => Some(name),
        _ => None,
    });
    let convert = |found: if_addrs::Interface| Interface {
        address: found.ip(),
        prefix_len: match &found.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        },
        up: found.is_oper_up(),
        default_route: default == Some(&found.name),
        name: found.name,
    };
    if_addrs::get_if_addrs().unwrap_or_default().into_iter().map(convert).collect()
}

pub(crate) fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
