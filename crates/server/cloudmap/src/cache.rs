//! What is known of one service's instances. No I/O.
//!
//! Invariant: a listing never undoes a write that it may be too old to show, and an operation is remembered until it
//! is seen to end, whoever began it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::api::ServiceInfo;
use super::diff::InstanceState;

/// An operation that has not been seen to end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct PendingOperation {
    pub(super) operation: String,
    /// The instance's state once the operation has succeeded.
    pub(super) then: Option<InstanceState>,
}

#[derive(Debug, Default)]
pub(super) struct Cache {
    /// `None` while the service is not known to exist.
    pub(super) info: Option<ServiceInfo>,
    /// Whether `entries` can be relied on.
    pub(super) listed: bool,
    pub(super) entries: BTreeMap<String, InstanceState>,
    pub(super) pending_operations: BTreeMap<String, PendingOperation>,
    written: BTreeMap<String, Instant>,
    /// When each instance was last registered, or may have been.
    pub(super) registered: BTreeMap<String, Instant>,
}

impl Cache {
    /// Clears the cache if `info` is a different service.
    pub(super) fn set_service(&mut self, info: Option<ServiceInfo>) {
        if self.info != info {
            *self = Self { info, ..Self::default() };
        }
    }

    pub(super) fn write(&mut self, id: &str, entry: Option<InstanceState>, now: Instant) {
        self.written.insert(id.to_owned(), now);
        match entry {
            Some(entry) => self.entries.insert(id.to_owned(), entry),
            None => self.entries.remove(id),
        };
    }

    /// Merges a listing that started at `began`, and may be out of date by `lag`.
    pub(super) fn relist(&mut self, mut listing: BTreeMap<String, InstanceState>, began: Instant, lag: Duration) {
        self.registered.retain(|_, time| *time + lag >= began);
        self.written.retain(|id, time| *time + lag >= began || self.pending_operations.contains_key(id));
        for id in self.written.keys() {
            match self.entries.remove(id) {
                Some(entry) => listing.insert(id.clone(), entry),
                None => listing.remove(id),
            };
        }
        (self.entries, self.listed) = (listing, true);
    }
}
