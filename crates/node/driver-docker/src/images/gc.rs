//! Removes the images that this node fetched: once they have been out of use for a while, or to free space.
//!
//! Invariant: only the names that came with a fetch are removed. An image that the engine had before stays, as does one
//! that somebody else has named, or that a container uses or is about to.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bollard::errors::Error;
use bollard::query_parameters::{ListContainersOptions, RemoveImageOptions};
use parking_lot::Mutex;
use tarpan_driver_api::DriverError;
use tarpan_kit::{CancellationToken, Exit, Supervisor, WorkerResult};
use tokio::sync::{Notify, RwLock};

use super::fetch;
use super::records::{ImageRecord, ImageRecords, Removal, RemovalPolicy};
use crate::engine::{self, Engine};

/// Keeps a delay of zero from becoming a busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Another environment's image is left for this long, since its task may be between two runs.
const OTHERS_MIN_IDLE: Duration = Duration::from_secs(60);

/// An image's id. The image is not removed while the lease lives.
pub type ImageLease = Arc<String>;

pub struct ImageGc {
    shared: Arc<Shared>,
    /// `None` where images are kept.
    delay: Option<Duration>,
    task: OnceLock<Supervisor<&'static str>>,
}

struct Shared {
    engine: Arc<Engine>,
    records: ImageRecords,
    wake: Notify,
    leases: Mutex<Vec<Weak<String>>>,
    /// Locked for reading between finding an image and leasing it.
    removing: RwLock<()>,
}

enum RemovalOutcome {
    Removed,
    /// A container has it. It is looked at again when a container goes.
    InUse,
    TryLater,
}

impl ImageGc {
    pub fn new(engine: Arc<Engine>, dir: PathBuf, delay: Option<Duration>) -> Self {
        let (records, wake, leases, removing) =
            (ImageRecords::new(dir), Notify::new(), Mutex::default(), RwLock::new(()));
        Self { shared: Arc::new(Shared { engine, records, wake, leases, removing }), delay, task: OnceLock::new() }
    }

    pub fn records(&self) -> &ImageRecords {
        &self.shared.records
    }

    /// The policy to record for an image: `usual`, or `Never` where images are kept.
    pub fn removal(&self, usual: RemovalPolicy) -> RemovalPolicy {
        if self.delay.is_some() { usual } else { RemovalPolicy::Never }
    }

    /// Leases an image, if the engine has it.
    pub async fn lease(&self, image: &str) -> Result<Option<ImageLease>, DriverError> {
        let docker = self.shared.engine.client().await?;
        let _guard = self.shared.removing.read().await;
        let lease = fetch::find(&docker, image).await?.map(Arc::new);
        let mut leases = self.shared.leases.lock();
        leases.retain(|lease| lease.strong_count() > 0);
        leases.extend(lease.iter().map(Arc::downgrade));
        Ok(lease)
    }

    /// A container of this image is gone.
    pub async fn released(&self, id: &str) {
        if self.shared.records.touch(id).await {
            self.wake();
        }
    }

    /// Removes unused images before their delay is over: the environment's own, or else others'. False if there was
    /// none.
    pub async fn free_space(&self, environment: &str) -> bool {
        let may_go = |record: &ImageRecord| self.delay.is_some() && record.removal != RemovalPolicy::Never;
        self.remove_now(|_, record, _| may_go(record) && record.environment.as_deref() == Some(environment)).await
            || self.remove_now(|_, record, idle| may_go(record) && idle >= OTHERS_MIN_IDLE).await
    }

    /// Removes the unused images that are `wanted`, by their id, record and idle time. False if there was none.
    pub async fn remove_now(&self, wanted: impl Fn(&str, &ImageRecord, Duration) -> bool) -> bool {
        let mut has_removed = false;
        for (id, record, idle) in self.shared.records.all().await {
            has_removed |=
                wanted(&id, &record, idle) && matches!(self.shared.remove(&id, &record).await, RemovalOutcome::Removed);
        }
        has_removed
    }

    /// Checks every recorded image after the delay. Until then, and afterwards, the collector sleeps.
    pub fn wake(&self) {
        let Some(delay) = self.delay else { return };
        self.shared.wake.notify_one();
        self.task.get_or_init(|| {
            let (shared, supervisor) = (self.shared.clone(), Supervisor::builder("images").build());
            // Only a supervisor that has been shut down refuses.
            let _ = supervisor.start("gc", move |cancel| shared.clone().run(delay, cancel));
            supervisor
        });
    }
}

impl Shared {
    async fn run(self: Arc<Self>, delay: Duration, cancel: CancellationToken) -> WorkerResult {
        let round = || async {
            self.wake.notified().await;
            tokio::time::sleep(delay.max(SHORTEST_PAUSE)).await;
            self.sweep(delay).await;
        };
        // Cancel-safe: a record stays until its image is gone.
        while cancel.run_until_cancelled(round()).await.is_some() {}
        Ok(Exit::Stopped)
    }

    async fn sweep(&self, delay: Duration) {
        for (id, record, idle) in self.records.all().await {
            if record.removal == RemovalPolicy::AfterDelay
                && (idle < delay || matches!(self.remove(&id, &record).await, RemovalOutcome::TryLater))
            {
                self.wake.notify_one();
            }
        }
    }

    async fn remove(&self, id: &str, record: &ImageRecord) -> RemovalOutcome {
        let Ok(docker) = self.engine.client().await else { return RemovalOutcome::TryLater };
        let _removing = self.removing.write().await;
        if self.leases.lock().iter().filter_map(Weak::upgrade).any(|lease| *lease == id) {
            return RemovalOutcome::TryLater;
        }
        let remove = async {
            let image = docker.inspect_image(id).await?;
            let [tags, digests] = [image.repo_tags, image.repo_digests].map(Option::unwrap_or_default);
            let filters = HashMap::from([("ancestor".to_owned(), vec![id.to_owned()])]);
            let users = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
            if !docker.list_containers(Some(users)).await?.is_empty() {
                return Ok(RemovalOutcome::InUse);
            }
            let Removal { names, is_whole } = record.removal_of(tags, digests);
            // Force is not used, since Podman then removes containers too.
            for name in names {
                match docker.remove_image(&name, None::<RemoveImageOptions>, None).await {
                    Err(error) if engine::status(&error).is_none() => return Err(error),
                    // A digest may have gone with its tag.
                    Ok(_) | Err(_) => {}
                }
            }
            if is_whole {
                docker.remove_image(id, None::<RemoveImageOptions>, None).await?;
            }
            Ok::<_, Error>(RemovalOutcome::Removed)
        };
        match remove.await.map_err(|error| engine::status(&error)) {
            Ok(RemovalOutcome::Removed) | Err(Some(404)) if self.records.forget(id).await => RemovalOutcome::Removed,
            Ok(RemovalOutcome::Removed) => RemovalOutcome::TryLater,
            Ok(outcome) => outcome,
            Err(Some(_)) => RemovalOutcome::InUse,
            Err(None) => RemovalOutcome::TryLater,
        }
    }
}
