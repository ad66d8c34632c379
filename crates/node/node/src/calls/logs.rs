//! Streams a task's output across its rotated files, `alloc/logs/<task>.<stream>.<n>`.
//!
//! Invariant: a file is left only after a later one was seen and it was read to its end again, so no line is lost.

use tarpan_link::{CallError, Origin, Output, Reply, StreamSender};
use tarpan_model::id::TaskName;

use super::files::{FileAccess, Reader, with_file};
use super::{failed, task_number};
use crate::alloc::{AllocCell, AllocState, Stage};
use crate::files::AllocDir;

const DIR: &str = "alloc/logs";

pub(super) struct LogRequest {
    pub task: TaskName,
    pub output: Output,
    pub origin: Origin,
    pub offset: u64,
    pub follow: bool,
}

/// Following waits for a task that has not started, and ends after the last output of one that will not run again.
pub(super) async fn stream(
    access: &FileAccess,
    cell: &AllocCell,
    request: LogRequest,
    sender: &StreamSender,
) -> Result<(), CallError> {
    let number = task_number(&cell.state(), &request.task)?;
    if cell.state().assignment.task(number).log_config.disabled {
        return Err(CallError::Invalid(format!("task {:?} has its logs disabled", request.task)));
    }
    sender.reply(Ok(Reply::Done)).await.map_err(failed)?;
    if request.follow {
        cell.until(|state| state.progress.stage != Stage::Waiting).await;
    }
    let dir = match with_file(access, cell, DIR, |_, located| Ok(located)).await {
        Err(CallError::NotFound(_)) => return Ok(()),
        dir => dir?,
    };
    let mut watch = request.follow.then(|| access.watch.follow(&dir)).transpose().map_err(failed)?;
    let prefix = format!("{}.{}.", request.task, if request.output == Output::Stdout { "stdout" } else { "stderr" });
    let is_over = |state: &AllocState| state.is_shutting_down() && state.task(number).is_dead();

    let mut position = None;
    let mut open: Option<(u64, Reader)> = None;
    loop {
        let was_over = is_over(&cell.state());
        let files = list(access, cell, &prefix).await?;
        let (first, skipped) = *position.get_or_insert_with(|| start(&files, request.origin, request.offset));
        if let Some((_, reader)) = &mut open {
            reader.rewind_if_truncated()?;
            reader.send(cell, sender, u64::MAX).await?;
        }
        let next = open.as_ref().map_or(first, |(index, _)| index.saturating_add(1));
        for (index, _) in files.into_iter().filter(|(index, _)| *index >= next) {
            let mut reader = match Reader::open(access, cell, format!("{DIR}/{prefix}{index}")).await {
                // It was rotated away after the listing.
                Err(CallError::NotFound(_)) => continue,
                reader => reader?,
            };
            reader.offset = if index == first { skipped } else { 0 };
            reader.send(cell, sender, u64::MAX).await?;
            open = Some((index, reader));
        }
        let Some(watch) = watch.as_mut().filter(|_| !was_over) else { return Ok(()) };
        // Cancel-safe: both arms only wait.
        tokio::select! {
            () = watch.changed() => {}
            () = cell.until(is_over) => {}
        }
    }
}

/// The number and size of each file, oldest first.
async fn list(access: &FileAccess, cell: &AllocCell, prefix: &str) -> Result<Vec<(u64, u64)>, CallError> {
    let own_prefix = prefix.to_owned();
    let entries = match with_file(access, cell, DIR, move |_, located| AllocDir::entries(&located, &own_prefix)).await {
        Err(CallError::NotFound(_)) => Vec::new(),
        entries => entries?,
    };
    let number = |name: &str| name.strip_prefix(prefix)?.parse::<u32>().ok();
    let mut files: Vec<_> =
        entries.iter().filter_map(|(name, found)| Some((number(name)?.into(), found.len()))).collect();
    files.sort_unstable();
    Ok(files)
}

/// The file to begin in, and where in it.
fn start(files: &[(u64, u64)], origin: Origin, offset: u64) -> (u64, u64) {
    let total = files.iter().fold(0u64, |total, (_, size)| total.saturating_add(*size));
    let mut skip = match origin {
        Origin::Start => offset,
        Origin::End if offset == 0 => 0,
        Origin::End => total.saturating_sub(offset),
    };
    for (index, size) in files {
        if skip < *size {
            return (*index, skip);
        }
        skip -= size;
    }
    files.last().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_counts_across_files_from_either_end() {
        let files = [(3, 10), (4, 10), (5, 4)];
        let from = |origin, offsets: [u64; 4]| offsets.map(|offset| start(&files, origin, offset));
        assert_eq!(from(Origin::Start, [0, 10, 23, 99]), [(3, 0), (4, 0), (5, 3), (5, 4)]);
        assert_eq!(from(Origin::End, [0, 1, 6, 99]), [(3, 0), (5, 3), (4, 8), (3, 0)]);
        assert_eq!(start(&[], Origin::End, 5), (0, 0));
    }
}
