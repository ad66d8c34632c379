//! Forking and executing, for a process that has one thread.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use crate::check;

/// Proves that the process has one thread, so that a forked child may run any code.
#[derive(Clone, Copy)]
pub struct SingleThreaded(());

impl SingleThreaded {
    /// The holder must start no thread afterwards.
    pub fn check() -> io::Result<Self> {
        match std::fs::read_dir("/proc/self/task")?.count() {
            1 => Ok(Self(())),
            _ => Err(io::Error::other("threads were started before run_helper_if_asked")),
        }
    }

    /// Daemonises: the calling process exits with 0, and this returns in its child.
    pub fn continue_in_background(self) -> io::Result<()> {
        // SAFETY: with one thread, no lock is held by a thread that the child lacks.
        if check(unsafe { libc::fork() }.into())? != 0 {
            exit_now(0);
        }
        Ok(())
    }

    /// Runs `child` in a new process, with new `namespaces`, and exits that with the code it returns.
    /// `child` is told whether the kernel put the process into `cgroup` (of version 2) already.
    pub fn fork(
        self,
        namespaces: UnshareFlags,
        cgroup: Option<BorrowedFd>,
        child: impl FnOnce(Forked, bool) -> i32,
    ) -> io::Result<Pid> {
        const CLONE_INTO_CGROUP: u64 = 1 << 33;
        let flags = u64::from(namespaces.bits());
        let placed = cgroup.and_then(|cgroup| {
            let args =
                [flags | CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
            // SAFETY: `args` is a `struct clone_args` with no pointers set, so this is a fork, of one thread.
            check(unsafe { libc::syscall(libc::SYS_clone3, args.as_ptr(), size_of_val(&args)) }).ok()
        });
        let flags = (flags | libc::SIGCHLD as u64) as libc::c_ulong;
        let pid = match placed {
            Some(pid) => pid,
            // SAFETY: with no stack and no shared memory this is a fork, of one thread.
            None => check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?,
        };
        Pid::from_raw(pid as i32).map(Ok).unwrap_or_else(|| {
            exit_now(catch_unwind(AssertUnwindSafe(|| child(Forked(()), placed.is_some()))).unwrap_or(126))
        })
    }

    /// Ignores the signals that a lost terminal or peer sends, and gives a descriptor that is readable when a child
    /// ends or SIGHUP comes.
    pub fn take_over_signals(self) -> io::Result<OwnedFd> {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` fills `set` before it is read, no handler is installed, and the descriptor is new.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            libc::signal(libc::SIGHUP, libc::SIG_IGN);
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
            libc::sigaddset(set.as_mut_ptr(), libc::SIGHUP);
            libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
            let fd = check(libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK).into())?;
            Ok(OwnedFd::from_raw_fd(fd as c_int))
        }
    }

    /// Closes what the process inherited, apart from the standard streams. Call it before opening anything.
    pub fn close_inherited(self) {
        close_range(3, u32::MAX);
    }
}

/// Proves that the caller is a forked child, which never returns to the code that owns its parent's descriptors.
pub struct Forked(());

impl Forked {
    /// Closes every descriptor but the standard streams and `keep`.
    pub fn close_all_but(&self, keep: Option<BorrowedFd>) {
        let keep = keep.map_or(2, |fd| fd.as_raw_fd() as u32);
        close_range(3, keep - 1);
        close_range(keep + 1, u32::MAX);
    }

    /// Replaces the process with a program, whose signals are all at their defaults.
    pub fn execute(&self, path: &CStr, args: &[CString], env: &[CString]) -> io::Result<Infallible> {
        let pointers = |list: &[CString]| list.iter().map(|s| s.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>();
        let (args, env) = (pointers(args), pointers(env));
        let mut none = MaybeUninit::uninit();
        // For the kernel itself: the C library will not reset two signals that it left ignored when it spawned us.
        let default_action = [0_u64; 4];
        // SAFETY: `none` is filled before it is read, and both lists end in null and outlive the call.
        unsafe {
            for signal in 1..=libc::SIGRTMAX() {
                libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0usize, 8usize);
            }
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
            libc::execve(path.as_ptr(), args.as_ptr(), env.as_ptr());
        }
        Err(io::Error::last_os_error())
    }
}

fn close_range(first: u32, last: u32) {
    // SAFETY: callers use none of these descriptors again. On a kernel without the call, ours close on exec.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
}

fn exit_now(code: i32) -> ! {
    // SAFETY: ends the process without running anything.
    unsafe { libc::_exit(code) }
}
