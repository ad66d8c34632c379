//! Bounds the bytes that wait for a sync, and so the size of a batch and of its record in the log.

use std::sync::Arc;

use tokio::sync::watch;

/// Once this much waits, further commands wait to be applied.
const MOST_BYTES: u64 = 64 << 20;
/// Smaller entries are not counted, since their number in a batch bounds them as well.
const LEAST_COUNTED: u64 = 64 << 10;

#[derive(Default)]
pub(crate) struct Unsynced(Arc<watch::Sender<u64>>);

/// Counts until it is dropped.
pub(crate) struct Counted(Arc<watch::Sender<u64>>, u64);

impl Unsynced {
    pub(crate) fn has_room(&self) -> bool {
        *self.0.borrow() < MOST_BYTES
    }

    /// Cancel-safe.
    pub(crate) async fn room(&self) {
        // The sender is in `self`, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|bytes| *bytes < MOST_BYTES).await;
    }

    pub(crate) fn count(&self, bytes: u64) -> Option<Counted> {
        (bytes >= LEAST_COUNTED).then(|| {
            self.0.send_modify(|total| *total += bytes);
            Counted(self.0.clone(), bytes)
        })
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.send_modify(|total| *total -= self.1);
    }
}
