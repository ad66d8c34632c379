//! `alloc logs`: what a task wrote.
//!
//! Invariant: between the tail and what follows it, no byte is printed twice.

use anyhow::Result;
use futures_util::future::try_join_all;
use tarpan_client::{Client, Request};
use tarpan_wire::fs::Frame;

use super::AllocSelector;
use super::tail::Tail;
use crate::command::SUCCESS;
use crate::output;

/// How far back following starts after a tail, to catch what was written in between.
const OVERLAP: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum LogStream {
    Stdout,
    Stderr,
}

impl LogStream {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    /// Prints to this process's stream of the same name.
    pub fn print(self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => output::raw(bytes),
            Self::Stderr => output::raw_stderr(bytes),
        }
    }
}

/// Print a task's output
///
/// Prints its standard output, unless -stderr is given. With -f and neither flag, follows both.
#[derive(clap::Args)]
pub(crate) struct Logs {
    /// Print its standard output
    #[arg(long)]
    stdout: bool,
    /// Print its standard error
    #[arg(long)]
    stderr: bool,
    #[command(flatten)]
    tail: Tail,
    /// The task, which may also be the second argument. Needed only if there are several
    #[arg(long = "task", value_name = "task")]
    task_flag: Option<String>,
    /// Say which allocation and task it is, on standard error
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    selector: AllocSelector,
    task: Option<String>,
}

impl Logs {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, alloc) = self.selector.find(client).await?;
        let task = super::task_of(&client, &alloc, self.task_flag.or(self.task)).await?;
        if self.verbose {
            output::print_note(&format!("Task {task:?} of allocation \"{}\"", alloc.id));
        }
        // Each pair is what to read, and where to print it.
        let logs: &[_] = match (self.stdout, self.stderr, self.tail.follow) {
            (true, true, _) | (false, false, true) => {
                &[(LogStream::Stdout, LogStream::Stdout), (LogStream::Stderr, LogStream::Stderr)]
            }
            (false, true, _) => &[(LogStream::Stderr, LogStream::Stdout)],
            (_, false, _) => &[(LogStream::Stdout, LogStream::Stdout)],
        };
        let copy = async |&(from, to): &(LogStream, LogStream)| {
            copy(&|| client.logs(alloc.id, &task, from.as_str()), self.tail, to).await
        };
        try_join_all(logs.iter().map(copy)).await.map(|_| SUCCESS)
    }
}

/// The number of a rotated file, and an offset in it.
type Position = (u64, u64);

async fn copy(request: &dyn Fn() -> Request, tail: Tail, to: LogStream) -> Result<()> {
    let (mut printed, mut rest) = (None, request().param("origin", "start").param("offset", 0));
    if tail.is_wanted() {
        let last = async |window: u64| {
            let mut frames = request().param("origin", "end").param("offset", window).stream().await?.frames();
            let mut data = Vec::new();
            while let Some(frame) = frames.next().await? {
                printed = printed.max(end_of(&frame));
                data.extend(frame.data.0);
            }
            Ok(data)
        };
        to.print(&tail.fetch(last).await?)?;
        if !tail.follow {
            return Ok(());
        }
        rest = request().param("origin", "end").param("offset", OVERLAP);
    }
    let mut frames = rest.param("follow", tail.follow).stream().await?.frames();
    while let Some(frame) = frames.next().await? {
        to.print(after(printed, &frame))?;
    }
    Ok(())
}

fn end_of(frame: &Frame) -> Option<Position> {
    Some((frame.file.rsplit('.').next()?.parse().ok()?, frame.offset))
}

/// The part of a frame that lies after `printed`.
fn after(printed: Option<Position>, frame: &Frame) -> &[u8] {
    let data = frame.data.0.as_slice();
    match printed.zip(end_of(frame)) {
        Some((printed, end)) if end <= printed => &[],
        Some(((file, offset), (same, end))) if file == same => {
            &data[(data.len() as u64).saturating_sub(end - offset) as usize..]
        }
        _ => data,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_starts_where_the_tail_ended() {
        let rest = |file: u64, offset| {
            let (data, file) = (tarpan_wire::Base64(b"abcd".to_vec()), format!("alloc/logs/t.stdout.{file}"));
            after(Some((9, 10)), &Frame { data, file, offset, ..Frame::default() }).to_vec()
        };
        assert_eq!(
            [rest(8, 99), rest(9, 10), rest(9, 11), rest(9, 20), rest(10, 4)],
            [&b""[..], b"", b"d", b"abcd", b"abcd"]
        );
    }
}
