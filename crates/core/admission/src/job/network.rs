//! A group's one network, made from its `network` blocks and from those in its tasks' `resources`.

use std::net::IpAddr;

use tarpan_model::job::{Dns, Network, NetworkMode, Port, TaskGroup};

use crate::reader::Reader;

/// The network, if any, and for each task the labels of the ports that it asked for the old way.
pub fn read(r: &mut Reader) -> (Option<Network>, Vec<Vec<String>>) {
    super::legacy_ports::separate(r);
    let own = r.blocks("Networks", network);
    let legacy = r.preview("Tasks", "Resources", |r| {
        let networks = r.blocks("Networks", |r| {
            r.warn("a network in resources is deprecated; its ports were moved to the group's network");
            if r.peek("Mode") == "host" {
                r.discard(&["Mode"]);
            }
            for key in ["Mode", "Hostname", "DNS"] {
                r.no_effect(key, "set it in the group's network block");
            }
            network(r)
        });
        networks.into_iter().filter(|network| network.ports().next().is_some()).collect::<Vec<_>>()
    });
    let labels = |networks: &Vec<Network>| networks.iter().flat_map(Network::ports).map(|p| p.label.clone()).collect();
    let legacy_labels: Vec<Vec<_>> = legacy.iter().map(labels).collect();

    let merged = own.into_iter().chain(legacy.into_iter().flatten()).reduce(|mut first, mut next| {
        let only_ports = next.hostname.is_empty() && next.dns.is_none();
        r.require(
            only_ports && (next.mode == first.mode || next.mode == NetworkMode::Host),
            "a group has one network; set mode, hostname and dns in its first network block",
        );
        first.reserved_ports.append(&mut next.reserved_ports);
        first.dynamic_ports.append(&mut next.dynamic_ports);
        first
    });
    if let Some(network) = &merged {
        r.unique("port", network.ports().map(|port| &port.label));
        let exclusive = network.reserved_ports.iter().filter(|port| !port.ignore_collision);
        r.unique("static port", exclusive.map(|port| format!("{}:{}", port.host_network, port.value)));
    }
    (merged, legacy_labels)
}

fn network(r: &mut Reader) -> Network {
    r.no_effect("MBits", "bandwidth is not reserved");
    for key in ["Device", "CIDR", "IP"] {
        r.no_effect(key, "choose the address with a port's host_network");
    }
    r.refuse("CNI", "cni/* networks");
    let cni = r.peek("Mode").as_str().is_some_and(|mode| mode.starts_with("cni/"));
    if cni {
        let mode = r.text("Mode");
        r.unsupported(format_args!("cni/* networks (mode = {mode:?}); use \"bridge\" or \"host\""));
    }
    let mode = if cni { NetworkMode::Bridge } else { r.word("Mode").unwrap_or_default() };
    if mode == NetworkMode::Host {
        r.no_effect("Hostname", "in host mode the tasks have the node's name");
    }
    let mut ports = r.blocks("ReservedPorts", |r| port(r, mode));
    ports.extend(r.blocks("DynamicPorts", |r| port(r, mode)));
    let (reserved_ports, dynamic_ports) = ports.into_iter().partition(|port| port.value > 0);
    Network { mode, hostname: r.text("Hostname"), dns: r.block("DNS", dns), reserved_ports, dynamic_ports }
}

fn port(r: &mut Reader, mode: NetworkMode) -> Port {
    let port = Port {
        label: r.required("Label"),
        value: r.number("Value", 0..=u16::MAX).unwrap_or(0),
        to: r.number("To", -1..=u16::MAX.into()).unwrap_or(0),
        host_network: r.text_or("HostNetwork", "default"),
        ignore_collision: r.flag("IgnoreCollision"),
    };
    r.require(
        !port.label.contains(|c: char| c.is_control() || c == '='),
        "a label cannot hold = or a control character",
    );
    super::placement::check_target(r, &port.host_network, false);
    r.require(!port.ignore_collision || mode == NetworkMode::Host, "ignore_collision needs the network mode \"host\"");
    port
}

fn dns(r: &mut Reader) -> Dns {
    let dns = Dns { servers: r.texts("Servers"), searches: r.texts("Searches"), options: r.texts("Options") };
    for server in dns.servers.iter().filter(|server| !server.contains("${")) {
        let address = server.split_once('%').map_or(server.as_str(), |(address, _zone)| address);
        r.require(address.parse::<IpAddr>().is_ok(), format_args!("the server {server:?} is not an IP address"));
    }
    r.require(!dns.searches.iter().chain(&dns.options).any(|text| text.contains('\n')), "a value cannot span lines");
    dns
}

pub fn labels(group: &TaskGroup) -> impl Iterator<Item = &str> {
    group.networks.iter().flat_map(Network::ports).map(|port| port.label.as_str())
}

pub fn require_port(r: &Reader, group: &TaskGroup, label: &str) {
    let ports = group.network().map_or(0, |network| network.reserved_ports.len() + network.dynamic_ports.len());
    if !label.contains("${")
        && r.charge_steps(ports * (1 + label.len() / 16))
        && !labels(group).any(|known| known == label)
    {
        r.invalid(format_args!("the group's network has no port {label:?}{}", r.hint(label, labels(group))));
    }
}
