//! The handle through which everything reads and writes the state.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tarpan_kit::{BatchOptions, Batcher, CancellationToken, Turns, batcher::Ticket};
use tarpan_model::{Index, id::Namespace};
use tarpan_state::{Command, Entry, Refusal, Snapshot, Topic, Touched, execute};
use tokio::sync::watch;

use crate::{
    ClusterStatus, Log, RecentEntries, ServerInfo, StoreError, SubmitError, TopicWatch, Writer,
    backlog::{self, Backlog},
    disk::DiskLog,
    etcd::Etcd,
    log::NullLog,
    metrics::Metrics,
    takeover::Takeover,
    unsynced::Unsynced,
    watch::Watchers,
    writer::{Batch, Generation, Item, Outcome},
};

/// How many commands may wait for one sync before further ones wait to be applied.
const MAX_BATCH: usize = 1024;
/// An environment whose command held the writer for longer than this then waits for the same time.
const SLOW_COMMAND: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Clones share the store.
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<StoreState>,
    pub(crate) batcher: Batcher<Batch, Outcome>,
}

pub(crate) struct StoreState {
    pub(crate) head: tokio::sync::Mutex<Head>,
    pub(crate) metrics: Metrics,
    unsynced: Unsynced,
    /// One for each environment, to wait for the head with.
    turns: Turns<Namespace>,
    pub(crate) published: ArcSwap<Snapshot>,
    pub(crate) watchers: Arc<Watchers>,
    pub(crate) backlog: Mutex<Backlog>,
    /// The latest term in which this server was allowed to write. It is cancelled once it is over.
    pub(crate) term: watch::Sender<CancellationToken>,
    /// `None` if no other server shares the log.
    pub(crate) cluster: Option<watch::Sender<Arc<ClusterStatus>>>,
    pub(crate) takeover: Mutex<Takeover>,
    pub(crate) etcd: OnceLock<Arc<Etcd>>,
    pub(crate) own_server: OnceLock<ServerInfo>,
}

impl StoreState {
    /// Shows the durable state that `entries` have led to. It is swapped in under the backlog's lock, so whoever has
    /// seen a state finds its entries, and whoever has seen an entry finds its state.
    pub(crate) fn publish(&self, after: Arc<Snapshot>, entries: Vec<Arc<Entry>>, touched: &[Touched]) {
        let parts = entries.into_iter().zip(touched).flat_map(|(entry, touched)| backlog::split(entry, touched));
        let parts: Vec<_> = parts.collect();
        let mut backlog = self.backlog.lock();
        let replaced = self.published.swap(after);
        parts.into_iter().for_each(|part| backlog.push(part));
        drop(backlog);
        touched.iter().for_each(|touched| self.watchers.wake(touched));
        // Freeing the old state can take a while, so it comes after the wake-ups.
        drop(replaced);
    }

    /// Shows a durable state that no entries lead to from the one before.
    pub(crate) fn publish_whole(&self, view: Arc<Snapshot>) {
        let mut backlog = self.backlog.lock();
        *backlog = Backlog::starting_after(view.index());
        let replaced = self.published.swap(view);
        drop(backlog);
        self.watchers.wake_all();
        drop(replaced);
    }
}

/// The state with every accepted command in it, durable or not.
pub(crate) struct Head {
    pub(crate) view: Arc<Snapshot>,
    pub(crate) generation: Generation,
    /// Commands are taken. While they are not, the writer publishes nothing new.
    pub(crate) is_open: bool,
    rng: fastrand::Rng,
}

/// A command that is durable.
#[derive(Debug, Clone)]
pub struct Committed<T> {
    pub output: T,
    /// The published state has at least this index.
    pub index: Index,
}

/// A command that has been decided, and whose answer must not be shown before it is durable.
pub struct Staged<T> {
    answer: Result<Committed<T>, Refusal>,
    generation: Generation,
    ticket: Ticket<Outcome>,
}

impl<T> Staged<T> {
    pub(crate) fn new(answer: Committed<T>, generation: Generation, ticket: Ticket<Outcome>) -> Self {
        Self { answer: Ok(answer), generation, ticket }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.answer.as_ref().err()
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Staged<U> {
        let answer = self.answer.map(|Committed { output, index }| Committed { output: convert(output), index });
        Staged { answer, generation: self.generation, ticket: self.ticket }
    }

    /// A refusal waits too, since it may reveal writes that are not yet durable.
    pub async fn durable(self) -> Result<Committed<T>, SubmitError> {
        match self.ticket.await.map_err(|_| SubmitError::Stopped)? {
            Ok(generation) if generation == self.generation => Ok(self.answer?),
            Ok(_) => Err(SubmitError::Storage(Arc::new(StoreError::EarlierWriteFailed))),
            Err(error) => Err(error.into()),
        }
    }
}

impl Store {
    /// Opens the embedded log in `directory`, or starts one.
    pub fn open(directory: &Path) -> Result<(Self, Writer), StoreError> {
        let (log, view) = DiskLog::open(directory)?;
        Ok(Self::over(log, view))
    }

    pub fn in_memory() -> (Self, Writer) {
        Self::over(NullLog, Snapshot::default())
    }

    /// A store whose `log` holds what leads to `view`. Nothing is committed until the writer runs.
    pub fn over(log: impl Log, view: Snapshot) -> (Self, Writer) {
        Self::new(Box::new(log), view, None)
    }

    /// With a `cluster` it takes no command until it becomes the leader.
    pub(crate) fn new(log: Box<dyn Log>, view: Snapshot, cluster: Option<ClusterStatus>) -> (Self, Writer) {
        let (view, term, is_open) = (Arc::new(view), CancellationToken::new(), cluster.is_none());
        if !is_open {
            term.cancel();
        }
        let shared = Arc::new(StoreState {
            backlog: Mutex::new(Backlog::starting_after(view.index())),
            metrics: Metrics::default(),
            unsynced: Unsynced::default(),
            turns: Turns::new(usize::MAX, 1),
            published: ArcSwap::new(view.clone()),
            head: Head { view, generation: Generation::default(), is_open, rng: fastrand::Rng::new() }.into(),
            watchers: Arc::default(),
            takeover: Mutex::default(),
            etcd: OnceLock::new(),
            own_server: OnceLock::new(),
            term: watch::Sender::new(term),
            cluster: cluster.map(|cluster| watch::Sender::new(Arc::new(cluster))),
        });
        let (batcher, committer) = Batcher::new(BatchOptions::default().with_max_items(MAX_BATCH));
        (Self { shared: shared.clone(), batcher }, Writer::new(shared, committer, log))
    }

    /// The newest durable state.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.shared.published.load_full()
    }

    /// The state with all staged commands in it. For deciding on further commands, never for showing.
    pub async fn head(&self) -> Arc<Snapshot> {
        self.shared.head.lock().await.view.clone()
    }

    /// Applies a command and waits until it is durable. Once it has been applied, cancelling does not undo it.
    pub async fn submit<C: Command>(&self, command: C) -> Result<Committed<C::Output>, SubmitError> {
        self.stage(command).await?.durable().await
    }

    /// [`Self::submit`] for a command whose cost depends on what an environment has stored. However many it submits
    /// at once, another's waits behind one of them.
    pub async fn submit_for<C: Command>(
        &self,
        environment: &Namespace,
        command: C,
    ) -> Result<Committed<C::Output>, SubmitError> {
        let turn = self.shared.turns.take(environment.clone()).await;
        let (staged, took) = self.stage_timed(command).await?;
        if took > SLOW_COMMAND {
            tokio::time::sleep(took.min(LONGEST_PAUSE)).await;
        }
        drop(turn);
        staged.durable().await
    }

    /// Applies a command to the head, so that later ones see it, without waiting for the sync.
    pub async fn stage<C: Command>(&self, command: C) -> Result<Staged<C::Output>, SubmitError> {
        Ok(self.stage_timed(command).await?.0)
    }

    /// Also returns for how long the command held the head.
    async fn stage_timed<C: Command>(&self, command: C) -> Result<(Staged<C::Output>, Duration), SubmitError> {
        if C::BOUNDED
            && let Some(etcd) = self.shared.etcd.get()
        {
            etcd.check_room_for_users().map_err(Arc::new)?;
        }
        let permit = self.batcher.reserve().await.map_err(|_| SubmitError::Stopped)?;
        let mut head = self.shared.head.lock().await;
        while !self.shared.unsynced.has_room() {
            // A commit that fails needs the head.
            drop(head);
            self.shared.unsynced.room().await;
            head = self.shared.head.lock().await;
        }
        let Head { view, generation, rng, is_open: true } = &mut *head else { return Err(SubmitError::NotLeader) };
        let (mut item, began) = (Item::empty(*generation), Instant::now());
        let answer = execute(view, command, view.clock().now(), rng).map(|executed| {
            if let Some((after, entry, touched)) = executed.change {
                *view = Arc::new(after);
                item.counted = self.shared.unsynced.count(touched.weight());
                item.change = Some((view.clone(), entry, touched));
            }
            Committed { output: executed.output, index: view.index() }
        });
        // Still under the lock, so that entries reach the log in the order in which they were applied.
        Ok((Staged { answer, generation: *generation, ticket: permit.submit(item) }, began.elapsed()))
    }

    pub fn watch(&self, topics: impl IntoIterator<Item = Topic>) -> TopicWatch {
        let mut watch = TopicWatch::new(self.shared.watchers.clone());
        watch.set(topics);
        watch
    }

    /// The published entries above `index`, as far as they are still kept.
    pub fn entries_after(&self, index: Index) -> RecentEntries {
        self.entries_of(index, usize::MAX, &|_| true)
    }

    /// The same among the next `most` entries, with only the changes of the environments that are wanted. `None` stands
    /// for the cluster's own rows.
    pub fn entries_of(&self, index: Index, most: usize, wants: &dyn Fn(Option<&Namespace>) -> bool) -> RecentEntries {
        self.shared.backlog.lock().after(index, most, wants)
    }
}
