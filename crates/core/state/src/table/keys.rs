//! The root keys of the keyring, by id.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{id::KeyId, keyring::RootKey};

use super::{Events, RowOwner, TableSpec};
use crate::{Snapshot, Table, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct Keys(OrdMap<KeyId, Arc<RootKey>>);

impl TableSpec for Keys {
    type Key = KeyId;
    type Row = Arc<RootKey>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::None;

    fn key(row: &Self::Row) -> Self::Key {
        row.id
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.keys().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, id: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        super::set(&mut view.tables.keys.0, id, row);
        touched.table(Table::Settings);
    }
}

impl Snapshot {
    pub fn key(&self, id: KeyId) -> Option<&Arc<RootKey>> {
        self.tables.keys.0.get(&id)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Arc<RootKey>> {
        self.tables.keys.0.values()
    }
}
