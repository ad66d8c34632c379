//! A deployment: the rollout of one job version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Index,
    alloc::Allocation,
    id::{AllocId, DeploymentId, GroupName, JobKey},
    time::{Nanos, Timestamp},
};

words!(DeploymentStatus {
    Running = "running",
    Paused = "paused",
    Successful = "successful",
    Cancelled = "cancelled",
    Failed = "failed",
});

impl DeploymentStatus {
    /// A deployment that is not active never changes status again.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Paused)
    }
}

words!(
    /// Why a deployment ended. The words are those that Nomad's tools show.
    DeploymentOutcome {
        Completed = "Deployment completed successfully",
        JobStopped = "Cancelled because job is stopped",
        NewerVersion = "Cancelled due to newer version of job",
        UnhealthyAllocations = "Failed due to unhealthy allocations",
        ProgressDeadline = "Failed due to progress deadline",
        MarkedFailed = "Deployment marked as failed",
    }
);

/// The result of `auto_revert` when a deployment failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rollback {
    To(u64),
    SameAs(u64),
    NoStableVersion,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub id: DeploymentId,
    pub job_key: JobKey,
    pub job_version: u64,
    /// The `job_modify_index` of that version.
    pub job_revision: Index,
    pub job_create_index: Index,
    pub groups: BTreeMap<GroupName, GroupRollout>,
    pub paused: bool,
    pub ending: Option<DeploymentOutcome>,
    pub rollback: Option<Rollback>,
    /// Why the stable version could not be registered again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_refusal: Option<String>,
    pub eval_priority: u32,
    pub create_index: Index,
    pub modify_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl Deployment {
    pub fn status(&self) -> DeploymentStatus {
        match self.ending {
            None if self.paused => DeploymentStatus::Paused,
            None => DeploymentStatus::Running,
            Some(DeploymentOutcome::Completed) => DeploymentStatus::Successful,
            Some(DeploymentOutcome::JobStopped | DeploymentOutcome::NewerVersion) => DeploymentStatus::Cancelled,
            Some(
                DeploymentOutcome::UnhealthyAllocations
                | DeploymentOutcome::ProgressDeadline
                | DeploymentOutcome::MarkedFailed,
            ) => DeploymentStatus::Failed,
        }
    }

    pub fn is_active(&self) -> bool {
        self.ending.is_none()
    }

    pub fn needs_promotion(&self) -> bool {
        self.groups.values().any(GroupRollout::needs_promotion)
    }

    /// Every group that has canaries promotes them by itself.
    pub fn promotes_itself(&self) -> bool {
        self.groups.values().all(|group| group.desired_canaries == 0 || group.auto_promote)
    }

    /// Gives each group that has begun its whole `progress_deadline` again.
    pub fn restart_deadlines(&mut self, now: Timestamp) {
        for group in self.groups.values_mut().filter(|group| group.require_progress_by.is_some()) {
            group.note_progress(now);
        }
    }

    /// Worked out from the state each time, so it cannot fall behind.
    pub fn description(&self) -> String {
        let Some(ending) = self.ending else {
            return match (self.paused, self.needs_promotion(), self.promotes_itself()) {
                (true, ..) => "Deployment is paused",
                (false, false, _) => "Deployment is running",
                (false, true, true) => "Deployment is running pending automatic promotion",
                (false, true, false) => "Deployment is running but requires manual promotion",
            }
            .to_owned();
        };
        match self.rollback {
            None => match &self.rollback_refusal {
                None => ending.to_string(),
                Some(why) => format!("{ending} - not rolling back, as the stable job version is refused: {why}"),
            },
            Some(Rollback::To(version)) => format!("{ending} - rolling back to job version {version}"),
            Some(Rollback::SameAs(version)) => format!(
                "{ending} - not rolling back to stable job version {version} as current job has same specification"
            ),
            Some(Rollback::NoStableVersion) => format!("{ending} - no stable job version to auto revert to"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupRollout {
    pub auto_revert: bool,
    pub auto_promote: bool,
    pub progress_deadline: Nanos,
    pub promoted: bool,
    pub desired_canaries: u32,
    pub desired_total: u32,

    // Kept up to date by the store as allocations are written. The counts are only for display: they do not fall when
    // an allocation dies, so decisions go by the allocations themselves.
    pub require_progress_by: Option<Timestamp>,
    pub placed_canaries: Vec<AllocId>,
    pub placed: u32,
    pub healthy: u32,
    pub unhealthy: u32,
}

impl GroupRollout {
    pub fn needs_promotion(&self) -> bool {
        self.desired_canaries > 0 && !self.promoted
    }

    /// When `deployment` fails if this group, with these allocations, is still short of healthy ones.
    pub fn deadline<'a>(
        &self,
        deployment: &Deployment,
        allocs: impl Iterator<Item = &'a Allocation>,
    ) -> Option<Timestamp> {
        let allowed = self.progress_deadline;
        if deployment.paused || allowed <= Nanos::ZERO {
            return None;
        }
        // A first rollout may wait for room for ever, but canaries that fit nowhere are a failed update.
        let unplaced = self.needs_promotion().then(|| deployment.modify_time + allowed);
        // One that was healthy and is gone, as after a drain, leaves time for its replacement.
        let setbacks = allocs.filter(|alloc| alloc.is_healthy() && !alloc.is_live());
        let deadline = self.require_progress_by.or(unplaced)?;
        Some(setbacks.map(|alloc| alloc.modify_time + allowed).fold(deadline, Timestamp::max))
    }

    /// Gives the group one more `progress_deadline` from `time`. The deadline never moves back.
    pub fn note_progress(&mut self, time: Timestamp) {
        if self.progress_deadline > Nanos::ZERO {
            self.require_progress_by = self.require_progress_by.max(Some(time + self.progress_deadline));
        }
    }
}
