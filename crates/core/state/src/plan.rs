//! Admits the scheduler's plans into the state.
//!
//! Invariant: a plan is applied whole or not at all, and none takes a node beyond its capacity or an environment
//! beyond its quota, or gives out a port twice, however old the snapshot behind it.
//! Knows nothing of how nodes are chosen.

use std::{collections::BTreeMap, sync::Arc};

use tarpan_model::{
    Index,
    alloc::{Allocation, ClientStatus, DesiredStatus},
    cluster::JobRecovery,
    deployment::{Deployment, DeploymentOutcome},
    environment::QuotaAmount,
    eval::{EvalStatus, Evaluation, Trigger},
    id::{GroupName, JobKey},
    job_record::JobRecord,
};

use crate::{Command, Refusal, Snapshot, Txn, command::EvalRequest, fit, weight};

/// A row as the scheduler saw it, and as it wants it.
#[derive(Debug, Clone, PartialEq)]
pub struct Revised<T> {
    pub before: Arc<T>,
    pub after: T,
}

impl<T: Clone> Revised<T> {
    /// With no change yet.
    pub fn of(row: &Arc<T>) -> Self {
        Self { before: row.clone(), after: T::clone(row) }
    }
}

/// All that the scheduler decided in one pass over one job. It is refused as [`Refusal::Stale`] if something that it
/// rests on has changed since.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    job: JobKey,
    snapshot_index: Index,
    /// The job's version in the snapshot; `None` if it was purged.
    revision: Option<Index>,
    suspended: bool,
    recovery: Option<Arc<JobRecovery>>,
    /// The job's latest deployment. Only its ending and what its groups desire can be changed.
    pub deployment: Option<Revised<Deployment>>,
    pub new_deployment: Option<Deployment>,
    /// Of the job's own allocations, and of those that it evicts.
    pub allocs: Vec<Revised<Allocation>>,
    pub placements: Vec<Allocation>,
    pub evals: Vec<Revised<Evaluation>>,
    pub new_evals: Vec<Evaluation>,
    /// The job's queued counts, if they change.
    pub queued: Option<BTreeMap<GroupName, u32>>,
}

impl Plan {
    pub fn empty(view: &Snapshot, job: &JobKey) -> Self {
        Self {
            job: job.clone(),
            snapshot_index: view.index(),
            revision: view.job(job).map(|job| job.job_modify_index),
            suspended: view.is_suspended(&job.namespace),
            recovery: recovery_of(view, job),
            deployment: view.job_entry(job).and_then(|entry| entry.latest_deployment()).map(Revised::of),
            new_deployment: None,
            allocs: Vec::new(),
            placements: Vec::new(),
            evals: Vec::new(),
            new_evals: Vec::new(),
            queued: None,
        }
    }

    /// There is no need to submit it.
    pub fn changes_nothing(&self) -> bool {
        self.deployment.as_ref().is_none_or(|deployment| *deployment.before == deployment.after)
            && self.new_deployment.is_none()
            && self.allocs.is_empty()
            && self.placements.is_empty()
            && self.evals.is_empty()
            && self.new_evals.is_empty()
            && self.queued.is_none()
    }
}

/// The limit that an environment breaks by growing from `before` to `after`. One that is over a lowered quota can still
/// replace what it has. The planner and the writer both ask here.
pub fn over_quota(quota: QuotaAmount, before: QuotaAmount, after: QuotaAmount) -> Option<String> {
    let limit = |part: fn(QuotaAmount) -> u64| if part(after) > part(before) { part(quota) } else { 0 };
    after.exceeds(QuotaAmount {
        cpu: limit(|it| it.cpu),
        memory_mb: limit(|it| it.memory_mb),
        allocs: limit(|it| it.allocs),
    })
}

fn recovery_of(view: &Snapshot, job: &JobKey) -> Option<Arc<JobRecovery>> {
    view.job_entry(job)?.record()?.recovery.clone()
}

fn stale<T>(what: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Stale(what.into()))
}

impl Command for Plan {
    type Output = ();
    const CAUSE: &str = "PlanResult";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        if txn.job(&self.job).map(|job| job.job_modify_index) != self.revision {
            return stale("the job has another version");
        }
        if txn.clock().has_stepped_since(self.snapshot_index) {
            return stale("the clock has been set");
        }
        if recovery_of(txn, &self.job) != self.recovery {
            return stale("the job's hold or its surplus allocations have changed");
        }
        let namespace = &self.job.namespace;
        if txn.is_suspended(namespace) != self.suspended {
            return stale("the environment has been suspended or resumed");
        }
        let footprint = txn.environment_usage(namespace);
        // These come first, so that the evaluations which evictions ask for are not taken for this plan's own.
        for eval in self.evals {
            write_eval(txn, eval, self.snapshot_index)?;
        }
        for eval in self.new_evals {
            if eval.status == EvalStatus::Blocked && has_blocked_eval(txn, &self.job) {
                return stale("the job already has a blocked evaluation");
            }
            txn.put_eval(Evaluation { snapshot_index: self.snapshot_index, ..eval });
        }
        write_deployment(txn, &self.job, self.deployment)?;
        if let Some(mut deployment) = self.new_deployment {
            // The leader may have been paused since it planned.
            deployment.restart_deadlines(txn.now);
            txn.put_deployment(deployment);
        }
        // The scheduler leaves room for what it places. An update in place can raise an allocation's weight too.
        let grows = |Revised { before, after }: &Revised<Allocation>| {
            before.job_revision != after.job_revision && weight::of_alloc(after) > weight::of_alloc(before)
        };
        let grows = self.allocs.iter().any(grows);
        for alloc in self.allocs {
            write_alloc(txn, alloc, self.snapshot_index)?;
        }
        if let Some(size) = grows.then(|| txn.state_size(namespace)).filter(|size| size.is_past_reserve()) {
            return Err(Refusal::Full { environment: namespace.clone(), size });
        }
        for alloc in self.placements {
            place(txn, alloc, self.snapshot_index, self.revision)?;
        }
        let quota = txn.environment(namespace).map(|environment| environment.quota).unwrap_or_default();
        if let Some(limit) = over_quota(quota, footprint, txn.environment_usage(namespace)) {
            return stale(format!("the environment's quota is used up: {limit}"));
        }
        let record = txn.job_entry(&self.job).and_then(|entry| entry.record());
        if let Some((queued, record)) = self.queued.zip(record) {
            txn.put_job_record(JobRecord { queued, ..JobRecord::clone(record) });
        }
        Ok(())
    }
}

fn has_blocked_eval(view: &Snapshot, job: &JobKey) -> bool {
    view.job_entry(job).is_some_and(|entry| entry.open_evals().any(|eval| eval.status == EvalStatus::Blocked))
}

fn write_eval(txn: &mut Txn<'_>, Revised { before, after }: Revised<Evaluation>, seen: Index) -> Result<(), Refusal> {
    let untouched = |now: &&Arc<Evaluation>| (now.status, now.snapshot_index) == (before.status, before.snapshot_index);
    let Some(now) = txn.eval(before.id).filter(untouched) else {
        return stale(format!("evaluation {} has been dealt with", before.id));
    };
    // It was asked for again, for a reason that the plan has not seen.
    let status = if now.modify_index > seen { now.status } else { after.status };
    txn.put_eval(Evaluation { status, snapshot_index: seen, ..after });
    Ok(())
}

fn write_deployment(txn: &mut Txn<'_>, job: &JobKey, revised: Option<Revised<Deployment>>) -> Result<(), Refusal> {
    // The counts change with every report, and no decision rests on them.
    let relevant_fields = |row: &Deployment| {
        let promoted: Vec<_> = row.groups.values().map(|group| group.promoted).collect();
        (row.id, row.paused, row.ending, promoted)
    };
    let now = txn.job_entry(job).and_then(|entry| entry.latest_deployment());
    if now.map(|row| relevant_fields(row)) != revised.as_ref().map(|revised| relevant_fields(&revised.before)) {
        return stale("the job's deployment has changed");
    }
    let Some((now, Revised { after, .. })) = now.zip(revised.filter(|it| *it.before != it.after)) else {
        return Ok(());
    };
    let mut deployment = Deployment { ending: after.ending, ..Deployment::clone(now) };
    for (group, wanted) in deployment.groups.values_mut().zip(after.groups.values()) {
        (group.desired_total, group.desired_canaries) = (wanted.desired_total, wanted.desired_canaries);
    }
    txn.put_deployment(deployment);
    if after.ending == Some(DeploymentOutcome::Completed) {
        txn.set_stable(job, after.job_revision, true);
    }
    Ok(())
}

/// Writes the servers' part, and keeps what the node has reported since.
fn write_alloc(txn: &mut Txn<'_>, revised: Revised<Allocation>, seen: Index) -> Result<(), Refusal> {
    let Revised { before, mut after } = revised;
    let stage = |alloc: &Allocation| match alloc.status() {
        ClientStatus::Pending => ClientStatus::Running,
        status => status,
    };
    let same = |now: &&Arc<Allocation>| now.desired_index == before.desired_index && stage(now) == stage(&before);
    let Some(now) = txn.alloc(before.id).filter(same) else {
        return stale(format!("allocation {} has changed", before.id));
    };
    let new_status = (after.status() != before.status()).then_some(after.status());
    if new_status.is_some() && txn.node(now.node_id).is_some_and(|node| node.modify_index > seen) {
        return stale(format!("node {} has changed", now.node_id));
    }
    after.observed.clone_from(&now.observed);
    after.report_times.clone_from(&now.report_times);
    after.observed.status = new_status.unwrap_or(now.status());
    if after.deployment_id == before.deployment_id {
        (after.health, after.health_index) = (now.health, now.health_index);
    }
    let evicted = (now.is_live() && after.desired == DesiredStatus::Evict).then(|| after.job_key.clone());
    txn.put_alloc(after);
    if let Some(job) = evicted {
        txn.request_eval(EvalRequest { job, trigger: Trigger::Preemption, ..EvalRequest::default() });
    }
    Ok(())
}

fn place(txn: &mut Txn<'_>, alloc: Allocation, seen: Index, current: Option<Index>) -> Result<(), Refusal> {
    let id = alloc.node_id;
    let entry = txn.node_entry(id).and_then(|entry| Some((entry.node()?, entry.usage())));
    let Some((node, usage)) = entry.filter(|(node, _)| node.is_schedulable() && node.modify_index <= seen) else {
        return stale(format!("node {id} has changed"));
    };
    if let Err(shortage) = fit(&node.info, usage, &alloc.reservation) {
        return stale(format!("node {id} has run out of {shortage}"));
    }
    let is_stored = || txn.job_entry(&alloc.job_key).is_some_and(|entry| entry.revision(alloc.job_revision).is_some());
    if Some(alloc.job_revision) != current && !is_stored() {
        return stale("an older version of the job has been collected");
    }
    txn.put_alloc(alloc);
    Ok(())
}
