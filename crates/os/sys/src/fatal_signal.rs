//! Calls a function when the process brings a fatal signal on itself, and then lets the signal take its course.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

const FATAL: [c_int; 5] = [libc::SIGABRT, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

/// The handlers that were installed before, such as the runtime's report of a stack overflow.
static PREVIOUS: OnceLock<[libc::sigaction; FATAL.len()]> = OnceLock::new();
static CALLBACK: OnceLock<fn(FatalSignal)> = OnceLock::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FatalSignal {
    /// The kernel sent it for an instruction of the calling thread, as for a bad memory access.
    Fault,
    /// The process sent it to itself, as `abort` does.
    Raised,
}

/// Only the first call counts. `callback` runs in the signal handler, so it must neither lock nor allocate. It is not
/// called for a signal that another process sent.
pub fn on_fatal_signal(callback: fn(FatalSignal)) {
    if CALLBACK.set(callback).is_err() {
        return;
    }
    // SAFETY: all zeros is a valid `sigaction`, and stands for the default.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    PREVIOUS.get_or_init(|| {
        FATAL.map(|signal| {
            let mut previous = action;
            // SAFETY: it only writes to `previous`.
            unsafe { libc::sigaction(signal, ptr::null(), &raw mut previous) };
            previous
        })
    });
    action.sa_sigaction = on_fatal as extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) as usize;
    // Each thread has a spare stack, which the runtime gives it for the case that its own overflows.
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    for signal in FATAL {
        // SAFETY: the handler has the signature that `SA_SIGINFO` calls for, and takes no lock and no memory.
        unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) };
    }
}

extern "C" fn on_fatal(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`.
    let info = unsafe { &*info };
    let is_fault = info.si_code > 0;
    // SAFETY: a signal that is no fault was sent, and names its sender.
    let is_ours = is_fault || unsafe { info.si_pid() == libc::getpid() };
    if is_ours && let Some(callback) = CALLBACK.get() {
        callback(if is_fault { FatalSignal::Fault } else { FatalSignal::Raised });
    }

    for (_, previous) in FATAL.iter().zip(PREVIOUS.get().into_iter().flatten()).filter(|(it, _)| **it == signal) {
        // SAFETY: it puts back what the kernel gave.
        unsafe { libc::sigaction(signal, previous, ptr::null_mut()) };
    }
    // A fault happens again by itself once this returns.
    if !is_fault {
        // SAFETY: it takes no pointer, and may be called in a handler.
        unsafe { libc::raise(signal) };
    }
}
