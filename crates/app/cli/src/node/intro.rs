//! `node intro`: tokens with which new nodes join.

use anyhow::Result;
use tarpan_client::Client;
use tarpan_model::time::Nanos;
use tarpan_wire::Span;
use tarpan_wire::acl::JoinRequest;

use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a token for the agent's -client-intro-token
    Create {
        /// Only for a node of this name
        #[arg(long, value_name = "name")]
        node_name: Option<String>,
        /// The pool that it lets nodes join
        #[arg(long, value_name = "name", default_value = "default")]
        node_pool: String,
        /// For how long nodes can join with it. Otherwise the servers' default, which is 5m
        #[arg(long, value_name = "duration")]
        ttl: Option<Nanos>,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let Self::Create { node_name, node_pool, ttl, format } = self;
        let (ttl, node_name) = (Span(ttl.unwrap_or_default()), node_name.unwrap_or_default());
        let request = client.join_token(&JoinRequest { ttl, node_name, node_pool: node_pool.into() });
        if format.is_machine_readable() {
            format.print_response(request.answering()).await
        } else {
            output::done(&request.read().await?.jwt)
        }
    }
}
