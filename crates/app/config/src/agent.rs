//! The top level of the configuration.

use std::path::{Path, PathBuf};

use tarpan_hcl1::{Block, Error, Item, Location, SettingError};
use tarpan_template::Interface;
use tracing::level_filters::LevelFilter;

use crate::address::{self, Endpoint};
use crate::client::{self, ClientConfig};
use crate::no_effect::Schema::{Blocks, Keys, Labelled};
use crate::no_effect::{Warnings, unsupported_protection};
use crate::security;
use crate::server::{self, ServerConfig};
use crate::value::{boolean, choice, path};

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    pub region: String,
    pub datacenter: String,
    pub data_dir: PathBuf,
    /// The data directory and all tasks end with the agent.
    pub throw_away: bool,
    /// Those that it was read from.
    pub files: Vec<PathBuf>,
    pub log: LogConfig,
    pub http: Endpoint,
    /// Where a server listens for its nodes.
    pub rpc: Endpoint,
    pub dns: Option<tarpan_discovery::dns::DnsSettings>,
    /// Its fields that repeat the ones above are left to the caller.
    pub api: tarpan_api::Settings,
    pub access: tarpan_control::AccessSettings,
    pub tls: Option<crate::TlsConfig>,
    /// `None` if the cluster's own CA is not used.
    pub trust: Option<tarpan_control::TrustSettings>,
    pub audit: Option<tarpan_api::AuditSettings>,
    /// The web pages are served.
    pub ui: bool,
    /// At least one of the two roles is there.
    pub server: Option<ServerConfig>,
    pub client: Option<ClientConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogConfig {
    /// `None` if no level was asked for.
    pub level: Option<LevelFilter>,
    pub json: bool,
    /// Each line includes its source file and line number.
    pub include_location: bool,
}

const LEVELS: &[(&str, LevelFilter)] = &[
    ("trace", LevelFilter::TRACE),
    ("debug", LevelFilter::DEBUG),
    ("info", LevelFilter::INFO),
    ("warn", LevelFilter::WARN),
    ("error", LevelFilter::ERROR),
    ("off", LevelFilter::OFF),
];

/// `dev` is the throw-away directory, if the agent runs with `-dev`.
pub(crate) fn read(
    items: &[Item],
    dev: Option<&Path>,
    host_interfaces: &[Interface],
) -> Result<(Config, Vec<Error>), Error> {
    let (mut top, mut warnings) = (Block::new(items), Warnings::default());
    let data_dir = top.get("data_dir", path)?;
    let [http, rpc] = address::read(&mut top, host_interfaces, &mut warnings)?;
    let (access, mut tls) = (security::read_acl(top.block("acl")?, dev.is_some(), &mut warnings)?, top.block("tls")?);
    let is_reachable = !http.is_loopback() || !rpc.is_loopback();
    let trust = security::trust::read(&mut tls, access.mode, is_reachable, &mut warnings)?;
    let mut config = Config {
        name: top.text("name")?.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned()),
        region: top.text("region")?.unwrap_or_else(|| "global".into()),
        datacenter: top.get("datacenter", datacenter)?.unwrap_or_else(|| "dc1".into()),
        throw_away: data_dir.is_none(),
        data_dir: data_dir.or(dev.map(Path::to_owned)).unwrap_or_default(),
        files: Vec::new(),
        log: LogConfig {
            level: top.get("log_level", choice(LEVELS))?,
            json: switch(&mut top, "log_json")?,
            include_location: switch(&mut top, "log_include_location")?,
        },
        http,
        rpc,
        dns: crate::dns::read(&mut top, dev.is_some(), host_interfaces)?,
        api: tarpan_api::Settings { dev_mode: dev.is_some(), ..Default::default() },
        access,
        tls: security::read_tls(tls, &mut warnings)?,
        trust,
        audit: None,
        ui: crate::ui::read(&mut top, &mut warnings)?,
        server: None,
        client: None,
    };
    config.api.access_control = config.access.mode.is_guarded();
    config.audit = security::read_audit(top.block("audit")?, &config.data_dir, &mut warnings)?;
    refuse_missing_protections(&mut top, &mut warnings)?;
    config.server = server::read(&mut top, &mut config, dev.is_some(), &mut warnings)?;
    config.client = client::read(&mut top, &config, dev.is_some(), host_interfaces, &mut warnings)?;
    warn_of_unused_settings(&mut top, &mut warnings)?;
    top.finish()?;

    let configuration = Location::of("configuration");
    if config.server.is_none() && config.client.is_none() {
        return Err(configuration.error(
            "the agent has nothing to do; pass -dev, or set `enabled = true` in the `server` or `client` block",
        ));
    }
    if config.throw_away && dev.is_none() {
        return Err(configuration.error(
            "`data_dir` is not set; name a directory for the agent's state, or pass -dev for a throw-away one",
        ));
    }
    warnings.0.sort_by(|a, b| (&a.location.source, a.location.line).cmp(&(&b.location.source, b.location.line)));
    Ok((config, warnings.0))
}

/// As in Nomad, a later file cannot turn off what an earlier one turned on.
pub(crate) fn switch(block: &mut Block, name: &'static str) -> Result<bool, Error> {
    Ok(block.all(name, boolean)?.contains(&true))
}

fn datacenter(text: &str) -> Result<String, SettingError> {
    if text.contains(['*', '\0']) {
        Err(SettingError::invalid("must not contain `*`, which jobs use as a wildcard"))
    } else {
        Ok(text.into())
    }
}

fn refuse_missing_protections(top: &mut Block, warnings: &mut Warnings) -> Result<(), Error> {
    for (provider, _) in top.labelled("keyring")? {
        if provider.name != "aead" {
            return Err(provider.location.error(format!(
                "`keyring.{}` {}",
                provider.name,
                unsupported_protection("keys wrapped by an outside service")
            )));
        }
    }
    warnings.no_effect(top, "keys are kept in the data directory", &[Keys("keyring")])
}

fn warn_of_telemetry_settings(mut block: Block, warnings: &mut Warnings) -> Result<(), Error> {
    const KEYS: &str = "in_memory_collection_interval in_memory_retention_period disable_hostname collection_interval
        use_node_name publish_allocation_metrics include_alloc_metadata_in_metrics allowed_metadata_keys_in_metrics
        publish_node_metrics filter_default prefix_filter disable_dispatched_job_summary_metrics
        disable_quota_utilization_metrics disable_rpc_rate_metrics_labels disable_allocation_hook_metrics
        statsite_address statsd_address datadog_address datadog_tags circonus_api_token
        circonus_api_app circonus_api_url circonus_submission_interval circonus_submission_url circonus_check_id
        circonus_check_force_metric_activation circonus_check_instance_id circonus_check_search_tag
        circonus_check_display_name circonus_check_tags circonus_broker_id circonus_broker_select_tag";
    let why = "one fixed set of metrics is always at /v1/metrics?format=prometheus, and none is pushed";
    warnings.fixed_switch(&mut block, true, why, "prometheus_metrics")?;
    warnings.no_effect(&mut block, why, &[Keys(KEYS)])?;
    block.finish()
}

fn warn_of_unused_settings(top: &mut Block, warnings: &mut Warnings) -> Result<(), Error> {
    warnings.fixed_switch(
        top,
        true,
        "Tarpan never checks for updates",
        "disable_update_check disable_anonymous_signature",
    )?;
    warnings.fixed_switch(top, false, "there are no Go profiles to turn on", "enable_debug")?;
    warnings.fixed_switch(
        top,
        false,
        "a stopped agent keeps its place and its tasks; drain the node first",
        "leave_on_interrupt leave_on_terminate",
    )?;
    let logs = "the agent logs to standard error";
    warnings.fixed_switch(top, false, logs, "enable_syslog")?;
    warnings.no_effect(
        top,
        logs,
        &[
            Keys("log_file log_rotate_bytes log_rotate_duration log_rotate_max_files syslog_facility"),
            Blocks("eventlog", &[Keys("enabled level")]),
        ],
    )?;
    warnings.fixed_switch(top, true, "the API speaks only HTTP/1.1", "http_disable_http2")?;
    warnings.fixed_switch(
        top,
        false,
        "name the other site as Access-Control-Allow-Origin in `http_api_response_headers`",
        "http_disable_websocket_origin_check",
    )?;
    warnings.no_effect(top, "the drivers are built in", &[Keys("plugin_dir")])?;
    warnings.no_effect(
        top,
        "there is no Raft",
        &[Blocks(
            "autopilot",
            &[Keys(
                "cleanup_dead_servers last_contact_threshold max_trailing_logs min_quorum server_stabilization_time
        enable_redundancy_zones disable_upgrade_migration enable_custom_upgrades",
            )],
        )],
    )?;
    warnings.no_effect(
        top,
        "the link needs no tuning",
        &[Blocks(
            "rpc",
            &[Keys(
                "accept_backlog keep_alive_interval connection_write_timeout stream_open_timeout stream_close_timeout
                dial_timeout",
            )],
        )],
    )?;
    warnings.no_effect(
        top,
        "it is for Nomad Enterprise",
        &[
            Blocks("sentinel", &[Keys("additional_enabled_modules"), Labelled("import", &[Keys("path args")])]),
            Blocks(
                "reporting",
                &[
                    Keys("address export_interval snapshot_retention_time disable_product_usage_reporting"),
                    Blocks("license", &[Keys("enabled")]),
                ],
            ),
        ],
    )?;
    warn_of_telemetry_settings(top.block("telemetry")?, warnings)?;
    warnings.no_effect(top, "Tarpan does not use Vault, and refuses jobs that do", &[Blocks("vault", &[
        Keys(
            "name enabled address namespace create_from_role jwt_auth_backend_path ca_file ca_path cert_file key_file
            tls_server_name tls_skip_verify token allow_unauthenticated task_token_ttl",
        ),
        Blocks("default_identity", &[Keys("aud env file ttl extra_claims")]),
    ])])
}
