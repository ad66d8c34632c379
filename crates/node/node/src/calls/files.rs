//! Lists and reads an allocation's files.
//!
//! Invariant: nothing outside the allocation's directory is reached, and no secret is read, by any path or link.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use tarpan_kit::Turns;
use tarpan_link::{CallError, FileInfo, Origin, Piece, Reply, StreamSender};
use tarpan_model::id::Namespace;
use tarpan_model::time::{Nanos, Timestamp};

use super::{content_type, failed};
use crate::alloc::AllocCell;
use crate::files::{AllocDir, FileWatch, reopen};

/// What all calls on files share.
pub(super) struct FileAccess {
    /// A call may list a large directory. It takes one of the node's disk turns too.
    turns: Turns<Namespace>,
    pub watch: FileWatch,
}

impl Default for FileAccess {
    fn default() -> Self {
        Self { turns: Turns::new(2, 1), watch: FileWatch::default() }
    }
}

pub(super) struct ReadRequest {
    pub path: String,
    pub origin: Origin,
    pub offset: u64,
    pub limit: Option<u64>,
    pub follow: bool,
}

pub(super) fn call_error(path: &str, error: &io::Error) -> CallError {
    let message = format!("{path}: {error}");
    match error.kind() {
        io::ErrorKind::NotFound => CallError::NotFound(format!("{path}: no such file or directory")),
        io::ErrorKind::PermissionDenied => CallError::Forbidden(message),
        io::ErrorKind::IsADirectory
        | io::ErrorKind::NotADirectory
        | io::ErrorKind::InvalidInput
        | io::ErrorKind::InvalidFilename => CallError::Invalid(message),
        _ => CallError::Failed(message),
    }
}

/// Runs `work` on the file at `path`, on a blocking thread.
pub(super) async fn with_file<T: Send + 'static>(
    access: &FileAccess,
    cell: &AllocCell,
    path: &str,
    work: impl FnOnce(&AllocDir, File) -> io::Result<T> + Send + 'static,
) -> Result<T, CallError> {
    let (dir, own) = (cell.dir.clone(), path.to_owned());
    let _turn = access.turns.take(cell.state().assignment.job.namespace.clone()).await;
    cell.disk.run(move || work(&dir, dir.locate(&own)?)).await.map_err(|error| call_error(path, &error))
}

fn describe(name: String, found: &Metadata) -> FileInfo {
    let modified = Timestamp::from_unix_seconds(found.mtime()) + Nanos(found.mtime_nsec());
    FileInfo { name, size: found.len(), mode: found.mode(), modified, content_type: String::new() }
}

pub(super) async fn list(access: &FileAccess, cell: &AllocCell, path: String) -> Result<Vec<FileInfo>, CallError> {
    let entries = with_file(access, cell, &path, |_, located| AllocDir::entries(&located, "")).await?;
    Ok(entries.into_iter().map(|(name, found)| describe(name, &found)).collect())
}

pub(super) async fn stat(access: &FileAccess, cell: &AllocCell, path: String) -> Result<FileInfo, CallError> {
    let look = |dir: &AllocDir, located: File| {
        let (found, mut start) = (located.metadata()?, None);
        // A file that cannot be read can still be described.
        if found.is_file()
            && !dir.is_secret(&located)?
            && let Ok(file) = reopen(&located)
        {
            file.take(content_type::LOOKED_AT).read_to_end(start.insert(Vec::new()))?;
        }
        Ok((found, start))
    };
    let (found, start) = with_file(access, cell, &path, look).await?;
    let name = path.rsplit('/').find(|part| !part.is_empty()).map_or_else(|| cell.id.to_string(), str::to_owned);
    Ok(FileInfo { content_type: content_type::of(&name, start.as_deref()).to_owned(), ..describe(name, &found) })
}

/// An open file, and how far it has been sent.
pub(super) struct Reader {
    path: String,
    file: Arc<File>,
    pub offset: u64,
}

impl Reader {
    pub async fn open(access: &FileAccess, cell: &AllocCell, path: String) -> Result<Self, CallError> {
        let file = with_file(access, cell, &path, |dir, located| match dir.is_secret(&located)? {
            true => Err(io::Error::new(io::ErrorKind::PermissionDenied, "reading a secret file is prohibited")),
            false => reopen(&located),
        });
        Ok(Self { file: Arc::new(file.await?), path, offset: 0 })
    }

    fn metadata(&self) -> Result<Metadata, CallError> {
        self.file.metadata().map_err(|error| call_error(&self.path, &error))
    }

    /// Sends the file's unsent content, at most `limit` bytes. Returns the number of bytes sent.
    pub async fn send(&mut self, cell: &AllocCell, sender: &StreamSender, limit: u64) -> Result<u64, CallError> {
        let left = self.metadata()?.len().saturating_sub(self.offset).min(limit);
        let (from, end) = (self.offset, self.offset + left);
        while self.offset < end {
            let (file, offset) = (self.file.clone(), self.offset);
            let mut data = vec![0; (end - offset).min(Piece::MAX_DATA as u64) as usize];
            let read = cell.disk.run(move || {
                let count = file.read_at(&mut data, offset)?;
                data.truncate(count);
                Ok(data)
            });
            let data = read.await.map_err(|error| call_error(&self.path, &error))?;
            if data.is_empty() {
                break;
            }
            self.offset += data.len() as u64;
            sender
                .send(Piece::Chunk { file: self.path.clone(), offset: self.offset, data: data.into() })
                .await
                .map_err(failed)?;
        }
        Ok(self.offset - from)
    }

    /// Starts over if the file has been truncated.
    pub fn rewind_if_truncated(&mut self) -> Result<(), CallError> {
        if self.metadata()?.len() < self.offset {
            self.offset = 0;
        }
        Ok(())
    }
}

/// Following ends when the file is removed or the allocation has finished.
pub(super) async fn stream(
    access: &FileAccess,
    cell: &AllocCell,
    request: ReadRequest,
    sender: &StreamSender,
) -> Result<(), CallError> {
    let mut reader = Reader::open(access, cell, request.path).await?;
    let mut watch = request.follow.then(|| access.watch.follow(&reader.file)).transpose().map_err(failed)?;
    let size = reader.metadata()?.len();
    reader.offset = match request.origin {
        Origin::Start => request.offset.min(size),
        Origin::End => size.saturating_sub(request.offset),
    };
    sender.reply(Ok(Reply::Done)).await.map_err(failed)?;
    let mut left = request.limit.unwrap_or(u64::MAX);
    loop {
        let is_over = cell.state().is_released() || reader.metadata()?.nlink() == 0;
        left -= reader.send(cell, sender, left).await?;
        let Some(watch) = watch.as_mut().filter(|_| left > 0 && !is_over) else { return Ok(()) };
        // Cancel-safe: both arms only wait.
        tokio::select! {
            () = watch.changed() => {}
            () = cell.until(|state| state.is_released()) => {}
        }
        reader.rewind_if_truncated()?;
    }
}
