//! How variables are printed: as a table for a person, and as JSON into a pipe, unless `-out` says otherwise.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use serde_json::Value;
use tarpan_wire::variable::Variable;

use crate::command::SUCCESS;
use crate::output::{self, Page};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum OutputFormat {
    Table,
    Json,
    Hcl,
    Terse,
    GoTemplate,
    None,
}

#[derive(clap::Args)]
pub(crate) struct OutputOptions {
    /// How to print it. Into a pipe, json is the default. hcl is for one variable, and terse for a list
    #[arg(long)]
    out: Option<OutputFormat>,
    /// The same as -out=json
    #[arg(long, conflicts_with_all = ["out", "template"])]
    json: bool,
    /// Print the JSON through a Go template
    #[arg(long)]
    template: Option<String>,
}

impl OutputOptions {
    pub(super) fn out(&self, on_terminal: OutputFormat) -> Result<OutputFormat> {
        Ok(match (self.out, &self.template) {
            (None | Some(OutputFormat::GoTemplate), Some(_)) => OutputFormat::GoTemplate,
            (Some(OutputFormat::GoTemplate), None) | (Some(_), Some(_)) => {
                bail!("-out=go-template and -template go together")
            }
            (Some(out), None) => out,
            (None, None) if self.json || !std::io::stdout().is_terminal() => OutputFormat::Json,
            (None, None) => on_terminal,
        })
    }

    pub(super) fn variable(&self, variable: &Variable, out: OutputFormat) -> Result<u8> {
        match out {
            OutputFormat::Table => {
                let mut fields = vec![
                    ("Namespace", variable.namespace.to_string()),
                    ("Path", variable.path.to_string()),
                    ("Create Time", output::time(variable.create_time)),
                ];
                if variable.modify_time != variable.create_time {
                    fields.push(("Modify Time", output::time(variable.modify_time)));
                }
                fields.push(("Check Index", variable.modify_index.to_string()));
                fields.extend(variable.lock.as_ref().map(|lock| ("Locked", format!("true; TTL {}", lock.ttl.0))));
                Page::default().fields(&fields).heading("Items").labels(&variable.items).finish()
            }
            OutputFormat::Hcl => output::raw(super::spec::to_hcl(variable).as_bytes()).map(|()| SUCCESS),
            OutputFormat::Terse => output::done(&variable.path),
            OutputFormat::Json | OutputFormat::GoTemplate | OutputFormat::None => {
                self.value(&serde_json::to_value(variable)?, out)
            }
        }
    }

    pub(super) fn value(&self, value: &Value, out: OutputFormat) -> Result<u8> {
        match (out, &self.template) {
            (OutputFormat::None, _) => {}
            (OutputFormat::Hcl, _) => bail!("a list cannot be printed as HCL"),
            (_, Some(template)) => output::print_template(template, value)?,
            (_, None) => output::print_json(value, "  ")?,
        }
        Ok(SUCCESS)
    }
}
