//! Node pools by name.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{id::PoolName, pool::NodePool};

use super::{Events, RowOwner, TableSpec};
use crate::{Change, RowEvent, Snapshot, Table, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct Pools(OrdMap<PoolName, Arc<NodePool>>);

impl TableSpec for Pools {
    type Key = PoolName;
    type Row = Arc<NodePool>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::PutsAndDeletes {
        put: |row| RowEvent::Pool(row),
        last: |view, name| view.pool(name).cloned().map(Change::PutPool),
    };

    fn key(row: &Self::Row) -> Self::Key {
        row.name.clone()
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.pools().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, name: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        super::set(&mut view.tables.pools.0, name, row);
        touched.table(Table::Pools);
    }
}

impl Snapshot {
    pub fn pool(&self, name: &str) -> Option<&Arc<NodePool>> {
        self.tables.pools.0.get(name)
    }

    pub fn pools(&self) -> impl DoubleEndedIterator<Item = &Arc<NodePool>> {
        self.tables.pools.0.values()
    }
}
