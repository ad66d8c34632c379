//! Finds nodes for the allocations that a group wants, and writes them into the draft.
//!
//! Invariant: an allocation that still runs is stopped for an update only once its successor has a node.

mod evict;
mod metrics;
mod picker;
mod proposed;
mod request;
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

use self::picker::{NodeChoice, NodePicker, PlacementPolicy};
pub(crate) use self::proposed::ProposedUsage;
use crate::{
    distribution::Relation,
    draft::Draft,
    fleet::{NodeHandle, Partitions},
    reconcile::{Alloc, Cause, Edit, GroupReconciler, GroupWork, PassContext, PlacementRequest},
    requirements::Requirements,
    rules::RuleCache,
};

const WEIGHT_PER_STEP: usize = 256;

/// The result of one group's placements.
#[derive(Debug, Default)]
pub(crate) struct PlacementResult {
    pub updates_tried: usize,
    /// Allocations that joined the deployment and displaced none that it counted.
    pub newcomers: u32,
    pub evictions: u32,
    /// Those that found no node, or that are left for the next plan.
    pub queued: u32,
    pub failure: Option<PlacementMetrics>,
}

impl PlacementResult {
    /// Nothing is tried: the job's environment is suspended, or else the job waits for others.
    pub fn held_back(work: &GroupWork<'_>, obstacle: Option<&str>) -> Self {
        let queued = PlacementRequest::count(&work.placements);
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
enum PlacementFailure {
    Quota(String),
    /// The only node that would do cannot take it.
    Node(NodeHandle),
    AllNodes,
}

pub(crate) struct Placer<'a, 'p> {
    pub reconciler: &'p GroupReconciler<'a>,
    pub eval: EvalId,
    /// The deployment that allocations of the current version join.
    pub deployment: Option<DeploymentId>,
    /// Why the group could not be placed, if this is only another try.
    pub earlier_failure: Option<&'p PlacementMetrics>,
    pub draft: &'p mut Draft<'a>,
    pub rng: &'p mut fastrand::Rng,
    pub placed: PlacementResult,
    /// The weight of a new allocation of each version.
    pub new_weights: BTreeMap<Index, u64>,
}

impl<'a> Placer<'a, '_> {
    pub fn place(
        mut self,
        work: &GroupWork<'a>,
        partitions: &mut Partitions,
        rules: &mut RuleCache<'a>,
    ) -> PlacementResult {
        let before = self.draft.placements.len();
        let mut wanted: Vec<_> = work.placements.iter().collect();
        // An older version is wanted only to keep a slot that was taken filled, so it goes first.
        wanted.sort_by_key(|wanted| wanted.job.job_modify_index);
        for batch in wanted.chunk_by(|a, b| a.job.job_modify_index == b.job.job_modify_index) {
            self.place_version(batch[0].job, batch, work, partitions, rules);
        }
        let allowance = work.allowance.saturating_sub(self.draft.placements.len() - before);
        let updates: Vec<_> = work.updates.iter().take(allowance).collect();
        self.placed.updates_tried = updates.len();
        if !updates.is_empty() || work.nowhere {
            self.place_version(self.reconciler.job, &updates, work, partitions, rules);
        }
        if self.placed.queued == 0 && !work.nowhere {
            self.placed.failure = None;
        }
        if let Some(failure) = &mut self.placed.failure {
            metrics::name_exhausted_resources(failure, self.reconciler.group);
            metrics::trim(failure);
        }
        self.placed
    }

    fn place_version(
        &mut self,
        job: &'a Job,
        wanted: &[&PlacementRequest<'a>],
        work: &GroupWork<'a>,
        partitions: &mut Partitions,
        rules: &mut RuleCache<'a>,
    ) {
        if !wanted.is_empty() && self.draft.is_full() {
            return self.placed.leave(PlacementRequest::count(wanted.iter().copied()));
        }
        let PassContext { view, fleet, meter, .. } = self.reconciler.context;
        let Some(group) = self.reconciler.group_in(job) else { return };
        let requirements = rules.requirements(job, group);
        let Some(partition) = partitions.by(&requirements.properties(), &job.namespace, fleet, meter) else { return };
        let config = view.scheduler_config();
        let algorithm = view.pool(&job.node_pool).and_then(|pool| pool.algorithm).unwrap_or(config.algorithm);
        let policy = PlacementPolicy { algorithm, preempts: config.preempts_for(job.kind) };
        let picker_for = |this: &Self, index| {
            NodePicker::new(
                &requirements,
                index,
                policy,
                partition,
                this.relation(&requirements, work).into_iter(),
                &this.draft.proposed,
            )
        };
        if work.nowhere {
            self.placed.failure = Some(picker_for(self, 0).base_metrics);
        }
        let (are_alike, mut shared) = (!requirements.differ_by_index(), None);
        for wanted in wanted {
            for done in 0..wanted.slots {
                if self.draft.is_full() {
                    self.placed.leave(wanted.slots - done);
                    break;
                }
                let index = wanted.index + done;
                shared.take_if(|_| !are_alike);
                let (picker, metrics) = shared.get_or_insert_with(|| {
                    let picker = picker_for(self, index);
                    let metrics = Arc::new(metrics::for_allocs(&picker.base_metrics));
                    (picker, metrics)
                });
                if let Some(claim) = self.find(wanted, picker) {
                    let handle = claim.handle;
                    self.record(wanted, index, claim, metrics);
                    picker.count(handle, 1, &self.draft.proposed);
                } else if are_alike {
                    self.placed.fail_likewise(wanted.slots - done - 1);
                    break;
                }
            }
        }
    }

    /// Where the job's allocations are, as far as the group's rules care.
    fn relation(&self, requirements: &Requirements<'_>, work: &GroupWork<'a>) -> Vec<(NodeId, Relation)> {
        let GroupReconciler { group, allocs, job_allocs, .. } = self.reconciler;
        let present = if requirements.count_other_groups() { job_allocs } else { allocs };
        if !requirements.meter.spend(2 * present.len() + (work.placements.len() + self.draft.placements.len()) / 4) {
            return Vec::new();
        }
        let present = present.iter().map(|alloc| &***alloc).filter(|alloc| self.draft.proposed.holds(alloc));
        let mut canaries = HashSet::new();
        if !requirements.job.kind.is_per_node() && work.placements.iter().any(|wanted| wanted.canary) {
            requirements.meter.spend(work.placements.len());
            canaries.extend(work.placements.iter().filter(|wanted| wanted.canary).map(|wanted| wanted.index));
            canaries.extend(allocs.iter().filter(|it| it.canary && self.draft.proposed.holds(it)).map(|it| it.index));
        }
        let relation = |alloc: &Allocation| match alloc.group == group.name {
            true if !alloc.canary && canaries.contains(&alloc.index) => Some(Relation::Outgoing),
            true => Some(Relation::Sibling),
            false => requirements.count_other_groups().then_some(Relation::OtherGroup),
        };
        present.chain(&self.draft.placements).filter_map(|alloc| Some((alloc.node_id, relation(alloc)?))).collect()
    }

    /// A place for the allocation, with the one that it displaces out of the way. If there is none, nothing changes.
    fn find(&mut self, wanted: &PlacementRequest<'a>, picker: &mut NodePicker<'_>) -> Option<NodeChoice<'a>> {
        let steps_for_previous =
            |it: Alloc<'a>| self.reconciler.steps_for_previous(wanted.job, it) + 2 * proposed::steps_to_move(it);
        self.reconciler.context.meter.spend(4 + wanted.previous.map_or(0, steps_for_previous));
        let proposed = &mut self.draft.proposed;
        let displaced =
            wanted.previous.filter(|it| matches!(wanted.cause, Cause::Update | Cause::Failure) && proposed.holds(it));
        let displaced = displaced.and_then(|alloc| Some((alloc, proposed.fleet.handle(alloc.node_id)?)));
        let before = proposed.footprint;
        if let Some((alloc, handle)) = displaced {
            proposed.release(alloc);
            picker.count(handle, -1, proposed);
        }
        let (quota, footprint) = (proposed.quota, proposed.footprint);
        let within_quota = |amount| {
            over_quota(quota, before, footprint + QuotaAmount::of(amount))
                .map(PlacementFailure::Quota)
                .map_or(Ok(()), Err)
        };
        let has_room = self.state_needed(wanted) <= self.draft.proposed.room;
        let found = (has_room.then_some(()).ok_or_else(|| PlacementFailure::Quota(PlacementMetrics::FULL.into())))
            .and_then(|()| within_quota(picker.least_amount()))
            .and_then(|()| self.choose(wanted, picker))
            .and_then(|claim| within_quota(claim.reservation.amount).map(|()| claim));
        match found {
            Ok(claim) => return Some(claim),
            Err(cause) => self.note(cause, picker),
        }
        if let Some((alloc, handle)) = displaced {
            self.draft.proposed.restore(alloc, handle);
            picker.count(handle, 1, &self.draft.proposed);
        }
        None
    }

    /// A replacement needs room only as far as its weight is greater, since the one that it replaces will be collected.
    fn state_needed(&mut self, wanted: &PlacementRequest<'a>) -> u64 {
        let reconciler = self.reconciler;
        let mut weight_of = |job: &'a Job| {
            *self.new_weights.entry(job.job_modify_index).or_insert_with(|| {
                let bytes = reconciler.group_in(job).map_or(0, weight::of_new_alloc);
                reconciler.context.meter.spend(bytes as usize / WEIGHT_PER_STEP);
                bytes
            })
        };
        weight_of(wanted.job).saturating_sub(wanted.previous.map_or(0, |previous| weight_of(&previous.job)))
    }

    fn choose(
        &mut self,
        wanted: &PlacementRequest<'a>,
        picker: &mut NodePicker<'_>,
    ) -> Result<NodeChoice<'a>, PlacementFailure> {
        let proposed = &self.draft.proposed;
        if let Some(handle) = wanted.node.and_then(|node| proposed.fleet.handle(node)) {
            return picker.claim(handle, true, proposed, self.rng).ok_or(PlacementFailure::Node(handle));
        }
        let previous = wanted.previous.and_then(|previous| proposed.fleet.handle(previous.node_id));
        let disk = || wanted.job.group(&self.reconciler.group.name).map(|group| &group.ephemeral_disk);
        let home = previous.filter(|_| disk().is_some_and(|disk| disk.sticky || disk.migrate));
        if let Some(claim) = home.and_then(|handle| picker.claim(handle, false, proposed, self.rng)) {
            return Ok(claim);
        }
        let mut avoid = Vec::new();
        if wanted.cause == Cause::Failure {
            avoid.extend(
                wanted.reschedules.iter().filter_map(|it| proposed.fleet.handle(it.previous_node)).chain(previous),
            );
        }
        picker
            .pick(&avoid, proposed)
            .and_then(|handle| picker.claim(handle, true, proposed, self.rng))
            .ok_or(PlacementFailure::AllNodes)
    }

    fn note(&mut self, cause: PlacementFailure, picker: &mut NodePicker<'_>) {
        let (proposed, placed) = (&self.draft.proposed, &mut self.placed);
        let is_first = placed.failure.is_none();
        let failure = placed.failure.get_or_insert_with(|| picker.base_metrics.clone());
        // A retry that places nothing repeats the earlier reasons, so that it neither looks at each node nor writes.
        let earlier = self.earlier_failure.filter(|earlier| {
            is_first && self.draft.placements.is_empty() && metrics::agrees_with(&picker.base_metrics, earlier)
        });
        match cause {
            // A node that a `distinct_*` constraint rules out is not owed an allocation.
            PlacementFailure::Node(handle) => {
                let lacks_room = picker.explain(handle, proposed, failure);
                return placed.leave(lacks_room.into());
            }
            PlacementFailure::Quota(limit) if failure.quota_exhausted.is_empty() => {
                let said = earlier.and_then(|earlier| earlier.quota_exhausted.first());
                failure
                    .quota_exhausted
                    .push(said.filter(|said| metrics::same_limit(said, &limit)).cloned().unwrap_or(limit));
            }
            PlacementFailure::AllNodes if is_first => {
                match earlier.filter(|earlier| earlier.quota_exhausted.is_empty()) {
                    Some(earlier) => *failure = PlacementMetrics { coalesced_failures: 0, ..earlier.clone() },
                    None => {
                        for handle in picker.feasible_nodes() {
                            picker.explain(handle, proposed, failure);
                        }
                    }
                }
            }
            PlacementFailure::Quota(_) | PlacementFailure::AllNodes => {}
        }
        failure.coalesced_failures = failure.coalesced_failures.saturating_add((!is_first).into());
        placed.leave(1);
    }

    fn record(
        &mut self,
        wanted: &PlacementRequest<'a>,
        index: u32,
        claim: NodeChoice<'a>,
        metrics: &Arc<PlacementMetrics>,
    ) {
        let id = AllocId::random(self.rng);
        let mut alloc = Allocation::new(id, wanted.job.clone(), self.reconciler.group.name.clone(), index);
        alloc.node_id = self.draft.proposed.fleet[claim.handle].node.id();
        alloc.eval_id = self.eval;
        alloc.metrics = Some(metrics.clone());
        alloc.canary = wanted.canary;
        let view = self.reconciler.context.view;
        let pool = view.pool(&wanted.job.node_pool).map(AsRef::as_ref);
        alloc.ignores_memory_max = !view.scheduler_config().oversubscribes(pool);
        alloc.deployment_id = self.deployment.filter(|_| alloc.job_revision == self.reconciler.job.job_modify_index);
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
        self.draft.proposed.reserve(claim.handle, &claim.reservation);
        alloc.reservation = claim.reservation;
        let bytes = weight::of_alloc(&alloc);
        self.reconciler.context.meter.spend(bytes as usize / WEIGHT_PER_STEP + alloc.job.task_groups.len() / 8);
        self.draft.proposed.room = self.draft.proposed.room.saturating_sub(bytes);
        self.draft.place(alloc);
    }
}
