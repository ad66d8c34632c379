//! Reads a command line as Go programs do: `-flag`, `--flag`, `-flag=false`.
//!
//! Invariant: a flag's value, and a command that is to be run elsewhere, are never touched. Knows no command by name
//! that Tarpan has but `version`, and `plan`, whose errors have an exit code of their own.

mod general;
mod help;
mod unavailable;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, Parser};
pub use general::GeneralOptions;

use crate::output::{self, Page, Tone};

/// `job plan` exits with 1 to say that something would change.
pub(crate) const PLAN_ERROR: u8 = 255;

/// Parses the arguments of the whole program. On `Err`, help or the usage error has been printed.
pub fn parse<P: Parser>(args: impl IntoIterator<Item = OsString>) -> Result<P, ExitCode> {
    match try_parse(args.into_iter().collect()) {
        Ok(parsed) => Ok(parsed),
        Err(EarlyExit::Help(help)) => {
            Err(help.show().map_or_else(|error| output::report(&error), |()| ExitCode::SUCCESS))
        }
        Err(EarlyExit::UsageError(page, code)) => {
            page.show_on_stderr();
            Err(code.into())
        }
    }
}

#[derive(Debug)]
pub(crate) enum EarlyExit {
    Help(Page),
    UsageError(Page, u8),
}

pub(crate) fn try_parse<P: Parser>(args: Vec<OsString>) -> Result<P, EarlyExit> {
    let root = P::command();
    let normalized = NormalizedArgs::new(&root, args);
    let names: Vec<&str> = normalized.path.iter().map(|command| command.get_name()).collect();
    let error_code = if names.last() == Some(&"plan") { PLAN_ERROR } else { 1 };
    if let Some(refusal) = &normalized.refusal {
        return Err(EarlyExit::UsageError(Page::default().toned(Tone::Bad, refusal).clone(), error_code));
    }
    if normalized.wants_help {
        return Err(EarlyExit::Help(help::page(&normalized.path)));
    }
    let parsed = in_go_style(root.clone()).try_get_matches_from(&normalized.args);
    parsed.and_then(|matches| P::from_arg_matches(&matches)).map_err(|error| {
        let page = match error.kind() {
            ErrorKind::MissingSubcommand | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
                help::page(&normalized.path)
            }
            _ => help::usage_error(&error, &names.join(" ")),
        };
        EarlyExit::UsageError(page, error_code)
    })
}

/// Lets every switch take `=true` or `=false`, and the last of a repeated flag win.
fn in_go_style(command: Command) -> Command {
    let switch = |arg: Arg| match arg.get_action() {
        ArgAction::SetTrue => {
            let arg = if arg.get_default_values().is_empty() { arg.default_value("false") } else { arg };
            let arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true);
            arg.default_missing_value("true").value_parser(BoolishValueParser::new())
        }
        _ => arg,
    };
    command.args_override_self(true).disable_help_flag(true).mut_args(switch).mut_subcommands(in_go_style)
}

/// The arguments as clap wants them, and the commands that they name.
struct NormalizedArgs<'a> {
    args: Vec<OsString>,
    /// From the program down to the innermost subcommand.
    path: Vec<&'a Command>,
    wants_help: bool,
    /// Why a command or a flag of Nomad's cannot be used.
    refusal: Option<String>,
}

impl<'a> NormalizedArgs<'a> {
    fn new(root: &'a Command, args: Vec<OsString>) -> Self {
        let mut normalized =
            Self { args: vec![root.get_name().into()], path: vec![root], wants_help: false, refusal: None };
        let (mut command, mut rest) = (root, args.into_iter().skip(1));
        while let Some(arg) = rest.next() {
            let Some((name, value)) = split_flag(&arg) else {
                if let Some(subcommand) = command.find_subcommand(&arg) {
                    command = subcommand;
                    normalized.path.push(command);
                } else if arg == "help" && command.has_subcommands() {
                    normalized.wants_help = true;
                    continue;
                } else if command.has_subcommands() && arg != "--" {
                    // There is no help for a command that does not exist.
                    let typed = format!("{} {}", normalized.command_name(), arg.display()).trim_start().to_owned();
                    normalized.refuse(format!("'{} {typed}'", root.get_name()), unavailable::command(&typed));
                    normalized.wants_help = false;
                    normalized.args.push(arg);
                    break;
                } else if arg == "--" || command.get_positionals().any(Arg::is_trailing_var_arg_set) {
                    normalized.args.extend((arg != "--").then(|| "--".into()).into_iter().chain([arg]).chain(rest));
                    break;
                }
                normalized.args.push(arg);
                continue;
            };
            let mut flags = normalized.path.iter().rev().flat_map(|command| command.get_arguments());
            let flag = flags.find(|flag| flag.get_long().is_some_and(|long| long == name));
            if flag.is_none() && (name == "h" || name == "help") {
                normalized.wants_help = true;
            } else if normalized.path.len() == 1 && (name == "v" || name == "version") {
                normalized.args.push("version".into());
            } else {
                let takes_value = flag.is_some_and(|flag| flag.get_action().takes_values() && !help::is_switch(flag));
                if flag.is_none() {
                    let why = unavailable::flag(&normalized.command_name(), &name.to_string_lossy());
                    normalized.refuse(format!("-{}", name.display()), why);
                }
                let mut long = OsString::from("--");
                long.push(name);
                if let Some(value) = value.map(OsStr::to_owned).or_else(|| takes_value.then(|| rest.next()).flatten()) {
                    long.push("=");
                    long.push(value);
                }
                normalized.args.push(long);
            }
        }
        normalized
    }

    /// Without the program's name.
    fn command_name(&self) -> String {
        self.path[1..].iter().map(|command| command.get_name()).collect::<Vec<_>>().join(" ")
    }

    /// The first refusal counts.
    fn refuse(&mut self, what: String, why: Option<&str>) {
        self.refusal = self.refusal.take().or(why.map(|why| format!("Error: {what} is not available: {why}")));
    }
}

/// The name in `-name`, `--name` or `-name=value`, and the value.
fn split_flag(arg: &OsStr) -> Option<(&OsStr, Option<&OsStr>)> {
    let bare = arg.as_bytes().strip_prefix(b"-")?;
    let mut parts = bare.strip_prefix(b"-").unwrap_or(bare).splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    Some((parts.next().filter(|name| !name.is_empty())?, parts.next()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Parser)]
    #[command(name = "tarpan")]
    enum Example {
        /// Run something
        Plan {
            /// Do not wait
            #[arg(long)]
            detach: bool,
            #[arg(long, default_value_t = true)]
            diff: bool,
            #[arg(long, value_name = "key=value")]
            var: Vec<String>,
            path: String,
        },
        Exec {
            #[arg(long)]
            task: Option<String>,
            alloc: String,
            #[arg(trailing_var_arg = true)]
            command: Vec<String>,
        },
        Version,
    }

    fn read(line: &str) -> Result<Example, EarlyExit> {
        try_parse(format!("tarpan {line}").split_whitespace().map(OsString::from).collect())
    }

    fn plan(detach: bool, diff: bool, var: &[&str], path: &str) -> Example {
        Example::Plan { detach, diff, var: var.iter().map(ToString::to_string).collect(), path: path.into() }
    }

    #[test]
    fn flags_are_read_as_go_reads_them() {
        for (line, expected) in [
            ("plan x", plan(false, true, &[], "x")),
            ("plan -detach x", plan(true, true, &[], "x")),
            ("plan x --detach", plan(true, true, &[], "x")),
            ("plan -detach -detach=false -diff=0 -", plan(false, false, &[], "-")),
            ("plan -var -detach -var=a=b --var -h -- -x", plan(false, true, &["-detach", "a=b", "-h"], "-x")),
            ("-version", Example::Version),
        ] {
            assert_eq!(read(line).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn a_command_to_run_keeps_its_own_flags() {
        let command = ["ls", "-task", "-h"].map(String::from).to_vec();
        let expected = Example::Exec { task: Some("t".into()), alloc: "ab".into(), command };
        assert_eq!(read("exec -task t ab ls -task -h").unwrap(), expected);
    }

    #[test]
    fn what_does_not_exist_is_an_error_also_when_help_is_asked_for() {
        for (line, code, text) in [
            ("exce -help", 1, "'exec'"),
            ("help exce", 1, "'exec'"),
            ("-h exce x", 1, "'exec'"),
            ("volume create -help", 1, "'tarpan volume' is not available: Tarpan has no CSI"),
            ("plan -vault-namespace a x", 255, "-vault-namespace is not available"),
        ] {
            let Err(EarlyExit::UsageError(page, exit)) = read(line) else { panic!("{line} is no mistake") };
            assert!(exit == code && page.to_string().contains(text), "{line}: {page}");
        }
    }

    #[test]
    fn help_and_hints_show_one_dash() {
        let Err(EarlyExit::Help(help)) = read("plan -h") else { panic!("no help") };
        let help = help.to_string();
        assert!(help.starts_with("Usage: tarpan plan [options] <path>"), "{help}");
        assert!(help.contains("  -var=<key=value>") && !help.contains("--"), "{help}");

        let Err(EarlyExit::UsageError(hint, 255)) = read("plan -detatch x") else { panic!("no mistake") };
        assert!(hint.to_string().contains("'-detatch'") && hint.to_string().contains("'-detach'"), "{hint}");
        let Err(EarlyExit::UsageError(hint, 1)) = read("exce") else { panic!("no mistake") };
        assert!(hint.to_string().contains("'exec'"), "{hint}");
    }
}
