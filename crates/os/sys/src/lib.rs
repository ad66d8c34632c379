//! The system calls that have no safe wrapper in a library.
//!
//! Invariant: all of Tarpan's `unsafe` is in this crate, behind functions that are safe to call. Knows nothing of
//! tasks.
#![allow(unsafe_code)]

mod descriptors;
mod fatal_signal;
mod fork;
mod heap;
mod landlock;
mod namespaces;
mod passwd;

use std::io;

pub use descriptors::{have_separate_descriptors, register, wait_status_of};
pub use fatal_signal::{FatalSignal, on_fatal_signal};
pub use fork::{Forked, SingleThreaded};
pub use heap::limit_heaps;
pub use landlock::landlock_version;
pub use namespaces::{restrict_mount_tree, unshare_network};
pub use passwd::{PasswdEntry, find_user};

/// Calls a function before `main`, for a test binary, whose `main` is not its own.
#[macro_export]
macro_rules! run_before_main {
    ($function:path) => {
        #[used]
        #[allow(unsafe_code)]
        #[unsafe(link_section = ".init_array")]
        static RUN_BEFORE_MAIN: extern "C" fn() = {
            extern "C" fn run() {
                $function();
            }
            run
        };
    };
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
