//! Everything that the command line prints goes through here.
//!
//! Invariant: text from users and tasks cannot control the terminal, except where they asked for the bytes themselves
//! (logs, files, `exec`, a template). A closed pipe ends the command quietly.

mod format;
mod page;
mod text;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context, Result};
pub(crate) use format::{Format, Paging, json_text, print_json, print_template};
pub(crate) use page::{Page, Table, Tone};
pub(crate) use text::*;

/// What a shell reports for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

static COLOURS: OnceLock<bool> = OnceLock::new();

/// Nobody reads the output any more.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub(crate) struct ClosedPipe;

/// Overrides the detection of a terminal. The first call counts.
pub(crate) fn choose_colours(on: bool) {
    COLOURS.get_or_init(|| on);
}

fn has_colours(stream: &dyn IsTerminal) -> bool {
    let unwanted = || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    COLOURS.get().copied().unwrap_or_else(|| is_ansi_terminal(stream) && !unwanted())
}

/// It is a terminal that understands colours and cursor movements.
pub(crate) fn is_ansi_terminal(stream: &dyn IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Bytes as they are, on standard output.
pub(crate) fn raw(bytes: &[u8]) -> Result<()> {
    write(&mut io::stdout().lock(), bytes)
}

/// Bytes as they are, on standard error.
pub(crate) fn raw_stderr(bytes: &[u8]) -> Result<()> {
    write(&mut io::stderr().lock(), bytes)
}

/// A user's text: byte for byte into a file or a pipe, and with control characters escaped on a terminal.
pub(crate) fn document(text: &str) -> Result<()> {
    if io::stdout().is_terminal() { Page::default().paragraph(Tone::Plain, text).show() } else { raw(text.as_bytes()) }
}

fn write(stream: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write the output"),
    }
}

/// Prints a line on standard output.
pub fn print_line(line: &str) -> Result<()> {
    Page::default().line(line).show()
}

/// Prints the last line of a command that has succeeded.
pub(crate) fn done(line: &str) -> Result<u8> {
    Page::default().line(line).finish()
}

/// Prints something that is not the command's result, on standard error.
pub(crate) fn print_note(text: &str) {
    Page::default().paragraph(Tone::Plain, text).show_on_stderr();
}

pub(crate) fn warn(text: &str) {
    Page::default().paragraph(Tone::Warning, &format!("Warning: {text}")).show_on_stderr();
}

/// Prints an error with its causes and what may help, and gives the exit code for it.
pub fn report(error: &anyhow::Error) -> ExitCode {
    report_as(error, 1).into()
}

pub(crate) fn report_as(error: &anyhow::Error, code: u8) -> u8 {
    if error.is::<ClosedPipe>() {
        return CLOSED_PIPE;
    }
    let text = format!("Error: {error:#}");
    let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
    let mut page = Page::default();
    page.toned(Tone::Bad, first).paragraph(Tone::Plain, rest);
    page.paragraph(Tone::Plain, error.downcast_ref().map_or("", hint)).show_on_stderr();
    code
}

fn hint(error: &tarpan_client::Error) -> &'static str {
    use tarpan_client::Error::{Connection, Status, Unreachable};
    match error {
        Unreachable { .. } => {
            "Start one with 'tarpan agent -dev', or say where yours is with -address, TARPAN_ADDR or NOMAD_ADDR."
        }
        _ if error.is_untrusted_certificate() => {
            "Run a new line of 'tarpan login-command', or name the cluster's CA with -ca-cert, and the name in its \
             certificate with -tls-server-name."
        }
        Connection { .. } => "Check the address, and whether it should start with http:// or https://.",
        Status { status: 401 | 403, .. } => "Give a token that may do this with -token, TARPAN_TOKEN or NOMAD_TOKEN.",
        _ => "",
    }
}
