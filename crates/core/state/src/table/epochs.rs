//! The epochs of the cluster's history, by their first index.

use imbl::OrdMap;
use tarpan_model::{
    Index,
    cluster::{Epoch, Position},
};

use super::{Events, RowOwner, TableSpec};
use crate::{Snapshot, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct Epochs(OrdMap<Index, Epoch>);

impl TableSpec for Epochs {
    type Key = Index;
    type Row = Epoch;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::None;

    fn key(row: &Self::Row) -> Self::Key {
        row.first
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.epochs().values().copied()
    }

    fn weight(_: &Self::Row) -> u64 {
        weight::ROW as u64
    }

    fn write(view: &mut Snapshot, first: Self::Key, row: Option<Self::Row>, _: &mut Touched) {
        super::set(&mut view.tables.epochs.0, first, row);
    }
}

impl Snapshot {
    pub(crate) fn epochs(&self) -> &OrdMap<Index, Epoch> {
        &self.tables.epochs.0
    }

    pub fn position(&self) -> Option<Position> {
        let epoch = self.epochs().get_max().map(|(_, epoch)| *epoch);
        Some(Position { cluster: self.cluster_id()?, epoch, index: self.index })
    }

    /// Whether this state is the one at `position`, or descends from it.
    pub fn descends_from(&self, position: &Position) -> bool {
        let epochs = self.epochs();
        let next = epochs.get_next(&position.epoch.map_or(0, |epoch| epoch.first.saturating_add(1)));
        self.cluster_id() == Some(position.cluster)
            && position.epoch.is_none_or(|epoch| epochs.get(&epoch.first) == Some(&epoch))
            && position.index < next.map_or(self.index + 1, |(first, _)| *first)
    }
}
