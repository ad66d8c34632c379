//! Keeps a command inside one environment.

use tarpan_model::id::Namespace;

use crate::{Command, Refusal, Txn, refusal::refuse};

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
        let outer = txn.scope.replace(self.environment.clone());
        txn.has_left_scope |= outer.as_ref().is_some_and(|outer| *outer != self.environment);
        let output = self.command.apply(txn);
        txn.scope = outer;
        let output = output?;
        if txn.has_left_scope {
            refuse!("a worker of environment {:?} cannot change anything outside it", self.environment);
        }
        Ok(output)
    }
}
