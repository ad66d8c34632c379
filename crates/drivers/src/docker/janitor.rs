//! Removes the images that this node pulled, once they have been out of use for a while.
//!
//! Invariant: an image that the engine had before the pull is never removed, nor is one that any container uses.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bollard::query_parameters::RemoveImageOptions;
use tarpan_kit::{CancellationToken, Exit, Supervisor, WorkerResult};
use tokio::fs;
use tokio::sync::{Notify, RwLock, RwLockReadGuard};

use super::engine::{self, Engine};

/// Keeps a delay of zero from becoming a busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Janitor {
    shared: Arc<Shared>,
    /// `None` where images are kept.
    delay: Option<Duration>,
    task: OnceLock<Supervisor<&'static str>>,
}

struct Shared {
    engine: Arc<Engine>,
    /// Holds a file for each image, named by its id and last written when the image was last used.
    dir: PathBuf,
    wake: Notify,
    /// Read while a task has found its image and has no container yet.
    removing: RwLock<()>,
}

impl Janitor {
    pub fn new(engine: Arc<Engine>, dir: PathBuf, delay: Option<Duration>) -> Self {
        let shared = Arc::new(Shared { engine, dir, wake: Notify::new(), removing: RwLock::new(()) });
        Self { shared, delay, task: OnceLock::new() }
    }

    /// No image is removed while the guard lives.
    pub async fn hold(&self) -> RwLockReadGuard<'_, ()> {
        self.shared.removing.read().await
    }

    pub async fn pulled(&self, image_id: &str) {
        if self.delay.is_some() {
            // An image that cannot be noted is merely kept.
            let _ = fs::create_dir_all(&self.shared.dir).await;
            let _ = fs::write(self.shared.dir.join(image_id), "\n").await;
            self.wake();
        }
    }

    /// A container of this image is gone.
    pub async fn released(&self, image_id: &str) {
        if fs::try_exists(self.shared.dir.join(image_id)).await.unwrap_or(false) {
            self.pulled(image_id).await;
        }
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
        let Ok(mut notes) = fs::read_dir(&self.dir).await else { return };
        while let Ok(Some(note)) = notes.next_entry().await {
            let idle = note.metadata().await.ok().and_then(|note| note.modified().ok()?.elapsed().ok());
            if idle.is_some_and(|idle| idle < delay) || self.remove(&note.path()).await.is_none() {
                self.wake.notify_one();
            }
        }
    }

    /// `None` to try again later. An image in use is looked at again when its container goes.
    async fn remove(&self, note: &Path) -> Option<()> {
        let docker = self.engine.client().await.ok()?;
        // Waiting for the lock would hold new starts up behind a long pull.
        let _removing = self.removing.try_write().ok()?;
        let removed = docker.remove_image(&note.file_name()?.to_string_lossy(), None::<RemoveImageOptions>, None).await;
        match removed.map_err(|error| engine::status(&error)) {
            Ok(_) | Err(Some(404)) => fs::remove_file(note).await.ok(),
            Err(status) => status.map(drop),
        }
    }
}
