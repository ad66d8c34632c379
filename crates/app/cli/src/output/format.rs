//! Machine-readable output: JSON, a Go template, and lists cut into pages.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use tarpan_client::{Reply, Request};
use tarpan_template::{Delimiters, Template};

use super::{is_terminal_control, print_note, raw, shell_quoted};
use crate::command::SUCCESS;

#[derive(Default, clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the JSON through a Go template
    #[arg(long = "t", value_name = "template", conflicts_with = "json")]
    template: Option<String>,
}

impl Format {
    pub fn is_machine_readable(&self) -> bool {
        self.json || self.template.is_some()
    }

    pub fn print(&self, value: &Value) -> Result<u8> {
        match &self.template {
            Some(template) => print_template(template, value)?,
            None => print_json(value, "    ")?,
        }
        Ok(SUCCESS)
    }

    /// Prints the agent's response unchanged.
    pub async fn print_response(&self, request: Request) -> Result<u8> {
        self.print(&request.read().await?)
    }
}

pub(crate) fn print_template(template: &str, value: &Value) -> Result<()> {
    let rendered = Template::parse(template, Delimiters::default()).and_then(|template| template.render_json(value));
    let mut text = rendered.context("in the template")?;
    text.push(b'\n');
    raw(&text)
}

pub(crate) fn print_json(value: &Value, indent: &str) -> Result<()> {
    raw(json_text(value, indent)?.as_bytes())
}

/// JSON allows some terminal control characters unescaped. They are escaped here, which means the same.
pub(crate) fn json_text(value: &Value, indent: &str) -> Result<String> {
    let formatter = serde_json::ser::PrettyFormatter::with_indent(indent.as_bytes());
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    value.serialize(&mut serializer)?;
    let mut text = String::new();
    for c in String::from_utf8(serializer.into_inner())?.chars().chain(['\n']) {
        if c != '\n' && is_terminal_control(c) {
            text.push_str(&format!("\\u{:04x}", u32::from(c)))
        } else {
            text.push(c)
        }
    }
    Ok(text)
}

#[derive(Default, clap::Args)]
pub(crate) struct Paging {
    /// List only what matches, such as 'Status == "failed"'
    #[arg(long, value_name = "expression")]
    filter: Option<String>,
    /// List at most this many
    #[arg(long, value_name = "count")]
    per_page: Option<u32>,
    /// Go on where an earlier page ended
    #[arg(long, value_name = "token")]
    page_token: Option<String>,
}

impl Paging {
    /// Fetches one page of a list, and says how to get the next.
    pub async fn fetch(&self, list: Request) -> Result<Reply> {
        let list = list.optional("filter", self.filter.as_ref()).optional("per_page", self.per_page);
        let reply = list.optional("next_token", self.page_token.as_ref()).send().await?;
        if let Some(token) = &reply.next_token {
            print_note(&format!("There is more. For the next page, add: -page-token {}", shell_quoted(token)));
        }
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_meaning_and_has_no_terminal_controls() {
        let value = serde_json::json!({"a": "\u{9b}2J\x1b\u{202e}é\n"});
        let text = json_text(&value, " ").unwrap();
        assert_eq!(text, "{\n \"a\": \"\\u009b2J\\u001b\\u202eé\\n\"\n}\n");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
