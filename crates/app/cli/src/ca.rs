//! `operator ca`: the certificate authority that the cluster makes for itself.

use anyhow::Result;
use tarpan_client::Client;

use crate::command::SUCCESS;
use crate::output::{self, Format, Page, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the CA's certificate, for -ca-cert, curl or a browser
    Show,
    /// List the CAs that count, and how many nodes depend on each
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Make a new CA. Agents move to it by themselves
    Rotate,
    /// End the trust in all CAs but the newest
    Retire {
        /// Also if some nodes still depend on one. They then need a new join command
        #[arg(long)]
        force: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Show => output::document(&client.authority().read().await?.certificate).map(|()| SUCCESS),
            Self::List { format } if format.is_machine_readable() => {
                format.print_response(client.authorities().answering()).await
            }
            Self::List { .. } => {
                let mut table = Table::new(&["Fingerprint", "Created", "Signs", "Nodes"]);
                for it in client.authorities().read().await? {
                    table.row(&[&it.fingerprint, &output::optional_time(it.create_time), &it.signs, &it.nodes]);
                }
                Page::default().table(&table).finish()
            }
            Self::Rotate => {
                let new = client.rotate_ca().read().await?;
                output::print_note(
                    "Once nodes and people have moved to it, run `tarpan operator ca retire` and save a snapshot.",
                );
                output::done(&format!("The new CA is {}", new.fingerprint))
            }
            Self::Retire { force } => {
                client.retire_authorities(force).send().await?;
                output::done("The earlier CAs no longer count")
            }
        }
    }
}
