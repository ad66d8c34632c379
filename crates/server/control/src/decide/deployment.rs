//! The deployment watcher: it asks for evaluations, promotes canaries, and fails what makes no progress.
//!
//! Invariant: it goes by the allocations themselves, never by the deployment's counts or by which change woke it.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use tarpan_model::{
    Index,
    alloc::{Allocation, ClientStatus, DesiredStatus, Transition},
    cluster::SyncStatus,
    deployment::{Deployment, DeploymentOutcome, GroupRollout},
    eval::{EvalStatus, Trigger},
    id::{DeploymentId, GroupName, Namespace},
    time::Timestamp,
};
use tarpan_state::{
    JobEntry, Snapshot, Table, Topic,
    command::{EvalRequest, FailDeployment, PromoteDeployment, Transitions},
};

use super::{Action, Decider, Decision, MOST_MARKS};

/// Watches the active deployments of one environment.
#[derive(Debug)]
pub struct DeploymentDecider {
    namespace: Namespace,
    /// For each deployment that needed nothing: the index of its job then, and its next deadline.
    quiet: BTreeMap<DeploymentId, (Index, Option<Timestamp>)>,
}

impl DeploymentDecider {
    pub fn new(namespace: Namespace) -> Self {
        Self { namespace, quiet: BTreeMap::new() }
    }
}

impl Decider for DeploymentDecider {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let mut decision = Decision::watching(Topic::Within(Table::Deployments, self.namespace.clone()));
        decision.watch.push(Topic::Within(Table::Environments, self.namespace.clone()));
        if view.is_suspended(&self.namespace) {
            return decision;
        }
        let was_quiet = std::mem::take(&mut self.quiet);
        for deployment in view.active_deployments(&self.namespace) {
            let Some(entry) = view.job_entry(&deployment.job_key) else { continue };
            let next = match was_quiet.get(&deployment.id) {
                Some(&(index, until)) if index == entry.touched() && until.is_none_or(|time| now < time) => {
                    Next::Wait(until)
                }
                _ => next_step(view, deployment, entry, now),
            };
            match next {
                Next::Act(action) => decision.actions.push(action),
                Next::Wait(until) => {
                    self.quiet.insert(deployment.id, (entry.touched(), until));
                    until.into_iter().for_each(|time| decision.wake_by(time));
                }
            }
        }
        if view.active_deployments(&self.namespace).next().is_some() {
            decision.watch.push(Topic::Within(Table::Allocs, self.namespace.clone()));
        }
        decision
    }
}

enum Next {
    Act(Action),
    Wait(Option<Timestamp>),
}

/// One group of a deployment, with its allocations.
struct Group<'a> {
    name: &'a GroupName,
    rollout: &'a GroupRollout,
    allocs: Vec<&'a Allocation>,
}

fn next_step(view: &Snapshot, deployment: &Deployment, entry: &JobEntry, now: Timestamp) -> Next {
    // The scheduler is about to cancel the deployment of a job that has moved on.
    if entry.job().is_none_or(|job| job.job_modify_index != deployment.job_revision) {
        return Next::Wait(None);
    }
    let mut own: BTreeMap<&GroupName, Vec<&Allocation>> = BTreeMap::new();
    for alloc in entry.allocs().filter(|alloc| alloc.deployment_id == Some(deployment.id)) {
        own.entry(&alloc.group).or_default().push(alloc);
    }
    let groups: Vec<_> = (deployment.groups.iter())
        .map(|(name, rollout)| Group { name, rollout, allocs: own.remove(name).unwrap_or_default() })
        .collect();
    // While the silence of its nodes may be the leader's fault, so may the lack of progress.
    let is_on_silent_node = |alloc: &Arc<Allocation>| {
        alloc.is_live()
            && alloc.status() != ClientStatus::Unknown
            && view
                .node(alloc.node_id)
                .is_some_and(|node| node.loss_deferral.is_some() || node.sync_status != SyncStatus::Synced)
    };
    let is_any_on_silent_node = LazyCell::new(|| entry.allocs().any(is_on_silent_node));
    let deadline = |group: &Group<'_>| group.deadline(deployment).filter(|time| *time > now || !*is_any_on_silent_node);
    let fail = |ending, at_fault: &dyn Fn(&Group<'_>) -> bool| {
        let names: Vec<_> = groups.iter().filter(|group| at_fault(group)).map(|group| group.name.clone()).collect();
        (!names.is_empty()).then(|| Action::submit(FailDeployment { id: deployment.id, ending, groups: Some(names) }))
    };
    let action = fail(DeploymentOutcome::UnhealthyAllocations, &|group| group.is_beyond_repair())
        .or_else(|| fail(DeploymentOutcome::ProgressDeadline, &|group| deadline(group).is_some_and(|time| time <= now)))
        .or_else(|| promotion(deployment, &groups))
        .or_else(|| transitions(deployment, entry, &groups));
    action.map_or_else(|| Next::Wait(groups.iter().filter_map(deadline).min()), Next::Act)
}

fn promotion(deployment: &Deployment, groups: &[Group<'_>]) -> Option<Action> {
    let ready = !deployment.paused
        && deployment.needs_promotion()
        && deployment.promotes_itself()
        && groups.iter().all(|group| !group.rollout.needs_promotion() || !group.is_short());
    ready.then(|| Action::submit(PromoteDeployment { id: deployment.id, groups: None }))
}

/// Marks failed allocations for rescheduling, and has the scheduler see every verdict that it has not seen yet.
fn transitions(deployment: &Deployment, entry: &JobEntry, groups: &[Group<'_>]) -> Option<Action> {
    let mut update = Transitions::default();
    let allocs = || groups.iter().flat_map(|group| &group.allocs);
    let broken =
        allocs().filter(|alloc| is_current(alloc) && (alloc.is_unhealthy() || alloc.status() == ClientStatus::Failed));
    for alloc in broken.filter(|alloc| alloc.transition.reschedule != Some(true)).take(MOST_MARKS) {
        update.mark(alloc.id, Transition { reschedule: Some(true), ..Transition::default() });
    }
    let last_healthy = allocs().filter(|alloc| alloc.is_healthy()).map(|alloc| alloc.health_index).max();
    let is_seen = |index| {
        entry.evals().rev().any(|eval| match eval.status {
            EvalStatus::Pending => eval.wait_until.is_none() && eval.modify_index >= index,
            EvalStatus::Complete | EvalStatus::Blocked => eval.snapshot_index >= index,
            // It comes with a follow-up, and asking again sooner would only fail again.
            EvalStatus::Failed => eval.modify_index >= index,
            EvalStatus::Canceled => false,
        })
    };
    if update.is_empty() && last_healthy.is_none_or(is_seen) {
        return None;
    }
    let (job, deployment_id) = (deployment.job_key.clone(), Some(deployment.id));
    update.evaluate(EvalRequest { job, trigger: Trigger::DeploymentWatcher, node_id: None, deployment_id });
    Some(Action::Transitions(update))
}

/// It has been neither stopped nor replaced.
fn is_current(alloc: &Allocation) -> bool {
    alloc.desired == DesiredStatus::Run && alloc.lineage().next.is_none()
}

impl Group<'_> {
    /// An allocation is unhealthy, and there is no time or no attempt left to replace it.
    fn is_beyond_repair(&self) -> bool {
        self.allocs.iter().filter(|alloc| is_current(alloc) && alloc.is_unhealthy()).any(|alloc| {
            let policy = alloc.task_group().and_then(|group| group.reschedule_policy.as_ref());
            let failed_at = alloc.health.map_or(alloc.modify_time, |verdict| verdict.time);
            self.rollout.progress_deadline.is_zero()
                || !policy.is_some_and(|p| alloc.has_reschedules_left(p, failed_at))
        })
    }

    /// It has fewer live, healthy allocations than its present stage needs.
    fn is_short(&self) -> bool {
        let healthy = self.allocs.iter().filter(|alloc| alloc.is_live() && alloc.is_healthy());
        if self.rollout.needs_promotion() {
            healthy.filter(|alloc| alloc.canary).count() < self.rollout.desired_canaries as usize
        } else {
            healthy.count() < self.rollout.desired_total as usize
        }
    }

    /// When the deployment fails unless this group makes progress.
    fn deadline(&self, deployment: &Deployment) -> Option<Timestamp> {
        self.rollout.deadline(deployment, self.allocs.iter().copied()).filter(|_| self.is_short())
    }
}
