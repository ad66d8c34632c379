//! Makes sure that the engine has a task's image: found, loaded from a file, or pulled.
//!
//! Invariant: what a fetch has brought is noted and judged against its environment's share, even if the task that
//! wanted it has been stopped meanwhile.

mod auth;
pub mod fetch;
mod janitor;
mod notes;
mod room;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::models::ImageSummary;
use bollard::query_parameters::ListImagesOptions;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tarpan_model::driver::{DockerConfig, DockerPlugin};

use self::janitor::{Hold, Janitor};
use self::notes::{Note, Removal};
use self::room::{Layers, Pulls};
use super::engine::{Engine, reason};
use crate::turns::Turns;
use crate::{DriverError, Progress, Supply, TaskSpec};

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
    loads: Turns,
    /// The environments that have kept an image which was refused, because another of their tasks had taken it up.
    overrun: Mutex<HashSet<String>>,
    refused_at: Mutex<Option<Instant>>,
}

/// A pull or a load.
struct Fetch {
    images: Arc<Images>,
    docker: Docker,
    image: String,
    environment: String,
    /// The engine's, if it is on this machine.
    dir: Option<PathBuf>,
    /// The tags of the images that the engine had, by id.
    before: HashMap<String, Vec<String>>,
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
            loads: Turns::default(),
            overrun: Mutex::default(),
            refused_at: Mutex::default(),
        }
    }

    pub fn lacks_room(&self) -> bool {
        self.refused_at.lock().is_some_and(|at| at.elapsed() < LACK_LASTS)
    }

    /// The image stays for as long as the result is held. `dir` is the engine's, if it is on this machine.
    pub async fn provide(
        self: &Arc<Self>,
        task: &TaskSpec,
        config: &DockerConfig,
        plugin: &DockerPlugin,
        dir: Option<PathBuf>,
        progress: Progress<'_>,
    ) -> Result<Option<Hold>, DriverError> {
        let image = fetch::checked_name(config)?;
        let local = self.janitor.hold(image).await?;
        let may_use_local = !config.force_pull && local.is_some();
        if may_use_local && !fetch::is_latest(image) {
            return Ok(local);
        }
        let begin = Fetch::begin(self.clone(), image.to_owned(), task.environment.clone(), dir, local.is_some());
        if let Some(file) = &config.load {
            progress(format!("Loading image from {file}"));
            let what = format!("load an image from local/{file}");
            let (archive, failed) = (fetch::open(file, &task.dirs).await, move |why| DriverError::cannot(&what, why));
            let archive = archive.map_err(&failed)?;
            // The engine goes on with a load whose caller has gone.
            let load = async move { begin.await?.load(archive).await };
            return self.loads.run(&task.environment, load.map_err(failed)).await;
        }
        progress("Downloading image".to_owned());
        match begin.and_then(|fetch| Arc::new(fetch).pull(config, plugin, progress)).await {
            Err(why) if may_use_local => {
                progress(format!("Using the local copy of {image}, because it cannot be pulled: {why}"));
                Ok(local)
            }
            pulled => pulled.map_err(|why| DriverError::cannot(format_args!("pull the image {image}"), why)),
        }
    }
}

impl Fetch {
    async fn begin(
        images: Arc<Images>,
        image: String,
        environment: String,
        dir: Option<PathBuf>,
        is_local: bool,
    ) -> Result<Self, String> {
        let docker = images.engine.client().await.map_err(|error| error.to_string())?;
        let before = list(&docker).await?.into_iter().map(|image| (image.id, image.repo_tags)).collect();
        let fetch = Self { images, docker, image, environment, dir, before, is_short_anyway: AtomicBool::new(false) };
        // Fetching an image again takes no room, unless it has changed.
        if !is_local || fetch.images.overrun.lock().contains(&fetch.environment) {
            fetch.check_share().await?;
        }
        Ok(fetch)
    }

    async fn load(&self, archive: tokio::fs::File) -> Result<Option<Hold>, String> {
        let (names, loaded) = fetch::load(&self.docker, archive).await;
        // The engine does not name every image of an archive.
        let is_nameless = |image: &ImageSummary| real_tags(image).chain(real_digests(image)).next().is_none();
        let came = |image: &ImageSummary| {
            real_tags(image).any(|tag| names.contains(tag))
                || is_nameless(image) && !self.before.contains_key(&image.id)
        };
        let hold = self.admit(Removal::ForRoom, came).await;
        loaded.and(hold)
    }

    async fn pull(
        self: Arc<Self>,
        config: &DockerConfig,
        plugin: &DockerPlugin,
        progress: Progress<'_>,
    ) -> Result<Option<Hold>, String> {
        let (fetch, (pulling, has_ended)) = (self.clone(), tokio::sync::oneshot::channel::<()>());
        let admitted = tokio::spawn(async move {
            let _ = has_ended.await;
            let id = fetch::find(&fetch.docker, &fetch.image).await.map_err(|error| error.to_string())?;
            fetch.admit(Removal::AfterDelay, |image| Some(&image.id) == id.as_ref()).await
        });
        let limit = config.image_pull_timeout.unwrap_or(plugin.image_pull_timeout);
        let pulled = tokio::time::timeout(limit, self.pull_within_room(config, plugin, progress)).await;
        drop(pulling);
        let hold = admitted.await.map_err(|error| error.to_string())?;
        pulled.map_err(|_| format!("it took longer than image_pull_timeout, {limit:?}"))?.and(hold)
    }

    async fn pull_within_room(
        &self,
        config: &DockerConfig,
        plugin: &DockerPlugin,
        progress: Progress<'_>,
    ) -> Result<(), String> {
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
    async fn admit(&self, removal: Removal, came: impl Fn(&ImageSummary) -> bool) -> Result<Option<Hold>, String> {
        let (janitor, mut new) = (&self.images.janitor, Vec::new());
        let hold = janitor.hold(&self.image).await.map_err(|error| error.to_string())?;
        for image in list(&self.docker).await?.into_iter().filter(came) {
            let (old_tags, environment) = (self.before.get(&image.id), Some(self.environment.clone()));
            let tags = real_tags(&image).filter(|tag| old_tags.is_none_or(|old| !old.contains(tag)));
            let note = Note { environment, removal: janitor.removal(removal), ..Note::default() };
            let tags: Vec<_> = tags.cloned().collect();
            janitor.notes().renew(&image.id, &tags, old_tags.is_none().then_some(note)).await;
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
            for (older, names) in &self.before {
                for name in names.iter().filter(|name| tags.contains(name)) {
                    let _ = fetch::tag_if_missing(&self.docker, older, name).await;
                }
            }
        }
        Err(why)
    }

    async fn check_share(&self) -> Result<(), String> {
        while let Some(why) = self.lack().await {
            if !self.images.janitor.make_room(&self.environment).await {
                return self.refuse(why);
            }
        }
        self.images.overrun.lock().remove(&self.environment);
        Ok(())
    }

    async fn lack(&self) -> Option<String> {
        let dir = self.dir.as_ref().filter(|dir| !room::is_ample(Supply::of_disk(dir)))?;
        let notes = self.images.janitor.notes().all().await.into_iter();
        let own = notes.filter(|(_, note, _)| note.environment.as_ref() == Some(&self.environment));
        let taken = self.images.layers.size_of(&self.docker, own.map(|(id, ..)| id).collect()).await;
        let disk = Supply::of_disk(dir);
        self.is_short_anyway
            .store(room::is_short_without(disk, taken) && self.images.pulls.is_idle(), Ordering::Relaxed);
        room::lack(disk, taken, "this environment's images")
    }

    /// An environment whose own images are the cause does not get room at the cost of others' allocations.
    fn refuse<T>(&self, why: String) -> Result<T, String> {
        if self.is_short_anyway.load(Ordering::Relaxed) {
            *self.images.refused_at.lock() = Some(Instant::now());
        }
        Err(why)
    }
}

async fn list(docker: &Docker) -> Result<Vec<ImageSummary>, String> {
    docker
        .list_images(Some(ListImagesOptions { all: true, ..Default::default() }))
        .await
        .map_err(|error| reason(&error))
}

/// An older engine lists a mark in place of none.
fn real_tags(image: &ImageSummary) -> impl Iterator<Item = &String> {
    image.repo_tags.iter().filter(|tag| *tag != "<none>:<none>")
}

fn real_digests(image: &ImageSummary) -> impl Iterator<Item = &String> {
    image.repo_digests.iter().filter(|digest| *digest != "<none>@<none>")
}
