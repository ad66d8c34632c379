//! Grants the turns for restarts that templates cause, at the end of any command that touches their job. For a large
//! job only a plan does, so that the work is part of its environment's time at the planner.
//!
//! Invariant: no turn is given while `update.max_parallel` allocations of the group have one or are starting. Turns and
//! halts are rows, so they outlast a server, and a turn ends with its allocation, so none needs a timer.

use std::collections::{BTreeMap, BTreeSet};

use tarpan_model::{
    alloc::{Allocation, ClientStatus},
    cluster::SyncStatus,
    eval::{EvalStatus, Trigger},
    id::{AllocId, DeploymentId, GroupName, JobKey, NodeId},
    job::{Hook, Job, JobType, TaskGroup},
    job_record::JobRecord,
    node::NodeStatus,
    restart::{RestartHalt, RestartPhase, RestartReport, RestartTurn},
    service::CheckStatus,
    task_state::TaskPhase,
};

use crate::{Change, Command, JobEntry, Plan, Snapshot, Txn, command::EvalRequest};

/// A job with more allocations than this is large: giving its turns costs too much to be done for each report.
const MOST_ALLOCS_AT_ONCE: usize = 500;

impl Txn<'_> {
    /// Halts a group's restarts when one fails, and lets them go on when a later one succeeds.
    /// Wakes a deployment that may be waiting for the allocation.
    pub(crate) fn note_restart(&mut self, old: &Allocation, new: &Allocation) {
        use RestartPhase::{Failed, UnderWay, Waiting};
        match (old.restart_phase(), new.restart_phase()) {
            (was, Some(Failed)) if was != Some(Failed) && old.is_live() => {
                let failure = new.observed.restart.as_ref().map(|it| it.failure.clone()).unwrap_or_default();
                let halt = RestartHalt { alloc: new.id, failure, index: self.index(), time: self.now };
                self.set_halt(&new.job_key, &new.group, Some(halt));
            }
            (Some(UnderWay | Failed), None | Some(Waiting)) if new.is_live() => {
                // One that had its turn at the same time as the failed one proves nothing.
                let is_later = |halt: &RestartHalt| halt.alloc == new.id || new.desired_index > halt.index;
                if self.halt(&new.job_key, &new.group).is_some_and(is_later) {
                    self.set_halt(&new.job_key, &new.group, None);
                }
            }
            _ => {}
        }
        if old.is_down_for_restart()
            && !new.is_down_for_restart()
            && let Some(id) = self.active_deployment_of(&new.job_key)
        {
            let (job, trigger) = (new.job_key.clone(), Trigger::DeploymentWatcher);
            self.request_eval(EvalRequest { job, trigger, node_id: None, deployment_id: Some(id) });
        }
    }

    /// For a change of a node that touches none of its jobs.
    pub(crate) fn give_restart_turns_on(&mut self, node: NodeId) {
        let mut jobs: BTreeSet<_> = self.allocs_on(node).map(|alloc| alloc.job_key.clone()).collect();
        jobs.retain(|key| self.job_entry(key).is_some_and(JobEntry::has_restarts));
        jobs.iter().for_each(|key| self.give_restart_turns(key));
    }

    /// For a job with restarts, at the end of a command that has touched it.
    pub(crate) fn schedule_restarts(&mut self, key: &JobKey, cause: &str) {
        let is_large = self.job_entry(key).is_some_and(|entry| entry.allocs().len() > MOST_ALLOCS_AT_ONCE);
        let is_of_evals = |change: &Change| matches!(change, Change::PutEval(_) | Change::DeleteEval(_));
        if !is_large || cause == Plan::CAUSE || self.scheduler_config().paused {
            self.give_restart_turns(key);
        } else if !self.changes().iter().all(is_of_evals) {
            self.request_eval(EvalRequest { job: key.clone(), trigger: Trigger::NodeUpdate, ..EvalRequest::default() });
        }
    }

    fn give_restart_turns(&mut self, key: &JobKey) {
        let Some(job) = self.job(key).cloned() else { return };
        let before = Snapshot::clone(self);
        let mut groups: BTreeMap<&GroupName, Vec<&Allocation>> = BTreeMap::new();
        for alloc in before.allocs_of(key).filter(|alloc| takes_part(&before, alloc)) {
            groups.entry(&alloc.group).or_default().push(alloc);
        }
        for (name, members) in groups {
            // After a restore, a group that the job lacks may run on for a while.
            let job = if job.group(name).is_some() { &job } else { &members[0].job };
            let Some(group) = job.group(name) else { continue };
            let has_recovered =
                |halt: &RestartHalt| members.iter().any(|it| it.create_index > halt.index && it.is_healthy());
            if self.halt(key, name).is_some_and(has_recovered) {
                self.set_halt(key, name, None);
            }
            for (id, turn) in changed_turns(self, job, group, &members) {
                if let Some(old) = before.alloc(id) {
                    let mut alloc = Allocation::clone(old);
                    alloc.restart_turn = turn;
                    self.put_alloc(alloc);
                }
            }
        }
    }

    fn active_deployment_of(&self, key: &JobKey) -> Option<DeploymentId> {
        self.job_entry(key)?.latest_deployment().filter(|deployment| deployment.is_active()).map(|it| it.id)
    }

    /// The scheduler is about to take a deployment's next step, which a run of restarts must not starve. Its plan
    /// touches the job, so the turns are given then.
    fn has_deployment_step_due(&self, key: &JobKey) -> bool {
        let mut evals = self.job_entry(key).into_iter().flat_map(JobEntry::open_evals);
        self.active_deployment_of(key).is_some()
            && !self.scheduler_config().paused
            && evals.any(|eval| eval.status == EvalStatus::Pending && eval.wait_until.is_none())
    }

    fn halt(&self, key: &JobKey, group: &GroupName) -> Option<&RestartHalt> {
        self.job_entry(key)?.record()?.restart_halts.get(group)
    }

    fn set_halt(&mut self, key: &JobKey, group: &GroupName, halt: Option<RestartHalt>) {
        let Some(record) = self.job_entry(key).and_then(|entry| entry.record()) else { return };
        let mut record = JobRecord::clone(record);
        match halt {
            Some(halt) => record.restart_halts.insert(group.clone(), halt),
            None => record.restart_halts.remove(group),
        };
        self.put_job_record(record);
    }
}

/// The allocation is live and its record is kept up to date, so a turn that it has will end.
fn takes_part(view: &Snapshot, alloc: &Allocation) -> bool {
    // The node is looked up only for the few that could hold others up.
    let is_idle = alloc.is_healthy() && !alloc.is_down_for_restart();
    let is_diverged = || view.node(alloc.node_id).is_some_and(|node| node.sync_status == SyncStatus::Diverged);
    alloc.is_live() && alloc.status() != ClientStatus::Unknown && (is_idle || !is_diverged())
}

/// The waiting allocations of a group whose answer changes, with the new one.
fn changed_turns(
    txn: &Txn<'_>,
    job: &Job,
    group: &TaskGroup,
    members: &[&Allocation],
) -> Vec<(AllocId, Option<RestartTurn>)> {
    let mut waiting: Vec<_> = members.iter().filter_map(|alloc| Some((*alloc, alloc.waiting_restart()?))).collect();
    if waiting.is_empty() {
        return Vec::new();
    }
    let is_reachable = |alloc: &Allocation| {
        txn.node(alloc.node_id).is_some_and(|it| it.status == NodeStatus::Ready && it.sync_status == SyncStatus::Synced)
    };
    let limit = job.restart_limit(group).unwrap_or(usize::MAX);
    let halt = txn.halt(&job.key(), &group.name).filter(|_| limit != usize::MAX);

    let mut changed_turns = Vec::new();
    let Some(halt) = halt else {
        let mut turns = members.iter().filter(|alloc| alloc.has_restart_turn()).count();
        if turns >= limit || (limit != usize::MAX && txn.has_deployment_step_due(&job.key())) {
            let held = waiting.iter().filter(|(alloc, _)| alloc.restart_turn.is_some());
            return held.map(|(alloc, _)| (alloc.id, None)).collect();
        }
        sort_by_uptime(&mut waiting);
        let starting = || members.iter().filter(|alloc| is_starting(txn, alloc));
        // A peer that is listed may be unable to pass its checks until the others have restarted and know of it.
        let unlisted = starting().filter(|alloc| alloc.status() == ClientStatus::Pending).count();
        let starting = starting().count();
        for (alloc, restart) in waiting {
            let granted = turns + if restart.lists_itself { unlisted } else { starting } < limit && is_reachable(alloc);
            turns += usize::from(granted);
            let turn = granted.then_some(RestartTurn { request: restart.request, granted });
            if turn != alloc.restart_turn {
                changed_turns.push((alloc.id, turn));
            }
        }
        return changed_turns;
    };

    // One that is down already tries new data by itself. Only if there is none is another put at risk.
    let is_available = |alloc: &&Allocation| is_up(alloc) && !alloc.is_down_for_restart();
    let mut may_try = members.iter().all(is_available);
    if may_try {
        sort_by_uptime(&mut waiting);
    }
    let is_halt_old = group
        .rollout()
        .is_some_and(|update| txn.now - txn.clock().corrected(halt.time, halt.index) > update.healthy_deadline);
    for (alloc, restart) in waiting {
        let request = restart.request;
        let held = alloc.restart_turn.filter(|turn| turn.request.id == request.id);
        let is_new = alloc.create_index > halt.index;
        let has_new_data = halt.index != txn.index() && held.map_or(is_halt_old, |held| !held.holds(request));
        // What peers list changes with the failure itself.
        let is_retry = is_new || (has_new_data && !restart.lists_itself && members.len() > 1);
        let turn = if !is_retry {
            Some(RestartTurn { request, granted: false })
        } else if may_try && is_reachable(alloc) {
            may_try = false;
            Some(RestartTurn { request, granted: true })
        } else {
            alloc.restart_turn
        };
        if turn != alloc.restart_turn {
            changed_turns.push((alloc.id, turn));
        }
    }
    changed_turns
}

/// Longest running first, so that data which keeps changing starves none.
fn sort_by_uptime(waiting: &mut [(&Allocation, &RestartReport)]) {
    waiting.sort_by_cached_key(|(alloc, _)| {
        (alloc.observed.tasks.iter().filter_map(|it| it.started_at).max(), alloc.index)
    });
}

/// It is new and does not serve yet. It counts only until its health is decided, which a deadline guarantees.
fn is_starting(txn: &Txn<'_>, alloc: &Allocation) -> bool {
    let is_judged = || match alloc.deployment_id {
        Some(id) => txn.deployment(id).is_some_and(|deployment| deployment.is_active()),
        None => alloc.job.kind == JobType::Service,
    };
    alloc.health.is_none() && !alloc.canary && alloc.observed.restart.is_none() && !is_up(alloc) && is_judged()
}

fn is_up(alloc: &Allocation) -> bool {
    let is_poststop = |name: &str| {
        let task = alloc.task_group().and_then(|group| group.task(name));
        task.and_then(|task| task.lifecycle).is_some_and(|lifecycle| lifecycle.hook == Hook::Poststop)
    };
    alloc.status() == ClientStatus::Running
        && alloc.observed.tasks.iter().all(|task| task.phase != TaskPhase::Pending || is_poststop(&task.name))
        && alloc.observed.services.iter().all(|service| service.status() <= CheckStatus::Warning)
}
