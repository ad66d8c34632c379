//! Whether a node's history matches this state, so that the node may take orders from it.
//!
//! Invariant: a node is synced only if the state contains all that the node has seen. Otherwise it takes a restore or
//! an operator's acceptance, and the node then sends its inventory before it is sent any work.

use tarpan_model::{
    Index,
    cluster::{Format, Membership, Position, SyncStatus},
    id::ClusterId,
    time::{Nanos, Timestamp},
};

use crate::{Snapshot, command::RegisterNode};

/// For this long after a recovery, nodes that the restored state does not know join without being accepted. It is
/// limited because such a node is trusted about the jobs that it runs.
const OPEN_FOR: Nanos = Nanos::hours(1);

/// Why a node must not take orders from this state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum HistoryMismatch {
    #[error("the node belongs to cluster {of_node}, and the server to cluster {of_server}")]
    OtherCluster { of_node: ClusterId, of_server: ClusterId },
    #[error("the node has seen its cluster at index {seen}, and the server's state has not come from there")]
    OtherHistory { seen: Index },
    #[error("the node has run under servers that did not tell it their cluster, and this server does not know it")]
    NotKnown,
    #[error("the server's state was restored, and the node's version of Tarpan cannot say what it runs")]
    CannotReport,
}

impl HistoryMismatch {
    /// What an operator can do short of accepting the node.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::OtherCluster { .. } | Self::NotKnown => {
                "Check the server's `data_dir` or its etcd and `prefix`, and the node's `servers`"
            }
            Self::OtherHistory { .. } => "Start the server on its newest data",
            Self::CannotReport => "Upgrade the node",
        }
    }
}

impl Snapshot {
    /// [`SyncStatus::Synced`] or [`SyncStatus::AwaitingInventory`].
    pub fn check_node_history(
        &self,
        node: &RegisterNode,
        membership: Membership,
        now: Timestamp,
    ) -> Result<SyncStatus, HistoryMismatch> {
        let row = self.node(node.info.id).filter(|row| row.secret_digest == node.secret_digest);
        let is_awaited = row.is_some_and(|row| row.sync_status == SyncStatus::AwaitingInventory);
        let sync_status = if is_awaited { SyncStatus::AwaitingInventory } else { SyncStatus::Synced };
        let is_recent = |(time, index)| now - self.clock().corrected(time, index) < OPEN_FOR;
        let may_be_newer = row.is_none() && self.recovery().is_some_and(|it| it.gathered_at.is_none_or(is_recent));
        if node.info.format < Format::TWO {
            return if is_awaited || may_be_newer { Err(HistoryMismatch::CannotReport) } else { Ok(sync_status) };
        }
        match membership {
            Membership::New => Ok(sync_status),
            Membership::Unrecorded => row.map(|_| sync_status).ok_or(HistoryMismatch::NotKnown),
            Membership::Saw(position) if self.descends_from(&position) => Ok(sync_status),
            Membership::Saw(position) => {
                self.check_cluster(position)?;
                if is_awaited || may_be_newer {
                    Ok(SyncStatus::AwaitingInventory)
                } else {
                    Err(HistoryMismatch::OtherHistory { seen: position.index })
                }
            }
        }
    }

    fn check_cluster(&self, position: Position) -> Result<(), HistoryMismatch> {
        let (of_node, of_server) = (position.cluster, self.cluster_id().unwrap_or_default());
        let was_replaced = self.recovery().is_some_and(|recovery| recovery.replaced == Some(of_node));
        if of_node == of_server || was_replaced {
            Ok(())
        } else {
            Err(HistoryMismatch::OtherCluster { of_node, of_server })
        }
    }
}
