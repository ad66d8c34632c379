//! The cluster's own CA, and which certificates are valid.
//!
//! Invariant: the CAs are in the state with their keys sealed, so every server has them and nobody else does. None is
//! made or opened before something needs it. Knows nothing of ports or of a node's files.

mod enrol;
mod peers;

use std::sync::Arc;

use parking_lot::Mutex;
pub(crate) use peers::{NodeCertificate, check_plain};
use tarpan_model::{
    cluster::{
        Format,
        trust::{ClusterCa, Trust},
    },
    time::Nanos,
};
use tarpan_state::command::AddCa;
use tarpan_store::SubmitError;
use tarpan_tls::{
    IssueError,
    cluster::{NewCa, ServerCredentials, Signer},
};

use crate::{Control, KeyError, control::ControlState};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TrustSettings {
    /// The API uses it too, and not only the link.
    pub on_api: bool,
    /// Other machines can reach this server, so the CA is made at once and is in every snapshot.
    pub is_expected: bool,
    /// Of a node's certificate, and of the one for a server's API.
    pub certificate_ttl: Nanos,
}

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("this cluster does not use a CA of its own, since `acl.enabled` is false or `tls.rpc` is set")]
    Unused,
    #[error("the cluster has no CA yet; the leader makes one once all servers are upgraded")]
    NotYet,
    #[error("cannot use the key of the cluster's CA")]
    Key(#[from] KeyError),
    #[error(transparent)]
    Issue(#[from] IssueError),
    #[error(transparent)]
    Store(#[from] SubmitError),
}

/// The CAs of one state, with their keys open.
pub struct LoadedCas {
    trust: Arc<Trust>,
    pub signer: Signer,
    pub link: ServerCredentials,
}

#[derive(Default)]
pub(crate) struct CaCache(Mutex<Option<Arc<LoadedCas>>>);

/// No variable has this context, which has no namespace.
fn context(fingerprint: &str) -> String {
    format!("\0authority\0{fingerprint}")
}

impl Control {
    /// Whether agents must speak TLS with the cluster's CA. They need not while a server of format 1 may be running.
    pub fn uses_own_ca(&self) -> bool {
        self.0.uses_own_ca()
    }

    /// The CA that signs. The leader makes the first one here.
    pub async fn current_ca(&self) -> Result<ClusterCa, TrustError> {
        self.0.trust().await?.authorities.last().cloned().ok_or(TrustError::NotYet)
    }

    /// The same value until the CAs change.
    pub async fn loaded_cas(&self) -> Result<Arc<LoadedCas>, TrustError> {
        let trust = self.0.trust().await?;
        let (view, mut open) = (self.0.store.snapshot(), self.0.authorities.0.lock());
        if let Some(open) = open.as_ref().filter(|open| Arc::ptr_eq(&open.trust, &trust)) {
            return Ok(open.clone());
        }
        let with_key = |it: &ClusterCa| {
            Ok((it.certificate.to_vec(), self.0.keyring.open_bytes(&view, &context(&it.fingerprint), &it.key)?))
        };
        let pairs = trust.authorities.iter().map(with_key).collect::<Result<_, KeyError>>()?;
        let signer = Signer::open(pairs, &self.0.settings.region)?;
        Ok(open.insert(Arc::new(LoadedCas { link: signer.for_link()?, signer, trust })).clone())
    }

    /// Makes a new CA. Earlier ones are trusted until they are retired.
    pub async fn rotate_ca(&self) -> Result<(), TrustError> {
        self.0.trust().await?;
        self.0.add_ca(false).await
    }
}

impl ControlState {
    pub(crate) fn uses_own_ca(&self) -> bool {
        // One that is still reading the log may be at a point before the upgrade, and assumes the safer case.
        let is_reading = self.store.cluster().is_some_and(|cluster| cluster.borrow().current_at.is_none());
        let view = self.store.snapshot();
        self.settings.trust.is_some() && (is_reading || view.index() == 0 || view.format() >= Format::TWO)
    }

    /// For a leader, at the start of its term and after an upgrade.
    pub(crate) async fn create_expected_ca(&self) {
        let view = self.store.snapshot();
        let is_due = self.settings.trust.is_some_and(|it| it.is_expected) && view.format() >= Format::TWO;
        if is_due
            && view.current_ca().is_none()
            && let Err(error) = self.add_ca(true).await
        {
            tracing::warn!(error = &error as &dyn std::error::Error, "cannot make the cluster's CA yet");
        }
    }

    async fn trust(&self) -> Result<Arc<Trust>, TrustError> {
        self.settings.trust.ok_or(TrustError::Unused)?;
        let view = self.store.snapshot();
        if view.trust().is_none() && view.format() >= Format::TWO && self.current_term.term().is_some() {
            Box::pin(self.add_ca(true)).await?;
        }
        self.store.snapshot().trust().cloned().ok_or(TrustError::NotYet)
    }

    async fn add_ca(&self, only_first: bool) -> Result<(), TrustError> {
        let NewCa { certificate, key, fingerprint } = NewCa::generate()?;
        let fingerprint = fingerprint.to_string();
        let key = self.keyring.seal_bytes(&self.store.snapshot(), &context(&fingerprint), key)?;
        let authority = ClusterCa { fingerprint, certificate: certificate.into(), key, ..ClusterCa::default() };
        self.store.submit(AddCa { authority, only_first }).await?;
        Ok(())
    }
}
