//! How much of a file system is free, and how little is too little.

use std::path::Path;

const MB: u64 = 1 << 20;

/// The bytes or the inodes of a file system. All fields are zero if it has no fixed number of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DiskCapacity {
    pub free: u64,
    pub total: u64,
    /// With less than this free, the disk is short of space.
    pub reserve: u64,
    /// With less than this free, it is nearly full.
    pub floor: u64,
}

impl DiskCapacity {
    pub fn of_bytes(free: u64, total: u64) -> Self {
        Self { free, total, reserve: (total / 20).min(4096 * MB), floor: (total / 100).min(512 * MB) }
    }

    pub fn of_inodes(free: u64, total: u64) -> Self {
        Self { free, total, reserve: (total / 20).min(100_000), floor: (total / 100).min(10_000) }
    }

    /// The bytes and the inodes of the disk that `dir` is on. What is kept for root does not count as free.
    pub fn of_disk(dir: &Path) -> [Self; 2] {
        let Ok(stats) = rustix::fs::statvfs(dir) else { return Default::default() };
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        [Self::of_bytes(bytes(stats.f_bavail), bytes(stats.f_blocks)), Self::of_inodes(stats.f_favail, stats.f_files)]
    }
}
