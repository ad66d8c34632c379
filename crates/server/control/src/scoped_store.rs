//! The store as one run of an environment's worker sees it.
//!
//! Invariant: nothing outside the environment is changed through it, and nothing at all once the run has ended, even
//! by a task that the worker left behind.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tarpan_acl::Acl;
use tarpan_kit::{BoxError, Resource};
use tarpan_model::{Index, id::Namespace, service::CatalogueEntry};
use tarpan_state::{Command, Snapshot, Table, Topic, command::Scoped};
use tarpan_store::{ClusterStatus, Committed, RecentEntries, Store, SubmitError, TopicWatch};
use tokio::sync::{Semaphore, watch};

use crate::AgentService;

/// So that a worker with many commands at once does not queue them all ahead of other environments'.
const MOST_COMMANDS: usize = 128;

pub struct ScopedStore {
    environment: Namespace,
    store: Store,
    closed: AtomicBool,
    commands: Semaphore,
}

impl ScopedStore {
    pub fn open(store: Store, environment: Namespace) -> Self {
        Self { environment, store, closed: AtomicBool::new(false), commands: Semaphore::new(MOST_COMMANDS) }
    }

    pub fn environment(&self) -> &Namespace {
        &self.environment
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.store.snapshot()
    }

    pub fn watch(&self, topics: impl IntoIterator<Item = Topic>) -> TopicWatch {
        self.store.watch(topics)
    }

    /// With the changes of this environment's rows or, if `of_cluster`, of the cluster's.
    pub fn entries_after(&self, index: Index, of_cluster: bool) -> RecentEntries {
        let wanted = (!of_cluster).then_some(&self.environment);
        self.store.entries_of(index, usize::MAX, &|owner| owner == wanted)
    }

    /// Succeeds only if this server still leads, as etcd confirms, without relying on a clock. The store fences its own
    /// writes; this comes right before each effect outside it.
    pub async fn confirm(&self) -> Result<(), SubmitError> {
        if self.closed.load(Ordering::Acquire) {
            return Err(SubmitError::Stopped);
        }
        self.store.confirm().await
    }

    /// Waits while the state is known to be behind the nodes. Cancel-safe.
    pub async fn until_current(&self) {
        let watch = self.watch([Topic::Table(Table::Settings)]);
        while self.snapshot().is_behind() {
            watch.changed().await;
        }
    }

    /// The agents of this service, for a registry that the operator has chosen to give them to.
    pub fn agents(&self, service: AgentService, view: &Snapshot) -> Vec<CatalogueEntry> {
        service.entries(&self.store, view, &self.environment, &Acl::management()).into_iter().flatten().collect()
    }

    pub fn agents_version(&self, service: AgentService, view: &Snapshot) -> u64 {
        service.version(&self.store, view)
    }

    /// `None` for a single server.
    pub fn cluster(&self) -> Option<watch::Receiver<Arc<ClusterStatus>>> {
        self.store.cluster()
    }

    pub async fn submit<C: Command>(&self, command: C) -> Result<Committed<C::Output>, SubmitError> {
        let _turn = self.commands.acquire().await.map_err(|_| SubmitError::Stopped)?;
        if self.closed.load(Ordering::Acquire) {
            return Err(SubmitError::Stopped);
        }
        self.store.submit_for(&self.environment, Scoped { environment: self.environment.clone(), command }).await
    }
}

impl Resource for ScopedStore {
    async fn close(&self) -> Result<(), BoxError> {
        self.closed.store(true, Ordering::Release);
        Ok(())
    }
}
