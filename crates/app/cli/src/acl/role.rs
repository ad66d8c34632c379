//! `acl role`.

use anyhow::Result;
use tarpan_client::{Client, Request};
use tarpan_model::id::RoleId;
use tarpan_wire::acl::{PolicyLink, Role};

use crate::output::{self, Format, Page, Table};

#[derive(clap::Args)]
pub(crate) struct RoleArgs {
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_name = "text")]
    description: Option<String>,
    /// A policy of the role; may be repeated
    #[arg(long, value_name = "name")]
    policy: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a role
    Create(RoleArgs),
    /// Change a role. Policies are added to those that it has
    Update {
        #[command(flatten)]
        args: RoleArgs,
        /// Keep nothing of what it has
        #[arg(long)]
        no_merge: bool,
        id: RoleId,
    },
    /// List the roles
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show a role
    Info {
        #[command(flatten)]
        format: Format,
        /// Take the argument as a name
        #[arg(long)]
        by_name: bool,
        id: String,
    },
    /// Delete a role
    Delete { id: RoleId },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Create(args) => args.save(Role::default(), client).await,
            Self::Update { args, no_merge: true, id } => {
                args.save(Role { id: Some(id), ..Role::default() }, client).await
            }
            Self::Update { args, id, .. } => args.save(client.role(id).read().await?, client).await,
            Self::List { format } if format.is_machine_readable() => {
                format.print_response(client.roles().answering()).await
            }
            Self::List { .. } => {
                let mut table = Table::new(&["ID", "Name", "Description", "Policies"]);
                for role in client.roles().read().await? {
                    table.row(&[&output::optional_id(role.id, true), &role.name, &role.description, &policies(&role)]);
                }
                Page::default().table_or(&table, "No ACL roles found").finish()
            }
            Self::Info { format, by_name: true, id } => show(client.role_named(&id), &format).await,
            Self::Info { format, id, .. } => show(client.role(id.parse()?), &format).await,
            Self::Delete { id } => {
                client.delete_role(id).send().await?;
                output::done(&format!("ACL role {id} successfully deleted"))
            }
        }
    }
}

impl RoleArgs {
    async fn save(self, mut role: Role, client: &Client) -> Result<u8> {
        role.name = self.name.unwrap_or(role.name);
        role.description = self.description.unwrap_or(role.description);
        role.policies.extend(self.policy.into_iter().map(|name| PolicyLink { name: name.into() }));
        show(client.put_role(&role), &self.format).await
    }
}

fn policies(role: &Role) -> String {
    role.policies.iter().map(|link| link.name.as_str()).collect::<Vec<_>>().join(",")
}

async fn show(request: Request<Role>, format: &Format) -> Result<u8> {
    if format.is_machine_readable() {
        return format.print_response(request.answering()).await;
    }
    let role = request.read().await?;
    let fields = [
        ("ID", output::optional_id(role.id, true)),
        ("Name", role.name.clone()),
        ("Description", role.description.clone()),
        ("Policies", policies(&role)),
        ("Create Index", role.create_index.to_string()),
        ("Modify Index", role.modify_index.to_string()),
    ];
    Page::default().fields(&fields).finish()
}
