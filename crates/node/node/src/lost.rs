//! The allocations whose state is lost: they have a directory or a corrupt journal on this node, but no readable state.
//!
//! Invariant: their tasks may be running, or may have run. They are left untouched until a server has sent the node's
//! allocations, and no new allocation starts until the unwanted ones are stopped.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use tarpan_crash::{Work, instrument};
use tarpan_driver_api::{Drivers, TaskId};
use tarpan_files::run_blocking;
use tarpan_model::id::AllocId;
use tokio::sync::watch;

use crate::alloc::Journal;
use crate::allocations::Allocations;
use crate::files::AllocDir;
use crate::machine::{self, Machine, Readiness};

/// How long a directory is kept that neither the node nor the servers know. It may hold the only copy of someone's
/// data.
const UNKNOWN_KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(crate) struct LostAllocations {
    at_start: OnceLock<Vec<AllocId>>,
    /// All of them, until a server has sent the node's allocations.
    undecided: Mutex<BTreeSet<AllocId>>,
    is_unresolved: watch::Sender<bool>,
}

impl LostAllocations {
    /// Called once, before anything runs.
    pub fn found(&self, ids: BTreeSet<AllocId>) {
        ids.iter().for_each(|id| tracing::warn!(alloc = %id, "the state of an allocation is lost; asking the servers"));
        self.is_unresolved.send_replace(!ids.is_empty());
        self.at_start.get_or_init(|| ids.iter().copied().collect());
        *self.undecided.lock() = ids;
    }

    pub fn at_start(&self) -> Vec<String> {
        self.at_start.get().into_iter().flatten().map(ToString::to_string).collect()
    }

    pub fn contains(&self, id: AllocId) -> bool {
        self.undecided.lock().contains(&id)
    }

    pub fn claims(&self, run: &TaskId) -> bool {
        self.undecided.lock().iter().any(|id| run.is_of(&id.to_string()))
    }

    /// Waits until the unwanted ones are stopped. Cancel-safe.
    pub async fn until_resolved(&self) {
        // The sender is ours, so this cannot fail.
        let _ = self.is_unresolved.subscribe().wait_for(|is_unresolved| !is_unresolved).await;
    }
}

/// Stops and removes those that the servers do not know. The others have been recovered as they arrived. `synced`
/// returns once a server has sent all the node's allocations.
pub(crate) async fn clean_up(
    machine: &Machine,
    drivers: &dyn Drivers,
    allocations: &Allocations,
    synced: impl Future<Output = ()>,
) {
    let (lost, conditions) = (&allocations.lost, &machine.conditions);
    let ids = lost.at_start.get().filter(|ids| !ids.is_empty());
    if ids.is_none() && allocations.quarantine.is_empty() {
        return;
    }
    synced.await;
    allocations.quarantine.clean_up(&machine.config);
    let Some(ids) = ids else { return };
    lost.undecided.lock().clear();
    for kind in machine.config.drivers.iter().copied() {
        let mut updates = conditions.subscribe();
        let _ = updates.wait_for(|now| *now.driver(kind) != Readiness::Unknown).await;
        // Cancel-safe: a driver that is down is swept when it returns.
        tokio::select! {
            biased;
            _ = updates.wait_for(|now| now.driver(kind).is_down()) => {}
            swept = machine::sweep(machine, drivers, allocations, kind) => if !swept.unwrap_or(false) {
                conditions.recheck_driver(kind);
            },
        }
    }
    lost.is_unresolved.send_replace(false);

    let unknown = ids.iter().copied().filter(|id| allocations.get(*id).is_none());
    let (ours, others): (Vec<_>, Vec<_>) = unknown.partition(|id| Journal::exists(machine, *id));
    remove(machine, drivers, allocations, ours).await;
    if !others.is_empty() {
        for id in &others {
            // On an error it is gone already, or this agent cannot restrict it further.
            let _ = AllocDir::new(&machine.config.alloc_dir, *id).admit_only(BTreeSet::new());
            let path = machine.config.alloc_dir.join(id.to_string());
            tracing::warn!(
                path = %path.display(),
                "a directory belongs to no known allocation, and is removed in a day"
            );
        }
        tokio::time::sleep(UNKNOWN_KEPT_FOR).await;
        remove(machine, drivers, allocations, others).await;
    }
}

async fn remove(machine: &Machine, drivers: &dyn Drivers, allocations: &Allocations, ids: Vec<AllocId>) {
    for id in ids.into_iter().filter(|id| allocations.get(*id).is_none()) {
        let (dir, journal) = (AllocDir::new(&machine.config.alloc_dir, id), Journal::of(machine, id, false));
        let network = drivers.networks().destroy(&id.to_string()).await.map_err(std::io::Error::other);
        let removed = instrument(Work::Allocation(id), async || {
            dir.remove().await?;
            run_blocking(move || journal.remove()).await?
        });
        if let Err(error) = removed.await.and(network) {
            tracing::warn!(alloc = %id, %error, "cannot remove all of an allocation that the servers do not know");
        }
    }
}
