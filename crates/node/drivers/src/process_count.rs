//! Counts the processes of each task, whichever driver runs it. A thread counts as a process, as it does for the
//! kernel.

use std::collections::BTreeMap;

use tarpan_driver_api::{ProcessCount, ProcessLimits, TaskId};
use tarpan_driver_process::TASK_VARIABLE;
use tarpan_host::is_root;
use tarpan_host::procfs::{self, Process};
use tarpan_sandbox::cgroup::{Cgroup, container};

/// Empty while no task or environment can be past a limit that the kernel does not enforce. `containers` lists the
/// main process of each.
pub async fn count_if_needed(
    limits: ProcessLimits,
    no_cgroups: bool,
    containers: impl FnOnce() -> Vec<(TaskId, i32)>,
) -> BTreeMap<TaskId, ProcessCount> {
    let total = procfs::thread_count();
    if total <= limits.environment.min(limits.task) {
        return BTreeMap::new();
    }
    let (containers, may_skip) = (containers(), total <= limits.environment && !no_cgroups);
    let scan = move || if may_skip && are_all_limited(&containers) { BTreeMap::new() } else { count(&containers) };
    let (on_thread, (sender, counts)) = (scan.clone(), tokio::sync::oneshot::channel());
    // Not on the runtime's threads, which panic if none can be made.
    match std::thread::Builder::new().spawn(move || sender.send(on_thread())) {
        Ok(_) => counts.await.unwrap_or_default(),
        Err(_) => scan(),
    }
}

/// Whether the kernel holds each container, and each task that has a group, to a limit of its own.
fn are_all_limited(containers: &[(TaskId, i32)]) -> bool {
    Cgroup::limits_processes()
        && Cgroup::unlimited_tasks().is_empty()
        && containers.iter().all(|(_, pid)| container::is_limited(*pid))
}

/// Looks at every process of the machine. `containers` has the main process of each.
fn count(containers: &[(TaskId, i32)]) -> BTreeMap<TaskId, ProcessCount> {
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
