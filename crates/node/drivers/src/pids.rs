//! How many processes tasks may have, and how many they do have. A thread counts as a process, as it does for the kernel.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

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

    /// The kernel holds an environment's processes and its containers to that share apart, so twice it leaves room.
    fn shares_of(capacity: u64) -> Self {
        Self { task: (capacity / 4).min(MAX_DEFAULT_FOR_TASK), environment: capacity / 5 * 2, all: capacity / 8 * 7 }
    }
}

fn kernel_capacity() -> u64 {
    let limits = ["pid_max", "threads-max"].map(|name| number(&Path::new("/proc/sys/kernel").join(name)));
    limits.into_iter().flatten().min().unwrap_or(USUAL_CAPACITY)
}

/// The groups that may count a process, by the text of its `/proc/PID/cgroup`.
fn group_paths(groups: &str) -> impl Iterator<Item = &Path> {
    groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "" | "pids", path] => Some(Path::new(path.trim_start_matches('/'))),
        _ => None,
    })
}

fn group_dirs(path: &Path) -> [PathBuf; 2] {
    ["/sys/fs/cgroup", "/sys/fs/cgroup/pids"].map(|root| Path::new(root).join(path))
}

/// The group that counts the processes of a container, if the agent can see it.
fn container_group(main_process: i32) -> Option<PathBuf> {
    let groups = Process::read(main_process)?.cgroups();
    group_paths(&groups).flat_map(group_dirs).find(|dir| dir.join("pids.max").exists())
}

/// One that an earlier release started may have no limit. Where that cannot be seen, the engine is trusted.
fn is_container_limited(main_process: i32) -> bool {
    container_group(main_process).is_none_or(|group| number(&group.join("pids.max")).is_some())
}

/// As far as the agent can see them.
pub fn of_container(main_process: i32) -> Vec<i32> {
    let list = container_group(main_process).and_then(|group| fs::read_to_string(group.join("cgroup.procs")).ok());
    let members: Vec<_> = list.unwrap_or_default().lines().filter_map(|pid| pid.parse().ok()).collect();
    if members.contains(&main_process) { members } else { vec![main_process] }
}

/// Whether the kernel holds each container, and each task that has a group, to a limit of its own.
pub fn are_all_limited(containers: &[(TaskId, i32)]) -> bool {
    Cgroup::limits_processes()
        && Cgroup::unlimited_tasks().is_empty()
        && containers.iter().all(|(_, pid)| is_container_limited(*pid))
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
    pub is_container: bool,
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
        containers.iter().filter_map(|(id, pid)| Some((groups_of(*pid)?, (id, is_container_limited(*pid))))).collect();
    // An engine that makes no groups.
    by_groups.remove(&groups_of(rustix::process::getpid().as_raw_pid()).unwrap_or_default());
    let (has_limits, unlimited) = (Cgroup::limits_processes(), Cgroup::unlimited_tasks());
    let mut counts = BTreeMap::<_, ProcessCount>::new();
    for process in Process::all() {
        let groups = process.cgroups();
        // The group first: a task can set the variable to the id of another.
        let owner = match (by_groups.get(&groups), Cgroup::task_in(&groups)) {
            (Some((id, is_limited)), _) => Some(((*id).clone(), *is_limited)),
            (None, Some(id)) if is_root() => Some((id.clone(), has_limits && !unlimited.contains(&id))),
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
            count.is_container |= by_groups.contains_key(&groups);
        }
    }
    counts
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
    fn each_share_leaves_room_for_others() {
        assert_eq!(ProcessLimits::shares_of(32_768), ProcessLimits { task: 8192, environment: 13_106, all: 28_672 });
        assert_eq!(ProcessLimits::shares_of(4 << 20).task, 32_768);
        let pid_max = number(Path::new("/proc/sys/kernel/pid_max")).unwrap();
        assert!((1..pid_max).contains(&ProcessLimits::of_machine().all) && total() > 0);
    }
}
