//! Reads the group of a container, which its engine made.

use std::fs;
use std::path::PathBuf;

use tarpan_host::procfs::Process;

use crate::process_limits::{group_dirs, group_paths, number};

/// The group that counts the processes of a container, if the agent can see it.
fn container_group(main_process: i32) -> Option<PathBuf> {
    let groups = Process::read(main_process)?.cgroups();
    group_paths(&groups).flat_map(group_dirs).find(|dir| dir.join("pids.max").exists())
}

/// One that an earlier release started may have no limit. Where that cannot be seen, the engine is trusted.
pub fn is_limited(main_process: i32) -> bool {
    container_group(main_process).is_none_or(|group| number(&group.join("pids.max")).is_some())
}

/// Its processes, as far as the agent can see them.
pub fn members(main_process: i32) -> Vec<i32> {
    let list = container_group(main_process).and_then(|group| fs::read_to_string(group.join("cgroup.procs")).ok());
    let members: Vec<_> = list.unwrap_or_default().lines().filter_map(|pid| pid.parse().ok()).collect();
    if members.contains(&main_process) { members } else { vec![main_process] }
}
