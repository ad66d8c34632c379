//! Decides when a disk is running out, and which allocation is to blame. Knows nothing of files or clocks.

use std::time::Duration;

use tarpan_drivers::TreeSize;

const MB: u64 = 1 << 20;
/// A disk is running out when less than a twentieth of it is free, and also less than these.
const RESERVED_BYTES: u64 = 4 << 30;
const RESERVED_INODES: u64 = 100_000;
/// An allocation may have a file for each 4 KiB of its `ephemeral_disk`.
const BYTES_PER_FILE: u64 = 4096;
/// A fast writer, which should be noticed before the reserve is gone.
const BYTES_PER_SECOND: u64 = 1 << 30;
const INODES_PER_SECOND: u64 = 50_000;

/// The bytes or the inodes of a file system. One that has no fixed number of them reports zero.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Supply {
    pub free: u64,
    pub total: u64,
}

impl Supply {
    /// `None` if it is running out.
    fn spare(self, most_reserved: u64) -> Option<u64> {
        if self.total == 0 { Some(u64::MAX) } else { self.free.checked_sub((self.total / 20).min(most_reserved)) }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Space {
    pub bytes: Supply,
    pub inodes: Supply,
}

/// What an allocation has on a disk, and its `ephemeral_disk`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Usage {
    pub used: TreeSize,
    pub size_mb: u64,
}

impl Space {
    /// How long it can go unwatched. `None` if it is running out.
    pub fn safe_for(&self) -> Option<Duration> {
        let bytes = self.bytes.spare(RESERVED_BYTES)? / BYTES_PER_SECOND;
        Some(Duration::from_secs(bytes.min(self.inodes.spare(RESERVED_INODES)? / INODES_PER_SECOND)))
    }

    pub fn is_short(&self) -> bool {
        self.safe_for().is_none()
    }

    /// In bytes, by its bytes and by its files. Only what the disk is running out of counts.
    fn excess(&self, Usage { used, size_mb }: Usage) -> [u64; 2] {
        let over =
            |spare: Option<u64>, bytes: u64| if spare.is_some() { 0 } else { bytes.saturating_sub(size_mb * MB) };
        [
            over(self.bytes.spare(RESERVED_BYTES), used.bytes),
            over(self.inodes.spare(RESERVED_INODES), used.files.saturating_mul(BYTES_PER_FILE)),
        ]
    }

    /// The position of the one that is furthest over its size, if any is over it.
    pub fn victim(&self, usages: &[Usage]) -> Option<usize> {
        let excesses = usages.iter().map(|usage| self.excess(*usage)).map(|[bytes, files]| bytes.max(files));
        excesses.enumerate().filter(|(_, excess)| *excess > 0).max_by_key(|(_, excess)| *excess).map(|(at, _)| at)
    }

    pub fn explain(&self, usage: Usage) -> String {
        let ([by_bytes, by_files], Usage { used, size_mb }) = (self.excess(usage), usage);
        if by_bytes >= by_files {
            let (free, total, used) = (self.bytes.free / MB, self.bytes.total / MB, used.bytes.div_ceil(MB));
            format!(
                "The node is running out of disk ({free} of {total} MB are free), and the allocation uses {used} MB \
                 where its ephemeral_disk is {size_mb} MB. Its files are removed"
            )
        } else {
            let (Supply { free, total }, used, allowed) = (self.inodes, used.files, size_mb * MB / BYTES_PER_FILE);
            format!(
                "The node is running out of inodes ({free} of {total} are free), and the allocation has {used} files \
                 where its ephemeral_disk of {size_mb} MB allows {allowed}. Its files are removed"
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space(free_mb: u64, free_inodes: u64) -> Space {
        Space {
            bytes: Supply { free: free_mb * MB, total: 1_000_000 * MB },
            inodes: Supply { free: free_inodes, total: 1_000_000 },
        }
    }

    fn usage(used_mb: u64, files: u64, size_mb: u64) -> Usage {
        Usage { used: TreeSize { bytes: used_mb * MB, files }, size_mb }
    }

    #[test]
    fn a_disk_runs_out_only_when_little_is_free_by_share_and_by_amount() {
        assert!(!space(4096, 50_000).is_short() && space(4095, 50_000).is_short() && space(4096, 49_999).is_short());
        assert!(!Space { bytes: Supply { free: 5, total: 100 }, inodes: Supply::default() }.is_short());
        assert_eq!(space(7 * 1024, 900_000).safe_for(), Some(Duration::from_secs(3)));
    }

    #[test]
    fn the_victim_is_furthest_over_its_size_in_what_is_short() {
        let usages = [usage(9000, 10, 9000), usage(900, 10, 300), usage(50, 10, 1), usage(10, 80_000, 300)];
        let victims = [space(0, 900_000), space(900_000, 0), space(900_000, 900_000)].map(|it| it.victim(&usages));
        assert_eq!(victims, [Some(1), Some(3), None]);
        assert_eq!(space(0, 0).victim(&[usage(300, 76_800, 300)]), None);
    }
}
