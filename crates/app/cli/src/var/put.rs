//! `var put`: writes a variable, from arguments, a file or both.
//!
//! Invariant: a variable that exists is replaced only if the user gave its index, or `-force`.

use anyhow::{Context, Result, anyhow, ensure};
use tarpan_client::Client;
use tarpan_wire::variable::Variable;

use super::show::{OutputFormat, OutputOptions};
use super::spec;
use crate::input::{self, Syntax};
use crate::output;

/// Create a variable, or replace all of its items
///
/// The arguments are a path, a specification (@FILE, or - for standard input), or both, and then any items. An item is
/// key=value, key=@FILE, or key=- for standard input; write key=\@text for a value that starts with @.
#[derive(clap::Args)]
pub(crate) struct Put {
    /// Replace it only if its modify index is this. 0 means that it must not exist
    #[arg(long, value_name = "index", conflicts_with = "force")]
    check_index: Option<u64>,
    /// Replace it whatever it holds
    #[arg(long)]
    force: bool,
    /// The specification's syntax. Without it, one that starts with { is JSON
    #[arg(long = "in")]
    syntax: Option<Syntax>,
    #[command(flatten)]
    options: OutputOptions,
    /// Say where it is written, on standard error
    #[arg(long)]
    verbose: bool,
    #[arg(required = true)]
    argument: Vec<String>,
}

impl Put {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let out = self.options.out(OutputFormat::None)?;
        let from_stdin =
            |argument: &&String| *argument == "-" || argument.split_once('=').is_some_and(|(_, value)| value == "-");
        ensure!(self.argument.iter().filter(from_stdin).count() <= 1, "standard input can be read only once");
        let (mut variable, items) = parse_arguments(&self.argument, self.syntax)?;
        for (place, item) in items.iter().enumerate() {
            let (key, value) = input::pair(item).map_err(|remedy| anyhow!("item number {}: {remedy}", place + 1))?;
            let value = item_value(value).with_context(|| format!("item {key:?}"))?;
            variable.items.insert(key, value);
        }
        ensure!(!variable.items.is_empty(), "a variable needs at least one item, such as key=value");

        let client = &namespaced_client(client, &mut variable);
        if self.verbose {
            output::print_note(&format!("Writing to path {:?} in namespace {:?}", variable.path, variable.namespace));
        }
        let cas = (!self.force).then(|| self.check_index.unwrap_or(variable.modify_index));
        let written = client.put_variable(&variable).optional("cas", cas).read().await;
        let written = written.map_err(|error| super::explain_conflict(error, cas))?;
        if out == OutputFormat::None {
            let verb = if written.create_index == written.modify_index { "Created" } else { "Updated" };
            return output::done(&format!(
                "{verb} variable {:?} with modify index {}",
                written.path, written.modify_index
            ));
        }
        self.options.variable(&Variable { items: variable.items, ..written }, out)
    }
}

/// The variable that the first one or two arguments describe, and the arguments after them.
pub(super) fn parse_arguments(arguments: &[String], syntax: Option<Syntax>) -> Result<(Variable, &[String])> {
    fn file(argument: &str) -> Option<&str> {
        if argument == "-" { Some(argument) } else { argument.strip_prefix('@') }
    }
    let (path, rest) = match arguments {
        [path, rest @ ..] if file(path).is_none() => (Some(path), rest),
        all => (None, all),
    };
    ensure!(path.is_none_or(|path| !path.contains('=')), "the variable's path comes before its items");
    let (mut variable, rest) = match rest.split_first().and_then(|(first, rest)| Some((file(first)?, rest))) {
        Some((file, rest)) => (spec::read(file, syntax)?, rest),
        None => (Variable::default(), rest),
    };
    let path = super::clean_path(path.map_or(variable.path.as_str(), String::as_str))?.to_owned();
    // A file's index is that of the variable it was printed from, and says nothing about a copy elsewhere.
    if !variable.path.is_empty() && variable.path.trim_matches('/') != path {
        variable.modify_index = 0;
    }
    variable.path = path.into();
    Ok((variable, rest))
}

/// Sets the variable's namespace, where the user's choice wins over the file's, and gives a client in it.
pub(super) fn namespaced_client(client: &Client, variable: &mut Variable) -> Client {
    let in_file = Some(variable.namespace.as_str()).filter(|namespace| !namespace.is_empty());
    variable.namespace =
        client.namespace().or(in_file).unwrap_or(tarpan_model::id::Namespace::DEFAULT).to_owned().into();
    client.in_namespace(&variable.namespace)
}

fn item_value(written: String) -> Result<String> {
    let file = match written.strip_prefix('@') {
        Some(file) => file,
        None if written == "-" => "-",
        None => return Ok(written.strip_prefix("\\@").map_or(written.clone(), |rest| format!("@{rest}"))),
    };
    String::from_utf8(input::bytes(file)?)
        .map_err(|_| anyhow!("a value must be UTF-8 text; encode other data as base64"))
}
