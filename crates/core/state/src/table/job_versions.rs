//! The versions of jobs. They are kept in, and read through, the [`JobEntry`] of their job.

use std::sync::Arc;

use tarpan_model::{Index, id::JobKey, job_record::JobVersion};

use super::{EnvironmentRows, Erasure, Events, JobEntry, RowOwner, TableSpec};
use crate::{Snapshot, Table, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct JobVersions;

impl TableSpec for JobVersions {
    type Key = (JobKey, Index);
    type Row = Arc<JobVersion>;

    const OWNER: RowOwner<Self> = RowOwner::Environment(EnvironmentRows {
        environment: |row| &row.job.namespace,
        get: |view, (job, revision)| view.job_entry(job)?.revision(*revision).cloned(),
        // A version must outlast the allocations that run it, so `Txn::trim_versions` deletes it after them.
        erasure: Erasure::WithJob(|_, _| Vec::new()),
        topics: &[Table::Jobs],
        written_by_failed_plans: false,
        shared_with_other_rows: true,
    });
    const EVENTS: Events<Self> = Events::OfJob;

    fn key(row: &Self::Row) -> Self::Key {
        (row.job.key(), row.job.job_modify_index)
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.tables.jobs.entries().flat_map(JobEntry::all_versions).cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, (job, revision): Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        view.edit_job_or_version(&job, touched, |entry| drop(super::set(&mut entry.versions, revision, row)));
    }
}
