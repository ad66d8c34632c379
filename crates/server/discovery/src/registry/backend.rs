//! The interface that each kind of registry implements.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tarpan_kit::{BoxError, CancellationToken, Reactor, reactor::ReconcileError};
use tarpan_model::Labels;
use tarpan_store::SubmitError;

use super::desired::{DesiredSubset, Subset, SubsetKey};
use super::fence::Fence;

/// The most concurrent reconciles in each of a registry's reactors.
const KEYS_AT_ONCE: usize = 256;
/// In characters. A registry's own error text ends up in logs and tables.
const MAX_ERROR_CHARS: usize = 600;

/// Why a registry could not be read or written. Print it with [`one_line`].
#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("cannot {action} in {registry}")]
    Call { action: &'static str, registry: &'static str, source: BoxError },
    /// This server could not confirm that it still leads, so it did not write.
    #[error(transparent)]
    Fenced(SubmitError),
    #[error("cannot remove entries whose owner is gone")]
    Orphans(#[source] Box<ReconcileError<Self>>),
    #[error("it took too long")]
    TimedOut,
}

/// An error and its causes as one bounded line, for logs and tables.
pub fn one_line(error: &dyn std::error::Error) -> String {
    let text = tarpan_text::error_chain(error);
    text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_ERROR_CHARS).collect()
}

/// What the registry cannot hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Omitted {
    /// Keys of a job's meta.
    pub meta: BTreeSet<String>,
    /// The addresses of whole instances.
    pub addresses: BTreeSet<String>,
}

/// The entries of one cluster that were seen in a registry.
#[derive(Debug, Default)]
pub struct RegistryScan {
    pub found: BTreeMap<SubsetKey, BTreeSet<String>>,
    /// Set if the scan is incomplete.
    pub error: Option<SyncError>,
}

impl RegistryScan {
    /// Adds an entry of a service, if its `labels` have the markers of `cluster`.
    pub fn add(&mut self, cluster: &str, service: &str, id: &str, labels: &Labels) {
        if let Some(subset) = Subset::read(labels).filter(|subset| subset.cluster == cluster) {
            self.found.entry(SubsetKey { service: service.into(), subset }).or_default().insert(id.to_owned());
        }
    }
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
    ) -> BoxFuture<'a, Result<Omitted, SyncError>>;
}

pub(super) fn reactor(
    backend: Arc<dyn Backend>,
    fence: Fence,
) -> Reactor<SubsetKey, Arc<DesiredSubset>, Omitted, SyncError> {
    Reactor::new(KEYS_AT_ONCE, move |key, desired: Arc<DesiredSubset>, superseded| {
        let (backend, fence) = (backend.clone(), fence.clone());
        async move { backend.reconcile(&key, &desired, &superseded, &fence).await }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_one_bounded_line_with_each_cause_once() {
        let failed = |why: &str| SyncError::Call { action: "read the catalog", registry: "Consul", source: why.into() };
        let orphans = SyncError::Orphans(Box::new(ReconcileError::Returned(failed("500: no\nleader\n"))));
        let expected = "cannot remove entries whose owner is gone: cannot read the catalog in Consul: 500: no leader";
        assert_eq!(one_line(&orphans), expected);
        assert_eq!(one_line(&failed(&"é".repeat(5000))).chars().count(), MAX_ERROR_CHARS);
    }
}
