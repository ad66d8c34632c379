//! Decides the rules that keep the bridged tasks of different environments apart, as a script for `nft`.
//!
//! Only the `bridge` family knows the port that a packet uses, and only `inet` knows its connection. So the table has a
//! part in each, and they communicate through two bits of the packet's mark, which the kernel clears as a packet leaves
//! a task.
//!
//! Invariant: a rule names a port, never an address alone, so one that outlives its task applies to no other task.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use tarpan_driver_api::{HOST_LOOPBACK, HostPort};
use tarpan_sandbox::nft::{self, braced, chain, hook, set};

use super::interfaces::Veth;

/// The packet comes from a task.
const FROM_TASK: u32 = 0x1000_0000;
/// It may be delivered. Every agent of a machine reads the bits alike, so what one publishes is open to the tasks of
/// all.
const MAY_PASS: u32 = 0x2000_0000;
const DNS_PORT: u16 = 53;

/// Containers that are being started on a bridge, whose ports are not known yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PendingPorts {
    pub bridge: String,
    pub subnets: Vec<IpNet>,
    /// Their ports will have a higher index.
    pub after_index: u32,
}

#[derive(Debug, Default)]
pub struct Ruleset {
    pub veths: Vec<Veth>,
    pub pending: Option<PendingPorts>,
    pub ports: BTreeSet<HostPort>,
}

impl Ruleset {
    pub fn is_empty(&self) -> bool {
        self.veths.is_empty() && self.pending.is_none()
    }

    pub fn bridges(&self) -> BTreeSet<&String> {
        self.veths.iter().map(|veth| &veth.bridge).chain(self.pending.iter().map(|it| &it.bridge)).collect()
    }

    /// Where each port that is published on the host's loopback leads.
    pub fn loopback_routes(&self) -> BTreeMap<u16, SocketAddr> {
        let is_task = |address: IpAddr| self.veths.iter().any(|veth| veth.addresses.contains(&address));
        let route = |port: &HostPort| match port.leads_to {
            Some(target) => (target.is_ipv4() && is_task(target.ip())).then_some((port.number, target)),
            None => Some((port.number, (Ipv4Addr::LOCALHOST, port.number).into())),
        };
        self.ports.iter().filter(|port| port.is_on_loopback).filter_map(route).collect()
    }

    pub fn script(&self, table: &str) -> String {
        let removal = nft::removal("bridge", table) + &nft::removal("inet", table);
        if self.is_empty() {
            return removal;
        }
        format!(
            "{removal}table bridge {table} {{\n{}}}\ntable inet {table} {{\n{}}}\n",
            self.by_port(),
            self.by_connection()
        )
    }

    fn by_port(&self) -> String {
        let mut environments = BTreeMap::<_, Vec<_>>::new();
        self.veths.iter().for_each(|veth| environments.entry(&veth.environment).or_default().push(veth));
        let mut text = set("tasks", "ifname", self.veths.iter().map(|veth| quoted(&veth.name)));
        let (mut senders, mut receivers) = (Vec::new(), Vec::new());
        for (number, veths) in environments.values().enumerate() {
            let mut sent = vec![mark(FROM_TASK), "ip daddr 127.0.0.0/8 drop".to_owned()];
            let addresses = veths.iter().flat_map(|veth| veth.addresses.iter().copied());
            sent.extend(by_family(addresses.map(IpNet::from), "daddr", &mark(MAY_PASS)));
            text += &chain(&format!("from_environment_{number}"), sent);
            let own = braced(veths.iter().map(|veth| quoted(&veth.name)));
            text += &chain(&format!("to_environment_{number}"), [format!("iifname {own} accept"), "goto guard".into()]);
            for veth in veths {
                let name = format!("from_port_{}", senders.len());
                text += &chain(
                    &name,
                    anti_spoofing_rules(veth).into_iter().chain([format!("goto from_environment_{number}")]),
                );
                senders.push(format!("{} : goto {name}", quoted(&veth.name)));
                receivers.push(format!("{} : goto to_environment_{number}", quoted(&veth.name)));
            }
        }
        let dispatch = |key, arms: Vec<_>| (!arms.is_empty()).then(|| format!("{key} vmap {}", braced(arms)));
        let (from_new, to_new) = self.pending.as_ref().map(|pending| self.for_new_ports(pending)).unwrap_or_default();
        text += &hook("prerouting", "filter", -200, dispatch("iifname", senders).into_iter().chain(from_new));
        // After `br_netfilter` has shown the packet to the `inet` chains.
        text += &hook("forward", "filter", 100, dispatch("oifname", receivers).into_iter().chain(to_new.clone()));
        text += &hook("output", "filter", 100, ["oifname @tasks goto guard".to_owned()].into_iter().chain(to_new));
        let guard = [
            &format!("meta mark & {MAY_PASS:#x} != 0 accept"),
            "ether type arp accept",
            "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept",
            // Without `br_netfilter` nothing else knows the answer of a container that is no task.
            &format!("meta mark & {FROM_TASK:#x} == 0 tcp flags & (syn | ack) != syn accept"),
            "drop",
        ];
        text + &chain("guard", guard)
    }

    /// The rules for what they send, and for what is sent to them. Until their owner is known, they belong to no
    /// environment.
    fn for_new_ports(&self, pending: &PendingPorts) -> (Vec<String>, Vec<String>) {
        let link_local = IpNet::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0).into(), 10);
        let subnets = || pending.subnets.iter().copied().chain([link_local]);
        let taken = || self.veths.iter().flat_map(|veth| veth.addresses.iter().copied());
        let mut sent = by_family(taken().map(IpNet::from), "saddr", "drop");
        let taken_v4: Vec<_> = taken().filter(IpAddr::is_ipv4).collect();
        if !taken_v4.is_empty() {
            sent.push(format!("arp saddr ip {} drop", braced(taken_v4)));
        }
        sent.extend(by_family(subnets(), "saddr", &mark(FROM_TASK)));
        let only_new = |key, rules: Vec<String>| {
            rules.iter().map(|rule| format!("meta {key} > {} {rule}", pending.after_index)).collect()
        };
        (only_new("iif", sent), only_new("oif", by_family(subnets(), "daddr", "goto guard")))
    }

    fn by_connection(&self) -> String {
        let pass = mark(MAY_PASS);
        let known = [format!("ct state established,related {pass}"), format!("ct status dnat {pass}")];
        let listeners: BTreeSet<_> =
            self.ports.iter().filter(|port| port.is_listener).map(|port| port.number).collect();
        let open = [
            "jump known".to_owned(),
            format!("meta l4proto {{ icmp, ipv6-icmp }} {pass}"),
            format!("meta l4proto {{ tcp, udp }} th dport {} {pass}", braced(&listeners | &[DNS_PORT].into())),
        ];
        let closed = [
            "iifname != @bridges accept",
            "ip saddr 127.0.0.0/8 drop",
            "ip daddr 127.0.0.0/8 ct status & dnat == 0 drop",
            &format!("meta mark & {:#x} == {FROM_TASK:#x} drop", FROM_TASK | MAY_PASS),
        ];
        let from_task = format!("meta mark & {FROM_TASK:#x} != 0");
        let mut text = set("bridges", "ifname", self.bridges().into_iter().map(|name| quoted(name)));
        text += &chain("known", known);
        text += &chain("open", open);
        let forward = [&format!("{from_task} ip daddr {HOST_LOOPBACK} drop"), "oifname @bridges jump known"];
        text += &hook("forward", "filter", -10, forward);
        text += &hook("postrouting", "filter", -10, [format!("oifname @bridges fib saddr type local {pass}")]);
        text += &hook("input", "filter", -10, [format!("{from_task} jump open")]);
        text += &hook("input", "filter", -9, closed);
        let routes = self.loopback_routes();
        if !routes.is_empty() {
            let to_loopback = format!("{from_task} ip daddr {HOST_LOOPBACK} meta l4proto {{ tcp, udp }}");
            let routes =
                routes.iter().map(|(port, target)| format!("{to_loopback} th dport {port} dnat ip to {target}"));
            text += &hook("prerouting", "nat", -110, routes);
            // So that the answer comes back through the host, also between the ports of one bridge.
            text += &hook("postrouting", "nat", 90, [format!("ct original ip daddr {HOST_LOOPBACK} masquerade")]);
        }
        text
    }
}

/// Drops whatever a task sends from another's IP or hardware address.
fn anti_spoofing_rules(veth: &Veth) -> Vec<String> {
    let mac = &veth.mac;
    let mut rules = vec![
        format!("ether saddr != {mac} drop"),
        "ether type != { ip, ip6, arp } drop".to_owned(),
        format!("arp saddr ether != {mac} drop"),
    ];
    match veth.addresses.iter().find(|address| address.is_ipv4()) {
        Some(own) => rules.extend([format!("ip saddr != {own} drop"), format!("arp saddr ip != {own} drop")]),
        None => rules.push("ether type != ip6 drop".to_owned()),
    }
    let global = veth.addresses.iter().find_map(|address| match address {
        IpAddr::V6(address) => Some(*address),
        IpAddr::V4(_) => None,
    });
    match global.map(|global| [global, link_local(mac)]) {
        Some([global, local]) => rules.extend([
            format!("ip6 saddr != {{ ::, {global}, {local} }} drop"),
            "icmpv6 type { nd-router-advert, nd-redirect } drop".to_owned(),
            // The address that it claims to have.
            format!(
                "icmpv6 type nd-neighbor-advert @th,64,128 != {:#x} @th,64,128 != {:#x} drop",
                global.to_bits(),
                local.to_bits()
            ),
        ]),
        None => rules.push("ether type ip6 drop".to_owned()),
    }
    rules
}

/// The link-local address that the kernel gives an interface with this hardware address.
fn link_local(mac: &str) -> Ipv6Addr {
    let mac = u64::from_str_radix(&mac.replace(':', ""), 16).unwrap_or(0);
    let id = ((mac >> 24 << 40) | (0xfffe << 24) | (mac & 0xff_ffff)) ^ (0x02 << 56);
    Ipv6Addr::from_bits((0xfe80 << 112) | u128::from(id))
}

/// A rule for each family that has some of the addresses.
fn by_family(addresses: impl Iterator<Item = IpNet>, field: &str, action: &str) -> Vec<String> {
    let (v4, v6): (BTreeSet<_>, BTreeSet<_>) = addresses.partition(|net| net.addr().is_ipv4());
    let families = [("ip", v4), ("ip6", v6)].into_iter().filter(|(_, addresses)| !addresses.is_empty());
    families.map(|(family, addresses)| format!("{family} {field} {} {action}", braced(addresses))).collect()
}

fn mark(bit: u32) -> String {
    format!("meta mark set meta mark | {bit:#x}")
}

fn quoted(name: &str) -> String {
    format!("\"{name}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_local_address_follows_from_the_hardware_address() {
        assert_eq!(link_local("02:42:ac:11:00:02").to_string(), "fe80::42:acff:fe11:2");
    }

    #[test]
    fn a_port_on_loopback_leads_only_to_a_task_that_is_there() {
        let veth = Veth {
            name: "veth1".into(),
            bridge: "nomad".into(),
            environment: "shop".into(),
            mac: "02:00:00:00:00:01".into(),
            addresses: vec!["10.0.0.2".parse().unwrap()],
        };
        let port = |number, is_on_loopback, target: &str| HostPort {
            number,
            is_on_loopback,
            is_listener: false,
            leads_to: target.parse().ok(),
        };
        let ports = [port(1, true, "10.0.0.2:80"), port(2, true, "10.0.0.3:80"), port(3, true, ""), port(4, false, "")];
        let routes = Ruleset { veths: vec![veth], pending: None, ports: ports.into() }.loopback_routes();
        assert_eq!(format!("{routes:?}"), "{1: 10.0.0.2:80, 3: 127.0.0.1:3}");
    }
}
