//! The cluster's own record: its id, its format and the state of a recovery.

use std::sync::Arc;

use tarpan_model::{
    cluster::{ClusterRecord, Format, Recovery},
    id::{AllocId, ClusterId},
};

use super::{Events, RowOwner, TableSpec};
use crate::{Snapshot, Table, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct ClusterTable(Option<Arc<ClusterRecord>>);

impl TableSpec for ClusterTable {
    type Key = ();
    type Row = Arc<ClusterRecord>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::None;

    fn key(_: &Self::Row) {}

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.cluster().cloned().into_iter()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, (): Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        view.tables.cluster.0 = row;
        touched.table(Table::Settings);
    }
}

impl Snapshot {
    /// `None` in format 1.
    pub fn cluster(&self) -> Option<&Arc<ClusterRecord>> {
        self.tables.cluster.0.as_ref()
    }

    /// The format that every server reads. Nothing of a later one may be written.
    pub fn format(&self) -> Format {
        self.cluster().map_or(Format::ONE, |record| record.format)
    }

    /// Identifies this cluster, for as long as its state lasts. In format 1 it is the id of the first key.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        let first_key = || self.keys().min_by_key(|key| key.create_index);
        let of_first_key = || first_key().map(|key| ClusterId::from_u128(key.id.as_u128()));
        self.cluster().map(|record| record.id).or_else(of_first_key)
    }

    pub fn recovery(&self) -> Option<Recovery> {
        self.cluster()?.recovery
    }

    /// The state is known to be older than what the nodes have seen, and has not caught up. Nothing irreversible may be
    /// done based on it. [`Table::Settings`] is touched when that changes.
    pub fn is_behind(&self) -> bool {
        self.awaits_inventories() || !self.tables.nodes.diverged.is_empty()
    }

    /// The allocation was adopted from a node in a recovery, and has not been resolved.
    pub fn is_surplus(&self, id: AllocId) -> bool {
        let record = self.alloc(id).and_then(|alloc| self.job_entry(&alloc.job_key)?.record());
        record.is_some_and(|record| record.is_surplus(id))
    }

    /// A recovery is waiting for the nodes' inventories.
    pub fn awaits_inventories(&self) -> bool {
        self.recovery().is_some_and(|recovery| recovery.gathered_at.is_none())
    }
}
