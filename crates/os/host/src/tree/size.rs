//! Counts what trees take of their disk. What cannot be read, or vanishes meanwhile, is left out.

use std::io;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Stat, fstat, statat};

use super::{TreeWalk, WalkEntry, run_time_slice};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TreeSize {
    /// The blocks in use, so the holes of a sparse file do not count.
    pub bytes: u64,
    /// Inodes: directories and links are among them.
    pub files: u64,
}

/// Counts the size of trees incrementally.
pub struct SizeCounter {
    roots: Vec<PathBuf>,
    walk: Option<TreeWalk>,
    /// In fractions, since each hard link of a file counts for an equal share.
    bytes: f64,
    files: f64,
}

impl SizeCounter {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self { roots, walk: None, bytes: 0.0, files: 0.0 }
    }

    pub fn so_far(&self) -> TreeSize {
        TreeSize { bytes: self.bytes.round() as u64, files: self.files.round() as u64 }
    }

    pub fn is_done(&self) -> bool {
        self.walk.is_none() && self.roots.is_empty()
    }

    /// Continues the count for one time slice.
    pub async fn advance(self) -> io::Result<Self> {
        let step = |count: &mut Self| {
            count.step();
            count.is_done().then_some(())
        };
        Ok(run_time_slice(self, step).await?.0)
    }

    fn step(&mut self) {
        let Some(walk) = &mut self.walk else {
            self.walk = self.roots.pop().and_then(|root| TreeWalk::new(&root).ok());
            return;
        };
        let found: Option<(Stat, f64)> = match walk.next() {
            Some(Ok(WalkEntry::Enter(_))) => walk.dir().ok().and_then(|dir| fstat(dir).ok()).map(|stat| (stat, 1.0)),
            Some(Ok(WalkEntry::File(name, _))) => {
                let stat = walk.dir().ok().and_then(|dir| statat(dir, &name, AtFlags::SYMLINK_NOFOLLOW).ok());
                stat.map(|stat| (stat, stat.st_nlink.max(1) as f64))
            }
            Some(Ok(WalkEntry::Leave(_)) | Err(_)) => None,
            None => {
                self.walk = None;
                None
            }
        };
        if let Some((stat, names)) = found {
            self.bytes += stat.st_blocks as f64 * 512.0 / names;
            self.files += 1.0 / names;
        }
    }
}
