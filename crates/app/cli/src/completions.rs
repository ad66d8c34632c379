//! `completions`: a shell's completion script for the program's commands and flags.

use anyhow::Result;
use clap_complete::Shell;

use crate::output;

/// Print a shell's completion script
///
/// For bash, put this in ~/.bashrc: source <(tarpan completions bash)
#[derive(clap::Args)]
pub struct Completions {
    /// bash, zsh, fish, elvish or powershell
    shell: Shell,
}

impl Completions {
    /// `program` is the whole tree, with the commands that this crate does not know.
    pub fn print(self, program: clap::Command) -> Result<()> {
        let (name, mut script) = (program.get_name().to_owned(), Vec::new());
        // A `help` command would repeat the tree below every branch.
        clap_complete::generate(self.shell, &mut program.disable_help_subcommand(true), name, &mut script);
        output::raw(&script)
    }
}
