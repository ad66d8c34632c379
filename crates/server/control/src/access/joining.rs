//! Which machines may join.
//!
//! Invariant: unless the agent is open, a node enters a pool only with a join token for that pool, or with a
//! certificate of the operator's CA. From then on its own certificate proves it, or without TLS its secret.

use tarpan_model::{
    id::PoolName,
    node::NodeInfo,
    time::{Nanos, Timestamp},
};
use tarpan_state::{
    Snapshot,
    command::{JoinProof, RegisterNode},
};
use tarpan_tls::Fingerprint;

use super::{
    CredentialError, JoinError, ServerTokenError,
    jwt::{Claims, Purpose},
};
use crate::{
    Control, KeyError,
    control::ControlState,
    trust::{NodeCertificate, check_plain},
};

/// What the transport proves about a node, before its hello.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerIdentity {
    /// It is in this process, or has shown a node's certificate of the operator's CA.
    Trusted,
    /// It is in another server, which has shown a certificate of the cluster's own CA.
    Server {
        authority: Fingerprint,
    },
    Node(NodeCertificate),
    Unproven,
}

/// The CA that a join token names, by which its holder verifies the server.
#[derive(Debug, Clone, Copy)]
pub struct JoinTokenCa {
    pub fingerprint: Fingerprint,
    /// The token's end.
    pub expires_at: Timestamp,
}

impl JoinTokenCa {
    /// `None` for a token of a cluster without a CA of its own.
    pub fn of(token: &str) -> Option<Self> {
        let claims = Claims::unverified(token)?;
        let Purpose::Join { ca: Some(ca), .. } = &claims.purpose else { return None };
        Some(Self { fingerprint: ca.parse().ok()?, expires_at: claims.expires_at()? })
    }
}

impl Control {
    /// A token with which any number of nodes can join `pool` until `ttl` ends. A `name` limits it to nodes so named.
    pub fn sign_for_joining(&self, name: &str, pool: &PoolName, ttl: Nanos) -> Result<String, KeyError> {
        let subject = format!("node-introduction:{}:{pool}:{name}:default", self.0.settings.region);
        let view = self.0.store.snapshot();
        let ca = view.current_ca().filter(|_| self.0.uses_own_ca()).map(|it| it.fingerprint.clone());
        let purpose = Purpose::Join { nomad_node_name: name.to_owned(), nomad_node_pool: pool.clone(), ca };
        self.0.sign(&view, &Claims::lasting(&view, ttl, subject, purpose))
    }

    /// A token with which machines can become servers until `ttl` ends. That gives them every secret of the cluster.
    pub fn sign_for_server(&self, ttl: Nanos) -> Result<String, KeyError> {
        let view = self.0.store.snapshot();
        self.0.sign(&view, &Claims::lasting(&view, ttl, "server-introduction".into(), Purpose::JoinServer))
    }

    pub fn check_server_token(&self, token: &str) -> Result<(), ServerTokenError> {
        let view = self.0.store.snapshot();
        match self.0.verify(&view, token) {
            Some(claims) if claims.has_expired(view.clock().now()) => Err(ServerTokenError::Expired),
            Some(Claims { purpose: Purpose::JoinServer, .. }) => Ok(()),
            _ => Err(ServerTokenError::Invalid),
        }
    }
}

impl ControlState {
    pub(crate) fn admit_node(
        &self,
        peer_identity: PeerIdentity,
        node: &RegisterNode,
        token: Option<&str>,
    ) -> Result<JoinProof, JoinError> {
        let (view, NodeInfo { id, name, pool, .. }) = (self.store.snapshot(), &*node.info);
        let is_known = view.node(*id).is_some_and(|it| it.secret_digest == node.secret_digest && it.info.pool == *pool);
        let check_token = || token.map(|token| self.check_join_token(&view, token, name, pool));
        match peer_identity {
            PeerIdentity::Trusted | PeerIdentity::Server { .. } => Ok(JoinProof::Other),
            // A token only gets a node its certificate. If it is a bad one, that explains more.
            PeerIdentity::Node(certificate) => certificate
                .check(&view, node)
                .map(|()| JoinProof::Enrolment)
                .map_err(|problem| JoinError::WithClusterCa(check_token().and_then(Result::err).unwrap_or(problem))),
            PeerIdentity::Unproven if self.uses_own_ca() => check_plain(&view, node).map(|()| JoinProof::Record),
            PeerIdentity::Unproven if !self.settings.access.mode.is_guarded() => Ok(JoinProof::Other),
            PeerIdentity::Unproven if is_known => Ok(JoinProof::Record),
            PeerIdentity::Unproven => check_token()
                .unwrap_or(Err(CredentialError::Missing))
                .map(|()| JoinProof::Other)
                .map_err(JoinError::WithoutClusterCa),
        }
    }

    pub(crate) fn check_join_token(
        &self,
        view: &Snapshot,
        token: &str,
        name: &str,
        pool: &PoolName,
    ) -> Result<(), CredentialError> {
        match self.verify(view, token) {
            Some(claims) if claims.has_expired(view.clock().now()) => Err(CredentialError::TokenExpired),
            Some(Claims { purpose: Purpose::Join { nomad_node_name, nomad_node_pool, .. }, .. }) => {
                if nomad_node_pool != *pool {
                    Err(CredentialError::TokenForOtherPool { allowed: nomad_node_pool, wanted: pool.clone() })
                } else if !nomad_node_name.is_empty() && nomad_node_name != name {
                    Err(CredentialError::TokenForOtherName { allowed: nomad_node_name, wanted: name.to_owned() })
                } else {
                    Ok(())
                }
            }
            _ => Err(CredentialError::NotAJoinToken),
        }
    }
}
