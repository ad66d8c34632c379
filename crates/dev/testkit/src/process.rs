//! Looks at processes through `/proc`.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

/// Whether the process exists and is not a zombie.
pub fn is_alive(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

/// The arguments of a process, joined by spaces. Empty if it is gone.
pub fn command_line(pid: u32) -> String {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').replace('\0', " ")
}

/// Signals a process that the test started. It may be gone already.
pub fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        let _ = kill_process(pid, signal);
    }
}

/// The live processes, other than this one, that belong to a test's own folder: their working directory, their root
/// or one of their arguments lies in it.
pub fn under(folder: &Path) -> Vec<u32> {
    let prefix = format!("{}/", folder.display());
    let belongs = |pid: u32| {
        let links_there = |link| fs::read_link(format!("/proc/{pid}/{link}")).is_ok_and(|to| to.starts_with(folder));
        links_there("cwd") || links_there("root") || command_line(pid).contains(&prefix)
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&pid| pid != std::process::id() && belongs(pid) && is_alive(pid))
        .collect()
}
