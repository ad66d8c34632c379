//! A temporary folder whose processes and mounts are cleaned up with it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::mount::{UnmountFlags, unmount};
use rustix::process::Signal;

use crate::process;

/// A folder that every user may enter. On drop, the processes [`process::under`] it are killed, what is mounted in it
/// is unmounted, and it is removed.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
}

impl Scratch {
    pub fn new() -> Scratch {
        let folder = tempfile::Builder::new().prefix("tarpan-test-").tempdir().expect("make a temporary folder").keep();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).expect("open the temporary folder to others");
        Scratch { path: folder.canonicalize().expect("resolve the temporary folder") }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    /// Writes a file, with the folders that lead to it, and returns its path.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let file = self.join(name);
        fs::create_dir_all(file.parent().expect("a file in the folder")).expect("make a folder");
        fs::write(&file, contents).expect("write a file");
        file
    }
}

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        for _ in 0..500 {
            let left = process::under(&self.path);
            if left.is_empty() {
                break;
            }
            left.into_iter().for_each(|pid| process::signal(pid, Signal::KILL));
            std::thread::sleep(Duration::from_millis(10));
        }
        for mount in mounts_under(&self.path).iter().rev() {
            let _ = unmount(mount, UnmountFlags::DETACH);
        }
        // Removing through a bind mount would delete the files at its source.
        if mounts_under(&self.path).is_empty() {
            // Unlike the standard library, `rm` copes with a tree of any depth.
            let _ = std::process::Command::new("rm").arg("-rf").arg(&self.path).output();
        }
    }
}

/// The mount points in a folder, oldest first.
pub fn mounts_under(folder: &Path) -> Vec<PathBuf> {
    let table = fs::read("/proc/self/mounts").unwrap_or_default();
    String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .map(|point| PathBuf::from(point.replace("\\040", " ")))
        .filter(|point| point.starts_with(folder))
        .collect()
}
