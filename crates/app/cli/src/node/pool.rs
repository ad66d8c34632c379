//! `node pool`: the sets of nodes that jobs can be confined to.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tarpan_client::Client;
use tarpan_hcl1::{Block, Item, SettingError};
use tarpan_model::scheduling::Algorithm;
use tarpan_model::time::Nanos;
use tarpan_wire::pool::NodePool;

use crate::output::{Format, Page, Paging, Table};
use crate::{input, job, lookup};

const EXAMPLE: &str = r#"# Create it with: tarpan node pool apply FILE
# A node joins it with node_pool = "example" in its client block, and a job with the same line in its job block.
node_pool "example" {
  description = "Example node pool"

  meta {
    owner = "sre"
  }
}
"#;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a pool, or change one
    Apply {
        /// Read the API's JSON, in place of a node_pool block
        #[arg(long)]
        json: bool,
        /// A file, or - for standard input
        input: String,
    },
    /// Delete a pool that has no nodes and no jobs
    Delete { pool: String },
    /// Show a pool
    Info {
        #[command(flatten)]
        format: Format,
        pool: String,
    },
    /// Write an example file for apply
    Init(input::Example),
    /// List a pool's jobs
    Jobs {
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        format: Format,
        pool: String,
    },
    /// List the pools
    List {
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        format: Format,
    },
    /// List a pool's nodes
    Nodes {
        /// Print whole IDs, and addresses
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        format: Format,
        pool: String,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let mut page = Page::default();
        match self {
            Self::Apply { json, input } => {
                let pool = read(&input, json)?;
                client.put_pool(&pool).send().await?;
                page.line(format!("Successfully applied node pool {}!", pool["Name"]))
            }
            Self::Delete { pool } => {
                client.delete_pool(&pool).send().await?;
                page.line(format!("Successfully deleted node pool {pool:?}!"))
            }
            Self::Info { format, pool } => {
                let pool = find(client, &pool).await?;
                if format.is_machine_readable() {
                    return format.print_response(client.pool(&pool.name).answering()).await;
                }
                page.fields(&[("Name", pool.name.to_string()), ("Description", pool.description)]).heading("Metadata");
                if pool.meta.is_empty() {
                    page.line("No metadata")
                } else {
                    page.labels(&pool.meta)
                };
                page.heading("Scheduler Configuration");
                match pool.scheduler_configuration.and_then(|config| config.scheduler_algorithm) {
                    Some(algorithm) => page.fields(&[("Scheduler Algorithm", algorithm.to_string())]),
                    None => page.line("No scheduler configuration"),
                }
            }
            Self::Init(example) => {
                let json = json!({"Name": "example", "Description": "Example node pool", "Meta": {"owner": "sre"}});
                return example.write("node pool specification", "pool.nomad", EXAMPLE, &json);
            }
            Self::Jobs { paging, format, pool } => {
                let reply = paging.fetch(client.pool_jobs(&find(client, &pool).await?.name).answering()).await?;
                if format.is_machine_readable() {
                    return format.print(&reply.json()?);
                }
                page.table_or(&job::table(&reply.json::<Vec<_>>()?, client), "No jobs")
            }
            Self::List { paging, format } => {
                let reply = paging.fetch(client.pools().answering()).await?;
                if format.is_machine_readable() {
                    return format.print(&reply.json()?);
                }
                page.table(&table(&reply.json::<Vec<_>>()?))
            }
            Self::Nodes { verbose, paging, format, pool } => {
                let reply = paging.fetch(client.pool_nodes(&find(client, &pool).await?.name).answering()).await?;
                if format.is_machine_readable() {
                    return format.print(&reply.json()?);
                }
                page.table_or(&super::table(&reply.json::<Vec<_>>()?, verbose, &[]), "No nodes")
            }
        }
        .finish()
    }
}

async fn find(client: &Client, prefix: &str) -> Result<NodePool> {
    let matches = client.pools().param("prefix", prefix).read().await?;
    lookup::unique_match("node pool", prefix, lookup::by_name(matches, prefix, |pool| &pool.name), &table)
}

fn table(pools: &[NodePool]) -> Table {
    let mut table = Table::new(&["Name", "Description"]);
    for pool in pools {
        table.row(&[&pool.name, &pool.description]);
    }
    table
}

/// The names of the settings that the two syntaxes spell differently.
struct Spelling {
    identity_ttl: &'static str,
    scheduling: &'static str,
    algorithm: &'static str,
    oversubscription: &'static str,
}

const IN_HCL: Spelling = Spelling {
    identity_ttl: "node_identity_ttl",
    scheduling: "scheduler_config",
    algorithm: "scheduler_algorithm",
    oversubscription: "memory_oversubscription_enabled",
};
const IN_JSON: Spelling = Spelling {
    identity_ttl: "NodeIdentityTTL",
    scheduling: "SchedulerConfiguration",
    algorithm: "SchedulerAlgorithm",
    oversubscription: "MemoryOversubscriptionEnabled",
};

/// The pool as the API takes it.
fn read(path: &str, is_api_json: bool) -> Result<Value> {
    let mut items = input::settings(path)?;
    if is_api_json || path.ends_with(".json") {
        let mut file = Block::new(&items);
        let name = file.text("Name")?.unwrap_or_default();
        input::ignore_indexes(&mut file);
        return settings(&name, file, &IN_JSON);
    }
    items.iter_mut().try_for_each(read_as_hcl2)?;
    let mut file = Block::new(&items);
    let mut pools = file.labelled("node_pool")?;
    file.finish()?;
    match (pools.pop(), pools.len()) {
        (Some((label, block)), 0) => settings(&label.name, block, &IN_HCL),
        (_, others) => {
            bail!("{} must have one node_pool block, not {}", input::name(path), others + usize::from(others > 0))
        }
    }
}

/// Unlike its other specifications, Nomad reads a pool's as HCL2, where `$${` stands for `${`, and `%%{` for `%{`.
fn read_as_hcl2(item: &mut Item) -> Result<(), tarpan_hcl1::Error> {
    match &mut item.value {
        tarpan_hcl1::Value::Object(items) => items.iter_mut().try_for_each(read_as_hcl2)?,
        tarpan_hcl1::Value::String(text) => {
            for (opening, escaped) in [("${", "$${"), ("%{", "%%{")] {
                if text.split(escaped).any(|part| part.contains(opening)) {
                    let problem =
                        format!("`{}` must be a plain value; write {escaped} for a literal {opening}", item.name);
                    return Err(item.location.error(problem));
                }
                *text = text.replace(escaped, opening);
            }
        }
        _ => {}
    }
    Ok(())
}

/// The servers decide which values of Nomad's settings they can honour.
fn settings(name: &str, mut pool: Block<'_>, spelling: &Spelling) -> Result<Value> {
    let (description, meta) = (pool.text("description")?.unwrap_or_default(), pool.map("meta")?);
    let mut body = json!({"Name": name, "Description": description, "Meta": meta});
    let ttl = pool.get(spelling.identity_ttl, |text| {
        text.parse().map(Nanos).or_else(|_| text.parse()).map_err(|_| SettingError::invalid("must be a duration"))
    })?;
    if let Some(Nanos(ttl)) = ttl {
        body[IN_JSON.identity_ttl] = ttl.into();
    }
    let mut scheduling = pool.block(spelling.scheduling)?;
    let algorithm = scheduling.get(spelling.algorithm, |word| {
        word.parse::<Algorithm>().map_err(|_| SettingError::invalid("must be binpack or spread"))
    })?;
    if let Some(algorithm) = algorithm {
        body[IN_JSON.scheduling][IN_JSON.algorithm] = json!(algorithm);
    }
    let oversubscription = scheduling.get(spelling.oversubscription, |word| {
        word.parse::<bool>().map_err(|_| SettingError::invalid("must be true or false"))
    })?;
    if let Some(is_on) = oversubscription {
        body[IN_JSON.scheduling][IN_JSON.oversubscription] = is_on.into();
    }
    scheduling.finish()?;
    pool.finish()?;
    Ok(body)
}
