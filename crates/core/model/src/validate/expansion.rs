//! What a job grows to: on a node once its names are replaced, and on the servers once it has all its allocations.

use super::numbers::canaries;
use super::{Fault, Violation};
use crate::env::{Preview, Size};
use crate::job::{Job, TaskGroup};

/// For one run of each task. The job's meta counts for every task, and so does the work of checking it.
const MAX_EXPANDED: usize = 16 << 20;
const MAX_ALLOC: u64 = 4 << 20;
const MAX_ALLOCS: u64 = 1 << 30;
/// What the servers store for an allocation, and for each task, service and check in it, besides text.
const RECORD: usize = 512;
const PER_PORT: usize = 64;

pub(super) fn check(job: &Job) -> Result<(), Violation> {
    let (mut expanded, mut stored) = (0, 0);
    for group in &job.task_groups {
        let each = (records_size(group) + expand_group(job, group, &mut expanded)?) as u64;
        if each > MAX_ALLOC {
            return Err(Fault::AllocSize { kib: each >> 10, most_kib: MAX_ALLOC >> 10 }.in_group(group));
        }
        stored += each * (u64::from(group.count) + canaries(group));
        if stored > MAX_ALLOCS {
            return Err(Fault::AllocsSize { mib: stored.div_ceil(1 << 20), most_mib: MAX_ALLOCS >> 20 }.into());
        }
    }
    Ok(())
}

fn records_size(group: &TaskGroup) -> usize {
    let tasks = group.tasks.iter().map(|task| RECORD + task.name.len() * (1 + usize::from(task.resources.cores)));
    let services = group.all_services().map(|service| RECORD * (1 + service.checks.len()));
    let ports = group.networks.iter().flat_map(|network| network.ports()).map(|port| PER_PORT + port.label.len());
    RECORD + tasks.chain(services).chain(ports).sum::<usize>()
}

/// Does what a node would for one allocation, and adds that to `expanded`. Gives the size of its services.
fn expand_group(job: &Job, group: &TaskGroup, expanded: &mut usize) -> Result<usize, Violation> {
    let preview = Preview::new(job, group);
    let mut services = 0;
    let mut count = |size: Size| {
        *expanded += size.total;
        services += size.services;
        if *expanded > MAX_EXPANDED { Err(Fault::JobExpansion { most_mib: MAX_EXPANDED >> 20 }) } else { Ok(()) }
    };
    for task in &group.tasks {
        let size = preview.of_task(task).map(|found| found.size);
        count(size.map_err(|error| Fault::from(error).in_task(group, task))?)?;
    }
    if group.needs_env() {
        let size = preview.of_group().map(|found| found.size);
        count(size.map_err(|error| Fault::from(error).in_group(group))?)?;
    }
    Ok(services)
}
