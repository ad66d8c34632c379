//! Machines, each a network namespace, on one switch that can drop what one sends to another.
//!
//! Invariant: nothing is added to the machine's own network. A namespace ends with the last process in it.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tarpan_testkit::{ChildGuard, program};

pub struct Machine {
    pub ip: String,
    holder: ChildGuard,
}

impl Machine {
    fn new(ip: String) -> Machine {
        let script = "echo in; exec sleep infinity";
        let mut holder = ChildGuard::spawn(Command::new("unshare").args(["--net", "sh", "-c", script]));
        holder.wait_for_output("in");
        Machine { ip, holder }
    }

    /// Runs `work` with this thread on the machine. The threads and processes that it starts stay there.
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        struct RestoreNamespace(File);
        impl Drop for RestoreNamespace {
            fn drop(&mut self) {
                enter(&self.0);
            }
        }
        let _home = RestoreNamespace(File::open("/proc/thread-self/ns/net").unwrap());
        enter(&File::open(format!("/proc/{}/ns/net", self.holder.pid())).unwrap());
        work()
    }

    fn configure(&self, lines: &str) {
        let mut ip = Command::new(program("ip"));
        self.within(|| ChildGuard::spawn_with_input(ip.args(["-batch", "-"]), lines.as_bytes())).wait().success();
    }

    /// What it sends to these machines is lost without a word, until [`Self::heal`].
    pub fn mute_towards<'a>(&self, others: impl IntoIterator<Item = &'a Machine>) {
        let astray = |other: &Machine| format!("neighbour replace {} lladdr 02:00:00:00:00:01 dev eth0\n", other.ip);
        self.configure(&others.into_iter().map(astray).collect::<String>());
    }

    pub fn heal(&self) {
        self.configure("neighbour flush dev eth0 nud permanent\n");
    }
}

fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

/// The switch, from which every machine can always be reached, and the machines.
pub fn build<const N: usize>() -> (Machine, [Machine; N]) {
    let switch = Machine::new("10.9.0.1".into());
    // A bridge would otherwise take a new address from each port that joins it.
    let bridge = "link add switch address 02:00:00:00:00:02 type bridge\n";
    switch.configure(&format!("{bridge}address add 10.9.0.1/24 dev switch\nlink set switch up\nlink set lo up\n"));
    let machines = std::array::from_fn(|n| {
        let machine = Machine::new(format!("10.9.0.{}", n + 10));
        let cable = format!("link add cable{n} type veth peer name eth0 netns {}\n", machine.holder.pid());
        switch.configure(&format!("{cable}link set cable{n} master switch up\n"));
        machine.configure(&format!("address add {}/24 dev eth0\nlink set eth0 up\nlink set lo up\n", machine.ip));
        machine
    });
    (switch, machines)
}
