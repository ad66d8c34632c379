//! Calls on network namespaces and mounts.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;
use rustix::thread::UnshareFlags;

use crate::check;

/// Gives the calling thread a new network namespace.
pub fn unshare_network() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can break the assumptions of other threads.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// Sets flags on a detached mount and on all below it.
pub fn restrict_mount_tree(tree: BorrowedFd, flags: MountAttrFlags) -> io::Result<()> {
    let attr = [u64::from(flags.bits()), 0, 0, 0];
    let at = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: `attr` is a `struct mount_attr`, and the path ends in NUL.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree.as_raw_fd(), c"".as_ptr(), at, attr.as_ptr(), size_of_val(&attr))
    })
    .map(drop)
}
