//! Destroying an environment.
//!
//! Invariant: each step is worked out from the state alone and is safe to repeat, so a teardown finishes from any
//! half-built state and across restarts.

use std::sync::Arc;

use tarpan_model::{
    alloc::{Allocation, ClientStatus},
    environment::{Environment, Life},
    id::{JobKey, Namespace},
    job_record::JobStatus,
    node::NodeStatus,
    time::{Nanos, Timestamp},
};

use super::StopJob;
use crate::{Change, Command, Refusal, Snapshot, Txn, refusal::refuse};

/// How long a forced teardown lets each stage try.
const FORCED_STAGE_TIMEOUT: Nanos = Nanos::seconds(3);
/// How many records one command deals with, so that it does not keep other environments' writes waiting.
const RECORDS_AT_A_TIME: usize = 256;
const MOST_ERASED_AT_ONCE: usize = 10_000;
const MAX_LEFT_BEHIND: usize = 200;

/// Makes an environment dying. Asking again changes nothing, except that force can be added.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DestroyEnvironment {
    pub name: Namespace,
    pub force: bool,
}

impl Command for DestroyEnvironment {
    type Output = Arc<Environment>;
    const CAUSE: &str = "NamespaceUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<Environment>, Refusal> {
        let old = txn.environment(&self.name).cloned().ok_or_else(|| Refusal::not_found("environment"))?;
        if self.name == Namespace::DEFAULT {
            refuse!("the default environment cannot be destroyed");
        }
        let (life, forced_at) = (old.life.max(Life::Dying), old.forced_at.or(self.force.then_some(txn.now)));
        if (life, forced_at) == (old.life, old.forced_at) {
            return Ok(old);
        }
        Ok(txn.put_environment(Environment { life, forced_at, ..Environment::clone(&old) }))
    }
}

/// Deletes as Nomad does: refused while anything is in use, and otherwise done at once. If a worker holds the
/// environment, or it has too many records for one command, it becomes dying instead.
#[derive(Debug, Clone)]
pub struct DeleteEnvironment(pub Namespace);

impl Command for DeleteEnvironment {
    type Output = ();
    const CAUSE: &str = "NamespaceDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let name = self.0;
        txn.environment(&name).ok_or_else(|| Refusal::not_found("namespace"))?;
        if name == Namespace::DEFAULT {
            refuse!("the default namespace cannot be deleted");
        }
        let remedy = format!("or run `tarpan env destroy {name}`");
        if let Some((key, _)) = txn.job_entries_in(&name).find(|(_, entry)| entry.status() != JobStatus::Dead) {
            refuse!("namespace {name:?} has non-terminal jobs, such as {:?}; stop them, {remedy}", key.id);
        }
        if let Some(variable) = txn.variables(&name, "").next() {
            refuse!("namespace {name:?} has variables, such as {:?}; purge them, {remedy}", variable.path);
        }
        if !(DestroyEnvironment { name: name.clone(), force: false }).apply(txn)?.holds.is_empty() {
            return Ok(());
        }
        while txn.erase_some_records(&name) {
            if txn.changes().len() > MOST_ERASED_AT_ONCE {
                return Ok(());
            }
        }
        txn.write(Change::DeleteEnvironment(name));
        Ok(())
    }
}

/// Where the teardown of an environment stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Teardown {
    /// It is alive, perhaps only until its TTL ends, or already dead.
    NotDue {
        until: Option<Timestamp>,
    },
    /// Nothing can be done before `reason` goes away or, if it is forced, `until` comes.
    Waiting {
        reason: String,
        until: Option<Timestamp>,
    },
    Next(TeardownStep),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TeardownStep {
    Expire,
    StopJobs,
    RemoveRecords,
}

impl Snapshot {
    pub fn teardown(&self, environment: &Environment, now: Timestamp) -> Teardown {
        match (environment.life, environment.expires_at) {
            (Life::Alive, Some(time)) if time <= now => return Teardown::Next(TeardownStep::Expire),
            (Life::Alive, until) => return Teardown::NotDue { until },
            (Life::Dead, _) => return Teardown::NotDue { until: None },
            (Life::Dying, _) => {}
        }
        let wait = |reason: Option<String>, timeout: Nanos| {
            let until = environment.forced_at.map(|time| time + timeout);
            reason.filter(|_| until.is_none_or(|time| now < time)).map(|reason| Teardown::Waiting { reason, until })
        };
        let hold = |before_jobs| {
            let hold = environment.holds.values().find(|hold| hold.before_jobs == before_jobs);
            hold.map(|hold| format!("waiting for the removal of {}", hold.what))
        };
        let allocs = || {
            // A node that is down will never say that its tasks have stopped, and one that is silent may never.
            let waits_for =
                |status| status == NodeStatus::Ready || status != NodeStatus::Down && environment.forced_at.is_none();
            let awaited = |alloc: &&Allocation| self.node(alloc.node_id).is_some_and(|node| waits_for(node.status));
            let count = self.unfinished_allocs(&environment.name).filter(awaited).count();
            (count > 0).then(|| format!("waiting for {count} allocation{} to stop", if count == 1 { "" } else { "s" }))
        };
        let stop = || self.running_jobs(&environment.name).next().map(|_| Teardown::Next(TeardownStep::StopJobs));
        wait(hold(true), FORCED_STAGE_TIMEOUT)
            .or_else(stop)
            .or_else(|| wait(allocs().or_else(|| hold(false)), FORCED_STAGE_TIMEOUT + FORCED_STAGE_TIMEOUT))
            .unwrap_or(Teardown::Next(TeardownStep::RemoveRecords))
    }

    pub(super) fn running_jobs(&self, namespace: &Namespace) -> impl Iterator<Item = JobKey> + use<'_> {
        self.jobs(namespace, "")
            .filter(|(job, entry)| !job.stop && entry.status() != JobStatus::Dead)
            .map(|(job, _)| job.key())
    }

    fn unfinished_allocs(&self, namespace: &Namespace) -> impl Iterator<Item = &Allocation> + use<'_> {
        let allocs = self.job_entries_in(namespace).flat_map(|(_, entry)| entry.allocs());
        allocs.map(|alloc| &**alloc).filter(|alloc| !alloc.status().is_terminal())
    }

    /// Describes what exists outside the state and was not confirmed as removed.
    fn abandoned(&self, environment: &Environment) -> Vec<String> {
        let allocs = self.job_entries_in(&environment.name).flat_map(|(_, entry)| entry.allocs());
        let unseen = allocs.filter(|alloc| match alloc.status() {
            ClientStatus::Lost => alloc.observed.tasks.iter().any(|task| task.finished_at.is_none()),
            status => !status.is_terminal(),
        });
        let allocs = unseen.map(|alloc| {
            let node = self.node(alloc.node_id).map_or_else(|| alloc.node_id.short(), |node| node.info.name.clone());
            format!(
                "allocation {} ({}) on node {node}, which stops it once it is in touch",
                alloc.id.short(),
                alloc.name()
            )
        });
        let mut all: Vec<_> = environment.holds.values().map(|hold| hold.what.clone()).chain(allocs).collect();
        if all.len() > MAX_LEFT_BEHIND {
            let more = all.split_off(MAX_LEFT_BEHIND).len();
            all.push(format!("and {more} more allocations"));
        }
        all
    }
}

/// Takes the next step of a teardown, if one is due. The last makes the environment dead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AdvanceTeardown(pub Namespace);

impl Command for AdvanceTeardown {
    type Output = ();
    const CAUSE: &str = "JobDeregistered";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let name = self.0;
        let mut environment =
            Environment::clone(txn.environment(&name).ok_or_else(|| Refusal::not_found("environment"))?);
        match txn.teardown(&environment, txn.now) {
            Teardown::NotDue { .. } | Teardown::Waiting { .. } => {}
            Teardown::Next(TeardownStep::Expire) => drop(DestroyEnvironment { name, force: false }.apply(txn)?),
            Teardown::Next(TeardownStep::StopJobs) => {
                for key in txn.running_jobs(&name).take(RECORDS_AT_A_TIME).collect::<Vec<_>>() {
                    StopJob { key, no_shutdown_delay: environment.forced_at.is_some(), ..StopJob::default() }
                        .apply(txn)?;
                }
            }
            Teardown::Next(TeardownStep::RemoveRecords) => {
                if environment.left_behind.is_empty() {
                    environment.left_behind = txn.abandoned(&environment);
                }
                if !txn.erase_some_records(&name) {
                    environment.life = Life::Dead;
                }
                txn.put_environment(environment);
            }
        }
        Ok(())
    }
}

/// Removes the record of a dead environment, once its workers have stopped.
#[derive(Debug, Clone)]
pub struct RemoveEnvironment(pub Namespace);

impl Command for RemoveEnvironment {
    type Output = ();
    const CAUSE: &str = "NamespaceDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        if txn.environment(&self.0).is_some_and(|environment| environment.life == Life::Dead) {
            while txn.erase_some_records(&self.0) {}
            txn.write(Change::DeleteEnvironment(self.0));
        }
        Ok(())
    }
}

impl Txn<'_> {
    /// Deletes a bounded part of what belongs to an environment, and returns whether there was anything.
    fn erase_some_records(&mut self, name: &Namespace) -> bool {
        let mut size = 0;
        let jobs = self.job_entries_in(name).take_while(|(_, entry)| {
            let has_room = size < RECORDS_AT_A_TIME;
            size += entry.rows();
            has_room
        });
        let jobs: Vec<_> = jobs.map(|(key, _)| key.clone()).collect();
        let rows = self.teardown_deletions(name, RECORDS_AT_A_TIME);
        let any = !jobs.is_empty() || !rows.is_empty();
        jobs.iter().for_each(|key| _ = self.erase_job(key));
        rows.into_iter().for_each(|change| self.write(change));
        debug_assert!(any || self.state_size(name).bytes == 0, "a table does not erase its rows of {name}");
        any
    }
}
