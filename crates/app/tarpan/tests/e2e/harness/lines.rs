//! Types whole command lines, and reads what they print.

use std::process::Command;

use tarpan_testkit::{ChildGuard, ProcessOutput};

use super::{Agent, Cli};

/// One of the two command lines, pointed at an agent. A line is split at spaces and nowhere else.
#[derive(Clone, Copy)]
pub struct Console<'a> {
    agent: &'a Agent,
    cli: Cli,
}

impl Agent {
    pub fn console(&self, cli: Cli) -> Console<'_> {
        Console { agent: self, cli }
    }
}

impl Console<'_> {
    pub fn command(self, line: &str) -> Command {
        self.agent.command(self.cli, &line.split(' ').collect::<Vec<_>>())
    }

    pub fn spawn(self, line: &str) -> ChildGuard {
        ChildGuard::spawn(&mut self.command(line))
    }

    #[track_caller]
    pub fn run(self, line: &str) -> ProcessOutput {
        self.spawn(line).wait()
    }

    #[track_caller]
    pub fn pipe(self, input: &str, line: &str) -> ProcessOutput {
        ChildGuard::spawn_with_input(&mut self.command(line), input.as_bytes()).wait()
    }

    /// The standard output of a line that must succeed.
    #[track_caller]
    pub fn ok(self, line: &str) -> String {
        let ran = self.run(line);
        let stdout = ran.stdout.clone();
        ran.success();
        stdout
    }

    /// The line must exit with `code`, and print each of `texts` somewhere. A run of spaces counts as one.
    #[track_caller]
    pub fn expect(self, line: &str, code: i32, texts: &[&str]) {
        expect(self.run(line), code, texts);
    }
}

#[track_caller]
pub fn expect(ran: ProcessOutput, code: i32, texts: &[&str]) {
    let printed = format!("{}{}", ran.stdout, ran.stderr);
    ran.exits(code);
    let squeezed = printed.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for text in texts {
        assert!(squeezed.contains(text), "{text:?} is not in:\n{printed}");
    }
}
