//! The node's work on files.
//!
//! Invariant: a path that a task could have tampered with is only ever resolved by [`Root`], which cannot escape its
//! directory.

mod access;
mod beneath;
mod layout;
mod watch;

use std::io;
use std::sync::Arc;

use tarpan_files::run_blocking;
use tarpan_kit::Turns;
use tarpan_model::id::Namespace;
use tokio::sync::RwLock;

pub(crate) use self::access::change_owner;
pub(crate) use self::beneath::{Ownership, Root, real_path, reopen};
pub(crate) use self::layout::{AllocDir, TaskPath};
pub(crate) use self::watch::FileWatch;

/// Limits concurrent short file work, so that hundreds of tasks starting at once do not cost a thread each.
pub(crate) struct DiskTurns(Turns<Namespace>);

impl DiskTurns {
    /// The limit for one environment. One more turn is kept for the others.
    const AT_ONCE: usize = 4;

    pub fn new() -> Self {
        Self(Turns::new(Self::AT_ONCE + 1, Self::AT_ONCE))
    }

    pub fn of(&self, environment: Namespace) -> Disk {
        Disk { turns: self.0.clone(), environment, in_flight: Arc::default() }
    }
}

/// Runs short file work on blocking threads, within one environment's limit.
pub(crate) struct Disk {
    turns: Turns<Namespace>,
    environment: Namespace,
    /// Each piece of work holds a read lock on it.
    in_flight: Arc<RwLock<()>>,
}

impl Disk {
    /// Work that has started continues if the call is dropped.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
        let held = (self.in_flight.clone().read_owned().await, self.turns.take(self.environment.clone()).await);
        run_blocking(move || {
            let _held = held;
            work()
        })
        .await?
    }

    /// Waits for all of its own work, that of dropped calls included.
    pub async fn wait_until_idle(&self) {
        let _alone = self.in_flight.write().await;
    }
}

/// Treats `NotFound` as success, for removals.
pub(crate) fn allow_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn waiting_until_idle_includes_the_work_of_a_dropped_call() {
        let (disk, (finish, finished)) = (DiskTurns::new().of("own".into()), std::sync::mpsc::channel::<()>());
        assert!(disk.run(move || finished.recv().map_err(io::Error::other)).now_or_never().is_none());
        assert!(disk.wait_until_idle().now_or_never().is_none());
        finish.send(()).unwrap();
        disk.wait_until_idle().await;
    }

    #[tokio::test]
    async fn an_environment_with_slow_work_holds_up_no_other() {
        let turns = DiskTurns::new();
        let (busy, other, mut finishes) = (turns.of("busy".into()), turns.of("other".into()), Vec::new());
        for _ in 0..20 {
            let (finish, finished) = std::sync::mpsc::channel::<()>();
            assert!(busy.run(move || finished.recv().map_err(io::Error::other)).now_or_never().is_none());
            finishes.push(finish);
        }
        tokio::time::timeout(tarpan_testkit::WAIT_TIMEOUT, other.run(|| Ok(()))).await.unwrap().unwrap();
        assert!(other.wait_until_idle().now_or_never().is_some());
    }
}
