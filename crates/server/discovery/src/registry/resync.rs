//! The worker that scans a whole registry: at the start, at each interval, and when another worker has lost track.
//!
//! It hands each environment's worker what it found, and itself removes the entries that have no worker any more.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tarpan_control::{EnvironmentWorker, ScopedStore};
use tarpan_kit::{CancellationToken, Exit, Outcome, WorkerResult};
use tarpan_model::environment::Life;
use tarpan_model::id::Namespace;
use tarpan_model::time::Timestamp;
use tokio::time::{Instant, timeout};

use super::backend::{self, RegistryScan, SyncError, one_line};
use super::desired::{DesiredSubset, SubsetKey};
use super::fence::Fence;
use super::{RETRY, Registry};

/// The outcome of a registry's latest resyncs.
#[derive(Default)]
pub(super) struct ResyncStatus {
    /// Known once a worker has run.
    cluster: Option<String>,
    pub(super) last: Option<Timestamp>,
    /// As it is shown.
    pub(super) error: Option<String>,
}

pub(super) struct ResyncWorker(pub(super) Arc<Registry>);

impl EnvironmentWorker for ResyncWorker {
    fn name(&self) -> String {
        format!("resync of registry {}", self.0.settings.name)
    }

    /// Runs in `default`, the one environment that lasts as long as the cluster.
    fn serves(&self, environment: &Namespace) -> bool {
        *environment == Namespace::DEFAULT
    }

    fn run(&self, scope: Arc<ScopedStore>, cancel: CancellationToken) -> BoxFuture<'static, WorkerResult> {
        let registry = self.0.clone();
        Box::pin(async move {
            let cluster = scope.snapshot().cluster_id().ok_or("the cluster's state is not loaded")?.to_string();
            registry.resync_status.lock().cluster = Some(cluster.clone());
            // Cancel-safe: the next run begins with a resync of its own.
            cancel.run_until_cancelled(repeat(&registry, &cluster, &scope)).await;
            // This server may lead again, after another has.
            registry.backend.invalidate_cache();
            let mut resync_status = registry.resync_status.lock();
            (resync_status.last, resync_status.error) = (None, None);
            Ok(Exit::Stopped)
        })
    }
}

async fn repeat(registry: &Registry, cluster: &str, scope: &Arc<ScopedStore>) -> Infallible {
    let (interval, mut backoff) = (registry.settings.resync, RETRY);
    loop {
        // This resync satisfies every request for one so far.
        registry.resync_wanted.notified().now_or_never();
        let pause = match resync(registry, cluster, scope).await {
            Ok(()) => {
                let mut resync_status = registry.resync_status.lock();
                (resync_status.last, resync_status.error) = (Some(Timestamp::now()), None);
                backoff.reset();
                interval
            }
            Err(error) => {
                let error = one_line(&error);
                if registry.resync_status.lock().error.replace(error.clone()).is_none() {
                    tracing::warn!(registry = registry.settings.name, %error, "cannot resync a registry; trying again");
                }
                backoff.next_delay().min(interval)
            }
        };
        let _ = timeout(pause, registry.resync_wanted.notified()).await;
    }
}

async fn resync(registry: &Registry, cluster: &str, scope: &Arc<ScopedStore>) -> Result<(), SyncError> {
    let began = Instant::now();
    let RegistryScan { found, error } = registry.backend.scan(cluster).await;
    scope.until_current().await;
    let orphans = {
        // Read after the registry, so that the owner of whatever was found has had time to appear.
        let (view, handles) = (scope.snapshot(), registry.handles.lock().clone());
        let (owned, orphans): (Vec<_>, Vec<_>) = found.into_iter().partition(|(key, _)| {
            let name = &key.subset.environment;
            view.environment(name).is_some_and(|row| row.life != Life::Dead)
                && (registry.settings.serves(name) || handles.contains_key(name))
        });
        let mut by_environment = BTreeMap::<Namespace, BTreeSet<SubsetKey>>::new();
        for (key, _) in owned {
            by_environment.entry(key.subset.environment.clone()).or_default().insert(key);
        }
        for (name, handle) in handles {
            handle.resync(by_environment.remove(&name).unwrap_or_default(), error.is_none().then_some(began));
        }
        orphans
    };
    let removed = remove(registry, orphans, Fence::WhileLeading(scope.clone())).await;
    error.map_or(removed, Err)
}

async fn remove(
    registry: &Registry,
    entries: Vec<(SubsetKey, BTreeSet<String>)>,
    fence: Fence,
) -> Result<(), SyncError> {
    let reactor = backend::reactor(registry.backend.clone(), fence);
    let submit =
        |(key, ids)| reactor.submit(key, Arc::new(DesiredSubset { only: Some(ids), ..DesiredSubset::default() }));
    join_all(entries.into_iter().map(submit)).await.into_iter().try_for_each(|outcome| match outcome {
        Outcome::Failed(error) => Err(SyncError::Orphans(Box::new(error))),
        Outcome::Done(_) | Outcome::Superseded | Outcome::ShutDown => Ok(()),
    })
}

/// Removes every entry of the cluster.
pub(super) async fn deregister_all(registry: &Registry) -> Result<(), SyncError> {
    let Some(cluster) = registry.resync_status.lock().cluster.clone() else { return Ok(()) };
    let RegistryScan { found, error } = registry.backend.scan(&cluster).await;
    let removed = remove(registry, found.into_iter().collect(), Fence::None).await;
    error.map_or(removed, Err)
}
