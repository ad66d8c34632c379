//! The nodes' enrolments, by node.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{cluster::trust::Enrolment, id::NodeId};

use super::{Events, RowOwner, TableSpec};
use crate::{Snapshot, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct Enrolments(OrdMap<NodeId, Arc<Enrolment>>);

impl TableSpec for Enrolments {
    type Key = NodeId;
    type Row = Arc<Enrolment>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::None;

    fn key(row: &Self::Row) -> Self::Key {
        row.node
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.enrolments().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, node: Self::Key, row: Option<Self::Row>, _: &mut Touched) {
        super::set(&mut view.tables.enrolments.0, node, row);
    }
}

impl Snapshot {
    pub fn enrolment(&self, node: NodeId) -> Option<&Arc<Enrolment>> {
        self.tables.enrolments.0.get(&node)
    }

    pub fn enrolments(&self) -> impl Iterator<Item = &Arc<Enrolment>> {
        self.tables.enrolments.0.values()
    }
}
