//! Counts the processes of each task, whichever driver runs it. A thread counts as a process, as it does for the kernel.

use std::collections::BTreeMap;

use tarpan_driver_api::{ProcessCount, TaskId};
use tarpan_driver_process::TASK_VARIABLE;
use tarpan_host::is_root;
use tarpan_host::procfs::Process;
use tarpan_sandbox::cgroup::{Cgroup, container};

/// Whether the kernel holds each container, and each task that has a group, to a limit of its own.
pub fn are_all_limited(containers: &[(TaskId, i32)]) -> bool {
    Cgroup::limits_processes()
        && Cgroup::unlimited_tasks().is_empty()
        && containers.iter().all(|(_, pid)| container::is_limited(*pid))
}

/// Looks at every process of the machine. `containers` has the main process of each.
pub fn count(containers: &[(TaskId, i32)]) -> BTreeMap<TaskId, ProcessCount> {
    let groups_of = |pid| Process::read(pid).map(|process| process.cgroups());
    let mut by_groups: BTreeMap<_, _> =
        containers.iter().filter_map(|(id, pid)| Some((groups_of(*pid)?, (id, container::is_limited(*pid))))).collect();
    // An engine that makes no groups.
    by_groups.remove(&groups_of(std::process::id().cast_signed()).unwrap_or_default());
    let (has_limits, unlimited) = (Cgroup::limits_processes(), Cgroup::unlimited_tasks());
    let mut counts = BTreeMap::<_, ProcessCount>::new();
    for process in Process::all() {
        let groups = process.cgroups();
        // The group first: a task can set the variable to the id of another.
        let owner = match (by_groups.get(&groups), Cgroup::task_in(&groups)) {
            (Some((id, is_limited)), _) => Some(((*id).clone(), *is_limited)),
            (None, Some(id)) if is_root() => {
                Some((TaskId::from_stored(id.to_owned()), has_limits && !unlimited.contains(id)))
            }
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
