//! How many processes tasks may have. A thread counts as a process, as it does for the kernel.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use tarpan_host::is_root;

/// The kernel's own default for `pid_max`.
const USUAL_CAPACITY: u64 = 32_768;
const MAX_DEFAULT_FOR_TASK: u64 = 32_768;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessLimits {
    pub task: u64,
    /// For the tasks of one environment on this node.
    pub environment: u64,
    /// For all tasks. The rest is left to the agent and the system.
    pub all: u64,
}

impl ProcessLimits {
    /// The defaults, which are shares of what this machine lets the agent's children have.
    pub fn of_machine() -> Self {
        // The tasks of an agent that is root leave its group, and root has no limit as a user.
        let (own_groups, of_user) = match is_root() {
            true => ("::/".to_owned(), None),
            false => (fs::read_to_string("/proc/self/cgroup").unwrap_or_default(), getrlimit(Resource::Nproc).current),
        };
        let groups = group_paths(&own_groups).flat_map(Path::ancestors).flat_map(group_dirs);
        let of_groups = groups.map(|group| number(&group.join("pids.max")));
        Self::shares_of(of_groups.chain([of_user]).flatten().fold(kernel_capacity(), u64::min))
    }

    /// The defaults for containers. They are the engine's children, so the agent's own limits do not hold for them.
    pub fn of_kernel() -> Self {
        Self::shares_of(kernel_capacity())
    }

    /// The kernel limits an environment's processes and its containers separately, so twice its share must fit.
    fn shares_of(capacity: u64) -> Self {
        Self { task: (capacity / 4).min(MAX_DEFAULT_FOR_TASK), environment: capacity / 5 * 2, all: capacity / 8 * 7 }
    }
}

fn kernel_capacity() -> u64 {
    let limits = ["pid_max", "threads-max"].map(|name| number(&Path::new("/proc/sys/kernel").join(name)));
    limits.into_iter().flatten().min().unwrap_or(USUAL_CAPACITY)
}

/// The groups that may count a process, by the text of its `/proc/PID/cgroup`.
pub(crate) fn group_paths(groups: &str) -> impl Iterator<Item = &Path> {
    groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "" | "pids", path] => Some(Path::new(path.trim_start_matches('/'))),
        _ => None,
    })
}

pub(crate) fn group_dirs(path: &Path) -> [PathBuf; 2] {
    ["/sys/fs/cgroup", "/sys/fs/cgroup/pids"].map(|root| Path::new(root).join(path))
}

pub(crate) fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_get_their_shares_from_the_kernel() {
        let [pid_max, threads_max] =
            ["pid_max", "threads-max"].map(|name| number(&Path::new("/proc/sys/kernel").join(name)).unwrap());
        assert_eq!(ProcessLimits::of_kernel(), ProcessLimits::shares_of(pid_max.min(threads_max)));
    }

    #[test]
    fn each_share_leaves_capacity_for_others() {
        assert_eq!(ProcessLimits::shares_of(32_768), ProcessLimits { task: 8192, environment: 13_106, all: 28_672 });
        assert_eq!(ProcessLimits::shares_of(4 << 20).task, 32_768);
        let pid_max = number(Path::new("/proc/sys/kernel/pid_max")).unwrap();
        assert!((1..pid_max).contains(&ProcessLimits::of_machine().all) && tarpan_host::procfs::thread_count() > 0);
    }
}
