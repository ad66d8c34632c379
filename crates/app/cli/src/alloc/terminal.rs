//! The user's terminal, while a command in a task has it.
//!
//! Invariant: its modes are restored however the session ends.

use std::io::{Read, stdin};

use anyhow::{Context, Result};
use rustix::termios::{self, OptionalActions, Termios};
use tarpan_wire::exec::TerminalSize;
use tokio::sync::mpsc;

/// While this lives, keys go to the task as they are typed, Ctrl-C too.
pub(super) struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Result<Self> {
        let before = termios::tcgetattr(stdin()).context("-t needs standard input to be a terminal")?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw).context("cannot set up the terminal")?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        termios::tcsetattr(stdin(), OptionalActions::Now, &self.0).ok();
    }
}

pub(super) fn size() -> Option<TerminalSize> {
    let size = termios::tcgetwinsize(stdin()).ok()?;
    Some(TerminalSize { height: size.ws_row, width: size.ws_col })
}

/// Standard input as it comes. A thread reads it, because a terminal or a file cannot be polled safely.
pub(super) fn read_stdin() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 32 * 1024];
        loop {
            match stdin().read(&mut buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Ok(length @ 1..) if sender.blocking_send(buffer[..length].to_vec()).is_ok() => {}
                _ => return,
            }
        }
    });
    receiver
}

/// Watches for the escape character and a dot at the start of a line, as ssh does.
pub(super) struct Escape {
    character: u8,
    at_line_start: bool,
    /// The escape character has been held back.
    armed: bool,
}

impl Escape {
    pub fn new(character: u8) -> Self {
        Self { character, at_line_start: true, armed: false }
    }

    /// What is to be sent on, or `None` if the user wants to leave.
    pub fn filter(&mut self, typed: &[u8]) -> Option<Vec<u8>> {
        let mut passed = Vec::new();
        for &key in typed {
            match std::mem::take(&mut self.armed) {
                true if key == b'.' => return None,
                true if key != self.character => passed.extend([self.character, key]),
                false if self.at_line_start && key == self.character => self.armed = true,
                _ => passed.push(key),
            }
            self.at_line_start = matches!(key, b'\r' | b'\n');
        }
        Some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_escape_counts_only_at_the_start_of_a_line() {
        let typed = |keys: &str| {
            let mut escape = Escape::new(b'~');
            keys.bytes().map(|key| escape.filter(&[key])).collect::<Option<Vec<_>>>().map(|sent| sent.concat())
        };
        assert_eq!(typed("~."), None);
        assert_eq!(typed("ls\r~."), None);
        assert_eq!(typed("cd ~.\r~/x\r~~.").unwrap(), b"cd ~.\r~/x\r~.");
    }
}
