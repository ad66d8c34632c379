//! Makes sure that the engine has a task's image: found, loaded from a file, or pulled.
//!
//! Invariant: what a fetch has brought is recorded and checked against its environment's quota, even if the task that
//! wanted it has been stopped meanwhile. An environment uses an image that another has loaded, or has pulled with its
//! own credentials, only once it has fetched that image itself.

mod archive;
mod auth;
mod error;
pub mod fetch;
mod gc;
mod quota;
mod records;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::models::ImageSummary;
use bollard::query_parameters::ListImagesOptions;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tarpan_driver_api::{DriverError, OperationQueue, ProgressReporter, TaskSpec};
use tarpan_driver_spec::{DockerConfig, DockerPlugin, RegistryAuth};
use tarpan_host::DiskCapacity;

use self::error::FetchError;
use self::gc::{ImageGc, ImageLease};
use self::quota::{ActivePulls, LayerSizes, QuotaExceeded};
use self::records::{ImageRecord, RemovalPolicy};
use super::engine::Engine;

/// How often a pull is tried that is aborted for lack of space, where another pull may be the cause.
const MAX_TRIES: usize = 3;
/// For this long after a refusal, the disk counts as short of space.
const SHORTAGE_DURATION: Duration = Duration::from_secs(30);

pub struct Images {
    engine: Arc<Engine>,
    pub gc: ImageGc,
    pulls: ActivePulls,
    layers: LayerSizes,
    /// Keyed by environment.
    loads: OperationQueue,
    /// The environments that have kept an image which was refused, because another of their tasks had begun to use it.
    over_quota: Mutex<HashSet<String>>,
    refused_at: Mutex<Option<Instant>>,
    /// For each private fetch that is under way, what the engine had before it.
    private_fetches: Mutex<Vec<Weak<Inventory>>>,
}

/// The tags and digests of an engine's images, by id.
type Inventory = HashMap<String, Vec<String>>;

/// A pull or a load.
struct Fetch {
    images: Arc<Images>,
    docker: Docker,
    image: String,
    environment: String,
    /// The engine's data directory, if it is on this machine.
    dir: Option<PathBuf>,
    before: Arc<Inventory>,
    /// Any environment could make it, since it needs nothing of the job's.
    is_public: bool,
    /// At the last check, the disk would have been short without this environment's images.
    is_short_regardless: AtomicBool,
}

impl Images {
    pub fn new(engine: Arc<Engine>, dir: PathBuf, plugin: &DockerPlugin) -> Self {
        Self {
            gc: ImageGc::new(engine.clone(), dir, plugin.gc_images.then_some(plugin.gc_image_delay)),
            engine,
            pulls: ActivePulls::default(),
            layers: LayerSizes::default(),
            loads: OperationQueue::default(),
            over_quota: Mutex::default(),
            refused_at: Mutex::default(),
            private_fetches: Mutex::default(),
        }
    }

    pub fn is_short_of_space(&self) -> bool {
        self.refused_at.lock().is_some_and(|at| at.elapsed() < SHORTAGE_DURATION)
    }

    /// Returns the image's name on the engine. It stays for as long as the lease is kept. `dir` is the engine's, if it
    /// is on this machine.
    pub async fn provide(
        self: &Arc<Self>,
        task: &TaskSpec,
        config: &DockerConfig,
        plugin: &DockerPlugin,
        dir: Option<PathBuf>,
        progress: ProgressReporter<'_>,
    ) -> Result<(String, Option<ImageLease>), DriverError> {
        let (image, environment) = (fetch::checked_name(config)?, &task.environment);
        let found = self.find(image, environment).await?;
        let is_local = found.is_some();
        let local = found.filter(|_| !config.force_pull).map(|(name, lease)| (name, Some(lease)));
        if let Some(local) = local.clone().filter(|_| !fetch::is_latest(image)) {
            return Ok(local);
        }
        let begin = |name, is_public| Fetch::begin(self.clone(), name, environment.clone(), dir, is_local, is_public);
        if let Some(file) = &config.load {
            progress(format!("Loading image from {file}"));
            let what = format!("load an image from local/{file}");
            let failed = move |why: FetchError| DriverError::cannot(&what, why);
            let archive = fetch::open(file, &task.dirs).map_err(&failed)?;
            let begin = begin(archive::loaded_name(environment, image), false);
            // The engine goes on with a load whose caller has gone.
            let load = async move { begin.await?.load(archive).await };
            let _guard = self.loads.run(environment, load.map_err(failed.clone())).await?;
            let loaded = self.find(image, environment).await?.map(|(name, lease)| (name, Some(lease)));
            return loaded.ok_or_else(|| failed(FetchError::NotInArchive(image.to_owned())));
        }
        progress("Downloading image".to_owned());
        let begin = begin(image.to_owned(), config.auth.as_ref().is_none_or(|own| *own == RegistryAuth::default()));
        match (begin.and_then(|fetch| Arc::new(fetch).pull(config, plugin, progress)).await, local) {
            (Ok(lease), _) => Ok((image.to_owned(), lease)),
            (Err(why), Some(local)) => {
                progress(format!("Using the local copy of {image}, because it cannot be pulled: {why}"));
                Ok(local)
            }
            (Err(why), None) => Err(DriverError::cannot(format_args!("pull the image {image}"), why)),
        }
    }

    /// The image that a name means to an environment, with its name on the engine.
    async fn find(&self, image: &str, environment: &str) -> Result<Option<(String, ImageLease)>, DriverError> {
        let loaded = archive::loaded_name(environment, image);
        if let Some(lease) = self.gc.lease(&loaded).await? {
            return Ok(Some((loaded, lease)));
        }
        let Some(id) = self.gc.lease(image).await? else { return Ok(None) };
        // Before the record is read, since a fetch ends only after it has written that.
        let may_be_private =
            self.private_fetches.lock().iter().filter_map(Weak::upgrade).any(|before| !before.contains_key(&*id));
        let record = self.gc.records().get(&id).await.filter(|record| !record.was_present);
        let is_permitted = record.map_or(!may_be_private, |record| record.permits(environment));
        Ok(is_permitted.then(|| (image.to_owned(), id)))
    }
}

impl Fetch {
    async fn begin(
        images: Arc<Images>,
        image: String,
        environment: String,
        dir: Option<PathBuf>,
        is_local: bool,
        is_public: bool,
    ) -> Result<Self, FetchError> {
        let docker = images.engine.client().await?;
        let with_names = |image: ImageSummary| (image.id, [image.repo_tags, image.repo_digests].concat());
        let before = Arc::new(list(&docker).await?.into_iter().map(with_names).collect());
        if !is_public {
            let mut under_way = images.private_fetches.lock();
            under_way.retain(|fetch| fetch.strong_count() > 0);
            under_way.push(Arc::downgrade(&before));
        }
        let is_short_regardless = AtomicBool::new(false);
        let fetch = Self { images, docker, image, environment, dir, before, is_public, is_short_regardless };
        // Fetching an image again takes no space, unless it has changed.
        if !is_local || fetch.images.over_quota.lock().contains(&fetch.environment) {
            fetch.enforce_quota().await?;
        }
        Ok(fetch)
    }

    async fn load(&self, archive: std::fs::File) -> Result<Option<ImageLease>, FetchError> {
        let (names, loaded) = fetch::load(&self.docker, archive, self.environment.clone()).await;
        // The engine does not name every image of an archive.
        let is_nameless = |image: &ImageSummary| real_tags(image).chain(real_digests(image)).next().is_none();
        let is_named = |image: &ImageSummary| real_tags(image).chain([&image.id]).any(|name| names.contains(name));
        let is_fetched =
            |image: &ImageSummary| is_named(image) || is_nameless(image) && !self.before.contains_key(&image.id);
        let lease = self.admit(RemovalPolicy::WhenSpaceIsShort, is_fetched, is_named).await;
        loaded.and(lease)
    }

    async fn pull(
        self: Arc<Self>,
        config: &DockerConfig,
        plugin: &DockerPlugin,
        progress: ProgressReporter<'_>,
    ) -> Result<Option<ImageLease>, FetchError> {
        let (fetch, (pulling, has_ended)) = (self.clone(), tokio::sync::oneshot::channel::<()>());
        let admitted = tokio::spawn(async move {
            let has_succeeded = has_ended.await.is_ok();
            let id = fetch::find(&fetch.docker, &fetch.image).await?;
            fetch.admit(RemovalPolicy::AfterDelay, |image| Some(&image.id) == id.as_ref(), |_| has_succeeded).await
        });
        let limit = config.image_pull_timeout.unwrap_or(plugin.image_pull_timeout);
        let pulled = tokio::time::timeout(limit, self.pull_within_quota(config, plugin, progress)).await;
        match pulled {
            Ok(Ok(())) => _ = pulling.send(()),
            _ => drop(pulling),
        }
        let lease = admitted.await?;
        pulled.map_err(|_| FetchError::TimedOut(limit))?.and(lease)
    }

    async fn pull_within_quota(
        &self,
        config: &DockerConfig,
        plugin: &DockerPlugin,
        progress: ProgressReporter<'_>,
    ) -> Result<(), FetchError> {
        let pull = || fetch::pull(&self.docker, config, plugin, progress);
        let Some(dir) = &self.dir else { return pull().await };
        let mut tries = 0;
        loop {
            let pulling = self.images.pulls.join(&self.environment);
            let why = tokio::select! {
                biased;
                why = pulling.until_too_large(dir) => why,
                pulled = pull() => return pulled,
            };
            drop(pulling);
            tries += 1;
            let has_others = self.images.pulls.has_others(&self.environment);
            if !(self.images.gc.free_space(&self.environment).await || has_others) || tries == MAX_TRIES {
                return self.refuse(why);
            }
        }
    }

    /// Records the images that `is_fetched` selects, and removes the new ones again if they are more than the
    /// environment may have. The environment may use those for which `is_certain` says that they came with this fetch,
    /// and not with another's.
    async fn admit(
        &self,
        removal: RemovalPolicy,
        is_fetched: impl Fn(&ImageSummary) -> bool,
        is_certain: impl Fn(&ImageSummary) -> bool,
    ) -> Result<Option<ImageLease>, FetchError> {
        let (gc, mut new) = (&self.images.gc, Vec::new());
        let lease = gc.lease(&self.image).await?;
        for image in list(&self.docker).await?.into_iter().filter(is_fetched) {
            let old_names = self.before.get(&image.id);
            let is_new = |name: &&String| old_names.is_none_or(|old| !old.contains(name));
            let tags: Vec<_> = real_tags(&image).filter(is_new).cloned().collect();
            let record = ImageRecord {
                environment: Some(self.environment.clone()),
                tags: tags.iter().cloned().collect(),
                digests: Some(real_digests(&image).filter(is_new).cloned().collect()),
                was_present: old_names.is_some(),
                removal: gc.removal(removal),
                is_public: self.is_public && is_certain(&image),
                fetched_by: Some(is_certain(&image).then(|| self.environment.clone()).into_iter().collect()),
            };
            gc.records().merge(&image.id, record).await;
            new.extend(old_names.is_none().then_some((image.id, tags)));
        }
        if new.is_empty() {
            return Ok(lease);
        }
        gc.wake();
        let Err(why) = self.enforce_quota().await else { return Ok(lease) };
        drop(lease);
        for (id, tags) in new {
            if !gc.remove_now(|recorded, _, _| recorded == id).await {
                self.images.over_quota.lock().insert(self.environment.clone());
            }
            // It has taken these names from older images.
            for (older, names) in self.before.iter() {
                for name in names.iter().filter(|name| tags.contains(name)) {
                    let _ = fetch::tag_if_missing(&self.docker, older, name).await;
                }
            }
        }
        Err(why)
    }

    async fn enforce_quota(&self) -> Result<(), FetchError> {
        while let Some(why) = self.check_quota().await {
            if !self.images.gc.free_space(&self.environment).await {
                return self.refuse(why);
            }
        }
        self.images.over_quota.lock().remove(&self.environment);
        Ok(())
    }

    async fn check_quota(&self) -> Option<QuotaExceeded> {
        let dir = self.dir.as_ref().filter(|dir| !quota::has_ample_space(DiskCapacity::of_disk(dir)))?;
        let records = self.images.gc.records().all().await.into_iter();
        let own = records.filter(|(_, record, _)| record.environment.as_ref() == Some(&self.environment));
        let taken = self.images.layers.size_of(&self.docker, own.map(|(id, ..)| id).collect()).await;
        let disk = DiskCapacity::of_disk(dir);
        self.is_short_regardless
            .store(quota::is_short_without(disk, taken) && self.images.pulls.is_idle(), Ordering::Relaxed);
        quota::check_quota(disk, taken, "this environment's images")
    }

    /// An environment whose own images are the cause does not get space at the cost of others' allocations.
    fn refuse<T>(&self, why: QuotaExceeded) -> Result<T, FetchError> {
        if self.is_short_regardless.load(Ordering::Relaxed) {
            *self.images.refused_at.lock() = Some(Instant::now());
        }
        Err(FetchError::Quota(why))
    }
}

async fn list(docker: &Docker) -> Result<Vec<ImageSummary>, FetchError> {
    Ok(docker.list_images(Some(ListImagesOptions { all: true, ..Default::default() })).await?)
}

/// An older engine lists a placeholder for an image without tags.
fn real_tags(image: &ImageSummary) -> impl Iterator<Item = &String> {
    image.repo_tags.iter().filter(|tag| *tag != "<none>:<none>")
}

fn real_digests(image: &ImageSummary) -> impl Iterator<Item = &String> {
    image.repo_digests.iter().filter(|digest| *digest != "<none>@<none>")
}
