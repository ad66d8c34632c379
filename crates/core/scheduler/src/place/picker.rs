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

use super::{ProposedUsage, evict, metrics, request::ResourceRequest, score::Score};
use crate::{
    distribution::{CounterId, Distribution, Relation},
    fleet::{ClassId, NodeHandle, Partition},
    reconcile::Alloc,
    requirements::Requirements,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    score: Score,
    id: Reverse<NodeId>,
    handle: NodeHandle,
    /// It represents the rest of its class too.
    leads_class: bool,
}

/// Room comes first, then what the job prefers, then packing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    fits: bool,
    preference: i64,
    best: Candidate,
}

#[derive(Debug, Default)]
struct Zone {
    affinity: i64,
    counters: Vec<CounterId>,
    candidates: BinaryHeap<Candidate>,
    /// Its one valid entry in the ranking.
    rank: Option<Rank>,
}

/// A class that is feasible for the group.
#[derive(Debug, Clone, Copy)]
struct FeasibleClass {
    zone: usize,
    wanted: Amount,
}

/// A place on a node, for which the victims must go.
#[derive(Debug)]
pub(crate) struct NodeChoice<'a> {
    pub handle: NodeHandle,
    pub reservation: Reservation,
    pub victims: Vec<Alloc<'a>>,
}

/// The cluster's settings, as they apply to one job.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlacementPolicy {
    pub algorithm: Algorithm,
    pub preempts: bool,
}

#[derive(Debug)]
pub(crate) struct NodePicker<'p> {
    requirements: &'p Requirements<'p>,
    request: ResourceRequest<'p>,
    distribution: Distribution<'p>,
    policy: PlacementPolicy,
    partition: &'p Partition,
    feasible: HashMap<ClassId, FeasibleClass>,
    zones: Vec<Zone>,
    zones_by_counter: HashMap<CounterId, Vec<usize>>,
    ranking: BinaryHeap<(Rank, usize)>,
    /// Nodes that are candidates by themselves, since their position in their class's tree does not reflect the plan or
    /// the group.
    rated_alone: HashSet<NodeHandle>,
    avoided: HashSet<NodeHandle>,
    /// Room has run out, and nodes are rated by what would have to go.
    evicting: bool,
    /// What is known before any node's room is looked at.
    pub base_metrics: PlacementMetrics,
}

impl<'p> NodePicker<'p> {
    /// For allocations numbered `index`, given where the job's allocations are.
    pub fn new(
        requirements: &'p Requirements<'p>,
        index: u32,
        policy: PlacementPolicy,
        partition: &'p Partition,
        relation: impl Iterator<Item = (NodeId, Relation)>,
        proposed: &ProposedUsage<'_>,
    ) -> Self {
        let mut picker = Self {
            requirements,
            request: ResourceRequest::new(requirements),
            distribution: Distribution::new(requirements),
            policy,
            partition,
            feasible: HashMap::new(),
            zones: Vec::new(),
            zones_by_counter: HashMap::new(),
            ranking: BinaryHeap::new(),
            rated_alone: proposed.changed().collect(),
            avoided: HashSet::new(),
            evicting: false,
            base_metrics: metrics::of_pool(&requirements.job.node_pool, proposed.fleet),
        };
        requirements.meter.spend(100 + requirements.group_steps + 2 * picker.rated_alone.len());
        for (handle, relation) in relation.filter_map(|(node, relation)| Some((proposed.fleet.handle(node)?, relation)))
        {
            picker.distribution.count(&proposed.fleet[handle].node.info, relation, 1);
            picker.rated_alone.insert(handle);
        }
        picker.form_zones(index);
        metrics::trim(&mut picker.base_metrics);
        for handle in picker.rated_alone.iter().copied().collect::<Vec<_>>() {
            picker.add_candidate(handle, proposed);
        }
        for (class, _) in partition.classes() {
            picker.add_next_candidate(class, None, proposed);
        }
        (0..picker.zones.len()).for_each(|zone| picker.rerank(zone, proposed));
        picker
    }

    fn form_zones(&mut self, index: u32) {
        let mut known = HashMap::new();
        let classes = self.partition.classes().take_while(|_| self.requirements.meter.spend(2));
        for (id, class) in classes.filter(|(_, class)| self.requirements.covers(&class.sample)) {
            self.requirements.meter.spend(8);
            let node = &*class.sample;
            metrics::count_evaluated(&mut self.base_metrics, node, class.size);
            if let Some(exclusion) = self.requirements.exclusion(node, index) {
                metrics::count_filtered(&mut self.base_metrics, node, class.size, &exclusion);
                continue;
            }
            let traits = (self.requirements.affinity(node), self.distribution.counters_of(node));
            let zone = *known.entry(traits).or_insert_with_key(|(affinity, counters)| {
                let zone = self.zones.len();
                counters.iter().for_each(|counter| self.zones_by_counter.entry(*counter).or_default().push(zone));
                self.zones.push(Zone { affinity: *affinity, counters: counters.clone(), ..Zone::default() });
                zone
            });
            self.feasible.insert(id, FeasibleClass { zone, wanted: self.request.amount_on(node) });
        }
    }

    fn zone_of(&self, handle: NodeHandle) -> Option<usize> {
        Some(self.feasible.get(&self.partition.class_of(handle)?)?.zone)
    }

    fn rate(&self, handle: NodeHandle, leads_class: bool, proposed: &ProposedUsage<'_>) -> Option<Candidate> {
        self.requirements.meter.spend(3).then_some(())?;
        let (node, usage) = (&proposed.fleet[handle].node.info, proposed.usage(handle));
        let siblings = self.distribution.siblings_on(node.id).filter(|_| !self.avoided.contains(&handle))?;
        let score = if self.request.fits(node, usage).is_ok() {
            let used = usage.amount + self.request.amount_on(node);
            Score::of_fit(self.policy.algorithm, used, node.capacity(), siblings, self.requirements.group.count)
        } else if self.evicting {
            Score::of_eviction(&evict::victims(self.requirements.job, &self.request, proposed, handle)?)
        } else {
            return None;
        };
        Some(Candidate { score, id: Reverse(node.id), handle, leads_class })
    }

    /// Makes a node a candidate by itself from now on, and returns its zone.
    fn add_candidate(&mut self, handle: NodeHandle, proposed: &ProposedUsage<'_>) -> Option<usize> {
        let zone = self.zone_of(handle)?;
        self.rated_alone.insert(handle);
        let candidate = self.rate(handle, false, proposed);
        let candidates = &mut self.zones[zone].candidates;
        if candidates.peek().is_some_and(|top| top.handle == handle && !top.leads_class) {
            candidates.pop();
        }
        candidates.extend(candidate);
        Some(zone)
    }

    fn add_next_candidate(&mut self, class: ClassId, after: Option<NodeHandle>, proposed: &ProposedUsage<'_>) {
        let Some(&FeasibleClass { zone, wanted }) = self.feasible.get(&class) else { return };
        let mut candidate = None;
        self.partition.next_with_room(class, after, wanted, self.policy.algorithm, |handle| {
            candidate = if self.rated_alone.contains(&handle) { None } else { self.rate(handle, true, proposed) };
            candidate.is_some() || !self.requirements.meter.spend(1)
        });
        self.zones[zone].candidates.extend(candidate);
    }

    fn best_in(&mut self, zone: usize, proposed: &ProposedUsage<'_>) -> Option<Candidate> {
        loop {
            let top = *self.zones[zone].candidates.peek()?;
            if !top.leads_class {
                let now = self.rate(top.handle, false, proposed);
                if now == Some(top) {
                    return now;
                }
                self.zones[zone].candidates.pop();
                self.zones[zone].candidates.extend(now);
            } else if self.rated_alone.contains(&top.handle) {
                self.zones[zone].candidates.pop();
                self.add_next_candidate(self.partition.class_of(top.handle)?, Some(top.handle), proposed);
            } else {
                return Some(top);
            }
        }
    }

    fn rerank(&mut self, zone: usize, proposed: &ProposedUsage<'_>) {
        let rank = self.distribution.spread_score(&self.zones[zone].counters).and_then(|spread_score| {
            let preference = spread_score.saturating_add(100 * self.zones[zone].affinity);
            self.best_in(zone, proposed).map(|best| Rank { fits: best.score.fits(), preference, best })
        });
        if std::mem::replace(&mut self.zones[zone].rank, rank) != rank {
            self.requirements.meter.spend(12);
            self.ranking.extend(rank.map(|rank| (rank, zone)));
        }
    }

    fn best(&mut self, proposed: &ProposedUsage<'_>) -> Option<Candidate> {
        loop {
            let (rank, zone) = *self.ranking.peek().filter(|_| !self.requirements.meter.is_aborted())?;
            if self.zones[zone].rank != Some(rank) {
                self.ranking.pop();
                continue;
            }
            self.rerank(zone, proposed);
            if self.zones[zone].rank == Some(rank) {
                return Some(rank.best);
            }
        }
    }

    fn refresh(&mut self, handle: NodeHandle, proposed: &ProposedUsage<'_>) {
        if let Some(zone) = self.add_candidate(handle, proposed) {
            self.rerank(zone, proposed);
        }
    }

    /// Takes note that a node has `change` more of the group's allocations, which the proposed usage already includes.
    pub fn count(&mut self, handle: NodeHandle, change: i64, proposed: &ProposedUsage<'_>) {
        let node = &proposed.fleet[handle].node.info;
        self.distribution.count(node, Relation::Sibling, change);
        self.refresh(handle, proposed);
        if change < 0 {
            for counter in self.distribution.counters_of(node) {
                for zone in self.zones_by_counter.get(&counter).cloned().unwrap_or_default() {
                    self.rerank(zone, proposed);
                }
            }
        }
    }

    /// The best node. One of `avoid` is taken only if no other has room, and evictions are the last resort.
    pub fn pick(&mut self, avoid: &[NodeHandle], proposed: &ProposedUsage<'_>) -> Option<NodeHandle> {
        if !avoid.is_empty() {
            self.avoided = avoid.iter().copied().collect();
            avoid.iter().for_each(|handle| self.refresh(*handle, proposed));
            let elsewhere = self.best(proposed).filter(|candidate| candidate.score.fits());
            self.avoided.clear();
            avoid.iter().for_each(|handle| self.refresh(*handle, proposed));
            if let Some(candidate) = elsewhere {
                return Some(candidate.handle);
            }
        }
        let mut best = self.best(proposed);
        if best.is_none() && self.policy.preempts && !self.evicting {
            self.evicting = true;
            // The order decides how many steps it takes.
            let mut handles = self.feasible_nodes();
            handles.sort_by_cached_key(|handle| proposed.fleet[*handle].node.id());
            handles.into_iter().for_each(|handle| self.refresh(handle, proposed));
            best = self.best(proposed);
        }
        best.map(|candidate| candidate.handle)
    }

    /// A place on this very node, if it suits the group and has room or, with `may_evict`, can be given room.
    pub fn claim<'a>(
        &mut self,
        handle: NodeHandle,
        may_evict: bool,
        proposed: &ProposedUsage<'a>,
        rng: &mut fastrand::Rng,
    ) -> Option<NodeChoice<'a>> {
        let node = &proposed.fleet[handle].node.info;
        self.distribution.spread_score(&self.zones[self.zone_of(handle)?].counters)?;
        self.distribution.siblings_on(node.id)?;
        if let Ok(reservation) = self.request.reserve(node, proposed.usage(handle), || rng.u32(..)) {
            return Some(NodeChoice { handle, reservation, victims: Vec::new() });
        }
        if !(may_evict && self.policy.preempts) {
            return None;
        }
        let victims = evict::victims(self.requirements.job, &self.request, proposed, handle)?;
        let mut usage = proposed.usage(handle).clone();
        victims.iter().for_each(|victim| usage.remove(&victim.reservation));
        let reservation = self.request.reserve(node, &usage, || rng.u32(..)).ok()?;
        Some(NodeChoice { handle, reservation, victims })
    }

    /// What an allocation takes on any node. Whole cores come on top.
    pub fn least_amount(&self) -> Amount {
        self.request.amount
    }

    /// In no order that may decide anything.
    pub fn feasible_nodes(&self) -> Vec<NodeHandle> {
        let mut handles = Vec::new();
        self.feasible.keys().for_each(|class| self.partition.for_each_in(*class, |handle| handles.push(handle)));
        if self.requirements.meter.spend(4 * handles.len()) { handles } else { Vec::new() }
    }

    /// Adds to `metrics` why a node that suits the group cannot take it. Returns whether it is for lack of room.
    pub fn explain(
        &mut self,
        handle: NodeHandle,
        proposed: &ProposedUsage<'_>,
        metrics: &mut PlacementMetrics,
    ) -> bool {
        let node = &proposed.fleet[handle].node.info;
        if !self.requirements.meter.spend(6) {
            return false;
        }
        if let Some(violation) = self.distribution.violation(node) {
            metrics::count_filtered(metrics, node, 1, &violation);
        } else if let Err(exhaustion) = self.request.fits(node, proposed.usage(handle)) {
            metrics::count_exhausted(metrics, node, &exhaustion);
            return true;
        }
        false
    }
}
