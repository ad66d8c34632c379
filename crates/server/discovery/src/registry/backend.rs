//! What each kind of registry must do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tarpan_kit::{CancellationToken, Reactor};

use super::desired::{Desired, Key};
use super::fence::Fence;

/// For each of a registry's reactors.
const KEYS_AT_ONCE: usize = 256;
/// Of a registry's own words, which end up in logs and tables.
const LONGEST_ERROR: usize = 600;

/// Why a registry could not be read or written, on one line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SyncError(String);

impl SyncError {
    pub fn new(text: impl AsRef<str>) -> Self {
        let plain = text.as_ref().trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        Self(plain.take(LONGEST_ERROR).collect())
    }
}

/// An error and all its causes.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The keys of a job's meta that the registry cannot hold.
pub type LeftOut = BTreeSet<String>;

/// The entries of one cluster that were seen in a registry.
#[derive(Debug, Default)]
pub struct Survey {
    pub found: BTreeMap<Key, BTreeSet<String>>,
    /// Why there may be more.
    pub error: Option<SyncError>,
}

pub trait Backend: Send + Sync {
    /// Reads the registry afresh. Later reconciles take account of what it saw.
    fn survey<'a>(&'a self, cluster: &'a str) -> BoxFuture<'a, Survey>;

    /// Another server may write from now on, so nothing that has been read can be relied on any more.
    fn lapse(&self) {}

    /// Writes whatever differs and nothing else, and goes on past an instance that fails. It may return early once it is
    /// `superseded`, and may be dropped at any `await`. Each write passes the `fence`.
    fn reconcile<'a>(
        &'a self,
        key: &'a Key,
        desired: &'a Desired,
        superseded: &'a CancellationToken,
        fence: &'a Fence,
    ) -> BoxFuture<'a, Result<LeftOut, SyncError>>;
}

pub(super) fn reactor(backend: Arc<dyn Backend>, fence: Fence) -> Reactor<Key, Arc<Desired>, LeftOut, SyncError> {
    Reactor::new(KEYS_AT_ONCE, move |key, desired: Arc<Desired>, superseded| {
        let (backend, fence) = (backend.clone(), fence.clone());
        async move { backend.reconcile(&key, &desired, &superseded, &fence).await }
    })
}
