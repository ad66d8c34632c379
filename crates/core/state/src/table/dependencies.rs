//! Which jobs wait for which, by their `depends_on` blocks.

use std::collections::{BTreeMap, BTreeSet};

use tarpan_model::{
    alloc::{Allocation, ClientStatus},
    id::{JobId, JobKey},
    job::{Job, TaskGroup},
    job_record::JobStatus,
    service::CheckStatus,
};

use super::JobEntry;
use crate::Snapshot;

/// How far the one writer looks for a cycle. The jobs of a longer one wait for each other, which holds up nothing else.
const MOST_FOLLOWED: usize = 20_000;

impl Snapshot {
    /// The jobs that `job` depends on that are not yet healthy or, for batch jobs, have not succeeded.
    pub fn unmet_dependencies(&self, job: &Job) -> Vec<JobId> {
        let ids = job.depends_on.iter().map(|dependency| dependency.job.clone());
        ids.filter(|id| !self.is_ready(&JobKey::new(job.namespace.clone(), id.clone()))).collect()
    }

    /// A job that others depend on is ready for them. A parent is once one of its children has succeeded.
    pub fn is_ready(&self, key: &JobKey) -> bool {
        let Some((job, entry)) = self.job_entry(key).and_then(|entry| Some((entry.job()?, entry))) else {
            return false;
        };
        if job.is_parent() {
            self.children(key).any(|(child, _)| self.is_ready(&child.key()))
        } else if job.kind.is_batch() {
            has_succeeded(job, entry)
        } else {
            !job.stop && is_healthy(job, entry)
        }
    }

    /// A job that is not stopped names this one in `depends_on`.
    pub fn is_depended_on(&self, key: &JobKey) -> bool {
        self.tables.jobs.depended_on.contains_key(key)
    }

    /// The chain of jobs by which `job` would come to wait for itself, beginning and ending with it.
    pub(crate) fn dependency_cycle(&self, job: &Job) -> Option<Vec<JobId>> {
        let mut seen = BTreeSet::new();
        let mut path = vec![(job.id.clone(), job.depends_on.iter())];
        for _ in 0..MOST_FOLLOWED {
            let (_, rest) = path.last_mut()?;
            match rest.next().map(|dependency| &dependency.job) {
                None => drop(path.pop()),
                Some(id) if *id == job.id => {
                    return Some(path.into_iter().map(|(id, _)| id).chain([job.id.clone()]).collect());
                }
                Some(id) if seen.insert(id) => {
                    let next = self.job(&JobKey::new(job.namespace.clone(), id.clone()));
                    path.extend(next.map(|next| (id.clone(), next.depends_on.iter())));
                }
                Some(_) => {}
            }
        }
        None
    }
}

fn wanted(job: &Job, group: &TaskGroup) -> usize {
    if job.kind.is_per_node() { group.count.min(1) as usize } else { group.count as usize }
}

fn each_group_has_enough<'a>(
    job: &'a Job,
    entry: &'a JobEntry,
    mut good: impl FnMut(&'a Allocation, &'a TaskGroup) -> bool,
) -> bool {
    let mut lacking: BTreeMap<_, _> = job.task_groups.iter().map(|it| (&it.name, (it, wanted(job, it)))).collect();
    for alloc in entry.allocs().filter(|alloc| alloc.job.create_index == job.create_index) {
        if let Some((group, count @ 1..)) = lacking.get_mut(&alloc.group) {
            *count -= usize::from(good(alloc, group));
        }
    }
    lacking.values().all(|(_, count)| *count == 0)
}

fn has_succeeded(job: &Job, entry: &JobEntry) -> bool {
    let failed_for_good = |alloc: &Allocation| {
        alloc.status() == ClientStatus::Failed
            && alloc.job_revision == job.job_modify_index
            && alloc.lineage().next.is_none()
    };
    let mut same_tasks = BTreeMap::new();
    entry.status() == JobStatus::Dead
        && !entry.allocs().any(|alloc| failed_for_good(alloc))
        && each_group_has_enough(job, entry, |alloc, group| {
            // One that was asked to stop also ends as complete, without having done its work.
            alloc.status() == ClientStatus::Complete
                && alloc.desired == tarpan_model::alloc::DesiredStatus::Run
                && *same_tasks.entry((alloc.job_revision, &group.name)).or_insert_with(|| {
                    alloc.job_revision == job.job_modify_index
                        || alloc.task_group().is_some_and(|ran| ran.tasks == group.tasks)
                })
        })
}

fn is_healthy(job: &Job, entry: &JobEntry) -> bool {
    each_group_has_enough(job, entry, |alloc, _| {
        alloc.is_live()
            && alloc.status() == ClientStatus::Running
            && (alloc.deployment_id.is_none() || alloc.is_healthy())
            && alloc.observed.services.iter().all(|service| service.status() <= CheckStatus::Warning)
    })
}
