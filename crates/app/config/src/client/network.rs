//! A client's network: the servers that it dials, and the addresses on which its tasks get ports.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use tarpan_hcl1::{Block, Error, Location, SettingError};
use tarpan_model::node::HostNetwork;
use tarpan_node::NodeConfig;
use tarpan_template::Interface;

use super::address_rules::{NetworkBlock, Rule, Rules};
use crate::address::{self, RPC_PORT, is_link_local};
use crate::agent::switch;
use crate::no_effect::{Schema::Keys, Warnings};
use crate::value::{choice, nonzero, numbers, port, set};

pub(super) fn read_servers(client: &mut Block, warnings: &mut Warnings) -> Result<Vec<String>, Error> {
    let server = |text: &str| {
        if text.contains("provider=") {
            return Err(SettingError::invalid(
                "asks a cloud for its servers, which Tarpan cannot; list their addresses or a DNS name",
            ));
        }
        address::host_and_port(text.trim()).map(|(host, port)| address::join(&host, port.unwrap_or(RPC_PORT)))
    };
    let mut join = client.block("server_join")?;
    let servers = [client.list("servers", server)?, join.list("retry_join", server)?].concat();
    warnings.no_effect(
        &mut join,
        "a client dials until it gets through",
        &[Keys("retry_max retry_interval start_join")],
    )?;
    join.finish()?;
    Ok(servers)
}

pub(super) fn is_remote(server: &str) -> bool {
    let host = address::host_and_port(server).map(|(host, _)| host).unwrap_or_default();
    host != "localhost" && !host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Without `host_interfaces` the settings are checked but not looked up. `clustered` says that the agent talks to other
/// machines, which must then reach its tasks: only that takes them off loopback by default.
pub(super) fn read(
    client: &mut Block,
    node: &mut NodeConfig,
    host_interfaces: Option<&[Interface]>,
    clustered: bool,
) -> Result<(), Error> {
    read_dynamic_ports(client, node)?;
    read_bridge(client, node)?;
    let prefer_v6 = client.get("preferred_address_family", choice(&[("ipv4", false), ("ipv6", true)]))? == Some(true);
    let interface_name = |text: &str| {
        host_interfaces.map_or_else(|| Ok(text.to_owned()), |host_interfaces| address::expand(text, host_interfaces))
    };
    let best = |wanted: &dyn Fn(&Interface) -> bool| {
        host_interfaces?
            .iter()
            .filter(|one| wanted(one))
            .min_by_key(|one| (is_link_local(one.address), one.address.is_ipv6() != prefer_v6))
    };
    let mut rules = Rules { prefer_v6, ..Rules::default() };
    let mut add = |name: &str, rule: Rule, found: Option<&Interface>, reserved_ports, location: &Location| {
        if let Some(one) = found {
            node.networks.retain(|network| network.name != name);
            node.networks.push(HostNetwork {
                name: name.into(),
                device: one.name.clone(),
                address: one.address,
                reserved_ports,
                is_fallback: !rule.is_met_by(one),
            });
            rules.by_network.insert(name.to_owned(), rule);
        } else if let Some(host_interfaces) = host_interfaces {
            let known: Vec<String> =
                host_interfaces.iter().map(|one| format!("{} {}", one.name, one.address)).collect();
            return Err(location.error(format!(
                "no address of this machine fits the host network {name:?}; it has {}",
                known.join(", ")
            )));
        }
        Ok(())
    };

    if let (Some(name), Some(location)) =
        (client.get("network_interface", interface_name)?, client.location("network_interface"))
    {
        let rule = Rule { interface: Some(name.clone()), cidr: None };
        add(HostNetwork::DEFAULT, rule, best(&|one| one.name == name), Vec::new(), location)?;
    } else if let Some(external) = best(&|one| clustered && one.default_route)
        .or_else(|| best(&|one| clustered && one.up && !one.address.is_loopback()))
        .or_else(|| best(&|one| clustered && one.address.is_loopback()))
    {
        add(HostNetwork::DEFAULT, Rule::default(), Some(external), Vec::new(), &Location::of("configuration"))?;
    }
    let mut blocks = Vec::<NetworkBlock>::new();
    for (label, mut network) in client.labelled("host_network")? {
        let cidr = network.get("cidr", |text| text.parse::<IpNet>().map_err(|_| not_a_range(text)))?;
        let (name, reserved) = (network.get("interface", interface_name)?, network.get("reserved_ports", numbers)?);
        network.finish()?;
        if cidr.is_none() && name.is_none() {
            return Err(label
                .location
                .error(format!("the host network {:?} needs a `cidr` or an `interface`", label.name)));
        }
        let fits = |one: &Interface| {
            cidr.is_none_or(|cidr| cidr.contains(&one.address)) && name.as_ref().is_none_or(|name| *name == one.name)
        };
        let (rule, reserved_ports) = (Rule { interface: name.clone(), cidr }, reserved.unwrap_or_default());
        // A later block of the same name only adds addresses, but it too must match one.
        let found = best(&fits);
        if found.is_none() || blocks.iter().all(|earlier| earlier.name != label.name) {
            add(&label.name, rule.clone(), found, reserved_ports.clone(), &label.location)?;
        }
        blocks.push(NetworkBlock { name: label.name.clone(), rule, reserved_ports });
    }
    rules.blocks = blocks;
    node.networks = rules.with_further(std::mem::take(&mut node.networks), host_interfaces.unwrap_or_default());
    node.address_finder = Some(std::sync::Arc::new(rules));
    Ok(())
}

fn not_a_range(text: &str) -> SettingError {
    SettingError::expected("a range of addresses such as \"10.0.0.0/24\"", text)
}

fn read_dynamic_ports(client: &mut Block, node: &mut NodeConfig) -> Result<(), Error> {
    let first = nonzero(client.all("min_dynamic_port", port)?).unwrap_or(*node.dynamic_ports.start());
    let last = nonzero(client.all("max_dynamic_port", port)?).unwrap_or(*node.dynamic_ports.end());
    node.dynamic_ports = first..=last;
    match client.location("min_dynamic_port").or(client.location("max_dynamic_port")) {
        Some(location) if first > last => {
            Err(location.error(format!("`min_dynamic_port` ({first}) is above `max_dynamic_port` ({last})")))
        }
        _ => Ok(()),
    }
}

fn read_bridge(client: &mut Block, node: &mut NodeConfig) -> Result<(), Error> {
    let device = |text: &str| match text.len() <= 15 && !text.contains(['/', ' ', ':']) {
        true => Ok(text.to_owned()),
        false => Err(SettingError::expected("the name of a network device, of at most 15 characters", text)),
    };
    let bridge = &mut node.bridge;
    set(&mut bridge.name, client.get("bridge_network_name", device)?);
    set(
        &mut bridge.subnet,
        client.get("bridge_network_subnet", |text| {
            text.parse::<Ipv4Net>().map(|range| range.trunc().to_string()).map_err(|_| not_a_range(text))
        })?,
    );
    set(&mut bridge.allowed_host_ports, client.get("bridge_network_allowed_host_ports", numbers)?);
    bridge.hairpin = switch(client, "bridge_network_hairpin_mode")?;
    set(
        &mut bridge.cni_path,
        client.get("cni_path", |text| text.split_terminator(':').map(crate::value::path).collect())?,
    );
    Ok(())
}
