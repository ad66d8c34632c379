//! What is wrong with a node, for its agent's health check.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_model::id::AllocId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProblemSource {
    /// The servers that it reaches belong to another cluster, or to a diverged history of its own.
    Servers,
    /// Its directories are not writable.
    Disk,
    /// The driver was healthy, and is unhealthy.
    Driver(tarpan_driver_spec::DriverKind),
}

/// Clones share the problems.
#[derive(Debug, Clone, Default)]
pub struct NodeHealth {
    problems: Arc<Mutex<BTreeMap<ProblemSource, String>>>,
    quarantined: Arc<Mutex<BTreeSet<AllocId>>>,
}

impl NodeHealth {
    /// `None` clears the problem.
    pub(crate) fn set(&self, source: ProblemSource, problem: Option<String>) {
        let mut problems = self.problems.lock();
        match problem {
            Some(problem) => problems.insert(source, problem),
            None => problems.remove(&source),
        };
    }

    pub(crate) fn set_quarantined(&self, id: AllocId, is_quarantined: bool) {
        let mut all = self.quarantined.lock();
        if is_quarantined {
            all.insert(id);
        } else {
            all.remove(&id);
        }
    }

    /// The quarantined allocations, until they are collected. They do not make the node unhealthy.
    pub fn quarantined(&self) -> Vec<AllocId> {
        self.quarantined.lock().iter().copied().collect()
    }

    /// `None` while the node is healthy.
    pub fn problem(&self) -> Option<String> {
        self.problems.lock().values().cloned().reduce(|all, next| format!("{all}; {next}"))
    }
}
