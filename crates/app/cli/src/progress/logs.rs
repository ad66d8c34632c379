//! Prints the output of many tasks at once, each line behind the name of its task.
//!
//! Invariant: a line is printed whole, and each log is opened once. A log that cannot be read stops no other.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tarpan_client::{Client, Request};
use tarpan_model::id::{AllocId, TaskName};
use tarpan_wire::alloc::AllocStub;

use crate::alloc::LogStream;
use crate::output::{self, ClosedPipe};

/// Each is a connection, of which an agent allows one address 100 by default. Further logs are opened as these end.
const MAX_OPEN: usize = 80;
const MAX_LINE_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct LogFollower {
    known: BTreeSet<(AllocId, TaskName)>,
    open: FuturesUnordered<BoxFuture<'static, Result<()>>>,
    waiting: VecDeque<BoxFuture<'static, Result<()>>>,
    has_overflowed: bool,
}

impl LogFollower {
    /// Follows the tasks that have started since the last call.
    pub fn add(&mut self, client: &Client, allocs: &[AllocStub]) {
        for alloc in allocs {
            for (task, _) in alloc.task_states.iter().filter(|(_, state)| state.started_at.is_some()) {
                if !self.known.insert((alloc.id, task.clone())) {
                    continue;
                }
                let name =
                    if alloc.task_states.len() > 1 { format!("{} {task}", alloc.name) } else { alloc.name.clone() };
                for log in [LogStream::Stdout, LogStream::Stderr] {
                    let request = client.logs(alloc.id, task, log.as_str()).param("follow", true);
                    self.waiting.push_back(Box::pin(copy(request, log, output::escape_controls(&name).into_owned())));
                }
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.open.is_empty() && self.waiting.is_empty()
    }

    /// Copies until one log ends, which it does when its task has.
    pub async fn advance(&mut self) -> Result<()> {
        let room = (MAX_OPEN - self.open.len()).min(self.waiting.len());
        self.open.extend(self.waiting.drain(..room));
        if !self.waiting.is_empty() && !std::mem::replace(&mut self.has_overflowed, true) {
            output::print_note(&format!(
                "Showing the output of {} tasks at a time; others follow as these end",
                MAX_OPEN / 2
            ));
        }
        self.open.next().await.unwrap_or(Ok(()))
    }
}

async fn copy(request: Request, log: LogStream, name: String) -> Result<()> {
    let mut lines = Lines { prefix: format!("{name} | "), unfinished: Vec::new() };
    let copied = async {
        let mut frames = request.stream().await?.frames();
        while let Some(frame) = frames.next().await? {
            log.print(&lines.take(&frame.data.0))?;
        }
        anyhow::Ok(())
    };
    match copied.await {
        Err(error) if error.is::<ClosedPipe>() => return Err(error),
        Err(error) => output::warn(&format!("cannot follow the {} of {name}: {error:#}", log.as_str())),
        Ok(()) => {}
    }
    if lines.unfinished.is_empty() { Ok(()) } else { log.print(&lines.take(b"\n")) }
}

struct Lines {
    prefix: String,
    unfinished: Vec<u8>,
}

impl Lines {
    /// The lines that `data` completes, each behind the prefix.
    fn take(&mut self, data: &[u8]) -> Vec<u8> {
        let mut whole = Vec::new();
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if !piece.ends_with(b"\n") && self.unfinished.len() >= MAX_LINE_BYTES {
                self.unfinished.push(b'\n');
            }
            if self.unfinished.ends_with(b"\n") {
                whole.extend_from_slice(self.prefix.as_bytes());
                whole.append(&mut self.unfinished);
            }
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_held_back_until_it_is_whole_or_very_long() {
        let mut lines = Lines { prefix: "t | ".into(), unfinished: Vec::new() };
        assert_eq!(lines.take(b"one\ntw"), b"t | one\n");
        assert_eq!(lines.take(b"o\n\n"), b"t | two\nt | \n");
        assert_eq!(lines.take(&[b'x'; MAX_LINE_BYTES]).len(), MAX_LINE_BYTES + 5);
    }
}
