//! The weight of a row: an estimate of the bytes of memory that it takes, with its places in the indexes. Each table
//! makes that of its rows from the parts here.
//!
//! Invariant: a weight follows from the row's content alone, so it is the same after a replay and on every server. What
//! rows share in memory counts for each, since they no longer share it once they have been read back.

use serde::Serialize;
use tarpan_model::{
    alloc::{AllocRecord, Allocation},
    job::{Service, TaskGroup},
    placement::PlacementMetrics,
    resources::{ReservedCore, ReservedPort},
    service::ServiceInstance,
    weight::of,
};

pub(crate) const ROW: usize = 256;
const ALLOC: usize = 768;
pub(crate) const EVAL: usize = 640;
const TASK: usize = 192;
const EVENT: usize = 96;
/// Its record, and its place in the catalogue.
const INSTANCE: usize = 384;
const CHECK: usize = 192;
/// A string in a list or a map, beside its text.
pub(crate) const TEXT: usize = 48;
/// The first node of a map.
const MAP: usize = 448;

/// The weight of a row that is kept in one map, from the shape of its content.
pub(crate) fn of_row(content: &impl Serialize) -> u64 {
    ROW as u64 + of(content)
}

/// Of an allocation that has not been joined to its job.
pub(crate) fn of_alloc_record(record: &AllocRecord) -> u64 {
    of_record(record, 0)
}

/// A node's report is never refused, so an allocation that may still get one counts with at least the weight of its
/// expected report. Its job's version is a row of its own.
pub fn of_alloc(alloc: &Allocation) -> u64 {
    let group = if alloc.status().is_terminal() { None } else { alloc.task_group() };
    of_record(alloc, group.map_or(0, expected_report))
}

/// The least weight of an allocation of the group until it ends.
pub fn of_new_alloc(group: &TaskGroup) -> u64 {
    (ALLOC + expected_report(group)) as u64
}

fn of_record(record: &AllocRecord, least_report: usize) -> u64 {
    let (observed, held) = (&record.observed, &record.reservation);
    let mut report = total(&observed.services, instance);
    report += total(&observed.tasks, |task| TASK + task.name.len() + total(&task.events, event));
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
        + total(&record.desired_description, |text| text.as_str().len());
    (ALLOC + own + report.max(least_report)) as u64
}

fn event(event: &tarpan_model::task_state::TaskEvent) -> usize {
    EVENT + event.message.len() + total(event.detail.as_deref(), |detail| size_of_val(detail) + detail.subject.len())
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

pub(crate) fn metrics(metrics: &PlacementMetrics) -> usize {
    let counts = [
        &metrics.nodes_available,
        &metrics.class_filtered,
        &metrics.constraint_filtered,
        &metrics.class_exhausted,
        &metrics.dimension_exhausted,
    ];
    size_of_val(metrics)
        + size_of_val(&*metrics.resources_exhausted)
        + texts(&metrics.quota_exhausted)
        + total(counts, |it| map(texts(it.keys())))
}

pub(crate) fn total<T>(items: impl IntoIterator<Item = T>, weight_of: impl Fn(T) -> usize) -> usize {
    items.into_iter().map(weight_of).sum()
}

fn texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    total(texts, |text| TEXT + text.len())
}

fn labels(labels: &tarpan_model::Labels) -> usize {
    map(texts(labels.keys()) + texts(labels.values()))
}

pub(crate) fn map(entries: usize) -> usize {
    if entries == 0 { 0 } else { MAP + entries }
}
