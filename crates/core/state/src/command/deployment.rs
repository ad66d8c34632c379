//! Promoting, pausing and failing deployments, by hand or by their watcher.

use tarpan_model::{
    alloc::{Allocation, HealthVerdict},
    deployment::{Deployment, DeploymentOutcome, Rollback},
    eval::{Evaluation, Trigger},
    id::{AllocId, DeploymentId, EvalId, GroupName},
    job::Job,
    job_record::JobVersion,
};

use super::checked::Checked;
use crate::{Command, Refusal, Txn, refusal::refuse};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DeploymentUpdated {
    pub eval: Option<EvalId>,
    /// The old version that was registered again.
    pub reverted_to: Option<u64>,
}

/// Promotes all of the groups or none. Without a list, those are the groups that have canaries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PromoteDeployment {
    pub id: DeploymentId,
    pub groups: Option<Vec<GroupName>>,
}

impl Command for PromoteDeployment {
    type Output = DeploymentUpdated;
    const CAUSE: &str = "DeploymentPromotion";

    fn apply(self, txn: &mut Txn<'_>) -> Result<DeploymentUpdated, Refusal> {
        let mut deployment = txn.active_deployment(self.id, "can't promote terminal deployment")?;
        if self.groups.as_ref().is_some_and(Vec::is_empty) {
            refuse!("say what to promote: set All, or name Groups");
        }
        if let Some(unknown) = self.groups.iter().flatten().find(|name| !deployment.groups.contains_key(*name)) {
            refuse!("the deployment has no task group {unknown:?}");
        }
        let mut canaries = Vec::new();
        for (name, group) in &mut deployment.groups {
            if !group.needs_promotion() || self.groups.as_ref().is_some_and(|chosen| !chosen.contains(name)) {
                continue;
            }
            let own =
                txn.allocs_of(&deployment.job_key).filter(|a| a.deployment_id == Some(self.id) && a.group == *name);
            let live: Vec<_> = own.filter(|alloc| alloc.canary && alloc.is_live()).collect();
            let healthy = live.iter().filter(|alloc| alloc.is_healthy()).count();
            if healthy < group.desired_canaries as usize {
                refuse!("Task group {name:?} has {healthy}/{} healthy allocations", group.desired_canaries);
            }
            group.promoted = true;
            group.note_progress(txn.now);
            canaries.extend(live.into_iter().map(|alloc| Allocation::clone(alloc)));
        }
        if canaries.is_empty() {
            refuse!("no canaries to promote");
        }
        for mut alloc in canaries {
            alloc.canary = false;
            txn.put_alloc(alloc);
        }
        Ok(txn.update_deployment(deployment, true))
    }
}

#[derive(Debug, Clone)]
pub struct PauseDeployment {
    pub id: DeploymentId,
    pub pause: bool,
}

impl Command for PauseDeployment {
    type Output = DeploymentUpdated;
    const CAUSE: &str = "DeploymentStatusUpdate";

    fn apply(self, txn: &mut Txn<'_>) -> Result<DeploymentUpdated, Refusal> {
        let verb = if self.pause { "pause" } else { "resume" };
        let mut deployment = txn.active_deployment(self.id, &format!("can't {verb} terminal deployment"))?;
        deployment.paused = self.pause;
        deployment.restart_deadlines(txn.now);
        Ok(txn.update_deployment(deployment, !self.pause))
    }
}

/// Fails a deployment and, if a group at fault has `auto_revert`, registers the newest stable version again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailDeployment {
    pub id: DeploymentId,
    pub ending: DeploymentOutcome,
    /// The groups at fault; `None` for all.
    pub groups: Option<Vec<GroupName>>,
}

impl FailDeployment {
    pub fn by_hand(id: DeploymentId) -> Self {
        Self { id, ending: DeploymentOutcome::MarkedFailed, groups: None }
    }
}

impl Command for FailDeployment {
    type Output = DeploymentUpdated;
    const CAUSE: &str = "DeploymentStatusUpdate";

    fn apply(self, txn: &mut Txn<'_>) -> Result<DeploymentUpdated, Refusal> {
        let mut deployment = txn.active_deployment(self.id, "can't fail terminal deployment")?;
        deployment.ending = Some(self.ending);
        let at_fault = |name| self.groups.as_ref().is_none_or(|groups| groups.contains(name));
        if deployment.groups.iter().any(|(name, group)| group.auto_revert && at_fault(name)) {
            match txn.roll_back(&deployment) {
                Ok(rollback) => deployment.rollback = rollback,
                // The deployment fails all the same, or its watcher would ask again and again.
                Err(refusal) => deployment.rollback_refusal = Some(refusal.to_string()),
            }
        }
        let reverted_to = if let Some(Rollback::To(version)) = deployment.rollback { Some(version) } else { None };
        Ok(DeploymentUpdated { reverted_to, ..txn.update_deployment(deployment, true) })
    }
}

/// Sets the health of allocations by hand. Any unhealthy one fails the deployment.
#[derive(Debug, Clone)]
pub struct SetAllocHealth {
    pub id: DeploymentId,
    pub healthy: Vec<AllocId>,
    pub unhealthy: Vec<AllocId>,
}

impl Command for SetAllocHealth {
    type Output = DeploymentUpdated;
    const CAUSE: &str = "DeploymentAllocHealth";

    fn apply(self, txn: &mut Txn<'_>) -> Result<DeploymentUpdated, Refusal> {
        let deployment = txn.active_deployment(self.id, "can't set health of allocations for a terminal deployment")?;
        if self.healthy.is_empty() && self.unhealthy.is_empty() {
            refuse!("must specify at least one healthy/unhealthy allocation ID");
        }
        let mut at_fault = Vec::new();
        for (id, healthy) in self.healthy.iter().map(|id| (id, true)).chain(self.unhealthy.iter().map(|id| (id, false)))
        {
            let Some(old) = txn.alloc(*id).filter(|alloc| alloc.deployment_id == Some(self.id)) else {
                refuse!("alloc {id} is not part of deployment {}", self.id);
            };
            let mut alloc = Allocation::clone(old);
            alloc.health = Some(HealthVerdict { healthy, time: txn.now });
            at_fault.extend((!healthy).then(|| alloc.group.clone()));
            txn.put_alloc(alloc);
        }
        if at_fault.is_empty() {
            return Ok(txn.update_deployment(deployment, true));
        }
        FailDeployment { id: self.id, ending: DeploymentOutcome::UnhealthyAllocations, groups: Some(at_fault) }
            .apply(txn)
    }
}

impl Txn<'_> {
    fn active_deployment(&self, id: DeploymentId, otherwise: &str) -> Result<Deployment, Refusal> {
        let deployment = self.deployment(id).ok_or_else(|| Refusal::not_found("deployment"))?;
        if !deployment.is_active() {
            refuse!("{otherwise}");
        }
        Ok(Deployment::clone(deployment))
    }

    /// `None` if the job has moved on from the failed version, which a revert must then not undo.
    fn roll_back(&mut self, failed: &Deployment) -> Result<Option<Rollback>, Refusal> {
        let Some(entry) = self.job_entry(&failed.job_key) else { return Ok(None) };
        let Some(current) = entry.job().filter(|job| job.job_modify_index == failed.job_revision) else {
            return Ok(None);
        };
        let Some(stable) = entry.history().find(|version| version.stable).cloned() else {
            return Ok(Some(Rollback::NoStableVersion));
        };
        if stable.job.same_spec(current) {
            return Ok(Some(Rollback::SameAs(stable.job.version)));
        }
        self.check_restrictions(&stable.job)?;
        let version = JobVersion { auto_reverted: true, ..stable.origin() };
        self.put_version(Checked::new(Job::clone(&stable.job))?, version);
        Ok(Some(Rollback::To(stable.job.version)))
    }

    fn update_deployment(&mut self, deployment: Deployment, evaluate: bool) -> DeploymentUpdated {
        let job = self.job(&deployment.job_key).filter(|_| evaluate).cloned();
        let eval = job.map(|job| Evaluation {
            deployment_id: Some(deployment.id),
            priority: if deployment.eval_priority > 0 { deployment.eval_priority } else { job.priority },
            ..Evaluation::new(self.eval_id(&deployment.job_key), &job, Trigger::DeploymentWatcher)
        });
        let updated = DeploymentUpdated { eval: eval.as_ref().map(|eval| eval.id), reverted_to: None };
        self.put_deployment(deployment);
        eval.into_iter().for_each(|eval| self.put_eval(eval));
        updated
    }
}
