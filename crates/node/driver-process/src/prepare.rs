//! Decides how a `raw_exec` or `exec` task is to be launched, or why it may not be.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};
use tarpan_driver_api::logs::LogTarget;
use tarpan_driver_api::{DriverError, Mount, ProcessLimits, Propagation, TaskSpec, etc_files};
use tarpan_driver_spec::{
    Capabilities, DeniedIds, DriverConfig, DriverKind, ExecConfig, ExecPlugin, NamespaceMode, RawExecPlugin,
};
use tarpan_host::{OPEN_FILES, User, is_root};
use tarpan_sandbox::cgroup::Cgroup;
use tarpan_sandbox::{Privileges, ProcessContext, Program, SYSTEM_DIRS, SandboxSpec};

use crate::keeper::protocol::Launch;

pub type Env = BTreeMap<String, String>;

/// What holds for all process tasks of a node.
pub struct NodeSettings {
    pub id: String,
    pub processes: ProcessLimits,
}

/// Returns the user, if tasks may run as that one.
fn permit(user: Option<User>, denied: &DeniedIds) -> Result<Option<User>, DriverError> {
    let (own_uid, own_gid) = (geteuid().as_raw(), getegid().as_raw());
    let (uid, gids) = user.as_ref().map_or((own_uid, vec![own_gid]), |user| (user.uid, user.groups.clone()));
    let refuse = |why| Err(DriverError::Refused(why));
    if denied.uids.iter().any(|range| range.contains(&uid)) {
        return refuse(format!("tasks may not run as uid {uid} on this node (denied_host_uids)"));
    }
    if let Some(gid) = gids.iter().find(|gid| denied.gids.iter().any(|range| range.contains(gid))) {
        return refuse(format!("tasks may not run with gid {gid} on this node (denied_host_gids)"));
    }
    match user {
        Some(user) if user.uid != own_uid && !is_root() => {
            refuse(format!("only an agent that is root can run a task as {:?}", user.name))
        }
        user => Ok(user),
    }
}

/// What both drivers' launches have in common.
fn launch(driver: DriverKind, node: &NodeSettings, task: &TaskSpec, user: Option<User>, program: Program) -> Launch {
    let context = ProcessContext {
        task_dir: task.dirs.task.clone(),
        own_files: task.dirs.alloc_root.clone(),
        work_dir: task.dirs.task.clone(),
        user,
        privileges: None,
        cgroup: Cgroup::for_task(&node.id, &task.environment, task.id.as_str(), &task.resources),
        network: task.network.as_ref().map(|network| network.namespace.clone()),
        open_files: *OPEN_FILES,
        oom_score_adj: None,
        processes: Some(node.processes),
    };
    let (id, resources) = (task.id.clone(), task.resources.clone());
    Launch { id, driver, program, context, resources, logs: LogTarget::of(task), sandbox: None }
}

pub fn raw_exec(
    plugin: &RawExecPlugin,
    node: &NodeSettings,
    task: &TaskSpec,
    user: Option<User>,
    program: impl FnOnce(&str, &[String]) -> Program,
) -> Result<Launch, DriverError> {
    let DriverConfig::Host(config) = task.driver.parse_config(&task.config)? else {
        return Err(DriverError::wrong_runtime(task.driver));
    };
    if !task.mounts.is_empty() {
        return Err(DriverError::Refused(
            "raw_exec cannot mount volumes; use exec, or the path on the host".to_owned(),
        ));
    }
    let user = permit(user, &plugin.denied)?;
    let mut launch = launch(DriverKind::RawExec, node, task, user, program(&config.command, &config.args));
    launch.context.work_dir = config.work_dir.map_or(launch.context.work_dir, PathBuf::from);
    launch.context.oom_score_adj = config.oom_score_adj;
    launch.context.cgroup.take_if(|_| plugin.no_cgroups);
    Ok(launch)
}

fn privileges(plugin: &ExecPlugin, config: &ExecConfig, as_root: bool) -> Result<Privileges, DriverError> {
    let allowed = plugin.allow_caps.unwrap_or(if as_root { Capabilities::usual() } else { Capabilities::HARMLESS });
    let bound = allowed.grant(config.cap_add, config.cap_drop).map_err(DriverError::capabilities)?;
    let ambient = bound.within(config.cap_add.with(Capabilities::NET_BIND_SERVICE));
    Ok(Privileges { bound: bound.bits(), ambient: ambient.bits(), seccomp: plugin.seccomp })
}

/// Whether the task gets a namespace of its own.
fn is_private(
    key: &str,
    asked: Option<NamespaceMode>,
    default: NamespaceMode,
    plugin: &ExecPlugin,
) -> Result<bool, DriverError> {
    match asked.unwrap_or(default) {
        NamespaceMode::Private => Ok(true),
        NamespaceMode::Host if plugin.allow_host_modes || default == NamespaceMode::Host => Ok(false),
        NamespaceMode::Host => Err(DriverError::Refused(format!(
            "{key} = \"host\" needs allow_host_modes = true in the agent's exec plugin config"
        ))),
    }
}

pub fn exec(
    plugin: &ExecPlugin,
    node: &NodeSettings,
    task: &TaskSpec,
    user: Option<User>,
    program: impl FnOnce(&str, &[String]) -> Program,
) -> Result<Launch, DriverError> {
    let DriverConfig::Sandbox(config) = task.driver.parse_config(&task.config)? else {
        return Err(DriverError::wrong_runtime(task.driver));
    };
    let user = permit(user, &plugin.denied)?;
    let privileges = privileges(plugin, &config, user.as_ref().is_none_or(|user| user.uid == 0))?;
    let own_pids = is_private("pid_mode", config.pid_mode, plugin.default_pid_mode, plugin)?;
    let own_ipc = is_private("ipc_mode", config.ipc_mode, plugin.default_ipc_mode, plugin)?;
    let mounts_on_host = task.mounts.iter().any(|mount| mount.propagation == Propagation::Bidirectional);
    if mounts_on_host && privileges.bound & Capabilities::SYS_ADMIN.bits() == 0 {
        let why = "a volume_mount whose propagation_mode is bidirectional needs sys_admin in the task's cap_add, \
                   and in the exec plugin's allow_caps";
        return Err(DriverError::Refused(why.to_owned()));
    }
    let nobody = user.as_ref().and_then(User::id_as_nobody);
    let mut launch = launch(DriverKind::Exec, node, task, user, program(&config.command, &config.args));
    let root = Path::new("/");
    launch.context = ProcessContext {
        task_dir: root.into(),
        own_files: root.into(),
        work_dir: config.work_dir.map_or(root.into(), PathBuf::from),
        privileges: Some(privileges),
        ..launch.context
    };
    let shared = Mount {
        host_path: task.dirs.shared(),
        task_path: "/alloc".into(),
        read_only: false,
        propagation: Propagation::Private,
        selinux_label: None,
    };
    let volumes = task.mounts.iter().map(|mount| Mount { task_path: root.join(&mount.task_path), ..mount.clone() });
    let files = etc_files(task.network.as_ref(), task.dns.as_ref(), &[]);
    launch.sandbox = Some(SandboxSpec {
        root: task.dirs.task.clone(),
        system: SYSTEM_DIRS.map(PathBuf::from).into(),
        hidden: task.hidden.clone(),
        nobody,
        mounts: [shared].into_iter().chain(volumes).collect(),
        files: files.into_iter().map(|(name, text)| (Path::new("/etc").join(name), text)).collect(),
        own_pids,
        own_ipc,
        hostname: task.network.as_ref().map(|network| network.hostname.clone()),
    });
    Ok(launch)
}
