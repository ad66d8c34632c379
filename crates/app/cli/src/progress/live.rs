//! A few lines at the bottom of a terminal that are redrawn in place.
//!
//! Invariant: each drawing is one write that leaves the terminal's modes as they were, so Ctrl-C is safe at any time.

use anyhow::Result;

use crate::output::{self, Page};

#[derive(Default)]
pub(super) struct LiveLines {
    drawn: usize,
}

impl LiveLines {
    /// Prints `permanent`, and below it `transient`, which the next call replaces.
    pub fn draw(&mut self, permanent: &Page, transient: &Page) -> Result<()> {
        let size = rustix::termios::tcgetwinsize(std::io::stdout());
        let rows = size.ok().map(|size| size.ws_row).filter(|rows| *rows > 0).unwrap_or(24);
        let mut text = if self.drawn > 0 { format!("\r\x1b[{}A\x1b[J", self.drawn) } else { String::new() };
        text.push_str(&permanent.for_stdout());
        // The cursor can go back only over lines that neither wrap nor scroll off.
        let transient = transient.for_stdout();
        let lines: Vec<&str> = transient.split_inclusive('\n').take(usize::from(rows) - 1).collect();
        text.push_str(&format!("\x1b[?7l{}\x1b[?7h", lines.concat()));
        self.drawn = lines.len();
        output::raw(text.as_bytes())
    }
}
