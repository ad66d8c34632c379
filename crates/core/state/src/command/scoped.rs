//! Keeps a command inside one environment.

use tarpan_model::id::Namespace;

use crate::{Change, Command, Refusal, Snapshot, Txn, refusal::refuse};

/// Runs a command, and refuses it whole if it has changed any row that is not the environment's.
#[derive(Debug, Clone)]
pub struct Scoped<C> {
    pub environment: Namespace,
    pub command: C,
}

impl<C: Command> Command for Scoped<C> {
    type Output = C::Output;
    const CAUSE: &'static str = C::CAUSE;
    const BOUNDED: bool = C::BOUNDED;

    fn apply(self, txn: &mut Txn<'_>) -> Result<C::Output, Refusal> {
        let before = Snapshot::clone(txn);
        let output = self.command.apply(txn)?;
        if txn.changes().iter().any(|change| owner(change, &before) != Some(&self.environment)) {
            refuse!("a worker of environment {:?} cannot change anything outside it", self.environment);
        }
        Ok(output)
    }
}

fn owner<'a>(change: &'a Change, before: &'a Snapshot) -> Option<&'a Namespace> {
    match change {
        Change::PutEnvironment(row) => Some(&row.name),
        Change::DeleteEnvironment(name) => Some(name),
        Change::DeleteEval(id) => Some(&before.eval(*id)?.job_key.namespace),
        Change::DeleteDeployment(id) => Some(&before.deployment(*id)?.job_key.namespace),
        Change::DeleteAlloc(id) => Some(&before.alloc(*id)?.job_key.namespace),
        // An attached policy ends with its environment. Writing one could grant anything, so no worker may.
        Change::DeleteAclPolicy(name) => before.acl_policy(name)?.environment(),
        other => other.environment(),
    }
}
