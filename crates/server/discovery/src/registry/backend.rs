//! The interface that each kind of registry implements.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tarpan_kit::{CancellationToken, Reactor};

use super::desired::{DesiredSubset, SubsetKey};
use super::fence::Fence;

/// For each of a registry's reactors.
const KEYS_AT_ONCE: usize = 256;
/// In characters. A registry's own error text ends up in logs and tables.
const MAX_ERROR_CHARS: usize = 600;

/// Why a registry could not be read or written, on one line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SyncError(String);

impl SyncError {
    pub fn new(text: impl AsRef<str>) -> Self {
        let plain = text.as_ref().trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        Self(plain.take(MAX_ERROR_CHARS).collect())
    }
}

/// An error and all its causes.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The keys of a job's meta that the registry cannot hold.
pub type OmittedMeta = BTreeSet<String>;

/// The entries of one cluster that were seen in a registry.
#[derive(Debug, Default)]
pub struct RegistryScan {
    pub found: BTreeMap<SubsetKey, BTreeSet<String>>,
    /// Set if the scan is incomplete.
    pub error: Option<SyncError>,
}

pub trait Backend: Send + Sync {
    /// Reads the whole registry again. Later reconciles use what it saw.
    fn scan<'a>(&'a self, cluster: &'a str) -> BoxFuture<'a, RegistryScan>;

    /// Another server may write from now on, so nothing that has been read can be relied on any more.
    fn invalidate_cache(&self) {}

    /// Writes whatever differs and nothing else, and continues after an instance fails. It may return early once it is
    /// `superseded`, and may be dropped at any `await`. It confirms the `fence` before each write.
    fn reconcile<'a>(
        &'a self,
        key: &'a SubsetKey,
        desired: &'a DesiredSubset,
        superseded: &'a CancellationToken,
        fence: &'a Fence,
    ) -> BoxFuture<'a, Result<OmittedMeta, SyncError>>;
}

pub(super) fn reactor(
    backend: Arc<dyn Backend>,
    fence: Fence,
) -> Reactor<SubsetKey, Arc<DesiredSubset>, OmittedMeta, SyncError> {
    Reactor::new(KEYS_AT_ONCE, move |key, desired: Arc<DesiredSubset>, superseded| {
        let (backend, fence) = (backend.clone(), fence.clone());
        async move { backend.reconcile(&key, &desired, &superseded, &fence).await }
    })
}
