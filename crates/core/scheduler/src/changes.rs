//! What a plan would do, counted for people.

use std::{collections::BTreeMap, sync::Arc};

use tarpan_model::{
    alloc::Allocation,
    eval::Evaluation,
    id::{GroupName, JobId},
    placement::{GroupChanges, PlacementMetrics},
    stop::StopReason,
};

use crate::{
    place::PlacementResult,
    reconcile::{Alloc, Cause, Edit, GroupWork, PlacementRequest},
};

/// What the scheduler would do with a job as it is registered, were it to look at it now.
#[derive(Debug, Clone, Default)]
pub struct DryRun {
    pub groups: BTreeMap<GroupName, GroupChanges>,
    pub failed: BTreeMap<GroupName, PlacementMetrics>,
    /// The jobs of `depends_on` that hold the first placement back.
    pub waiting_for: Vec<JobId>,
    /// The allocations of other jobs that would be evicted.
    pub preempted: Vec<Arc<Allocation>>,
    /// The blocked evaluation and the timers that would be created.
    pub evals: Vec<Evaluation>,
    /// The job is so large that only its first placements were tried. All are counted.
    pub is_partial: bool,
}

pub(crate) fn count_changes(allocs: &[Alloc<'_>], work: &GroupWork<'_>, placed: &PlacementResult) -> GroupChanges {
    let stopped: BTreeMap<_, _> = (work.edits.iter().filter(|(alloc, _)| alloc.is_live()))
        .filter_map(|(alloc, edit)| if let Edit::Stop(reason) = edit { Some((alloc.id, *reason)) } else { None })
        .collect();
    let updates = || work.updates.iter().take(placed.updates_tried);
    let count = |test: fn(&&PlacementRequest<'_>) -> bool| {
        PlacementRequest::count(work.placements.iter().chain(updates()).filter(test))
    };
    let migrating = stopped.values().filter(|reason| **reason == StopReason::Migrating).count() as u32;
    let migrate = count(|wanted| wanted.cause == Cause::Migration && !wanted.canary);
    let live = allocs.iter().filter(|alloc| alloc.is_live()).count();
    let edited = |test: fn(&Edit) -> bool| work.edits.iter().filter(|(_, edit)| test(edit)).count() as u32;
    GroupChanges {
        disconnect: edited(|edit| matches!(edit, Edit::Disconnect(_))),
        reconnect: edited(|edit| matches!(edit, Edit::Reconnect)),
        reschedule_now: count(|wanted| wanted.cause == Cause::Failure),
        reschedule_later: work.delayed_reschedules(),
        place: count(|wanted| matches!(wanted.cause, Cause::Vacancy | Cause::Failure) && !wanted.canary),
        stop: stopped.len() as u32 - migrating.min(migrate),
        ignore: live.saturating_sub(stopped.len() + work.in_place.len() + updates().count()) as u32,
        in_place: work.in_place.len() as u32,
        destructive: count(|wanted| wanted.cause == Cause::Update && !wanted.canary),
        canary: count(|wanted| wanted.canary),
        migrate,
        preemptions: placed.evictions,
    }
}
