//! Gives out the turns of restarts that templates cause, at the end of any command that touches their job.
//!
//! Invariant: no turn is given while `update.max_parallel` allocations of the group have one or are starting. Turns and
//! halts are rows, so they outlast a server, and a turn ends with its allocation, so none needs a timer.

use std::collections::BTreeMap;

use tarpan_model::{
    alloc::{Allocation, ClientStatus},
    id::{AllocId, GroupName, JobKey},
    job::{Hook, Job, JobType, TaskGroup},
    job_record::JobRecord,
    node::NodeStatus,
    restart::{Halt, RestartPhase, Turn},
    service::CheckStatus,
    task_state::TaskPhase,
};

use crate::Txn;

impl Txn<'_> {
    /// Halts a group's restarts when one fails, and lets them go on when a later one succeeds.
    pub(crate) fn note_restart(&mut self, old: &Allocation, new: &Allocation) {
        use RestartPhase::{Failed, UnderWay, Waiting};
        match (old.restart_phase(), new.restart_phase()) {
            (was, Some(Failed)) if was != Some(Failed) && old.is_live() => {
                let failure = new.observed.restart.as_ref().map(|it| it.failure.clone()).unwrap_or_default();
                let halt = Halt { alloc: new.id, failure, index: self.index(), time: self.now };
                self.set_halt(&new.job_key, &new.group, Some(halt));
            }
            (Some(UnderWay | Failed), None | Some(Waiting)) if new.is_live() => {
                // One that had its turn at the same time as the failed one proves nothing.
                let is_later = |halt: &Halt| halt.alloc == new.id || new.desired_index > halt.index;
                if self.halt(&new.job_key, &new.group).is_some_and(is_later) {
                    self.set_halt(&new.job_key, &new.group, None);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn give_restart_turns(&mut self, key: &JobKey) {
        let Some(job) = self.job(key).cloned() else { return };
        let before = crate::Snapshot::clone(self);
        let mut groups: BTreeMap<&GroupName, Vec<&Allocation>> = BTreeMap::new();
        for alloc in before.allocs_of(key).filter(|alloc| alloc.is_live() && alloc.status() != ClientStatus::Unknown) {
            groups.entry(&alloc.group).or_default().push(alloc);
        }
        for (name, members) in groups {
            let Some(group) = job.group(name) else { continue };
            let is_mended = |halt: &Halt| members.iter().any(|it| it.create_index > halt.index && it.is_healthy());
            if self.halt(key, name).is_some_and(is_mended) {
                self.set_halt(key, name, None);
            }
            for (id, turn) in answers(self, &job, group, &members) {
                if let Some(old) = before.alloc(id).filter(|old| old.restart_turn != turn) {
                    let mut alloc = Allocation::clone(old);
                    alloc.restart_turn = turn;
                    self.put_alloc(alloc);
                }
            }
        }
    }

    fn halt(&self, key: &JobKey, group: &GroupName) -> Option<&Halt> {
        self.job_entry(key)?.record()?.restart_halts.get(group)
    }

    fn set_halt(&mut self, key: &JobKey, group: &GroupName, halt: Option<Halt>) {
        let Some(record) = self.job_entry(key).and_then(|entry| entry.record()) else { return };
        let mut record = JobRecord::clone(record);
        match halt {
            Some(halt) => record.restart_halts.insert(group.clone(), halt),
            None => record.restart_halts.remove(group),
        };
        self.put_job_record(record);
    }
}

/// What each waiting allocation of a group is told. `members` are the live ones that have not been given up on.
fn answers(txn: &Txn<'_>, job: &Job, group: &TaskGroup, members: &[&Allocation]) -> Vec<(AllocId, Option<Turn>)> {
    let mut waiting: Vec<_> = members.iter().filter_map(|alloc| Some((*alloc, alloc.waiting_restart()?))).collect();
    if waiting.is_empty() {
        return Vec::new();
    }
    // Longest running first, so that data which keeps changing starves none.
    waiting.sort_by_cached_key(|(alloc, _)| {
        (alloc.observed.tasks.iter().filter_map(|it| it.started_at).max(), alloc.index)
    });
    let is_reachable = |alloc: &Allocation| txn.node(alloc.node_id).is_some_and(|it| it.status == NodeStatus::Ready);
    let limit = job.restart_limit(group).unwrap_or(usize::MAX);
    let halt = txn.halt(&job.key(), &group.name).filter(|_| limit != usize::MAX);

    let mut answers = Vec::with_capacity(waiting.len());
    let Some(halt) = halt else {
        let mut turns = members.iter().filter(|alloc| alloc.has_restart_turn()).count();
        let starting = || members.iter().filter(|alloc| is_starting(txn, alloc));
        // A peer that is listed may be unable to pass its checks until the others have restarted and know of it.
        let unlisted = starting().filter(|alloc| alloc.status() == ClientStatus::Pending).count();
        let starting = starting().count();
        for (alloc, restart) in waiting {
            let granted = turns + if restart.lists_itself { unlisted } else { starting } < limit && is_reachable(alloc);
            turns += usize::from(granted);
            answers.push((alloc.id, granted.then_some(Turn { request: restart.request, granted })));
        }
        return answers;
    };

    // One that is down already tries new data by itself. Only if there is none is another put at risk.
    let is_well = |alloc: &&Allocation| {
        is_up(alloc) && !alloc.has_restart_turn() && alloc.restart_phase() != Some(RestartPhase::Failed)
    };
    let mut may_try = members.iter().all(is_well);
    let is_old_news = group
        .rollout()
        .is_some_and(|update| txn.now - txn.clock().corrected(halt.time, halt.index) > update.healthy_deadline);
    for (alloc, restart) in waiting {
        let request = restart.request;
        let held = alloc.restart_turn.filter(|turn| turn.request.id == request.id);
        let is_newcomer = alloc.create_index > halt.index;
        let has_new_data = halt.index != txn.index() && held.map_or(is_old_news, |held| !held.holds(request));
        // What peers list changes with the failure itself.
        let is_worth_a_try = is_newcomer || (has_new_data && !restart.lists_itself && members.len() > 1);
        let turn = if !is_worth_a_try {
            Some(Turn { request, granted: false })
        } else if may_try && is_reachable(alloc) {
            may_try = false;
            Some(Turn { request, granted: true })
        } else {
            alloc.restart_turn
        };
        answers.push((alloc.id, turn));
    }
    answers
}

/// It is new and does not serve yet. It counts only until its verdict, which a deadline brings.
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
