//! Chooses the keeper that a request is for. There is one, and a second only after an upgrade.
//!
//! Only a task's parent is sure to learn its exit code. So a keeper that is too old to build this release's sandbox is
//! left with its tasks, and new `exec` tasks go to one in another directory.
//!
//! Invariant: a task is known to one keeper only.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tarpan_driver_api::{DriverError, TaskExit, TaskId, blocking};
use tokio::sync::OnceCell;

use super::client::KeeperClient;
use super::protocol::{Answer, Launch, Request};
use super::{record, recovery};

pub struct Keepers {
    first: KeeperClient,
    second: KeeperClient,
    second_dir: PathBuf,
    /// Whether an earlier agent has left the second one, or tasks of it.
    was_second_left: OnceCell<bool>,
    is_second_used: AtomicBool,
}

impl Keepers {
    pub fn new(state_dir: &Path) -> Self {
        let second_dir = state_dir.join("keeper-2");
        Self {
            first: KeeperClient::new(state_dir.join("keeper")),
            second: KeeperClient::new(second_dir.clone()),
            second_dir,
            was_second_left: OnceCell::new(),
            is_second_used: AtomicBool::new(false),
        }
    }

    /// The second keeper, if it may have tasks. Any request to it starts it.
    async fn second(&self) -> Option<&KeeperClient> {
        let find = || async {
            let dir = self.second_dir.clone();
            let has_records = blocking(move || record::peek_all(&dir).next().is_some()).await.unwrap_or(true);
            has_records || !recovery::keepers_of(&self.second_dir).await.is_empty()
        };
        let was_left = *self.was_second_left.get_or_init(find).await;
        (was_left || self.is_second_used.load(Ordering::SeqCst)).then_some(&self.second)
    }

    /// The keepers that are in use.
    pub async fn all(&self) -> Vec<&KeeperClient> {
        [Some(&self.first), self.second().await].into_iter().flatten().collect()
    }

    /// The keeper that has this task, or else the first.
    pub async fn of(&self, id: &TaskId) -> Result<&KeeperClient, DriverError> {
        let Some(second) = self.second().await else { return Ok(&self.first) };
        let is_unknown = matches!(second.call(&Request::Inspect(id.clone())).await?, Answer::UnknownTask);
        Ok(if is_unknown { &self.first } else { second })
    }

    /// The keeper that is to start a task. From then on, [`Self::of`] finds it.
    pub async fn for_launch(&self, launch: &Launch) -> Result<&KeeperClient, DriverError> {
        let keeper = self.of(&launch.id).await?;
        if launch.sandbox.is_none() || !keeper.is_outdated().await? {
            return Ok(keeper);
        }
        if !matches!(keeper.call(&Request::Inspect(launch.id.clone())).await?, Answer::UnknownTask) {
            return Ok(keeper);
        }
        self.is_second_used.store(true, Ordering::SeqCst);
        Ok(&self.second)
    }

    /// Waits for a task's exit, and retries while its keeper cannot be reached. `None` for an unknown task.
    pub async fn wait(&self, id: &TaskId) -> Option<TaskExit> {
        loop {
            match self.of(id).await {
                Ok(keeper) => return keeper.wait(id).await,
                Err(error) => tracing::warn!("cannot watch task {id}: {error}"),
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    pub fn is_hung(&self) -> bool {
        *self.first.is_hung().borrow() || *self.second.is_hung().borrow()
    }

    pub async fn until_hung(&self) {
        let [mut first, mut second] = [&self.first, &self.second].map(KeeperClient::is_hung);
        // Cancel-safe: both only watch. The senders live as long as the clients do.
        tokio::select! {
            _ = first.wait_for(|is_hung| *is_hung) => {}
            _ = second.wait_for(|is_hung| *is_hung) => {}
        }
    }

    /// Returns once each keeper, or its successor, answers.
    pub async fn ping(&self) -> Result<(), DriverError> {
        for keeper in self.all().await {
            keeper.ping().await?;
        }
        Ok(())
    }

    pub async fn disconnect(&self) {
        tokio::join!(self.first.disconnect(), self.second.disconnect());
    }
}
