//! Finds the best node for one allocation of a group after another.
//!
//! Classes that the group's affinities and spreads cannot tell apart form a zone. Each zone keeps a heap of candidates:
//! from each class the next node with room, plus every node that the plan has touched or the group is on. The zones are
//! in a heap too, so a pick costs a few heap steps and one step in a class's tree, however many nodes there are.
//!
//! Invariant: an entry in either heap may overrate its node or zone but never underrates it, so the top is the best as
//! soon as it proves to be up to date. Ties go by node id.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet},
};

use tarpan_model::{
    id::NodeId, placement::PlacementMetrics, resources::Amount, resources::Reservation, scheduling::Algorithm,
};

use super::{Ledger, demand::Demand, evict, metrics, score::Score};
use crate::{
    crowd::{CounterId, Crowd, Kin},
    fleet::{ClassId, Partition, Slot},
    needs::Needs,
    reconcile::Alloc,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    score: Score,
    id: Reverse<NodeId>,
    slot: Slot,
    /// It represents the rest of its class too.
    leads_class: bool,
}

/// Room comes first, then what the job prefers, then packing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    fits: bool,
    preference: i64,
    best: Offer,
}

#[derive(Debug, Default)]
struct Zone {
    affinity: i64,
    counters: Vec<CounterId>,
    offers: BinaryHeap<Offer>,
    /// Its one valid entry in the ranking.
    rank: Option<Rank>,
}

/// A class that is feasible for the group.
#[derive(Debug, Clone, Copy)]
struct Suited {
    zone: usize,
    wanted: Amount,
}

/// A place on a node, for which the victims must go.
#[derive(Debug)]
pub(crate) struct Claim<'a> {
    pub slot: Slot,
    pub reservation: Reservation,
    pub victims: Vec<Alloc<'a>>,
}

/// The cluster's settings, as they apply to one job.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub algorithm: Algorithm,
    pub preempts: bool,
}

#[derive(Debug)]
pub(crate) struct Picker<'p> {
    needs: &'p Needs<'p>,
    demand: Demand<'p>,
    crowd: Crowd<'p>,
    policy: Policy,
    partition: &'p Partition,
    suited: HashMap<ClassId, Suited>,
    zones: Vec<Zone>,
    zones_by_counter: HashMap<CounterId, Vec<usize>>,
    ranking: BinaryHeap<(Rank, usize)>,
    /// Nodes that are candidates by themselves, since their position in their class's tree does not reflect the plan or
    /// the group.
    singled_out: HashSet<Slot>,
    avoided: HashSet<Slot>,
    /// Room has run out, and nodes are rated by what would have to go.
    evicting: bool,
    /// What is known before any node's room is looked at.
    pub survey: PlacementMetrics,
}

impl<'p> Picker<'p> {
    /// For allocations numbered `index`, given where the job's allocations are.
    pub fn new(
        needs: &'p Needs<'p>,
        index: u32,
        policy: Policy,
        partition: &'p Partition,
        kin: impl Iterator<Item = (NodeId, Kin)>,
        ledger: &Ledger<'_>,
    ) -> Self {
        let mut picker = Self {
            needs,
            demand: Demand::new(needs),
            crowd: Crowd::new(needs),
            policy,
            partition,
            suited: HashMap::new(),
            zones: Vec::new(),
            zones_by_counter: HashMap::new(),
            ranking: BinaryHeap::new(),
            singled_out: ledger.changed().collect(),
            avoided: HashSet::new(),
            evicting: false,
            survey: metrics::of_pool(&needs.job.node_pool, ledger.fleet),
        };
        needs.meter.spend(100 + needs.group_steps + 2 * picker.singled_out.len());
        for (slot, kin) in kin.filter_map(|(node, kin)| Some((ledger.fleet.slot(node)?, kin))) {
            picker.crowd.count(&ledger.fleet[slot].node.info, kin, 1);
            picker.singled_out.insert(slot);
        }
        picker.form_zones(index);
        metrics::trim(&mut picker.survey);
        for slot in picker.singled_out.iter().copied().collect::<Vec<_>>() {
            picker.offer(slot, ledger);
        }
        for (class, _) in partition.classes() {
            picker.offer_next(class, None, ledger);
        }
        (0..picker.zones.len()).for_each(|zone| picker.rerank(zone, ledger));
        picker
    }

    fn form_zones(&mut self, index: u32) {
        let mut known = HashMap::new();
        let classes = self.partition.classes().take_while(|_| self.needs.meter.spend(2));
        for (id, class) in classes.filter(|(_, class)| self.needs.reach(&class.sample)) {
            self.needs.meter.spend(8);
            let node = &*class.sample;
            metrics::count_evaluated(&mut self.survey, node, class.size);
            if let Some(exclusion) = self.needs.exclusion(node, index) {
                metrics::count_filtered(&mut self.survey, node, class.size, &exclusion);
                continue;
            }
            let traits = (self.needs.affinity(node), self.crowd.counters_of(node));
            let zone = *known.entry(traits).or_insert_with_key(|(affinity, counters)| {
                let zone = self.zones.len();
                counters.iter().for_each(|counter| self.zones_by_counter.entry(*counter).or_default().push(zone));
                self.zones.push(Zone { affinity: *affinity, counters: counters.clone(), ..Zone::default() });
                zone
            });
            self.suited.insert(id, Suited { zone, wanted: self.demand.amount_on(node) });
        }
    }

    fn zone_of(&self, slot: Slot) -> Option<usize> {
        Some(self.suited.get(&self.partition.class_of(slot)?)?.zone)
    }

    fn rate(&self, slot: Slot, leads_class: bool, ledger: &Ledger<'_>) -> Option<Offer> {
        self.needs.meter.spend(3).then_some(())?;
        let (node, usage) = (&ledger.fleet[slot].node.info, ledger.usage(slot));
        let siblings = self.crowd.siblings_on(node.id).filter(|_| !self.avoided.contains(&slot))?;
        let score = if self.demand.fits(node, usage).is_ok() {
            let used = usage.amount + self.demand.amount_on(node);
            Score::of_fit(self.policy.algorithm, used, node.capacity(), siblings, self.needs.group.count)
        } else if self.evicting {
            Score::of_eviction(&evict::victims(self.needs.job, &self.demand, ledger, slot)?)
        } else {
            return None;
        };
        Some(Offer { score, id: Reverse(node.id), slot, leads_class })
    }

    /// Makes a node a candidate by itself from now on, and returns its zone.
    fn offer(&mut self, slot: Slot, ledger: &Ledger<'_>) -> Option<usize> {
        let zone = self.zone_of(slot)?;
        self.singled_out.insert(slot);
        let offer = self.rate(slot, false, ledger);
        let offers = &mut self.zones[zone].offers;
        if offers.peek().is_some_and(|top| top.slot == slot && !top.leads_class) {
            offers.pop();
        }
        offers.extend(offer);
        Some(zone)
    }

    fn offer_next(&mut self, class: ClassId, after: Option<Slot>, ledger: &Ledger<'_>) {
        let Some(&Suited { zone, wanted }) = self.suited.get(&class) else { return };
        let mut offer = None;
        self.partition.next_with_room(class, after, wanted, self.policy.algorithm, |slot| {
            offer = if self.singled_out.contains(&slot) { None } else { self.rate(slot, true, ledger) };
            offer.is_some() || !self.needs.meter.spend(1)
        });
        self.zones[zone].offers.extend(offer);
    }

    fn best_in(&mut self, zone: usize, ledger: &Ledger<'_>) -> Option<Offer> {
        loop {
            let top = *self.zones[zone].offers.peek()?;
            if !top.leads_class {
                let now = self.rate(top.slot, false, ledger);
                if now == Some(top) {
                    return now;
                }
                self.zones[zone].offers.pop();
                self.zones[zone].offers.extend(now);
            } else if self.singled_out.contains(&top.slot) {
                self.zones[zone].offers.pop();
                self.offer_next(self.partition.class_of(top.slot)?, Some(top.slot), ledger);
            } else {
                return Some(top);
            }
        }
    }

    fn rerank(&mut self, zone: usize, ledger: &Ledger<'_>) {
        let rank = self.crowd.welcome(&self.zones[zone].counters).and_then(|welcome| {
            let preference = welcome.saturating_add(100 * self.zones[zone].affinity);
            self.best_in(zone, ledger).map(|best| Rank { fits: best.score.fits(), preference, best })
        });
        if std::mem::replace(&mut self.zones[zone].rank, rank) != rank {
            self.needs.meter.spend(12);
            self.ranking.extend(rank.map(|rank| (rank, zone)));
        }
    }

    fn best(&mut self, ledger: &Ledger<'_>) -> Option<Offer> {
        loop {
            let (rank, zone) = *self.ranking.peek().filter(|_| !self.needs.meter.has_halted())?;
            if self.zones[zone].rank != Some(rank) {
                self.ranking.pop();
                continue;
            }
            self.rerank(zone, ledger);
            if self.zones[zone].rank == Some(rank) {
                return Some(rank.best);
            }
        }
    }

    fn refresh(&mut self, slot: Slot, ledger: &Ledger<'_>) {
        if let Some(zone) = self.offer(slot, ledger) {
            self.rerank(zone, ledger);
        }
    }

    /// Takes note that a node has `change` more of the group's allocations, which the proposed usage already includes.
    pub fn count(&mut self, slot: Slot, change: i64, ledger: &Ledger<'_>) {
        let node = &ledger.fleet[slot].node.info;
        self.crowd.count(node, Kin::Sibling, change);
        self.refresh(slot, ledger);
        if change < 0 {
            for counter in self.crowd.counters_of(node) {
                for zone in self.zones_by_counter.get(&counter).cloned().unwrap_or_default() {
                    self.rerank(zone, ledger);
                }
            }
        }
    }

    /// The best node. One of `avoid` is taken only if no other has room, and evictions are the last resort.
    pub fn pick(&mut self, avoid: &[Slot], ledger: &Ledger<'_>) -> Option<Slot> {
        if !avoid.is_empty() {
            self.avoided = avoid.iter().copied().collect();
            avoid.iter().for_each(|slot| self.refresh(*slot, ledger));
            let elsewhere = self.best(ledger).filter(|offer| offer.score.fits());
            self.avoided.clear();
            avoid.iter().for_each(|slot| self.refresh(*slot, ledger));
            if let Some(offer) = elsewhere {
                return Some(offer.slot);
            }
        }
        let mut best = self.best(ledger);
        if best.is_none() && self.policy.preempts && !self.evicting {
            self.evicting = true;
            // The order decides how many steps it takes.
            let mut slots = self.suited_nodes();
            slots.sort_by_cached_key(|slot| ledger.fleet[*slot].node.id());
            slots.into_iter().for_each(|slot| self.refresh(slot, ledger));
            best = self.best(ledger);
        }
        best.map(|offer| offer.slot)
    }

    /// A place on this very node, if it suits the group and has room or, with `may_evict`, can be given room.
    pub fn claim<'a>(
        &mut self,
        slot: Slot,
        may_evict: bool,
        ledger: &Ledger<'a>,
        rng: &mut fastrand::Rng,
    ) -> Option<Claim<'a>> {
        let node = &ledger.fleet[slot].node.info;
        self.crowd.welcome(&self.zones[self.zone_of(slot)?].counters)?;
        self.crowd.siblings_on(node.id)?;
        if let Ok(reservation) = self.demand.reserve(node, ledger.usage(slot), || rng.u32(..)) {
            return Some(Claim { slot, reservation, victims: Vec::new() });
        }
        if !(may_evict && self.policy.preempts) {
            return None;
        }
        let victims = evict::victims(self.needs.job, &self.demand, ledger, slot)?;
        let mut usage = ledger.usage(slot).clone();
        victims.iter().for_each(|victim| usage.remove(&victim.reservation));
        let reservation = self.demand.reserve(node, &usage, || rng.u32(..)).ok()?;
        Some(Claim { slot, reservation, victims })
    }

    /// What an allocation takes on any node. Whole cores come on top.
    pub fn least_amount(&self) -> Amount {
        self.demand.amount
    }

    /// In no order that may decide anything.
    pub fn suited_nodes(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        self.suited.keys().for_each(|class| self.partition.for_each_in(*class, |slot| slots.push(slot)));
        if self.needs.meter.spend(4 * slots.len()) { slots } else { Vec::new() }
    }

    /// Adds to `metrics` why a node that suits the group cannot take it. Returns whether it is for lack of room.
    pub fn explain(&mut self, slot: Slot, ledger: &Ledger<'_>, metrics: &mut PlacementMetrics) -> bool {
        let node = &ledger.fleet[slot].node.info;
        if !self.needs.meter.spend(6) {
            return false;
        }
        if let Some(objection) = self.crowd.objection(node) {
            metrics::count_filtered(metrics, node, 1, &objection);
        } else if let Err(lack) = self.demand.fits(node, ledger.usage(slot)) {
            metrics::count_exhausted(metrics, node, &lack);
            return true;
        }
        false
    }
}
