//! Compares what a group has with what its job asks for, and says what to stop, update and place.
//!
//! A group is a list of slots: one per index for service and batch jobs, one per node for the others. Each slot wants
//! one allocation. Invariant: everything follows from the snapshot, so work that a plan leaves undone is found again by
//! the next. Knows nothing of which node has room.

mod backoff;
mod per_node;
mod replicated;
mod slot;
mod vacancy;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use tarpan_model::{
    Index,
    alloc::{Allocation, Reschedule},
    deployment::{Deployment, DeploymentOutcome, DeploymentStatus, GroupRollout},
    eval::Trigger,
    id::{AllocId, NodeId},
    job::{Job, TaskGroup},
    job_update::is_destructive,
    stop::StopReason,
    time::Timestamp,
};
use tarpan_state::Snapshot;

pub(crate) use self::slot::has_begun;
use crate::{
    distribution::{Distribution, Relation},
    fleet::{Fleet, Partitions},
    job_memory::JobMemoryCheck,
    meter::Meter,
    requirements::Requirements,
    rules::RuleCache,
    update::steps_to_compare,
};

pub(crate) type Alloc<'a> = &'a Arc<Allocation>;

/// A change to an allocation that does not depend on finding room for another.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Edit {
    Stop(StopReason),
    /// Its node has been silent since then, and counts as lost.
    Lose(Timestamp),
    /// Its node has been silent since then, and may yet return.
    Disconnect(Timestamp),
    Reconnect,
}

/// An allocation that is to be placed.
#[derive(Debug)]
pub(crate) struct PlacementRequest<'a> {
    pub job: &'a Arc<Job>,
    pub index: u32,
    /// For how many indexes in a row it stands. More than one only for slots that never had an allocation.
    pub slots: u32,
    /// The only node that will do.
    pub node: Option<NodeId>,
    pub canary: bool,
    pub previous: Option<Alloc<'a>>,
    pub cause: Cause,
    pub reschedules: Vec<Reschedule>,
}

impl PlacementRequest<'_> {
    pub fn count<'w>(all: impl IntoIterator<Item = &'w Self>) -> u32
    where
        Self: 'w,
    {
        all.into_iter().fold(0, |sum, wanted| sum.saturating_add(wanted.slots))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The slot is new, or its allocation was lost or evicted.
    Vacancy,
    Migration,
    /// The previous allocation is stopped once this one has a node, and the nodes of its failures are avoided.
    Failure,
    /// The previous allocation is stopped once this one has a node.
    Update,
}

/// The job must be looked at again at a time, on behalf of an allocation.
#[derive(Debug)]
pub(crate) struct WakeUp<'a> {
    pub alloc: Alloc<'a>,
    pub at: Timestamp,
    pub trigger: Trigger,
}

/// What one group needs done.
#[derive(Debug, Default)]
pub(crate) struct GroupWork<'a> {
    pub edits: Vec<(Alloc<'a>, Edit)>,
    /// These take the job's current version and go on running.
    pub in_place: Vec<Alloc<'a>>,
    wakes: Vec<WakeUp<'a>>,
    /// Allocations that were waited for, and then stopped for good.
    given_up: BTreeSet<AllocId>,
    pub placements: Vec<PlacementRequest<'a>>,
    /// Destructive updates, in the order in which to make them.
    pub updates: Vec<PlacementRequest<'a>>,
    /// How many of them may be made now. Each of `placements` that finds a node takes one off.
    pub allowance: usize,
    /// The group's part in a deployment, if it has an update strategy.
    pub rollout: Option<GroupRollout>,
    /// Allocations of other versions are left that could be updated.
    pub outdated: bool,
    /// Something other than `placements` keeps a deployment from succeeding.
    pub unsettled: bool,
    /// It is to run on every node that suits it, and none does.
    pub nowhere: bool,
}

impl<'a> GroupWork<'a> {
    pub fn delayed_reschedules(&self) -> u32 {
        let waiting = self.wakes.iter().filter(|wake| !self.given_up.contains(&wake.alloc.id));
        waiting.filter(|wake| wake.trigger == Trigger::AllocFailure).count() as u32
    }

    pub fn into_wakes(self) -> impl Iterator<Item = WakeUp<'a>> {
        self.wakes.into_iter().filter(move |wake| !self.given_up.contains(&wake.alloc.id))
    }
}

/// What all groups of a job share in one pass.
#[derive(Clone, Copy)]
pub(crate) struct PassContext<'a> {
    pub view: &'a Snapshot,
    pub fleet: &'a Fleet,
    pub now: Timestamp,
    pub meter: &'a Meter<'a>,
    /// Nothing runs in the job's environment for now, and everything keeps its slot.
    pub suspended: bool,
}

/// Reconciles one group of a job that is meant to run.
pub(crate) struct GroupReconciler<'a> {
    pub context: PassContext<'a>,
    pub job: &'a Arc<Job>,
    pub group: &'a TaskGroup,
    /// The latest deployment, if it is of this version.
    pub deployment: Option<&'a Deployment>,
    /// Those of the group.
    pub allocs: &'a [Alloc<'a>],
    /// Those of the whole job.
    pub job_allocs: &'a [Alloc<'a>],
    /// For each pair of versions that has been compared, whether the change is destructive.
    pub verdicts: RefCell<BTreeMap<(Index, Index), bool>>,
    /// Shared by the groups of the job.
    pub room: Rc<JobMemoryCheck>,
}

impl<'a> GroupReconciler<'a> {
    pub fn reconcile(&self, partitions: &mut Partitions, rules: &mut RuleCache<'a>) -> GroupWork<'a> {
        let requirements = rules.requirements(self.job, self.group);
        if self.job.kind.is_per_node() {
            self.per_node(&requirements, partitions, rules)
        } else {
            self.replicated(&requirements)
        }
    }

    /// The group as a version has it.
    pub fn group_in(&self, job: &'a Job) -> Option<&'a TaskGroup> {
        if job.job_modify_index == self.job.job_modify_index {
            return Some(self.group);
        }
        self.context.meter.spend(steps_to_find_group(job, &self.group.name)).then(|| job.group(&self.group.name))?
    }

    /// What it costs to read all that the successor of an allocation, of the version `job`, depends on.
    pub fn steps_for_previous(&self, job: &Job, previous: &Allocation) -> usize {
        let searches = [job, &previous.job].map(|job| steps_to_find_group(job, &self.group.name));
        searches[0] + searches[1] + previous.lineage().reschedules.len() * 12
    }

    fn is_destructive(&self, old: &Job, new: &Job) -> bool {
        let (name, meter) = (&self.group.name, self.context.meter);
        let compare = || {
            let steps = |job| 2 * steps_to_find_group(job, name) + steps_to_compare(job, name);
            !meter.spend(steps(old)) || !meter.spend(steps(new)) || is_destructive(old, new, name)
        };
        let versions = (old.job_modify_index, new.job_modify_index);
        meter.is_aborted() || *self.verdicts.borrow_mut().entry(versions).or_insert_with(compare)
    }

    /// The group's part in a deployment of this version that has not succeeded.
    fn rollout(&self) -> Option<(&'a Deployment, &'a GroupRollout)> {
        let deployment = self.deployment.filter(|it| it.status() != DeploymentStatus::Successful)?;
        Some((deployment, deployment.groups.get(&self.group.name)?))
    }

    /// The deployment is paused or has failed, so the version spreads no further.
    fn is_halted(&self) -> bool {
        self.rollout().is_some_and(|(deployment, _)| deployment.status() != DeploymentStatus::Running)
    }

    /// Slots get no version that they did not have. A deployment that merely ran out of time, with nothing older to
    /// fall back on and nothing unhealthy, does not keep them empty: room may have come late.
    fn holds_back(&self, mut occupants: impl Iterator<Item = Alloc<'a>>) -> bool {
        let timed_out =
            self.deployment.is_some_and(|deployment| deployment.ending == Some(DeploymentOutcome::ProgressDeadline));
        self.is_halted() && (!timed_out || occupants.any(|alloc| !self.is_current(alloc) || alloc.is_unhealthy()))
    }

    fn has_failed(&self) -> bool {
        self.rollout().is_some_and(|(deployment, _)| !deployment.is_active())
    }

    fn in_rollout(&self, alloc: &Allocation) -> bool {
        self.rollout().is_some_and(|(deployment, _)| alloc.deployment_id == Some(deployment.id))
    }

    fn is_current(&self, alloc: &Allocation) -> bool {
        alloc.job_revision == self.job.job_modify_index
    }

    /// The `canary` setting, unless the version has been through a deployment and so needs no canaries.
    fn canary_setting(&self, holders: &[Alloc<'a>]) -> u32 {
        let proven = self.deployment.is_some() || holders.iter().any(|alloc| self.is_current(alloc));
        self.group.rollout().filter(|_| !proven).map_or(0, |update| update.canary)
    }

    fn new_rollout(&self, desired_total: usize, desired_canaries: u32) -> Option<GroupRollout> {
        let update = self.group.rollout().filter(|_| !self.job.kind.is_batch())?;
        let version = || self.context.view.job_entry(&self.job.key())?.current();
        let reverted = || version().is_some_and(|version| version.auto_reverted);
        Some(GroupRollout {
            auto_revert: update.auto_revert,
            auto_promote: update.auto_promote || (desired_canaries > 0 && reverted()),
            progress_deadline: update.progress_deadline,
            desired_canaries,
            desired_total: desired_total.try_into().unwrap_or(u32::MAX),
            ..GroupRollout::default()
        })
    }

    /// Updates in place those of `holders` that can be, and returns the other outdated ones, broken ones first.
    fn update_in_place(
        &self,
        requirements: &Requirements<'_>,
        holders: &[Alloc<'a>],
        work: &mut GroupWork<'a>,
    ) -> Vec<Alloc<'a>> {
        if self.has_failed() || holders.iter().all(|alloc| self.is_current(alloc)) {
            return Vec::new();
        }
        let info = |alloc: &Allocation| self.context.fleet.node(alloc.node_id).map(|node| &*node.info);
        let mut distribution = Distribution::new(requirements);
        if requirements.count_other_groups() && self.context.meter.spend(self.job_allocs.len()) {
            let others = self.job_allocs.iter().filter(|it| it.is_live() && it.group != self.group.name);
            others.filter_map(|alloc| info(alloc)).for_each(|node| distribution.count(node, Relation::OtherGroup, 1));
        }
        let current = holders.iter().filter(|alloc| self.is_current(alloc));
        current.filter_map(|alloc| info(alloc)).for_each(|node| distribution.count(node, Relation::Sibling, 1));

        let mut replaced = Vec::new();
        for alloc in holders.iter().copied().filter(|alloc| !self.is_current(alloc)) {
            let destructive =
                self.is_destructive(&alloc.job, self.job) || !self.room.is_on(alloc.node_id, self.job, self.context);
            match info(alloc).filter(|node| {
                !destructive && requirements.allow_existing(node) && distribution.violation(node).is_none()
            }) {
                Some(node) => {
                    distribution.count(node, Relation::Sibling, 1);
                    work.in_place.push(alloc);
                    work.outdated = true;
                }
                None => replaced.push(alloc),
            }
        }
        // Replacing one that is away for a restart takes no further instance out of service.
        replaced.sort_by_key(|alloc| (!alloc.is_unhealthy(), !alloc.is_down_for_restart()));
        replaced
    }

    /// How many destructive updates may start, given the allocations that hold or last held the group's slots, and
    /// those of them that are to be replaced.
    fn allowance(&self, occupants: impl Iterator<Item = Alloc<'a>>, outdated: &[Alloc<'a>]) -> usize {
        let Some(update) = self.group.rollout().filter(|_| !self.job.kind.is_batch()) else { return usize::MAX };
        let mut allowance = if self.is_halted() { 0 } else { update.max_parallel as usize };
        // An outdated one that is down for a restart is replaced first, and takes its part of the allowance then.
        let replaced: BTreeSet<_> = outdated.iter().filter(|it| it.is_down_for_restart()).map(|it| it.id).collect();
        for alloc in occupants {
            let is_starting = self.in_rollout(alloc) && !alloc.is_healthy();
            let is_restarting = alloc.is_down_for_restart() && !replaced.contains(&alloc.id);
            if is_starting && alloc.is_unhealthy() {
                return 0;
            }
            if alloc.is_live() && (is_starting || is_restarting) {
                allowance = allowance.saturating_sub(1);
            }
        }
        allowance
    }

    fn wanted(&self, index: u32, previous: Option<Alloc<'a>>, cause: Cause) -> PlacementRequest<'a> {
        PlacementRequest {
            job: self.job,
            index,
            slots: 1,
            node: None,
            canary: false,
            previous,
            cause,
            reschedules: Vec::new(),
        }
    }
}

fn steps_to_find_group(job: &Job, name: &str) -> usize {
    job.task_groups.len() * (1 + name.len() / 128) / 8
}
