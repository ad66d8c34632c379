//! The cluster's own record, and the epochs of its history.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    Index,
    cluster::{ClusterRecord, Epoch, Format, Position, Recovery},
    id::{AllocId, ClusterId},
};

use crate::{Change, Snapshot, Table, Touched};

#[derive(Debug, Clone, Default)]
pub(crate) struct History {
    record: Option<Arc<ClusterRecord>>,
    pub(crate) epochs: OrdMap<Index, Epoch>,
}

impl History {
    pub(crate) fn write_record(&mut self, row: Arc<ClusterRecord>, touched: &mut Touched) {
        self.record = Some(row);
        touched.table(Table::Settings);
    }

    pub(crate) fn write_epoch(&mut self, first: Index, row: Option<Epoch>) {
        super::set(&mut self.epochs, first, row);
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Change> {
        self.record
            .clone()
            .map(Change::PutCluster)
            .into_iter()
            .chain(self.epochs.values().copied().map(Change::PutEpoch))
    }
}

impl Snapshot {
    /// `None` in format 1.
    pub fn cluster(&self) -> Option<&Arc<ClusterRecord>> {
        self.history.record.as_ref()
    }

    /// The format that every server reads. Nothing of a later one may be written.
    pub fn format(&self) -> Format {
        self.cluster().map_or(Format::ONE, |record| record.format)
    }

    /// Tells this cluster from all others, for as long as its state lasts. In format 1 it is the id of the first key.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        let first_key = || self.keys().min_by_key(|key| key.create_index);
        let of_first_key = || first_key().map(|key| ClusterId::from_u128(key.id.as_u128()));
        self.cluster().map(|record| record.id).or_else(of_first_key)
    }

    pub fn position(&self) -> Option<Position> {
        let epoch = self.history.epochs.get_max().map(|(_, epoch)| *epoch);
        Some(Position { cluster: self.cluster_id()?, epoch, index: self.index })
    }

    /// Whether this state is the one at `position`, or has come from it.
    pub fn descends_from(&self, position: &Position) -> bool {
        let epochs = &self.history.epochs;
        let next = epochs.get_next(&position.epoch.map_or(0, |epoch| epoch.first.saturating_add(1)));
        self.cluster_id() == Some(position.cluster)
            && position.epoch.is_none_or(|epoch| epochs.get(&epoch.first) == Some(&epoch))
            && position.index < next.map_or(self.index + 1, |(first, _)| *first)
    }

    pub fn recovery(&self) -> Option<Recovery> {
        self.cluster()?.recovery
    }

    /// The state is known to be older than what has happened, and not yet put right. Nothing that cannot be taken back
    /// may be done on its word. The settings' table is touched when that changes.
    pub fn is_behind(&self) -> bool {
        self.is_gathering() || !self.nodes.diverged.is_empty()
    }

    /// A node brought it along in a recovery, and it has not been settled.
    pub fn is_surplus(&self, id: AllocId) -> bool {
        let record = self.alloc(id).and_then(|alloc| self.job_entry(&alloc.job_key)?.record());
        record.is_some_and(|record| record.is_surplus(id))
    }

    /// A recovery waits for the nodes to say what they run.
    pub fn is_gathering(&self) -> bool {
        self.recovery().is_some_and(|recovery| recovery.gathered_at.is_none())
    }
}
