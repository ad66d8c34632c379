//! The `client` block, and the `plugin` and `consul` blocks that also shape a node.

mod address_rules;
mod consul;
mod credentials;
mod network;
mod options;
mod plugin;

use std::path::PathBuf;
use std::time::Duration;

use tarpan_hcl1::{Block, Error, Location, SettingError};
use tarpan_model::id::PoolName;
use tarpan_model::job::Wait;
use tarpan_model::node::HostVolume;
use tarpan_model::time::Nanos;
use tarpan_node::NodeConfig;
use tarpan_template::Interface;

use crate::agent::{Config, switch};
use crate::no_effect::Schema::{Blocks, Keys, Labelled};
use crate::no_effect::{Warnings, unsupported_protection};
use crate::value::{bytes, duration, nanos, nonzero, numbers, path, percent, set, text, unsigned};

#[derive(Clone, Debug)]
pub struct ClientConfig {
    /// The `host:port` of each server to dial. Empty only if the agent is a server too.
    pub servers: Vec<String>,
    pub node: NodeConfig,
}

/// Reads the blocks even if the agent is no client, so that a mistake in them shows at once.
pub(crate) fn read(
    top: &mut Block,
    agent: &Config,
    dev: bool,
    host_interfaces: &[Interface],
    warnings: &mut Warnings,
) -> Result<Option<ClientConfig>, Error> {
    let mut client = top.block("client")?;
    let enabled = switch(&mut client, "enabled")? || dev;
    let mut node = NodeConfig::new(&agent.data_dir);
    (node.name, node.datacenter) = (agent.name.clone(), agent.datacenter.clone());
    node.throw_away = agent.throw_away;
    node.interfaces = host_interfaces.to_vec();
    if dev {
        (node.plugins.raw_exec.enabled, node.plugins.docker.volumes_enabled) = (true, true);
        node.plugins.docker.allow_networks = vec!["*".to_owned()];
        // A developer's disk is often nearly full, and the logs of finished tasks should stay readable all the same.
        (node.gc.disk_usage_percent, node.gc.inode_usage_percent) = (99.0, 99.0);
    }

    set(&mut node.class, client.text("node_class")?);
    set(&mut node.pool, client.get("node_pool", pool)?);
    node.join_token = client.text("intro_token")?;
    node.meta = client.map("meta")?;
    set(&mut node.state_dir, client.get("state_dir", path)?);
    set(&mut node.alloc_dir, client.get("alloc_dir", path)?);
    set(&mut node.max_kill_timeout, client.get("max_kill_timeout", duration)?);
    node.disable_remote_exec = switch(&mut client, "disable_remote_exec")?;
    read_resources(&mut client, &mut node)?;
    read_volumes(&mut client, &mut node, enabled)?;
    read_gc(&mut client, &mut node)?;
    read_users(client.block("users")?, &mut node)?;
    node.cloud = credentials::read_cloud(&mut client)?;
    read_artifact(client.block("artifact")?, &mut node, warnings)?;
    read_template(client.block("template")?, &mut node, warnings)?;
    let servers = network::read_servers(&mut client, warnings)?;
    let clustered = !agent.http.is_loopback() || servers.iter().any(|server| network::is_remote(server));
    network::read(&mut client, &mut node, enabled.then_some(host_interfaces), clustered)?;
    options::read(client.block("options")?, &mut node, warnings)?;
    plugin::read(top, &mut node.plugins, warnings)?;
    node.consul = consul::read(top, warnings)?;
    warn_of_unused_settings(&mut client, warnings)?;
    client.finish()?;

    if enabled && servers.is_empty() && agent.server.is_none() {
        return Err(Location::of("configuration")
            .error("the client has no server to dial; list them in `client.servers` or -servers"));
    }
    Ok(enabled.then_some(ClientConfig { servers, node }))
}

fn pool(text: &str) -> Result<PoolName, SettingError> {
    match text {
        PoolName::ALL => Err(SettingError::invalid("cannot be \"all\", which stands for every pool")),
        _ if text.len() <= 128 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) => {
            Ok(text.into())
        }
        _ => Err(SettingError::expected("at most 128 letters, digits, `-` and `_`", text)),
    }
}

fn read_resources(client: &mut Block, node: &mut NodeConfig) -> Result<(), Error> {
    node.cpu_total_compute = nonzero(client.all("cpu_total_compute", unsigned)?);
    node.memory_total_mb = nonzero(client.all("memory_total_mb", unsigned)?);
    node.disk_total_mb = nonzero(client.all("disk_total_mb", unsigned)?);
    node.disk_free_mb = nonzero(client.all("disk_free_mb", unsigned)?);
    let of_task = nonzero(client.all("max_task_processes", unsigned)?);
    let of_environment = nonzero(client.all("max_environment_processes", unsigned)?);
    for limits in [&mut node.processes, &mut node.container_processes] {
        set(&mut limits.task, of_task);
        set(&mut limits.environment, of_environment);
    }
    node.reservable_cores = client.get("reservable_cores", numbers)?;

    let mut reserved = client.block("reserved")?;
    set(&mut node.reserved.cpu, nonzero(reserved.all("cpu", unsigned)?));
    set(&mut node.reserved.memory_mb, nonzero(reserved.all("memory", unsigned)?));
    set(&mut node.reserved.disk_mb, nonzero(reserved.all("disk", unsigned)?));
    set(&mut node.reserved_cores, reserved.get("cores", numbers)?);
    set(&mut node.reserved_ports, reserved.get("reserved_ports", numbers)?);
    reserved.finish()
}

fn read_volumes(client: &mut Block, node: &mut NodeConfig, must_exist: bool) -> Result<(), Error> {
    let existing = |text: &str| match path(text)? {
        found if must_exist && !found.exists() => {
            Err(SettingError::invalid(format!("names {found:?}, which does not exist; create it first")))
        }
        found => Ok::<PathBuf, _>(found),
    };
    for (label, mut volume) in client.labelled("host_volume")? {
        let (path, read_only) = (volume.get("path", existing)?, switch(&mut volume, "read_only")?);
        volume.finish()?;
        let path =
            path.ok_or_else(|| label.location.error(format!("the host volume {:?} needs a `path`", label.name)))?;
        node.host_volumes
            .insert(label.name.clone(), HostVolume { path: path.to_string_lossy().into_owned(), read_only });
    }
    Ok(())
}

fn read_gc(client: &mut Block, node: &mut NodeConfig) -> Result<(), Error> {
    set(&mut node.gc.interval, nonzero(client.all("gc_interval", duration)?));
    set(&mut node.gc.max_allocs, nonzero(client.all("gc_max_allocs", unsigned)?));
    set(&mut node.gc.disk_usage_percent, nonzero(client.all("gc_disk_usage_threshold", percent)?));
    set(&mut node.gc.inode_usage_percent, nonzero(client.all("gc_inode_usage_threshold", percent)?));
    Ok(())
}

fn read_users(mut users: Block, node: &mut NodeConfig) -> Result<(), Error> {
    let id = |text: &str| {
        let id = unsigned::<u32>(text).ok().filter(|id| (1..u32::MAX).contains(id));
        id.ok_or_else(|| SettingError::expected("a user id above 0, since every environment needs one", text))
    };
    let (first, last) = (users.get("dynamic_user_min", id)?, users.get("dynamic_user_max", id)?);
    if let Some(location) = users.location("dynamic_user_min").or(users.location("dynamic_user_max")) {
        // If only one is set, the other has Nomad's default.
        let (first, last) = (first.unwrap_or(80_000), last.unwrap_or(89_999));
        if last < first {
            let problem = format!("has a `dynamic_user_max` ({last}) below its `dynamic_user_min` ({first})");
            return Err(location.error(format!("`client.users` {problem}")));
        }
        node.users.ids = first..=last;
    }
    users.finish()
}

fn read_artifact(mut artifact: Block, node: &mut NodeConfig, warnings: &mut Warnings) -> Result<(), Error> {
    // Here 0 means no limit.
    let time = |text: &str| {
        duration(text).map(|limit| if limit.is_zero() { Duration::from_secs(u32::MAX.into()) } else { limit })
    };
    let max = |limit: u64| if limit == 0 { u64::MAX } else { limit };
    let limits = &mut node.artifacts;
    set(&mut limits.http_timeout, artifact.get("http_read_timeout", time)?);
    set(&mut limits.git_timeout, artifact.get("git_timeout", time)?);
    set(&mut limits.s3_timeout, artifact.get("s3_timeout", time)?);
    set(&mut limits.gcs_timeout, artifact.get("gcs_timeout", time)?);
    set(&mut limits.http_max_bytes, artifact.get("http_max_size", bytes)?.map(max));
    set(&mut limits.max_unpacked_bytes, artifact.get("decompression_size_limit", bytes)?.map(max));
    set(&mut limits.max_unpacked_files, artifact.get("decompression_file_count_limit", unsigned)?.map(max));
    node.artifact_credentials = credentials::read(&mut artifact, node.cloud.as_ref().map(|cloud| cloud.provider))?;
    warnings.no_effect(&mut artifact, "Tarpan does not fetch from Mercurial", &[Keys("hg_timeout")])?;
    let confined = "a download always stays inside its task's directory";
    warnings.fixed_switch(
        &mut artifact,
        false,
        confined,
        "disable_filesystem_isolation disable_artifact_inspection",
    )?;
    warnings.no_effect(&mut artifact, confined, &[Keys("filesystem_isolation_extra_paths")])?;
    let lent = "a job gets the node's credentials only through a `netrc`, `s3` or `gcs` block";
    warnings.no_effect(&mut artifact, lent, &[Keys("set_environment_variables")])?;
    artifact.finish()
}

fn read_template(mut template: Block, node: &mut NodeConfig, warnings: &mut Warnings) -> Result<(), Error> {
    let denied = [template.list("function_denylist", text)?, template.list("function_blacklist", text)?].concat();
    node.template_function_denylist = denied;
    let mut wait = template.block("wait")?;
    let (min, max) = (wait.get("min", nanos)?, wait.get("max", nanos)?);
    wait.finish()?;
    if let Some(location) = template.location("wait") {
        let min = min.ok_or_else(|| location.error("`client.template.wait` needs a `min`"))?;
        let max = max.unwrap_or(Nanos(min.0.saturating_mul(4)));
        if max < min {
            return Err(location.error(format!("`client.template.wait` has a `max` ({max}) below its `min` ({min})")));
        }
        node.template_wait = Some(Wait { min: Some(min), max: Some(max) });
    }
    warnings.fixed_switch(
        &mut template,
        false,
        "a template always stays inside its task's directory",
        "disable_file_sandbox",
    )?;
    warnings.no_effect(
        &mut template,
        "changes are pushed to templates as they happen",
        &[
            Keys("max_stale block_query_wait"),
            Blocks("wait_bounds", &[Keys("min max")]),
            Blocks("consul_retry vault_retry nomad_retry", &[Keys("attempts backoff max_backoff")]),
        ],
    )?;
    warnings.fixed_switch(&mut template, true, "templates always use the agent's token", "use_client_consul_token")?;
    template.finish()
}

fn warn_of_unused_settings(client: &mut Block, warnings: &mut Warnings) -> Result<(), Error> {
    if let Some(location) =
        client.location("chroot_env").filter(|_| client.map("chroot_env").is_ok_and(|paths| !paths.is_empty()))
    {
        return Err(location.error(format!(
            "`client.chroot_env` {}",
            unsupported_protection("a choice of the host's files that `exec` tasks see")
        )));
    }
    if switch(client, "default_ineligible")?
        && let Some(location) = client.location("default_ineligible")
    {
        return Err(location.error(
            "`client.default_ineligible` is not supported: the node would take work at once. To keep jobs off a new \
             node, give it a `node_pool` that none of them uses",
        ));
    }
    let mut selinux = client.block("selinux")?;
    warnings.fixed_switch(&mut selinux, false, "a task's socket has the agent's label", "label_task_sockets")?;
    selinux.finish()?;
    warnings.fixed_switch(client, true, "a node's id is always random", "no_host_uuid")?;
    warnings.fixed_switch(client, true, "the catalogue is always on", "nomad_service_discovery")?;
    warnings.no_effect(
        client,
        "host volumes are only those of the configuration",
        &[Keys("host_volumes_dir host_volume_plugin_dir gc_volumes_on_node_gc")],
    )?;
    warnings.no_effect(client, "the only networks are host, bridge and none", &[Keys("cni_config_dir")])?;
    warnings.no_effect(client, "the bridge has only IPv4", &[Keys("bridge_network_subnet_ipv6")])?;
    warnings.no_effect(
        client,
        "a port is always bound on its network's own address",
        &[Keys("bind_wildcard_default_host_network")],
    )?;
    warnings.no_effect(
        client,
        "a stopped agent keeps its tasks; drain the node first",
        &[Blocks("drain_on_shutdown", &[Keys("deadline force ignore_system_jobs")])],
    )?;
    warnings.no_effect(
        client,
        "Tarpan has nothing that it would tune",
        &[
            Keys(
                "alloc_mounts_dir cgroup_parent client_max_port client_min_port common_plugin_dir cpu_disable_dmidecode
            gc_parallel_destroys log_file network_speed node_max_allocs",
            ),
            Labelled("fingerprint", &[Keys("retry_interval retry_attempts exit_on_failure")]),
        ],
    )
}
