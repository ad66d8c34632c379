//! A node's settings. Knows nothing of config files.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tarpan_driver_api::{BridgeSettings, ProcessLimits};
use tarpan_driver_spec::{DriverKind, Plugins};
use tarpan_host::EnvironmentUsers;
use tarpan_model::Labels;
use tarpan_model::id::PoolName;
use tarpan_model::job::Wait;
use tarpan_model::node::{HostNetwork, HostVolume};
use tarpan_model::resources::Amount;
use tarpan_template::Interface;

#[derive(Debug, Clone)]
pub struct NodeConfig {
    /// Empty for the host's name.
    pub name: String,
    pub region: String,
    pub datacenter: String,
    pub class: String,
    pub pool: PoolName,
    pub meta: Labels,
    /// Where the agent serves the API; empty if it serves none.
    pub http_addr: String,
    /// Whether `http_addr` serves HTTPS.
    pub http_tls: bool,
    /// Authenticates a new node to servers that have access control on.
    pub join_token: Option<String>,

    /// Holds the node's id and secret, and what it knows of its allocations.
    pub state_dir: PathBuf,
    /// Holds a directory for each allocation.
    pub alloc_dir: PathBuf,

    /// The drivers that may be offered.
    pub drivers: Vec<DriverKind>,
    pub plugins: Plugins,
    pub bridge: BridgeSettings,
    /// The addresses that ports are given out on. One should be called `default`.
    pub networks: Vec<HostNetwork>,
    /// Without it the addresses of `networks` never change.
    pub address_finder: Option<std::sync::Arc<dyn crate::AddressFinder>>,
    /// Every address of the machine, for templates to look at.
    pub interfaces: Vec<Interface>,
    pub host_volumes: BTreeMap<String, HostVolume>,

    /// Overrides what the machine reports, in MHz.
    pub cpu_total_compute: Option<u64>,
    pub memory_total_mb: Option<u64>,
    pub disk_total_mb: Option<u64>,
    /// The disk space that the scheduler may allocate.
    pub disk_free_mb: Option<u64>,
    pub reserved: Amount,
    pub reserved_cores: Vec<u16>,
    /// Overrides the cores that the agent may run on.
    pub reservable_cores: Option<Vec<u16>>,
    pub reserved_ports: Vec<u16>,
    pub dynamic_ports: RangeInclusive<u16>,

    /// Caps every task's `kill_timeout`.
    pub max_kill_timeout: Duration,
    /// Variables of the agent's environment that tasks do not inherit.
    pub env_denylist: Vec<String>,
    /// Users that tasks of the `user_checked_drivers` may not ask for.
    pub user_denylist: Vec<String>,
    pub user_checked_drivers: Vec<DriverKind>,
    /// The users that `exec` tasks run as.
    pub users: EnvironmentUsers,
    /// The agent's own files and directories, which `exec` tasks do not see.
    pub hidden: Vec<PathBuf>,
    pub disable_remote_exec: bool,
    pub processes: ProcessLimits,
    /// For a container, and for an environment with its containers.
    pub container_processes: ProcessLimits,
    pub gc: GcLimits,
    pub artifacts: ArtifactLimits,
    pub artifact_credentials: crate::ArtifactCredentials,
    /// Without it no metadata service is asked.
    pub cloud: Option<crate::CloudConfig>,
    /// Functions that templates may not call.
    pub template_function_denylist: Vec<String>,
    /// For templates that have no `wait` block of their own.
    pub template_wait: Option<Wait>,
    /// Where templates read keys from. Without it they read variables.
    pub consul: Option<ConsulConfig>,
    /// The agent's DNS server, if it has one.
    pub name_server: Option<std::sync::Arc<dyn crate::NameServer>>,
    /// Receives the connections to the tasks' `secrets/api.sock`. Without it they have no such socket.
    pub task_api: Option<tokio::sync::mpsc::Sender<(tokio::net::UnixStream, tarpan_model::id::Namespace)>>,
    /// Answers the calls that concern the agent as a whole.
    pub agent_calls: Option<tarpan_link::AgentCallHandler>,
    /// Where the node reports its problems.
    pub health: crate::NodeHealth,
    pub suspects: tarpan_crash::Suspects,
    /// Stopping the node stops its tasks and removes all that they left.
    pub throw_away: bool,
}

impl NodeConfig {
    /// The defaults for a node on loopback that keeps everything in `data_dir`.
    pub fn new(data_dir: &Path) -> Self {
        let loopback = HostNetwork {
            name: HostNetwork::DEFAULT.to_owned(),
            device: "lo".to_owned(),
            address: std::net::Ipv4Addr::LOCALHOST.into(),
            reserved_ports: Vec::new(),
            is_fallback: false,
        };
        let secrets = [
            "TARPAN_TOKEN",
            "NOMAD_TOKEN",
            "NOMAD_CLIENT_INTRO_TOKEN",
            "NOMAD_LICENSE",
            "CONSUL_TOKEN",
            "CONSUL_HTTP_TOKEN",
            "CONSUL_HTTP_AUTH",
            "VAULT_TOKEN",
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
            "GOOGLE_APPLICATION_CREDENTIALS",
        ];
        let is_sandboxed = |driver: &DriverKind| driver.spec().has_environment_users();
        Self {
            name: String::new(),
            region: "global".to_owned(),
            datacenter: "dc1".to_owned(),
            class: String::new(),
            pool: PoolName::DEFAULT.into(),
            meta: Labels::new(),
            http_addr: String::new(),
            http_tls: false,
            join_token: None,
            state_dir: data_dir.join("client"),
            alloc_dir: data_dir.join("alloc"),
            drivers: DriverKind::ALL.to_vec(),
            plugins: Plugins::default(),
            bridge: BridgeSettings::default(),
            networks: vec![loopback],
            address_finder: None,
            interfaces: Vec::new(),
            host_volumes: BTreeMap::new(),
            cpu_total_compute: None,
            memory_total_mb: None,
            disk_total_mb: None,
            disk_free_mb: None,
            reserved: Amount::default(),
            reserved_cores: Vec::new(),
            reservable_cores: None,
            reserved_ports: Vec::new(),
            dynamic_ports: 20_000..=32_000,
            max_kill_timeout: Duration::from_secs(30),
            env_denylist: secrets.map(str::to_owned).into(),
            user_denylist: vec!["root".to_owned()],
            user_checked_drivers: DriverKind::ALL.into_iter().filter(is_sandboxed).collect(),
            users: EnvironmentUsers::new(data_dir),
            hidden: vec![data_dir.to_owned()],
            disable_remote_exec: false,
            processes: ProcessLimits::of_machine(),
            container_processes: ProcessLimits::of_kernel(),
            gc: GcLimits::default(),
            artifacts: ArtifactLimits::default(),
            artifact_credentials: crate::ArtifactCredentials::default(),
            cloud: None,
            template_function_denylist: Vec::new(),
            template_wait: None,
            consul: None,
            name_server: None,
            task_api: None,
            agent_calls: None,
            health: crate::NodeHealth::default(),
            suspects: tarpan_crash::Suspects::default(),
            throw_away: false,
        }
    }

    /// The file is read at each dial, so a node that was refused needs no restart.
    pub fn current_join_token(&self) -> Option<String> {
        let token = match &self.join_token {
            Some(token) => tarpan_text::strip_bom(token).trim().to_owned(),
            None => tarpan_files::read_token(&self.state_dir.join("intro_token.jwt")).ok()?,
        };
        (!token.is_empty()).then_some(token)
    }
}

/// Past any of these, the directories of finished allocations are removed, oldest first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GcLimits {
    /// How many finished allocations are kept.
    pub max_allocs: usize,
    pub disk_usage_percent: f64,
    pub inode_usage_percent: f64,
    /// How often disk usage is checked while there is something to remove.
    pub interval: Duration,
}

impl Default for GcLimits {
    fn default() -> Self {
        Self { max_allocs: 50, disk_usage_percent: 80.0, inode_usage_percent: 70.0, interval: Duration::from_secs(60) }
    }
}

/// Bounds on one artifact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ArtifactLimits {
    pub http_timeout: Duration,
    pub http_max_bytes: u64,
    pub git_timeout: Duration,
    pub s3_timeout: Duration,
    pub gcs_timeout: Duration,
    pub max_unpacked_files: u64,
    pub max_unpacked_bytes: u64,
}

impl Default for ArtifactLimits {
    fn default() -> Self {
        Self {
            http_timeout: Duration::from_secs(30 * 60),
            http_max_bytes: 100_000_000_000,
            git_timeout: Duration::from_secs(30 * 60),
            s3_timeout: Duration::from_secs(30 * 60),
            gcs_timeout: Duration::from_secs(30 * 60),
            max_unpacked_files: 4096,
            max_unpacked_bytes: 100_000_000_000,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsulConfig {
    /// `host:port`, or a URL with `http` or `https`.
    pub address: String,
    pub token: Option<String>,
}
