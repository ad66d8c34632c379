//! `node join-command`, and the arguments of the `node join` that it prints.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tarpan_client::Client;
use tarpan_model::id::PoolName;
use tarpan_model::time::Nanos;
use tarpan_tls::Fingerprint;
use tarpan_wire::Span;
use tarpan_wire::acl::JoinRequest;

use crate::output::{self, shell_quoted};

/// Print the one line that makes another machine part of the cluster
#[derive(clap::Args)]
pub(crate) struct JoinCommand {
    /// For a further server, not a node. The cluster must be on etcd
    #[arg(long, conflicts_with_all = ["node_name", "node_pool"])]
    server: bool,
    /// Only for a node of this name
    #[arg(long, value_name = "name")]
    node_name: Option<String>,
    /// The pool that it lets nodes join. Otherwise default
    #[arg(long, value_name = "name")]
    node_pool: Option<String>,
    /// For how long machines can join with it. Otherwise the servers' default, which is 5m
    #[arg(long, value_name = "duration")]
    ttl: Option<Nanos>,
    /// Where the new machine reaches the servers. Otherwise the addresses that they advertise
    #[arg(long, value_name = "host:port,…", value_delimiter = ',')]
    servers: Vec<String>,
}

/// Make this machine part of a cluster. `node join-command` prints this command
#[derive(Clone, clap::Args)]
pub struct Join {
    /// Join as a further server
    #[arg(long, conflicts_with = "node_pool")]
    pub server: bool,
    /// The servers' link addresses
    #[arg(long, value_name = "host:port,…", value_delimiter = ',', required = true)]
    pub servers: Vec<String>,
    /// Of the cluster's CA. Nothing is sent to a server that lacks it
    #[arg(long, value_name = "sha256:…")]
    pub fingerprint: Fingerprint,
    /// The agent's name. Otherwise the host's
    #[arg(long, value_name = "name")]
    pub node_name: Option<String>,
    /// The node's pool. Otherwise default
    #[arg(long, value_name = "name")]
    pub node_pool: Option<String>,
    /// Where the agent's configuration is written. The packaged service reads only the default
    #[arg(long, value_name = "folder", default_value = Join::PACKAGED_CONFIG)]
    pub config_dir: PathBuf,
    /// Where the agent keeps its state
    #[arg(long, value_name = "folder", default_value = "/var/lib/tarpan")]
    pub data_dir: PathBuf,
    /// Do not start the agent
    #[arg(long)]
    pub no_start: bool,
    pub join_token: String,
    /// From the general -region.
    #[arg(skip)]
    pub cluster_region: Option<String>,
}

impl Join {
    pub const PACKAGED_CONFIG: &str = "/etc/tarpan.d";
}

impl JoinCommand {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let Self { server, node_name, node_pool, ttl, servers } = self;
        let request = JoinRequest {
            ttl: Span(ttl.unwrap_or_default()),
            node_name: node_name.clone().unwrap_or_default(),
            node_pool: node_pool.as_deref().unwrap_or(PoolName::DEFAULT).into(),
        };
        let invitation = if server { client.invite_server(&request) } else { client.invite_node(&request) };
        let mut invitation = invitation.read().await?;
        invitation.servers.retain(|address| !is_loopback(address));
        let servers = if servers.is_empty() { invitation.servers } else { servers };
        ensure!(!servers.is_empty(), "{}", loopback_only_message("-servers HOST:PORT"));

        let mut line = format!("tarpan node join{}", if server { " -server" } else { "" });
        let region = Some(invitation.region).filter(|region| region != "global");
        for (flag, value) in [
            ("servers", Some(servers.join(","))),
            ("fingerprint", Some(invitation.fingerprint)),
            ("region", region),
            ("node-pool", node_pool),
            ("node-name", node_name),
        ] {
            line.extend(value.map(|value| format!(" -{flag} {}", shell_quoted(&value))));
        }
        output::print_note(&format!(
            "Run this as root on each new machine within {}. It is a secret.",
            invitation.ttl.0
        ));
        output::done(&format!("{line} {}", invitation.token))
    }
}

/// `address` is a `host:port`.
pub fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

pub(crate) fn loopback_only_message(flag: &str) -> String {
    format!(
        "no other machine can reach this server, which advertises only loopback. Put `bind_addr = \"0.0.0.0\"` in its \
         configuration and restart it; its API stays closed, and tasks keep running. With the package:\n\n  \
         echo 'bind_addr = \"0.0.0.0\"' >/etc/tarpan.d/network.hcl && systemctl restart tarpan\n\n\
         If it is reached through a tunnel or a proxy, name that with {flag}"
    )
}

/// Forget a node for good. Its certificate stops counting, and its allocations are lost
#[derive(clap::Args)]
pub(crate) struct Purge {
    /// Its id, or the start of it. A node that is no longer listed needs the whole id
    node: String,
}

impl Purge {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let id = match self.node.parse() {
            Ok(id) => id,
            Err(_) => crate::lookup::node(client, Some(&self.node)).await?,
        };
        client.purge_node(id).send().await?;
        output::done(&format!("Node {id} is purged"))
    }
}
