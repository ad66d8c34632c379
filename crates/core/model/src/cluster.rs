//! Which cluster a state belongs to, which history led to it, and how far it has come in recovering from a restore.

pub mod trust;

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    Index,
    id::{AllocId, ClusterId, EpochId},
    time::Timestamp,
};

/// The version of stored records and of messages on the link.
///
/// A reader skips fields that it does not know, but not variants. So a variant is stored only in a cluster, and sent
/// only to a peer, of the format that has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Format(pub u32);

impl Format {
    pub const ONE: Self = Self(1);
    /// Has the cluster's record, its CA and its epochs, and a node's inventory.
    pub const TWO: Self = Self(2);
    /// That of this program.
    pub const CURRENT: Self = Self::TWO;
}

/// Format 1 does not name itself.
impl Default for Format {
    fn default() -> Self {
        Self::ONE
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterRecord {
    pub id: ClusterId,
    /// Every server reads it. It never falls.
    pub format: Format,
    /// The latest one.
    pub recovery: Option<Recovery>,
}

/// The entries that one leader wrote in one term. Two servers that go on from the same state begin different epochs,
/// so an epoch and an index name one entry among all histories.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Epoch {
    pub id: EpochId,
    /// Of its first entry.
    pub first: Index,
}

/// A point in the history of a cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    pub cluster: ClusterId,
    /// `None` in a cluster of format 1.
    pub epoch: Option<Epoch>,
    pub index: Index,
}

/// What a node remembers of the cluster and history that it has followed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Membership {
    /// It belongs to whichever cluster knows it: it has run in format 1, which records none.
    #[default]
    Unrecorded,
    /// It has never been connected.
    New,
    /// The last point that it saw.
    Saw(Position),
}

/// An operator has put an older state in the place of the one that the nodes know.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    /// The cluster whose state was replaced, if it was another one. Its nodes are accepted.
    pub replaced: Option<ClusterId>,
    /// When, and at which index, the wait for the nodes' inventories ended. Until then nothing is scheduled.
    pub gathered_at: Option<(Timestamp, Index)>,
}

words!(
    /// How the state of the servers relates to what a node has seen.
    SyncStatus {
        /// The state contains all that the node has seen.
        Synced = "member",
        /// It may not, so the node must send its inventory before it is sent any work.
        AwaitingInventory = "awaited",
        /// It does not, and nobody has accepted that. The node is sent nothing.
        Diverged = "diverged",
    }
);

/// What is left to resolve about a job after a recovery.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecovery {
    /// Nothing is placed for the job while it is set.
    pub hold: Option<JobHold>,
    /// Allocations that a node runs and the state did not know. They run beside those that the job asks for.
    pub surplus: BTreeSet<AllocId>,
}

words!(JobHold {
    /// It is batch work that was unfinished in the state that was restored.
    MayHaveRun = "may-have-run",
    /// Only its nodes knew it.
    Unknown = "unknown",
});
