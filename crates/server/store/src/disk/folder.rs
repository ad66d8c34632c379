//! The names of the log's files, its format version, and changes to the folder that survive a crash.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use tarpan_files::{AtomicFile, create_private_directory};
use tarpan_model::{Index, cluster::Format};

use crate::{Damage, StoreError};

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_PREFIX: &str = "tarpan store ";
const UNFINISHED: &str = "unfinished";

#[derive(Clone, Copy)]
pub(super) enum FileKind {
    /// Named after the index of its first entry.
    Segment,
    /// Named after the index of the state in it.
    Saved,
    /// A saved state that replaces all else, for the moment in which it has no segment after it yet.
    Restored,
}

impl FileKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Segment => "log-",
            Self::Saved => "state-",
            Self::Restored => "restored-",
        }
    }
}

/// Keeps other processes out of a folder.
pub(super) struct Lock(File);

impl Lock {
    /// Makes the folder, if there is none.
    pub(super) fn take(directory: &Path) -> Result<Self, StoreError> {
        create_private_directory(directory).map_err(StoreError::io("create", directory))?;
        let file = File::open(directory).map_err(StoreError::io("open", directory))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(directory.to_owned())),
            Err(TryLockError::Error(error)) => Err(StoreError::io("lock", directory)(error)),
        }
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child that is being started shares the file.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[derive(Clone)]
pub(super) struct Folder(PathBuf);

impl Folder {
    /// Gives the format that the folder names too.
    pub(super) fn open(directory: &Path) -> Result<(Self, Format), StoreError> {
        if let Some(found) = Self::existing(directory)? {
            return Ok(found);
        }
        let folder = Self(directory.to_owned());
        folder.create_segment(1)?;
        folder.raise_format(Format::CURRENT)?;
        Ok((folder, Format::CURRENT))
    }

    /// Keeps older versions out. It has a temporary name of its own, since a state may be being saved meanwhile.
    pub(super) fn raise_format(&self, format: Format) -> Result<(), StoreError> {
        let path = self.0.join(FORMAT_FILE);
        AtomicFile::new(&path).write(format_line(format) + "\n").map_err(StoreError::io("write", &path))
    }

    /// Changes nothing. `None` if no log has been started there.
    pub(super) fn existing(directory: &Path) -> Result<Option<(Self, Format)>, StoreError> {
        let (folder, path) = (Self(directory.to_owned()), directory.join(FORMAT_FILE));
        match fs::read(&path) {
            Ok(text) => check_format(&path, &String::from_utf8_lossy(&text)).map(|format| Some((folder, format))),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(StoreError::io("read", &path)(error)),
            Err(_) if directory.exists() && folder.holds_data()? => {
                Err(StoreError::damaged(&path, Damage::MissingFormat))
            }
            Err(_) => Ok(None),
        }
    }

    /// The format file is written last, so a folder without one is either new or holds one empty segment.
    fn holds_data(&self) -> Result<bool, StoreError> {
        let has_entries =
            |first: &Index| *first != 1 || self.path(FileKind::Segment, 1).metadata().is_ok_and(|m| m.len() > 0);
        Ok(!self.list(FileKind::Saved)?.is_empty() || self.list(FileKind::Segment)?.iter().any(has_entries))
    }

    pub(super) fn directory(&self) -> &Path {
        &self.0
    }

    pub(super) fn path(&self, kind: FileKind, index: Index) -> PathBuf {
        self.0.join(format!("{}{index:020}", kind.prefix()))
    }

    /// In rising order.
    pub(super) fn list(&self, kind: FileKind) -> Result<Vec<Index>, StoreError> {
        let mut indexes = Vec::new();
        for entry in fs::read_dir(&self.0).map_err(StoreError::io("list", &self.0))? {
            let name = entry.map_err(StoreError::io("list", &self.0))?.file_name();
            indexes.extend(name.to_str().and_then(|name| name.strip_prefix(kind.prefix())?.parse::<Index>().ok()));
        }
        indexes.sort_unstable();
        Ok(indexes)
    }

    pub(super) fn create_segment(&self, first: Index) -> Result<PathBuf, StoreError> {
        let path = self.path(FileKind::Segment, first);
        self.write_whole(&path, |_| Ok(()))?;
        Ok(path)
    }

    /// Makes a file appear whole or not at all, and returns its size.
    pub(super) fn write_whole(
        &self,
        path: &Path,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<u64, StoreError> {
        let file = AtomicFile::new(path).temporary_path(self.0.join(UNFINISHED));
        file.write_with(|file| write(file).and_then(|()| Ok(file.metadata()?.len())))
            .map_err(StoreError::io("write", path))
    }

    /// Turns a restored state into a saved one with an empty segment after it. It may be done again after a crash.
    pub(super) fn finish_restoring(&self, index: Index) -> Result<PathBuf, StoreError> {
        let (segment, saved) = (self.create_segment(index + 1)?, self.path(FileKind::Saved, index));
        fs::rename(self.path(FileKind::Restored, index), &saved).map_err(StoreError::io("write", &saved))?;
        sync_directory(&self.0).map(|()| segment)
    }

    /// Rolls back whatever a failed restore or save at `index` has made, in an order in which a crash leaves the old
    /// state or the new. It may be done again.
    pub(super) fn roll_back(&self, index: Index) -> Result<(), StoreError> {
        let (restored, segment) = (self.path(FileKind::Restored, index), self.path(FileKind::Segment, index + 1));
        let finish = |step: io::Result<()>, path: &Path| match step {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(StoreError::io("remove", path)(error)),
            _ => sync_directory(&self.0),
        };
        finish(fs::rename(self.path(FileKind::Saved, index), &restored), &restored)?;
        finish(fs::remove_file(&segment), &segment)?;
        finish(fs::remove_file(&restored), &restored)
    }

    /// Removes what the state saved at `index` has made obsolete.
    pub(super) fn remove_superseded(&self, index: Index) -> Result<(), StoreError> {
        for (kind, first_kept) in [(FileKind::Segment, index + 1), (FileKind::Saved, index)] {
            for old in self.list(kind)?.into_iter().filter(|old| *old < first_kept) {
                let path = self.path(kind, old);
                fs::remove_file(&path).map_err(StoreError::io("remove", &path))?;
            }
        }
        Ok(())
    }
}

pub(crate) fn format_line(format: Format) -> String {
    format!("{FORMAT_PREFIX}{format}")
}

pub(crate) fn check_format(path: &Path, text: &str) -> Result<Format, StoreError> {
    match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|number| number.parse().ok()).map(Format) {
        Some(found) if found > Format::CURRENT => {
            Err(StoreError::NewerFormat { path: path.to_owned(), found: found.0, supported: Format::CURRENT.0 })
        }
        Some(found) if found >= Format::ONE => Ok(found),
        _ => Err(StoreError::damaged(path, Damage::NoFormatVersion)),
    }
}

fn sync_directory(directory: &Path) -> Result<(), StoreError> {
    tarpan_files::sync_directory(directory).map_err(StoreError::io("sync", directory))
}
