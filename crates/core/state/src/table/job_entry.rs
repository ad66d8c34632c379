//! Everything that belongs to one job, in one place.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use tarpan_model::{
    Index,
    alloc::{Allocation, ClientStatus},
    cluster::JobHold,
    deployment::Deployment,
    eval::{EvalStatus, Evaluation},
    id::{AllocId, DeploymentId, EvalId, GroupName},
    job::{Job, JobType},
    job_record::{JobRecord, JobStatus, JobVersion},
};

/// After a purge it stays, without a record, for as long as allocations or evaluations name the job.
#[derive(Debug, Clone, Default)]
pub struct JobEntry {
    pub(super) record: Option<Arc<JobRecord>>,
    pub(super) versions: OrdMap<Index, Arc<JobVersion>>,
    pub(super) evals: OrdMap<(Index, EvalId), Arc<Evaluation>>,
    pub(super) open_evals: OrdSet<(Index, EvalId)>,
    pub(super) deployments: OrdMap<(Index, DeploymentId), Arc<Deployment>>,
    allocs: OrdMap<AllocId, Arc<Allocation>>,
    /// By the job's `create_index` too, so that a purged job's allocations do not count for its successor.
    status_counts: Vec<(Index, GroupName, AllocStatusCounts)>,
    live_allocs: u32,
    /// The live ones that wait to restart, or have restarted and are not healthy yet.
    restarting_allocs: u32,
    pub(super) touched: Index,
}

/// How many allocations of a group have each status.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AllocStatusCounts {
    pub starting: u32,
    pub running: u32,
    pub complete: u32,
    pub failed: u32,
    pub lost: u32,
    pub unknown: u32,
}

impl AllocStatusCounts {
    fn of(&mut self, status: ClientStatus) -> &mut u32 {
        match status {
            ClientStatus::Pending => &mut self.starting,
            ClientStatus::Running => &mut self.running,
            ClientStatus::Complete => &mut self.complete,
            ClientStatus::Failed => &mut self.failed,
            ClientStatus::Lost => &mut self.lost,
            ClientStatus::Unknown => &mut self.unknown,
        }
    }
}

impl JobEntry {
    pub fn record(&self) -> Option<&Arc<JobRecord>> {
        self.record.as_ref()
    }

    pub fn current(&self) -> Option<&Arc<JobVersion>> {
        self.versions.get(&self.record.as_ref()?.revision)
    }

    pub fn job(&self) -> Option<&Arc<Job>> {
        self.current().map(|version| &version.job)
    }

    /// The version with this `job_modify_index`, even if only an old allocation keeps it.
    pub fn revision(&self, revision: Index) -> Option<&Arc<JobVersion>> {
        self.versions.get(&revision)
    }

    /// The job's history, newest first.
    pub fn history(&self) -> impl Iterator<Item = &Arc<JobVersion>> {
        let created = self.job().map(|job| job.create_index);
        let own = self.versions.values().rev().filter(|version| !version.foreign);
        own.take_while(move |version| Some(version.job.create_index) == created)
    }

    pub fn version(&self, number: u64) -> Option<&Arc<JobVersion>> {
        self.history().find(|version| version.job.version == number)
    }

    pub(crate) fn all_versions(&self) -> impl Iterator<Item = &Arc<JobVersion>> {
        self.versions.values()
    }

    /// By id. Those of a purged job of the same name are included; their `job.create_index` tells them apart.
    pub fn allocs(&self) -> impl ExactSizeIterator<Item = &Arc<Allocation>> {
        self.allocs.values()
    }

    /// Oldest first.
    pub fn evals(&self) -> impl DoubleEndedIterator<Item = &Arc<Evaluation>> {
        self.evals.values()
    }

    /// The pending and blocked ones, oldest first.
    pub fn open_evals(&self) -> impl Iterator<Item = &Arc<Evaluation>> {
        self.open_evals.iter().filter_map(|key| self.evals.get(key))
    }

    /// Oldest first.
    pub fn deployments(&self) -> impl DoubleEndedIterator<Item = &Arc<Deployment>> {
        self.deployments.values()
    }

    /// The newest, even if it is of a purged job of the same name.
    pub fn latest_deployment(&self) -> Option<&Arc<Deployment>> {
        self.deployments().next_back()
    }

    /// The groups that have allocations of the present job.
    pub fn status_counts(&self) -> impl Iterator<Item = (&GroupName, AllocStatusCounts)> {
        let created = self.job().map(|job| job.create_index);
        self.status_counts
            .iter()
            .filter(move |counts| Some(counts.0) == created)
            .map(|(_, group, counts)| (group, *counts))
    }

    pub fn status_counts_of(&self, group: &str) -> AllocStatusCounts {
        self.status_counts().find(|(name, _)| **name == group).map(|(_, counts)| counts).unwrap_or_default()
    }

    pub fn hold(&self) -> Option<JobHold> {
        self.record.as_ref()?.hold()
    }

    /// It has work that is not placed because it may have run.
    pub fn waits_for_release(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.hold().is_some() && !record.queued.is_empty())
    }

    /// Only nodes knew the job, and it has neither been stopped nor finished there.
    pub fn is_undecided(&self) -> bool {
        let lasts = |alloc: &Arc<Allocation>| alloc.is_live() || !alloc.job.kind.is_batch() && alloc.holds_slot();
        self.hold() == Some(JobHold::Unknown) && self.allocs().any(lasts)
    }

    /// The newest evaluation, if the scheduler has given up on the present version with it. The job's work is not done.
    pub fn failed_eval(&self) -> Option<&Arc<Evaluation>> {
        let newest = self.evals().next_back().filter(|eval| eval.status == EvalStatus::Failed)?;
        self.job().is_some_and(|job| !job.stop && job.job_modify_index <= newest.modify_index).then_some(newest)
    }

    pub fn status(&self) -> JobStatus {
        match self.job() {
            _ if self.live_allocs > 0 => JobStatus::Running,
            None => JobStatus::Dead,
            Some(job) if job.stop => JobStatus::Dead,
            Some(_) if self.record.as_ref().is_some_and(|record| record.quarantine.is_some()) => JobStatus::Pending,
            Some(_) if self.hold() == Some(JobHold::Unknown) => JobStatus::Dead,
            Some(_) if self.waits_for_release() => JobStatus::Pending,
            Some(job) if job.is_parent() || job.kind == JobType::System => JobStatus::Running,
            Some(_) if self.open_evals.is_empty() && self.failed_eval().is_none() => JobStatus::Dead,
            Some(_) => JobStatus::Pending,
        }
    }

    /// Restarts that templates cause are waiting, under way or halted.
    pub(crate) fn has_restarts(&self) -> bool {
        self.restarting_allocs > 0 || self.record.as_ref().is_some_and(|record| !record.restart_halts.is_empty())
    }

    /// When anything in here last changed.
    pub fn touched(&self) -> Index {
        self.touched
    }

    pub(crate) fn rows(&self) -> usize {
        self.versions.len() + self.allocs.len() + self.evals.len() + self.deployments.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.record.is_none()
            && self.versions.is_empty()
            && self.allocs.is_empty()
            && self.evals.is_empty()
            && self.deployments.is_empty()
    }

    pub(super) fn write_alloc(&mut self, id: AllocId, row: Option<Arc<Allocation>>) {
        if let Some(new) = &row {
            self.count(new, 1);
        }
        if let Some(old) = super::set(&mut self.allocs, id, row) {
            self.count(&old, -1);
        }
    }

    fn count(&mut self, alloc: &Allocation, change: i32) {
        if alloc.is_live() {
            self.live_allocs = self.live_allocs.saturating_add_signed(change);
            if alloc.observed.restart.is_some() {
                self.restarting_allocs = self.restarting_allocs.saturating_add_signed(change);
            }
        }
        let found =
            self.status_counts.iter().position(|counts| counts.0 == alloc.job.create_index && counts.1 == alloc.group);
        let at = found.unwrap_or_else(|| {
            self.status_counts.push((alloc.job.create_index, alloc.group.clone(), AllocStatusCounts::default()));
            self.status_counts.len() - 1
        });
        let count = self.status_counts[at].2.of(alloc.status());
        *count = count.saturating_add_signed(change);
        if self.status_counts[at].2 == AllocStatusCounts::default() {
            self.status_counts.remove(at);
        }
    }
}
