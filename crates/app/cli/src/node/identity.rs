//! `node identity`: what the servers know a node as, and its certificate.

use anyhow::Result;
use serde_json::Value;
use tarpan_client::Client;
use tarpan_model::time::Timestamp;

use crate::command::SUCCESS;
use crate::lookup;
use crate::output::{self, Format, Page, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show a node's identity, and how long its certificate lasts if it has one
    Get {
        #[command(flatten)]
        format: Format,
        node: String,
    },
    /// Have a node ask for a new certificate now. It also does so by itself
    Renew { node: String },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (Self::Get { node, .. } | Self::Renew { node }) = &self;
        let id = lookup::node(client, Some(node)).await?;
        let Self::Get { format, .. } = self else {
            client.renew_node_identity(id).send().await?;
            return Ok(SUCCESS);
        };
        let mut claims = client.node_identity(id).read().await?["Claims"].take();
        if format.is_machine_readable() {
            return format.print(&claims);
        }
        claims.sort_all_objects();
        let mut table = Table::new(&["Claim Key", "Claim Value"]);
        for (key, value) in claims.as_object().into_iter().flatten() {
            let text = match (value, value.as_f64()) {
                (Value::String(text), _) => text.clone(),
                (_, Some(seconds)) => output::time(Timestamp::from_unix_seconds(seconds as i64)),
                (other, None) => other.to_string(),
            };
            table.row(&[key, &text]);
        }
        Page::default().table(&table).finish()
    }
}
