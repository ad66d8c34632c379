//! `namespace`: creating, listing and deleting them.

use std::path::Path;

use anyhow::{Context, Result};
use tarpan_client::Client;
use tarpan_hcl1::Block;
use tarpan_wire::namespace::{Capabilities, Namespace, NodePoolConfiguration};

use crate::output::{self, Format, Page, Table};
use crate::{input, lookup};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a namespace, or change one
    Apply {
        #[arg(long, value_name = "text")]
        description: Option<String>,
        /// Take the argument as a file of JSON
        #[arg(long)]
        json: bool,
        /// A name; or a file in HCL or JSON with name, description, meta, capabilities and node_pool_config; or - for
        /// standard input
        input: String,
    },
    /// List the namespaces
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show a namespace
    Status {
        #[command(flatten)]
        format: Format,
        name: String,
    },
    /// Print a namespace as JSON
    Inspect {
        #[command(flatten)]
        format: Format,
        name: String,
    },
    /// Delete a namespace that is no longer in use
    Delete { name: String },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Apply { description, json, input } => {
                // No namespace has a dot or a slash in its name.
                let mut namespace = if json || input == "-" || input.contains(['.', '/']) || Path::new(&input).is_file()
                {
                    read(&input)?
                } else {
                    let existing = client.namespace_named(&input).find().await?;
                    existing.unwrap_or_else(|| Namespace { name: input.into(), ..Namespace::default() })
                };
                namespace.description = description.unwrap_or(namespace.description);
                client.put_namespace(&namespace).send().await?;
                output::done(&format!("Successfully applied namespace {:?}!", namespace.name))
            }
            Self::List { format } if format.is_machine_readable() => {
                format.print_response(client.namespaces().answering()).await
            }
            Self::List { .. } => Page::default().table(&table(&client.namespaces().read().await?)).finish(),
            Self::Status { format, name } if !format.is_machine_readable() => {
                let namespace = find(client, &name).await?;
                let mut page = Page::default();
                let names = [("Name", namespace.name.to_string()), ("Description", namespace.description.clone())];
                page.fields(&[names.to_vec(), restrictions(&namespace)].concat());
                if !namespace.meta.is_empty() {
                    page.heading("Metadata").labels(&namespace.meta);
                }
                page.finish()
            }
            Self::Status { format, name } | Self::Inspect { format, name } => {
                format.print_response(client.namespace_named(&find(client, &name).await?.name).answering()).await
            }
            Self::Delete { name } => {
                client.delete_namespace(&name).send().await?;
                output::done(&format!("Successfully deleted namespace {name:?}!"))
            }
        }
    }
}

async fn find(client: &Client, prefix: &str) -> Result<Namespace> {
    let matches = client.namespaces().param("prefix", prefix).read().await?;
    lookup::unique_match("namespace", prefix, lookup::by_name(matches, prefix, |namespace| &namespace.name), &table)
}

/// A field for each restriction that is set.
fn restrictions(namespace: &Namespace) -> Vec<(&'static str, String)> {
    let set = namespace.restrictions();
    let default_pool = set.pools.default_pool().to_owned();
    let allowed_pools = set.pools.allowed.map(|pools| if pools.is_empty() { vec![default_pool] } else { pools });
    let lists = [
        ("Enabled Drivers", set.drivers.enabled),
        ("Disabled Drivers", set.drivers.disabled),
        ("Enabled Network Modes", set.network_modes.enabled),
        ("Disabled Network Modes", set.network_modes.disabled),
        ("Default Node Pool", Vec::from_iter(set.pools.default.map(|pool| pool.to_string()))),
        ("Allowed Node Pools", allowed_pools.unwrap_or_default()),
        ("Denied Node Pools", set.pools.denied),
    ];
    lists.into_iter().filter(|(_, names)| !names.is_empty()).map(|(label, names)| (label, names.join(","))).collect()
}

fn table(namespaces: &[Namespace]) -> Table {
    let mut table = Table::new(&["Name", "Description"]);
    for namespace in namespaces {
        table.row(&[&namespace.name, &namespace.description]);
    }
    table
}

fn read(path: &str) -> Result<Namespace> {
    let items = input::settings(path)?;
    let mut file = Block::new(&items);
    let (name, description, meta) = (file.text("name")?, file.text("description")?, file.map("meta")?);
    let capabilities = Some(read_capabilities(file.block("capabilities")?)?);
    let pools =
        if file.location("NodePoolConfiguration").is_some() { "NodePoolConfiguration" } else { "node_pool_config" };
    let node_pool_configuration = Some(read_pools(file.block(pools)?)?);
    for name in ["quota", "vault", "consul", "VaultConfiguration", "ConsulConfiguration"] {
        if let Some(item) = file.items(name).pop() {
            return Err(file.error(item, "is a feature of Nomad Enterprise, and would not be enforced").into());
        }
    }
    input::ignore_indexes(&mut file);
    file.finish()?;
    let name = name.with_context(|| format!("{} has no name", input::name(path)))?.into();
    let description = description.unwrap_or_default();
    Ok(Namespace { name, description, meta, capabilities, node_pool_configuration, ..Namespace::default() })
}

fn names(block: &mut Block<'_>, key: &'static str) -> Result<Vec<String>> {
    Ok(block.list(key, |name| Ok(name.to_owned()))?)
}

/// Each list under its name in HCL, and in the API's JSON.
fn read_capabilities(mut block: Block<'_>) -> Result<Capabilities> {
    let mut list = |hcl, json| anyhow::Ok([names(&mut block, hcl)?, names(&mut block, json)?].concat());
    let capabilities = Capabilities {
        enabled_task_drivers: list("enabled_task_drivers", "EnabledTaskDrivers")?,
        disabled_task_drivers: list("disabled_task_drivers", "DisabledTaskDrivers")?,
        enabled_network_modes: list("enabled_network_modes", "EnabledNetworkModes")?,
        disabled_network_modes: list("disabled_network_modes", "DisabledNetworkModes")?,
    };
    block.finish()?;
    Ok(capabilities)
}

fn read_pools(mut block: Block<'_>) -> Result<NodePoolConfiguration> {
    let pools = NodePoolConfiguration {
        default: block.text("default")?.unwrap_or_default(),
        allowed: block.location("allowed").map(|_| names(&mut block, "allowed")).transpose()?,
        denied: names(&mut block, "denied")?,
    };
    block.finish()?;
    Ok(pools)
}
