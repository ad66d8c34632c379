//! The slots of a service or batch group: one for each index below its count, and one beside them for each canary.
//!
//! Invariant: slots that never had an allocation are counted and not listed, so a count costs nothing by itself.

use std::{collections::BTreeSet, ops::Range};

use tarpan_model::{stop::StopReason, validate::MOST_EXTRA_CANARIES};

use super::{
    Alloc, Cause, GroupReconciler, GroupWork, PlacementRequest,
    slot::{AllocCondition, Slot, SlotAlloc},
};
use crate::{meter::Limit, requirements::Requirements};

impl<'a> GroupReconciler<'a> {
    pub(super) fn replicated(&self, requirements: &Requirements<'_>) -> GroupWork<'a> {
        let mut work = GroupWork::default();
        let (members, canaries) = self.members(&mut work);
        let [taken, canaries] = [members, canaries].map(|members| {
            let slots = members
                .chunk_by(same_index)
                .map(|it| (it[0].alloc.index, self.resolve_slot(requirements, it, &mut work)));
            slots.collect::<Vec<_>>()
        });
        let slots = || taken.iter().map(|(_, slot)| slot);
        let untaken = self.group.count as usize - taken.len();

        let holders: Vec<_> = slots().filter_map(Slot::holder).collect();
        let outdated = self.update_in_place(requirements, &holders, &mut work);
        let desired_canaries = match self.rollout() {
            Some((_, rollout)) if rollout.needs_promotion() => rollout.desired_canaries,
            None if !outdated.is_empty() && !self.job.kind.is_batch() => self.canary_setting(&holders),
            _ => 0,
        };
        let held = desired_canaries > 0 || self.holds_back(slots().filter_map(Slot::occupant));
        let new = |indexes: Range<u32>| {
            let slots = indexes.end - indexes.start;
            (slots > 0 && !held).then(|| PlacementRequest { slots, ..self.wanted(indexes.start, None, Cause::Vacancy) })
        };
        let mut next = 0;
        for (index, slot) in &taken {
            let wanted = self.fill(*index, *slot, held, &mut work);
            work.placements.extend(new(next..*index).into_iter().chain(wanted));
            next = index + 1;
        }
        work.placements.extend(new(next..self.group.count));
        if desired_canaries > 0 {
            self.place_canaries(desired_canaries, &canaries, &outdated, &mut work);
        } else {
            work.allowance = self.allowance(slots().filter_map(Slot::occupant), &outdated);
            let next = outdated.iter().take(work.allowance);
            work.updates = next.map(|old| self.wanted(old.index, Some(old), Cause::Update)).collect();
        }

        let is_due = |slot: &&Slot<'a>| match slot {
            Slot::Held(alloc) => !self.is_current(alloc),
            Slot::Vacant(_) => true,
            Slot::Kept(_) | Slot::Finished => false,
        };
        work.rollout = self.new_rollout(untaken + slots().filter(is_due).count(), desired_canaries);
        work.outdated |= !outdated.is_empty();
        work.unsettled =
            work.outdated || desired_canaries > 0 || untaken > 0 || slots().any(|slot| self.is_unsettled(slot));
        work
    }

    pub(super) fn is_unsettled(&self, slot: &Slot<'a>) -> bool {
        match slot {
            Slot::Held(alloc) | Slot::Kept(alloc) => self.in_rollout(alloc) && !alloc.is_healthy(),
            Slot::Vacant(_) => true,
            Slot::Finished => false,
        }
    }

    /// The members of the ordinary slots and of the canaries' slots, by index and then by age. Stops the rest.
    fn members(&self, work: &mut GroupWork<'a>) -> (Vec<SlotAlloc<'a>>, Vec<SlotAlloc<'a>>) {
        let promoted = self.deployment.filter(|it| it.groups.get(&self.group.name).is_some_and(|group| group.promoted));
        let (mut members, mut canaries) = (Vec::with_capacity(self.allocs.len()), Vec::new());
        for alloc in self.allocs {
            let member = self.context.observe(alloc, work);
            let is_unproven =
                alloc.canary && promoted.is_none_or(|deployment| alloc.deployment_id != Some(deployment.id));
            match is_unproven {
                _ if member.state == AllocCondition::Irrelevant => {}
                true if self.in_rollout(alloc) && !self.has_failed() => canaries.push(member),
                false if alloc.index < self.group.count => members.push(member),
                _ => self.context.stop_for_good(member, StopReason::NotNeeded, work),
            }
        }
        for members in [&mut members, &mut canaries] {
            members.sort_by_cached_key(|member| (member.alloc.index, member.alloc.create_index));
        }
        (members, canaries)
    }

    /// A new canary takes the index of an outdated allocation, which it displaces when it is promoted.
    fn place_canaries(
        &self,
        desired: u32,
        slots: &[(u32, Slot<'a>)],
        outdated: &[Alloc<'a>],
        work: &mut GroupWork<'a>,
    ) {
        let counts: u64 = self.job.task_groups.iter().map(|group| u64::from(group.count)).sum();
        if u64::from(desired) > counts + MOST_EXTRA_CANARIES {
            return self.context.meter.refuse(Limit::Canaries(desired));
        }
        if !self.context.meter.list(desired as usize) {
            return;
        }
        let mut taken: BTreeSet<u32> = slots.iter().map(|(index, _)| *index).collect();
        let free = outdated.iter().map(|alloc| alloc.index).chain(0..).filter(|index| taken.insert(*index));
        let new = free.take((desired as usize).saturating_sub(slots.len())).map(|index| (index, Slot::Vacant(None)));
        for (index, slot) in slots.iter().copied().chain(new) {
            let wanted = self.fill(index, slot, self.is_halted(), work);
            work.placements.extend(wanted.map(|wanted| PlacementRequest { canary: true, ..wanted }));
        }
    }
}

fn same_index(a: &SlotAlloc<'_>, b: &SlotAlloc<'_>) -> bool {
    a.alloc.index == b.alloc.index
}
