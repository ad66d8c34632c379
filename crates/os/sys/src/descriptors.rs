//! Calls on file descriptors and pidfds.

use std::ffi::c_int;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use tokio::io::unix::AsyncFd;

/// Lets the runtime wait on a descriptor. Callers must not swap it for another through `get_mut`.
pub fn register(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the result owns the descriptor, which so stays open, and the same, for as long as it is registered.
    Ok(unsafe { AsyncFd::register(fd) }?)
}

/// The wait status of a process that another has reaped. Linux keeps it for those who hold a pidfd since 6.15.
pub fn wait_status_of(pidfd: BorrowedFd) -> Option<i32> {
    const PIDFD_GET_INFO: rustix::ioctl::Opcode = rustix::ioctl::opcode::read_write::<Info>(0xff, 11);
    const PIDFD_INFO_EXIT: u64 = 1 << 3;
    #[repr(C)]
    struct Info {
        mask: u64,
        cgroup: u64,
        ids: [u32; 11],
        status: i32,
    }
    let mut info = Info { mask: PIDFD_INFO_EXIT, cgroup: 0, ids: [0; 11], status: 0 };
    // SAFETY: `Info` is the first version of `struct pidfd_info`, and the request carries its size.
    unsafe { rustix::ioctl::ioctl(pidfd, rustix::ioctl::Updater::<PIDFD_GET_INFO, Info>::new(&mut info)) }.ok()?;
    (info.mask & PIDFD_INFO_EXIT != 0).then_some(info.status)
}

/// Whether two threads have different tables of descriptors. False where that cannot be determined.
pub fn have_separate_descriptors(one: i32, other: i32) -> bool {
    const KCMP_FILES: c_int = 2;
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_FILES, 0_usize, 0_usize) > 0 }
}
