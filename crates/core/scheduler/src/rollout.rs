//! What a plan does to its job's deployments: it starts, cancels, resizes and completes them.

use std::sync::Arc;

use tarpan_model::{
    deployment::{Deployment, DeploymentOutcome, DeploymentStatus},
    eval::Evaluation,
    id::{DeploymentId, GroupName},
    job::Job,
    time::Timestamp,
};
use tarpan_state::{Plan, Revised};

use crate::{
    place::PlacementResult,
    reconcile::{GroupReconciler, GroupWork},
};

/// The deployment that a plan's allocations belong to.
#[derive(Debug)]
pub(crate) struct PlannedDeployment {
    deployment: Deployment,
    is_new: bool,
    unsettled: bool,
}

/// Cancels the latest deployment if it is active and `job`, the version that is meant to run, is not its own.
pub(crate) fn cancel_if_superseded(job: Option<&Job>, plan: &mut Plan) {
    let Some(latest) = plan.deployment.as_mut().filter(|latest| latest.before.is_active()) else { return };
    latest.after.ending = match job {
        None => Some(DeploymentOutcome::JobStopped),
        Some(job) if job.job_modify_index != latest.before.job_revision => Some(DeploymentOutcome::NewerVersion),
        Some(_) => None,
    };
}

impl PlannedDeployment {
    /// The active deployment of the job's version, or a new one if that version has yet to be rolled out.
    pub fn of(
        job: &Job,
        current: Option<&Arc<Deployment>>,
        groups: &[(GroupReconciler<'_>, GroupWork<'_>)],
        eval: &Evaluation,
        now: Timestamp,
        rng: &mut fastrand::Rng,
    ) -> Option<Self> {
        if let Some(current) = current.filter(|current| current.status() != DeploymentStatus::Successful) {
            let deployment = current.is_active().then(|| Deployment::clone(current))?;
            return Some(Self { deployment, is_new: false, unsettled: false });
        }
        let has_run = |reconciler: &GroupReconciler<'_>| {
            reconciler.allocs.iter().any(|it| it.job_revision == job.job_modify_index)
        };
        let is_first = || current.is_none() && !groups.iter().any(|(reconciler, _)| has_run(reconciler));
        let rolled = || groups.iter().filter_map(|(reconciler, work)| Some((reconciler, work, work.rollout.clone()?)));
        let any = |test: fn(&GroupWork<'_>) -> bool| rolled().any(|(_, work, _)| test(work));
        if !(any(|work| work.outdated) || (any(|work| !work.placements.is_empty()) && is_first())) {
            return None;
        }
        let groups = rolled().map(|(reconciler, work, mut rollout)| {
            // An update that finds no room must fail in time. A first rollout may wait for room as long as it takes.
            if work.outdated {
                rollout.note_progress(now);
            }
            (reconciler.group.name.clone(), rollout)
        });
        let deployment = Deployment {
            id: DeploymentId::random(rng),
            job_key: job.key(),
            job_version: job.version,
            job_revision: job.job_modify_index,
            job_create_index: job.create_index,
            groups: groups.collect(),
            eval_priority: eval.priority,
            ..Deployment::default()
        };
        Some(Self { deployment, is_new: true, unsettled: true })
    }

    /// Its id, if the group is part of it.
    pub fn id_for(&self, group: &GroupName) -> Option<DeploymentId> {
        self.deployment.groups.contains_key(group).then_some(self.deployment.id)
    }

    pub fn record_group(&mut self, reconciler: &GroupReconciler<'_>, work: &GroupWork<'_>, placed: &PlacementResult) {
        let Some(group) = self.deployment.groups.get_mut(&reconciler.group.name) else { return };
        self.unsettled |= work.unsettled || placed.newcomers > 0;
        // Nodes come and go while it runs.
        if let Some(now) = work.rollout.as_ref().filter(|_| reconciler.job.kind.is_per_node()) {
            (group.desired_total, group.desired_canaries) =
                (now.desired_total + placed.newcomers, now.desired_canaries);
        }
    }

    /// Writes it into the plan, and returns its id unless it turned out to have nothing to roll out.
    pub fn finish(mut self, unfinished: bool, plan: &mut Plan) -> Option<DeploymentId> {
        let id = self.deployment.id;
        if self.is_new {
            let has_work = self.deployment.groups.values().any(|group| group.desired_total > 0);
            plan.new_deployment = Some(has_work.then_some(self.deployment)?);
        } else if let Some(Revised { after, .. }) = &mut plan.deployment {
            if !self.unsettled && !unfinished && !self.deployment.paused {
                self.deployment.ending = Some(DeploymentOutcome::Completed);
            }
            *after = self.deployment;
        }
        Some(id)
    }
}
