//! The real `nomad`'s commands and flags: Tarpan has each, or says why not.

use tarpan_testkit::{ProcessOutput, needs, nomad, run};

use crate::harness::tarpan;

const EXPLAINED: &str = " is not available: ";

/// The names in the help's lists of commands.
fn subcommands(help: &str) -> Vec<&str> {
    let lists = help.lines().skip_while(|line| !["Common commands:", "Subcommands:"].contains(line));
    lists.filter_map(|line| line.strip_prefix("    ")?.split(' ').next()).filter(|name| !name.is_empty()).collect()
}

fn flags(help: &str) -> impl Iterator<Item = &str> {
    let starts = help.lines().filter_map(|line| line.strip_prefix("  -").or(line.strip_prefix("\t-")));
    starts.filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '-').next()).filter(|it| !it.is_empty())
}

fn ours(path: &[&str], more: &[&str]) -> ProcessOutput {
    run(tarpan().args(path).args(more))
}

/// For a flag that the help does not list: it is neither hidden nor explained.
fn is_unknown(path: &[&str], flag: &str) -> bool {
    // The last flag keeps the command from running.
    let refusal = ours(path, &[&format!("-{flag}=1"), "-no-such-flag"]).failure();
    refusal.contains(&format!("unexpected argument '-{flag}'"))
}

/// Adds what Tarpan lacks without a reason to `missing`, and counts the commands that it has.
fn walk(path: &[&str], missing: &mut Vec<String>) -> usize {
    let help = ours(path, &["-help"]);
    if !help.status.success() {
        // A reason for a command holds for all of its subcommands.
        if help.status.code() != Some(1) || !help.stderr.contains(EXPLAINED) {
            missing.push(path.join(" "));
        }
        return 0;
    }
    let theirs = run(nomad::command().args(path).arg("-help"));
    let theirs = theirs.stdout + &theirs.stderr;
    let listed: Vec<_> = flags(&help.stdout).collect();
    let is_group = help.stdout.contains("<command>");
    for flag in flags(&theirs).filter(|flag| !is_group && !listed.contains(flag)) {
        if is_unknown(path, flag) {
            missing.push(format!("{} -{flag}", path.join(" ")));
        }
    }
    1 + subcommands(&theirs).into_iter().map(|name| walk(&[path, &[name]].concat(), missing)).sum::<usize>()
}

#[test]
fn every_command_and_flag_of_nomad_is_here_or_is_explained() {
    needs!(Program("nomad"));
    assert!(is_unknown(&["job", "run"], "invented"));
    let mut missing = Vec::new();
    let found = walk(&[], &mut missing);
    assert_eq!(missing, [""; 0]);
    assert!(found > 150, "only {found} commands were found; has the layout of Nomad's help changed?");
}

#[test]
fn an_unknown_command_exits_with_1_also_with_help() {
    for line in
        ["nothing", "nothing -help", "job nothing -h", "help job nothing", "monitor nothing -help", "config x -h"]
    {
        let ran = ours(&line.split(' ').collect::<Vec<_>>(), &[]);
        assert!(ran.stdout.is_empty() && ran.exits(1).contains("unrecognized subcommand"), "{line}");
    }
    assert!(ours(&["volume", "create"], &["-help"]).exits(1).contains("'tarpan volume' is not available: "));
    assert!(ours(&["monitor"], &["-help"]).success().contains("-log-level"));
}
