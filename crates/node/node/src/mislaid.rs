//! The allocations that have left traces on this node, a directory or a ruined journal, and no state that can be read.
//!
//! Invariant: their tasks may run, or may have run. Nothing of them is touched until a server has said which it wants,
//! and no new allocation starts until the others are stopped.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tarpan_crash::{Work, instrument};
use tarpan_drivers::TaskId;
use tarpan_model::id::AllocId;
use tokio::sync::watch;

use crate::agent::Node;
use crate::alloc::Journal;
use crate::files::{AllocDir, slowly};
use crate::machine::{self, Readiness};

/// For a directory that neither the node nor the servers know. It may hold the only copy of someone's data.
const UNKNOWN_KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(crate) struct Mislaid {
    at_start: OnceLock<Vec<AllocId>>,
    /// Those about which no server has spoken yet.
    undecided: Mutex<BTreeSet<AllocId>>,
    is_unsettled: watch::Sender<bool>,
}

impl Mislaid {
    /// Called once, before anything runs.
    pub fn found(&self, ids: BTreeSet<AllocId>) {
        ids.iter().for_each(|id| tracing::warn!(alloc = %id, "the state of an allocation is lost; asking the servers"));
        self.is_unsettled.send_replace(!ids.is_empty());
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

    /// Cancel-safe.
    pub async fn settled(&self) {
        // The sender is ours, so this cannot fail.
        let _ = self.is_unsettled.subscribe().wait_for(|is_unsettled| !is_unsettled).await;
    }
}

/// Stops and removes those that the servers do not know. The others have been salvaged as they arrived.
pub(crate) async fn clear_up(node: Arc<Node>) {
    let (mislaid, fitness) = (&node.roster.mislaid, &node.machine.fitness);
    if !node.roster.quarantine.is_empty() {
        node.uplink.until_up().await;
        node.roster.quarantine.clear_up(node.config());
    }
    let Some(ids) = mislaid.at_start.get().filter(|ids| !ids.is_empty()) else { return };
    node.uplink.until_up().await;
    mislaid.undecided.lock().clear();
    for kind in node.config().drivers.iter().copied() {
        let mut conditions = fitness.conditions.subscribe();
        let _ = conditions.wait_for(|now| *now.driver(kind) != Readiness::Unknown).await;
        // Cancel-safe: a driver that is down is swept when it returns.
        tokio::select! {
            biased;
            _ = conditions.wait_for(|now| now.driver(kind).is_down()) => {}
            swept = machine::sweep(&node, kind) => if !swept.unwrap_or(false) {
                fitness.suspect_driver(kind);
            },
        }
    }
    mislaid.is_unsettled.send_replace(false);

    let unknown = ids.iter().copied().filter(|id| node.roster.get(*id).is_none());
    let (ours, others): (Vec<_>, Vec<_>) = unknown.partition(|id| Journal::exists(&node.machine, *id));
    remove(&node, ours).await;
    if !others.is_empty() {
        for id in &others {
            // It is gone already, or is as closed as this agent can make it.
            let _ = AllocDir::new(&node.config().alloc_dir, *id).admit_only(BTreeSet::new());
            let path = node.config().alloc_dir.join(id.to_string());
            tracing::warn!(path = %path.display(), "a directory belongs to no known allocation, and is removed in a day");
        }
        tokio::time::sleep(UNKNOWN_KEPT_FOR).await;
        remove(&node, others).await;
    }
}

async fn remove(node: &Node, ids: Vec<AllocId>) {
    for id in ids.into_iter().filter(|id| node.roster.get(*id).is_none()) {
        let (dir, journal) = (AllocDir::new(&node.config().alloc_dir, id), Journal::of(&node.machine, id, false));
        let network = node.drivers.networks().destroy(&id.to_string()).await.map_err(std::io::Error::other);
        let removed = instrument(Work::Allocation(id), async || {
            dir.remove().await?;
            slowly(move || journal.remove()).await
        });
        if let Err(error) = removed.await.and(network) {
            tracing::warn!(alloc = %id, %error, "cannot remove all of an allocation that the servers do not know");
        }
    }
}
