//! `monitor`: an agent's log, as it is written or from journald.

use anyhow::{Result, ensure};
use tarpan_client::{Client, Request};
use tarpan_model::time::Nanos;

use crate::command::SUCCESS;
use crate::{lookup, output};

/// Follow an agent's log, at any level
///
/// The level of the agent's own output stays as it is.
#[derive(clap::Args)]
pub(crate) struct Monitor {
    /// trace, debug, info, warn or error. Default: info
    #[arg(long, value_name = "level")]
    log_level: Option<String>,
    /// Name the source file and line of each entry
    #[arg(long)]
    log_include_location: bool,
    /// Print each entry as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentSelector,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
struct AgentSelector {
    /// This node's agent, in place of the one that is asked
    #[arg(long, value_name = "node", conflicts_with = "server_id")]
    node_id: Option<String>,
    /// This server, by its name, or leader
    #[arg(long, value_name = "name")]
    server_id: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print an agent's earlier log, from journald
    Export {
        /// The agent's systemd unit. Default: tarpan
        #[arg(long, value_name = "unit")]
        service_name: Option<String>,
        /// How far back to begin
        #[arg(long, value_name = "duration", default_value = "72h")]
        logs_since: Nanos,
        /// Go on with new entries
        #[arg(long)]
        follow: bool,
        /// Read the log file. Only Nomad's agents have one
        #[arg(long, conflicts_with = "service_name")]
        on_disk: bool,
        #[command(flatten)]
        agent: AgentSelector,
    },
}

/// The systemd unit of the package.
pub(crate) const PACKAGED_UNIT: &str = "tarpan";

impl Monitor {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let Self { log_level, log_include_location, json, agent, command } = self;
        let Some(Command::Export { service_name, logs_since, follow, on_disk, agent: exported }) = command else {
            let request = client.monitor().optional("log_level", log_level).param("log_json", json);
            return print(client, request.param("log_include_location", log_include_location), agent).await;
        };
        let names_agent = agent.node_id.is_some() || agent.server_id.is_some();
        ensure!(log_level.is_none() && !log_include_location && !json && !names_agent, "flags go after 'export'");
        let unit = (!on_disk).then(|| service_name.unwrap_or_else(|| PACKAGED_UNIT.into()));
        let request = client.export_log().optional("service_name", unit).param("logs_since", logs_since);
        print(client, request.param("follow", follow).param("on_disk", on_disk), exported).await
    }
}

async fn print(client: &Client, request: Request, agent: AgentSelector) -> Result<u8> {
    let mut request = request.optional("server_id", agent.server_id);
    if let Some(node) = agent.node_id {
        request = request.param("node_id", lookup::node(client, Some(&node)).await?);
    }
    let (mut frames, mut is_empty) = (request.stream().await?.frames(), true);
    while let Some(frame) = frames.next().await? {
        is_empty &= frame.data.0.is_empty();
        output::raw(&frame.data.0)?;
    }
    ensure!(!is_empty, "the log ended with no entry; for an export, check -service-name and -logs-since");
    Ok(SUCCESS)
}
