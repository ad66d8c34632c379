//! The cluster's certificate authorities.

use std::sync::Arc;

use tarpan_model::cluster::trust::{ClusterCa, Trust};

use super::{Events, RowOwner, TableSpec};
use crate::{Snapshot, Table, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct TrustTable(Option<Arc<Trust>>);

impl TableSpec for TrustTable {
    type Key = ();
    type Row = Arc<Trust>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::None;

    fn key(_: &Self::Row) {}

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.trust().cloned().into_iter()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, (): Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        view.tables.trust.0 = row;
        touched.table(Table::Settings);
    }
}

impl Snapshot {
    /// `None` until the cluster has made its first CA.
    pub fn trust(&self) -> Option<&Arc<Trust>> {
        self.tables.trust.0.as_ref()
    }

    /// The CA that signs.
    pub fn current_ca(&self) -> Option<&ClusterCa> {
        self.trust()?.authorities.last()
    }
}
