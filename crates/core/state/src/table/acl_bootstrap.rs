//! The index of the last ACL bootstrap.

use tarpan_model::Index;

use super::{Events, RowOwner, TableSpec};
use crate::{Snapshot, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct AclBootstrap(Option<Index>);

impl TableSpec for AclBootstrap {
    type Key = ();
    type Row = Index;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::None;

    fn key(_: &Self::Row) {}

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.acl_bootstrap_index().into_iter()
    }

    fn weight(_: &Self::Row) -> u64 {
        weight::ROW as u64
    }

    fn write(view: &mut Snapshot, (): Self::Key, row: Option<Self::Row>, _: &mut Touched) {
        view.tables.acl_bootstrap.0 = row;
    }
}

impl Snapshot {
    /// When access control was last bootstrapped.
    pub fn acl_bootstrap_index(&self) -> Option<Index> {
        self.tables.acl_bootstrap.0
    }
}
