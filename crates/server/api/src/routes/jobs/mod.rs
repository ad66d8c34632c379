//! The routes of jobs.

mod history;
mod operate;
mod plan;
mod read;
mod submit;

pub(super) use history::*;
pub(super) use operate::*;
pub(super) use plan::*;
pub(super) use read::*;
pub(super) use submit::*;
use tarpan_model::{Index, job_record::JobVersion};
use tarpan_state::{JobEntry, Snapshot, command::Registered};
use tarpan_wire::job::{Job, JobWritten};

use crate::{
    error::{Error, Result},
    request::Request,
};

/// The registered job that the path names.
pub(super) fn find<'a>(request: &Request, state: &'a Snapshot) -> Result<(&'a JobEntry, &'a JobVersion)> {
    let entry = state.job_entry(&request.job_key());
    entry.and_then(|entry| Some((entry, &**entry.current()?))).ok_or_else(|| Error::not_found("job"))
}

pub(super) fn show(entry: &JobEntry, version: &JobVersion) -> Job {
    Job::new(version, entry.status(), entry.touched())
}

pub(super) fn outcome(Registered { job, eval }: &Registered, index: Index) -> JobWritten {
    JobWritten {
        eval_id: *eval,
        eval_create_index: if eval.is_some() { index } else { 0 },
        job_modify_index: job.job_modify_index,
        warnings: String::new(),
        index,
        known_leader: true,
    }
}
