//! The cluster's certificate authorities, and the nodes' enrolments.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    cluster::trust::{Authority, Enrolment, Trust},
    id::NodeId,
};

use crate::{Change, Snapshot, Table, Touched};

#[derive(Debug, Clone, Default)]
pub(crate) struct Certification {
    trust: Option<Arc<Trust>>,
    enrolments: OrdMap<NodeId, Arc<Enrolment>>,
}

impl Certification {
    pub(crate) fn write_trust(&mut self, row: Arc<Trust>, touched: &mut Touched) {
        self.trust = Some(row);
        touched.table(Table::Settings);
    }

    pub(crate) fn write_enrolment(&mut self, node: NodeId, row: Option<Arc<Enrolment>>) {
        super::set(&mut self.enrolments, node, row);
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Change> {
        let enrolments = self.enrolments.values().cloned().map(Change::PutEnrolment);
        self.trust.clone().map(Change::PutTrust).into_iter().chain(enrolments)
    }
}

impl Snapshot {
    /// `None` until the cluster has made its first CA.
    pub fn trust(&self) -> Option<&Arc<Trust>> {
        self.certification.trust.as_ref()
    }

    /// The CA that signs.
    pub fn authority(&self) -> Option<&Authority> {
        self.trust()?.authorities.last()
    }

    pub fn enrolment(&self, node: NodeId) -> Option<&Arc<Enrolment>> {
        self.certification.enrolments.get(&node)
    }

    pub fn enrolments(&self) -> impl Iterator<Item = &Arc<Enrolment>> {
        self.certification.enrolments.values()
    }
}
