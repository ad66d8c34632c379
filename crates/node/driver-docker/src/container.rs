//! Decides what container a task is, as the body of the engine's create call, or why the node refuses it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tarpan_driver_api::logs::LogTarget;
use tarpan_driver_api::{Dns, DriverError, Port, ProcessLimits, TaskSpec};
use tarpan_driver_spec::{Capabilities, DockerConfig, DockerPlugin};
use tarpan_text::wildcard;

use super::mounts::{self, Sources};
use super::{engine_log, policy, seccomp};

pub const TASK_LABEL: &str = "tarpan.task_id";
pub const METADATA_LABEL: &str = "tarpan.notes";
/// Log shippers and monitors look for labels with this prefix.
pub const NOMAD_LABELS: &str = "com.hashicorp.nomad";

/// What a later agent needs to adopt the container. Kept in a label.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerMetadata {
    pub boot_id: String,
    pub logs: Option<LogTarget>,
    pub port_map: BTreeMap<String, u16>,
    pub advertise_ipv6: bool,
}

impl ContainerMetadata {
    pub fn of(container: &bollard::models::ContainerInspectResponse) -> Self {
        let metadata = super::engine::label(container, METADATA_LABEL).and_then(|text| serde_json::from_str(text).ok());
        metadata.unwrap_or_default()
    }
}

/// Whether the container is to be in its allocation's network.
pub fn shares_network(task: &TaskSpec, config: &DockerConfig) -> bool {
    task.network.is_some() && config.network_mode.is_none()
}

/// The task's settings for the resolver, each of which overrides its group's.
pub fn dns(task: &TaskSpec, config: &DockerConfig) -> Dns {
    let group = task.dns.clone().or_else(|| task.network.as_ref()?.dns.clone()).unwrap_or_default();
    let pick = |own: &Vec<String>, group| if own.is_empty() { group } else { own.clone() };
    Dns {
        servers: pick(&config.dns_servers, group.servers),
        searches: pick(&config.dns_search_domains, group.searches),
        options: pick(&config.dns_options, group.options),
    }
}

/// The body of the create call, without the image.
pub fn describe(
    task: &TaskSpec,
    config: &DockerConfig,
    plugin: &DockerPlugin,
    max_processes: u64,
    boot_id: String,
    generated: &[(PathBuf, String)],
    sources: &mut Sources,
) -> Result<Value, DriverError> {
    policy::check(task, config, plugin)?;
    let ports = ports(task, config)?;
    let metadata = ContainerMetadata {
        boot_id,
        logs: LogTarget::of(task).filter(|_| !plugin.disable_log_collection),
        port_map: ports.iter().map(|(port, inside)| (port.label.clone(), *inside)).collect(),
        advertise_ipv6: config.advertise_ipv6_address,
    };
    let mounts = config.mounts.iter().map(|mount| mounts::mount(mount, &task.dirs, plugin, sources));
    let mounts = mounts.collect::<Result<Vec<_>, _>>()?;
    let tmpfs = config.tmpfs.iter().map(|entry| entry.split_once(':').unwrap_or((entry, "")));
    let devices = config.devices.iter().map(|device| {
        json!({
            "PathOnHost": device.host_path,
            "PathInContainer": device.container_path,
            "CgroupPermissions": device.cgroup_permissions,
        })
    });
    let mut host = json!({
        "Binds": mounts::binds(task, config, plugin, generated, sources)?,
        "VolumeDriver": config.volume_driver,
        "Mounts": mounts,
        "Tmpfs": tmpfs.collect::<BTreeMap<_, _>>(),
        "Devices": devices.collect::<Vec<_>>(),
        "ReadonlyRootfs": config.readonly_rootfs,
        "StorageOpt": config.storage_opt,
        "LogConfig": logging(task, config, plugin),
        "Init": config.init.then_some(true),
        "Sysctls": config.sysctl,
    });
    extend(&mut host, privileges(task, config, plugin)?);
    extend(&mut host, limits(task, config, plugin, max_processes)?);
    let command: Vec<_> = config.command.iter().chain(&config.args).collect();
    let mut body = json!({
        "Entrypoint": (!config.entrypoint.is_empty()).then_some(&config.entrypoint),
        "Cmd": (!command.is_empty()).then_some(command),
        "Env": variables(&task.env),
        "User": task.user,
        "WorkingDir": config.work_dir,
        "OpenStdin": config.interactive,
        "Tty": config.tty,
        "Labels": labels(task, config, plugin, &metadata),
        "Healthcheck": config.disable_healthchecks.then(|| json!({"Test": ["NONE"]})),
        "HostConfig": host,
    });
    network(&mut body, task, config, &ports)?;
    Ok(body)
}

pub fn variables(env: &BTreeMap<String, String>) -> Vec<String> {
    env.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn privileges(task: &TaskSpec, config: &DockerConfig, plugin: &DockerPlugin) -> Result<Value, DriverError> {
    let (add, drop) =
        match plugin.allow_caps.grant(config.cap_add, config.cap_drop).map_err(DriverError::capabilities)? {
            _ if config.privileged => (Vec::new(), Vec::new()),
            // An engine refuses the name of a capability that is newer than it or its kernel.
            granted if config.cap_add == Capabilities::ALL => (vec!["all"], Capabilities::ALL.without(granted).names()),
            granted => (granted.names(), vec!["all"]),
        };
    let [add, drop] = [add, drop].map(|names| names.into_iter().map(str::to_uppercase).collect::<Vec<_>>());
    let options = config.security_opt.iter().map(|option| seccomp::resolve(option, &task.dirs, plugin));
    Ok(json!({
        "Privileged": config.privileged,
        "CapAdd": add,
        "CapDrop": drop,
        "GroupAdd": config.group_add,
        "SecurityOpt": options.collect::<Result<Vec<_>, _>>()?,
        "Runtime": config.runtime,
        "PidMode": config.pid_mode,
        "IpcMode": config.ipc_mode,
        "UTSMode": config.uts_mode,
        "UsernsMode": config.userns_mode,
        "CgroupnsMode": config.cgroupns,
    }))
}

/// From the `pids_limit` of the job and of the plugin. Only the plugin can go beyond an environment's limit.
pub fn max_processes(asked: Option<i64>, allowed: Option<i64>, node: ProcessLimits) -> Result<u64, DriverError> {
    match (asked, allowed) {
        (Some(asked), Some(allowed)) if asked > allowed => {
            Err(DriverError::Refused(format!("pids_limit is {asked}, but this node allows {allowed} at most")))
        }
        (_, Some(allowed)) => Ok(asked.unwrap_or(allowed).unsigned_abs()),
        (Some(asked), None) => Ok(asked.unsigned_abs().min(node.environment)),
        (None, None) => Ok(node.task),
    }
}

fn limits(
    task: &TaskSpec,
    config: &DockerConfig,
    plugin: &DockerPlugin,
    max_processes: u64,
) -> Result<Value, DriverError> {
    let mut resources = task.resources.clone();
    resources.memory_max_mb = resources.memory_max_mb.max(config.memory_hard_limit.map_or(0, i64::unsigned_abs));
    let (memory, reservation) = resources.memory_bytes();
    let period = config.cpu_hard_limit.then_some(config.cpu_cfs_period.unwrap_or(100_000).unsigned_abs());
    let quota = period.map(|period| period.saturating_mul(resources.cpu_mhz).checked_div(resources.core_mhz));
    let quota = quota.map(|quota| {
        quota.ok_or_else(|| {
            DriverError::Refused("cpu_hard_limit needs the speed of this node's cores, which is unknown".to_owned())
        })
    });
    let ulimits = config.ulimit.iter().map(|limit| json!({"Name": limit.name, "Soft": limit.soft, "Hard": limit.hard}));
    Ok(json!({
        "Memory": memory,
        "MemorySwap": memory,
        "MemoryReservation": reservation,
        "CpuShares": resources.cpu_shares(),
        "CpuPeriod": period,
        "CpuQuota": quota.transpose()?.map(|quota| quota.max(1000)),
        "CpusetCpus": resources.cpuset().or(config.cpuset_cpus.clone()),
        "PidsLimit": max_processes,
        "OomScoreAdj": config.oom_score_adj.or(plugin.oom_score_adj),
        "ShmSize": config.shm_size,
        "Ulimits": ulimits.collect::<Vec<_>>(),
    }))
}

/// The default is `local`, since `json-file` changes bytes that are not UTF-8, and characters at which it cuts a line.
fn logging(task: &TaskSpec, config: &DockerConfig, plugin: &DockerPlugin) -> Value {
    let asked = config.logging.as_ref().or(plugin.logging.as_ref());
    let driver = asked.map_or("local", |logging| &logging.driver);
    match asked {
        Some(logging) if !logging.config.is_empty() || !["local", "json-file"].contains(&driver) => {
            json!({"Type": driver, "Config": logging.config})
        }
        // What the engine keeps is what an agent that was down can still collect.
        _ => {
            let max_size = engine_log::file_bytes(task).to_string();
            json!({"Type": driver, "Config": {"max-file": "2", "max-size": max_size, "compress": "false"}})
        }
    }
}

fn labels(
    task: &TaskSpec,
    config: &DockerConfig,
    plugin: &DockerPlugin,
    metadata: &ContainerMetadata,
) -> BTreeMap<String, String> {
    let wanted = task
        .labels
        .iter()
        .filter(|(name, _)| plugin.extra_labels.iter().any(|pattern| wildcard::matches(pattern, name)));
    let mut labels = config.labels.clone();
    labels.extend(wanted.map(|(name, value)| (format!("{NOMAD_LABELS}.{name}"), value.clone())));
    labels.insert(format!("{NOMAD_LABELS}.alloc_id"), task.alloc_id.clone());
    labels.insert(TASK_LABEL.to_owned(), task.id.to_string());
    labels.insert(METADATA_LABEL.to_owned(), serde_json::to_string(metadata).unwrap_or_default());
    labels
}

/// The ports that the container serves, each with its number inside.
fn ports<'a>(task: &'a TaskSpec, config: &DockerConfig) -> Result<Vec<(&'a Port, u16)>, DriverError> {
    let mut labels: Vec<_> = config.ports.iter().chain(config.port_map.keys()).collect();
    labels.sort();
    labels.dedup();
    let find = |label: &String| {
        let port = task.ports.iter().find(|port| port.label == *label);
        let port =
            port.ok_or_else(|| DriverError::Refused(format!("no network block has a port labelled {label:?}")))?;
        Ok((port, config.port_map.get(label).copied().or(port.to).unwrap_or(port.host_port)))
    };
    labels.into_iter().map(find).collect()
}

fn network(
    body: &mut Value,
    task: &TaskSpec,
    config: &DockerConfig,
    ports: &[(&Port, u16)],
) -> Result<(), DriverError> {
    let endpoint =
        [&config.ipv4_address, &config.ipv6_address].iter().any(|a| a.is_some()) || !config.network_aliases.is_empty();
    if shares_network(task, config) {
        if endpoint || config.hostname.is_some() || config.mac_address.is_some() {
            let why = "in bridge mode the group owns the network, so a task cannot set hostname, mac_address, \
                       ipv4_address, ipv6_address or network_aliases; the network block takes a hostname";
            return Err(DriverError::Refused(why.to_owned()));
        }
        let holder = task.network.as_ref().and_then(|network| network.holder.as_ref());
        let holder = holder
            .ok_or_else(|| DriverError::Refused("the allocation's network was not made for containers".to_owned()))?;
        body["HostConfig"]["NetworkMode"] = format!("container:{holder}").into();
        return Ok(());
    }
    let mode = config.network_mode.as_deref().unwrap_or("default");
    let (mut exposed, mut bindings) = (Map::new(), BTreeMap::<_, Vec<_>>::new());
    let publishes = !matches!(mode, "host" | "none") && !mode.starts_with("container:");
    for (port, inside) in ports.iter().filter(|_| publishes) {
        for key in ["tcp", "udp"].map(|protocol| format!("{inside}/{protocol}")) {
            exposed.insert(key.clone(), json!({}));
            bindings
                .entry(key)
                .or_default()
                .push(json!({"HostIp": port.host_ip, "HostPort": port.host_port.to_string()}));
        }
    }
    let dns = dns(task, config);
    extend(
        &mut body["HostConfig"],
        json!({
            "NetworkMode": mode,
            "PortBindings": bindings,
            "Dns": dns.servers,
            "DnsSearch": dns.searches,
            "DnsOptions": dns.options,
            "ExtraHosts": config.extra_hosts,
        }),
    );
    extend(body, json!({"Hostname": config.hostname, "MacAddress": config.mac_address, "ExposedPorts": exposed}));
    if endpoint {
        body["NetworkingConfig"]["EndpointsConfig"][mode] = json!({
            "Aliases": config.network_aliases,
            "IPAMConfig": {"IPv4Address": config.ipv4_address, "IPv6Address": config.ipv6_address},
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_cannot_lift_its_limit_on_processes_beyond_its_environments() {
        let limit = |asked, allowed| {
            max_processes(asked, allowed, ProcessLimits { task: 100, environment: 300, all: 350 }).ok()
        };
        assert_eq!([None, Some(200), Some(4_000_000)].map(|asked| limit(asked, None)), [100, 200, 300].map(Some));
        assert_eq!([None, Some(400), Some(501)].map(|asked| limit(asked, Some(500))), [Some(500), Some(400), None]);
    }
}
