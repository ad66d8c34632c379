//! The figures that every block reports about its work.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A block's current load and its totals so far, from its `stats` method.
///
/// `waiting` and `active` are gauges; `completed` and `failed` are counters that start at zero and never decrease. What
/// is counted depends on the block: see [the table](crate#observing). The fields are not read atomically together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Stats {
    /// Work that has been accepted and is not in progress.
    pub waiting: usize,
    /// Work that is in progress.
    pub active: usize,
    /// Work that has ended without an error.
    pub completed: u64,
    /// Attempts that have failed.
    pub failed: u64,
}

/// The two counters of [`Stats`], for blocks that update them outside a lock.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    completed: AtomicU64,
    failed: AtomicU64,
}

impl Counters {
    pub(crate) fn add_completed(&self, count: usize) {
        self.completed.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn add_failed(&self, count: usize) {
        self.failed.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn stats(&self, waiting: usize, active: usize) -> Stats {
        Stats { waiting, active, completed: self.completed.load(Relaxed), failed: self.failed.load(Relaxed) }
    }
}
