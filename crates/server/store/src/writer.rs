//! Makes batches durable and publishes them.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use tarpan_files::run_blocking;
use tarpan_kit::{BatchError, CancellationToken, Committer};
use tarpan_state::{Entry, Snapshot, Touched};

use crate::{Log, StoreError, store::StoreState, unsynced::Counted};

/// Rises each time that the head is thrown away. What was built on an older head is not committed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Generation(u64);

/// The generation whose commands are now durable.
pub(crate) type Outcome = Result<Generation, Arc<StoreError>>;

pub(crate) struct Item {
    pub(crate) generation: Generation,
    pub(crate) change: Option<(Arc<Snapshot>, Entry, Touched)>,
    /// A state that takes the place of all before it.
    pub(crate) replacement: Option<Arc<Snapshot>>,
    pub(crate) counted: Option<Counted>,
}

impl Item {
    pub(crate) fn empty(generation: Generation) -> Self {
        Self { generation, change: None, replacement: None, counted: None }
    }
}

/// The commands of one generation that wait for the same sync.
#[derive(Default)]
pub(crate) struct Batch {
    generation: Generation,
    entries: Vec<Arc<Entry>>,
    touched: Vec<Touched>,
    after: Option<Arc<Snapshot>>,
    /// The entries do not lead to `after`, which must be stored whole.
    replaces: bool,
    counted: Vec<Counted>,
}

impl tarpan_kit::Batch for Batch {
    type Item = Item;

    fn merge(&mut self, item: Item) {
        if item.generation != self.generation {
            *self = Self { generation: item.generation, ..Self::default() };
        }
        self.counted.extend(item.counted);
        if let Some((after, entry, touched)) = item.change {
            self.after = Some(after);
            self.entries.push(Arc::new(entry));
            self.touched.push(touched);
        }
        if item.replacement.is_some() {
            (self.after, self.replaces) = (item.replacement, true);
        }
    }
}

/// The one thing that writes to the log. Its owner runs it for as long as the store is used.
pub struct Writer {
    committer: Committer<Batch, Outcome>,
    publisher: Publisher,
}

struct Publisher {
    shared: Arc<StoreState>,
    log: Arc<Mutex<Box<dyn Log>>>,
    /// The head's, kept here too so that a commit need not wait for a command that is being applied.
    generation: Mutex<Generation>,
}

impl Writer {
    pub(crate) fn new(shared: Arc<StoreState>, committer: Committer<Batch, Outcome>, log: Box<dyn Log>) -> Self {
        let log = Arc::new(Mutex::new(log));
        Self { committer, publisher: Publisher { shared, log, generation: Mutex::default() } }
    }

    /// Commits until it is cancelled, or the log panics. A commit that has begun is finished first.
    pub async fn run(self, cancel: CancellationToken) -> Result<(), BatchError> {
        let publisher = &self.publisher;
        let measured = |batch: Batch| async move {
            let (generation, entries, began) = (batch.generation, batch.entries.len(), Instant::now());
            let (outcome, metrics) = (publisher.commit(batch).await, &publisher.shared.metrics);
            match &outcome {
                Ok(durable) if entries > 0 && *durable == generation => metrics.committed(entries, began.elapsed()),
                Err(_) if entries > 0 => metrics.failed(),
                Ok(_) | Err(_) => {}
            }
            outcome
        };
        self.committer.run(cancel, measured).await
    }
}

impl Publisher {
    async fn commit(&self, batch: Batch) -> Outcome {
        let Batch { generation, entries, touched, after, replaces, counted: _counted } = batch;
        let current = *self.generation.lock();
        if generation != current || after.is_none() && self.shared.cluster.is_none() {
            return Ok(current);
        }
        let (log, shared) = (self.log.clone(), self.shared.clone());
        let durable = run_blocking(move || {
            // A command that changes nothing still reveals the state, which may be stale on a deposed leader.
            let Some(after) = after else { return log.lock().confirm() };
            if replaces {
                log.lock().replace(&after)?;
                shared.publish_whole(after);
                shared.renew_term();
            } else {
                log.lock().append(&entries, &after)?;
                shared.publish(after, entries, &touched);
            }
            Ok(())
        });
        match durable.await.expect("a log that has panicked cannot be trusted with further entries") {
            Ok(()) => Ok(current),
            Err(error) => {
                if !matches!(error, StoreError::NotLeader) {
                    tracing::error!(error = &error as &dyn std::error::Error, "writes were refused");
                }
                let next = Generation(current.0 + 1);
                *self.generation.lock() = next;
                let mut head = self.shared.head.lock().await;
                (head.view, head.generation) = (self.shared.published.load_full(), next);
                Err(Arc::new(error))
            }
        }
    }
}
