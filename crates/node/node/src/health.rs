//! How a node fares, for its agent's health check and its description of itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tarpan_model::id::AllocId;
use tokio::time::Instant;

use crate::allocations::Allocations;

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
    /// When a server was last heard, and how long it may be silent.
    contact: Arc<Mutex<Option<(Instant, Duration)>>>,
    allocations: Arc<Mutex<Weak<Allocations>>>,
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

    pub(crate) fn record_contact(&self, timeout: Duration) {
        *self.contact.lock() = Some((Instant::now(), timeout));
    }

    pub(crate) fn count_from(&self, allocations: &Arc<Allocations>) {
        *self.allocations.lock() = Arc::downgrade(allocations);
    }

    /// How long ago a server was last heard, and how long it may be silent. `None` until one has answered.
    pub fn last_contact(&self) -> Option<(Duration, Duration)> {
        self.contact.lock().map(|(heard, timeout)| (heard.elapsed(), timeout))
    }

    /// Finished ones count until they are collected.
    pub fn allocation_count(&self) -> usize {
        self.allocations.lock().upgrade().map_or(0, |allocations| allocations.all().len())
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
