//! Reads a folder's state, and changes nothing.

use std::path::{Path, PathBuf};

use tarpan_model::Index;
use tarpan_state::Snapshot;

use super::{
    folder::{FileKind, Folder},
    high_water::{self, HighWaterMark},
    saved, segment,
};
use crate::{Damage, Store, StoreError};

/// How often a folder is read before an error is believed, since its server may be appending to it or trimming it.
const READINGS: usize = 5;

pub(super) struct Contents {
    pub view: Snapshot,
    pub saved_index: Index,
    pub saved_bytes: u64,
    pub unsaved_bytes: u64,
    /// The last segment, and where its records end.
    pub end: (PathBuf, u64),
}

impl Contents {
    /// No restore may be unfinished.
    pub(super) fn read(folder: &Folder) -> Result<Self, StoreError> {
        let acknowledged = HighWaterMark::read(folder.directory()).unwrap_or(0);
        let (mut view, saved_bytes) = match folder.list(FileKind::Saved)?.last() {
            Some(&index) => saved::read(&folder.path(FileKind::Saved, index), index)?,
            None => (Snapshot::default(), 0),
        };
        let saved_index = view.index();
        let mut firsts = folder.list(FileKind::Segment)?.into_iter().filter(|first| *first > saved_index).peekable();
        let mut unsaved_bytes = 0;
        let (path, length) = loop {
            let next = view.index() + 1;
            let path = folder.path(FileKind::Segment, next);
            if firsts.next() != Some(next) {
                return Err(StoreError::damaged(&path, Damage::MissingSegment));
            }
            let is_last = firsts.peek().is_none();
            let length = segment::replay(&path, &mut view, is_last)?;
            unsaved_bytes += length;
            if is_last {
                break (path, length);
            }
        };
        if view.index() < acknowledged {
            let mark = folder.directory().join(high_water::FILE);
            return Err(StoreError::LostEnd { path, found: view.index(), acknowledged, mark });
        }
        Ok(Self { view, saved_index, saved_bytes, unsaved_bytes, end: (path, length) })
    }
}

impl Store {
    /// The state that [`Self::open`] would find, or its error. It takes no lock, so a server may be using the folder.
    /// `None` if no log has been started there.
    pub fn inspect(directory: &Path) -> Result<Option<Snapshot>, StoreError> {
        let Some((folder, _)) = Folder::existing(directory)? else { return Ok(None) };
        let read = || match folder.list(FileKind::Restored)?.last() {
            Some(&index) => saved::read(&folder.path(FileKind::Restored, index), index).map(|(view, _)| view),
            None => Contents::read(&folder).map(|contents| contents.view),
        };
        (1..READINGS).find_map(|_| read().ok()).map_or_else(read, Ok).map(Some)
    }
}
