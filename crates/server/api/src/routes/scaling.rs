//! The counts of a job's groups, and the policies that an autoscaler reads.

use tarpan_model::{
    id::{Namespace, ScalingPolicyId},
    job::{Job, Scaling, TaskGroup},
};
use tarpan_state::{Snapshot, command::ScaleJob};
use tarpan_wire::scaling::{GroupScale, ScaleRequest, ScaleStatus, ScalingPolicy};

use super::jobs;
use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
};

pub fn status(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (entry, version) = jobs::find(request, state)?;
    let job = &version.job;
    let mut status = ScaleStatus {
        job_id: job.id.clone(),
        namespace: job.namespace.clone(),
        job_create_index: job.create_index,
        job_modify_index: job.job_modify_index,
        job_stopped: job.stop,
        ..ScaleStatus::default()
    };
    for group in &job.task_groups {
        let events = entry.record().into_iter().flat_map(|record| &record.scaling_events);
        let events = events.filter(|event| event.group == group.name).map(Into::into).collect();
        status
            .task_groups
            .insert(group.name.clone(), GroupScale { desired: group.count, events, ..GroupScale::default() });
    }
    for alloc in entry.allocs().filter(|alloc| alloc.is_live()) {
        if let Some(group) = status.task_groups.get_mut(&alloc.group) {
            group.placed += 1;
            group.running += u32::from(alloc.status() == tarpan_model::alloc::ClientStatus::Running);
            group.healthy += u32::from(alloc.is_healthy());
            group.unhealthy += u32::from(alloc.is_unhealthy());
        }
    }
    Reply::json(&status)
}

/// Its message and meta are kept in the job's record, which is written often.
const MAX_REQUEST_BYTES: usize = 64 << 10;

pub async fn scale(request: Request) -> Result<Reply> {
    let ScaleRequest { count, target, message, error, meta, policy_override, enforce_index, job_modify_index } =
        request.body()?;
    request.name_agreeing_with(&target.job)?;
    if request.body.len() > MAX_REQUEST_BYTES {
        return Err(Error::invalid(format!("a scaling request may be at most {} KiB", MAX_REQUEST_BYTES >> 10)));
    }
    let (key, group) = (request.job_key(), target.group);
    let max_count = request.settings().admission.max_count;
    let enforce_index = (enforce_index || job_modify_index != 0).then_some(job_modify_index);
    let scale = ScaleJob { key, group, count, message, error, meta, policy_override, enforce_index, max_count };
    let (scaled, index) = request.submit_for_job(scale).await?;
    Reply::written(&jobs::outcome(&scaled, index), index)
}

/// A group that has a `scaling` block.
pub(super) struct Policy<'a> {
    pub id: ScalingPolicyId,
    job: &'a Job,
    group: &'a TaskGroup,
    scaling: &'a Scaling,
}

impl Policy<'_> {
    fn show(&self) -> Option<ScalingPolicy> {
        ScalingPolicy::of(self.job, self.group)
    }
}

impl ListRow for Policy<'_> {
    fn namespace(&self) -> Option<&Namespace> {
        Some(&self.job.namespace)
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Id(self.id.as_u128())
    }
}

fn policies_of(job: &Job) -> impl Iterator<Item = Policy<'_>> {
    job.task_groups.iter().filter_map(move |group| {
        let scaling = group.scaling.as_ref()?;
        Some(Policy { id: ScalingPolicy::id_of(job, group), job, group, scaling })
    })
}

pub(super) fn with_prefix<'a>(state: &'a Snapshot, scope: &NamespaceScope, prefix: &str) -> Vec<Policy<'a>> {
    let Some(ids) = ScalingPolicyId::with_prefix(prefix) else { return Vec::new() };
    let jobs = scope.namespaces(state).into_iter().flat_map(|namespace| state.jobs(namespace, ""));
    jobs.flat_map(|(job, _)| policies_of(job)).filter(|policy| ids.contains(&policy.id)).collect()
}

pub fn policies(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (scope, job, kind) = (NamespaceScope::of(request), request.params.text("job"), request.params.text("type"));
    let policies = with_prefix(state, &scope, request.prefix());
    let wanted = policies.iter().filter(|policy| {
        job.is_none_or(|job| policy.job.id == job) && kind.is_none_or(|kind| policy.scaling.kind.starts_with(kind))
    });
    Listing::new(request, &scope, wanted).show(&Policy::show)
}

pub fn policy(request: &Request, state: &Snapshot) -> Result<Reply> {
    let id: ScalingPolicyId = request.name().parse().map_err(|_| Error::not_found("policy"))?;
    let found = with_prefix(state, &NamespaceScope::all(request), &id.to_string());
    Reply::json(&found.first().ok_or_else(|| Error::not_found("policy"))?.show())
}
