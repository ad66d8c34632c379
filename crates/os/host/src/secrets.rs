//! Keeps a task's secrets in memory, on a tmpfs.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

use crate::unmount_all;

/// Mounts a tmpfs on a directory unless one is there. False where this process may not mount.
pub fn mount_secrets(dir: &Path, size_mb: u64) -> io::Result<bool> {
    if !crate::is_root() {
        return Ok(false);
    }
    // Held open, since another task of the allocation may put a link in its place, which a mount would follow.
    let held = File::from(rustix::fs::open(dir, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
    let (here, point) = (held.metadata()?, PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd())));
    if !here.is_dir() {
        return Err(io::Error::new(io::ErrorKind::NotADirectory, format!("{} is not a directory", dir.display())));
    }
    if here.dev() != point.join("..").metadata()?.dev() {
        return Ok(true);
    }
    let flags = MountFlags::NOEXEC | MountFlags::NOSUID | MountFlags::NODEV;
    // Empty files take memory too, and the size does not count them.
    let options = format!("size={}m,nr_inodes={}k,mode=0777", size_mb.max(1), size_mb.max(4));
    let with = |options: String| io::Result::Ok(mount("tmpfs", &point, "tmpfs", flags, &*CString::new(options)?));
    // Kernels before 6.4 cannot keep a tmpfs out of swap.
    let mounted = match with(format!("{options},noswap"))? {
        Err(Errno::INVAL) => with(options)?,
        result => result,
    };
    match mounted {
        Ok(()) => Ok(true),
        Err(Errno::PERM | Errno::ACCESS) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Undoes [`mount_secrets`]. A directory that is gone, or that has nothing mounted on it, is no error.
pub fn unmount_secrets(dir: &Path) -> io::Result<()> {
    unmount_all(dir)
}
