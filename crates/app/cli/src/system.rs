//! `system`: maintenance that the servers otherwise do periodically.

use anyhow::Result;
use clap::Subcommand;
use tarpan_client::Client;

use crate::command::SUCCESS;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Remove finished jobs, evaluations, allocations and deployments, and nodes that are down
    Gc,
    /// Recount what the servers keep tallies of
    #[command(subcommand)]
    Reconcile(Reconcile),
}

#[derive(Subcommand)]
pub(crate) enum Reconcile {
    /// Recount the summaries of all jobs
    Summaries,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let path = match self {
            Self::Gc => "/v1/system/gc",
            Self::Reconcile(Reconcile::Summaries) => "/v1/system/reconcile/summaries",
        };
        client.put(path).send().await?;
        Ok(SUCCESS)
    }
}
