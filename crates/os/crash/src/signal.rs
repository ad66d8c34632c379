//! Notes what the process was doing when it raises a fatal signal, and then lets the signal take its course.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use crate::{Cause, Suspect, recorder, steps, watchdog};

const FATAL: [c_int; 5] = [libc::SIGABRT, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

/// What was in force before, such as the runtime's report of a stack overflow.
static FORMER: OnceLock<[libc::sigaction; FATAL.len()]> = OnceLock::new();

/// Call it once.
pub(crate) fn listen() {
    // SAFETY: all zeros is a valid `sigaction`, and stands for the default.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    FORMER.get_or_init(|| {
        FATAL.map(|signal| {
            let mut former = action;
            // SAFETY: it only writes to `former`.
            unsafe { libc::sigaction(signal, ptr::null(), &raw mut former) };
            former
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
    let suspect = if is_fault {
        steps::own_work().map(|work| Suspect { work, cause: Cause::Fault })
    } else {
        // Whoever is refused memory need not be the one who took it all.
        watchdog::busiest().or_else(steps::own_work).map(|work| Suspect { work, cause: Cause::Abort })
    };
    if is_ours {
        recorder::note_death(suspect);
    }

    for (_, former) in FATAL.iter().zip(FORMER.get().into_iter().flatten()).filter(|(it, _)| **it == signal) {
        // SAFETY: it puts back what the kernel gave.
        unsafe { libc::sigaction(signal, former, ptr::null_mut()) };
    }
    // A fault happens again by itself once this returns.
    if !is_fault {
        // SAFETY: it takes no pointer, and may be called in a handler.
        unsafe { libc::raise(signal) };
    }
}
