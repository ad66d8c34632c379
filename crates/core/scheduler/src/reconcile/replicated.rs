//! The seats of a service or batch group: one for each index below its count, and one beside them for each canary.
//!
//! Invariant: seats that never had an allocation are counted and not listed, so a count costs nothing by itself.

use std::{collections::BTreeSet, ops::Range};

use tarpan_model::{stop::StopReason, validate::MOST_EXTRA_CANARIES};

use super::{
    Alloc, Cause, Subject, Wanted, Work,
    seat::{Fate, Member, Seat},
};
use crate::{meter::Limit, needs::Needs};

impl<'a> Subject<'a> {
    pub(super) fn replicated(&self, needs: &Needs<'_>) -> Work<'a> {
        let mut work = Work::default();
        let (members, canaries) = self.members(&mut work);
        let [taken, canaries] = [members, canaries].map(|members| {
            let seats = members.chunk_by(same_index).map(|it| (it[0].alloc.index, self.settle(needs, it, &mut work)));
            seats.collect::<Vec<_>>()
        });
        let seats = || taken.iter().map(|(_, seat)| seat);
        let untaken = self.group.count as usize - taken.len();

        let holders: Vec<_> = seats().filter_map(Seat::holder).collect();
        let outdated = self.update_in_place(needs, &holders, &mut work);
        let desired_canaries = match self.rollout() {
            Some((_, rollout)) if rollout.needs_promotion() => rollout.desired_canaries,
            None if !outdated.is_empty() && !self.job.kind.is_batch() => self.canary_setting(&holders),
            _ => 0,
        };
        let held = desired_canaries > 0 || self.holds_back(seats().filter_map(Seat::occupant));
        let new = |indexes: Range<u32>| {
            let seats = indexes.end - indexes.start;
            (seats > 0 && !held).then(|| Wanted { seats, ..self.wanted(indexes.start, None, Cause::Vacancy) })
        };
        let mut next = 0;
        for (index, seat) in &taken {
            let wanted = self.fill(*index, *seat, held, &mut work);
            work.placements.extend(new(next..*index).into_iter().chain(wanted));
            next = index + 1;
        }
        work.placements.extend(new(next..self.group.count));
        if desired_canaries > 0 {
            self.place_canaries(desired_canaries, &canaries, &outdated, &mut work);
        } else {
            work.allowance = self.allowance(seats().filter_map(Seat::occupant), &outdated);
            let next = outdated.iter().take(work.allowance);
            work.updates = next.map(|old| self.wanted(old.index, Some(old), Cause::Update)).collect();
        }

        let is_due = |seat: &&Seat<'a>| match seat {
            Seat::Held(alloc) => !self.is_current(alloc),
            Seat::Vacant(_) => true,
            Seat::Kept(_) | Seat::Finished => false,
        };
        work.rollout = self.new_rollout(untaken + seats().filter(is_due).count(), desired_canaries);
        work.outdated |= !outdated.is_empty();
        work.unsettled =
            work.outdated || desired_canaries > 0 || untaken > 0 || seats().any(|seat| self.is_unsettled(seat));
        work
    }

    pub(super) fn is_unsettled(&self, seat: &Seat<'a>) -> bool {
        match seat {
            Seat::Held(alloc) | Seat::Kept(alloc) => self.in_rollout(alloc) && !alloc.is_healthy(),
            Seat::Vacant(_) => true,
            Seat::Finished => false,
        }
    }

    /// The members of the ordinary seats and of the canaries' seats, by index and then by age. Stops the rest.
    fn members(&self, work: &mut Work<'a>) -> (Vec<Member<'a>>, Vec<Member<'a>>) {
        let promoted = self.deployment.filter(|it| it.groups.get(&self.group.name).is_some_and(|group| group.promoted));
        let (mut members, mut canaries) = (Vec::with_capacity(self.allocs.len()), Vec::new());
        for alloc in self.allocs {
            let member = self.situation.observe(alloc, work);
            let on_trial = alloc.canary && promoted.is_none_or(|deployment| alloc.deployment_id != Some(deployment.id));
            match on_trial {
                _ if member.fate == Fate::Past => {}
                true if self.in_rollout(alloc) && !self.has_failed() => canaries.push(member),
                false if alloc.index < self.group.count => members.push(member),
                _ => self.situation.dismiss(member, StopReason::NotNeeded, work),
            }
        }
        for members in [&mut members, &mut canaries] {
            members.sort_by_cached_key(|member| (member.alloc.index, member.alloc.create_index));
        }
        (members, canaries)
    }

    /// A new canary takes the index of an outdated allocation, which it displaces when it is promoted.
    fn place_canaries(&self, desired: u32, seats: &[(u32, Seat<'a>)], outdated: &[Alloc<'a>], work: &mut Work<'a>) {
        let counts: u64 = self.job.task_groups.iter().map(|group| u64::from(group.count)).sum();
        if u64::from(desired) > counts + MOST_EXTRA_CANARIES {
            return self.situation.meter.refuse(Limit::Canaries(desired));
        }
        if !self.situation.meter.list(desired as usize) {
            return;
        }
        let mut taken: BTreeSet<u32> = seats.iter().map(|(index, _)| *index).collect();
        let free = outdated.iter().map(|alloc| alloc.index).chain(0..).filter(|index| taken.insert(*index));
        let new = free.take((desired as usize).saturating_sub(seats.len())).map(|index| (index, Seat::Vacant(None)));
        for (index, seat) in seats.iter().copied().chain(new) {
            let wanted = self.fill(index, seat, self.is_halted(), work);
            work.placements.extend(wanted.map(|wanted| Wanted { canary: true, ..wanted }));
        }
    }
}

fn same_index(a: &Member<'_>, b: &Member<'_>) -> bool {
    a.alloc.index == b.alloc.index
}
