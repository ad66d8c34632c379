//! The embedded log: a folder with a `FORMAT` file, the newest saved state, and the segments that follow it.
//!
//! Invariant: opening it gives every batch whose append succeeded, or an error that names the file at fault. The only
//! thing that opening ever drops is an append that a crash cut short.

mod contents;
mod folder;
mod high_water;
pub(crate) mod saved;
mod segment;

use std::{path::Path, sync::Arc, thread::JoinHandle};

use contents::Contents;
use folder::{FileKind, Folder, Lock};
pub(crate) use folder::{check_format, format_line};
use high_water::HighWaterMark;
use segment::Segment;
use tarpan_files::record::Framing;
use tarpan_model::{Index, cluster::Format};
use tarpan_state::{Entry, Snapshot};

use crate::{Log, StoreError};

/// Of every record that the store writes, on disk and in etcd.
pub(crate) const FRAMING: Framing = Framing::CheckedHeader;
/// The state is saved once the log has grown by this much, and by as much as the last saved state. So saving costs a
/// constant share of what is written, and a restart reads about twice the state at most.
const MIN_BYTES_BETWEEN_SAVES: u64 = 8 << 20;

pub(crate) struct DiskLog {
    folder: Folder,
    /// The one that the folder names. It rises before anything of a later one is written.
    format: Format,
    segment: Segment,
    high_water: HighWaterMark,
    /// The index of a failed save or restore whose files may still be there. A restart would load them, so nothing more
    /// is written until they are gone.
    abandoned: Option<Index>,
    unsaved_bytes: u64,
    saved_bytes: u64,
    /// Ends with the size of the file that it wrote.
    saving: Option<JoinHandle<Result<u64, StoreError>>>,
    _lock: Lock,
}

impl DiskLog {
    pub(crate) fn open(directory: &Path) -> Result<(Self, Snapshot), StoreError> {
        let lock = Lock::take(directory)?;
        let (folder, format) = Folder::open(directory)?;
        for index in folder.list(FileKind::Restored)? {
            folder.finish_restoring(index)?;
        }
        let Contents { view, saved_index, saved_bytes, unsaved_bytes, end: (path, length) } = Contents::read(&folder)?;
        let segment = Segment::resume(path, length)?;
        let high_water = HighWaterMark::open(directory, view.index());
        folder.remove_superseded(saved_index)?;
        let (abandoned, saving) = (None, None);
        Ok((
            Self { folder, format, segment, high_water, abandoned, unsaved_bytes, saved_bytes, saving, _lock: lock },
            view,
        ))
    }

    fn raise_format(&mut self, view: &Snapshot) -> Result<(), StoreError> {
        if view.format() > self.format {
            self.folder.raise_format(view.format())?;
            self.format = view.format();
        }
        Ok(())
    }

    fn roll_back_abandoned(&mut self) -> Result<(), StoreError> {
        if let Some(index) = self.abandoned {
            self.folder.roll_back(index)?;
            self.abandoned = None;
        }
        Ok(())
    }

    /// Starts a new segment, and saves the state before it in the background.
    fn start_saving(&mut self, view: &Arc<Snapshot>) -> Result<(), StoreError> {
        self.unsaved_bytes = 0;
        let segment = self.folder.create_segment(view.index() + 1).and_then(|path| Segment::resume(path, 0));
        self.segment = segment.inspect_err(|_| self.abandoned = Some(view.index()))?;
        let (folder, view) = (self.folder.clone(), view.clone());
        let thread = std::thread::Builder::new().name("save-state".into()).spawn(move || {
            let size =
                folder.write_whole(&folder.path(FileKind::Saved, view.index()), |file| saved::write(file, &view))?;
            folder.remove_superseded(view.index())?;
            Ok(size)
        });
        self.saving = Some(thread.map_err(StoreError::io("start a thread to save", self.folder.directory()))?);
        Ok(())
    }

    fn save_if_due(&mut self, view: &Arc<Snapshot>) -> Result<(), StoreError> {
        if let Some(Ok(size)) = self.saving.take_if(|thread| thread.is_finished()).map(JoinHandle::join) {
            self.saved_bytes = size?;
        }
        if self.saving.is_none() && self.unsaved_bytes >= self.saved_bytes.max(MIN_BYTES_BETWEEN_SAVES) {
            self.start_saving(view)?;
        }
        Ok(())
    }
}

impl Log for DiskLog {
    fn append(&mut self, entries: &[Arc<Entry>], after: &Arc<Snapshot>) -> Result<(), StoreError> {
        self.roll_back_abandoned()?;
        self.raise_format(after)?;
        self.unsaved_bytes += self.segment.append(entries)?;
        self.high_water.raise(after.index());
        if let Err(error) = self.save_if_due(after) {
            tracing::warn!(error = &error as &dyn std::error::Error, "the log was not trimmed; nothing is lost");
        }
        Ok(())
    }

    fn replace(&mut self, view: &Arc<Snapshot>) -> Result<(), StoreError> {
        let _ = self.saving.take().map(JoinHandle::join);
        self.raise_format(view)?;
        self.roll_back_abandoned()?;
        let (folder, index) = (self.folder.clone(), view.index());
        let restore = || {
            let size = folder.write_whole(&folder.path(FileKind::Restored, index), |file| saved::write(file, view))?;
            Ok((Segment::resume(folder.finish_restoring(index)?, 0)?, size))
        };
        (self.segment, self.saved_bytes) = restore().map_err(|error| {
            self.abandoned = Some(index);
            if self.roll_back_abandoned().is_ok() { error } else { StoreError::RollbackFailed(Box::new(error)) }
        })?;
        self.unsaved_bytes = 0;
        self.high_water.raise(index);
        if let Err(error) = folder.remove_superseded(index) {
            tracing::warn!(error = &error as &dyn std::error::Error, "the files from before the restore were kept");
        }
        Ok(())
    }
}

impl Drop for DiskLog {
    /// Whoever opens the folder next must not find files still being removed.
    fn drop(&mut self) {
        let _ = self.saving.take().map(JoinHandle::join);
    }
}
