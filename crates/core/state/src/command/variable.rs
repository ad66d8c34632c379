//! Writing and locking variables. Their items arrive already encrypted.
//!
//! A lock is not removed when it runs out: whoever comes next finds that it has. So nothing has to keep a timer.

use std::sync::Arc;

use tarpan_model::{
    Index,
    id::{LockId, Namespace, VariablePath},
    keyring::Sealed,
    time::Nanos,
    variable::{Lock, Variable},
};

use crate::{Change, Command, Refusal, Txn, refusal::refuse};

/// Which variable, and what must hold for it to be changed.
#[derive(Debug, Clone, Default)]
pub struct VariableTarget {
    pub namespace: Namespace,
    pub path: VariablePath,
    /// The `modify_index` that it must have; 0 if it must not exist.
    pub cas: Option<Index>,
    /// The lock that the caller holds.
    pub lock: Option<LockId>,
}

impl VariableTarget {
    /// The variable as it is, if the caller may change it.
    fn open(&self, txn: &Txn<'_>) -> Result<Option<Arc<Variable>>, Refusal> {
        let old = txn.variable(&self.namespace, &self.path).cloned();
        let changed = self.cas.is_some_and(|cas| cas != old.as_ref().map_or(0, |old| old.modify_index));
        let locked = old.as_ref().and_then(|old| old.lock_at(txn.now)).is_some_and(|lock| Some(lock.id) != self.lock);
        if changed || locked { Err(Refusal::VariableConflict(old)) } else { Ok(old) }
    }

    /// The variable, if the caller holds its lock.
    fn held(&self, txn: &Txn<'_>) -> Result<(Variable, Lock), Refusal> {
        let old = self.open(txn)?.ok_or_else(|| Refusal::not_found("variable"))?;
        match old.lock_at(txn.now).filter(|lock| txn.now < lock.renewed_at + lock.ttl) {
            Some(lock) => Ok((Variable::clone(&old), lock.clone())),
            None => Err(Refusal::VariableConflict(Some(old))),
        }
    }
}

#[derive(Debug, Clone)]
pub struct PutVariable {
    pub target: VariableTarget,
    pub items: Sealed,
}

impl Command for PutVariable {
    type Output = Arc<Variable>;
    const CAUSE: &str = "VariableUpserted";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<Variable>, Refusal> {
        let old = self.target.open(txn)?;
        let lock = old.as_ref().and_then(|old| old.lock_at(txn.now)).cloned();
        txn.put_variable(self.target, self.items, lock)
    }
}

/// Deleting one that does not exist is no error.
#[derive(Debug, Clone)]
pub struct DeleteVariable(pub VariableTarget);

impl Command for DeleteVariable {
    type Output = ();
    const CAUSE: &str = "VariableDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        if self.0.open(txn)?.is_some() {
            txn.write(Change::DeleteVariable((self.0.namespace, self.0.path)));
        }
        Ok(())
    }
}

/// Takes the lock, creating the variable if need be.
#[derive(Debug, Clone)]
pub struct AcquireLock {
    pub target: VariableTarget,
    pub items: Sealed,
    /// `items` is empty, so a variable that exists keeps its own.
    pub keep_items: bool,
    /// Holding it is holding the lock, so it must come from a secure generator.
    pub id: LockId,
    pub ttl: Nanos,
    pub delay: Nanos,
}

impl Command for AcquireLock {
    type Output = Arc<Variable>;
    const CAUSE: &str = "VariableUpserted";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<Variable>, Refusal> {
        if !(Nanos::seconds(10)..=Nanos::hours(24)).contains(&self.ttl) || self.delay < Nanos::ZERO {
            refuse!("a lock's TTL must be between 10s and 24h, and its delay cannot be negative");
        }
        let items = self.target.open(txn)?.filter(|_| self.keep_items).map_or(self.items, |old| old.items.clone());
        txn.put_variable(
            self.target,
            items,
            Some(Lock { id: self.id, ttl: self.ttl, delay: self.delay, renewed_at: txn.now }),
        )
    }
}

/// Starts the lock's TTL again. The variable's `modify_index` stays.
#[derive(Debug, Clone)]
pub struct RenewLock(pub VariableTarget);

impl Command for RenewLock {
    type Output = Arc<Variable>;
    const CAUSE: &str = "VariableLockRenewed";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<Variable>, Refusal> {
        let (variable, lock) = self.0.held(txn)?;
        let renewed = Arc::new(Variable { lock: Some(Lock { renewed_at: txn.now, ..lock }), ..variable });
        txn.write(Change::PutVariable(renewed.clone()));
        Ok(renewed)
    }
}

#[derive(Debug, Clone)]
pub struct ReleaseLock(pub VariableTarget);

impl Command for ReleaseLock {
    type Output = Arc<Variable>;
    const CAUSE: &str = "VariableUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<Variable>, Refusal> {
        let (variable, _) = self.0.held(txn)?;
        txn.put_variable(self.0, variable.items, None)
    }
}

fn check_path(path: &str) -> Result<(), Refusal> {
    if !(1..=128).contains(&path.len()) || !path.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_~/".contains(&b)) {
        refuse!("invalid path {path:?}: use 1 to 128 letters, digits and the characters - _ ~ /");
    }
    match path.split('/').collect::<Vec<_>>()[..] {
        ["nomad", "jobs", ..] | ["nomad", "job-templates", _] => Ok(()),
        ["nomad", ..] => {
            refuse!("invalid path {path:?}: under nomad/, only nomad/jobs and nomad/job-templates/NAME are allowed")
        }
        _ => Ok(()),
    }
}

impl Txn<'_> {
    fn put_variable(
        &mut self,
        target: VariableTarget,
        items: Sealed,
        lock: Option<Lock>,
    ) -> Result<Arc<Variable>, Refusal> {
        let VariableTarget { namespace, path, .. } = target;
        check_path(&path)?;
        self.require_environment(&namespace)?;
        let (modify_index, modify_time) = (self.index(), self.now);
        let old = self.variable(&namespace, &path);
        let (create_index, create_time) =
            old.map_or((modify_index, modify_time), |old| (old.create_index, old.create_time));
        let variable =
            Arc::new(Variable { namespace, path, items, lock, create_index, modify_index, create_time, modify_time });
        self.write(Change::PutVariable(variable.clone()));
        Ok(variable)
    }
}
