//! Removes the images that this node fetched: once they have been out of use for a while, or to make room.
//!
//! Invariant: an image that the engine had before is never removed, nor is one that a container uses or is about to.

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
use super::notes::{Note, Notes, Removal};
use crate::engine::{self, Engine};

/// Keeps a delay of zero from becoming a busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Another environment's image is left for this long, since its task may be between two runs.
const OTHERS_KEPT: Duration = Duration::from_secs(60);

/// Its image stays for as long as it lives.
pub type Hold = Arc<String>;

pub struct Janitor {
    shared: Arc<Shared>,
    /// `None` where images are kept.
    delay: Option<Duration>,
    task: OnceLock<Supervisor<&'static str>>,
}

struct Shared {
    engine: Arc<Engine>,
    notes: Notes,
    wake: Notify,
    holds: Mutex<Vec<Weak<String>>>,
    /// Read between finding an image and holding it.
    removing: RwLock<()>,
}

enum Outcome {
    Removed,
    /// A container has it, or somebody else has tagged it. It is looked at again when a container goes.
    InUse,
    TryLater,
}

impl Janitor {
    pub fn new(engine: Arc<Engine>, dir: PathBuf, delay: Option<Duration>) -> Self {
        let (notes, wake, holds, removing) = (Notes::new(dir), Notify::new(), Mutex::default(), RwLock::new(()));
        Self { shared: Arc::new(Shared { engine, notes, wake, holds, removing }), delay, task: OnceLock::new() }
    }

    pub fn notes(&self) -> &Notes {
        &self.shared.notes
    }

    /// What a note is to say of an image that would go at this time, if images were not kept.
    pub fn removal(&self, usual: Removal) -> Removal {
        if self.delay.is_some() { usual } else { Removal::Never }
    }

    /// The id of an image, if the engine has it.
    pub async fn hold(&self, image: &str) -> Result<Option<Hold>, DriverError> {
        let docker = self.shared.engine.client().await?;
        let _stays = self.shared.removing.read().await;
        let hold = fetch::find(&docker, image).await?.map(Arc::new);
        let mut holds = self.shared.holds.lock();
        holds.retain(|hold| hold.strong_count() > 0);
        holds.extend(hold.iter().map(Arc::downgrade));
        Ok(hold)
    }

    /// A container of this image is gone.
    pub async fn released(&self, id: &str) {
        if self.shared.notes.touch(id).await {
            self.wake();
        }
    }

    /// Removes unused images before their delay is over: the environment's own, or else others'. False if there was none.
    pub async fn make_room(&self, environment: &str) -> bool {
        let may_go = |note: &Note| self.delay.is_some() && note.removal != Removal::Never;
        self.remove_now(|_, note, _| may_go(note) && note.environment.as_deref() == Some(environment)).await
            || self.remove_now(|_, note, idle| may_go(note) && idle >= OTHERS_KEPT).await
    }

    /// Removes the unused images that are `wanted`, by their id, note and idle time. False if there was none.
    pub async fn remove_now(&self, wanted: impl Fn(&str, &Note, Duration) -> bool) -> bool {
        let mut has_removed = false;
        for (id, note, idle) in self.shared.notes.all().await {
            has_removed |= wanted(&id, &note, idle) && matches!(self.shared.remove(&id, &note).await, Outcome::Removed);
        }
        has_removed
    }

    /// Looks at every noted image after the delay. Until then, and afterwards, the janitor sleeps.
    pub fn wake(&self) {
        let Some(delay) = self.delay else { return };
        self.shared.wake.notify_one();
        self.task.get_or_init(|| {
            let (shared, supervisor) = (self.shared.clone(), Supervisor::builder("images").build());
            // Only a supervisor that has been shut down refuses.
            let _ = supervisor.start("janitor", move |cancel| shared.clone().run(delay, cancel));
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
        // Cancel-safe: a note stays until its image is gone.
        while cancel.run_until_cancelled(round()).await.is_some() {}
        Ok(Exit::Stopped)
    }

    async fn sweep(&self, delay: Duration) {
        for (id, note, idle) in self.notes.all().await {
            if note.removal == Removal::AfterDelay
                && (idle < delay || matches!(self.remove(&id, &note).await, Outcome::TryLater))
            {
                self.wake.notify_one();
            }
        }
    }

    async fn remove(&self, id: &str, note: &Note) -> Outcome {
        let Ok(docker) = self.engine.client().await else { return Outcome::TryLater };
        let _removing = self.removing.write().await;
        if self.holds.lock().iter().filter_map(Weak::upgrade).any(|hold| *hold == id) {
            return Outcome::TryLater;
        }
        let remove = async {
            let image = docker.inspect_image(id).await?;
            let [tags, digests] = [image.repo_tags, image.repo_digests].map(Option::unwrap_or_default);
            // A blank note does not tell which names are the node's.
            let knows_names = note.environment.is_some();
            let filters = HashMap::from([("ancestor".to_owned(), vec![id.to_owned()])]);
            let users = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
            if knows_names && tags.iter().any(|tag| !note.tags.contains(tag))
                || !docker.list_containers(Some(users)).await?.is_empty()
            {
                return Ok(Outcome::InUse);
            }
            // The engine keeps an image that has several. Force is not used, since Podman then removes containers too.
            for name in tags.iter().chain(&digests).filter(|_| knows_names) {
                let _ = docker.remove_image(name, None::<RemoveImageOptions>, None).await;
            }
            docker.remove_image(id, None::<RemoveImageOptions>, None).await?;
            Ok::<_, Error>(Outcome::Removed)
        };
        match remove.await.map_err(|error| engine::status(&error)) {
            Ok(Outcome::Removed) | Err(Some(404)) if self.notes.forget(id).await => Outcome::Removed,
            Ok(Outcome::Removed) => Outcome::TryLater,
            Ok(outcome) => outcome,
            Err(Some(_)) => Outcome::InUse,
            Err(None) => Outcome::TryLater,
        }
    }
}
