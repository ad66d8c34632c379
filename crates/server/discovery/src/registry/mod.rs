//! Keeps outside registries equal to the catalogue.
//!
//! Each registry has a worker in every environment that it serves, with a reactor of its own, and one more in `default`
//! that reads the registry whole at each resync. Invariant: an entry is changed or removed only if its markers or its
//! id say that it is this cluster's.

pub mod backend;
pub mod consul;
pub mod desired;
pub mod fence;
mod ledger;
mod resync;
mod settings;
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

use self::backend::{Backend, SyncError};
use self::resync::{Resync, Resyncs};
pub use self::settings::{CloudMapSettings, ConsulSettings, RegistrySettings, Target};
use self::worker::{Desk, Syncer};

/// Between tries of a service or a resync that has failed.
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30)).with_jitter(0.3);
/// How long a throw-away agent's end waits for a registry.
const WITHDRAWAL_WAIT: Duration = Duration::from_secs(10);

/// What the workers of one registry share.
struct Registry {
    settings: RegistrySettings,
    backend: Arc<dyn Backend>,
    /// One for each environment's running worker.
    desks: Mutex<BTreeMap<Namespace, Arc<Desk>>>,
    resyncs: Mutex<Resyncs>,
    resync_wanted: Notify,
}

impl Registry {
    fn new(settings: RegistrySettings, backend: Arc<dyn Backend>) -> Arc<Self> {
        let (desks, resyncs) = Default::default();
        Arc::new(Self { settings, backend, desks, resyncs, resync_wanted: Notify::new() })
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

    /// For the leader to run.
    pub fn workers(&self) -> Vec<Arc<dyn EnvironmentWorker>> {
        let both = |registry: &Arc<Registry>| -> [Arc<dyn EnvironmentWorker>; 2] {
            [Arc::new(Syncer(registry.clone())), Arc::new(Resync(registry.clone()))]
        };
        self.0.iter().flat_map(both).collect()
    }

    /// With the services of the environments that are `shown`.
    pub fn status(&self, shown: &dyn Fn(&Namespace) -> bool) -> Vec<wire::Registry> {
        let one = |registry: &Arc<Registry>| {
            let desks: Vec<_> = registry.desks.lock().values().cloned().collect();
            let desks = desks.iter().filter(|desk| shown(&desk.environment));
            let services: Vec<_> = desks.flat_map(|desk| desk.ledger.lock().status(&desk.environment)).collect();
            let resyncs = registry.resyncs.lock();
            wire::Registry {
                name: registry.settings.name.clone(),
                kind: registry.settings.target.kind().to_owned(),
                in_sync: resyncs.last.is_some() && resyncs.error.is_none() && services.iter().all(|it| it.in_sync),
                last_resync: resyncs.last.map(Time),
                error: resyncs.error.as_ref().map(ToString::to_string).unwrap_or_default(),
                services,
            }
        };
        self.0.iter().map(one).collect()
    }

    /// For a cluster that ends for good, once its workers have stopped: removes its entries, as nobody else would.
    pub async fn withdraw(&self) {
        join_all(self.0.iter().map(async |registry| {
            let outcome = tokio::time::timeout(WITHDRAWAL_WAIT, resync::withdraw(registry)).await;
            if let Err(error) = outcome.unwrap_or_else(|_| Err(SyncError::new("it took too long"))) {
                tracing::warn!(registry = registry.settings.name, %error, "this agent's entries may be left behind");
            }
        }))
        .await;
    }
}
