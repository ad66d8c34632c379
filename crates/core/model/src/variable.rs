//! A variable: named items at a path, encrypted at rest, which can also serve as a lock.

use serde::{Deserialize, Serialize};

use crate::{
    Index,
    id::{LockId, Namespace, VariablePath},
    keyring::Sealed,
    time::{Nanos, Timestamp},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub namespace: Namespace,
    pub path: VariablePath,
    pub items: Sealed,
    /// The last lock taken, which may have run out. Read it with [`Self::lock_at`].
    pub lock: Option<Lock>,
    pub create_index: Index,
    pub modify_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl Variable {
    /// The most that the keys and values of one variable may add up to.
    pub const MAX_BYTES: usize = 64 * 1024;

    /// The lock that keeps others out at `now`.
    pub fn lock_at(&self, now: Timestamp) -> Option<&Lock> {
        self.lock.as_ref().filter(|lock| now < lock.renewed_at + lock.ttl + lock.delay)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lock {
    pub id: LockId,
    pub ttl: Nanos,
    /// How long after its end nobody else may take it, so that the holder can wind down.
    pub delay: Nanos,
    pub renewed_at: Timestamp,
}
