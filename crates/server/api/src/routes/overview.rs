//! The routes that sum up a whole cluster.
//!
//! Invariant: with `?since=`, only records that changed are computed and sent, so following a large cluster is cheap.

use std::collections::{BTreeMap, BTreeSet};

use tarpan_model::{
    Index,
    alloc::{ClientStatus, DesiredStatus},
    id::{JobKey, NodeId},
    job::Job,
    resources::Amount,
};
use tarpan_state::{JobEntry, Snapshot};
use tarpan_wire::{
    overview::{ChangedSince, NodeUsage, OverviewJob, OverviewNode, OverviewService},
    why::Finding,
};

use super::jobs;
use crate::{error::Result, listing::NamespaceScope, reply::Reply, request::Request, size_limit};

/// A test of whether a record with a given modify index changed after `?since=`.
fn has_changed(request: &Request) -> Result<impl Fn(Index) -> bool> {
    let since: Option<Index> = request.params.parsed("since")?;
    Ok(move |touched| since.is_none_or(|since| touched > since))
}

pub fn nodes(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (has_changed, mut changed) = (has_changed(request)?, ChangedSince::default());
    for node in state.nodes_with_prefix(request.prefix()) {
        changed.count += 1;
        let Some(entry) = state.node_entry(node.id()).filter(|entry| has_changed(entry.touched())) else { continue };
        changed.items.push(OverviewNode {
            id: node.id(),
            name: node.info.name.clone(),
            datacenter: node.info.datacenter.clone(),
            node_pool: node.info.pool.clone(),
            status: node.status,
            drain: node.drain.is_some(),
            eligible: node.eligible,
            capacity: node.info.capacity().into(),
            allocated: entry.usage().amount.into(),
            allocs: entry.usage().allocs,
        });
    }
    Reply::json(&changed)
}

/// Jobs that another one launched are listed only under `?parent=`.
pub fn jobs(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (has_changed, with_placements) = (has_changed(request)?, request.params.flag("placements")?);
    let mut changed = ChangedSince::default();
    for namespace in NamespaceScope::of(request).namespaces(state) {
        let listed: Vec<_> = match request.params.text("parent") {
            Some(parent) => state.children(&JobKey::new(namespace.clone(), parent)).collect(),
            None => state.jobs(namespace, request.prefix()).filter(|(job, _)| job.parent_id.is_empty()).collect(),
        };
        changed.count += listed.len();
        for (spec, entry) in listed {
            request.ensure_wanted()?;
            let launch = latest_launch(state, spec);
            if has_changed(entry.touched()) || launch.is_some_and(|launch| has_changed(launch.touched())) {
                let finding = finding(state, entry).or_else(|| finding(state, launch?));
                changed.items.push(OverviewJob { finding, ..job(spec, entry, with_placements) });
            }
        }
    }
    Reply::json(&changed)
}

/// The latest run of a periodic job, unless someone has stopped that run.
fn latest_launch<'a>(state: &'a Snapshot, job: &Job) -> Option<&'a JobEntry> {
    job.periodic.as_ref()?;
    let (launch, entry) = state.children(&job.key()).max_by_key(|(launch, _)| launch.create_index)?;
    (!launch.stop).then_some(entry)
}

fn finding(state: &Snapshot, entry: &JobEntry) -> Option<Finding> {
    jobs::explanation(state, entry, entry.current()?).findings.into_iter().next()
}

fn job(job: &Job, entry: &JobEntry, with_placements: bool) -> OverviewJob {
    let mut overview = OverviewJob {
        id: job.id.clone(),
        namespace: job.namespace.clone(),
        kind: job.kind,
        periodic: job.periodic.is_some(),
        parameterized: job.is_parameterized(),
        status: entry.status(),
        stop: job.stop,
        version: job.version,
        submit_time: job.submit_time,
        desired: (!job.kind.is_per_node()).then(|| job.task_groups.iter().map(|group| u64::from(group.count)).sum()),
        ..OverviewJob::default()
    };
    let (mut total, mut by_node) = (Amount::default(), BTreeMap::<NodeId, (u32, Amount)>::new());
    for alloc in entry.allocs().filter(|alloc| alloc.job.create_index == job.create_index) {
        if alloc.desired == DesiredStatus::Run && alloc.lineage().next.is_none() {
            overview.starting += u32::from(alloc.status() == ClientStatus::Pending);
            overview.running += u32::from(alloc.status() == ClientStatus::Running);
            overview.complete += u32::from(alloc.status() == ClientStatus::Complete);
        }
        if alloc.is_live() {
            total = total + alloc.reservation.amount;
            if with_placements {
                let (allocs, amount) = by_node.entry(alloc.node_id).or_default();
                (*allocs, *amount) = (*allocs + 1, *amount + alloc.reservation.amount);
            }
        }
    }
    let placements =
        by_node.into_iter().map(|(node_id, (allocs, amount))| NodeUsage { node_id, allocs, allocated: amount.into() });
    OverviewJob { allocated: total.into(), placements: with_placements.then(|| placements.collect()), ..overview }
}

pub fn services(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (mut listed, mut bytes) = (Vec::new(), 0);
    for namespace in NamespaceScope::of(request).namespaces(state) {
        for name in state.service_names(namespace).filter(|name| name.starts_with(request.prefix())) {
            request.ensure_wanted()?;
            let Some(tags) = state.service_tags(namespace, name, false) else { continue };
            bytes += tags.iter().map(|tag| tag.len()).sum::<usize>();
            size_limit::check_size(bytes)?;
            let (mut instances, mut healthy, mut jobs) = (0, 0, BTreeSet::new());
            for entry in state.instances(namespace, name) {
                instances += 1;
                healthy += u32::from(entry.healthy);
                jobs.insert(entry.job.id.clone());
            }
            let (name, namespace, jobs) = (name.clone(), namespace.clone(), jobs.into_iter().collect());
            listed.push(OverviewService { name, namespace, instances, healthy, jobs, tags });
        }
    }
    Reply::json(&listed)
}
