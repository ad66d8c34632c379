//! `operator raft`, `operator autopilot`, `server join` and `server force-leave`: the servers, in Nomad's words.

use anyhow::{Result, bail, ensure};
use tarpan_client::{Client, Error};
use tarpan_model::time::Nanos;
use tarpan_wire::Span;
use tarpan_wire::server::{AutopilotConfig, ClusterHealth, EtcdStatus};

use crate::output::{self, Format, Page, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Raft {
    /// List the servers, with their ids
    ListPeers {
        /// Take the answer of the server that is asked, which needs no leader
        #[arg(long)]
        stale: bool,
    },
    /// End a server's membership now. One that is alive joins again
    RemovePeer(PeerChoice),
    /// Make another server the leader
    TransferLeadership(PeerChoice),
    /// Explain that there is no Raft log to read
    #[command(hide = true, aliases = ["logs", "state"])]
    Info {
        #[arg(allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct PeerChoice {
    /// The server's id
    #[arg(long, value_name = "id")]
    peer_id: Option<String>,
    /// The address of the server's link
    #[arg(long, value_name = "host:port")]
    peer_address: Option<String>,
}

impl PeerChoice {
    /// The name and the value of its parameter.
    fn parameter(self) -> Result<(&'static str, String)> {
        match (self.peer_id, self.peer_address) {
            (Some(id), None) => Ok(("id", id)),
            (None, Some(address)) => Ok(("address", address)),
            _ => bail!("give one of -peer-id and -peer-address"),
        }
    }
}

impl Raft {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::ListPeers { stale } => {
                let mut table = Table::new(&["Node", "ID", "Address", "State", "Voter", "RaftProtocol"]);
                for it in client.peers().optional("stale", stale.then_some(true)).read().await?.servers {
                    let state = if it.leader { "leader" } else { "follower" };
                    table.row(&[&it.node, &it.id, &it.address, &state, &it.voter, &it.raft_protocol]);
                }
                Page::default().table(&table).finish()
            }
            Self::RemovePeer(peer) => {
                let (kind, name) = peer.parameter()?;
                client.remove_peer().param(kind, &name).send().await?;
                output::done(&format!("Removed peer with {kind} {name:?}"))
            }
            Self::TransferLeadership(peer) => {
                let (kind, name) = peer.parameter()?;
                client.transfer_leadership().param(kind, &name).send().await?;
                output::done(&format!("Transferred leadership to peer with {kind} {name:?}"))
            }
            Self::Info { .. } => bail!(
                "there is no Raft log to read: the state is in the data directory's own log, or in etcd. Use \
                 `tarpan operator snapshot save` and `inspect`"
            ),
        }
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Autopilot {
    /// Show how far each server has followed the leader. It exits with 1 unless all is well
    Health {
        #[command(flatten)]
        format: Format,
    },
    /// Show the limits within which a server is healthy
    GetConfig,
    SetConfig(SetConfig),
}

/// Change some of the limits, and keep the others
#[derive(clap::Args)]
pub(crate) struct SetConfig {
    /// For how long a healthy follower may have lacked the end of the log
    #[arg(long, value_name = "duration")]
    last_contact_threshold: Option<Nanos>,
    /// How many entries it may be behind
    #[arg(long, value_name = "count")]
    max_trailing_logs: Option<u64>,
    /// Always true here: a server's lease ends by itself
    #[arg(long)]
    cleanup_dead_servers: Option<bool>,
    /// Always 0 here: servers do not vote
    #[arg(long, value_name = "count")]
    min_quorum: Option<u64>,
    /// Always 0s here: a server can lead as soon as it has the log
    #[arg(long, value_name = "duration")]
    server_stabilization_time: Option<Nanos>,
}

impl Autopilot {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Health { format } => health(client, &format).await,
            Self::GetConfig => {
                let config = client.autopilot_config().read().await?;
                let fields = [
                    ("CleanupDeadServers", config.cleanup_dead_servers.unwrap_or_default().to_string()),
                    ("LastContactThreshold", config.last_contact_threshold.unwrap_or_default().0.to_string()),
                    ("MaxTrailingLogs", config.max_trailing_logs.unwrap_or_default().to_string()),
                    ("MinQuorum", config.min_quorum.to_string()),
                    ("ServerStabilizationTime", config.server_stabilization_time.0.to_string()),
                    ("EnableRedundancyZones", config.enable_redundancy_zones.to_string()),
                    ("DisableUpgradeMigration", config.disable_upgrade_migration.to_string()),
                    ("EnableCustomUpgrades", config.enable_custom_upgrades.to_string()),
                ];
                let mut page = Page::default();
                for (name, value) in fields {
                    page.line(format!("{name} = {value}"));
                }
                page.finish()
            }
            Self::SetConfig(changes) => {
                let config = AutopilotConfig {
                    cleanup_dead_servers: changes.cleanup_dead_servers,
                    last_contact_threshold: changes.last_contact_threshold.map(Span),
                    max_trailing_logs: changes.max_trailing_logs,
                    min_quorum: changes.min_quorum.unwrap_or_default(),
                    server_stabilization_time: Span(changes.server_stabilization_time.unwrap_or_default()),
                    ..AutopilotConfig::default()
                };
                client.configure_autopilot(&config).send().await?;
                output::done("Configuration updated!")
            }
        }
    }
}

async fn health(client: &Client, format: &Format) -> Result<u8> {
    let health: ClusterHealth = match client.cluster_health().read().await {
        Err(Error::Status { status: 429, body, .. }) if body.starts_with('{') => serde_json::from_str(&body)?,
        answer => answer?,
    };
    if format.is_machine_readable() {
        format.print(&serde_json::to_value(&health)?)?;
    } else {
        let mut page = Page::default();
        page.line(format!("Healthy: {}", health.healthy));
        page.line(format!("FailureTolerance: {}", health.failure_tolerance));
        page.line(format!("Leader: {}", health.leader)).line("Voters:");
        for voter in &health.voters {
            page.line(format!("  {voter}"));
        }
        let header =
            "ID Name Address SerfStatus Version Leader Voter Healthy LastContact LastTerm LastIndex StableSince";
        let mut table = Table::new(&header.split(' ').collect::<Vec<_>>());
        for it in &health.servers {
            let (contact, since) = (it.last_contact.0, output::time(it.stable_since.0));
            table.row(&[
                &it.id,
                &it.name,
                &it.address,
                &it.serf_status,
                &it.version,
                &it.leader,
                &it.voter,
                &it.healthy,
                &contact,
                &it.last_term,
                &it.last_index,
                &since,
            ]);
        }
        page.line("Servers:").table(&table).show()?;
        for server in health.servers.iter().filter(|server| !server.healthy) {
            output::warn(&format!("{} at {}: {}", server.name, server.address, server.problem));
        }
        note_etcd(health.etcd.as_ref());
    }
    Ok(u8::from(!health.healthy))
}

/// On standard error, so that scripts read the same table as under Nomad.
pub(crate) fn note_etcd(etcd: Option<&EtcdStatus>) {
    let Some(etcd) = etcd else { return };
    if let Some(in_use) = etcd.in_use_bytes {
        let quota = etcd.quota_bytes.map(|quota| format!(" of its quota of {}", output::bytes(quota)));
        output::print_note(&format!("etcd's database uses {}{}.", output::bytes(in_use), quota.unwrap_or_default()));
    }
    etcd.warnings.iter().for_each(|warning| output::warn(warning));
}

/// Check that the servers at these addresses have joined. They find each other through etcd
#[derive(clap::Args)]
pub(crate) struct Join {
    #[arg(required = true, value_name = "host[:port]")]
    addresses: Vec<String>,
}

impl Join {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let joined = client.join_servers(&self.addresses).read().await?;
        ensure!(joined.error.is_empty(), "{}", joined.error);
        output::done(&format!("Joined {} servers successfully", joined.num_joined))
    }
}

/// End a server's membership now, before its lease does. One that is alive joins again
#[derive(clap::Args)]
pub(crate) struct ForceLeave {
    /// Always so here: a server that has left is not listed
    #[arg(long = "prune")]
    _prune: bool,
    /// Its name or id
    server: String,
}

impl ForceLeave {
    pub async fn run(self, client: &Client) -> Result<u8> {
        client.force_leave(&self.server).send().await?;
        Ok(crate::command::SUCCESS)
    }
}
