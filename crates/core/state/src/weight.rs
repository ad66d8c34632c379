//! The weight of each kind of row: an estimate of the bytes of memory that it takes, with its places in the indexes.
//!
//! Invariant: a weight follows from the row's content alone, so it is the same after a replay and on every server. What
//! rows share in memory counts for each, since they no longer share it once they have been read back.

use tarpan_model::{
    alloc::{AllocRecord, Allocation},
    deployment::Deployment,
    eval::Evaluation,
    id::AllocId,
    job::{Service, TaskGroup},
    placement::PlacementMetrics,
    resources::{ReservedCore, ReservedPort},
    service::ServiceInstance,
    weight::of,
};

use crate::{AddonChange, Change};

const ROW: usize = 256;
/// The maps that a job's entry has for its versions, allocations, evaluations and deployments.
const JOB_ENTRY: usize = 3584;
const ALLOC: usize = 768;
const EVAL: usize = 640;
const TASK: usize = 192;
const EVENT: usize = 96;
/// Its record, and its place in the catalogue.
const INSTANCE: usize = 384;
const CHECK: usize = 192;
/// A string in a list or a map, beside its text.
const TEXT: usize = 48;
/// The first node of a map.
const MAP: usize = 448;

impl Change {
    /// The weight of the row that it writes; 0 if it deletes one.
    pub fn weight(&self) -> u64 {
        let row = |content: u64| ROW as u64 + content;
        match self {
            // These three are written most often, and are weighed without a look at each field.
            Self::PutAlloc(alloc) => of_alloc(alloc),
            Self::LoadAlloc(record) => of_record(record, 0),
            Self::PutEval(eval) => of_eval(eval),
            Self::PutDeployment(deployment) => of_deployment(deployment),
            Self::PutJob(record) => JOB_ENTRY as u64 + of(record),
            Self::PutJobVersion(it) => row(of(it)),
            // The same with a lock and without, so that a lock can be taken in an environment that is full.
            Self::PutVariable(it) => row((ROW + it.path.len() + it.items.data.len()) as u64),
            Self::Addon(_, AddonChange::Bundle(it)) => it.as_ref().map_or(0, |it| row(of(it))),
            Self::Addon(_, AddonChange::Config(it)) => it.as_ref().map_or(0, |it| row(of(it))),
            Self::Addon(_, AddonChange::Release(_, it)) => it.as_ref().map_or(0, |it| row(of(it))),
            Self::Addon(_, AddonChange::Kind(_, it)) => it.as_ref().map_or(0, |it| row(of(it))),
            Self::Addon(_, AddonChange::Resource(_, _, it)) => it.as_ref().map_or(0, |it| row(of(it))),
            Self::PutEnvironment(it) => row(of(it)),
            Self::PutPool(it) => row(of(it)),
            Self::PutSchedulerConfig(it) => row(of(it)),
            Self::PutKey(it) => row(of(it)),
            Self::PutNode(it) => row(of(it)),
            Self::PutAclPolicy(it) => row(of(it)),
            Self::PutAclRole(it) => row(of(it)),
            Self::PutAclToken(it) => row(of(it)),
            Self::PutCluster(it) => row(of(it)),
            Self::PutTrust(it) => row(of(it)),
            Self::PutEnrolment(it) => row(of(it)),
            Self::PutAclBootstrap(_) | Self::PutEpoch(_) => row(0),
            Self::DeleteEnvironment(_)
            | Self::DeletePool(_)
            | Self::DeleteNode(_)
            | Self::DeleteJob(_)
            | Self::DeleteJobVersion(..)
            | Self::DeleteEval(_)
            | Self::DeleteDeployment(_)
            | Self::DeleteAlloc(_)
            | Self::DeleteVariable(..)
            | Self::DeleteAclPolicy(_)
            | Self::DeleteAclRole(_)
            | Self::DeleteAclToken(_)
            | Self::DeleteEnrolment(_)
            | Self::DeleteEpoch(_) => 0,
        }
    }
}

/// A node's report is never refused, so an allocation that may still get one weighs at least what it is expected to
/// report. Its job's version is a row of its own.
pub fn of_alloc(alloc: &Allocation) -> u64 {
    let group = if alloc.status().is_terminal() { None } else { alloc.task_group() };
    of_record(alloc, group.map_or(0, expected_report))
}

/// The least that an allocation of a group weighs until it ends.
pub fn of_new_alloc(group: &TaskGroup) -> u64 {
    (ALLOC + expected_report(group)) as u64
}

fn of_record(record: &AllocRecord, least_report: usize) -> u64 {
    let (observed, held) = (&record.observed, &record.reservation);
    let mut report = total(&observed.services, instance);
    report += total(&observed.tasks, |task| {
        TASK + task.name.len() + total(&task.events, |event| EVENT + event.message.len())
    });
    report += total(&observed.restart, |restart| ROW + restart.failure.len());
    report += total(&observed.dependencies, |it| {
        MAP + total(&it.withdrawn, instance) + total(it.upstreams.values().flatten(), |name| TEXT + name.len())
    });
    let lineage = |lineage: &tarpan_model::alloc::Lineage| {
        size_of_val(lineage) + size_of_val(&lineage.reschedules[..]) + size_of_val(&lineage.preempted[..])
    };
    let own = total(&held.ports, |port| size_of::<ReservedPort>() + TEXT + port.label.len())
        + total(&held.cores, |core| size_of::<ReservedCore>() + core.task.len())
        + total(record.metrics.as_deref(), metrics)
        + total(record.lineage.as_deref(), lineage)
        + total(&record.desired_description, |text| text.len());
    (ALLOC + own + report.max(least_report)) as u64
}

fn expected_report(group: &TaskGroup) -> usize {
    let service = |service: &Service| {
        let tags = texts(&service.tags).max(texts(&service.canary_tags));
        let meta = labels(&service.meta).max(labels(&service.canary_meta));
        let checks = total(&service.checks, |check| CHECK + check.name.len());
        INSTANCE + service.name.len() + service.address.len() + tags + meta + checks
    };
    let tasks = total(&group.tasks, |task| TASK + 3 * EVENT + task.name.len() + total(&task.services, service));
    tasks + total(&group.services, service)
}

fn instance(instance: &ServiceInstance) -> usize {
    let ServiceInstance { id, name, address, tags, meta, checks, .. } = instance;
    let checks = total(checks, |check| CHECK + check.id.len() + check.name.len() + check.output.len());
    INSTANCE + id.len() + name.len() + address.len() + texts(tags) + labels(meta) + checks
}

fn metrics(metrics: &PlacementMetrics) -> usize {
    let counts = [
        &metrics.nodes_available,
        &metrics.class_filtered,
        &metrics.constraint_filtered,
        &metrics.class_exhausted,
        &metrics.dimension_exhausted,
    ];
    size_of_val(metrics) + texts(&metrics.quota_exhausted) + total(counts, |it| map(texts(it.keys())))
}

fn of_eval(eval: &Evaluation) -> u64 {
    let failed = map(total(&eval.failed, |(group, failure)| TEXT + group.len() + metrics(failure)));
    let queued = map(total(eval.queued.keys(), |group| TEXT + group.len()));
    let waiting = total(&eval.waiting_for, |job| TEXT + job.len());
    (EVAL + eval.job_key.id.len() + eval.description.len() + failed + queued + waiting) as u64
}

fn of_deployment(deployment: &Deployment) -> u64 {
    let groups = total(&deployment.groups, |(name, group)| {
        ROW + name.len() + group.placed_canaries.len() * size_of::<AllocId>()
    });
    (EVAL + deployment.job_key.id.len() + map(groups)) as u64
}

fn total<T>(items: impl IntoIterator<Item = T>, weigh: impl Fn(T) -> usize) -> usize {
    items.into_iter().map(weigh).sum()
}

fn texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    total(texts, |text| TEXT + text.len())
}

fn labels(labels: &tarpan_model::Labels) -> usize {
    map(texts(labels.keys()) + texts(labels.values()))
}

fn map(entries: usize) -> usize {
    if entries == 0 { 0 } else { MAP + entries }
}
