//! Tokens that are signed rather than stored: JSON Web Tokens with Ed25519.
//!
//! Invariant: there is one algorithm, whatever a token's header says, and a token is good only for its own purpose.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use ring::signature::{ED25519, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tarpan_model::{
    Index,
    alloc::Allocation,
    environment::Life,
    id::{AllocId, JobId, KeyId, Namespace, PoolName, TaskName},
    job::Task,
    time::{Nanos, Timestamp},
};
use tarpan_state::Snapshot;

use super::{Principal, Unauthenticated};
use crate::{Control, KeyError, control::ControlState};

const ALGORITHM: &str = "EdDSA";

#[derive(Debug, thiserror::Error)]
pub enum SignError {
    #[error("environment {0:?} not found")]
    NoEnvironment(Namespace),
    #[error(transparent)]
    Key(#[from] KeyError),
}

#[derive(Serialize, Deserialize)]
struct Header {
    alg: String,
    kid: KeyId,
    typ: String,
}

/// Times are in seconds since the Unix epoch.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Claims {
    sub: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    aud: Vec<String>,
    iat: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exp: Option<i64>,
    /// Of the state when `exp` was set, so that later steps of the clock can be made up for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    index: Option<Index>,
    #[serde(flatten)]
    pub purpose: Purpose,
}

/// The claims of a task and of a node have Nomad's names.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "purpose", rename_all = "snake_case")]
pub(super) enum Purpose {
    Task {
        nomad_namespace: Namespace,
        nomad_job_id: JobId,
        nomad_allocation_id: AllocId,
        nomad_task: TaskName,
    },
    /// `created` distinguishes it from a later environment of the same name.
    Environment {
        environment: Namespace,
        created: Index,
    },
    /// A server signs for its owner, whose request it passes on to the leader.
    Owner,
    /// An empty name stands for any.
    Join {
        nomad_node_name: String,
        nomad_node_pool: PoolName,
        /// The fingerprint of the cluster's CA, by which the node knows its server.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ca: Option<String>,
    },
    /// A machine may become a further server.
    JoinServer,
}

impl Claims {
    /// It lasts until the first whole second at or after the end of `ttl`.
    pub fn lasting(view: &Snapshot, ttl: Nanos, sub: String, purpose: Purpose) -> Self {
        let now = view.clock().now();
        let exp = (now + ttl + Nanos(Nanos::seconds(1).0 - 1)).unix_seconds();
        Self { sub, aud: Vec::new(), iat: now.unix_seconds(), exp: Some(exp), index: Some(view.index()), purpose }
    }

    /// What a token says, whoever has signed it.
    pub fn unverified(token: &str) -> Option<Self> {
        decode(token.split('.').nth(1)?)
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.exp.map(Timestamp::from_unix_seconds)
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at().is_some_and(|time| time <= now)
    }

    /// Whom it stands for in a request to the API.
    pub fn principal(&self, view: &Snapshot, now: Timestamp) -> Result<Principal, Unauthenticated> {
        let principal = match &self.purpose {
            Purpose::Join { .. } | Purpose::JoinServer => return Err(Unauthenticated::Unknown),
            _ if self.has_expired(now) => return Err(Unauthenticated::Expired),
            Purpose::Owner => Some(Principal::Owner),
            Purpose::Task { nomad_allocation_id, nomad_task, .. } => {
                let alloc = view.alloc(*nomad_allocation_id).filter(|alloc| !alloc.status().is_terminal());
                alloc.map(|alloc| Principal::task(alloc, nomad_task))
            }
            Purpose::Environment { environment, created } => {
                let row =
                    view.environment(environment).filter(|it| it.create_index == *created && it.life != Life::Dead);
                row.map(|row| Principal::Environment { name: row.name.clone(), holder: self.sub.clone() })
            }
        };
        principal.ok_or(Unauthenticated::Ended)
    }
}

impl Control {
    /// A token for one request of this server's owner. Its life allows for clocks that differ.
    pub fn sign_for_owner(&self) -> Result<String, KeyError> {
        let view = self.0.store.snapshot();
        self.0.sign(&view, &Claims::lasting(&view, Nanos::minutes(5), "owner".into(), Purpose::Owner))
    }

    /// A token with every right in one environment, its variables included, and none outside it. It ends with `ttl`
    /// or with the environment. `holder` says in the audit log who used it.
    pub fn sign_for_environment(&self, name: &Namespace, holder: &str, ttl: Nanos) -> Result<String, SignError> {
        let view = self.0.store.snapshot();
        let created = view.environment(name).ok_or_else(|| SignError::NoEnvironment(name.clone()))?.create_index;
        let purpose = Purpose::Environment { environment: name.clone(), created };
        Ok(self.0.sign(&view, &Claims::lasting(&view, ttl, holder.to_owned(), purpose))?)
    }
}

impl ControlState {
    /// It has no expiry of its own: it is valid until the allocation ends. Asking again gives the same token.
    pub(crate) fn sign_for_task(&self, view: &Snapshot, alloc: &Allocation, task: &Task) -> Result<String, KeyError> {
        let (job, region) = (&alloc.job, &self.settings.region);
        let job_id = if job.parent_id.is_empty() { &job.id } else { &job.parent_id };
        let claims = Claims {
            sub: format!("{region}:{}:{job_id}:{}:{}:default", job.namespace, alloc.group, task.name),
            aud: task.identity.iter().flat_map(|identity| identity.audience.clone()).collect(),
            iat: alloc.create_time.unix_seconds(),
            exp: None,
            index: None,
            purpose: Purpose::Task {
                nomad_namespace: job.namespace.clone(),
                nomad_job_id: job_id.clone(),
                nomad_allocation_id: alloc.id,
                nomad_task: task.name.clone(),
            },
        };
        self.sign(view, &claims)
    }

    pub(super) fn sign(&self, view: &Snapshot, claims: &Claims) -> Result<String, KeyError> {
        let key = crate::keyring::newest(view)?;
        let header = Header { alg: ALGORITHM.into(), kid: key.id, typ: "JWT".into() };
        let signed = format!("{}.{}", encode(&header)?, encode(claims)?);
        let signature = self.keyring.signer(key)?.sign(signed.as_bytes());
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }

    /// `None` unless this cluster has signed it.
    pub(super) fn verify(&self, view: &Snapshot, token: &str) -> Option<Claims> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let signer = self.keyring.signer(view.key(decode::<Header>(header)?.kid)?).ok()?;
        let signature = BASE64.decode(signature).ok()?;
        UnparsedPublicKey::new(&ED25519, signer.public_key()).verify(signed.as_bytes(), &signature).ok()?;
        let mut claims: Claims = decode(claims)?;
        if let Some((end, index)) = claims.expires_at().zip(claims.index) {
            claims.exp = Some(view.clock().corrected(end, index).unix_seconds());
        }
        Some(claims)
    }
}

fn encode(part: &impl Serialize) -> Result<String, KeyError> {
    serde_json::to_vec(part).map(|json| BASE64.encode(json)).map_err(|_| KeyError::Damaged)
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64.decode(part).ok()?).ok()
}
