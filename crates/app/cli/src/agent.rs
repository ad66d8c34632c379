//! `agent-info` and `server members`: agents' own state.

use anyhow::Result;
use serde_json::Value;
use tarpan_client::Client;

use crate::output::{self, Format, Page, Table, Tone};

/// Show the state of the agent that is asked
#[derive(clap::Args)]
pub(crate) struct Info {
    #[command(flatten)]
    format: Format,
}

impl Info {
    pub async fn run(self, client: &Client) -> Result<u8> {
        if self.format.is_machine_readable() {
            return self.format.print_response(client.agent_self().answering()).await;
        }
        let mut page = Page::default();
        for (part, figures) in client.agent_self().read().await?.stats {
            page.toned(Tone::Bold, part);
            for (name, value) in figures {
                page.line(format!("  {name} = {value}"));
            }
        }
        page.finish()
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Server {
    /// List the servers, and say which leads
    Members {
        /// Also show each server's tags
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        format: Format,
    },
    Join(crate::servers::Join),
    ForceLeave(crate::servers::ForceLeave),
}

impl Server {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (verbose, format) = match self {
            Self::Members { verbose, format } => (verbose, format),
            Self::Join(command) => return command.run(client).await,
            Self::ForceLeave(command) => return command.run(client).await,
        };
        if format.is_machine_readable() {
            return format.print(&client.members().answering::<Value>().read().await?["Members"]);
        }
        let tarpan_wire::agent::Members { members, etcd, .. } = client.members().read().await?;
        crate::servers::note_etcd(etcd.as_ref());
        // The list matters most when there is no leader.
        let leader =
            client.leader().read().await.inspect_err(|error| output::warn(&format!("no leader: {error}"))).ok();
        let header = ["Name", "Address", "Port", "Status", "Leader", "Build", "Datacenter", "Region", "Tags"];
        let mut table = Table::without(&header, if verbose { &[] } else { &["Tags"] });
        for member in &members {
            let tag = |name: &str| member.tags.get(name).map_or("", String::as_str);
            let link =
                output::address(member.tags.get("rpc_addr").unwrap_or(&member.addr), tag("port").parse().unwrap_or(0));
            let tags = member.tags.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",");
            let leads = leader.as_ref() == Some(&link);
            let (build, dc, region) = (tag("build"), tag("dc"), tag("region"));
            table.row(&[&member.name, &member.addr, &member.port, &member.status, &leads, &build, &dc, &region, &tags]);
        }
        Page::default().table(&table).finish()
    }
}
