//! The allocations of a plan while it is being made.
//!
//! Invariant: the proposed usage reflects exactly the stops and placements that the draft holds.

use std::collections::BTreeMap;

use tarpan_model::{
    alloc::{Allocation, ClientStatus, DesiredStatus},
    id::AllocId,
    stop::DesiredDescription,
};
use tarpan_state::Revised;

use crate::{
    meter::{MOST_STEPS, Meter},
    place::ProposedUsage,
    reconcile::{Alloc, Edit},
};

/// How much one plan may do, so that neither the planner nor the log is held for long. Allocations count by their
/// [`weight`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    placements: usize,
    revisions: usize,
    /// From its first placement on.
    steps: u64,
}

impl Bounds {
    pub const USUAL: Self = Self { placements: 2000, revisions: 5000, steps: 250_000 };
    pub const ALL_AT_ONCE: Self = Self { placements: 10_000, revisions: 10_000, steps: MOST_STEPS };
    pub const SHOWN: Self = Self { placements: 100_000, revisions: 100_000, steps: MOST_STEPS };
}

/// One for a usual allocation, and one more for about each KiB that writing it takes.
fn weight(alloc: &Allocation) -> usize {
    let (held, lineage, observed) = (&alloc.reservation, alloc.lineage(), &alloc.observed);
    let reasons = alloc.metrics.iter().flat_map(|it| it.constraint_filtered.keys().chain(it.class_filtered.keys()));
    let bytes = held.ports.iter().map(|port| 64 + port.label.len()).sum::<usize>()
        + held.cores.iter().map(|core| 16 + core.task.len()).sum::<usize>()
        + reasons.map(String::len).sum::<usize>()
        + (lineage.reschedules.len() + lineage.preempted.len()) * 64
        + (observed.tasks.len() + observed.services.len()) * 128;
    1 + bytes / 1024
}

#[derive(Debug)]
pub(crate) struct Draft<'a> {
    pub proposed: ProposedUsage<'a>,
    /// Add to them with [`Self::place`].
    pub placements: Vec<Allocation>,
    pub revised: BTreeMap<AllocId, Revised<Allocation>>,
    bounds: Bounds,
    meter: &'a Meter<'a>,
    placed_weight: usize,
    revised_weight: usize,
    /// The step after which nothing more is placed. There is none until something has been, so a plan always makes
    /// progress.
    last_step: Option<u64>,
    /// Something was left for the next plan.
    pub unfinished: bool,
}

impl<'a> Draft<'a> {
    pub fn new(proposed: ProposedUsage<'a>, bounds: Bounds, meter: &'a Meter<'a>) -> Self {
        let (placements, revised, placed_weight, revised_weight, last_step, unfinished) = Default::default();
        Self { proposed, placements, revised, bounds, meter, placed_weight, revised_weight, last_step, unfinished }
    }

    /// Whether another placement must wait for the next plan. If so, that is noted.
    pub fn is_full(&mut self) -> bool {
        self.unfinished |= self.placed_weight >= self.bounds.placements
            || self.revised_weight >= self.bounds.revisions
            || self.last_step.is_some_and(|last| self.meter.steps() > last)
            || self.meter.is_aborted();
        self.unfinished
    }

    /// Whether a change to this allocation still fits in. If not, that is noted.
    pub fn has_room_for(&mut self, alloc: &Allocation) -> bool {
        let room = self.revised_weight < self.bounds.revisions || self.revised.contains_key(&alloc.id);
        self.unfinished |= !room;
        room
    }

    pub fn place(&mut self, alloc: Allocation) {
        // Each plan repeats the steps before its first placement, so it goes on for at least as many again.
        let before = self.meter.steps();
        let allowed = self.bounds.steps.max(before).min(MOST_STEPS.saturating_sub(before) / 2);
        self.last_step.get_or_insert(before + allowed);
        let weight = weight(&alloc);
        self.placed_weight += weight;
        self.meter.spend(30 * weight);
        self.placements.push(alloc);
    }

    /// The allocation as the plan will write it.
    pub fn revise(&mut self, alloc: Alloc<'a>) -> &mut Allocation {
        let revised = self.revised.entry(alloc.id).or_insert_with(|| {
            let weight = weight(alloc);
            self.revised_weight += weight;
            self.meter.spend(20 * weight);
            Revised::of(alloc)
        });
        &mut revised.after
    }

    pub fn edit(&mut self, alloc: Alloc<'a>, edit: Edit) {
        if matches!(edit, Edit::Stop(_)) {
            self.proposed.release(alloc);
        }
        let after = self.revise(alloc);
        match edit {
            Edit::Stop(reason) => after.stop(reason),
            Edit::Lose(since) => {
                after.observed.status = ClientStatus::Lost;
                after.lineage_mut().disconnected_at = Some(since);
            }
            Edit::Disconnect(since) => {
                after.observed.status = ClientStatus::Unknown;
                after.lineage_mut().disconnected_at = Some(since);
            }
            Edit::Reconnect => {
                let lineage = after.lineage_mut();
                (lineage.disconnected_at, lineage.next, lineage.followup_eval) = (None, None, None);
            }
        }
    }

    pub fn evict(&mut self, victim: Alloc<'a>, by: AllocId) {
        self.proposed.release(victim);
        let after = self.revise(victim);
        after.desired = DesiredStatus::Evict;
        after.desired_description = Some(DesiredDescription::preempted(by));
        after.lineage_mut().preempted_by = Some(by);
    }
}
