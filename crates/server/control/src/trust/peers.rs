//! What a peer's certificate, or its lack of one, lets it do on the link's port.
//!
//! Invariant: a node's certificate is valid only for the node, the key and the pool of its enrolment. Without TLS, only
//! a known node that has never spoken a later format than 1 gets in.

use std::pin::pin;

use tarpan_kit::CancellationToken;
use tarpan_link::Transport;
use tarpan_model::{
    cluster::{Format, trust::Enrolment},
    id::NodeId,
    node::Node,
};
use tarpan_state::{
    Snapshot,
    command::{Enrol, RecordNodeCa, RegisterNode},
};
use tarpan_store::SubmitError;
use tarpan_tls::{Fingerprint, cluster::Peer};

use crate::{
    Control, RefusedNode,
    access::{CredentialError, JoinError, PeerIdentity},
    control::ControlState,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NodeCertificate {
    node: NodeId,
    key: Fingerprint,
    authority: Fingerprint,
}

impl NodeCertificate {
    fn enrolment<'a>(&self, view: &'a Snapshot) -> Option<&'a Enrolment> {
        view.enrolment(self.node).map(|it| &**it).filter(|it| it.key.parse().is_ok_and(|key| self.key == key))
    }

    pub(crate) fn check(&self, view: &Snapshot, node: &RegisterNode) -> Result<(), CredentialError> {
        Err(match self.enrolment(view) {
            None => CredentialError::CertificateWithoutEnrolment,
            Some(it) if it.node != node.info.id || it.secret_digest != node.secret_digest => {
                CredentialError::CertificateOfOtherNode
            }
            Some(it) if it.pool != node.info.pool => {
                CredentialError::CertificateForOtherPool { allowed: it.pool.clone(), wanted: node.info.pool.clone() }
            }
            Some(_) => return Ok(()),
        })
    }
}

fn peer_identity(peer: &Peer) -> Option<PeerIdentity> {
    Some(match *peer {
        Peer::Server { authority } => PeerIdentity::Server { authority },
        Peer::Node { ref id, key, authority } => {
            PeerIdentity::Node(NodeCertificate { node: id.parse().ok()?, key, authority })
        }
    })
}

fn cannot_speak_tls(view: &Snapshot, node: &Node) -> bool {
    node.info.format < Format::TWO && view.enrolment(node.id()).is_none()
}

/// For a node without TLS, in a cluster that uses its own CA.
pub(crate) fn check_plain(view: &Snapshot, node: &RegisterNode) -> Result<(), JoinError> {
    let known = view.node(node.info.id).filter(|it| it.secret_digest == node.secret_digest);
    let is_old = known.is_some_and(|it| it.info.pool == node.info.pool && cannot_speak_tls(view, it));
    if is_old && node.info.format < Format::TWO {
        return Ok(());
    }
    Err(JoinError::TlsRequired)
}

impl Control {
    /// Serves the link of a peer that has shown a certificate of the cluster's own CA, until it ends.
    pub async fn serve_certified(
        &self,
        transport: Transport,
        peer: &Peer,
        cancel: CancellationToken,
    ) -> Option<RefusedNode> {
        cancel.run_until_cancelled(pin!(crate::nodes::serve(&self.0, transport, peer_identity(peer)?))).await?
    }

    /// Whether this peer may pass API requests on. `None` is one without TLS. Each request needs its token anyway.
    pub fn may_tunnel(&self, peer: Option<&Peer>) -> bool {
        let view = self.0.store.snapshot();
        match peer.map(peer_identity) {
            None => !self.0.uses_own_ca() || view.nodes().any(|node| cannot_speak_tls(&view, node)),
            Some(Some(PeerIdentity::Node(certificate))) => certificate.enrolment(&view).is_some(),
            Some(peer_identity) => peer_identity.is_some(),
        }
    }
}

impl ControlState {
    /// Whether a node must dial again, which gets it a certificate of the CA that signs.
    pub(crate) fn needs_new_certificate(&self, peer_identity: PeerIdentity, node: &RegisterNode) -> bool {
        let view = self.store.snapshot();
        match peer_identity {
            PeerIdentity::Trusted => false,
            PeerIdentity::Unproven => self.uses_own_ca() && node.info.format >= Format::TWO,
            PeerIdentity::Server { authority } | PeerIdentity::Node(NodeCertificate { authority, .. }) => {
                view.current_ca().is_none_or(|current| current.fingerprint.parse().ok() != Some(authority))
            }
        }
    }

    /// A node that runs in a server needs no certificate, so its secret must not get anyone a first one.
    pub(crate) async fn bar_enrolment(
        &self,
        peer_identity: PeerIdentity,
        node: &RegisterNode,
    ) -> Result<(), SubmitError> {
        let is_in_server = matches!(peer_identity, PeerIdentity::Trusted | PeerIdentity::Server { .. });
        if is_in_server && self.uses_own_ca() && self.store.snapshot().enrolment(node.info.id).is_none() {
            let (node, pool, secret_digest) = (node.info.id, node.info.pool.clone(), node.secret_digest.clone());
            self.store.submit(Enrol(Enrolment { node, pool, secret_digest, ..Enrolment::default() })).await?;
        }
        Ok(())
    }

    /// Stores which CA an admitted node depends on, so that none is retired too early.
    pub(crate) async fn record_node_ca(&self, peer_identity: PeerIdentity) -> Result<(), SubmitError> {
        let PeerIdentity::Node(NodeCertificate { node, authority, .. }) = peer_identity else { return Ok(()) };
        let authority = authority.to_string();
        if self.store.snapshot().enrolment(node).is_some_and(|it| it.authority != authority) {
            self.store.submit(RecordNodeCa { node, authority }).await?;
        }
        Ok(())
    }
}
