//! The numbers in a job that multiply work.

use super::{Fault, MOST_PAIRS, at_most};
use crate::job::{Job, RestartMode, RestartPolicy, Task, TaskGroup};
use crate::time::Nanos;

/// In one group.
pub const MOST_PORTS: usize = 2000;
/// Each of services, checks, templates and artifacts, in a group and its tasks together.
const MOST_PER_ALLOC: usize = 2000;
/// A canary for each allocation is a blue-green deployment. More are for groups that are small or scaled to zero.
pub const MOST_EXTRA_CANARIES: u64 = 1000;
const MOST_PARALLEL: usize = 1_000_000;
const MOST_RESTARTS: usize = 1_000_000;
/// An allocation carries the times of the attempts before it.
pub const MOST_RESCHEDULES: usize = 10_000;
const MOST_LOG_FILES: usize = 10_000;
const MOST_LOG_FILE_MB: usize = 1_000_000;
/// As many as Linux can be built for.
const MOST_CORES: usize = 8192;
/// A task may restart faster than this only [`MOST_QUICK_RESTARTS`] times in a row.
const RESTART_PACE: Nanos = Nanos::millis(100);
const MOST_QUICK_RESTARTS: u32 = 1000;

pub(super) fn check_job(job: &Job) -> Result<(), Fault> {
    if let Some(block) = &job.parameterized_job {
        let keys = block.meta_required.len() + block.meta_optional.len();
        at_most("the number of keys in meta_required and meta_optional", keys, MOST_PAIRS)?;
    }
    at_most("the length of the idempotency token", job.dispatch_idempotency_token.len(), 1024)?;
    let count = job.task_groups.iter().map(|group| u64::from(group.count)).sum();
    let canaries = job.task_groups.iter().map(canaries).sum();
    if canaries > count + MOST_EXTRA_CANARIES {
        return Err(Fault::Canaries { canaries, count, extra: MOST_EXTRA_CANARIES });
    }
    Ok(())
}

pub(super) fn canaries(group: &TaskGroup) -> u64 {
    group.update.as_ref().map_or(0, |update| update.canary.into())
}

pub(super) fn check_group_policies(group: &TaskGroup) -> Result<(), Fault> {
    at_most("update: max_parallel", group.update.as_ref().map_or(0, |it| it.max_parallel), MOST_PARALLEL)?;
    at_most("migrate: max_parallel", group.migrate.as_ref().map_or(0, |it| it.max_parallel), MOST_PARALLEL)?;
    at_most("reschedule: attempts", group.reschedule_policy.as_ref().map_or(0, |it| it.attempts), MOST_RESCHEDULES)
}

pub(super) fn check_group(group: &TaskGroup) -> Result<(), Fault> {
    at_most("the number of ports", group.networks.iter().flat_map(|network| network.ports()).count(), MOST_PORTS)?;

    let in_tasks = |count: fn(&Task) -> usize| group.tasks.iter().map(count).sum::<usize>();
    at_most("the number of services", group.all_services().count(), MOST_PER_ALLOC)?;
    at_most("the number of checks", group.all_services().flat_map(|service| &service.checks).count(), MOST_PER_ALLOC)?;
    at_most("the number of templates", in_tasks(|task| task.templates.len()), MOST_PER_ALLOC)?;
    at_most("the number of artifacts", in_tasks(|task| task.artifacts.len()), MOST_PER_ALLOC)?;
    at_most("the number of cores", in_tasks(|task| task.resources.cores.into()), MOST_CORES)
}

pub(super) fn check_task_policies(task: &Task) -> Result<(), Fault> {
    at_most("logs: max_files", task.log_config.max_files, MOST_LOG_FILES)?;
    at_most("logs: max_file_size", task.log_config.max_file_size_mb, MOST_LOG_FILE_MB)?;
    at_most("restart: attempts", task.restart_policy.attempts, MOST_RESTARTS)?;
    if spins(&task.restart_policy) {
        return Err(Fault::RestartsSpin { pace: RESTART_PACE, most: MOST_QUICK_RESTARTS });
    }
    Ok(())
}

/// Whether a task that fails at once would be started over and over, as fast as its node can.
fn spins(policy: &RestartPolicy) -> bool {
    // Mode "delay" starts it again in each interval, even with no attempts.
    let attempts = policy.attempts.max(u32::from(policy.mode == RestartMode::Delay));
    let is_paced = attempts <= MOST_QUICK_RESTARTS && RESTART_PACE.0 * i64::from(attempts) <= policy.interval.0;
    policy.delay < RESTART_PACE && !is_paced
}
