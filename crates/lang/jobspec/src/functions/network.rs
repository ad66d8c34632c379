//! Arithmetic on IPv4 and IPv6 prefixes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{Args, Function, VARIADIC, function};
use crate::error::FunctionError;
use crate::value::Value;

pub static FUNCTIONS: &[Function] = &[
    function("cidrhost", 2..=2, |a| {
        let (net, number) = (prefix(a)?, a.int(1)?);
        let last = bits(net.hostmask());
        let distance = u128::from(number.unsigned_abs());
        let offset = if number < 0 { last.checked_sub(distance - 1) } else { Some(distance).filter(|d| *d <= last) };
        Ok(address(net, offset.ok_or_else(|| format!("{net} has no host number {number}"))?).to_string().into())
    }),
    function("cidrnetmask", 1..=1, |a| Ok(prefix(a)?.netmask().to_string().into())),
    function("cidrsubnet", 3..=3, |a| {
        let (net, number) = (prefix(a)?, a.count(2)?);
        let (length, size) = subnet(net, a.count(1)?)?;
        let offset = size.checked_mul(number as u128).filter(|offset| *offset <= bits(net.hostmask()));
        let offset = offset.ok_or_else(|| format!("{net} has no /{length} number {number}"))?;
        Ok(format!("{}/{length}", address(net, offset)).into())
    }),
    function("cidrsubnets", 1..=VARIADIC, |a| {
        let net = prefix(a)?;
        let (mut subnets, mut free) = (Vec::new(), Some(0_u128));
        for position in 1..a.values.len() {
            let (length, size) = subnet(net, a.count(position)?)?;
            let offset = free.and_then(|free| free.checked_next_multiple_of(size));
            let offset = offset.filter(|offset| *offset <= bits(net.hostmask()));
            let offset = offset.ok_or_else(|| format!("{net} has no room left for a /{length}"))?;
            subnets.push(format!("{}/{length}", address(net, offset)));
            free = offset.checked_add(size);
        }
        Ok(Value::texts(subnets))
    }),
];

fn prefix(a: &Args) -> Result<IpNet, FunctionError> {
    let text = a.text(0)?;
    text.parse()
        .map(|net: IpNet| net.trunc())
        .map_err(|_| format!("\"{text:.80}\" is not a prefix such as \"10.0.0.0/16\"").into())
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The address at `offset`, which lies within `net`.
fn address(net: IpNet, offset: u128) -> IpAddr {
    let bits = bits(net.network()) | offset;
    match net {
        IpNet::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(bits).into(),
    }
}

/// The prefix length and the number of addresses of a subnet with `extra` more bits.
fn subnet(net: IpNet, extra: usize) -> Result<(usize, u128), FunctionError> {
    let length = extra.saturating_add(net.prefix_len().into());
    let host_bits = usize::from(net.max_prefix_len()).checked_sub(length);
    let size = host_bits.and_then(|host_bits| 1_u128.checked_shl(host_bits as u32));
    Ok((length, size.ok_or_else(|| format!("{net} cannot be extended by {extra} bits"))?))
}
