//! The snapshot that a streamed answer is built from.
//!
//! Invariant: all answers together keep alive only what the latest writes have superseded, however slowly they are
//! read.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tarpan_state::Snapshot;
use tarpan_store::Store;
use tokio_util::task::AbortOnDropHandle;

const MAX_SUPERSEDED_BYTES: u64 = 256 << 20;
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// A snapshot, until too much has been written since. From then on, the newest state.
pub(crate) struct PinnedSnapshot {
    store: Store,
    state: Arc<Mutex<Option<Arc<Snapshot>>>>,
    /// A task of its own, since a body whose reader has stalled is not polled.
    _release: AbortOnDropHandle<()>,
}

impl PinnedSnapshot {
    pub fn new(store: Store, state: Snapshot) -> Self {
        let since = state.superseded_bytes();
        let state = Arc::new(Mutex::new(Some(Arc::new(state))));
        let (newest, held) = (store.clone(), state.clone());
        let release = tokio::spawn(async move {
            while (since..since + MAX_SUPERSEDED_BYTES).contains(&newest.snapshot().superseded_bytes()) {
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
            // Freed outside the lock.
            let _old = held.lock().take();
        });
        Self { store, state, _release: AbortOnDropHandle::new(release) }
    }

    pub fn state(&self) -> Arc<Snapshot> {
        self.state.lock().clone().unwrap_or_else(|| self.store.snapshot())
    }
}

#[cfg(test)]
mod tests {
    use tarpan_model::keyring::Sealed;
    use tarpan_state::command::{PutEnvironment, PutVariable, VariableTarget};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_old_snapshot_is_released_after_many_writes_even_if_its_reader_stalls() {
        let (store, writer) = Store::in_memory();
        tokio::spawn(writer.run(Default::default()));
        store.submit(PutEnvironment::named("shop")).await.unwrap();
        let pinned = PinnedSnapshot::new(store.clone(), Snapshot::clone(&store.snapshot()));
        let old = Arc::downgrade(&pinned.state());
        for (writes, is_kept) in [(100, true), (4500, false)] {
            for number in 0..writes {
                let target = VariableTarget { namespace: "shop".into(), path: "a".into(), ..Default::default() };
                let items = Sealed { data: vec![0; 60_000 + number % 2].into(), ..Sealed::default() };
                store.submit(PutVariable { target, items }).await.unwrap();
            }
            tokio::time::sleep(2 * CHECK_INTERVAL).await;
            assert_eq!(old.strong_count() > 0, is_kept);
            assert_eq!(pinned.state().index() < store.snapshot().index(), is_kept);
        }
    }
}
