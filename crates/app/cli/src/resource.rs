//! `resource`: objects of the kinds that add-on modules declare.

use anyhow::{Result, ensure};
use serde_json::Value;
use tarpan_bundle::document;
use tarpan_client::{Client, segment};
use tarpan_wire::addon::Kind;

use crate::input;
use crate::output::{self, Format, Page, Table};

const RESOURCES: &str = "/v1/resources";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create or replace the objects in a file, all or none
    Apply {
        /// YAML or JSON, or - for standard input
        #[arg(long = "f", alias = "file", value_name = "path")]
        file: String,
    },
    /// List the objects of a kind, or else the kinds
    List {
        #[command(flatten)]
        format: Format,
        kind: Option<String>,
    },
    /// Print an object as JSON
    Get {
        #[command(flatten)]
        format: Format,
        kind: String,
        name: String,
    },
    /// Delete an object
    Delete { kind: String, name: String },
}

fn path(parts: &[&str]) -> String {
    parts.iter().fold(RESOURCES.to_owned(), |path, part| format!("{path}/{}", segment(part)))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let mut page = Page::default();
        match self {
            Self::Apply { file } => {
                let objects = document::exact_stream(input::name(&file), &input::bytes(&file)?)?;
                ensure!(!objects.is_empty(), "{} holds no object", input::name(&file));
                // As with a job file, the objects' own namespace counts unless the command names one.
                let own = objects[0]["metadata"]["namespace"].as_str().filter(|_| client.namespace().is_none());
                client.put(RESOURCES).optional("namespace", own).json(&objects).send().await?;
                for object in &objects {
                    page.line(format!("Applied {} {}", text(&object["kind"]), object["metadata"]["name"]));
                }
            }
            Self::List { format, kind } if format.is_machine_readable() => {
                return format.print_response(client.get(path(kind.as_deref().as_slice()))).await;
            }
            Self::List { kind: None, .. } => {
                let mut table = Table::new(&["Kind", "Plural", "API Versions", "Module"]);
                for kind in client.get(RESOURCES).answering::<Vec<Kind>>().read().await? {
                    table.row(&[&kind.kind, &kind.plural, &output::listed(&kind.api_versions), &kind.module]);
                }
                page.table_or(&table, "No module has declared a kind");
            }
            Self::List { kind: Some(kind), .. } => {
                let mut table = Table::new(&["Name", "Generation", "Created"]);
                for object in client.get(path(&[&kind])).answering::<Vec<Value>>().read().await? {
                    let metadata = &object["metadata"];
                    table.row(&[
                        &text(&metadata["name"]),
                        &metadata["generation"],
                        &text(&metadata["creationTimestamp"]),
                    ]);
                }
                page.table_or(&table, "No objects");
            }
            Self::Get { format, kind, name } => return format.print_response(client.get(path(&[&kind, &name]))).await,
            Self::Delete { kind, name } => {
                client.delete(path(&[&kind, &name])).send().await?;
                page.line(format!("Deleted {kind} {name:?}"));
            }
        }
        page.finish()
    }
}
