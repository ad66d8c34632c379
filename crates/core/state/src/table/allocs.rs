//! Allocations by id. They are also listed under their job and their node.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    alloc::{AllocRecord, Allocation},
    id::{AllocId, JobKey},
};

use super::{EnvironmentRows, Erasure, Events, RowOwner, TableSpec};
use crate::{Change, MissingJob, RowEvent, Snapshot, Table, Topic, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct Allocs {
    rows: OrdMap<AllocId, Arc<Allocation>>,
}

impl TableSpec for Allocs {
    type Key = AllocId;
    type Row = Arc<Allocation>;

    const OWNER: RowOwner<Self> = RowOwner::Environment(EnvironmentRows {
        environment: |row| &row.job_key.namespace,
        get: |view, id| view.alloc(*id).cloned(),
        erasure: Erasure::WithJob(|job, most| job.allocs().map(|row| Change::DeleteAlloc(row.id)).take(most).collect()),
        topics: &[Table::Allocs, Table::Services],
        written_by_failed_plans: false,
        shared_with_other_rows: false,
    });
    const EVENTS: Events<Self> = Events::Puts { put: |row| RowEvent::Alloc(row) };

    fn key(row: &Self::Row) -> Self::Key {
        row.id
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.allocs().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_alloc(row)
    }

    /// An allocation never moves to another node or job.
    fn write(view: &mut Snapshot, id: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let old = super::set(&mut view.tables.allocs.rows, id, row.clone());
        let Some(alloc) = row.as_ref().or(old.as_ref()) else { return };
        view.index_on_node(old.as_deref(), row.as_deref(), touched);
        view.tables.environments.count_alloc(old.as_deref(), row.as_deref());
        view.catalogue.write(old.as_deref(), row.as_deref(), touched);
        if !touched.effects.is_loading {
            touched.effects.note_instances(view.listed(&old), view.listed(&row));
        }
        view.edit_job(&alloc.job_key, touched, |entry| entry.write_alloc(id, row.clone()));
        touched.within(Table::Allocs, &alloc.job_key.namespace);
        if old.is_some() {
            touched.row(Topic::Alloc(id));
        }
    }
}

impl Snapshot {
    pub fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        self.tables.allocs.rows.get(&id)
    }

    /// By id.
    pub fn allocs(&self) -> impl ExactSizeIterator<Item = &Arc<Allocation>> {
        self.tables.allocs.rows.values()
    }

    pub fn allocs_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        AllocId::with_prefix(prefix)
            .into_iter()
            .flat_map(|span| self.tables.allocs.rows.range(span))
            .map(|(_, row)| row)
    }

    pub fn allocs_of(&self, job: &JobKey) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        self.job_entry(job).into_iter().flat_map(|entry| entry.allocs())
    }

    /// Makes an allocation of a record that was read from the log.
    pub(super) fn join_job(&self, mut record: AllocRecord) -> Result<Allocation, MissingJob> {
        let version = self.job_entry(&record.job_key).and_then(|entry| entry.revision(record.job_revision));
        let Some(job) = version.map(|version| version.job.clone()) else {
            return Err(MissingJob { job: record.job_key, revision: record.job_revision });
        };
        // Share the names again, as they were before the record was written.
        record.job_key = job.key();
        if let Some(group) = job.group(&record.group) {
            record.group = group.name.clone();
        }
        Ok(Allocation { job, record })
    }
}
