//! The numbers of the signals that jobs name.

use tarpan_driver_spec::Signal;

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
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGIOT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
        SIGALRM SIGTERM SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF
        SIGWINCH SIGIO SIGPWR SIGSYS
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
}
