//! What the Docker runtime starts. Each field is the key of the same name in a `docker` task's config.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::reader::{Expected, Reader};
use crate::{Capabilities, DockerDevice, DockerMount, DockerVolume};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DockerConfig {
    pub image: String,
    pub load: Option<String>,
    pub force_pull: bool,
    pub image_pull_timeout: Option<Duration>,
    pub auth: Option<RegistryAuth>,
    pub auth_soft_fail: bool,

    pub command: Option<String>,
    pub args: Vec<String>,
    pub entrypoint: Vec<String>,
    pub work_dir: Option<String>,
    pub init: bool,
    pub interactive: bool,
    pub tty: bool,
    pub labels: BTreeMap<String, String>,
    pub logging: Option<DockerLogging>,
    pub disable_healthchecks: bool,

    pub ports: Vec<String>,
    pub port_map: BTreeMap<String, u16>,
    pub network_mode: Option<String>,
    pub network_aliases: Vec<String>,
    pub hostname: Option<String>,
    pub mac_address: Option<String>,
    pub ipv4_address: Option<String>,
    pub ipv6_address: Option<String>,
    pub advertise_ipv6_address: bool,
    pub dns_servers: Vec<String>,
    pub dns_search_domains: Vec<String>,
    pub dns_options: Vec<String>,
    pub extra_hosts: Vec<String>,

    pub volumes: Vec<DockerVolume>,
    pub volume_driver: Option<String>,
    /// Both `mount` blocks and the older `mounts` list.
    pub mounts: Vec<DockerMount>,
    pub tmpfs: Vec<String>,
    pub devices: Vec<DockerDevice>,
    pub readonly_rootfs: bool,
    pub storage_opt: BTreeMap<String, String>,

    pub privileged: bool,
    pub cap_add: Capabilities,
    pub cap_drop: Capabilities,
    pub group_add: Vec<String>,
    pub security_opt: Vec<String>,
    pub runtime: Option<String>,
    pub pid_mode: Option<String>,
    pub ipc_mode: Option<String>,
    pub uts_mode: Option<String>,
    pub userns_mode: Option<String>,
    pub cgroupns: Option<String>,
    pub sysctl: BTreeMap<String, String>,

    pub ulimit: Vec<Ulimit>,
    /// In bytes.
    pub shm_size: Option<i64>,
    /// In MiB.
    pub memory_hard_limit: Option<i64>,
    pub cpu_hard_limit: bool,
    /// In microseconds.
    pub cpu_cfs_period: Option<i64>,
    pub cpuset_cpus: Option<String>,
    pub pids_limit: Option<i64>,
    pub oom_score_adj: Option<i64>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct RegistryAuth {
    pub username: Option<String>,
    pub password: Option<String>,
    pub email: Option<String>,
    pub server_address: Option<String>,
}

impl fmt::Debug for RegistryAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryAuth").field("username", &self.username).finish_non_exhaustive()
    }
}

/// One of the engine's logging drivers, with its options.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DockerLogging {
    pub driver: String,
    pub config: BTreeMap<String, String>,
}

impl DockerLogging {
    pub(crate) fn read(fields: &mut Reader) -> Self {
        let driver = fields.text("type").or(fields.text("driver"));
        Self { driver: driver.unwrap_or_else(|| "json-file".to_owned()), config: fields.map("config") }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ulimit {
    pub name: String,
    pub soft: i64,
    pub hard: i64,
}

impl DockerConfig {
    pub(crate) fn read(f: &mut Reader) -> Self {
        f.unsupported("isolation", "it is for Windows containers");
        f.unsupported("container_exists_attempts", "a container that exists already is adopted");
        let positive = |f: &mut Reader, key| f.integer(key, 0, i64::MAX).filter(|number| *number > 0);
        Self {
            image: f.required("image"),
            load: f.text("load"),
            force_pull: f.flag("force_pull"),
            image_pull_timeout: f.duration("image_pull_timeout"),
            auth: f.block("auth", |f| RegistryAuth {
                username: f.text("username"),
                password: f.text("password"),
                email: f.text("email"),
                server_address: f.text("server_address"),
            }),
            auth_soft_fail: f.flag("auth_soft_fail"),
            command: f.text("command"),
            args: f.list("args"),
            entrypoint: f.list("entrypoint"),
            work_dir: f.text("work_dir"),
            init: f.flag("init"),
            interactive: f.flag("interactive"),
            tty: f.flag("tty"),
            labels: f.map("labels"),
            logging: f.block("logging", DockerLogging::read),
            disable_healthchecks: f.block("healthchecks", |f| f.flag("disable")).unwrap_or(false),
            ports: f.list("ports"),
            port_map: read_port_map(f),
            network_mode: f.text("network_mode"),
            network_aliases: f.list("network_aliases"),
            hostname: f.text("hostname"),
            mac_address: f.text("mac_address"),
            ipv4_address: f.text("ipv4_address"),
            ipv6_address: f.text("ipv6_address"),
            advertise_ipv6_address: f.flag("advertise_ipv6_address"),
            dns_servers: f.list("dns_servers"),
            dns_search_domains: f.list("dns_search_domains"),
            dns_options: f.list("dns_options"),
            extra_hosts: f.parsed_list("extra_hosts", |text| match text.split_once(':') {
                Some((host, address)) if !host.is_empty() && !address.is_empty() => Ok(text.to_owned()),
                _ => Err(Expected::new("a list of \"host:address\"")),
            }),
            volumes: f.parsed_list("volumes", DockerVolume::parse),
            volume_driver: f.text("volume_driver"),
            mounts: [f.blocks("mount", DockerMount::read), f.blocks("mounts", DockerMount::read)].concat(),
            tmpfs: f.list("tmpfs"),
            devices: f.blocks("devices", DockerDevice::read),
            readonly_rootfs: f.flag("readonly_rootfs"),
            storage_opt: f.map("storage_opt"),
            privileged: f.flag("privileged"),
            cap_add: Capabilities::read(f, "cap_add").unwrap_or_default(),
            cap_drop: Capabilities::read(f, "cap_drop").unwrap_or_default(),
            group_add: f.list("group_add"),
            security_opt: f.list("security_opt"),
            runtime: f.text("runtime"),
            pid_mode: f.text("pid_mode"),
            ipc_mode: f.text("ipc_mode"),
            uts_mode: f.text("uts_mode"),
            userns_mode: f.text("userns_mode"),
            cgroupns: f.choice("cgroupns", &["host", "private"]),
            sysctl: f.map("sysctl"),
            ulimit: read_ulimits(f),
            shm_size: positive(f, "shm_size"),
            memory_hard_limit: positive(f, "memory_hard_limit"),
            cpu_hard_limit: f.flag("cpu_hard_limit"),
            cpu_cfs_period: f.integer("cpu_cfs_period", 1000, 1_000_000),
            cpuset_cpus: f.text("cpuset_cpus"),
            pids_limit: positive(f, "pids_limit"),
            oom_score_adj: f.integer("oom_score_adj", 0, 1000),
        }
    }
}

fn read_port_map(fields: &mut Reader) -> BTreeMap<String, u16> {
    let port = |text: &str| text.parse().map_err(|_| Expected::new("a port number"));
    let entries = fields.map("port_map").into_iter();
    entries
        .filter_map(|(label, text)| fields.convert(&format!("port_map.{label}"), &text, port).map(|p| (label, p)))
        .collect()
}

fn read_ulimits(fields: &mut Reader) -> Vec<Ulimit> {
    let limits = |text: &str| {
        let (soft, hard) = text.split_once(':').unwrap_or((text, text));
        soft.parse().ok().zip(hard.parse().ok()).ok_or_else(|| Expected::new("a number or \"soft:hard\""))
    };
    let entries = fields.map("ulimit").into_iter();
    entries
        .filter_map(|(name, text)| {
            let (soft, hard) = fields.convert(&format!("ulimit.{name}"), &text, limits)?;
            Some(Ulimit { name, soft, hard })
        })
        .collect()
}
