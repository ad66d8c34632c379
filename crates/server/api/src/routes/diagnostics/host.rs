//! Describes the agent's machine.
//!
//! Invariant: a variable's value is shown only if its name is known to hold no secret.

use std::{collections::BTreeMap, fs, io::Read, net::IpAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

pub(super) const REDACTED: &str = "<redacted>";
const HARMLESS_VARIABLES: [&str; 12] =
    ["HOME", "HOSTNAME", "LANG", "LC_ALL", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
const MAX_FILE_BYTES: u64 = 256 << 10;
/// For disks and for addresses, each.
const MAX_LISTED: usize = 256;

pub(super) fn describe() -> Value {
    let system = rustix::system::uname();
    let system = [system.machine(), system.nodename(), system.release(), system.sysname(), system.version()];
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let networks = interfaces.iter().filter_map(|interface| match &interface.addr {
        if_addrs::IfAddr::V4(it) => IpNet::new(it.ip.into(), it.prefixlen).ok(),
        if_addrs::IfAddr::V6(it) => IpNet::new(it.ip.into(), it.prefixlen).ok(),
    });
    json!({
        "OS": system.map(|part| part.to_string_lossy()).join(" "),
        "Network": networks.take(MAX_LISTED).map(address).collect::<Vec<_>>(),
        "ResolvConf": file("/etc/resolv.conf"),
        "Hosts": file("/etc/hosts"),
        "Environment": environment(),
        "Disk": disks(),
    })
}

/// Its beginning, or why it cannot be read.
fn file(path: &str) -> String {
    let mut bytes = Vec::new();
    match fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => format!("cannot read {path}: {error}"),
    }
}

fn environment() -> BTreeMap<String, String> {
    let shown = std::env::vars_os().map(|(name, value)| {
        let name = name.to_string_lossy().into_owned();
        let is_harmless = HARMLESS_VARIABLES.contains(&name.as_str());
        (name, if is_harmless { value.to_string_lossy().into_owned() } else { REDACTED.into() })
    });
    shown.collect()
}

/// The root and the local devices, by mount point. A network's file system is left out, since asking it may hang.
fn disks() -> BTreeMap<String, Value> {
    let mounts = file("/proc/self/mounts");
    let on_devices = mounts.lines().filter(|line| line.starts_with("/dev/")).filter_map(|line| line.split(' ').nth(1));
    let usage = |point: &str| {
        let point = point.replace("\\040", " ");
        let disk = rustix::fs::statvfs(&point).ok()?;
        let megabytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize) >> 20;
        let used = disk.f_blocks.saturating_sub(disk.f_bfree);
        Some((point, json!({"DiskMB": megabytes(disk.f_blocks), "UsedMB": megabytes(used)})))
    };
    std::iter::once("/").chain(on_devices).take(MAX_LISTED).filter_map(usage).collect()
}

/// Under the names that go-sockaddr gives an address's attributes.
fn address(net: IpNet) -> BTreeMap<&'static str, String> {
    let (kind, integer, number, octets) = match net.addr() {
        IpAddr::V4(ip) => ("IPv4", "uint32", u128::from(ip.to_bits()), ip.octets().to_vec()),
        IpAddr::V6(ip) => ("IPv6", "uint128", ip.to_bits(), ip.octets().to_vec()),
    };
    let (bits, host_bits) = (usize::from(net.max_prefix_len()), net.max_prefix_len() - net.prefix_len());
    let text = |ip: Option<IpAddr>| ip.unwrap_or(net.addr()).to_string();
    let mut attributes = BTreeMap::from([
        ("type", kind.to_owned()),
        ("string", if host_bits == 0 { net.addr().to_string() } else { net.to_string() }),
        ("address", net.addr().to_string()),
        ("host", net.addr().to_string()),
        ("port", "0".to_owned()),
        ("netmask", net.netmask().to_string()),
        ("network", net.network().to_string()),
        ("mask_bits", net.prefix_len().to_string()),
        ("first_usable", text(net.hosts().next())),
        ("last_usable", text(net.hosts().next_back())),
        ("binary", format!("{number:0bits$b}")),
        ("hex", format!("{number:0digits$x}", digits = bits / 4)),
        ("octets", octets.iter().map(u8::to_string).collect::<Vec<_>>().join(" ")),
        (integer, number.to_string()),
    ]);
    attributes.extend(1_u128.checked_shl(host_bits.into()).map(|size| ("size", size.to_string())));
    if net.addr().is_ipv4() {
        attributes.insert("broadcast", net.broadcast().to_string());
    }
    attributes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_attributes_that_nomad_shows() {
        let expected = json!({
            "type": "IPv4", "string": "192.0.2.2/24", "address": "192.0.2.2", "host": "192.0.2.2", "port": "0",
            "netmask": "255.255.255.0", "network": "192.0.2.0", "mask_bits": "24", "first_usable": "192.0.2.1",
            "last_usable": "192.0.2.254", "binary": "11000000000000000000001000000010", "hex": "c0000202",
            "octets": "192 0 2 2", "uint32": "3221225986", "size": "256", "broadcast": "192.0.2.255",
        });
        assert_eq!(json!(address("192.0.2.2/24".parse().unwrap())), expected);
        let six = address("fd00::2/64".parse().unwrap());
        assert_eq!([&six["last_usable"], &six["size"]], ["fd00::ffff:ffff:ffff:ffff", "18446744073709551616"]);
    }
}
