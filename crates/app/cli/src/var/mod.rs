//! `var`: its commands, and reading, listing and removing variables.

mod import;
mod lock;
mod put;
mod show;
mod spec;

use anyhow::{Context, Result, anyhow};
use show::{OutputFormat, OutputOptions};
use tarpan_client::Client;
use tarpan_wire::variable::Variable;

use crate::command::SUCCESS;
use crate::input;
use crate::output::{self, Page, Paging, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a variable
    Get {
        /// Print only this item's value
        #[arg(long, value_name = "key", conflicts_with_all = ["out", "template", "json"])]
        item: Option<String>,
        #[command(flatten)]
        options: OutputOptions,
        path: String,
    },
    Import(import::Import),
    /// Write an example file for put
    Init(input::Example),
    /// List variables, without their items
    List {
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        options: OutputOptions,
        /// Only those whose path starts with this
        prefix: Option<String>,
    },
    Lock(lock::Lock),
    /// Delete a variable for good
    Purge {
        /// Only if its modify index is this
        #[arg(long, value_name = "index")]
        check_index: Option<u64>,
        path: String,
    },
    Put(put::Put),
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Get { item, options, path } => {
                let variable = client.variable(clean_path(&path)?).find().await?.context("Variable not found")?;
                let Some(key) = item else { return options.variable(&variable, options.out(OutputFormat::Table)?) };
                let value = variable.items.get(&key);
                output::document(value.with_context(|| format!("Variable does not contain {key:?} item"))?)?;
                Ok(SUCCESS)
            }
            Self::Import(command) => command.run(client).await,
            Self::Init(example) => {
                example.write("variable specification", "spec.nv", spec::EXAMPLE, &spec::example_json())
            }
            Self::List { paging, options, prefix } => {
                let out = options.out(OutputFormat::Table)?;
                let prefix = prefix.as_deref().map(|prefix| prefix.trim_start_matches('/'));
                let reply = paging.fetch(client.variables().optional("prefix", prefix).answering()).await?;
                let (mut page, mut table) = (Page::default(), Table::new(&["Namespace", "Path", "Last Updated"]));
                for variable in reply.json::<Vec<Variable>>()? {
                    table.row(&[&variable.namespace, &variable.path, &output::time(variable.modify_time)]);
                    page.line(match client.namespace() {
                        Some("*") => format!("{}@{}", variable.path, variable.namespace),
                        _ => variable.path.to_string(),
                    });
                }
                match out {
                    OutputFormat::Table => Page::default().table_or(&table, "No variables found").finish(),
                    OutputFormat::Terse => page.finish(),
                    _ => options.value(&reply.json()?, out),
                }
            }
            Self::Lock(command) => command.run(client).await,
            Self::Purge { check_index, path } => {
                let request = client.delete_variable(clean_path(&path)?).optional("cas", check_index);
                request.send().await.map_err(|error| explain_conflict(error, check_index))?;
                output::done(&format!("Successfully purged variable {path:?}!"))
            }
            Self::Put(command) => command.run(client).await,
        }
    }
}

fn clean_path(path: &str) -> Result<&str> {
    Some(path.trim_matches('/')).filter(|path| !path.is_empty()).context("the variable's path is empty")
}

/// The answer to a conflict is the variable as it is now. Its items must not end up in a message.
fn explain_conflict(error: tarpan_client::Error, check_index: Option<u64>) -> anyhow::Error {
    let tarpan_client::Error::Status { status: 409, body, .. } = &error else { return error.into() };
    let Ok(current) = tarpan_wire::decode::<Variable>(body.as_bytes()) else { return error.into() };
    let (index, changed) = (current.modify_index, output::time(current.modify_time));
    match check_index.filter(|expected| *expected != index) {
        _ if current.lock.is_some() => anyhow!("the variable is locked"),
        Some(_) if index == 0 => anyhow!("Check-and-Set conflict: the variable does not exist"),
        Some(expected) => anyhow!(
            "Check-and-Set conflict: the variable has index {index}, not {expected}; it last changed at {changed}\n\
             To go ahead, add -check-index={index}, or for put, -force."
        ),
        None => anyhow!("the variable is locked, or was changed at the same moment"),
    }
}
