//! The `server` block.

use std::path::PathBuf;

use tarpan_control::{AccessSettings, ControlSettings, TrustSettings};
use tarpan_hcl1::{Block, Error};
use tarpan_model::scheduling::{Algorithm, SchedulerConfig};

use crate::agent::{Config, switch};
use crate::api::{self, LinkLimits};
use crate::no_effect::Schema::{Blocks, Keys};
use crate::no_effect::Warnings;
use crate::security;
use crate::value::{boolean, choice, nanos, nonzero, path, set, unsigned};

#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub addons: tarpan_addons::AddonSettings,
    /// Holds the log and its snapshots.
    pub data_dir: PathBuf,
    /// Where the log is instead, if several servers share it.
    pub etcd: Option<tarpan_store::EtcdSettings>,
    pub control: ControlSettings,
    pub link: LinkLimits,
    pub registries: Vec<tarpan_discovery::registry::RegistrySettings>,
    pub snapshots: Option<tarpan_api::SnapshotSettings>,
}

/// Reads the block even if the agent is no server, so that a mistake in it shows at once.
pub(crate) fn read(
    top: &mut Block,
    agent: &mut Config,
    dev: bool,
    warnings: &mut Warnings,
) -> Result<Option<ServerConfig>, Error> {
    let mut server = top.block("server")?;
    let enabled = switch(&mut server, "enabled")? || dev;
    let mut config = ServerConfig {
        addons: crate::addons::read(&mut server, dev)?,
        data_dir: server.get("data_dir", path)?.unwrap_or_else(|| agent.data_dir.join("server")),
        etcd: crate::etcd::read(&mut server, warnings)?,
        control: read_control(&mut server, warnings)?,
        registries: crate::registry::read(&mut server)?,
        snapshots: crate::snapshots::read(&mut server, &agent.data_dir)?,
        link: api::read(top, &mut agent.api)?,
    };
    security::read_joining(server.block("client_introduction")?, &mut agent.access, warnings)?;
    config.control.access =
        AccessSettings { reset_file: Some(config.data_dir.join("acl-bootstrap-reset")), ..agent.access.clone() };
    // Any server on etcd may have to reach another.
    let is_expected = |trust: TrustSettings| trust.is_expected || config.etcd.is_some();
    config.control.trust = agent.trust.map(|trust| TrustSettings { is_expected: is_expected(trust), ..trust });
    api::read_job_limits(&mut server, &mut agent.api)?;
    if let (true, Some(count @ 2..), Some(location)) = (
        enabled && config.etcd.is_none(),
        server.get("bootstrap_expect", unsigned::<u32>)?,
        server.location("bootstrap_expect"),
    ) {
        return Err(location.error(format!(
            "`server.bootstrap_expect` is {count}, but Tarpan's servers do not form a Raft cluster: each would take \
             writes by itself. Give every server the same `etcd {{ endpoints = [\"http://HOST:2379\"] }}` in its \
             `server` block, or run one server with `bootstrap_expect = 1` and the other machines as its clients"
        )));
    }
    warn_of_unused_settings(&mut server, warnings)?;
    server.finish()?;
    Ok(enabled.then_some(config))
}

fn read_control(server: &mut Block, warnings: &mut Warnings) -> Result<ControlSettings, Error> {
    let mut control = ControlSettings {
        scheduler: read_scheduler(server.block("default_scheduler_config")?, warnings)?,
        key_file: server.get("key_file", path)?,
        ..ControlSettings::default()
    };
    let state_limit = server.get("environment_max_state", crate::value::bytes)?;
    set(&mut control.scheduler.state_limit, state_limit.map(|bytes| if bytes == 0 { u64::MAX } else { bytes }));
    for (name, setting) in [
        ("min_heartbeat_ttl", &mut control.heartbeat_interval),
        ("heartbeat_grace", &mut control.heartbeat_grace),
        ("failover_heartbeat_ttl", &mut control.failover_grace),
        ("job_gc_interval", &mut control.gc_interval),
    ] {
        set(setting, nonzero(server.all(name, nanos)?));
    }
    for (name, setting) in [
        ("job_gc_threshold", &mut control.retention.jobs),
        ("eval_gc_threshold", &mut control.retention.evals),
        ("batch_eval_gc_threshold", &mut control.retention.batch_evals),
        ("deployment_gc_threshold", &mut control.retention.deployments),
        ("acl_token_gc_threshold", &mut control.retention.tokens),
        ("node_gc_threshold", &mut control.retention.nodes),
    ] {
        set(setting, server.get(name, nanos)?);
    }
    Ok(control)
}

fn read_scheduler(mut block: Block, warnings: &mut Warnings) -> Result<SchedulerConfig, Error> {
    let mut config = SchedulerConfig::default();
    let algorithms = [("binpack", Algorithm::Binpack), ("spread", Algorithm::Spread)];
    set(&mut config.algorithm, block.get("scheduler_algorithm", choice(&algorithms))?);
    set(&mut config.reject_job_registration, block.get("reject_job_registration", boolean)?);
    set(&mut config.paused, block.get("pause_eval_broker", boolean)?);
    set(&mut config.memory_oversubscription, block.get("memory_oversubscription_enabled", boolean)?);
    warnings.no_effect(&mut block, "the planner needs no tuning", &[Keys("node_limit_for_feasibility_checks")])?;

    let mut preemption = block.block("preemption_config")?;
    set(&mut config.preempt_for_system, preemption.get("system_scheduler_enabled", boolean)?);
    set(&mut config.preempt_for_sysbatch, preemption.get("sysbatch_scheduler_enabled", boolean)?);
    set(&mut config.preempt_for_service, preemption.get("service_scheduler_enabled", boolean)?);
    set(&mut config.preempt_for_batch, preemption.get("batch_scheduler_enabled", boolean)?);
    preemption.finish()?;
    block.finish().map(|()| config)
}

fn warn_of_unused_settings(server: &mut Block, warnings: &mut Warnings) -> Result<(), Error> {
    warnings.no_effect(
        server,
        "there is no Raft and no gossip between servers",
        &[
            Keys(
                "authoritative_region encrypt non_voting_server raft_multiplier raft_protocol raft_snapshot_interval
            raft_snapshot_threshold raft_trailing_logs redundancy_zone rejoin_after_leave retry_interval retry_join
            retry_max start_join upgrade_version",
            ),
            Blocks("server_join", &[Keys("retry_join retry_max retry_interval start_join")]),
            Blocks("raft_boltdb", &[Keys("no_freelist_sync")]),
            Blocks(
                "raft_logstore",
                &[
                    Keys("backend disable_log_cache"),
                    Blocks("boltdb", &[Keys("no_freelist_sync")]),
                    Blocks("wal", &[Keys("segment_size_mb")]),
                    Blocks("verification", &[Keys("enabled interval")]),
                ],
            ),
        ],
    )?;
    warnings.no_effect(
        server,
        "there is one planner, for every type of job",
        &[
            Keys("enabled_schedulers num_schedulers plan_apply_pipeline"),
            Blocks("plan_rejection_tracker", &[Keys("enabled node_threshold node_window")]),
        ],
    )?;
    warnings.no_effect(
        server,
        "Tarpan has no CSI",
        &[Keys("csi_plugin_gc_threshold csi_volume_claim_gc_interval csi_volume_claim_gc_threshold")],
    )?;
    warnings.fixed_switch(server, false, "it is for Nomad Enterprise", "non_production")?;
    warnings.fixed_switch(server, true, "the event stream is always on", "enable_event_broker")?;
    warnings.no_effect(
        server,
        "Tarpan has nothing that it would tune",
        &[
            Keys(
                "deploy_query_rate_limit event_buffer_size job_tracked_versions license_path log_file
            max_heartbeats_per_second oidc_issuer root_key_gc_interval root_key_gc_threshold
            root_key_rotation_threshold start_timeout",
            ),
            Blocks("search", &[Keys("fuzzy_enabled limit_query limit_results min_term_length")]),
        ],
    )
}
