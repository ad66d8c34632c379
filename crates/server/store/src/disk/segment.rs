//! A file of batches, one record each, that is only ever appended to.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use tarpan_files::record::Found;
use tarpan_state::{Entry, Snapshot};

use super::FRAMING;
use crate::{Damage, StoreError};

const SECTOR_BYTES: usize = 512;
/// The buffer of a larger batch is given back.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

pub(super) struct Segment {
    path: PathBuf,
    file: File,
    /// The end of the last durable record.
    length: u64,
    /// A failed append may have left bytes after it.
    has_leftovers: bool,
    buffer: Vec<u8>,
}

impl Segment {
    /// Opens a segment whose records end at `length`, for appending.
    pub(super) fn resume(path: PathBuf, length: u64) -> Result<Self, StoreError> {
        let file = File::options().write(true).open(&path).map_err(StoreError::io("open", &path))?;
        let mut segment = Self { path, file, length, has_leftovers: true, buffer: Vec::new() };
        // This also syncs a last record that was written whole but not yet synced, before anyone is shown it.
        segment.drop_leftovers().map_err(StoreError::io("sync", &segment.path))?;
        Ok(segment)
    }

    /// Returns how many bytes it wrote.
    pub(super) fn append(&mut self, entries: &[Arc<Entry>]) -> Result<u64, StoreError> {
        FRAMING.encode(entries, &mut self.buffer)?;
        self.write_buffer()?;
        let written = self.buffer.len() as u64;
        self.length += written;
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        Ok(written)
    }

    /// Leftover bytes that cannot be dropped at once are dropped before the next write.
    fn write_buffer(&mut self) -> Result<(), StoreError> {
        self.drop_leftovers().map_err(StoreError::io("write", &self.path))?;
        self.has_leftovers = true;
        if let Err(error) = self.file.write_all_at(&self.buffer, self.length) {
            // Part of a record is never replayed, so this write did not happen even if that stays.
            let _ = self.drop_leftovers();
            return Err(StoreError::io("write", &self.path)(error));
        }
        if let Err(error) = self.file.sync_data() {
            let error = StoreError::io("write", &self.path)(error);
            return Err(if self.drop_leftovers().is_ok() {
                error
            } else {
                StoreError::RollbackFailed(Box::new(error))
            });
        }
        self.has_leftovers = false;
        Ok(())
    }

    fn drop_leftovers(&mut self) -> io::Result<()> {
        if self.has_leftovers {
            self.file.set_len(self.length)?;
            self.file.sync_data()?;
            self.has_leftovers = false;
        }
        Ok(())
    }
}

/// Applies a segment's entries to `view`, and returns where its records end.
pub(super) fn replay(path: &Path, view: &mut Snapshot, is_last: bool) -> Result<u64, StoreError> {
    let mut file = BufReader::new(File::open(path).map_err(StoreError::io("open", path))?);
    let (mut body, mut offset) = (Vec::new(), 0);
    loop {
        let damaged = |damage: Damage| StoreError::damaged(path, damage.at(offset));
        match FRAMING.read(&mut file, &mut body).map_err(StoreError::io("read", path))? {
            Found::End => return Ok(offset),
            Found::Record => {
                for entry in rmp_serde::from_slice::<Vec<Entry>>(&body).map_err(|error| damaged(error.into()))? {
                    if entry.index != view.index() + 1 {
                        return Err(damaged(Damage::Gap { index: entry.index, previous: view.index() }));
                    }
                    view.replay(entry).map_err(|error| damaged(error.into()))?;
                }
                offset += (FRAMING.header_len() + body.len()) as u64;
            }
            Found::Invalid => {
                let mut tail = Vec::new();
                let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_to_end(&mut tail));
                read.map_err(StoreError::io("read", path))?;
                if !is_last || !is_cut_short(&tail, offset) {
                    return Err(damaged(Damage::RecordChecksum));
                }
                tracing::warn!(path = %path.display(), offset, "the log ends in a write that was cut short");
                return Ok(offset);
            }
        }
    }
}

/// Whether the invalid bytes that end a segment are what a crash leaves of one append: too few, or with sectors that
/// never reached the disk and so read as zeros. Anything else is damage to data that may have been acknowledged.
fn is_cut_short(tail: &[u8], offset: u64) -> bool {
    let in_first_sector = SECTOR_BYTES - (offset % SECTOR_BYTES as u64) as usize;
    let (first, rest) = tail.split_at(in_first_sector.min(tail.len()));
    let has_hole = [first].into_iter().chain(rest.chunks(SECTOR_BYTES)).any(|sector| sector.iter().all(|b| *b == 0));
    match FRAMING.parse_header(tail) {
        Some(header) => {
            let length = FRAMING.header_len() + header.body_len;
            tail.len() < length || tail.len() == length && has_hole
        }
        None if tail.len() < FRAMING.header_len() => true,
        None => has_hole && !(1..tail.len()).any(|start| FRAMING.parse_header(&tail[start..]).is_some()),
    }
}
