//! Gives a test a network namespace of its own, in which it may change addresses and firewall rules.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::Command;

use crate::{ChildGuard, program, run};

/// Runs `test` on a thread whose network has only loopback, as have the programs that it starts. Needs `Root`, and the
/// programs `unshare` and `ip`.
pub fn in_own_network(test: impl FnOnce() + Send + 'static) {
    let mut holder =
        ChildGuard::spawn(Command::new("unshare").args(["--net", "sh", "-c", "echo made; exec sleep 600"]));
    holder.wait_for_output("made");
    let namespace = File::open(format!("/proc/{}/ns/net", holder.pid())).expect("open the new network");
    let inside = std::thread::spawn(move || {
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None).expect("enter the new network");
        ip("link set lo up");
        test();
    });
    inside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Changes the test's own network.
#[track_caller]
pub fn ip(args: &str) -> String {
    assert!(is_own(), "this would change the machine's network");
    run(Command::new(program("ip")).args(args.split(' '))).success()
}

pub(crate) fn is_own() -> bool {
    fs::read_link("/proc/thread-self/ns/net").ok() != fs::read_link("/proc/self/ns/net").ok()
}
