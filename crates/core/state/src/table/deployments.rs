//! Deployments by id, and the active ones by namespace.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use tarpan_model::{
    deployment::Deployment,
    id::{DeploymentId, Namespace},
};

use crate::{Snapshot, Table, Topic, Touched};

#[derive(Debug, Clone, Default)]
pub(crate) struct Deployments {
    rows: OrdMap<DeploymentId, Arc<Deployment>>,
    active: OrdSet<(Namespace, DeploymentId)>,
}

impl Snapshot {
    pub fn deployment(&self, id: DeploymentId) -> Option<&Arc<Deployment>> {
        self.deployments.rows.get(&id)
    }

    /// By id.
    pub fn deployments(&self) -> impl ExactSizeIterator<Item = &Arc<Deployment>> {
        self.deployments.rows.values()
    }

    pub fn deployments_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &Arc<Deployment>> + use<'_> {
        let spans = DeploymentId::with_prefix(prefix).into_iter();
        spans.flat_map(|span| self.deployments.rows.range(span)).map(|(_, row)| row)
    }

    pub fn active_deployments(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<Deployment>> + use<'_> {
        let span = (namespace.clone(), DeploymentId::MIN)..=(namespace.clone(), DeploymentId::MAX);
        self.deployments.active.range(span).filter_map(|(_, id)| self.deployment(*id))
    }

    pub(crate) fn write_deployment(&mut self, id: DeploymentId, row: Option<Arc<Deployment>>, touched: &mut Touched) {
        let old = super::set(&mut self.deployments.rows, id, row.clone());
        let Some(deployment) = row.as_ref().or(old.as_ref()) else { return };
        let namespace = &deployment.job_key.namespace;
        let active = row.as_ref().is_some_and(|row| row.is_active());
        super::set_member(&mut self.deployments.active, &(namespace.clone(), id), active);
        self.edit_job(&deployment.job_key, touched, |entry| {
            super::set(&mut entry.deployments, (deployment.create_index, id), row.clone());
        });
        touched.within(Table::Deployments, namespace);
        touched.row(Topic::Deployment(id));
    }
}
