//! Finds nodes for the allocations that a group wants, and writes them into the draft.
//!
//! Invariant: an allocation that still runs is stopped for an update only once its successor has a node.

mod demand;
mod evict;
mod ledger;
mod metrics;
mod picker;
mod score;

use std::{collections::HashSet, sync::Arc};

use tarpan_model::{
    alloc::Allocation,
    environment::Footprint,
    id::{AllocId, DeploymentId, EvalId, NodeId},
    job::Job,
    placement::PlacementMetrics,
    stop::StopReason,
};
use tarpan_state::{over_quota, weight};

pub(crate) use self::ledger::Ledger;
use self::picker::{Claim, Picker, Policy};
use crate::{
    condition::Patterns,
    crowd::Kin,
    draft::Draft,
    fleet::{Partitions, Slot},
    needs::Needs,
    reconcile::{Cause, Edit, Subject, Wanted, Work},
};

/// What came of one group's placements.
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
        let queued = work.placements.len() as u32;
        let failure = obstacle.filter(|_| queued > 0 || work.nowhere).map(|obstacle| PlacementMetrics {
            quota_exhausted: vec![obstacle.to_owned()],
            coalesced_failures: queued.saturating_sub(1),
            ..PlacementMetrics::default()
        });
        Self { queued, failure, ..Self::default() }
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
}

impl<'a> Placer<'a, '_> {
    pub fn place(mut self, work: &Work<'a>, partitions: &mut Partitions, patterns: &mut Patterns) -> Placed {
        let before = self.draft.placements.len();
        let mut wanted: Vec<_> = work.placements.iter().collect();
        // An older version is wanted only to keep a seat that was taken filled, so it goes first.
        wanted.sort_by_key(|wanted| wanted.job.job_modify_index);
        for batch in wanted.chunk_by(|a, b| a.job.job_modify_index == b.job.job_modify_index) {
            self.place_version(batch[0].job, batch, work, partitions, patterns);
        }
        let allowance = work.allowance.saturating_sub(self.draft.placements.len() - before);
        let updates: Vec<_> = work.updates.iter().take(allowance).collect();
        self.placed.updates_tried = updates.len();
        if !updates.is_empty() || work.nowhere {
            self.place_version(self.subject.job, &updates, work, partitions, patterns);
        }
        if self.placed.queued == 0 && !work.nowhere {
            self.placed.failure = None;
        }
        self.placed
    }

    fn place_version(
        &mut self,
        job: &Job,
        wanted: &[&Wanted<'a>],
        work: &Work<'a>,
        partitions: &mut Partitions,
        patterns: &mut Patterns,
    ) {
        let Some(group) = job.group(&self.subject.group.name) else { return };
        let needs = Needs::new(job, group, patterns);
        let (view, fleet) = (self.subject.situation.view, self.subject.situation.fleet);
        let partition = partitions.by(&needs.properties(), fleet);
        let config = view.scheduler_config();
        let algorithm = view.pool(&job.node_pool).and_then(|pool| pool.algorithm).unwrap_or(config.algorithm);
        let policy = Policy { algorithm, preempts: config.preempts_for(job.kind) };
        let picker_for = |this: &Self, index| {
            Picker::new(&needs, index, policy, partition, this.kin(&needs, work).into_iter(), &this.draft.ledger)
        };
        if work.nowhere {
            self.placed.failure = Some(picker_for(self, 0).survey);
        }
        let alike = if needs.differ_by_index() { 1 } else { usize::MAX };
        for batch in wanted.chunks(alike) {
            if self.draft.is_full() {
                self.placed.queued += batch.len() as u32;
                continue;
            }
            let mut picker = picker_for(self, batch[0].index);
            // Stored with every allocation, so it is kept small.
            let metrics = Arc::new(PlacementMetrics { nodes_available: Default::default(), ..picker.survey.clone() });
            for wanted in batch {
                if self.draft.is_full() {
                    self.placed.queued += 1;
                } else if let Some(claim) = self.find(wanted, &mut picker) {
                    let slot = claim.slot;
                    self.record(wanted, claim, &metrics);
                    picker.count(slot, 1, &self.draft.ledger);
                }
            }
        }
    }

    /// Where the job's allocations are, as far as the group's rules care.
    fn kin(&self, needs: &Needs<'_>, work: &Work<'a>) -> Vec<(NodeId, Kin)> {
        let Subject { group, allocs, job_allocs, .. } = self.subject;
        let present = if needs.span_the_job() { job_allocs } else { allocs };
        let present = present.iter().map(|alloc| &***alloc).filter(|alloc| self.draft.ledger.holds(alloc));
        let mut canaries = HashSet::new();
        if !needs.job.kind.is_per_node() && work.placements.iter().any(|wanted| wanted.canary) {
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
        let within_quota =
            |amount| over_quota(quota, before, footprint + Footprint::of(amount)).map(Miss::Quota).map_or(Ok(()), Err);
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

    /// A replacement needs room only as far as it is heavier, since the one that it replaces will be collected.
    fn state_needed(&self, wanted: &Wanted<'a>) -> u64 {
        let weigh = |job: &Job| job.group(&self.subject.group.name).map_or(0, weight::of_new_alloc);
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
        // A try that gets nowhere repeats what was said before, so that it neither looks at each node nor writes.
        let earlier = self.earlier_failure.filter(|earlier| {
            is_first && self.draft.placements.is_empty() && metrics::agrees_with(&picker.survey, earlier)
        });
        match miss {
            // A node that a `distinct_*` constraint rules out is not owed an allocation.
            Miss::Node(slot) => return placed.queued += u32::from(picker.explain(slot, ledger, failure)),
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
        failure.coalesced_failures += u32::from(!is_first);
        placed.queued += 1;
    }

    fn record(&mut self, wanted: &Wanted<'a>, claim: Claim<'a>, metrics: &Arc<PlacementMetrics>) {
        let id = AllocId::random(self.rng);
        let mut alloc = Allocation::new(id, wanted.job.clone(), self.subject.group.name.clone(), wanted.index);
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
        self.draft.ledger.room = self.draft.ledger.room.saturating_sub(weight::of_alloc(&alloc));
        self.draft.placements.push(alloc);
    }
}
