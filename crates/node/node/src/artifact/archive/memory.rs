//! Limits the memory that an archive's headers can make its reader allocate.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use crate::artifact::refuse;

/// The history that a decompressor may keep. The strongest presets of xz and zstd need 64 and 128 MiB.
pub const MAX_WINDOW_BYTES: u64 = 128 << 20;
/// Enough for their usual presets. The zstd decoder takes up to three times its window, so a larger one needs one of
/// the few `large_windows` turns.
pub const USUAL_WINDOW_BYTES: u64 = 8 << 20;
/// The memory that the xz decoder needs in addition to its window.
pub const XZ_OVERHEAD_BYTES: u64 = 256 << 10;
/// The allowance for a zip's index: a base amount, and an amount per entry.
const INDEX_BYTES: u64 = 1 << 20;
const INDEX_BYTES_PER_FILE: u64 = 4096;

/// Whether a decoder has refused a window as too large.
pub fn needs_larger_window(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
}

/// `header` is the start of a zstd frame (RFC 8878, 3.1.1.1). A truncated one is left to the decoder.
pub fn check_zstd_window(header: &[u8], max_window: u64) -> io::Result<()> {
    let [_, _, _, _, flags, rest @ ..] = header else { return Ok(()) };
    let is_single_segment = flags & 0x20 != 0;
    let window = if is_single_segment {
        // The window is the whole content, whose size follows the dictionary's id.
        let size = rest.iter().skip([0, 1, 2, 4][usize::from(flags & 3)]).take(1 << (flags >> 6));
        size.rev().fold(0, |size, byte| size << 8 | u64::from(*byte))
    } else {
        rest.first().map_or(0, |byte| (8 + u64::from(byte & 7)) << (7 + (byte >> 3)))
    };
    if window > max_window { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(()) }
}

/// What may still be read of a zip's index, which the reader keeps in memory whole.
pub struct IndexBudget {
    max_files: u64,
    /// `None` once it has been exceeded.
    bytes: Cell<Option<u64>>,
    is_disabled: Cell<bool>,
}

impl IndexBudget {
    /// A limit of zero means no limit.
    pub fn new(max_files: u64) -> Self {
        let max_files = if max_files == 0 { u64::MAX } else { max_files };
        let bytes = max_files.saturating_mul(INDEX_BYTES_PER_FILE).saturating_add(INDEX_BYTES);
        Self { max_files, bytes: Cell::new(Some(bytes)), is_disabled: Cell::new(false) }
    }

    pub fn open<R: Read + Seek>(&self, file: R) -> io::Result<zip::ZipArchive<impl Read + Seek>> {
        let opened = zip::ZipArchive::new(IndexReader(file, self));
        self.is_disabled.set(true);
        if self.bytes.get().is_none() {
            let limit = self.max_files;
            return refuse(format!(
                "its index is too large for the node's limit of {limit} files (decompression_file_count_limit)"
            ));
        }
        Ok(opened?)
    }

    /// The reader allocates for the entries and for the rest of a zip64 end record before it reads them, so their
    /// declared sizes are checked.
    fn spend(&self, read: &[u8]) -> Option<u64> {
        let left = self.bytes.get()?.checked_sub(read.len() as u64)?;
        let number = |at: usize| read.get(at..)?.first_chunk().copied().map(u64::from_le_bytes);
        let claims_too_much =
            read.starts_with(b"PK\x06\x06") && (number(4) > Some(left) || number(32) > Some(self.max_files));
        (!claims_too_much).then_some(left)
    }
}

struct IndexReader<'a, R>(R, &'a IndexBudget);

impl<R: Read> Read for IndexReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_disabled.get() {
            return self.0.read(buffer);
        }
        // Fill the buffer, so that `spend` sees a complete record.
        let mut count = 0;
        while let more @ 1.. = self.0.read(&mut buffer[count..])? {
            count += more;
        }
        self.1.bytes.set(self.1.spend(&buffer[..count]));
        self.1.bytes.get().map(|_| count).ok_or_else(|| io::ErrorKind::FileTooLarge.into())
    }
}

impl<R: Seek> Seek for IndexReader<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.0.stream_position()
    }
}
