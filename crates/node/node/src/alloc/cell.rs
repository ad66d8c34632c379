//! The single owner of an allocation's state.
//!
//! Invariant: each change is applied, its derived state recomputed, and the result saved and broadcast under one lock,
//! so every listener and the journal see consistent states, in order.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_kit::{Broadcaster, Listener};
use tarpan_model::id::AllocId;
use tokio::sync::watch;

use super::{AllocState, Journal, clock, health, lifecycle};
use crate::files::{AllocDir, Disk};
use crate::machine::Machine;
use crate::services::{self, LatestResults};

pub(crate) struct AllocCell {
    pub id: AllocId,
    pub dir: AllocDir,
    pub disk: Disk,
    pub is_from_earlier_boot: bool,
    /// The serial of the newest state that the servers have stored.
    pub stored: watch::Sender<u64>,
    pub latest_checks: LatestResults,
    machine: Arc<Machine>,
    inner: Mutex<CellInner>,
    changes: Broadcaster<Arc<AllocState>>,
}

struct CellInner {
    state: Arc<AllocState>,
    /// `None` once the allocation is destroyed.
    journal: Option<Journal>,
    /// The journal lacks the latest state.
    unsaved: bool,
}

impl AllocCell {
    /// Writes nothing until the first change.
    pub fn new(machine: Arc<Machine>, mut state: AllocState, journal: Journal) -> Self {
        clock::adjust_to_clock(&mut state, &crate::clock::reading());
        derive_state(&machine, &mut state);
        let (id, state) = (state.assignment.id, Arc::new(state));
        Self {
            id,
            dir: AllocDir::new(&machine.config.alloc_dir, id),
            disk: machine.disk.of(state.assignment.job.namespace.clone()),
            is_from_earlier_boot: !state.confirmed,
            stored: watch::Sender::new(0),
            latest_checks: LatestResults::default(),
            changes: Broadcaster::with_value(state.clone()),
            inner: Mutex::new(CellInner { state, unsaved: !journal.is_whole(), journal: Some(journal) }),
            machine,
        }
    }

    pub fn state(&self) -> Arc<AllocState> {
        self.inner.lock().state.clone()
    }

    pub fn state_and_whether_saved(&self) -> (Arc<AllocState>, bool) {
        let inner = self.inner.lock();
        (inner.state.clone(), !inner.unsaved)
    }

    /// A full disk does not block the change, which is saved once the disk is writable again.
    pub fn update<T>(&self, change: impl FnOnce(&mut AllocState) -> T) -> T {
        let mut inner = self.inner.lock();
        let mut state = AllocState::clone(&inner.state);
        clock::adjust_to_clock(&mut state, &crate::clock::reading());
        let result = change(&mut state);
        state.serial += 1;
        derive_state(&self.machine, &mut state);
        let old = &inner.state;
        let differs = old.progress != state.progress
            || old.confirmed != state.confirmed
            || !Arc::ptr_eq(&old.assignment, &state.assignment);
        inner.unsaved |= differs;
        inner.state = Arc::new(state);
        if let Err(error) = self.write(&mut inner)
            && !self.machine.conditions.is_disk_down()
        {
            tracing::warn!(alloc = %self.id, %error, "cannot save the state of an allocation");
            self.machine.conditions.recheck_disk();
        }
        // This fails only once the allocation is destroyed, and then there are no listeners.
        let _ = self.changes.send(inner.state.clone());
        result
    }

    /// Writes the current state to the journal if it is not there yet, without a sync.
    pub fn save(&self) -> io::Result<()> {
        self.write(&mut self.inner.lock())
    }

    /// Saves a state that was changed before it was given to [`Self::new`].
    pub fn force_save(&self) -> io::Result<()> {
        self.inner.lock().unsaved = true;
        self.save()
    }

    /// Saves the current state and syncs it, so that it survives a power cut.
    pub async fn sync(self: &Arc<Self>) -> io::Result<()> {
        let (cell, syncs) = (self.clone(), self.machine.syncs.of(self.state().assignment.job.namespace.clone()));
        let syncing = syncs.run(move || {
            cell.save()?;
            // The syncs run outside the lock.
            let with_journal =
                |step: fn(&mut Journal) -> io::Result<File>| cell.inner.lock().journal.as_mut().map(step);
            let synced = with_journal(Journal::open).map_or(Ok(()), |file| file?.sync_data());
            synced.and_then(|()| with_journal(Journal::publish).map_or(Ok(()), |dir| dir?.sync_all())).inspect_err(
                |_| {
                    let mut inner = cell.inner.lock();
                    inner.unsaved = true;
                    inner.journal.iter_mut().for_each(Journal::force_rewrite);
                },
            )
        });
        syncing.await.inspect_err(|_| self.machine.conditions.recheck_disk())
    }

    fn write(&self, inner: &mut CellInner) -> io::Result<()> {
        if let Some(journal) = inner.journal.as_mut().filter(|_| inner.unsaved) {
            journal.append(&inner.state, &self.machine.boot)?;
            inner.unsaved = false;
        }
        Ok(())
    }

    /// Records that the allocation needs no more reports to the servers.
    pub fn finish(&self) {
        self.stored.send_replace(u64::MAX);
    }

    pub fn is_finished(&self) -> bool {
        *self.stored.borrow() == u64::MAX
    }

    pub fn listen(&self) -> Listener<Arc<AllocState>> {
        self.changes.listen()
    }

    /// Waits for the first state, the current one included, for which `wanted` returns `Some`. Cancel-safe. Never
    /// returns if the allocation is destroyed first.
    pub async fn wait_for<T>(&self, mut wanted: impl FnMut(&AllocState) -> Option<T>) -> T {
        let listener = self.listen();
        while let Some(state) = listener.recv().await {
            if let Some(found) = wanted(&state) {
                return found;
            }
        }
        std::future::pending().await
    }

    pub async fn until(&self, mut wanted: impl FnMut(&AllocState) -> bool) {
        self.wait_for(|state| wanted(state).then_some(())).await;
    }

    /// Removes the saved state and ends all listeners.
    pub fn destroy(&self) -> io::Result<()> {
        self.changes.close();
        self.inner.lock().journal.take().map_or(Ok(()), Journal::remove)
    }
}

/// Recomputes the shutdown cause, the restarts, the services and the health after a change.
fn derive_state(machine: &Machine, state: &mut AllocState) {
    if !state.is_shutting_down() {
        state.progress.shutdown_cause = lifecycle::shutdown_cause(state);
    }
    crate::restarts::reconcile(state);
    let listed = crate::restarts::listed_during_restart(state);
    services::reconcile(machine, state);
    crate::restarts::note_withdrawn(state, listed);
    health::reconcile(state, crate::clock::now());
}
