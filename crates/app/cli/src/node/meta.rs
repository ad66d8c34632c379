//! `node meta`: the metadata of a node, which constraints can ask for.

use anyhow::{Result, ensure};
use tarpan_client::Client;
use tarpan_wire::node::MetaRequest;

use crate::command::SUCCESS;
use crate::output::{Format, Page};
use crate::{input, lookup};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Set and remove keys, while the node runs
    Apply {
        /// The node, if not that of the agent that is asked
        #[arg(long, value_name = "node")]
        node_id: Option<String>,
        /// Remove these keys
        #[arg(long, value_name = "key,...", value_delimiter = ',')]
        unset: Vec<String>,
        #[arg(value_name = "key=value", value_parser = input::pair)]
        pairs: Vec<(String, String)>,
    },
    /// Show the metadata, and where each key comes from
    Read {
        /// The node, if not that of the agent that is asked
        #[arg(long, value_name = "node")]
        node_id: Option<String>,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (Self::Apply { node_id, .. } | Self::Read { node_id, .. }) = &self;
        let id = lookup::node(client, node_id.as_deref()).await?;
        match self {
            Self::Apply { unset, pairs, .. } => {
                ensure!(!unset.is_empty() || !pairs.is_empty(), "give at least one key=value, or -unset");
                let removed = unset.into_iter().map(|key| (key, None));
                let meta = removed.chain(pairs.into_iter().map(|(key, value)| (key, Some(value)))).collect();
                client.set_node_meta(&MetaRequest { node_id: Some(id), meta }).send().await?;
                Ok(SUCCESS)
            }
            Self::Read { format, .. } if format.is_machine_readable() => {
                format.print_response(client.node_meta(id).answering()).await
            }
            Self::Read { .. } => {
                let meta = client.node_meta(id).read().await?;
                let dynamic = meta.dynamic.into_iter().map(|(key, value)| (key, value.unwrap_or("<unset>".into())));
                let mut page = Page::default();
                page.heading("All Meta").labels(&meta.meta).heading("Dynamic Meta").labels(&dynamic.collect());
                page.heading("Static Meta").labels(&meta.configured).finish()
            }
        }
    }
}
