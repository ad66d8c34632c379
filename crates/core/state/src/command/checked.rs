//! The one way by which a job becomes the current version.
//!
//! Invariant: a version is written only from a [`Checked`], so a command that makes or changes a job cannot leave out
//! its validation. Only a change that asks for less is let through without, since the stored job may be older than a
//! limit.

use tarpan_model::{
    id::GroupName,
    job::Job,
    validate::{Violation, validate_derived},
};

use super::RegisterJob;

#[derive(Debug)]
pub(super) struct Checked(Job);

impl Checked {
    pub(super) fn new(job: Job) -> Result<Self, Violation> {
        validate_derived(&job)?;
        Ok(Self(job))
    }

    /// Admission has validated it, outside the writer, and nothing has touched it since.
    pub(super) fn admitted(command: RegisterJob) -> Self {
        Self(command.job)
    }

    pub(super) fn stopped(current: &Job) -> Self {
        Self(Job { stop: true, ..current.clone() })
    }

    /// With no more than `count` allocations in that group.
    pub(super) fn scaled_down(current: &Job, group: &GroupName, count: u32) -> Self {
        let mut job = current.clone();
        job.task_groups.iter_mut().filter(|it| it.name == *group).for_each(|it| it.count = count.min(it.count));
        Self(job)
    }

    pub(super) fn job(&self) -> &Job {
        &self.0
    }

    pub(super) fn into_job(self) -> Job {
        self.0
    }
}
