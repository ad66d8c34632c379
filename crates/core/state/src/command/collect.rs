//! Deleting records that nothing needs any more.
//!
//! Invariant: collection never changes what the scheduler would do. A finished batch allocation, or a failed one that
//! was not replaced, stays for as long as its job wants it, since without it the work would run again. So does one
//! whose sticky data a successor has yet to take, since its node removes the data with the record.

use std::collections::BTreeSet;

use tarpan_model::{
    Index,
    alloc::{Allocation, ClientStatus, DesiredStatus},
    cluster::JobHold,
    id::{AllocId, JobKey, Namespace},
    job::Job,
    job_record::JobStatus,
    node::NodeStatus,
    time::{Nanos, Timestamp},
};

use crate::{Change, Command, JobEntry, Refusal, Txn};

/// How many rows one command looks at, so that it does not keep other writes waiting.
const ROWS_AT_A_TIME: usize = 2000;
/// How many rows of one job it deletes.
const DELETIONS_AT_A_TIME: usize = 10_000;

/// How long records stay after they have ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub jobs: Nanos,
    /// Allocations go with these too.
    pub evals: Nanos,
    pub batch_evals: Nanos,
    pub deployments: Nanos,
    pub nodes: Nanos,
    /// Counted from their expiry.
    pub tokens: Nanos,
}

impl Retention {
    /// Collects everything that can be collected, however recent.
    pub const NONE: Self = {
        let at_once = Nanos(i64::MIN);
        Self {
            jobs: at_once,
            evals: at_once,
            batch_evals: at_once,
            deployments: at_once,
            nodes: at_once,
            tokens: at_once,
        }
    };
}

impl Default for Retention {
    fn default() -> Self {
        let (hour, day) = (Nanos::hours(1), Nanos::hours(24));
        Self { jobs: Nanos::hours(4), evals: hour, batch_evals: day, deployments: hour, nodes: day, tokens: hour }
    }
}

/// Collects among the jobs from `from` on. Returns where to continue, if it did not reach the end.
#[derive(Debug, Clone)]
pub struct CollectJobs {
    pub from: JobKey,
    pub retention: Retention,
}

impl Command for CollectJobs {
    type Output = Option<JobKey>;
    const CAUSE: &str = "GarbageCollected";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Option<JobKey>, Refusal> {
        txn.collect_jobs(&self.from, None, &self.retention)
    }
}

/// Like [`CollectJobs`], but ends with the environment that it begins in.
#[derive(Debug, Clone)]
pub struct CollectEnvironment(pub CollectJobs);

impl Command for CollectEnvironment {
    type Output = Option<JobKey>;
    const CAUSE: &str = CollectJobs::CAUSE;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Option<JobKey>, Refusal> {
        let CollectJobs { from, retention } = self.0;
        txn.collect_jobs(&from, Some(&from.namespace), &retention)
    }
}

fn unneeded_rows(view: &crate::Snapshot, entry: &JobEntry, retention: &Retention, now: Timestamp) -> Vec<Change> {
    let job = entry.job();
    let expired = |since: Timestamp, index: Index, after: Nanos| {
        job.is_none() || now - view.clock().corrected(since, index) >= after
    };
    let keep_for = if job.is_some_and(|job| job.kind.is_batch()) { retention.batch_evals } else { retention.evals };
    let latest = entry.latest_deployment().filter(|row| job.is_some() || row.is_active());
    let in_rollout =
        |alloc: &Allocation| latest.is_some_and(|row| row.is_active() && alloc.deployment_id == Some(row.id));
    let holders = disk_holders(view, entry);
    let (gone, kept): (Vec<_>, Vec<_>) = entry.allocs().partition(|alloc| {
        alloc.status().is_terminal()
            && expired(alloc.modify_time, alloc.modify_index, keep_for)
            && !in_rollout(alloc)
            && !holders.contains(&alloc.id)
            && job.is_none_or(|job| !keeps_its_slot(view, alloc, job))
    });
    let evals: BTreeSet<_> =
        kept.iter().map(|alloc| alloc.eval_id).chain(entry.failed_eval().map(|eval| eval.id)).collect();
    let deployments: BTreeSet<_> =
        kept.iter().filter_map(|alloc| alloc.deployment_id).chain(latest.map(|row| row.id)).collect();

    let old_evals = entry
        .evals()
        .filter(|eval| eval.status.is_terminal() && expired(eval.modify_time, eval.modify_index, keep_for));
    let old_deployments = entry
        .deployments()
        .filter(|row| !row.is_active() && expired(row.modify_time, row.modify_index, retention.deployments));
    (gone.into_iter().map(|alloc| Change::DeleteAlloc(alloc.id)))
        .chain(old_evals.filter(|eval| !evals.contains(&eval.id)).map(|eval| Change::DeleteEval(eval.id)))
        .chain(old_deployments.filter(|row| !deployments.contains(&row.id)).map(|row| Change::DeleteDeployment(row.id)))
        .take(DELETIONS_AT_A_TIME)
        .collect()
}

/// The allocations that may hold sticky data for which a successor has come, or may still come.
fn disk_holders(view: &crate::Snapshot, entry: &JobEntry) -> BTreeSet<AllocId> {
    let previous_of = |successor: &Allocation| {
        let lineage = successor.lineage();
        view.alloc(lineage.previous.filter(|_| lineage.disk.is_some() && !successor.has_taken_disk())?)
    };
    let successors = entry.allocs().filter(|alloc| {
        alloc.lineage().disk.is_some()
            && (!alloc.status().is_terminal() || entry.job().is_some_and(|job| keeps_its_slot(view, alloc, job)))
    });
    let mut holders = BTreeSet::new();
    for successor in successors {
        let mut previous = previous_of(successor);
        while let Some(holder) = previous.filter(|holder| holders.insert(holder.id)) {
            previous = previous_of(holder);
        }
    }
    holders
}

/// The scheduler counts this ended allocation as one of the job's, or will replace it with its history in mind.
fn keeps_its_slot(view: &crate::Snapshot, alloc: &Allocation, job: &Job) -> bool {
    let finished =
        job.kind.is_batch() && alloc.job_revision == job.job_modify_index && alloc.status() == ClientStatus::Complete;
    // Nodes come and go, so the slot on one that is down is forgotten, and filled anew if the node returns. Sticky data
    // waits for as long as the node is remembered.
    let node_is_there =
        || view.node(alloc.node_id).is_some_and(|node| node.status != NodeStatus::Down || alloc.has_sticky_disk());
    let unreplaced =
        alloc.holds_slot() && (!job.kind.is_per_node() || alloc.desired == DesiredStatus::Run || node_is_there());
    !job.stop && alloc.job.create_index == job.create_index && (finished || unreplaced)
}

/// Deletes the nodes that have been down for long and have nothing left on them.
#[derive(Debug, Clone)]
pub struct CollectNodes(pub Retention);

impl Command for CollectNodes {
    type Output = ();
    const CAUSE: &str = "NodeDeregistration";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let down =
            txn.nodes().filter(|node| node.status == NodeStatus::Down && txn.now - node.status_since >= self.0.nodes);
        let empty =
            down.map(|node| node.id()).filter(|id| txn.allocs_on(*id).all(|alloc| alloc.status().is_terminal()));
        empty.collect::<Vec<_>>().into_iter().for_each(|id| txn.collect_node(id));
        txn.collect_enrolments();
        Ok(())
    }
}

impl Txn<'_> {
    fn collect_jobs(
        &mut self,
        from: &JobKey,
        within: Option<&Namespace>,
        retention: &Retention,
    ) -> Result<Option<JobKey>, Refusal> {
        let before = crate::Snapshot::clone(self);
        let entries = before.job_entries_from(from).take_while(|(key, _)| within.is_none_or(|it| key.namespace == *it));
        let mut rows = 0;
        for (key, entry) in entries {
            if rows >= ROWS_AT_A_TIME {
                return Ok(Some(key.clone()));
            }
            rows += entry.rows();
            let deleted = if entry.job().is_some_and(|job| self.is_collectable(job, entry, retention.jobs)) {
                self.erase_job(key)
            } else {
                self.delete_rows(key, unneeded_rows(&before, entry, retention, self.now))
            };
            if deleted == DELETIONS_AT_A_TIME {
                return Ok(Some(key.clone()));
            }
        }
        Ok(None)
    }

    fn is_collectable(&self, job: &Job, entry: &JobEntry, after: Nanos) -> bool {
        let clock = self.clock();
        let times = (entry.allocs().map(|alloc| clock.corrected(alloc.modify_time, alloc.modify_index)))
            .chain(entry.evals().map(|eval| clock.corrected(eval.modify_time, eval.modify_index)));
        (job.stop || job.kind.is_batch() || entry.hold() == Some(JobHold::Unknown))
            && entry.status() == JobStatus::Dead
            && !entry.is_undecided()
            && entry.open_evals().next().is_none()
            && entry.allocs().all(|alloc| alloc.status().is_terminal())
            && self.now - times.fold(clock.corrected(job.submit_time, job.job_modify_index), Timestamp::max) >= after
            && !entry.allocs().any(|alloc| alloc.awaits_operator() && keeps_its_slot(self, alloc, job))
            && entry.history().all(|version| version.tag.is_none())
            && !self.is_suspended(&job.namespace)
            && !self.is_depended_on(&job.key())
    }

    /// Deletes a job with as much of what belongs to it as one command may, and returns the number of those rows. Its
    /// record goes first, so what is left is that of a purged job, and no work seems undone.
    pub(super) fn erase_job(&mut self, key: &JobKey) -> usize {
        let Some(entry) = self.job_entry(key) else { return 0 };
        self.delete_rows(key, entry.deletions(DELETIONS_AT_A_TIME))
    }

    fn delete_rows(&mut self, key: &JobKey, deletions: Vec<Change>) -> usize {
        let count = deletions.len();
        deletions.into_iter().for_each(|change| self.write(change));
        self.trim_versions(key);
        count
    }
}
