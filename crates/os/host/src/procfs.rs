//! What `/proc` says about processes.

use std::fs;
use std::time::Duration;

use crate::ResourceUsage;

pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    pub zombie: bool,
    pub threads: u64,
    /// In ticks since boot. With the pid, it identifies a process uniquely.
    pub start_time: u64,
    /// Its own CPU time and that of the children it has reaped.
    user_ticks: u64,
    system_ticks: u64,
    rss_pages: u64,
    /// As `wait` gives it, for a zombie.
    wait_status: Option<i32>,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The second field is the name, which may hold spaces and brackets.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.trim_end().split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            pid,
            parent: field(4)? as i32,
            session: field(6)? as i32,
            zombie: fields.first() == Some(&"Z") && field(20)? <= 1,
            threads: field(20)?,
            start_time: field(22)?,
            user_ticks: field(14)? + field(16)?,
            system_ticks: field(15)? + field(17)?,
            rss_pages: field(24)?,
            wait_status: field(52).and_then(|status| status.try_into().ok()),
        })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?))
    }

    /// The status, as `wait` gives it, of a process that nobody has reaped yet.
    pub fn wait_status_of_zombie(pid: i32, start_time: u64) -> Option<i32> {
        // The kernel shows a status of 0, as for success, to those who may not look into the process.
        let look = fs::read_link(format!("/proc/{pid}/cwd"));
        if look.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) {
            return None;
        }
        let zombie = Self::read(pid).filter(|process| process.zombie && process.start_time == start_time)?;
        zombie.wait_status
    }

    /// The value that the process was started with.
    pub fn variable(&self, name: &str) -> Option<String> {
        let environ = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let mut entries = environ.split(|byte| *byte == 0).filter_map(|entry| str::from_utf8(entry).ok());
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
    }

    /// Its groups, a line for each hierarchy.
    pub fn cgroups(&self) -> String {
        fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).unwrap_or_default()
    }

    /// Whether the process was started with `variable`, given as `NAME=value`. `None` for one that is dying or in the
    /// middle of an `exec`, which shows neither an environment nor arguments.
    pub fn has_variable(&self, variable: &str) -> Option<bool> {
        let read = |file| fs::read(format!("/proc/{}/{file}", self.pid));
        // Twice, because an `exec` may hide the environment and be over before the arguments are read.
        for _ in 0..2 {
            if read("environ").unwrap_or_default().split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes()) {
                return Some(true);
            }
            if read("cmdline").is_ok_and(|arguments| arguments.is_empty()) {
                return None;
            }
        }
        Some(false)
    }
}

/// The number of threads on the whole machine. It costs one small read.
pub fn thread_count() -> u64 {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0)
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

pub fn ticks(count: u64) -> Duration {
    Duration::from_millis(count.saturating_mul(1000) / rustix::param::clock_ticks_per_second())
}

/// The usage of the processes of one session, for a task without a cgroup.
pub fn session_usage(session: i32) -> ResourceUsage {
    let mut usage = ResourceUsage::default();
    for process in Process::all().filter(|process| process.session == session) {
        usage.cpu_user += ticks(process.user_ticks);
        usage.cpu_system += ticks(process.system_ticks);
        usage.rss_bytes += process.rss_pages * rustix::param::page_size() as u64;
    }
    ResourceUsage { memory_bytes: usage.rss_bytes, ..usage }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use tarpan_testkit::{ChildGuard, Signal, wait_until};

    use super::*;

    #[test]
    fn the_variables_of_a_process_that_died_after_it_was_listed_are_unknown() {
        let mut child = ChildGuard::spawn(Command::new("sh").args(["-c", "echo up; sleep 600"]).env("MARK", "a"));
        child.wait_for_output("up");
        let listed = Process::read(child.pid() as i32).unwrap();
        assert_eq!((listed.has_variable("MARK=a"), listed.has_variable("MARK=b")), (Some(true), Some(false)));
        child.signal_group(Signal::KILL);
        wait_until("its death", || Process::read(listed.pid).unwrap().zombie);
        assert_eq!(listed.has_variable("MARK=a"), None);
    }
}
