//! Whether a node that has said hello may stay.

use tarpan_model::cluster::{Membership, SyncStatus};
use tarpan_state::{
    HistoryMismatch,
    command::{JoinNode, RegisterNode, UnlessPurged},
};
use tarpan_store::SubmitError;

use super::MismatchedNode;
use crate::{
    access::{JoinError, PeerIdentity},
    control::ControlState,
};

/// Each message is sent to the node, for its operator.
#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(
        "{0}, so the node keeps its tasks and takes no orders. {remedy}; or have it follow this server with \
         `tarpan operator recovery accept`",
        remedy = .0.remedy()
    )]
    HistoryMismatch(HistoryMismatch),
    #[error(transparent)]
    Join(JoinError),
    #[error(transparent)]
    Store(#[from] SubmitError),
}

impl ControlState {
    /// Registers the node, and returns its sync status.
    pub(super) async fn register_node(
        &self,
        peer_identity: PeerIdentity,
        node: &RegisterNode,
        membership: Membership,
        join_token: Option<&str>,
    ) -> Result<SyncStatus, Rejection> {
        let (accepted, view) = (self.mismatched.is_accepted(node), self.store.snapshot());
        let proof = self.admit_node(peer_identity, node, join_token);
        let is_proven = proof.is_ok();
        let mismatch = match proof {
            // A server on the wrong data knows no node, and a missing token is then not what is wrong.
            Err(reason) => match view.check_node_history(node, membership, view.clock().now()) {
                Err(mismatch) => mismatch,
                Ok(_) => return Err(Rejection::Join(reason)),
            },
            Ok(proof) => {
                drop(view);
                self.record_node_ca(peer_identity).await?;
                let command = JoinNode { registration: node.clone(), membership, accepted };
                let joined = self.store.submit(UnlessPurged { node: node.info.id, proof, command }).await;
                match joined?.output {
                    Ok(sync_status) => {
                        self.mismatched.forget(node);
                        self.bar_enrolment(peer_identity, node).await?;
                        return Ok(sync_status);
                    }
                    Err(mismatch) => mismatch,
                }
            }
        };
        let rejection = Rejection::HistoryMismatch(mismatch);
        if let Some(MismatchedNode { id, name, .. }) = self.mismatched.note(node, mismatch, is_proven) {
            tracing::warn!(node = %id, name, "{rejection}");
        }
        Err(rejection)
    }
}
