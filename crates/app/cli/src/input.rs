//! A command's input other than flags: files, standard input and prompts.
//!
//! Invariant: no read is unbounded, and no file is overwritten.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};

use crate::output;

const MAX_BYTES: u64 = 256 << 20;

/// The file's name in messages, where `-` is standard input.
pub(crate) fn name(path: &str) -> &str {
    if path == "-" { "<stdin>" } else { path }
}

pub(crate) fn bytes(path: &str) -> Result<Vec<u8>> {
    let read = || {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {}", output::bytes(MAX_BYTES));
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", name(path)))
}

/// Without any byte-order mark.
pub(crate) fn text(path: &str) -> Result<String> {
    Ok(tarpan_jobspec::read_text(name(path), &bytes(path)?)?)
}

/// The items of a file in HCL or JSON.
pub(crate) fn settings(path: &str) -> Result<Vec<tarpan_hcl1::Item>> {
    Ok(tarpan_hcl1::parse(name(path), &text(path)?)?)
}

/// Ignores the fields that the servers set, so that a file saved from the API's response is accepted.
pub(crate) fn ignore_indexes(file: &mut tarpan_hcl1::Block<'_>) {
    for name in ["CreateIndex", "ModifyIndex", "Hash"] {
        file.items(name);
    }
}

/// Writes a file to start from.
pub(crate) fn write_example(path: &str, text: &str) -> Result<()> {
    match std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => bail!("{path} already exists"),
        written => written.with_context(|| format!("cannot write {path}")),
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Syntax {
    Hcl,
    Json,
}

#[derive(clap::Args)]
pub(crate) struct Example {
    /// The file's syntax
    #[arg(long, default_value = "hcl")]
    out: Syntax,
    /// Print nothing
    #[arg(long)]
    quiet: bool,
    file: Option<String>,
}

impl Example {
    /// `stem` is the file's usual name, less its last extension.
    pub fn write(self, what: &str, stem: &str, hcl: &str, json: &serde_json::Value) -> Result<u8> {
        let (extension, text) = match self.out {
            Syntax::Hcl => ("hcl", hcl.to_owned()),
            Syntax::Json => ("json", output::json_text(json, "  ")?),
        };
        let file = self.file.unwrap_or_else(|| format!("{stem}.{extension}"));
        write_example(&file, &text)?;
        if self.quiet {
            Ok(crate::command::SUCCESS)
        } else {
            output::done(&format!("Example {what} written to {file}"))
        }
    }
}

/// Reads a flag's `key=value`.
pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("write it as key=value"),
    }
}

pub(crate) fn ask(question: &str) -> Result<String> {
    output::raw_stderr(format!("{} ", output::escape_controls(question)).as_bytes())?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).context("cannot read the answer")? == 0 {
        output::raw_stderr(b"\n")?;
        bail!("there is nobody to answer; add -yes to go on without being asked");
    }
    Ok(answer.trim().to_lowercase())
}

pub(crate) fn confirm(question: &str) -> Result<bool> {
    Ok(matches!(ask(&format!("{question} [y/N]"))?.as_str(), "y" | "yes"))
}
