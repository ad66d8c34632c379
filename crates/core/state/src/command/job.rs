//! Registering and stopping jobs.

use std::{collections::BTreeMap, sync::Arc};

use tarpan_model::{
    Index,
    alloc::Transition,
    eval::Trigger,
    id::{AccessorId, EvalId, JobKey},
    job::Job,
    job_record::{JobVersion, Submission},
    validate::{Violation, check_count},
};

use super::checked::Checked;
use crate::{Change, Command, Refusal, Txn, refusal::refuse};

/// The result of a change to a job.
#[derive(Debug, Clone)]
pub struct Registered {
    /// The version that is now current; for a purge, the last one.
    pub job: Arc<Job>,
    /// `None` for a periodic or parameterized job, which has nothing to schedule.
    pub eval: Option<EvalId>,
}

/// Registers a job that has passed admission. One that is the same as the current version keeps that version.
#[derive(Debug, Clone, Default)]
pub struct RegisterJob {
    pub job: Job,
    pub submission: Option<Submission>,
    pub submitted_by: Option<AccessorId>,
    /// The `job_modify_index` that the current version must have; 0 if there must be none.
    pub enforce_index: Option<Index>,
    /// Groups that exist keep their count.
    pub preserve_counts: bool,
    /// Tasks that exist keep their resources.
    pub preserve_resources: bool,
    /// The server's `job_max_count`, for the counts that are kept; 0 for no limit.
    pub max_count: u32,
    pub eval_priority: Option<u32>,
}

impl RegisterJob {
    pub fn new(job: Job) -> Self {
        Self { job, ..Self::default() }
    }
}

impl Command for RegisterJob {
    type Output = Registered;
    const CAUSE: &str = "JobRegistered";
    const BOUNDED: bool = true;

    fn apply(mut self, txn: &mut Txn<'_>) -> Result<Registered, Refusal> {
        let old = txn.job(&self.job.key()).cloned();
        check_index(self.enforce_index, old.as_deref())?;
        if let Some(old) = &old {
            check_successor(old, &self.job)?;
        }
        txn.check_registration(&self.job)?;
        let (submission, submitted_by) = (self.submission.take().map(Arc::new), self.submitted_by);
        let version = JobVersion { submission, submitted_by, ..JobVersion::default() };
        let eval_priority = self.eval_priority;
        let job = match old.filter(|_| self.preserve_counts || self.preserve_resources) {
            Some(old) => self.preserving(&old)?,
            None => Checked::admitted(self),
        };
        let job = txn.put_version(job, version);
        let eval = txn.evaluate(&job, Trigger::JobRegister, eval_priority);
        Ok(Registered { job, eval })
    }
}

impl RegisterJob {
    fn preserving(mut self, old: &Job) -> Result<Checked, Violation> {
        let groups: BTreeMap<_, _> = old.task_groups.iter().map(|group| (&group.name, group)).collect();
        for group in &mut self.job.task_groups {
            let Some(old) = groups.get(&group.name) else { continue };
            if self.preserve_counts {
                group.count = old.count;
            }
            let tasks: BTreeMap<_, _> = old.tasks.iter().map(|task| (&task.name, task)).collect();
            for task in group.tasks.iter_mut().filter(|_| self.preserve_resources) {
                task.resources = tasks.get(&task.name).map_or(&task.resources, |old| &old.resources).clone();
            }
        }
        check_count(&self.job, self.max_count)?;
        Checked::new(self.job)
    }
}

pub(super) fn check_index(wanted: Option<Index>, job: Option<&Job>) -> Result<(), Refusal> {
    let Some(wanted) = wanted else { return Ok(()) };
    let problem = match job.map(|job| job.job_modify_index) {
        None if wanted != 0 => "job does not exist".to_owned(),
        Some(_) if wanted == 0 => "job already exists".to_owned(),
        Some(index) if index != wanted => format!("job exists with conflicting job modify index: {index}"),
        _ => return Ok(()),
    };
    Err(Refusal::Conflict(format!("Enforcing job modify index {wanted}: {problem}")))
}

fn check_successor(old: &Job, new: &Job) -> Result<(), Refusal> {
    let remedy = "purge the job first, or give the new one another name";
    if old.kind != new.kind {
        refuse!("cannot update job from type \"{}\" to \"{}\"; {remedy}", old.kind, new.kind);
    }
    for (what, was, is) in [
        ("periodic", old.periodic.is_some(), new.periodic.is_some()),
        ("parameterized", old.is_parameterized(), new.is_parameterized()),
    ] {
        match (was, is) {
            (true, false) => refuse!("cannot update {what} job to being non-{what}; {remedy}"),
            (false, true) => refuse!("cannot update non-{what} job to being {what}; {remedy}"),
            _ => {}
        }
    }
    Ok(())
}

/// Stops a job, which makes a new version of it, or forgets it altogether. The scheduler stops its allocations.
#[derive(Debug, Clone, Default)]
pub struct StopJob {
    pub key: JobKey,
    pub purge: bool,
    pub no_shutdown_delay: bool,
    pub eval_priority: Option<u32>,
}

impl Command for StopJob {
    type Output = Registered;
    const CAUSE: &str = "JobDeregistered";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Registered, Refusal> {
        let current = txn.current_version(&self.key)?;
        if self.no_shutdown_delay {
            let skip_delay = Transition { no_shutdown_delay: Some(true), ..Transition::default() };
            let unfinished = txn.allocs_of(&self.key).filter(|alloc| !alloc.status().is_terminal());
            for id in unfinished.map(|alloc| alloc.id).collect::<Vec<_>>() {
                txn.transition(id, skip_delay);
            }
        }
        let job = if self.purge {
            txn.write(Change::DeleteJob(self.key.clone()));
            txn.trim_versions(&self.key);
            current.job.clone()
        } else {
            txn.put_version(Checked::stopped(&current.job), current.origin())
        };
        let eval = txn.evaluate(&job, Trigger::JobDeregister, self.eval_priority);
        Ok(Registered { job, eval })
    }
}

impl Txn<'_> {
    pub(super) fn current_version(&self, key: &JobKey) -> Result<Arc<JobVersion>, Refusal> {
        self.job_entry(key).and_then(|entry| entry.current()).cloned().ok_or_else(|| Refusal::not_found("job"))
    }

    /// The checks for every command that asks for new allocations.
    pub(super) fn check_registration(&self, job: &Job) -> Result<(), Refusal> {
        self.check_restrictions(job)?;
        self.check_change(job)
    }

    pub(super) fn check_restrictions(&self, job: &Job) -> Result<(), Refusal> {
        let checked = self.environment(&job.namespace).map_or(Ok(()), |it| it.restrictions.check(job));
        checked.map_err(|not_allowed| Refusal::Invalid(not_allowed.to_string()))
    }

    /// The checks that apply even to a change that asks for less.
    pub(super) fn check_change(&self, job: &Job) -> Result<(), Refusal> {
        if self.scheduler_config().reject_job_registration {
            refuse!("job registration, dispatch and scale are disabled by the scheduler configuration");
        }
        self.require_environment(&job.namespace)?;
        self.check_per_node_room(job)?;
        if self.pool(&job.node_pool).is_none() {
            refuse!("job {:?} is in nonexistent node pool {:?}", job.id, job.node_pool);
        }
        if let Some(cycle) = self.dependency_cycle(job) {
            let names: Vec<&str> = cycle.iter().map(|id| id.as_str()).collect();
            refuse!("depends_on forms a cycle, so none of these jobs could start: {}", names.join(" -> "));
        }
        Ok(())
    }
}
