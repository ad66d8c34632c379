//! `acl token`.

use anyhow::Result;
use tarpan_client::{Client, Request};
use tarpan_model::access::TokenKind;
use tarpan_model::id::{AccessorId, RoleId};
use tarpan_model::time::{Nanos, Timestamp};
use tarpan_wire::Span;
use tarpan_wire::acl::{RoleLink, Token};

use crate::output::{self, Format, Page, Table};

#[derive(clap::Args)]
pub(crate) struct TokenArgs {
    #[command(flatten)]
    grants: TokenGrants,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct TokenGrants {
    #[arg(long)]
    name: Option<String>,
    /// client, which is the default, or management
    #[arg(long = "type", value_name = "type")]
    kind: Option<TokenKind>,
    /// A policy of the token; may be repeated
    #[arg(long, value_name = "name")]
    policy: Vec<String>,
    /// A role of the token; may be repeated
    #[arg(long, value_name = "id")]
    role_id: Vec<RoleId>,
    /// The same, by its name
    #[arg(long, value_name = "name")]
    role_name: Vec<String>,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a token, and show its secret
    Create {
        #[command(flatten)]
        args: TokenArgs,
        /// Let it expire after so long, such as 8h
        #[arg(long, value_name = "duration")]
        ttl: Option<Nanos>,
        /// Mark it as global, as Nomad does for all regions
        #[arg(long)]
        global: bool,
    },
    /// Change a token. Policies or roles that are given replace those that it has
    Update {
        #[command(flatten)]
        args: TokenArgs,
        accessor: AccessorId,
    },
    /// List the tokens
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show a token
    Info {
        #[command(flatten)]
        format: Format,
        accessor: AccessorId,
    },
    /// Show the token in use
    #[command(name = "self")]
    Own {
        #[command(flatten)]
        format: Format,
    },
    /// Delete a token
    Delete { accessor: AccessorId },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Create { args, ttl, global } => {
                args.save(Token { global, expiration_ttl: ttl.map(Span), ..Token::default() }, client).await
            }
            Self::Update { args, accessor } => args.save(client.token(accessor).read().await?, client).await,
            Self::List { format } if format.is_machine_readable() => {
                format.print_response(client.tokens().answering()).await
            }
            Self::List { .. } => {
                let mut table = Table::new(&["Name", "Type", "Global", "Accessor ID", "Expired"]);
                for token in client.tokens().read().await? {
                    let expired = token.expiration_time.is_some_and(|time| time.0 <= Timestamp::now());
                    table.row(&[
                        &token.name,
                        &token.kind,
                        &token.global,
                        &output::optional_id(token.accessor_id, true),
                        &expired,
                    ]);
                }
                Page::default().table_or(&table, "No tokens found").finish()
            }
            Self::Info { format, accessor } => show(client.token(accessor), &format).await,
            Self::Own { format } => {
                let own: serde_json::Value = client.own_token().answering().read().await?;
                match own["AccessorID"].as_str() {
                    Some(Token::ANONYMOUS) => anyhow::bail!("no token was given; set TARPAN_TOKEN, or pass -token"),
                    Some(Token::ACLS_DISABLED) => anyhow::bail!("ACL support disabled"),
                    _ => show(client.own_token(), &format).await,
                }
            }
            Self::Delete { accessor } => {
                client.delete_token(accessor).send().await?;
                output::done(&format!("Token {accessor} successfully deleted"))
            }
        }
    }
}

impl TokenArgs {
    async fn save(self, token: Token, client: &Client) -> Result<u8> {
        show(client.put_token(&self.grants.apply_to(token, client).await), &self.format).await
    }
}

impl TokenGrants {
    pub async fn apply_to(self, mut token: Token, client: &Client) -> Token {
        for name in &self.policy {
            if client.policy(name).send().await.is_err_and(|error| error.is_not_found()) {
                output::warn(&format!("there is no policy {name:?}, so it grants nothing until it is written"));
            }
        }
        token.name = self.name.unwrap_or(token.name);
        token.kind = self.kind.unwrap_or(token.kind);
        let by_id = self.role_id.into_iter().map(|id| RoleLink { id: Some(id), name: String::new() });
        let roles: Vec<_> = by_id.chain(self.role_name.into_iter().map(|name| RoleLink { id: None, name })).collect();
        if !self.policy.is_empty() || token.kind == TokenKind::Management {
            token.policies = self.policy.into_iter().map(Into::into).collect();
        }
        if !roles.is_empty() || token.kind == TokenKind::Management {
            token.roles = roles;
        }
        token
    }
}

pub(super) async fn show(request: Request<Token>, format: &Format) -> Result<u8> {
    if format.is_machine_readable() {
        return format.print_response(request.answering()).await;
    }
    let token = request.read().await?;
    let unless_management = |text| if token.kind == TokenKind::Management { "n/a".to_owned() } else { text };
    let fields = [
        ("Accessor ID", output::optional_id(token.accessor_id, true)),
        ("Secret ID", token.secret_id.clone()),
        ("Name", token.name.clone()),
        ("Type", token.kind.to_string()),
        ("Global", token.global.to_string()),
        ("Create Time", output::optional_time(token.create_time)),
        ("Expiry Time", token.expiration_time.map(|time| output::time(time.0)).unwrap_or_default()),
        ("Create Index", token.create_index.to_string()),
        ("Modify Index", token.modify_index.to_string()),
        (
            "Policies",
            unless_management(format!(
                "[{}]",
                token.policies.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(" ")
            )),
        ),
        ("Roles", unless_management(output::listed(token.roles.iter().map(|role| &role.name)))),
    ];
    Page::default().fields(&fields).finish()
}
