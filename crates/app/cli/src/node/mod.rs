//! `node`: its commands, and how a list of nodes is shown.

mod config;
mod drain;
mod identity;
mod intro;
mod join;
mod meta;
mod pool;
mod status;

use anyhow::{Result, bail};
pub(crate) use join::loopback_only_message;
pub use join::{Join, is_loopback};
pub(crate) use status::Status;
use tarpan_client::Client;
use tarpan_wire::node::NodeStub;

use crate::output::{self, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Config(config::Config),
    Drain(drain::Drain),
    Eligibility(drain::SetEligibility),
    /// Show and renew a node's identity
    #[command(subcommand)]
    Identity(identity::Command),
    /// Let new nodes join
    #[command(subcommand)]
    Intro(intro::Command),
    Join(Box<Join>),
    JoinCommand(join::JoinCommand),
    /// Read and change a node's metadata
    #[command(subcommand)]
    Meta(meta::Command),
    /// Create, list and delete node pools
    #[command(subcommand)]
    Pool(pool::Command),
    Purge(join::Purge),
    Status(Status),
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Config(command) => command.run(client).await,
            Self::Identity(command) => command.run(client).await,
            Self::Drain(command) => command.run(client).await,
            Self::Eligibility(command) => command.run(client).await,
            Self::Intro(command) => command.run(client).await,
            Self::Join(_) => bail!("only the program that runs an agent can join"),
            Self::JoinCommand(command) => command.run(client).await,
            Self::Meta(command) => command.run(client).await,
            Self::Pool(command) => command.run(client).await,
            Self::Purge(command) => command.run(client).await,
            Self::Status(command) => command.run(client).await,
        }
    }
}

/// `running` is empty, or has each node's number of running allocations.
pub(crate) fn table(nodes: &[NodeStub], verbose: bool, running: &[usize]) -> Table {
    let header = [
        "ID",
        "Node Pool",
        "DC",
        "Name",
        "Class",
        "OS",
        "Address",
        "Version",
        "Drain",
        "Eligibility",
        "Status",
        "Running Allocs",
    ];
    let mut hidden = if verbose { vec![] } else { vec!["Address", "Version"] };
    hidden.extend(nodes.iter().all(|node| node.attributes.is_empty()).then_some("OS"));
    hidden.extend(running.is_empty().then_some("Running Allocs"));
    let mut table = Table::without(&header, &hidden);
    for (place, node) in nodes.iter().enumerate() {
        table.row(&[
            &output::id(&node.id, verbose),
            &node.node_pool,
            &node.datacenter,
            &node.name,
            &node.node_class,
            &node.attributes.get("os.name").map_or("", String::as_str),
            &node.address,
            &node.version,
            &node.drain,
            &node.scheduling_eligibility.as_str(),
            &node.status,
            running.get(place).unwrap_or(&0),
        ]);
    }
    table
}
