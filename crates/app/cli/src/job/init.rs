//! `job init`: a job file to start from. The built-in one runs on any Linux machine, with neither root nor Docker.

use anyhow::{Context, Result};
use tarpan_client::Client;

use crate::input;
use crate::output::{self, Page};

const EXAMPLE: &str = include_str!("example.nomad.hcl");
/// The variables that hold a cluster's own examples, each in its item `template`.
const TEMPLATES: &str = "nomad/job-templates/";

/// Write an example job file that runs as it is
#[derive(clap::Args)]
pub(crate) struct Init {
    /// Leave out the comments
    #[arg(long)]
    short: bool,
    /// Write the item template of the variable nomad/job-templates/NAME instead
    #[arg(long, value_name = "name", conflicts_with = "short")]
    template: Option<String>,
    /// List the names that -template takes
    #[arg(long, conflicts_with_all = ["short", "template"])]
    list_templates: bool,
    #[arg(default_value = "example.nomad.hcl")]
    file: String,
}

impl Init {
    pub async fn run(self, client: &Client) -> Result<u8> {
        if self.list_templates {
            return list_templates(client).await;
        }
        let text = match &self.template {
            Some(name) => {
                let path = format!("{TEMPLATES}{name}");
                let variable = client.variable(&path).find().await?;
                let mut variable = variable.with_context(|| format!("there is no variable {path}"))?;
                variable.items.remove("template").with_context(|| format!("{path} has no item \"template\""))?
            }
            None => {
                let is_kept = |line: &&str| !self.short || !line.trim_start().starts_with('#');
                EXAMPLE.split_inclusive('\n').filter(is_kept).collect::<String>().trim_start().to_owned()
            }
        };
        input::write_example(&self.file, &text)?;
        output::done(&format!("Example job file written to {}", self.file))
    }
}

async fn list_templates(client: &Client) -> Result<u8> {
    let variables = client.variables().param("prefix", TEMPLATES).read().await?;
    anyhow::ensure!(!variables.is_empty(), "No variables in {}", TEMPLATES.trim_end_matches('/'));
    let mut page = Page::default();
    page.line("Use tarpan job init -template=<template> with any of the following:");
    for variable in variables {
        page.line(format!("  {}", variable.path.trim_start_matches(TEMPLATES)));
    }
    page.finish()
}
