//! Makes sure that the engine has a task's image: found, loaded from a file, or pulled.
//!
//! Invariant: what a fetch has brought is noted and judged against its environment's share, even if the task that
//! wanted it has been stopped meanwhile. An environment uses an image that another has loaded, or has pulled with its
//! own credentials, only once it has fetched that image itself.

mod archive;
mod auth;
mod error;
pub mod fetch;
mod janitor;
mod notes;
mod room;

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
use tarpan_host::DiskCapacity;
use tarpan_model::driver::{DockerConfig, DockerPlugin, RegistryAuth};

use self::error::FetchError;
use self::janitor::{Hold, Janitor};
use self::notes::{Note, Removal};
use self::room::{Layers, Pulls, QuotaExceeded};
use super::engine::Engine;

/// Of a pull that is cut short where another may be the cause.
const MAX_TRIES: usize = 3;
/// For so long after a refusal, the disk counts as one that lacks room.
const LACK_LASTS: Duration = Duration::from_secs(30);

pub struct Images {
    engine: Arc<Engine>,
    pub janitor: Janitor,
    pulls: Pulls,
    layers: Layers,
    /// By environment.
    loads: OperationQueue,
    /// The environments that have kept an image which was refused, because another of their tasks had taken it up.
    overrun: Mutex<HashSet<String>>,
    refused_at: Mutex<Option<Instant>>,
    /// For each private fetch that is under way, what the engine had before it.
    private_fetches: Mutex<Vec<Weak<Inventory>>>,
}

/// The tags of an engine's images, by id.
type Inventory = HashMap<String, Vec<String>>;

/// A pull or a load.
struct Fetch {
    images: Arc<Images>,
    docker: Docker,
    image: String,
    environment: String,
    /// The engine's, if it is on this machine.
    dir: Option<PathBuf>,
    before: Arc<Inventory>,
    /// Any environment could make it, since it needs nothing of the job's.
    is_public: bool,
    /// At the last look, the disk would have been short without this environment's images.
    is_short_anyway: AtomicBool,
}

impl Images {
    pub fn new(engine: Arc<Engine>, dir: PathBuf, plugin: &DockerPlugin) -> Self {
        Self {
            janitor: Janitor::new(engine.clone(), dir, plugin.gc_images.then_some(plugin.gc_image_delay)),
            engine,
            pulls: Pulls::default(),
            layers: Layers::default(),
            loads: OperationQueue::default(),
            overrun: Mutex::default(),
            refused_at: Mutex::default(),
            private_fetches: Mutex::default(),
        }
    }

    pub fn is_short_of_space(&self) -> bool {
        self.refused_at.lock().is_some_and(|at| at.elapsed() < LACK_LASTS)
    }

    /// Gives the image's name on the engine. It stays for as long as the hold is kept. `dir` is the engine's, if it is
    /// on this machine.
    pub async fn provide(
        self: &Arc<Self>,
        task: &TaskSpec,
        config: &DockerConfig,
        plugin: &DockerPlugin,
        dir: Option<PathBuf>,
        progress: ProgressReporter<'_>,
    ) -> Result<(String, Option<Hold>), DriverError> {
        let (image, environment) = (fetch::checked_name(config)?, &task.environment);
        let found = self.find(image, environment).await?;
        let is_local = found.is_some();
        let local = found.filter(|_| !config.force_pull).map(|(name, hold)| (name, Some(hold)));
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
            let _stays = self.loads.run(environment, load.map_err(failed.clone())).await?;
            let loaded = self.find(image, environment).await?.map(|(name, hold)| (name, Some(hold)));
            return loaded.ok_or_else(|| failed(FetchError::NotInArchive(image.to_owned())));
        }
        progress("Downloading image".to_owned());
        let begin = begin(image.to_owned(), config.auth.as_ref().is_none_or(|own| *own == RegistryAuth::default()));
        match (begin.and_then(|fetch| Arc::new(fetch).pull(config, plugin, progress)).await, local) {
            (Ok(hold), _) => Ok((image.to_owned(), hold)),
            (Err(why), Some(local)) => {
                progress(format!("Using the local copy of {image}, because it cannot be pulled: {why}"));
                Ok(local)
            }
            (Err(why), None) => Err(DriverError::cannot(format_args!("pull the image {image}"), why)),
        }
    }

    /// The image that a name means to an environment, with its name on the engine.
    async fn find(&self, image: &str, environment: &str) -> Result<Option<(String, Hold)>, DriverError> {
        let loaded = archive::loaded_name(environment, image);
        if let Some(hold) = self.janitor.hold(&loaded).await? {
            return Ok(Some((loaded, hold)));
        }
        let Some(id) = self.janitor.hold(image).await? else { return Ok(None) };
        // Before the note is read, since a fetch ends only after it has written that.
        let may_be_private =
            self.private_fetches.lock().iter().filter_map(Weak::upgrade).any(|before| !before.contains_key(&*id));
        let note = self.janitor.notes().get(&id).await;
        let is_permitted = note.map_or(!may_be_private, |note| note.permits(environment));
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
        let before = Arc::new(list(&docker).await?.into_iter().map(|image| (image.id, image.repo_tags)).collect());
        if !is_public {
            let mut under_way = images.private_fetches.lock();
            under_way.retain(|fetch| fetch.strong_count() > 0);
            under_way.push(Arc::downgrade(&before));
        }
        let is_short_anyway = AtomicBool::new(false);
        let fetch = Self { images, docker, image, environment, dir, before, is_public, is_short_anyway };
        // Fetching an image again takes no room, unless it has changed.
        if !is_local || fetch.images.overrun.lock().contains(&fetch.environment) {
            fetch.check_share().await?;
        }
        Ok(fetch)
    }

    async fn load(&self, archive: std::fs::File) -> Result<Option<Hold>, FetchError> {
        let (names, loaded) = fetch::load(&self.docker, archive, self.environment.clone()).await;
        // The engine does not name every image of an archive.
        let is_nameless = |image: &ImageSummary| real_tags(image).chain(real_digests(image)).next().is_none();
        let is_named = |image: &ImageSummary| real_tags(image).chain([&image.id]).any(|name| names.contains(name));
        let came = |image: &ImageSummary| is_named(image) || is_nameless(image) && !self.before.contains_key(&image.id);
        let hold = self.admit(Removal::ForRoom, came, is_named).await;
        loaded.and(hold)
    }

    async fn pull(
        self: Arc<Self>,
        config: &DockerConfig,
        plugin: &DockerPlugin,
        progress: ProgressReporter<'_>,
    ) -> Result<Option<Hold>, FetchError> {
        let (fetch, (pulling, has_ended)) = (self.clone(), tokio::sync::oneshot::channel::<()>());
        let admitted = tokio::spawn(async move {
            let has_succeeded = has_ended.await.is_ok();
            let id = fetch::find(&fetch.docker, &fetch.image).await?;
            fetch.admit(Removal::AfterDelay, |image| Some(&image.id) == id.as_ref(), |_| has_succeeded).await
        });
        let limit = config.image_pull_timeout.unwrap_or(plugin.image_pull_timeout);
        let pulled = tokio::time::timeout(limit, self.pull_within_room(config, plugin, progress)).await;
        match pulled {
            Ok(Ok(())) => _ = pulling.send(()),
            _ => drop(pulling),
        }
        let hold = admitted.await?;
        pulled.map_err(|_| FetchError::TimedOut(limit))?.and(hold)
    }

    async fn pull_within_room(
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
            if !(self.images.janitor.make_room(&self.environment).await || has_others) || tries == MAX_TRIES {
                return self.refuse(why);
            }
        }
    }

    /// Notes the images that `came`, and removes the new ones again if they are more than the environment may have.
    /// The environment may use those of which it `is_certain` that they came with this fetch, and not with another's.
    async fn admit(
        &self,
        removal: Removal,
        came: impl Fn(&ImageSummary) -> bool,
        is_certain: impl Fn(&ImageSummary) -> bool,
    ) -> Result<Option<Hold>, FetchError> {
        let (janitor, mut new) = (&self.images.janitor, Vec::new());
        let hold = janitor.hold(&self.image).await?;
        for image in list(&self.docker).await?.into_iter().filter(came) {
            let old_tags = self.before.get(&image.id);
            let tags = real_tags(&image).filter(|tag| old_tags.is_none_or(|old| !old.contains(tag)));
            let tags: Vec<_> = tags.cloned().collect();
            let note = Note {
                environment: Some(self.environment.clone()),
                tags: tags.iter().cloned().collect(),
                removal: janitor.removal(removal),
                is_public: self.is_public && is_certain(&image),
                fetched_by: Some(is_certain(&image).then(|| self.environment.clone()).into_iter().collect()),
            };
            janitor.notes().renew(&image.id, note, old_tags.is_none()).await;
            new.extend(old_tags.is_none().then_some((image.id, tags)));
        }
        if new.is_empty() {
            return Ok(hold);
        }
        janitor.wake();
        let Err(why) = self.check_share().await else { return Ok(hold) };
        drop(hold);
        for (id, tags) in new {
            if !janitor.remove_now(|noted, _, _| noted == id).await {
                self.images.overrun.lock().insert(self.environment.clone());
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

    async fn check_share(&self) -> Result<(), FetchError> {
        while let Some(why) = self.lack().await {
            if !self.images.janitor.make_room(&self.environment).await {
                return self.refuse(why);
            }
        }
        self.images.overrun.lock().remove(&self.environment);
        Ok(())
    }

    async fn lack(&self) -> Option<QuotaExceeded> {
        let dir = self.dir.as_ref().filter(|dir| !room::is_ample(DiskCapacity::of_disk(dir)))?;
        let notes = self.images.janitor.notes().all().await.into_iter();
        let own = notes.filter(|(_, note, _)| note.environment.as_ref() == Some(&self.environment));
        let taken = self.images.layers.size_of(&self.docker, own.map(|(id, ..)| id).collect()).await;
        let disk = DiskCapacity::of_disk(dir);
        self.is_short_anyway
            .store(room::is_short_without(disk, taken) && self.images.pulls.is_idle(), Ordering::Relaxed);
        room::lack(disk, taken, "this environment's images")
    }

    /// An environment whose own images are the cause does not get room at the cost of others' allocations.
    fn refuse<T>(&self, why: QuotaExceeded) -> Result<T, FetchError> {
        if self.is_short_anyway.load(Ordering::Relaxed) {
            *self.images.refused_at.lock() = Some(Instant::now());
        }
        Err(FetchError::Quota(why))
    }
}

async fn list(docker: &Docker) -> Result<Vec<ImageSummary>, FetchError> {
    Ok(docker.list_images(Some(ListImagesOptions { all: true, ..Default::default() })).await?)
}

/// An older engine lists a mark in place of none.
fn real_tags(image: &ImageSummary) -> impl Iterator<Item = &String> {
    image.repo_tags.iter().filter(|tag| *tag != "<none>:<none>")
}

fn real_digests(image: &ImageSummary) -> impl Iterator<Item = &String> {
    image.repo_digests.iter().filter(|digest| *digest != "<none>@<none>")
}
