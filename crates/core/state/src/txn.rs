//! Runs one command against a snapshot.
//!
//! Invariant: a command that is refused, or panics, leaves no trace, since it works on a clone.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use tarpan_model::{
    alloc::Allocation,
    deployment::Deployment,
    eval::Evaluation,
    id::{AllocId, DeploymentId, GroupName, Namespace},
    job_record::JobRecord,
    time::Timestamp,
};

use crate::{Change, Entry, JobEntry, Refusal, Snapshot, Touched};

/// A request to change the state.
pub trait Command {
    type Output;
    /// What the event stream calls the changes that it makes.
    const CAUSE: &'static str;
    /// It is refused if it grows an environment past its limit on state. That is for whatever a user can add rows with,
    /// and never for what makes room, or records what has happened.
    const BOUNDED: bool = false;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Self::Output, Refusal>;
}

/// A command that was accepted.
#[derive(Debug)]
pub struct Executed<T> {
    pub output: T,
    /// `None` if it had nothing to change.
    pub change: Option<(Snapshot, Entry, Touched)>,
}

pub fn execute<C: Command>(
    head: &Snapshot,
    command: C,
    now: Timestamp,
    rng: &mut fastrand::Rng,
) -> Result<Executed<C::Output>, Refusal> {
    let mut txn = Txn::begin(head, now, rng);
    let output = command.apply(&mut txn)?;
    if C::BOUNDED {
        txn.check_room(head)?;
    }
    Ok(Executed { output, change: txn.finish(C::CAUSE) })
}

/// The state as a command sees it, with its own writes. It derefs to the snapshot, whose index is the new entry's.
pub struct Txn<'a> {
    pub now: Timestamp,
    pub rng: &'a mut fastrand::Rng,
    view: Snapshot,
    changes: Vec<Change>,
    touched: Touched,
    /// Added to the deployments at the end, so that each is written once however many allocations change.
    progress: BTreeMap<DeploymentId, BTreeMap<GroupName, Progress>>,
    /// The command lessens the work of its environment, so it may take it somewhat past its limit.
    pub(crate) may_use_reserve: bool,
    /// The environment that a [`crate::command::Scoped`] command must stay in.
    pub(crate) scope: Option<Namespace>,
    pub(crate) has_left_scope: bool,
}

#[derive(Default)]
struct Progress {
    placed: u32,
    healthy: i32,
    unhealthy: i32,
    canaries: Vec<AllocId>,
}

impl Deref for Txn<'_> {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.view
    }
}

impl<'a> Txn<'a> {
    fn begin(head: &Snapshot, now: Timestamp, rng: &'a mut fastrand::Rng) -> Self {
        let mut view = head.clone();
        view.index += 1;
        // Many commands change one row, and thousands of entries are kept.
        let changes = Vec::with_capacity(1);
        Self {
            now,
            rng,
            view,
            changes,
            touched: Touched::default(),
            progress: BTreeMap::new(),
            may_use_reserve: false,
            scope: None,
            has_left_scope: false,
        }
    }

    /// An environment that is over its limit can still change what it has, as long as that does not grow.
    fn check_room(&self, before: &Snapshot) -> Result<(), Refusal> {
        for name in self.touched.environments() {
            let size = self.state_size(name);
            let is_over = if self.may_use_reserve { size.is_past_reserve() } else { size.bytes > size.limit };
            if is_over && size.bytes > before.state_size(name).bytes {
                return Err(Refusal::Full { environment: name.clone(), size });
            }
        }
        Ok(())
    }

    pub(crate) fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub(crate) fn write(&mut self, change: Change) {
        if let Some(scope) = &self.scope {
            self.has_left_scope |= !change.stays_within(scope, &self.view);
        }
        self.changes.push(change.clone());
        self.view.apply(change, &mut self.touched).expect("only an allocation read from the log can lack its job");
    }

    /// Writes the servers' part of an allocation, which its node is then sent.
    pub(crate) fn put_alloc(&mut self, mut alloc: Allocation) {
        alloc.desired_index = self.index;
        self.put_reported_alloc(alloc);
    }

    /// Writes an allocation without sending it to its node.
    pub(crate) fn put_reported_alloc(&mut self, mut alloc: Allocation) {
        let old = self.alloc(alloc.id).cloned();
        (alloc.create_index, alloc.create_time) =
            old.as_ref().map_or((self.index, self.now), |old| (old.create_index, old.create_time));
        (alloc.modify_index, alloc.modify_time) = (self.index, self.now);
        if alloc.health.is_some() && old.as_ref().is_none_or(|old| old.health != alloc.health) {
            alloc.health_index = self.index;
        }
        self.note_progress(old.as_deref(), &alloc);
        self.write(Change::PutAlloc(Arc::new(alloc)));
    }

    fn note_progress(&mut self, old: Option<&Allocation>, new: &Allocation) {
        let Some(deployment) = new.deployment_id else { return };
        let old = old.filter(|old| old.deployment_id == new.deployment_id);
        if old.is_some_and(|old| old.health == new.health) {
            return;
        }
        let progress = self.progress.entry(deployment).or_default().entry(new.group.clone()).or_default();
        progress.healthy += i32::from(new.is_healthy()) - i32::from(old.is_some_and(|old| old.is_healthy()));
        progress.unhealthy += i32::from(new.is_unhealthy()) - i32::from(old.is_some_and(|old| old.is_unhealthy()));
        if old.is_none() {
            progress.placed += 1;
            progress.canaries.extend(new.canary.then_some(new.id));
        }
    }

    pub(crate) fn put_eval(&mut self, mut eval: Evaluation) {
        (eval.create_index, eval.create_time) =
            self.eval(eval.id).map_or((self.index, self.now), |old| (old.create_index, old.create_time));
        (eval.modify_index, eval.modify_time) = (self.index, self.now);
        self.write(Change::PutEval(Arc::new(eval)));
    }

    pub(crate) fn put_deployment(&mut self, mut deployment: Deployment) {
        (deployment.create_index, deployment.create_time) =
            self.deployment(deployment.id).map_or((self.index, self.now), |old| (old.create_index, old.create_time));
        (deployment.modify_index, deployment.modify_time) = (self.index, self.now);
        self.write(Change::PutDeployment(Arc::new(deployment)));
    }

    pub(crate) fn put_job_record(&mut self, mut record: JobRecord) {
        record.modify_index = self.index;
        self.write(Change::PutJob(Arc::new(record)));
    }

    fn finish(mut self, cause: &'static str) -> Option<(Snapshot, Entry, Touched)> {
        let restarting = self.touched.jobs().filter(|key| self.job_entry(key).is_some_and(JobEntry::has_restarts));
        for key in restarting.cloned().collect::<BTreeSet<_>>() {
            self.schedule_restarts(&key, cause);
        }
        let progress = std::mem::take(&mut self.progress);
        if !progress.is_empty() {
            // The row that this command has already written, if any, is replaced rather than logged twice.
            self.changes
                .retain(|change| !matches!(change, Change::PutDeployment(row) if progress.contains_key(&row.id)));
        }
        for (id, groups) in progress {
            let Some(mut deployment) = self.deployment(id).map(|row| Deployment::clone(row)) else { continue };
            for (name, progress) in groups {
                let Some(group) = deployment.groups.get_mut(&name) else { continue };
                group.placed += progress.placed;
                group.healthy = group.healthy.saturating_add_signed(progress.healthy);
                group.unhealthy = group.unhealthy.saturating_add_signed(progress.unhealthy);
                group.placed_canaries.extend(progress.canaries);
                if progress.healthy > 0 || group.require_progress_by.is_none() {
                    group.note_progress(self.now);
                }
            }
            self.put_deployment(deployment);
        }
        if self.changes.is_empty() {
            return None;
        }
        self.view.time = self.now;
        self.view.record_marks(&self.touched);
        let effects = self.touched.take_effects(&self.view);
        let entry =
            Entry { index: self.view.index, time: self.now, cause: cause.into(), changes: self.changes, effects };
        Some((self.view, entry, self.touched))
    }
}
