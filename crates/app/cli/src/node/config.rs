//! `node config`: the servers that a client agent dials.

use anyhow::{Result, ensure};
use tarpan_client::Client;

use crate::output::{self, Page};

/// Show or replace the servers that the agent that is asked dials
#[derive(clap::Args)]
pub(crate) struct Config {
    /// List them
    #[arg(long)]
    servers: bool,
    /// Replace them with the arguments, until the agent is restarted. One of them must answer
    #[arg(long, conflicts_with = "servers")]
    update_servers: bool,
    #[arg(value_name = "host:port")]
    addresses: Vec<String>,
}

impl Config {
    pub async fn run(self, client: &Client) -> Result<u8> {
        ensure!(self.servers || self.update_servers, "give -servers or -update-servers");
        ensure!(self.servers == self.addresses.is_empty(), "-update-servers takes addresses, and -servers takes none");
        if self.update_servers {
            client.replace_servers(&self.addresses).send().await?;
            return output::done("Updated server list");
        }
        let mut page = Page::default();
        for server in client.servers().read().await? {
            page.line(server);
        }
        page.finish()
    }
}
