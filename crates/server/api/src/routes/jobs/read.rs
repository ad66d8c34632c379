//! Shows jobs as they are now.

use std::{collections::BTreeSet, sync::Arc};

use tarpan_acl::NodePoolCap;
use tarpan_filter::Filter;
use tarpan_model::{
    id::{JobKey, Namespace, PoolName},
    job::Job,
    job_record::{JobStatus, JobVersion},
    time::Timestamp,
};
use tarpan_state::{AllocStatusCounts, JobEntry, Snapshot};
use tarpan_wire::job::{
    AllocOverview, ChildrenSummary, DeploymentOverview, GroupSummary, JobAction, JobOverview, JobStub, JobSummary,
    OverviewRequest,
};

use super::{find, show};
use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
    routes::deployments,
    row_lookup::RowLookup,
    streamed_array::StreamedArray,
    why::{JobFacts, explain},
};

impl ListRow for Arc<JobVersion> {
    fn namespace(&self) -> Option<&Namespace> {
        Some(&self.job.namespace)
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Within(&self.job.namespace, &self.job.id)
    }
}

/// `filter` sees the whole job, whatever the list shows of it.
fn listing<S: serde::Serialize + 'static>(
    request: &Request,
    state: &Snapshot,
    wanted: &dyn Fn(&Job) -> bool,
    item: impl Fn(&Snapshot, &JobEntry, &JobVersion) -> S + Send + Sync + 'static,
) -> Result<Reply> {
    let scope = NamespaceScope::of(request);
    let jobs = scope.namespaces(state).into_iter().flat_map(|namespace| state.jobs(namespace, request.prefix()));
    let rows = jobs.filter(|(job, _)| wanted(job)).filter_map(|(_, entry)| entry.current());
    let lookup = RowLookup::<Arc<JobVersion>, JobKey, _> {
        key: |row| row.job.key(),
        find: |state, key| state.job_entry(key)?.current(),
        record: |state: &Snapshot, row: &Arc<JobVersion>, _: &Filter| {
            serde_json::to_value(state.job_entry(&row.job.key()).map(|entry| show(entry, row)))
        },
        optional: tarpan_wire::field_names::<Job>(),
    };
    let item = move |state: &Snapshot, row: &Arc<JobVersion>| Some(item(state, state.job_entry(&row.job.key())?, row));
    Listing::new(request, &scope, rows).show_streamed(state, lookup, item)
}

fn stubs(request: &Request, state: &Snapshot, wanted: &dyn Fn(&Job) -> bool) -> Result<Reply> {
    let with_meta = request.params.flag("meta")?;
    listing(request, state, wanted, move |state, entry, version| JobStub {
        meta: with_meta.then(|| version.job.meta.clone()),
        ..JobStub::new(&show(entry, version), summarize(state, entry, &version.job))
    })
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    stubs(request, state, &|_| true)
}

pub fn of_pool(request: &Request, state: &Snapshot) -> Result<Reply> {
    request.require_pool(NodePoolCap::Read, request.name())?;
    stubs(request, state, &|job| job.node_pool == request.name() || request.name() == PoolName::ALL)
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (entry, version) = find(request, state)?;
    Reply::json(&show(entry, version))
}

pub fn actions(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&JobAction::all_of(&find(request, state)?.1.job))
}

pub fn summary(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (entry, version) = find(request, state)?;
    Reply::json(&summarize(state, entry, &version.job))
}

pub fn summarize(state: &Snapshot, entry: &JobEntry, job: &Job) -> JobSummary {
    let groups = job.task_groups.iter().map(|group| &group.name).chain(entry.status_counts().map(|(name, _)| name));
    let summary = groups.map(|name| {
        let AllocStatusCounts { starting, running, complete, failed, lost, unknown } = entry.status_counts_of(name);
        let queued = entry.record().and_then(|record| record.queued.get(name)).copied().unwrap_or(0);
        (name.clone(), GroupSummary { queued, starting, running, failed, complete, lost, unknown })
    });
    let mut children = ChildrenSummary::default();
    for status in child_statuses(state, job).into_iter().flatten() {
        match status {
            JobStatus::Pending => children.pending += 1,
            JobStatus::Running => children.running += 1,
            JobStatus::Dead => children.dead += 1,
        }
    }
    JobSummary {
        job_id: job.id.clone(),
        namespace: job.namespace.clone(),
        summary: summary.collect(),
        children,
        create_index: job.create_index,
        modify_index: entry.touched(),
    }
}

fn child_statuses(state: &Snapshot, job: &Job) -> Option<Vec<JobStatus>> {
    job.is_parent().then(|| state.children(&job.key()).map(|(_, entry)| entry.status()).collect())
}

pub fn overviews(request: &Request, state: &Snapshot) -> Result<Reply> {
    let with_children = request.params.flag("include_children")?;
    let wanted = |job: &Job| with_children || job.parent_id.is_empty();
    listing(request, state, &wanted, |state, entry, version| overview(state, entry, &version.job))
}

/// Of the jobs that the body names, those that exist and that the caller may read.
pub fn named_overviews(request: &Request, state: &Snapshot) -> Result<Reply> {
    let OverviewRequest { jobs } = request.body()?;
    if jobs.is_empty() {
        return Err(Error::invalid("no jobs in request"));
    }
    let scope = NamespaceScope::all(request);
    let keys = jobs.into_iter().map(|job| JobKey::new(job.namespace.unwrap_or_else(|| request.namespace()), job.id));
    let keys: BTreeSet<_> = keys.filter(|key| scope.contains(&key.namespace)).collect();
    Reply::streamed(StreamedArray::of(request.store()?, state, Vec::from_iter(keys), |state, key| {
        let entry = state.job_entry(key)?;
        Some(overview(state, entry, entry.job()?))
    }))
}

fn overview(state: &Snapshot, entry: &JobEntry, job: &Job) -> JobOverview {
    let allocs = entry.allocs().filter(|alloc| alloc.job.create_index == job.create_index).map(|alloc| AllocOverview {
        id: alloc.id,
        group: alloc.group.clone(),
        client_status: alloc.status(),
        node_id: alloc.node_id,
        deployment_status: (&**alloc).into(),
        job_version: alloc.job.version,
        followup_eval_id: alloc.lineage().followup_eval,
    });
    JobOverview {
        id: job.id.clone(),
        namespace: job.namespace.clone(),
        name: job.name.clone(),
        kind: job.kind,
        node_pool: job.node_pool.clone(),
        datacenters: job.datacenters.clone(),
        priority: job.priority,
        version: job.version,
        submit_time: job.submit_time,
        modify_index: entry.touched(),
        allocs: allocs.collect(),
        group_count_sum: job.task_groups.iter().map(|group| u64::from(group.count)).sum(),
        child_statuses: child_statuses(state, job),
        parent_id: job.parent_id.clone(),
        latest_deployment: deployments::latest(entry).map(|deployment| DeploymentOverview {
            id: deployment.id,
            is_active: deployment.is_active(),
            job_version: deployment.job_version,
            status: deployment.status(),
            status_description: deployment.description(),
            all_auto_promote: deployment.groups.values().all(|group| group.auto_promote),
            requires_promotion: deployment.needs_promotion(),
        }),
        stop: job.stop,
        status: entry.status(),
        is_pack: job.meta.contains_key("pack.name"),
    }
}

pub fn why(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (entry, version) = find(request, state)?;
    Reply::json(&explanation(state, entry, version))
}

pub fn explanation(state: &Snapshot, entry: &JobEntry, version: &JobVersion) -> tarpan_wire::why::Why {
    let (job, now) = (&version.job, Timestamp::now());
    let allocs: Vec<_> = entry.allocs().filter(|alloc| alloc.job.create_index == job.create_index).cloned().collect();
    let dependencies = job.depends_on.iter().filter_map(|dependency| {
        let entry = state.job_entry(&JobKey::new(job.namespace.clone(), dependency.job.clone()))?;
        Some((entry.job()?.id.clone(), entry.status()))
    });
    let reverted = entry.deployments().rfind(|it| version.auto_reverted && it.job_version < job.version);
    let suspect = state.quarantined_launch(job).unwrap_or(job);
    let mut evals: Vec<_> = entry.evals().filter(|eval| eval.create_index >= job.create_index).cloned().collect();
    evals.sort_by_key(|eval| eval.id);
    explain(&JobFacts {
        job: job.clone(),
        status: entry.status(),
        evals,
        deployment: deployments::latest(entry).cloned(),
        reverted: reverted.cloned(),
        nodes: allocs.iter().filter_map(|alloc| Some((alloc.node_id, state.node(alloc.node_id)?.clone()))).collect(),
        allocs,
        dependencies: dependencies.collect(),
        restart_halts: entry.record().map(|record| record.restart_halts.clone()).unwrap_or_default(),
        next_launch: super::plan::next_launch(job, now),
        launch_refusal: entry.record().and_then(|record| record.launch_refusal.clone()),
        unsettled: crate::routes::recovery::unsettled(entry),
        quarantine: state.quarantine_of(&suspect.key()).map(|it| (suspect.id.clone(), it.clone())),
        is_full: state.state_size(&job.namespace).is_full(),
        awaits_inventories: state.awaits_inventories(),
        scheduler_paused: state.scheduler_config().paused,
        now,
    })
}
