//! Counts the files and bytes of one artifact against the node's limits.

use std::io::{self, Read};
use std::path::Path;

use tarpan_kit::CancellationToken;

use crate::ArtifactLimits;
use crate::artifact::install::too_deep;
use crate::artifact::{MAX_DEPTH, refuse};
use crate::files::Root;

const UNLISTED_DIRS_PER_FILE: u64 = 4;

/// What one archive may still unpack to. A limit of zero means no limit.
pub struct Budget {
    pub limits: ArtifactLimits,
    pub stop: CancellationToken,
    files: u64,
    bytes: u64,
    /// Parent directories that the archive does not list, and that are created for its entries.
    unlisted_dirs: u64,
}

impl Budget {
    pub fn new(limits: ArtifactLimits, stop: CancellationToken) -> Self {
        Self { limits, stop, files: 0, bytes: 0, unlisted_dirs: 0 }
    }

    /// Charges the missing parent directories of `path` to the budget.
    pub fn spend_on_parents(&mut self, root: &Root, path: &Path) -> io::Result<()> {
        if path.components().count() > MAX_DEPTH + 1 {
            return too_deep();
        }
        let is_missing = |dir: &&Path| root.locate(dir).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        self.unlisted_dirs += path.ancestors().skip(1).take_while(is_missing).count() as u64;
        match self.limits.max_unpacked_files.saturating_mul(UNLISTED_DIRS_PER_FILE) {
            limit @ 1.. if self.unlisted_dirs > limit => refuse(format!(
                "it needs more than the node's limit of {limit} directories \
                 ({UNLISTED_DIRS_PER_FILE} times decompression_file_count_limit)"
            )),
            _ => Ok(()),
        }
    }

    pub fn spend(&mut self, files: u64, bytes: u64) -> io::Result<()> {
        (self.files, self.bytes) = (self.files.saturating_add(files), self.bytes.saturating_add(bytes));
        match self.limits {
            _ if self.stop.is_cancelled() => refuse("it is no longer wanted"),
            ArtifactLimits { max_unpacked_files: limit @ 1.., .. } if self.files > limit => {
                refuse(format!("it holds more than the node's limit of {limit} files (decompression_file_count_limit)"))
            }
            ArtifactLimits { max_unpacked_bytes: limit @ 1.., .. } if self.bytes > limit => {
                refuse(format!("it unpacks to more than the node's limit of {limit} bytes (decompression_size_limit)"))
            }
            _ => Ok(()),
        }
    }
}

/// Counts what is really read, since the sizes that an archive declares may lie.
pub struct Metered<'a, R>(pub R, pub &'a mut Budget);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.spend(0, count as u64).map(|()| count)
    }
}

/// Fails once the work is no longer wanted, even if what it reads unpacks to nothing.
pub struct Stoppable<R>(pub R, pub CancellationToken);

impl<R: Read> Read for Stoppable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { refuse("it is no longer wanted") } else { self.0.read(buffer) }
    }
}
