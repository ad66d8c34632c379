//! Allocations by id. They are also listed under their job and their node.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    alloc::Allocation,
    id::{AllocId, JobKey},
};

use crate::{Snapshot, Table, Topic, Touched};

#[derive(Debug, Clone, Default)]
pub(crate) struct Allocs {
    rows: OrdMap<AllocId, Arc<Allocation>>,
}

impl Snapshot {
    pub fn alloc(&self, id: AllocId) -> Option<&Arc<Allocation>> {
        self.allocs.rows.get(&id)
    }

    /// By id.
    pub fn allocs(&self) -> impl ExactSizeIterator<Item = &Arc<Allocation>> {
        self.allocs.rows.values()
    }

    pub fn allocs_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        AllocId::with_prefix(prefix).into_iter().flat_map(|span| self.allocs.rows.range(span)).map(|(_, row)| row)
    }

    pub fn allocs_of(&self, job: &JobKey) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        self.job_entry(job).into_iter().flat_map(|entry| entry.allocs())
    }

    /// An allocation never moves to another node or job.
    pub(crate) fn write_alloc(&mut self, id: AllocId, row: Option<Arc<Allocation>>, touched: &mut Touched) {
        let old = super::set(&mut self.allocs.rows, id, row.clone());
        let Some(alloc) = row.as_ref().or(old.as_ref()) else { return };
        self.index_on_node(old.as_deref(), row.as_deref(), touched);
        self.environments.count_alloc(old.as_deref(), row.as_deref());
        self.catalogue.write(old.as_deref(), row.as_deref(), touched);
        self.edit_job(&alloc.job_key, touched, |entry| entry.write_alloc(id, row.clone()));
        touched.within(Table::Allocs, &alloc.job_key.namespace);
        if old.is_some() {
            touched.row(Topic::Alloc(id));
        }
    }
}
