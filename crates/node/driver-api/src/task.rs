//! A driver's description of a task to run. Knows nothing of jobs.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tarpan_driver_spec::DriverKind;
use tarpan_host::{User, safe_name};

use crate::{AllocNetwork, Dns, Mount, Resources};

/// One run of one task: each restart has a new id. Safe as the name of a file, a cgroup or a container.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TaskId(String);

impl TaskId {
    /// The same arguments always give the same id, so a restarted agent can work it out again.
    pub fn new(alloc_id: &str, task: &str, run: u64) -> Self {
        Self(format!("{}-{}-{run}", safe_name(task), safe_name(alloc_id)))
    }

    /// The `run` that it was made from, if it is a run of this task.
    pub fn run_of(&self, alloc_id: &str, task: &str) -> Option<u64> {
        let run = self.0.rsplit_once('-')?.1.parse().ok()?;
        (*self == Self::new(alloc_id, task, run)).then_some(run)
    }

    pub fn is_of(&self, alloc_id: &str) -> bool {
        self.0.rsplit_once('-').is_some_and(|(rest, _)| rest.ends_with(&format!("-{}", safe_name(alloc_id))))
    }

    pub fn from_stored(id: String) -> Self {
        Self(id)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Clone)]
pub struct TaskSpec {
    pub id: TaskId,
    pub alloc_id: String,
    /// Its tasks on a node share a limit on processes.
    pub environment: String,
    /// The task's name, which also names its log files.
    pub name: String,
    pub dirs: TaskDirs,
    /// It says how `config` is read.
    pub driver: DriverKind,
    /// The `config` block, interpolated.
    pub config: serde_json::Map<String, serde_json::Value>,
    /// The whole environment: drivers pass on nothing of the agent's.
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    /// The id of the environment's own user, for an `exec` task that runs as none of the host's.
    pub environment_uid: u32,
    /// The agent's own files and directories, which no sandbox shows.
    pub hidden: Vec<PathBuf>,
    pub resources: Resources,
    /// Every port of the allocation that the task may name.
    pub ports: Vec<Port>,
    /// Host volumes.
    pub mounts: Vec<Mount>,
    pub dns: Option<Dns>,
    pub logs: LogSettings,
    /// The allocation's `ephemeral_disk`, against which all that a driver stores for the task is counted.
    pub disk_mb: u64,
    /// The allocation's own network; without one, the host's.
    pub network: Option<AllocNetwork>,
    /// Facts that the docker plugin's `extra_labels` picks from: `job_name`, `job_id`, `task_group_name`,
    /// `task_name`, `namespace`, `node_name`, `node_id`, `parent_job_id`.
    pub labels: BTreeMap<String, String>,
}

impl TaskSpec {
    /// A task with only its id and directories set.
    pub fn new(alloc_id: &str, name: &str, run: u64, alloc_root: &Path) -> Self {
        Self {
            id: TaskId::new(alloc_id, name, run),
            alloc_id: alloc_id.to_owned(),
            environment: String::new(),
            name: name.to_owned(),
            dirs: TaskDirs { alloc_root: alloc_root.to_owned(), task: alloc_root.join(name) },
            driver: DriverKind::default(),
            config: serde_json::Map::new(),
            env: BTreeMap::new(),
            user: None,
            environment_uid: User::NOBODY,
            hidden: Vec::new(),
            resources: Resources::default(),
            ports: Vec::new(),
            mounts: Vec::new(),
            dns: None,
            logs: LogSettings::default(),
            disk_mb: 300,
            network: None,
            labels: BTreeMap::new(),
        }
    }
}

/// Absolute paths on the host. The caller makes these directories, and those that the methods name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskDirs {
    pub alloc_root: PathBuf,
    pub task: PathBuf,
}

impl TaskDirs {
    pub fn shared(&self) -> PathBuf {
        self.alloc_root.join("alloc")
    }

    pub fn logs(&self) -> PathBuf {
        self.alloc_root.join("alloc/logs")
    }

    pub fn local(&self) -> PathBuf {
        self.task.join("local")
    }

    pub fn secrets(&self) -> PathBuf {
        self.task.join("secrets")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub label: String,
    pub host_ip: IpAddr,
    pub host_port: u16,
    /// The port inside the container or network namespace, if it differs.
    pub to: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSettings {
    pub max_files: u32,
    pub max_file_bytes: u64,
    pub disabled: bool,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { max_files: 10, max_file_bytes: 10 << 20, disabled: false }
    }
}
