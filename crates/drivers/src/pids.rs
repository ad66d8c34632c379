//! How many processes tasks may have, and how many they do have. A thread counts as a process, as it does for the kernel.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;
use crate::keeper::protocol::TASK_VARIABLE;
use crate::procfs::Process;
use crate::{TaskId, is_root};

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
        let kernel = ["pid_max", "threads-max"].map(|name| number(&Path::new("/proc/sys/kernel").join(name)));
        // The tasks of an agent that is root leave its group, and root has no limit as a user.
        let (own_groups, of_user) = match is_root() {
            true => ("::/".to_owned(), None),
            false => (fs::read_to_string("/proc/self/cgroup").unwrap_or_default(), getrlimit(Resource::Nproc).current),
        };
        let paths = own_groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "" | "pids", path] => Some(Path::new(path.trim_start_matches('/'))),
            _ => None,
        });
        let groups = paths
            .flat_map(Path::ancestors)
            .flat_map(|path| ["/sys/fs/cgroup", "/sys/fs/cgroup/pids"].map(|root| Path::new(root).join(path)));
        let of_groups = groups.map(|group| number(&group.join("pids.max")));
        Self::shares_of(of_groups.chain(kernel).chain([of_user]).flatten().min().unwrap_or(USUAL_CAPACITY))
    }

    fn shares_of(capacity: u64) -> Self {
        Self { task: (capacity / 4).min(MAX_DEFAULT_FOR_TASK), environment: capacity / 4 * 3, all: capacity / 8 * 7 }
    }
}

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The processes of one task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProcessCount {
    pub processes: u64,
    /// The kernel holds it to a limit of its own.
    pub is_limited: bool,
}

/// On the whole machine. It costs one small read.
pub fn total() -> u64 {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// Looks at every process of the machine. `containers` has the main process of each.
pub fn count(containers: &[(TaskId, i32)]) -> BTreeMap<TaskId, ProcessCount> {
    let groups_of = |pid| Process::read(pid).map(|process| process.cgroups());
    let mut by_groups: BTreeMap<_, _> =
        containers.iter().filter_map(|(id, pid)| Some((groups_of(*pid)?, id))).collect();
    // An engine that makes no groups.
    by_groups.remove(&groups_of(rustix::process::getpid().as_raw_pid()).unwrap_or_default());
    let mut counts = BTreeMap::<_, ProcessCount>::new();
    for process in Process::all() {
        let groups = process.cgroups();
        // The group first: a task can set the variable to the id of another.
        let owner = match (by_groups.get(&groups), Cgroup::task_in(&groups)) {
            (Some(container), _) => Some(((*container).clone(), true)),
            (None, Some(id)) if is_root() => Some((id, Cgroup::limits_processes())),
            (None, _) => {
                let named = |process: &Process| process.variable(TASK_VARIABLE);
                let name = named(&process).or_else(|| named(&Process::read(process.session)?));
                name.map(|name| (TaskId::from_stored(name), false))
            }
        };
        if let Some((id, is_limited)) = owner {
            let count = counts.entry(id).or_default();
            count.processes += process.threads;
            count.is_limited |= is_limited;
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_share_leaves_room_for_others() {
        assert_eq!(ProcessLimits::shares_of(32_768), ProcessLimits { task: 8192, environment: 24_576, all: 28_672 });
        assert_eq!(ProcessLimits::shares_of(4 << 20).task, 32_768);
        let pid_max = number(Path::new("/proc/sys/kernel/pid_max")).unwrap();
        assert!((1..pid_max).contains(&ProcessLimits::of_machine().all) && total() > 0);
    }
}
