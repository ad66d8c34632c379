//! Describes a process to launch: its program, its limits and privileges, and its sandbox.
//!
//! Invariant: these types are part of the keeper's protocol and records, so a new field has a default.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tarpan_host::User;

use crate::ProcessLimits;
use crate::cgroup::Cgroup;

/// What an `exec` task sees of the host. The last two hold what `/etc/resolv.conf` often links to.
pub const SYSTEM_DIRS: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/run/resolvconf", "/run/systemd/resolve"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// What a task shares with the commands that are run inside it. Paths are as the task sees them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessContext {
    pub task_dir: PathBuf,
    /// A command below this is made executable, as a downloaded one is not.
    pub own_files: PathBuf,
    pub work_dir: PathBuf,
    pub user: Option<User>,
    pub privileges: Option<Privileges>,
    pub cgroup: Option<Cgroup>,
    /// On the host.
    pub network: Option<PathBuf>,
    pub open_files: Option<u64>,
    pub oom_score_adj: Option<i64>,
    #[serde(default)]
    pub processes: Option<ProcessLimits>,
}

/// Sets of capabilities, and the filter on system calls.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Privileges {
    /// What the task has if it is root, and can never exceed.
    pub bound: u64,
    /// What it has as another user.
    pub ambient: u64,
    #[serde(default)]
    pub seccomp: bool,
}

/// The task's own root file system and namespaces.
#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxSpec {
    pub root: PathBuf,
    /// The host's directories that the task may read, each in its usual place.
    pub system: Vec<PathBuf>,
    /// The agent's own files and directories, which are left out.
    #[serde(default)]
    pub hidden: Vec<PathBuf>,
    /// The id that the sandbox's user database gives `nobody`, if it is not the host's.
    #[serde(default)]
    pub nobody: Option<u32>,
    pub mounts: Vec<Mount>,
    /// Contents by path, laid over the host's files.
    pub files: BTreeMap<PathBuf, String>,
    pub own_pids: bool,
    pub own_ipc: bool,
    pub hostname: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub host_path: PathBuf,
    /// A relative path starts at the task's root.
    pub task_path: PathBuf,
    pub read_only: bool,
    pub propagation: Propagation,
    /// `z` or `Z`; for containers only.
    pub selinux_label: Option<String>,
}

/// Whether mounts made later below a volume show on its other side.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Propagation {
    #[default]
    Private,
    HostToTask,
    Bidirectional,
}
