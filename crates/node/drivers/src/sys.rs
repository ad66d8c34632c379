//! The system calls that have no safe wrapper.
//!
//! Invariant: all of Tarpan's `unsafe` is here, behind functions that are safe to call.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use tarpan_model::driver::Signal;
use tokio::io::unix::AsyncFd;

use crate::User;

/// Does what a call to [`run_helper_if_asked`](crate::run_helper_if_asked) at the top of `main` does, for a test
/// binary, whose `main` is not its own.
#[macro_export]
macro_rules! run_helper_before_main {
    () => {
        #[used]
        #[allow(unsafe_code)]
        #[unsafe(link_section = ".init_array")]
        static RUN_HELPER_BEFORE_MAIN: extern "C" fn() = {
            extern "C" fn run() {
                $crate::run_helper_if_asked();
            }
            run
        };
    };
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Proof that the process has one thread, so that a forked child may run any code.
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

    /// Leaves the caller's process, which exits with 0, for a new one.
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

    /// Ignores the signals that a lost terminal or peer sends, and gives a descriptor that is readable when a child ends
    /// or SIGHUP comes.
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

/// Proof of being in a forked child, which never returns to the code that owns its parent's descriptors.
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

/// Whether two threads have different tables of descriptors. False where that cannot be told.
pub fn have_separate_descriptors(one: i32, other: i32) -> bool {
    const KCMP_FILES: c_int = 2;
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_FILES, 0_usize, 0_usize) > 0 }
}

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

/// Asks the system's user database for a name, and then, if it is a number, for a uid.
pub fn find_user(name: &str) -> io::Result<Option<User>> {
    let c_name = CString::new(name)?;
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0 as c_char; 1 << 16];
    let mut found = ptr::null_mut();
    let (to, buffer, room) = (entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len());
    // SAFETY: every pointer is to live memory, and `room` is the buffer's length.
    let mut error = unsafe { libc::getpwnam_r(c_name.as_ptr(), to, buffer, room, &mut found) };
    if let (true, Ok(uid)) = (found.is_null(), name.parse()) {
        // SAFETY: as above.
        error = unsafe { libc::getpwuid_r(uid, to, buffer, room, &mut found) };
    }
    // SAFETY: `found` is null or points to `entry`, now filled.
    let Some(entry) = (unsafe { found.as_ref() }) else {
        return if matches!(error, 0 | libc::ENOENT) { Ok(None) } else { Err(io::Error::from_raw_os_error(error)) };
    };
    let mut groups = vec![0; 4096];
    let mut count = groups.len() as c_int;
    // SAFETY: `count` is the length of `groups`, and the name lies in `strings`.
    unsafe { libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(usize::try_from(count).unwrap_or(0));
    // SAFETY: the entry's strings end in NUL and lie in `strings`.
    let text = |pointer| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned();
    Ok(Some(User {
        name: text(entry.pw_name),
        uid: entry.pw_uid,
        gid: entry.pw_gid,
        groups,
        home: text(entry.pw_dir).into(),
    }))
}

/// Lets glibc keep two heaps for each core, unless `MALLOC_ARENA_MAX` says otherwise. Call it before threads are started.
///
/// Its default is eight. Threads for file work come and go, so under steady work each heap in turn grows to the peak of the
/// whole process, and stays there.
pub fn limit_heaps() {
    #[cfg(target_env = "gnu")]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: it takes no pointer, and sets one number under the allocator's lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, c_int::try_from(2 * cores).unwrap_or(c_int::MAX)) };
    }
}

/// The signal as this architecture numbers it; `None` for `SIGNULL`.
pub fn signal_number(signal: Signal) -> Option<rustix::process::Signal> {
    macro_rules! by_name {
        ($($name:ident)*) => {
            match signal.name() {
                $(stringify!($name) => rustix::process::Signal::from_named_raw(libc::$name),)*
                _ => None,
            }
        };
    }
    by_name!(
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGIOT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM
        SIGTERM SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO
        SIGPWR SIGSYS
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signal_but_null_has_a_number() {
        let without: Vec<_> =
            Signal::all().filter(|signal| signal_number(*signal).is_none()).map(Signal::name).collect();
        assert_eq!(without, ["SIGNULL"]);
    }

    #[test]
    #[cfg(target_env = "gnu")]
    fn many_threads_share_few_heaps() {
        // The threads of other tests would have made heaps already, so it goes on in a process of its own.
        if std::env::var_os("COUNT_HEAPS").is_none() {
            let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
            alone.args(["--exact", "sys::tests::many_threads_share_few_heaps"]);
            let ran = tarpan_testkit::run(alone.env("COUNT_HEAPS", "1").env_remove("MALLOC_ARENA_MAX"));
            assert!(ran.success().contains("1 passed"));
            return;
        }
        limit_heaps();
        let cores = std::thread::available_parallelism().unwrap().get();
        let all_alive = std::sync::Barrier::new(8 * cores);
        let heap_of_a_thread = || {
            let block = std::hint::black_box(vec![1u8; 2000]);
            all_alive.wait();
            // A heap is an aligned 64 MiB, but for the first, which may lie across two.
            block.as_ptr().addr() >> 26
        };
        let heaps: std::collections::BTreeSet<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8 * cores).map(|_| scope.spawn(heap_of_a_thread)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert!(heaps.len() <= 2 * cores + 1, "{} heaps on {cores} cores", heaps.len());
    }
}
