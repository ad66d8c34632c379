//! Deployments by id, and the active ones by namespace.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use tarpan_model::{
    deployment::Deployment,
    id::{AllocId, DeploymentId, Namespace},
};

use super::{EnvironmentRows, Erasure, Events, RowOwner, TableSpec};
use crate::{
    Change, RowEvent, Snapshot, Table, Topic, Touched,
    weight::{EVAL, ROW, map, total},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Deployments {
    rows: OrdMap<DeploymentId, Arc<Deployment>>,
    active: OrdSet<(Namespace, DeploymentId)>,
}

impl TableSpec for Deployments {
    type Key = DeploymentId;
    type Row = Arc<Deployment>;

    const OWNER: RowOwner<Self> = RowOwner::Environment(EnvironmentRows {
        environment: |row| &row.job_key.namespace,
        get: |view, id| view.deployment(*id).cloned(),
        erasure: Erasure::WithJob(|job, most| {
            job.deployments().rev().map(|row| Change::DeleteDeployment(row.id)).take(most).collect()
        }),
        topics: &[Table::Deployments],
        written_by_failed_plans: false,
        shared_with_other_rows: false,
    });
    const EVENTS: Events<Self> = Events::Puts { put: |row| RowEvent::Deployment(row) };

    fn key(row: &Self::Row) -> Self::Key {
        row.id
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.deployments().cloned()
    }

    /// Counted by hand, since deployments are written too often for [`tarpan_model::weight::of`].
    fn weight(row: &Self::Row) -> u64 {
        let groups =
            total(&row.groups, |(name, group)| ROW + name.len() + group.placed_canaries.len() * size_of::<AllocId>());
        (EVAL + row.job_key.id.len() + map(groups)) as u64
    }

    fn write(view: &mut Snapshot, id: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let old = super::set(&mut view.tables.deployments.rows, id, row.clone());
        let Some(deployment) = row.as_ref().or(old.as_ref()) else { return };
        let namespace = &deployment.job_key.namespace;
        let active = row.as_ref().is_some_and(|row| row.is_active());
        super::set_member(&mut view.tables.deployments.active, &(namespace.clone(), id), active);
        view.edit_job(&deployment.job_key, touched, |entry| {
            super::set(&mut entry.deployments, (deployment.create_index, id), row.clone());
        });
        touched.within(Table::Deployments, namespace);
        touched.row(Topic::Deployment(id));
    }
}

impl Snapshot {
    pub fn deployment(&self, id: DeploymentId) -> Option<&Arc<Deployment>> {
        self.tables.deployments.rows.get(&id)
    }

    /// By id.
    pub fn deployments(&self) -> impl ExactSizeIterator<Item = &Arc<Deployment>> {
        self.tables.deployments.rows.values()
    }

    pub fn deployments_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &Arc<Deployment>> + use<'_> {
        let spans = DeploymentId::with_prefix(prefix).into_iter();
        spans.flat_map(|span| self.tables.deployments.rows.range(span)).map(|(_, row)| row)
    }

    pub fn active_deployments(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<Deployment>> + use<'_> {
        let span = (namespace.clone(), DeploymentId::MIN)..=(namespace.clone(), DeploymentId::MAX);
        self.tables.deployments.active.range(span).filter_map(|(_, id)| self.deployment(*id))
    }
}
