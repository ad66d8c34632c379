//! Says when no server is there to give restarts their turns.
//!
//! A server that restarts or fails over is waited for as long as it would wait for a silent node.

use std::time::Duration;

use tarpan_model::cluster::Format;

use super::{LinkState, Uplink};

/// Until a server has named its heartbeat and grace. The sum of their defaults.
pub(super) const USUAL_PATIENCE: Duration = Duration::from_secs(15);

impl Uplink {
    pub fn lacks_coordinator(&self) -> bool {
        let down_since = match *self.state.borrow() {
            LinkState::Down { since } => Some(since),
            LinkState::Up(_) => None,
        };
        down_since.is_some_and(|since| since.elapsed() >= *self.patience.lock())
            || self.server_format().is_some_and(|format| format < Format::TWO)
    }

    /// Cancel-safe.
    pub async fn until_no_coordinator(&self) {
        let mut changes = self.state.subscribe();
        while !self.lacks_coordinator() {
            let patience = *self.patience.lock();
            // Cancel-safe: both arms only wait.
            tokio::select! {
                _ = changes.changed() => {}
                () = self.down_for(patience) => {}
            }
        }
    }
}
