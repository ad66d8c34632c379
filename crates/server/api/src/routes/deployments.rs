//! The routes of deployments.

use std::sync::Arc;

use tarpan_model::{
    Index,
    deployment::Deployment,
    id::{DeploymentId, Namespace},
};
use tarpan_state::{
    JobEntry, Snapshot,
    command::{DeploymentUpdated, FailDeployment, PauseDeployment, PromoteDeployment, SetAllocHealth},
};
use tarpan_wire::deployment::{self as wire, DeploymentWritten, HealthRequest, PauseRequest, PromoteRequest};

use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
};

impl ListRow for Arc<Deployment> {
    fn namespace(&self) -> Option<&Namespace> {
        Some(&self.job_key.namespace)
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Created(self.create_index, self.id.as_u128())
    }
}

fn show(deployment: &Arc<Deployment>) -> wire::Deployment {
    (&**deployment).into()
}

/// False for a deployment of a purged job that had the same name.
fn belongs(entry: &JobEntry, deployment: &Deployment) -> bool {
    entry.job().is_none_or(|job| job.create_index == deployment.job_create_index)
}

pub(super) fn latest(entry: &JobEntry) -> Option<&Arc<Deployment>> {
    entry.latest_deployment().filter(|deployment| belongs(entry, deployment))
}

fn page(listing: Listing<'_, Arc<Deployment>>, state: &Snapshot) -> Result<Reply> {
    listing.show_many(state, |row| row.id, |state, id| state.deployment(*id), show)
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    page(Listing::new(request, &NamespaceScope::of(request), state.deployments_with_prefix(request.prefix())), state)
}

pub fn of_job(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (entry, all) = (state.job_entry(&request.job_key()), request.params.flag("all")?);
    let rows = entry.into_iter().flat_map(|entry| entry.deployments().filter(move |it| all || belongs(entry, it)));
    page(Listing::new(request, &NamespaceScope::of(request), rows), state)
}

pub fn latest_of_job(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&state.job_entry(&request.job_key()).and_then(latest).map(show))
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&show(state.deployment(request.id()?).ok_or_else(|| Error::not_found("deployment"))?))
}

/// A body may leave the id out, but must not name another than the path does.
fn target(request: &Request, in_body: Option<DeploymentId>) -> Result<DeploymentId> {
    let id = request.id()?;
    match in_body {
        Some(other) if other != id => Err(Error::invalid(format!("DeploymentID {other} does not match the path"))),
        _ => Ok(id),
    }
}

fn outcome((updated, index): (DeploymentUpdated, Index)) -> Result<Reply> {
    let written = DeploymentWritten {
        eval_id: updated.eval,
        eval_create_index: if updated.eval.is_some() { index } else { 0 },
        deployment_modify_index: index,
        reverted_job_version: updated.reverted_to,
        index,
    };
    Reply::written(&written, index)
}

pub async fn promote(request: Request) -> Result<Reply> {
    let PromoteRequest { deployment_id, all, groups } = request.body()?;
    let promote = PromoteDeployment { id: target(&request, deployment_id)?, groups: (!all).then_some(groups) };
    outcome(request.submit(promote).await?)
}

pub async fn pause(request: Request) -> Result<Reply> {
    let PauseRequest { deployment_id, pause } = request.body()?;
    outcome(request.submit(PauseDeployment { id: target(&request, deployment_id)?, pause }).await?)
}

/// Only a deployment that waits for other regions is blocked, so as in Nomad with one region there is nothing to do.
pub async fn unblock(request: Request) -> Result<Reply> {
    let state = request.snapshot()?;
    if !state.deployment(request.id()?).ok_or_else(|| Error::not_found("deployment"))?.is_active() {
        return Err(Error::invalid("can't unblock terminal deployment"));
    }
    Reply::written(&DeploymentWritten::default(), state.index())
}

pub async fn fail(request: Request) -> Result<Reply> {
    outcome(request.submit(FailDeployment::by_hand(request.id()?)).await?)
}

pub async fn set_health(request: Request) -> Result<Reply> {
    let body: HealthRequest = request.body()?;
    let (healthy, unhealthy) = (body.healthy_allocation_ids, body.unhealthy_allocation_ids);
    outcome(request.submit(SetAllocHealth { id: target(&request, body.deployment_id)?, healthy, unhealthy }).await?)
}
