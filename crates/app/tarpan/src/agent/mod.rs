//! `tarpan agent`: a server, a client or both, until a signal stops it.

mod addons;
mod certificates;
mod data_dir;
mod dedicated_runtime;
mod description;
mod dns;
mod enrolment;
mod link_port;
mod memory;
pub mod owner_socket;
mod registries;
mod restore;
mod running;
mod storage;
pub mod validate;

use anyhow::Result;
use tarpan_config::{Config, Flags};
use tarpan_control::AccessMode;
use tokio::signal::unix::SignalKind;
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};

use crate::logging;
use crate::signals::Signals;
pub use data_dir::DataDir;
pub use restore::restore;
pub use running::Agent;

/// Reads the configuration, starts the log and logs the warnings.
pub fn configure(flags: &Flags, default_level: LevelFilter) -> Result<Config> {
    let (mut config, warnings) = tarpan_config::load(flags, &DataDir::fresh_path())?;
    logging::start(&config.log, default_level);
    for warning in warnings {
        warn!("{warning}");
    }
    if let Some(client) = config.client.as_mut().filter(|client| client.node.join_token.is_none()) {
        client.node.join_token = std::env::var("NOMAD_CLIENT_INTRO_TOKEN").ok().filter(|token| !token.is_empty());
    }
    if let Some(warning) = open_access_warning(&config) {
        warn!("{warning}");
    }
    Ok(config)
}

fn open_access_warning(config: &Config) -> Option<&'static str> {
    let is_reachable = !config.http.is_loopback() || (config.server.is_some() && !config.rpc.is_loopback());
    (config.access.mode == AccessMode::Open).then_some(if is_reachable {
        "THIS AGENT IS OPEN: `acl.enabled` is false and it listens beyond loopback, so whoever reaches it can run any \
         command on the cluster; remove that setting"
    } else {
        "THIS AGENT IS OPEN: `acl.enabled` is false, so every user and task of this machine can run any command on the \
         cluster; remove that setting"
    })
}

pub async fn run(flags: Flags) -> Result<()> {
    let mut signals = Signals::listen()?;
    let mut config = configure(&flags, LevelFilter::INFO)?;
    let nodes = config.client.iter().map(|client| client.node.clone()).collect();
    let agent = Agent::start(&mut config, nodes).await?;
    let (version, url) = (env!("CARGO_PKG_VERSION"), agent.url());
    info!(name = config.name, data_dir = %config.data_dir.display(), "Tarpan v{version} is serving {url}");

    let stop_requested = async {
        // Service managers send SIGHUP to reload. For a throw-away agent it means that its terminal is gone.
        while signals.next().await == SignalKind::hangup() && !config.throw_away {
            reload(&agent, &flags);
        }
    };
    tokio::select! {
        // Cancel-safe: neither arm has work in progress.
        () = stop_requested => {}
        () = agent.failed() => {}
    }
    match (&config.client, config.throw_away) {
        (_, true) => info!("stopping all tasks, and removing the data directory"),
        (Some(_), false) => info!("stopping; tasks keep running"),
        (None, false) => info!("stopping"),
    }
    agent.stop().await
}

/// Reloads the settings that can change while the agent runs. Whatever cannot be read stays as it is.
fn reload(agent: &Agent, flags: &Flags) {
    if let Err(error) = agent.reload_certificates() {
        warn!("the old certificates stay in use: {error:#}");
    }
    match tarpan_config::load(flags, &DataDir::fresh_path()) {
        Ok((config, _)) => {
            let level = config.log.level.unwrap_or(LevelFilter::INFO);
            logging::set_level(level);
            info!("the log level is {level}; other settings change with a restart, which leaves tasks running");
        }
        Err(error) => {
            warn!("the log level stays, and the agent would not start again: {:#}", anyhow::Error::new(error))
        }
    }
}
