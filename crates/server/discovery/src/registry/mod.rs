//! Keeps external registries equal to the catalogue.
//!
//! Each registry has a worker in every environment that it serves, with a reactor of its own, and one more in `default`
//! that scans the whole registry at each resync. Invariant: an entry is changed or removed only if its markers or its
//! id say that it is this cluster's.

pub mod backend;
pub mod consul;
pub mod desired;
pub mod fence;
mod resync;
mod settings;
mod sync_state;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tarpan_control::EnvironmentWorker;
use tarpan_kit::Backoff;
use tarpan_model::id::Namespace;
use tarpan_wire::{Time, registry as wire};
use tokio::sync::Notify;

use self::backend::{Backend, SyncError, one_line};
use self::resync::{ResyncStatus, ResyncWorker};
pub use self::settings::{CloudMapSettings, ConsulSettings, RegistrySettings, Target};
use self::worker::{SyncWorker, WorkerHandle};

/// Between tries of a service or a resync that has failed.
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30)).with_jitter(0.3);
/// How long a throw-away agent's shutdown waits for a registry.
const DEREGISTER_TIMEOUT: Duration = Duration::from_secs(10);

/// What the workers of one registry share.
struct Registry {
    settings: RegistrySettings,
    backend: Arc<dyn Backend>,
    /// One for each environment's running worker.
    handles: Mutex<BTreeMap<Namespace, Arc<WorkerHandle>>>,
    resync_status: Mutex<ResyncStatus>,
    resync_wanted: Notify,
}

impl Registry {
    fn new(settings: RegistrySettings, backend: Arc<dyn Backend>) -> Arc<Self> {
        let (handles, resync_status) = Default::default();
        Arc::new(Self { settings, backend, handles, resync_status, resync_wanted: Notify::new() })
    }
}

/// A server's registries. Clones share them.
#[derive(Clone, Default)]
pub struct Registries(Vec<Arc<Registry>>);

impl Registries {
    /// Contacts nothing.
    pub fn new(all: impl IntoIterator<Item = (RegistrySettings, Arc<dyn Backend>)>) -> Self {
        Self(all.into_iter().map(|(settings, backend)| Registry::new(settings, backend)).collect())
    }

    /// The workers that the leader must run.
    pub fn workers(&self) -> Vec<Arc<dyn EnvironmentWorker>> {
        let both = |registry: &Arc<Registry>| -> [Arc<dyn EnvironmentWorker>; 2] {
            [Arc::new(SyncWorker(registry.clone())), Arc::new(ResyncWorker(registry.clone()))]
        };
        self.0.iter().flat_map(both).collect()
    }

    /// Includes only the services of the environments that are `shown`.
    pub fn status(&self, shown: &dyn Fn(&Namespace) -> bool) -> Vec<wire::Registry> {
        let one = |registry: &Arc<Registry>| {
            let handles: Vec<_> = registry.handles.lock().values().cloned().collect();
            let handles = handles.iter().filter(|handle| shown(&handle.environment));
            let services: Vec<_> = handles.flat_map(|handle| handle.state.lock().status(&handle.environment)).collect();
            let resync_status = registry.resync_status.lock();
            wire::Registry {
                name: registry.settings.name.clone(),
                kind: registry.settings.target.kind().to_owned(),
                in_sync: resync_status.last.is_some()
                    && resync_status.error.is_none()
                    && services.iter().all(|it| it.in_sync),
                last_resync: resync_status.last.map(Time),
                error: resync_status.error.clone().unwrap_or_default(),
                services,
            }
        };
        self.0.iter().map(one).collect()
    }

    /// Removes all entries of a cluster that is ending permanently, since nothing else would. Call it once the workers
    /// have stopped.
    pub async fn deregister_all(&self) {
        join_all(self.0.iter().map(async |registry| {
            let outcome = tokio::time::timeout(DEREGISTER_TIMEOUT, resync::deregister_all(registry)).await;
            if let Err(error) = outcome.unwrap_or(Err(SyncError::TimedOut)) {
                let error = one_line(&error);
                tracing::warn!(registry = registry.settings.name, %error, "this agent's entries may be left behind");
            }
        }))
        .await;
    }
}
