//! What is wrong with a node, for its agent's health check.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// The servers that it reaches are of another cluster, or of another history of its own.
    Servers,
    /// Its directories take no writes.
    Disk,
    /// The driver worked, and does not now.
    Driver(tarpan_model::driver::DriverKind),
}

/// Clones share the problems.
#[derive(Debug, Clone, Default)]
pub struct NodeHealth(Arc<Mutex<BTreeMap<Cause, String>>>);

impl NodeHealth {
    /// `None` says that the cause is gone.
    pub(crate) fn set(&self, cause: Cause, problem: Option<String>) {
        let mut problems = self.0.lock();
        match problem {
            Some(problem) => problems.insert(cause, problem),
            None => problems.remove(&cause),
        };
    }

    /// `None` while the node is well.
    pub fn problem(&self) -> Option<String> {
        self.0.lock().values().cloned().reduce(|all, next| format!("{all}; {next}"))
    }
}
