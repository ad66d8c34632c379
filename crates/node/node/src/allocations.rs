//! The allocations that this node has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_driver_api::TaskId;
use tarpan_model::id::AllocId;
use tokio::sync::Notify;

use crate::NodeConfig;
use crate::alloc::{AllocCell, Quarantine};
use crate::lost::LostAllocations;

pub(crate) struct Allocations {
    cells: Mutex<BTreeMap<AllocId, Arc<AllocCell>>>,
    /// Notified when an allocation has finished and the servers have stored that.
    pub finished: Notify,
    pub lost: LostAllocations,
    pub quarantine: Quarantine,
    removed: Notify,
    arrived: Notify,
}

impl Allocations {
    pub fn new(config: &NodeConfig) -> Self {
        Self {
            cells: Mutex::default(),
            finished: Notify::new(),
            lost: LostAllocations::default(),
            quarantine: Quarantine::new(config),
            removed: Notify::new(),
            arrived: Notify::new(),
        }
    }

    pub fn get(&self, id: AllocId) -> Option<Arc<AllocCell>> {
        self.cells.lock().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<AllocCell>> {
        self.cells.lock().values().cloned().collect()
    }

    /// Removes from `runs` those that an allocation claims, or may claim soon.
    pub fn drop_claimed(&self, runs: &mut Vec<TaskId>) {
        // Checked first, since an allocation gets its cell before it leaves the set of lost ones.
        runs.retain(|run| !self.lost.claims(run));
        let mut current = BTreeSet::new();
        for (state, is_saved) in self.all().iter().map(|cell| cell.state_and_whether_saved()) {
            // Until the end of a run is in the journal, only its driver knows it.
            if !is_saved || state.progress.tasks.iter().any(|task| task.is_state_lost) {
                let alloc = state.assignment.id.to_string();
                runs.retain(|run| !run.is_of(&alloc));
            }
            let alive = (0..state.progress.tasks.len()).filter(|number| !state.task(*number).is_dead());
            current.extend(alive.map(|number| state.run_id(number)));
        }
        runs.retain(|run| !current.contains(run));
    }

    pub fn insert(&self, cell: Arc<AllocCell>) {
        self.cells.lock().insert(cell.id, cell);
        self.arrived.notify_waiters();
    }

    pub fn remove(&self, id: AllocId) {
        self.cells.lock().remove(&id);
        self.removed.notify_waiters();
    }

    /// Marks a finished allocation for removal, and waits until its directory is gone.
    pub async fn collect(&self, cell: &AllocCell) {
        cell.update(|state| state.discard = true);
        self.until(|cells| !cells.contains_key(&cell.id)).await;
    }

    /// Waits until some allocation has not finished. Cancel-safe.
    pub async fn until_busy(&self) {
        loop {
            let arrived = self.arrived.notified();
            if self.all().iter().any(|cell| !cell.state().is_released()) {
                return;
            }
            arrived.await;
        }
    }

    /// Stops all allocations without shutdown delays, and waits until all are removed.
    pub async fn abandon_all(&self) {
        for cell in self.all() {
            cell.update(|state| (state.progress.forgotten, state.progress.abandoned) = (true, true));
        }
        self.until(BTreeMap::is_empty).await;
    }

    async fn until(&self, done: impl Fn(&BTreeMap<AllocId, Arc<AllocCell>>) -> bool) {
        loop {
            let removed = self.removed.notified();
            if done(&self.cells.lock()) {
                return;
            }
            removed.await;
        }
    }
}
