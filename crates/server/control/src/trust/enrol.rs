//! Gives certificates to nodes.
//!
//! Invariant: a node is enrolled only by a join token, or because the state knew it before it had a certificate. A
//! renewal is for the enrolled key and pool alone, and stores nothing, so any server can give it.

use std::time::Duration;

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use tarpan_link::enrol::{Certified, EnrolAnswer, NodeRequest};
use tarpan_model::cluster::trust::Enrolment;
use tarpan_state::{
    Snapshot,
    command::{Enrol, JoinProof, UnlessPurged},
};
use tarpan_store::SubmitError;
use tarpan_tls::cluster::{NodeKey, to_pem};

use super::TrustError;
use crate::{
    Control, Leadership,
    access::{CredentialError, JoinError},
};

/// Less than a node waits for its answer.
const WAIT_FOR_LEADER: Duration = Duration::from_secs(2);

impl Control {
    /// Answers a node that asks for a certificate.
    pub async fn certify(&self, request: &NodeRequest) -> EnrolAnswer {
        let Some(key) = NodeKey::fingerprint(&request.public_key) else {
            return EnrolAnswer::Refused { reason: "its key is not a P-256 key".into() };
        };
        let wanted = Enrolment {
            node: request.id,
            pool: request.pool.clone(),
            secret_digest: Bytes::copy_from_slice(digest(&SHA256, &request.secret).as_ref()),
            key: key.to_string(),
            ..Enrolment::default()
        };
        let is_renewal = self.0.store.snapshot().enrolment(request.id).is_some_and(|it| {
            (&it.secret_digest, &it.key, &it.pool) == (&wanted.secret_digest, &wanted.key, &wanted.pool)
        });
        if !is_renewal && let Err(answer) = self.enrol(request, wanted).await {
            return answer;
        }
        self.issue(request).await.map_or_else(|error| unavailable(&error), EnrolAnswer::Certified)
    }

    async fn enrol(&self, request: &NodeRequest, wanted: Enrolment) -> Result<(), EnrolAnswer> {
        if let Leadership::Elsewhere(leader) = self.find_leader(WAIT_FOR_LEADER).await.map_err(|it| unavailable(&it))? {
            return Err(EnrolAnswer::Elsewhere { address: leader.server.link_address });
        }
        let authority = self.current_ca().await.map_err(|error| unavailable(&error))?.fingerprint;
        let proof = self
            .check_proof(&self.0.store.snapshot(), request, &wanted)
            .map_err(|error| EnrolAnswer::Refused { reason: error.to_string() })?;
        let command = Enrol(Enrolment { authority, ..wanted });
        match self.0.store.submit(UnlessPurged { node: request.id, proof, command }).await {
            Ok(_) => Ok(()),
            Err(SubmitError::Refused(refusal)) => Err(EnrolAnswer::Refused { reason: refusal.to_string() }),
            Err(error) => Err(unavailable(&error)),
        }
    }

    fn check_proof(&self, view: &Snapshot, request: &NodeRequest, wanted: &Enrolment) -> Result<JoinProof, JoinError> {
        let enrolled = view.enrolment(wanted.node);
        let known = view.node(wanted.node).filter(|node| node.secret_digest == wanted.secret_digest);
        if enrolled.is_none() && known.is_some_and(|node| node.info.pool == wanted.pool) {
            return Ok(JoinProof::Record);
        }
        let problem = match (&request.join_token, enrolled.filter(|it| it.secret_digest == wanted.secret_digest)) {
            (Some(token), _) => match self.0.check_join_token(view, token, &request.name, &request.pool) {
                Ok(()) => return Ok(JoinProof::Other),
                Err(problem) => problem,
            },
            (None, Some(old)) if old.key.is_empty() => CredentialError::EnrolmentBarred,
            (None, Some(old)) if old.pool != wanted.pool => {
                CredentialError::EnrolledInOtherPool { allowed: old.pool.clone(), wanted: wanted.pool.clone() }
            }
            (None, Some(_)) => CredentialError::EnrolledWithOtherKey,
            (None, None) => CredentialError::NotEnrolled,
        };
        Err(JoinError::WithClusterCa(problem))
    }

    /// The life of a node's certificate, unless its pool has another. `None` if the cluster has no CA of its own.
    pub fn certificate_ttl(&self) -> Option<tarpan_model::time::Nanos> {
        self.0.settings.trust.map(|trust| trust.certificate_ttl)
    }

    async fn issue(&self, request: &NodeRequest) -> Result<Certified, TrustError> {
        let usual = self.certificate_ttl().ok_or(TrustError::Unused)?;
        let lasts = self.0.store.snapshot().pool(&request.pool).and_then(|pool| pool.certificate_ttl).unwrap_or(usual);
        let open = self.loaded_cas().await?;
        let authority = to_pem(&open.trust.authorities.last().ok_or(TrustError::NotYet)?.certificate);
        let chain = open.signer.certify_node(&request.id.to_string(), &request.public_key, lasts.to_std())?;
        Ok(Certified { authority, chain: chain.iter().map(|it| to_pem(it)).collect(), lasts })
    }
}

fn unavailable(error: &dyn std::error::Error) -> EnrolAnswer {
    EnrolAnswer::Unavailable { reason: error.to_string() }
}
