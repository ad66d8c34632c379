//! The embedded log: a folder with a `FORMAT` file, the newest saved state, and the segments that follow it.
//!
//! Invariant: opening it gives every batch whose append succeeded, or an error that names the file at fault. The only
//! thing that opening ever drops is an append that a crash cut short.

mod folder;
pub(crate) mod record;
pub(crate) mod saved;
mod segment;

use std::{path::Path, sync::Arc, thread::JoinHandle};

use folder::{Folder, Kind, Lock};
pub(crate) use folder::{check_format, format_line};
use segment::Segment;
use tarpan_model::cluster::Format;
use tarpan_state::{Entry, Snapshot};

use crate::{Log, StoreError};

/// The state is saved once the log has grown by this much, and by as much as the last saved state. So saving costs a
/// constant share of what is written, and a restart reads about twice the state at most.
const MIN_BYTES_BETWEEN_SAVES: u64 = 8 << 20;

pub(crate) struct DiskLog {
    folder: Folder,
    /// The one that the folder names. It rises before anything of a later one is written.
    format: Format,
    segment: Segment,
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
        for index in folder.list(Kind::Restored)? {
            folder.finish_restoring(index)?;
        }
        let (mut view, saved_bytes) = match folder.list(Kind::Saved)?.last() {
            Some(&index) => saved::read(&folder.path(Kind::Saved, index), index)?,
            None => (Snapshot::default(), 0),
        };
        let saved_index = view.index();
        let mut firsts = folder.list(Kind::Segment)?.into_iter().filter(|first| *first > saved_index).peekable();
        let mut unsaved_bytes = 0;
        let segment = loop {
            let next = view.index() + 1;
            let path = folder.path(Kind::Segment, next);
            if firsts.next() != Some(next) {
                return Err(StoreError::damaged(&path, "it is missing, or the saved state before it is"));
            }
            let is_last = firsts.peek().is_none();
            let length = segment::replay(&path, &mut view, is_last)?;
            unsaved_bytes += length;
            if is_last {
                break Segment::resume(path, length)?;
            }
        };
        folder.remove_superseded(saved_index)?;
        Ok((Self { folder, format, segment, unsaved_bytes, saved_bytes, saving: None, _lock: lock }, view))
    }

    fn raise_format(&mut self, view: &Snapshot) -> Result<(), StoreError> {
        if view.format() > self.format {
            self.folder.raise_format(view.format())?;
            self.format = view.format();
        }
        Ok(())
    }

    /// Starts a new segment, and saves the state before it in the background.
    fn start_saving(&mut self, view: &Arc<Snapshot>) -> Result<(), StoreError> {
        self.unsaved_bytes = 0;
        let path = self.folder.create_segment(view.index() + 1)?;
        // Appends go on in the old segment if this fails, and then the new one must not be found.
        self.segment = Segment::resume(path.clone(), 0).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        let (folder, view) = (self.folder.clone(), view.clone());
        let thread = std::thread::Builder::new().name("save-state".into()).spawn(move || {
            let size = folder.write_whole(&folder.path(Kind::Saved, view.index()), |file| saved::write(file, &view))?;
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
        self.raise_format(after)?;
        self.unsaved_bytes += self.segment.append(entries)?;
        if let Err(error) = self.save_if_due(after) {
            tracing::warn!(error = &error as &dyn std::error::Error, "the log was not trimmed; nothing is lost");
        }
        Ok(())
    }

    fn replace(&mut self, view: &Arc<Snapshot>) -> Result<(), StoreError> {
        let _ = self.saving.take().map(JoinHandle::join);
        self.raise_format(view)?;
        let (folder, index) = (&self.folder, view.index());
        let size = folder.write_whole(&folder.path(Kind::Restored, index), |file| saved::write(file, view))?;
        let segment = folder.finish_restoring(index).and_then(|path| Segment::resume(path, 0));
        self.segment = segment.inspect_err(|_| folder.undo_restoring(index))?;
        (self.saved_bytes, self.unsaved_bytes) = (size, 0);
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
