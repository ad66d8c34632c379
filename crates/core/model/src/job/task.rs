//! A task, and the files that it is given.

use serde::{Deserialize, Serialize};

use super::{Affinity, Constraint, Object, RestartPolicy, Service};
use crate::{Labels, id::TaskName, time::Nanos};
use tarpan_driver_spec::DriverKind;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Task {
    pub name: TaskName,
    pub driver: DriverKind,
    pub user: String,
    pub config: Object,
    pub env: Labels,
    pub services: Vec<Service>,
    pub templates: Vec<Template>,
    pub constraints: Vec<Constraint>,
    pub affinities: Vec<Affinity>,
    pub resources: Resources,
    pub restart_policy: RestartPolicy,
    pub dispatch_payload: Option<DispatchPayload>,
    pub lifecycle: Option<Lifecycle>,
    pub meta: Labels,
    pub kill_timeout: Nanos,
    pub log_config: LogConfig,
    pub artifacts: Vec<Artifact>,
    pub leader: bool,
    pub shutdown_delay: Nanos,
    pub volume_mounts: Vec<VolumeMount>,
    /// Empty for the driver's own.
    pub kill_signal: String,
    pub identity: Option<Identity>,
    pub actions: Vec<Action>,
}

/// The ports of a legacy `resources.network` are in the group's network, not here.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Resources {
    /// In MHz; 0 when whole cores are reserved.
    #[serde(rename = "CPU")]
    pub cpu: u32,
    pub cores: u16,
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u32,
    /// 0 for the same as `memory_mb`, -1 for no limit.
    #[serde(rename = "MemoryMaxMB")]
    pub memory_max_mb: i64,
    #[serde(rename = "SecretsMB")]
    pub secrets_mb: u32,
}

words!(Hook { Prestart = "prestart", Poststart = "poststart", Poststop = "poststop" });

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Lifecycle {
    pub hook: Hook,
    pub sidecar: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DispatchPayload {
    pub file: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LogConfig {
    pub max_files: u32,
    #[serde(rename = "MaxFileSizeMB")]
    pub max_file_size_mb: u32,
    pub disabled: bool,
}

words!(ArtifactMode { Any = "any", File = "file", Dir = "dir" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Artifact {
    pub getter_source: String,
    pub getter_options: Labels,
    pub getter_headers: Labels,
    pub getter_mode: ArtifactMode,
    pub getter_insecure: bool,
    pub relative_dest: String,
    pub chown: bool,
}

words!(ChangeMode { Restart = "restart", Noop = "noop", Signal = "signal", Script = "script" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Template {
    pub source_path: String,
    pub dest_path: String,
    pub embedded_tmpl: String,
    pub change_mode: ChangeMode,
    pub change_signal: String,
    pub change_script: Option<ChangeScript>,
    pub once: bool,
    pub splay: Nanos,
    /// In octal.
    pub perms: String,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub left_delim: String,
    pub right_delim: String,
    pub envvars: bool,
    pub wait: Option<Wait>,
    pub err_missing_key: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ChangeScript {
    pub command: String,
    pub args: Vec<String>,
    pub timeout: Nanos,
    pub fail_on_error: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Wait {
    pub min: Option<Nanos>,
    pub max: Option<Nanos>,
}

words!(Propagation { Private = "private", HostToTask = "host-to-task", Bidirectional = "bidirectional" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct VolumeMount {
    pub volume: String,
    pub destination: String,
    pub read_only: bool,
    pub propagation_mode: Propagation,
}

/// How the task is handed the token that proves who it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Identity {
    pub name: String,
    pub audience: Vec<String>,
    pub env: bool,
    pub file: bool,
    pub filepath: String,
}

/// A command that can be run in the task by name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Action {
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
}

impl Task {
    /// What its config says of its network, before interpolation. `None` if it is no container.
    pub fn container_network(&self) -> Option<tarpan_driver_spec::ContainerNetwork> {
        self.driver.container_network(&self.config)
    }
}
