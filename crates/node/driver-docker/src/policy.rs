//! Refuses the keys of a `docker` config that reach beyond the task's allocation, unless the node allows them.
//!
//! Invariant: a value passes only if it is known to stay inside. Paths are checked in `mounts`, capabilities in
//! `container`, and images in `images`.

use tarpan_driver_api::{DriverError, Propagation, TaskId, TaskSpec};
use tarpan_driver_spec::{DockerConfig, DockerLogging, DockerPlugin};
use tarpan_text::wildcard;

use super::container::NOMAD_LABELS;

const PRIVILEGED: &str = "allow_privileged = true";
const VOLUMES: &str = "volumes { enabled = true }";
/// Log drivers that use none of the engine's credentials.
const PLAIN_LOG_DRIVERS: [&str; 7] = ["json-file", "local", "none", "journald", "syslog", "fluentd", "gelf"];
/// What each IPC namespace has for itself.
const IPC_SYSCTLS: [&str; 4] = ["kernel.msg*", "kernel.sem", "kernel.shm*", "fs.mqueue.*"];

type CheckResult = Result<(), DriverError>;

/// `config` has been interpolated.
pub fn check(task: &TaskSpec, config: &DockerConfig, plugin: &DockerPlugin) -> CheckResult {
    if !plugin.allow_privileged {
        check_privileges(task, config, plugin)?;
    }
    if let Some(network) = named_network(config).filter(|name| !is_listed(&plugin.allow_networks, name)) {
        return needs(format!("network_mode = {network:?}"), "that name in allow_networks");
    }
    if let Some(runtime) = config.runtime.as_ref().filter(|runtime| !plugin.allow_runtimes.contains(runtime)) {
        return needs(format!("runtime = {runtime:?}"), "that name in allow_runtimes");
    }
    // It also makes the volumes that an image declares.
    if let Some(driver) = config.volume_driver.as_ref().filter(|driver| *driver != "local" && !plugin.volumes_enabled) {
        return needs(format!("volume_driver = {driver:?}"), VOLUMES);
    }
    config.logging.as_ref().map_or(Ok(()), |logging| check_logging(logging, plugin))?;
    check_labels(task, config)
}

fn needs(what: String, setting: &str) -> CheckResult {
    Err(DriverError::Refused(format!("{what} needs {setting} in the agent's docker plugin config")))
}

fn is_listed(patterns: &[impl AsRef<str>], text: &str) -> bool {
    patterns.iter().any(|pattern| wildcard::matches(pattern.as_ref(), text))
}

/// A network that an operator has made on the engine, and that containers of any environment could be in.
fn named_network(config: &DockerConfig) -> Option<&str> {
    let is_builtin =
        |mode: &str| matches!(mode, "default" | "bridge" | "host" | "none") || mode.starts_with("container:");
    config.network_mode.as_deref().filter(|mode| !is_builtin(mode))
}

fn check_privileges(task: &TaskSpec, config: &DockerConfig, plugin: &DockerPlugin) -> CheckResult {
    if config.privileged {
        return needs("privileged = true".to_owned(), PRIVILEGED);
    }
    let is_sibling = |mode: &str| {
        let name = mode.strip_prefix("container:").filter(|name| !name.contains('/'));
        name.is_some_and(|name| TaskId::from_stored(name.to_owned()).is_of(&task.alloc_id))
    };
    let joined_network = config.network_mode.clone().filter(|mode| mode.starts_with("container:"));
    let modes: [(_, _, &[&str]); 6] = [
        ("pid_mode", &config.pid_mode, &["private"]),
        ("ipc_mode", &config.ipc_mode, &["private", "shareable", "none"]),
        ("uts_mode", &config.uts_mode, &["private"]),
        ("userns_mode", &config.userns_mode, &["private"]),
        ("cgroupns", &config.cgroupns, &["private"]),
        ("network_mode", &joined_network, &[]),
    ];
    for (key, mode, own) in modes {
        if let Some(mode) = mode.as_deref().filter(|mode| !own.contains(mode) && !is_sibling(mode)) {
            return needs(format!("{key} = {mode:?}"), PRIVILEGED);
        }
    }
    let only_tightens =
        |option: &str| option.split([':', '=']).next() == Some("no-new-privileges") && !option.ends_with("false");
    if let Some(option) = config.security_opt.iter().find(|option| !only_tightens(option)) {
        return needs(format!("the security_opt {option:?}"), PRIVILEGED);
    }
    // A sibling's network may be the host's.
    let has_own_network = config.network_mode.as_deref() != Some("host") && joined_network.is_none();
    let is_own = |name: &str| is_listed(&IPC_SYSCTLS, name) || has_own_network && name.starts_with("net.");
    if let Some(name) = config.sysctl.keys().find(|name| !is_own(name)) {
        return needs(format!("the sysctl {name:?}, which is not the container's own,"), PRIVILEGED);
    }
    // With another container's address it would get that one's traffic.
    if config.mac_address.is_some()
        && named_network(config).is_none()
        && !super::container::shares_network(task, config)
    {
        return needs("a mac_address outside the networks in allow_networks".to_owned(), PRIVILEGED);
    }
    if task.mounts.iter().any(|mount| mount.propagation == Propagation::Bidirectional) {
        return needs("a volume_mount whose propagation_mode is bidirectional".to_owned(), PRIVILEGED);
    }
    let mut devices = config.devices.iter().map(|device| &device.host_path);
    match devices.find(|path| path.contains("..") || !is_listed(&plugin.allow_devices, path)) {
        Some(path) => needs(format!("the device {path:?}"), "that path in allow_devices"),
        None => Ok(()),
    }
}

/// The engine logs as root, on the host.
fn check_logging(DockerLogging { driver, config }: &DockerLogging, plugin: &DockerPlugin) -> CheckResult {
    if is_listed(&plugin.allow_log_drivers, driver) {
        return Ok(());
    }
    let setting = format!("{driver:?} in allow_log_drivers");
    if !PLAIN_LOG_DRIVERS.contains(&driver.as_str()) {
        return needs("this logging type".to_owned(), &setting);
    }
    let names_file = |(key, value): &(&String, &String)| {
        is_listed(&["*-cert", "*-key", "*path"], key)
            || key.ends_with("-address") && is_listed(&["unix:*", "unixgram:*"], &value.trim().to_lowercase())
    };
    match config.iter().find(names_file) {
        Some((key, _)) => needs(format!("the logging option {key:?}, which names a file of the host,"), &setting),
        None => Ok(()),
    }
}

/// The node finds its containers by these labels, and log shippers attribute output by them.
fn check_labels(task: &TaskSpec, config: &DockerConfig) -> CheckResult {
    let is_forged = |(name, value): &(&String, &String)| match name.strip_prefix(NOMAD_LABELS) {
        Some(".alloc_id") => **value != task.alloc_id,
        Some(fact) => task.labels.get(fact.trim_start_matches('.')).is_some_and(|truth| truth != *value),
        None => name.starts_with("tarpan."),
    };
    match config.labels.iter().find(is_forged) {
        Some((name, _)) => {
            Err(DriverError::Refused(format!("only the node sets the label {name:?}; choose another name")))
        }
        None => Ok(()),
    }
}
