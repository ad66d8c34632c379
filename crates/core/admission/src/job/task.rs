//! A `task`, and its driver's `config`.

use serde_json::Value;
use tarpan_driver_spec::{ConfigError, DriverKind, Signal};
use tarpan_model::job::{
    Action, DispatchPayload, Identity, Job, Lifecycle, LogConfig, NetworkMode, Resources, Task, TaskGroup, VolumeMount,
};
use tarpan_model::time::Nanos;

use super::network::require_port;
use super::placement::{self, Level};
use super::{check_name, environment, files, policy, service};
use crate::reader::Reader;

/// `legacy_ports` are the labels that the task asked for in `resources`.
pub fn read(r: &mut Reader, job: &Job, group: &TaskGroup, legacy_ports: &[String]) -> Task {
    r.refuse("Vault", "Vault");
    r.refuse("CSIPluginConfig", "CSI plugins");
    r.refuse("Secrets", "secret providers other than nomadVar in a template");
    r.no_effect("ScalingPolicies", "Tarpan makes no recommendations for a task's resources");
    r.refuse("Schedule", "pausing tasks on a schedule");
    r.refuse("Identities", "named identities, which are for Vault, Consul and other outside systems");
    service::consul_block(r);
    let name = name(r);
    let driver = driver(r);
    let mut task = Task {
        services: service::read_all(r, job, group, Some(&name)),
        name: name.as_str().into(),
        driver: driver.unwrap_or_default(),
        user: r.text("User"),
        config: r.object("Config"),
        env: environment(r, "Env"),
        meta: environment(r, "Meta"),
        templates: files::templates(r, &name),
        artifacts: r.blocks("Artifacts", |r| files::artifact(r, &name)),
        constraints: placement::constraints(r, Level::Task),
        affinities: placement::affinities(r, job.kind),
        resources: r.block_or_empty("Resources", resources),
        restart_policy: policy::task_restart(r, &group.restart_policy),
        dispatch_payload: r.block("DispatchPayload", |r| dispatch_payload(r, job, &name)),
        lifecycle: r.block("Lifecycle", lifecycle),
        kill_timeout: r.duration("KillTimeout").filter(|timeout| !timeout.is_zero()).unwrap_or(Nanos::seconds(5)),
        kill_signal: r.parsed::<Signal>("KillSignal").map_or_else(String::new, |signal| signal.to_string()),
        shutdown_delay: r.duration("ShutdownDelay").unwrap_or_default(),
        log_config: r.block_or_empty("LogConfig", |r| logs(r, group)),
        leader: r.flag("Leader"),
        volume_mounts: r.blocks("VolumeMounts", |r| volume_mount(r, group, driver)),
        identity: Some(r.block_or_empty("Identity", |r| identity(r, &name))),
        actions: r.blocks("Actions", action),
    };
    r.require(!task.env.keys().any(|name| name.contains('=')), "a name in env cannot hold =");
    r.unique("action", task.actions.iter().map(|action| &action.name));
    if let Some(deadline) = group.update.as_ref().map(|update| update.progress_deadline).filter(|d| !d.is_zero()) {
        r.require(
            task.kill_timeout <= deadline,
            format_args!(
                "kill_timeout ({}) is longer than the update's progress_deadline ({deadline})",
                task.kill_timeout
            ),
        );
    }
    if driver.is_some() {
        config(r, group, &mut task, legacy_ports);
    }
    task
}

/// A task's name is also that of a folder, and part of its log files' names.
fn name(r: &mut Reader) -> String {
    const MAX_BYTES: usize = 200;
    const FORBIDDEN: &str = r#"/\<>:"|?*"#;
    let name = r.text("Name");
    check_name(r, "the task's name", &name);
    r.require(name.len() <= MAX_BYTES, format_args!("a task's name has at most {MAX_BYTES} bytes"));
    r.require(!name.contains(|c| FORBIDDEN.contains(c)), format_args!("a task's name cannot hold any of {FORBIDDEN}"));
    r.require(!["alloc", ".", ".."].contains(&name.as_str()), "this name is taken by a folder of the allocation");
    format!("{name:.MAX_BYTES$}")
}

fn driver(r: &mut Reader) -> Option<DriverKind> {
    let name = Some(r.required("Driver")).filter(|name| !name.is_empty())?;
    let known = DriverKind::ALL.map(DriverKind::name);
    let refuse =
        |_| r.unsupported(format_args!("the driver {name:?}; it has {}{}", known.join(", "), r.hint(&name, known)));
    name.parse().map_err(refuse).ok()
}

fn config(r: &Reader, group: &TaskGroup, task: &mut Task, legacy_ports: &[String]) {
    // Each unknown key is compared with all that the driver has.
    if !r.charge_steps(task.config.len().min(100) * 512) {
        return;
    }
    let config = match task.driver.check_config(&task.config) {
        Ok(config) => config,
        Err(errors) => {
            for error in errors.0 {
                match error {
                    ConfigError::Unsupported { key, reason } => {
                        r.unsupported(format_args!("{key} in config: {reason}"))
                    }
                    other => r.invalid(format_args!("{} config: {other}", task.driver)),
                }
            }
            return;
        }
    };
    let Some(container) = config.into_container_network() else { return };
    container.port_labels().for_each(|label| require_port(r, group, label));
    // A container publishes the ports in its task's `resources` without being told to.
    let own_network = group.network().is_some_and(|network| network.mode == NetworkMode::Host)
        && container.mode.as_deref() != Some("host");
    let named: std::collections::BTreeSet<_> = container.ports.iter().collect();
    let unnamed =
        legacy_ports.iter().filter(|label| !named.contains(label) && !container.port_map.contains_key(*label));
    let ports: Vec<_> = container.ports.iter().chain(unnamed).cloned().collect();
    if own_network && ports.len() > container.ports.len() {
        task.config.insert("ports".into(), Value::from(ports));
        task.config.sort_keys();
    }
}

fn resources(r: &mut Reader) -> Resources {
    r.refuse("Devices", "devices");
    if r.peek("NUMA")["Affinity"] == "none" {
        r.discard(&["NUMA"]);
    }
    r.no_effect("DiskMB", "set size in the group's ephemeral_disk");
    r.no_effect("IOPS", "disk bandwidth is not reserved");
    let cores = r.number("Cores", 0..=u16::MAX).unwrap_or(0);
    let cpu = r.number("CPU", u32::from(cores == 0)..=u32::MAX).unwrap_or(if cores == 0 { 100 } else { 0 });
    let memory_mb = r.number("MemoryMB", 10..=u32::MAX).unwrap_or(300);
    let memory_max_mb = r.number("MemoryMaxMB", -1..=u32::MAX.into()).unwrap_or(0);
    let secrets_mb = r.count("SecretsMB").unwrap_or(0);
    r.require(cpu == 0 || cores == 0, "set cpu or cores, not both");
    r.require(
        memory_max_mb <= 0 || memory_max_mb >= memory_mb.into(),
        format_args!("memory_max ({memory_max_mb}) is less than memory ({memory_mb})"),
    );
    r.require(secrets_mb <= memory_mb, format_args!("secrets ({secrets_mb}) is more than memory ({memory_mb})"));
    Resources { cpu, cores, memory_mb, memory_max_mb, secrets_mb }
}

fn dispatch_payload(r: &mut Reader, job: &Job, task: &str) -> DispatchPayload {
    if job.parameterized_job.is_none() {
        r.warn("this block has no effect: the job is not parameterized");
    }
    let file = r.required("File");
    files::require_inside(r, task, "file", &format!("local/{file}"));
    DispatchPayload { file }
}

fn lifecycle(r: &mut Reader) -> Lifecycle {
    r.require(r.peek("Hook") != "", "hook is missing");
    Lifecycle { hook: r.word("Hook").unwrap_or_default(), sidecar: r.flag("Sidecar") }
}

fn logs(r: &mut Reader, group: &TaskGroup) -> LogConfig {
    if r.take("Enabled") == false {
        r.warn("enabled has no effect: write disabled = true");
    }
    let logs = LogConfig {
        max_files: r.number("MaxFiles", 1..=u32::MAX).unwrap_or(10),
        max_file_size_mb: r.number("MaxFileSizeMB", 1..=u32::MAX).unwrap_or(10),
        disabled: r.flag("Disabled"),
    };
    let (total, disk) = (u64::from(logs.max_files) * u64::from(logs.max_file_size_mb), group.ephemeral_disk.size_mb);
    r.require(
        logs.disabled || total < disk.into(),
        format_args!(
            "the logs can take {total} MB, which must be less than the size of the ephemeral_disk ({disk} MB)"
        ),
    );
    logs
}

fn volume_mount(r: &mut Reader, group: &TaskGroup, driver: Option<DriverKind>) -> VolumeMount {
    r.no_effect("SELinuxLabel", "volumes are not relabelled");
    let mount = VolumeMount {
        volume: r.required("Volume"),
        destination: r.required("Destination"),
        read_only: r.flag("ReadOnly"),
        propagation_mode: r.word("PropagationMode").unwrap_or_default(),
    };
    if !mount.volume.is_empty() && !mount.volume.contains("${") && !group.volumes.contains_key(&mount.volume) {
        let hint = r.hint(&mount.volume, group.volumes.keys().map(String::as_str));
        r.invalid(format_args!("the group has no volume {:?}{hint}", mount.volume));
    }
    if let Some(driver) = driver.filter(|driver| !driver.spec().takes_mounts) {
        r.invalid(format_args!("{driver} cannot mount volumes; use the host's path, or the exec driver"));
    }
    mount
}

fn identity(r: &mut Reader, task: &str) -> Identity {
    for key in ["ChangeMode", "ChangeSignal", "TTL", "ServiceName"] {
        r.no_effect(key, "a task's token lasts as long as its allocation, and is never replaced");
    }
    let mut identity = Identity {
        name: r.text_or("Name", "default"),
        audience: r.texts("Audience"),
        env: r.flag("Env"),
        file: r.flag("File"),
        filepath: r.text("Filepath"),
    };
    if identity.audience.is_empty() {
        identity.audience.push("nomadproject.io".into());
    }
    r.require(identity.name == "default", "the name of a task's own identity is \"default\"");
    r.require(identity.file || identity.filepath.is_empty(), "filepath needs file = true");
    files::require_inside(r, task, "filepath", &identity.filepath);
    identity
}

fn action(r: &mut Reader) -> Action {
    let action = Action { name: r.required("Name"), command: r.required("Command"), args: r.texts("Args") };
    let plain = action.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    r.require(
        plain && action.name.len() <= 128,
        "an action's name has up to 128 letters, digits, dashes and underscores",
    );
    action
}
