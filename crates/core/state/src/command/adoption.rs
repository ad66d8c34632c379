//! Registers a connecting node, and adopts its allocations if the state lacks some of what the node has seen.
//!
//! Invariant: adoption stops nothing that a node runs. Each step may be repeated until the last has marked the node as
//! synced. So a job that a node brings is stored even if it is past a limit: it is held, and validated when somebody
//! asks to keep it.

use std::{collections::BTreeSet, sync::Arc};

use tarpan_model::{
    alloc::{AllocRecord, AllocReport, Allocation, ClientStatus, DesiredStatus},
    cluster::{Format, JobHold, Membership, SyncStatus},
    environment::{Environment, Life},
    eval::Trigger,
    id::{AllocId, EvalId, JobKey, NodeId},
    job::Job,
    job_record::{JobRecord, JobVersion},
    node::Subsystem,
    stop::StopReason,
    time::Nanos,
};

use super::{EvalRequest, PutEnvironment, RegisterNode, StopJob, report::updated};
use crate::{Change, Command, HistoryMismatch, Refusal, Txn, refusal::refuse};

/// Of a job that comes from a node, and so has not passed this server's admission.
const MOST_COUNT: u64 = 1_000_000;

/// A node has dialled. It is registered unless its history does not match this state's.
#[derive(Debug, Clone)]
pub struct JoinNode {
    pub registration: RegisterNode,
    pub membership: Membership,
    /// An operator has said that it is to follow this state.
    pub accepted: bool,
}

impl Command for JoinNode {
    type Output = Result<SyncStatus, HistoryMismatch>;
    const CAUSE: &str = RegisterNode::CAUSE;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Self::Output, Refusal> {
        let Self { registration, membership, accepted } = self;
        let id = registration.info.id;
        let sync_status = match txn.check_node_history(&registration, membership, txn.now) {
            Ok(sync_status) => sync_status,
            Err(_) if accepted && registration.info.format < Format::TWO => {
                txn.mark_allocs_lost(id, |alloc| alloc.job.kind.is_batch());
                SyncStatus::Synced
            }
            Err(_) if accepted => SyncStatus::AwaitingInventory,
            Err(mismatch) => {
                let row = txn.node(id).filter(|row| row.secret_digest == registration.secret_digest);
                if row.is_some_and(|row| row.sync_status == SyncStatus::Synced) {
                    txn.set_sync_status(id, SyncStatus::Diverged, &format!("Node takes no orders: {mismatch}"));
                }
                return Ok(Err(mismatch));
            }
        };
        registration.apply(txn)?;
        txn.set_sync_status(id, sync_status, "Node follows this server's state");
        Ok(Ok(sync_status))
    }
}

/// Part of a node's inventory: some allocations, all of one version of one job, as that node has them.
#[derive(Debug, Clone)]
pub struct AdoptAllocs {
    pub node: NodeId,
    pub job: Arc<Job>,
    pub allocs: Vec<AllocRecord>,
}

impl Command for AdoptAllocs {
    type Output = ();
    const CAUSE: &str = "AllocationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Self { node, job, allocs } = self;
        txn.require_awaiting_inventory(node)?;
        let (known, mut unknown): (Vec<_>, Vec<_>) = allocs.into_iter().partition(|it| txn.alloc(it.id).is_some());
        known.into_iter().for_each(|theirs| txn.merge_reported_alloc(node, theirs));
        unknown.retain(|theirs| job.group(&theirs.group).is_some());
        if unknown.is_empty() {
            return Ok(());
        }
        let job = txn.adopt_version(&job, unknown.iter().any(|theirs| theirs.is_live()))?;
        let live: Vec<_> = unknown.iter().filter(|theirs| theirs.is_live()).map(|theirs| theirs.id).collect();
        txn.edit_recovery(&job.key(), |recovery| recovery.surplus.extend(live));
        if job.kind.is_batch() {
            txn.hold(&job.key());
        }
        for theirs in unknown {
            // Its evaluation and deployment belong to the lost history.
            let record = AllocRecord {
                node_id: node,
                job_key: job.key(),
                eval_id: EvalId::default(),
                deployment_id: None,
                canary: false,
                report_times: None,
                ..theirs
            };
            let mut alloc = Allocation { job: job.clone(), record };
            alloc.set_job(job.clone());
            alloc.health.iter_mut().for_each(|verdict| verdict.time = txn.now);
            if alloc.status() == ClientStatus::Failed {
                alloc.report_times.get_or_insert_default().ended = Some(txn.now);
            }
            txn.put_alloc(alloc);
        }
        txn.request_node_eval(job.key(), node);
        Ok(())
    }
}

/// A node has sent its whole inventory, and is marked as synced.
#[derive(Debug, Clone)]
pub struct FinishAdoption {
    pub node: NodeId,
    pub held: BTreeSet<AllocId>,
}

impl Command for FinishAdoption {
    type Output = ();
    const CAUSE: &str = "AllocationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        txn.require_awaiting_inventory(self.node)?;
        txn.mark_allocs_lost(self.node, |alloc| !self.held.contains(&alloc.id));
        txn.set_sync_status(self.node, SyncStatus::Synced, "Node has reported what it runs");
        Ok(())
    }
}

fn supersede(alloc: &mut Allocation) {
    if alloc.desired == DesiredStatus::Run {
        alloc.stop(StopReason::Superseded);
    }
}

impl Txn<'_> {
    fn require_awaiting_inventory(&self, node: NodeId) -> Result<(), Refusal> {
        match self.node(node) {
            Some(node) if node.sync_status == SyncStatus::AwaitingInventory => Ok(()),
            _ => Err(Refusal::Stale("the node has not been asked what it runs".into())),
        }
    }

    pub(super) fn set_sync_status(&mut self, id: NodeId, sync_status: SyncStatus, event: &str) {
        let Some(mut node) = self.existing_node(id).ok().filter(|node| node.sync_status != sync_status) else { return };
        node.sync_status = sync_status;
        self.add_event(&mut node, Subsystem::Cluster, event);
        self.put_node(node);
        if sync_status == SyncStatus::Synced {
            self.restart_deployment_deadlines_on(id);
            self.evaluate_node(id);
        } else if sync_status == SyncStatus::Diverged {
            self.give_restart_turns_on(id);
        }
    }

    /// For allocations that may have ended and been collected. Sending one to its node could run it a second time.
    fn mark_allocs_lost(&mut self, node: NodeId, may_be_gone: impl Fn(&Allocation) -> bool) {
        let gone = self.allocs_on(node).filter(|alloc| !alloc.status().is_terminal() && may_be_gone(alloc));
        for mut alloc in gone.map(|alloc| Allocation::clone(alloc)).collect::<Vec<_>>() {
            supersede(&mut alloc);
            alloc.observed.status = ClientStatus::Lost;
            alloc.observed.services.clear();
            let key = alloc.job_key.clone();
            self.put_alloc(alloc);
            self.request_node_eval(key, node);
        }
    }

    fn request_node_eval(&mut self, job: JobKey, node: NodeId) {
        self.request_eval(EvalRequest { job, trigger: Trigger::NodeUpdate, node_id: Some(node), deployment_id: None });
    }

    /// For an allocation that the state knows, the node's record wins, unless the state has it as terminal.
    fn merge_reported_alloc(&mut self, node: NodeId, theirs: AllocRecord) {
        let ours = self.alloc(theirs.id).filter(|ours| ours.node_id == node && !ours.status().is_terminal());
        let Some(ours) = ours else { return };
        let AllocRecord { id, observed, health, deployment_id, desired, .. } = theirs;
        let reported = updated(ours, AllocReport { id, observed, health, deployment_id }, self.now);
        let mut alloc = reported.unwrap_or_else(|| Allocation::clone(ours));
        if desired != DesiredStatus::Run {
            supersede(&mut alloc);
        }
        if alloc == **ours {
            return;
        }
        let key = alloc.job_key.clone();
        self.note_restart(&ours.clone(), &alloc);
        self.put_alloc(alloc);
        self.request_node_eval(key, node);
    }

    /// The stored version that has the same specification, which is added if there is none. Its indexes are of this
    /// history, since those that it came with may have been given out again.
    fn adopt_version(&mut self, theirs: &Job, runs: bool) -> Result<Arc<Job>, Refusal> {
        let key = theirs.key();
        let entry = self.job_entry(&key).cloned().unwrap_or_default();
        let created = entry.job().map(|current| current.create_index);
        let mut versions = entry.current().into_iter().chain(entry.all_versions()).map(|version| &version.job);
        if let Some(same) = versions.find(|job| Some(job.create_index) == created && job.same_spec(theirs)) {
            return Ok(same.clone());
        }
        if theirs.task_groups.iter().map(|group| u64::from(group.count)).sum::<u64>() > MOST_COUNT {
            refuse!("job {key} asks for more than {MOST_COUNT} allocations");
        }
        match self.environment(&key.namespace) {
            None => drop(PutEnvironment::named(key.namespace.clone()).apply(self)?),
            // A dying one takes no new job, so its name has been given out again.
            Some(old) if old.life == Life::Dying && runs && entry.job().is_none() => {
                let (life, ttl) = (Life::Alive, Nanos::ZERO);
                let alive = Environment { life, ttl, expires_at: None, forced_at: None, ..Environment::clone(old) };
                self.put_environment(alive);
                for key in self.running_jobs(&key.namespace).collect::<Vec<_>>() {
                    StopJob { key, ..StopJob::default() }.apply(self)?;
                }
            }
            Some(_) => {}
        }
        // Of the versions of a job that only nodes know, the newest that runs becomes the current one.
        let is_current = entry.job().is_none_or(|current| {
            let current_runs = entry.allocs().any(|it| it.is_live() && it.job_revision == current.job_modify_index);
            entry.hold() == Some(JobHold::Unknown) && (runs, theirs.version) > (current_runs, current.version)
        });
        let (create_index, job_modify_index) = (created.unwrap_or(self.index()), self.index());
        let job = Arc::new(Job { create_index, job_modify_index, ..theirs.clone() });
        let version = JobVersion { job: job.clone(), foreign: !is_current, ..JobVersion::default() };
        self.write(Change::PutJobVersion(Arc::new(version)));
        if is_current {
            let mut record = entry.record().map(|record| JobRecord::clone(record)).unwrap_or_default();
            (record.key, record.revision) = (key, job_modify_index);
            record.edit_recovery(|recovery| recovery.hold = Some(JobHold::Unknown));
            self.put_job_record(record);
        }
        Ok(job)
    }
}
