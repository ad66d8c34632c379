//! Finds nodes for the allocations that a group wants, and writes them into the draft.
//!
//! Invariant: an allocation that still runs is stopped for an update only once its successor has a node.

mod demand;
mod evict;
mod ledger;
mod metrics;
mod picker;
mod score;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use tarpan_model::{
    Index,
    alloc::Allocation,
    environment::QuotaAmount,
    id::{AllocId, DeploymentId, EvalId, NodeId},
    job::Job,
    placement::PlacementMetrics,
    stop::StopReason,
};
use tarpan_state::{over_quota, weight};

pub(crate) use self::ledger::Ledger;
use self::picker::{Claim, Picker, Policy};
use crate::{
    crowd::Kin,
    draft::Draft,
    fleet::{Partitions, Slot},
    needs::Needs,
    reconcile::{Alloc, Cause, Edit, Situation, Subject, Wanted, Work},
    rules::Rulebook,
};

const BYTES_WEIGHED_PER_STEP: usize = 256;

/// The result of one group's placements.
#[derive(Debug, Default)]
pub(crate) struct Placed {
    pub updates_tried: usize,
    /// Allocations that joined the deployment and displaced none that it counted.
    pub newcomers: u32,
    pub evictions: u32,
    /// Those that found no node, or that are left for the next plan.
    pub queued: u32,
    pub failure: Option<PlacementMetrics>,
}

impl Placed {
    /// Nothing is tried: the job's environment is suspended, or else the job waits for others.
    pub fn held_back(work: &Work<'_>, obstacle: Option<&str>) -> Self {
        let queued = Wanted::count(&work.placements);
        let failure = obstacle.filter(|_| queued > 0 || work.nowhere).map(|obstacle| PlacementMetrics {
            quota_exhausted: vec![obstacle.to_owned()],
            coalesced_failures: queued.saturating_sub(1),
            ..PlacementMetrics::default()
        });
        Self { queued, failure, ..Self::default() }
    }

    fn leave(&mut self, allocs: u32) {
        self.queued = self.queued.saturating_add(allocs);
    }

    /// For allocations that ask for just what one has failed to find.
    fn fail_likewise(&mut self, allocs: u32) {
        self.leave(allocs);
        if let Some(failure) = &mut self.failure {
            failure.coalesced_failures = failure.coalesced_failures.saturating_add(allocs);
        }
    }
}

/// Why an allocation was not placed.
enum Miss {
    Quota(String),
    /// The only node that would do cannot take it.
    Node(Slot),
    AllNodes,
}

pub(crate) struct Placer<'a, 'p> {
    pub subject: &'p Subject<'a>,
    pub eval: EvalId,
    /// The deployment that allocations of the current version join.
    pub deployment: Option<DeploymentId>,
    /// Why the group could not be placed, if this is only another try.
    pub earlier_failure: Option<&'p PlacementMetrics>,
    pub draft: &'p mut Draft<'a>,
    pub rng: &'p mut fastrand::Rng,
    pub placed: Placed,
    /// The weight of a new allocation of each version.
    pub new_weights: BTreeMap<Index, u64>,
}

impl<'a> Placer<'a, '_> {
    pub fn place(mut self, work: &Work<'a>, partitions: &mut Partitions, rules: &mut Rulebook<'a>) -> Placed {
        let before = self.draft.placements.len();
        let mut wanted: Vec<_> = work.placements.iter().collect();
        // An older version is wanted only to keep a seat that was taken filled, so it goes first.
        wanted.sort_by_key(|wanted| wanted.job.job_modify_index);
        for batch in wanted.chunk_by(|a, b| a.job.job_modify_index == b.job.job_modify_index) {
            self.place_version(batch[0].job, batch, work, partitions, rules);
        }
        let allowance = work.allowance.saturating_sub(self.draft.placements.len() - before);
        let updates: Vec<_> = work.updates.iter().take(allowance).collect();
        self.placed.updates_tried = updates.len();
        if !updates.is_empty() || work.nowhere {
            self.place_version(self.subject.job, &updates, work, partitions, rules);
        }
        if self.placed.queued == 0 && !work.nowhere {
            self.placed.failure = None;
        }
        self.placed.failure.iter_mut().for_each(metrics::trim);
        self.placed
    }

    fn place_version(
        &mut self,
        job: &'a Job,
        wanted: &[&Wanted<'a>],
        work: &Work<'a>,
        partitions: &mut Partitions,
        rules: &mut Rulebook<'a>,
    ) {
        if !wanted.is_empty() && self.draft.is_full() {
            return self.placed.leave(Wanted::count(wanted.iter().copied()));
        }
        let Situation { view, fleet, meter, .. } = self.subject.situation;
        let Some(group) = self.subject.group_in(job) else { return };
        let needs = rules.needs(job, group);
        let Some(partition) = partitions.by(&needs.properties(), &job.namespace, fleet, meter) else { return };
        let config = view.scheduler_config();
        let algorithm = view.pool(&job.node_pool).and_then(|pool| pool.algorithm).unwrap_or(config.algorithm);
        let policy = Policy { algorithm, preempts: config.preempts_for(job.kind) };
        let picker_for = |this: &Self, index| {
            Picker::new(&needs, index, policy, partition, this.kin(&needs, work).into_iter(), &this.draft.ledger)
        };
        if work.nowhere {
            self.placed.failure = Some(picker_for(self, 0).survey);
        }
        let (are_alike, mut shared) = (!needs.differ_by_index(), None);
        for wanted in wanted {
            for done in 0..wanted.seats {
                if self.draft.is_full() {
                    self.placed.leave(wanted.seats - done);
                    break;
                }
                let index = wanted.index + done;
                shared.take_if(|_| !are_alike);
                let (picker, metrics) = shared.get_or_insert_with(|| {
                    let picker = picker_for(self, index);
                    let metrics = Arc::new(metrics::for_allocs(&picker.survey));
                    (picker, metrics)
                });
                if let Some(claim) = self.find(wanted, picker) {
                    let slot = claim.slot;
                    self.record(wanted, index, claim, metrics);
                    picker.count(slot, 1, &self.draft.ledger);
                } else if are_alike {
                    self.placed.fail_likewise(wanted.seats - done - 1);
                    break;
                }
            }
        }
    }

    /// Where the job's allocations are, as far as the group's rules care.
    fn kin(&self, needs: &Needs<'_>, work: &Work<'a>) -> Vec<(NodeId, Kin)> {
        let Subject { group, allocs, job_allocs, .. } = self.subject;
        let present = if needs.span_the_job() { job_allocs } else { allocs };
        if !needs.meter.spend(2 * present.len() + (work.placements.len() + self.draft.placements.len()) / 4) {
            return Vec::new();
        }
        let present = present.iter().map(|alloc| &***alloc).filter(|alloc| self.draft.ledger.holds(alloc));
        let mut canaries = HashSet::new();
        if !needs.job.kind.is_per_node() && work.placements.iter().any(|wanted| wanted.canary) {
            needs.meter.spend(work.placements.len());
            canaries.extend(work.placements.iter().filter(|wanted| wanted.canary).map(|wanted| wanted.index));
            canaries.extend(allocs.iter().filter(|it| it.canary && self.draft.ledger.holds(it)).map(|it| it.index));
        }
        let kin = |alloc: &Allocation| match alloc.group == group.name {
            true if !alloc.canary && canaries.contains(&alloc.index) => Some(Kin::Outgoing),
            true => Some(Kin::Sibling),
            false => needs.span_the_job().then_some(Kin::OtherGroup),
        };
        present.chain(&self.draft.placements).filter_map(|alloc| Some((alloc.node_id, kin(alloc)?))).collect()
    }

    /// A place for the allocation, with the one that it displaces out of the way. If there is none, nothing changes.
    fn find(&mut self, wanted: &Wanted<'a>, picker: &mut Picker<'_>) -> Option<Claim<'a>> {
        let steps_for_previous =
            |it: Alloc<'a>| self.subject.steps_for_previous(wanted.job, it) + 2 * ledger::steps_to_move(it);
        self.subject.situation.meter.spend(4 + wanted.previous.map_or(0, steps_for_previous));
        let ledger = &mut self.draft.ledger;
        let displaced =
            wanted.previous.filter(|it| matches!(wanted.cause, Cause::Update | Cause::Failure) && ledger.holds(it));
        let displaced = displaced.and_then(|alloc| Some((alloc, ledger.fleet.slot(alloc.node_id)?)));
        let before = ledger.footprint;
        if let Some((alloc, slot)) = displaced {
            ledger.release(alloc);
            picker.count(slot, -1, ledger);
        }
        let (quota, footprint) = (ledger.quota, ledger.footprint);
        let within_quota = |amount| {
            over_quota(quota, before, footprint + QuotaAmount::of(amount)).map(Miss::Quota).map_or(Ok(()), Err)
        };
        let has_room = self.state_needed(wanted) <= self.draft.ledger.room;
        let found = (has_room.then_some(()).ok_or_else(|| Miss::Quota(PlacementMetrics::FULL.into())))
            .and_then(|()| within_quota(picker.least_amount()))
            .and_then(|()| self.choose(wanted, picker))
            .and_then(|claim| within_quota(claim.reservation.amount).map(|()| claim));
        match found {
            Ok(claim) => return Some(claim),
            Err(miss) => self.note(miss, picker),
        }
        if let Some((alloc, slot)) = displaced {
            self.draft.ledger.restore(alloc, slot);
            picker.count(slot, 1, &self.draft.ledger);
        }
        None
    }

    /// A replacement needs room only as far as its weight is greater, since the one that it replaces will be collected.
    fn state_needed(&mut self, wanted: &Wanted<'a>) -> u64 {
        let subject = self.subject;
        let mut weigh = |job: &'a Job| {
            *self.new_weights.entry(job.job_modify_index).or_insert_with(|| {
                let bytes = subject.group_in(job).map_or(0, weight::of_new_alloc);
                subject.situation.meter.spend(bytes as usize / BYTES_WEIGHED_PER_STEP);
                bytes
            })
        };
        weigh(wanted.job).saturating_sub(wanted.previous.map_or(0, |previous| weigh(&previous.job)))
    }

    fn choose(&mut self, wanted: &Wanted<'a>, picker: &mut Picker<'_>) -> Result<Claim<'a>, Miss> {
        let ledger = &self.draft.ledger;
        if let Some(slot) = wanted.node.and_then(|node| ledger.fleet.slot(node)) {
            return picker.claim(slot, true, ledger, self.rng).ok_or(Miss::Node(slot));
        }
        let previous = wanted.previous.and_then(|previous| ledger.fleet.slot(previous.node_id));
        let disk = || wanted.job.group(&self.subject.group.name).map(|group| &group.ephemeral_disk);
        let home = previous.filter(|_| disk().is_some_and(|disk| disk.sticky || disk.migrate));
        if let Some(claim) = home.and_then(|slot| picker.claim(slot, false, ledger, self.rng)) {
            return Ok(claim);
        }
        let mut avoid = Vec::new();
        if wanted.cause == Cause::Failure {
            avoid
                .extend(wanted.reschedules.iter().filter_map(|it| ledger.fleet.slot(it.previous_node)).chain(previous));
        }
        picker.pick(&avoid, ledger).and_then(|slot| picker.claim(slot, true, ledger, self.rng)).ok_or(Miss::AllNodes)
    }

    fn note(&mut self, miss: Miss, picker: &mut Picker<'_>) {
        let (ledger, placed) = (&self.draft.ledger, &mut self.placed);
        let is_first = placed.failure.is_none();
        let failure = placed.failure.get_or_insert_with(|| picker.survey.clone());
        // A retry that places nothing repeats the earlier reasons, so that it neither looks at each node nor writes.
        let earlier = self.earlier_failure.filter(|earlier| {
            is_first && self.draft.placements.is_empty() && metrics::agrees_with(&picker.survey, earlier)
        });
        match miss {
            // A node that a `distinct_*` constraint rules out is not owed an allocation.
            Miss::Node(slot) => {
                let lacks_room = picker.explain(slot, ledger, failure);
                return placed.leave(lacks_room.into());
            }
            Miss::Quota(limit) if failure.quota_exhausted.is_empty() => {
                let said = earlier.and_then(|earlier| earlier.quota_exhausted.first());
                failure
                    .quota_exhausted
                    .push(said.filter(|said| metrics::same_limit(said, &limit)).cloned().unwrap_or(limit));
            }
            Miss::AllNodes if is_first => match earlier.filter(|earlier| earlier.quota_exhausted.is_empty()) {
                Some(earlier) => *failure = PlacementMetrics { coalesced_failures: 0, ..earlier.clone() },
                None => {
                    for slot in picker.suited_nodes() {
                        picker.explain(slot, ledger, failure);
                    }
                }
            },
            Miss::Quota(_) | Miss::AllNodes => {}
        }
        failure.coalesced_failures = failure.coalesced_failures.saturating_add((!is_first).into());
        placed.leave(1);
    }

    fn record(&mut self, wanted: &Wanted<'a>, index: u32, claim: Claim<'a>, metrics: &Arc<PlacementMetrics>) {
        let id = AllocId::random(self.rng);
        let mut alloc = Allocation::new(id, wanted.job.clone(), self.subject.group.name.clone(), index);
        alloc.node_id = self.draft.ledger.fleet[claim.slot].node.id();
        alloc.eval_id = self.eval;
        alloc.metrics = Some(metrics.clone());
        alloc.canary = wanted.canary;
        alloc.deployment_id = self.deployment.filter(|_| alloc.job_revision == self.subject.job.job_modify_index);
        if let Some(previous) = wanted.previous {
            let takes_disk = alloc.node_id == previous.node_id && alloc.has_sticky_disk();
            let lineage = alloc.lineage_mut();
            lineage.disk = takes_disk.then(|| previous.disk_id());
            (lineage.previous, lineage.reschedules) = (Some(previous.id), wanted.reschedules.clone());
            match wanted.cause {
                Cause::Update => self.draft.edit(previous, Edit::Stop(StopReason::Updating)),
                Cause::Failure => self.draft.edit(previous, Edit::Stop(StopReason::Rescheduled)),
                Cause::Vacancy | Cause::Migration => {}
            }
            let replaced = self.draft.revise(previous).lineage_mut();
            (replaced.next, replaced.next_takes_disk) = (Some(id), takes_disk);
        }
        for victim in &claim.victims {
            alloc.lineage_mut().preempted.push(victim.id);
            self.draft.evict(victim, id);
        }
        let was_counted =
            wanted.previous.is_some_and(|it| wanted.cause == Cause::Update || it.deployment_id == self.deployment);
        self.placed.newcomers += u32::from(alloc.deployment_id.is_some() && !was_counted);
        self.placed.evictions += claim.victims.len() as u32;
        self.draft.ledger.reserve(claim.slot, &claim.reservation);
        alloc.reservation = claim.reservation;
        let bytes = weight::of_alloc(&alloc);
        self.subject.situation.meter.spend(bytes as usize / BYTES_WEIGHED_PER_STEP + alloc.job.task_groups.len() / 8);
        self.draft.ledger.room = self.draft.ledger.room.saturating_sub(bytes);
        self.draft.place(alloc);
    }
}
