//! Describes the machine under the attribute names that Nomad's job files use.

use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};
use tarpan_driver_spec::Signal;
use tarpan_model::Labels;
use tarpan_model::cluster::Format;
use tarpan_model::id::NodeId;
use tarpan_model::node::{HostNetwork, NodeInfo};
use tarpan_model::resources::Amount;

use super::procfs::{self, field, read};
use crate::{NodeConfig, NodeError};

/// The release whose job files Tarpan runs, for constraints on `attr.nomad.version`.
const NOMAD_VERSION: &str = "1.11.3";
/// For processors that do not report their speed, such as many ARM ones.
const ASSUMED_MHZ: u64 = 2000;

/// Everything except the drivers, the bridge and the meta.
pub(super) fn take(config: &NodeConfig, id: NodeId) -> Result<NodeInfo, NodeError> {
    let system = rustix::system::uname();
    let hostname = system.nodename().to_string_lossy();
    let (cpuinfo, (os_name, os_version)) = (read("/proc/cpuinfo"), super::distribution::identify(""));

    let allowed = allowed_cores();
    let count = allowed.len().max(1) as u64;
    let mhz = core_speed(&cpuinfo);
    let cpu = config.cpu_total_compute.unwrap_or(mhz * count);
    let core_mhz = (cpu / count).max(1);
    let (kept_back, cores): (Vec<u16>, Vec<u16>) = config
        .reservable_cores
        .as_ref()
        .unwrap_or(&allowed)
        .iter()
        .partition(|core| config.reserved_cores.contains(core));
    let reserved =
        config.reserved + Amount { cpu: core_mhz.saturating_mul(kept_back.len() as u64), ..Amount::default() };

    let measured = || procfs::memory_bytes(&read("/proc/meminfo"), "MemTotal");
    let memory = config.memory_total_mb.map(megabytes).or_else(measured).ok_or(NodeError::UnknownMemory)?;
    let disk = procfs::disk(&config.alloc_dir);
    let disk_total = config.disk_total_mb.map_or(disk.size_bytes, megabytes);
    let disk_free = config.disk_free_mb.map_or(disk.available_bytes.min(disk_total), megabytes);

    let default_network = config.networks.iter().find(|network| network.name == HostNetwork::DEFAULT);
    let unified_cgroups = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    let text = |value: Option<&str>| value.unwrap_or_default().to_owned();
    let attributes = [
        ("cpu.arch", architecture().to_owned()),
        ("cpu.frequency", mhz.to_string()),
        ("cpu.modelname", text(field(&cpuinfo, "model name"))),
        ("cpu.numcores", count.to_string()),
        ("cpu.reservablecores", cores.len().to_string()),
        ("cpu.totalcompute", cpu.to_string()),
        ("cpu.usablecompute", cpu.saturating_sub(reserved.cpu).to_string()),
        ("kernel.arch", system.machine().to_string_lossy().into_owned()),
        ("kernel.landlock", tarpan_sys::landlock_version().map(|version| format!("v{version}")).unwrap_or_default()),
        ("kernel.name", system.sysname().to_string_lossy().to_lowercase()),
        ("kernel.version", system.release().to_string_lossy().into_owned()),
        ("memory.totalbytes", memory.to_string()),
        ("nomad.service_discovery", "true".to_owned()),
        ("nomad.version", NOMAD_VERSION.to_owned()),
        ("os.cgroups.version", if unified_cgroups { "2" } else { "1" }.to_owned()),
        ("os.name", os_name),
        ("os.signals", Signal::all().map(Signal::name).collect::<Vec<_>>().join(",")),
        ("os.version", os_version),
        ("tarpan.version", env!("CARGO_PKG_VERSION").to_owned()),
        ("unique.advertise.address", config.http_addr.clone()),
        ("unique.hostname", hostname.to_string()),
        (super::addresses::ATTRIBUTE, default_network.map(|network| network.address.to_string()).unwrap_or_default()),
        ("unique.storage.bytesfree", disk_free.to_string()),
        ("unique.storage.bytestotal", disk_total.to_string()),
        ("unique.storage.volume", disk.device),
    ];
    let known = attributes.into_iter().filter(|(_, value)| !value.is_empty());

    Ok(NodeInfo {
        format: Format::CURRENT,
        id,
        name: if config.name.is_empty() { hostname.to_string() } else { config.name.clone() },
        datacenter: config.datacenter.clone(),
        class: config.class.clone(),
        pool: config.pool.clone(),
        http_addr: config.http_addr.clone(),
        http_tls: config.http_tls,
        attributes: known.map(|(name, value)| (name.to_owned(), value)).chain(numa_nodes()).collect(),
        total: Amount { cpu, memory_mb: memory >> 20, disk_mb: disk_free >> 20 },
        reserved,
        cores,
        core_mhz,
        networks: config.networks.clone(),
        addresses: config.address_finder.as_ref().map(|finder| finder.addresses()).unwrap_or_default(),
        reserved_ports: config.reserved_ports.clone(),
        min_dynamic_port: *config.dynamic_ports.start(),
        max_dynamic_port: *config.dynamic_ports.end(),
        host_volumes: config.host_volumes.clone(),
        ..NodeInfo::default()
    })
}

/// How many NUMA nodes the machine has, and the cores of each.
fn numa_nodes() -> Labels {
    const DIR: &str = "/sys/devices/system/node";
    let names = std::fs::read_dir(DIR).into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
    let nodes = names.filter(|name| name.strip_prefix("node").is_some_and(|number| number.parse::<u16>().is_ok()));
    let mut found: Labels =
        nodes.map(|node| (format!("numa.{node}.cores"), read(&format!("{DIR}/{node}/cpulist")))).collect();
    if !found.is_empty() {
        found.insert("numa.node.count".to_owned(), found.len().to_string());
    }
    found
}

fn megabytes(count: u64) -> u64 {
    count.saturating_mul(1 << 20)
}

fn allowed_cores() -> Vec<u16> {
    let Ok(set) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|core| set.is_set(*core)).filter_map(|core| u16::try_from(core).ok()).collect()
}

fn core_speed(cpuinfo: &str) -> u64 {
    let top = read("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq").parse::<u64>().ok().map(|khz| khz / 1000);
    let present = || Some(field(cpuinfo, "cpu MHz")?.parse::<f64>().ok()? as u64);
    top.or_else(present).filter(|mhz| *mhz > 0).unwrap_or(ASSUMED_MHZ)
}

/// As Go names it.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use tarpan_testkit::{http, needs, nomad};

    use super::*;

    #[test]
    fn the_machine_has_the_attributes_that_nomad_gives_it() {
        needs!(Program("nomad"));
        // Other code reports the drivers and the bridge. Tarpan has neither Nomad's plugins nor its commit.
        let elsewhere = ["driver.", "nomad.bridge.", "plugins.", "nomad.revision"];
        // These depend on the moment, on the agent's settings or on its release.
        let varying = "cpu.frequency cpu.totalcompute cpu.usablecompute cpu.reservablecores nomad.version os.signals \
            unique.advertise.address unique.storage.bytesfree";
        let nomad = nomad::Agent::start(r#"client { options = { "driver.allowlist" = "raw_exec" } }"#);
        let get = |path: &str| serde_json::from_str::<Value>(&http::get(&nomad.address, path).unwrap().body).unwrap();
        let node = get(&format!("/v1/node/{}", get("/v1/nodes")[0]["ID"].as_str().unwrap()));
        let theirs: Labels = serde_json::from_value(node["Attributes"].clone()).unwrap();

        let dir = tarpan_testkit::Scratch::new();
        let alloc_dir = dir.path().to_owned();
        let config = NodeConfig { alloc_dir, http_addr: nomad.address.clone(), ..NodeConfig::new(dir.path()) };
        let ours = take(&config, NodeId::default()).unwrap().attributes;
        assert!(theirs.contains_key("os.version"));
        for (name, value) in theirs.iter().filter(|(name, _)| !elsewhere.iter().any(|it| name.starts_with(it))) {
            if varying.split(' ').any(|it| it == name) {
                assert!(ours.contains_key(name), "{name}");
            } else {
                assert_eq!(ours.get(name), Some(value), "{name}");
            }
        }
        assert!(theirs["os.signals"].split(',').all(|name| ours["os.signals"].split(',').any(|it| it == name)));
    }
}
