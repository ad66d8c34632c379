//! `acl`: policies, the roles that bundle them, and tokens.

mod policy;
mod role;
mod token;

use anyhow::Result;
use tarpan_client::Client;
use tarpan_wire::acl::BootstrapRequest;
pub(crate) use token::TokenGrants;

use crate::input;
use crate::output::Format;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make the first management token
    Bootstrap {
        #[command(flatten)]
        format: Format,
        /// A file with a UUID to use as the secret, or - for standard input
        file: Option<String>,
    },
    /// Write and look at policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Bundle policies into roles
    #[command(subcommand)]
    Role(role::Command),
    /// Create, look at and delete tokens
    #[command(subcommand)]
    Token(token::Command),
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Bootstrap { format, file } => {
                let secret = file.as_deref().map(input::text).transpose()?.map(|text| text.trim().to_owned());
                anyhow::ensure!(secret.as_deref() != Some(""), "the file with the secret is empty");
                token::show(
                    client.bootstrap(&BootstrapRequest { bootstrap_secret: secret.unwrap_or_default() }),
                    &format,
                )
                .await
            }
            Self::Policy(command) => command.run(client).await,
            Self::Role(command) => command.run(client).await,
            Self::Token(command) => command.run(client).await,
        }
    }
}
