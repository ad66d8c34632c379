//! The two command lines that drive an agent.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tarpan_testkit::{ProcessOutput, Scratch, is_root, nomad, run};

use super::Agent;

/// The built binary, or the one that `TARPAN_TEST_BINARY` names, to see how another version fares in a test.
fn binary() -> PathBuf {
    std::env::var_os("TARPAN_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_tarpan").into(), PathBuf::from)
}

/// For a scenario that must work with both. `Nomad` needs `Program("nomad")`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cli {
    Tarpan,
    Nomad,
}

/// The built binary, with none of the user's settings.
pub fn tarpan() -> Command {
    without_settings(Command::new(binary()))
}

/// Another version's binary, with none of the user's settings.
pub(super) fn other_version(binary: &std::path::Path) -> Command {
    without_settings(Command::new(binary))
}

/// The built binary, run as `nobody` if the tests run as root. That user may then write in `scratch`.
pub fn as_unprivileged_user(scratch: &Scratch) -> Command {
    if !is_root() {
        return tarpan();
    }
    // The build folder may be closed to others.
    let copy = scratch.join("tarpan");
    if !copy.exists() && std::fs::hard_link(binary(), &copy).is_err() {
        run(Command::new("cp").arg(binary()).arg(&copy)).success();
    }
    std::os::unix::fs::chown(scratch.path(), Some(65534), Some(65534)).unwrap();
    let mut command = without_settings(Command::new(copy));
    command.uid(65534).gid(65534).env("HOME", scratch.path());
    command
}

fn without_settings(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        if ["TARPAN_", "NOMAD_", "CONSUL_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    // Or it would find the login of whoever runs the tests.
    command.env("XDG_CONFIG_HOME", "/nonexistent");
    // Only a test that has a network of its own may turn it on.
    command.env("TARPAN_FIREWALL", "off");
    command
}

impl Agent {
    /// A command line that points at this agent and works in its folder, to be run or spawned.
    pub fn command(&self, cli: Cli, args: &[&str]) -> Command {
        let mut command = match cli {
            Cli::Tarpan => tarpan(),
            Cli::Nomad => nomad::command(),
        };
        let address = self.harness_address();
        let address = if address.contains("://") { address } else { format!("http://{address}") };
        command.args(args).env("NOMAD_ADDR", address).current_dir(self.scratch.path());
        command
    }

    #[track_caller]
    pub fn cli(&self, cli: Cli, args: &[&str]) -> ProcessOutput {
        run(&mut self.command(cli, args))
    }

    #[track_caller]
    pub fn tarpan(&self, args: &[&str]) -> ProcessOutput {
        self.cli(Cli::Tarpan, args)
    }

    #[track_caller]
    pub fn nomad(&self, args: &[&str]) -> ProcessOutput {
        self.cli(Cli::Nomad, args)
    }
}
