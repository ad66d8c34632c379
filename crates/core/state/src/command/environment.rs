//! Creating and changing environments.

use std::sync::Arc;

use tarpan_model::{
    Labels,
    deployment::Deployment,
    environment::{Environment, Hold, Life, QuotaAmount},
    eval::Trigger,
    id::Namespace,
    job_record::{JobRecord, JobStatus},
    restrictions::Restrictions,
    time::Nanos,
};

use super::EvalRequest;
use crate::{Change, Command, Refusal, Txn, refusal::refuse};

const MAX_DESCRIPTION: usize = 256;

/// Creates an environment or changes one. What is `None` stays as it is.
#[derive(Debug, Clone, Default)]
pub struct PutEnvironment {
    pub name: Namespace,
    /// Whether it must exist already, or must not.
    pub exists: Option<bool>,
    pub description: Option<String>,
    pub meta: Option<Labels>,
    /// Counted from now; zero for none.
    pub ttl: Option<Nanos>,
    pub cpu: Option<u64>,
    pub memory_mb: Option<u64>,
    pub allocs: Option<u64>,
    /// Zero for the cluster's limit.
    pub max_state_mb: Option<u64>,
    pub suspended: Option<bool>,
    pub restrictions: Option<Restrictions>,
}

impl PutEnvironment {
    pub fn named(name: impl Into<Namespace>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    fn check(&self, old: Option<&Environment>) -> Result<(), Refusal> {
        let name = &self.name;
        if !(1..=128).contains(&name.len()) || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
            refuse!("invalid namespace name {name:?}: use 1 to 128 letters, digits and hyphens");
        }
        if self.description.as_ref().is_some_and(|text| text.len() > MAX_DESCRIPTION) {
            refuse!("the description is longer than {MAX_DESCRIPTION} bytes");
        }
        if let Some(Err(problem)) = self.restrictions.as_ref().map(Restrictions::validate) {
            refuse!("{problem}");
        }
        match self.ttl {
            Some(ttl) if ttl < Nanos::ZERO => refuse!("a TTL cannot be negative"),
            Some(ttl) if ttl > Nanos::ZERO && *name == Namespace::DEFAULT => {
                refuse!("the default environment cannot be destroyed, so it cannot have a TTL")
            }
            _ => {}
        }
        match (old.map(|old| old.life), self.exists) {
            (Some(Life::Dying | Life::Dead), _) => Err(being_destroyed(name)),
            (Some(Life::Alive), Some(false)) => Err(Refusal::Conflict(format!("environment {name:?} already exists"))),
            (None, Some(true)) => Err(Refusal::not_found("environment")),
            _ => Ok(()),
        }
    }
}

impl Command for PutEnvironment {
    type Output = Arc<Environment>;
    const CAUSE: &str = "NamespaceUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<Environment>, Refusal> {
        let old = txn.environment(&self.name).map(|old| Environment::clone(old));
        self.check(old.as_ref())?;
        let old =
            old.unwrap_or_else(|| Environment { name: self.name, create_index: txn.index(), ..Environment::default() });
        let was_suspended = old.suspended;
        let has_new_restrictions = self.restrictions.as_ref().is_some_and(|new| *new != old.restrictions);
        let new = txn.put_environment(Environment {
            description: self.description.unwrap_or(old.description),
            meta: self.meta.unwrap_or(old.meta),
            ttl: self.ttl.unwrap_or(old.ttl),
            expires_at: self.ttl.map_or(old.expires_at, |ttl| (!ttl.is_zero()).then(|| txn.now + ttl)),
            quota: QuotaAmount {
                cpu: self.cpu.unwrap_or(old.quota.cpu),
                memory_mb: self.memory_mb.unwrap_or(old.quota.memory_mb),
                allocs: self.allocs.unwrap_or(old.quota.allocs),
            },
            max_state_mb: self.max_state_mb.unwrap_or(old.max_state_mb),
            suspended: self.suspended.unwrap_or(old.suspended),
            restrictions: self.restrictions.unwrap_or(old.restrictions),
            ..old
        });
        if new.suspended != was_suspended {
            txn.reconsider_jobs(&new.name);
        }
        if has_new_restrictions {
            txn.resume_refused_schedules(&new.name);
        }
        Ok(new)
    }
}

/// Sets or, with `None`, releases a worker's hold on an environment.
#[derive(Debug, Clone)]
pub struct SetHold {
    pub environment: Namespace,
    pub worker: String,
    pub hold: Option<Hold>,
}

impl Command for SetHold {
    type Output = ();
    const CAUSE: &str = "NamespaceUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let old = txn.environment(&self.environment).ok_or_else(|| Refusal::not_found("environment"))?;
        if old.holds.get(&self.worker) == self.hold.as_ref() {
            return Ok(());
        }
        let mut new = Environment::clone(old);
        match self.hold {
            Some(_) if new.life == Life::Dead => return Err(being_destroyed(&new.name)),
            Some(hold) => new.holds.insert(self.worker, hold),
            None => new.holds.remove(&self.worker),
        };
        txn.put_environment(new);
        Ok(())
    }
}

fn being_destroyed(name: &Namespace) -> Refusal {
    Refusal::Conflict(format!("environment {name:?} is being destroyed and takes nothing new"))
}

impl Txn<'_> {
    pub(super) fn put_environment(&mut self, environment: Environment) -> Arc<Environment> {
        let row = Arc::new(Environment { modify_index: self.index(), modify_time: self.now, ..environment });
        self.write(Change::PutEnvironment(row.clone()));
        row
    }

    /// Refuses new records in an environment that is not alive.
    pub(super) fn require_environment(&self, name: &Namespace) -> Result<(), Refusal> {
        match self.environment(name).map(|environment| environment.life) {
            Some(Life::Alive) => Ok(()),
            Some(Life::Dying | Life::Dead) => Err(being_destroyed(name)),
            None => refuse!("nonexistent namespace {name:?}; create it with `tarpan env create {name}`"),
        }
    }

    /// Their next launch is checked again. Launches that were refused are not made up for.
    fn resume_refused_schedules(&mut self, namespace: &Namespace) {
        let records = self.jobs(namespace, "").filter_map(|(_, entry)| entry.record());
        for record in records.filter(|record| record.launch_refusal.is_some()).cloned().collect::<Vec<_>>() {
            let launched_until = Some(self.now);
            self.put_job_record(JobRecord { launch_refusal: None, launched_until, ..JobRecord::clone(&record) });
        }
    }

    /// After a suspension or its end. Suspended time does not count for schedules or deadlines.
    fn reconsider_jobs(&mut self, namespace: &Namespace) {
        let schedules: Vec<_> = self.scheduled_jobs(namespace).filter_map(|entry| entry.record().cloned()).collect();
        for record in schedules {
            self.put_job_record(JobRecord { launched_until: Some(self.now), ..JobRecord::clone(&record) });
        }
        for deployment in self.active_deployments(namespace).cloned().collect::<Vec<_>>() {
            let mut deployment = Deployment::clone(&deployment);
            deployment.restart_deadlines(self.now);
            self.put_deployment(deployment);
        }
        let active =
            self.jobs(namespace, "").filter(|(job, entry)| !job.is_parent() && entry.status() != JobStatus::Dead);
        for job in active.map(|(job, _)| job.key()).collect::<Vec<_>>() {
            self.request_eval(EvalRequest { job, trigger: Trigger::JobScaling, ..EvalRequest::default() });
        }
    }
}
