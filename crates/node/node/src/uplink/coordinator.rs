//! Detects when no server is available to give restarts their turns.
//!
//! A server that restarts or fails over is waited for as long as it would wait for a silent node.

use std::time::Duration;

use tarpan_model::cluster::Format;
use tokio::time::sleep;

use super::{LinkState, Uplink};

/// Used until a server has sent its heartbeat interval and grace. It is the sum of their defaults.
pub(super) const DEFAULT_SERVER_TIMEOUT: Duration = Duration::from_secs(15);

impl Uplink {
    /// Returns when a restart is to go ahead without a turn. Cancel-safe.
    pub async fn until_uncoordinated(&self, splay: impl Fn() -> Duration) {
        // A new change has just waited for its share of `splay`. Restarts that have queued for a turn since must be
        // spread out again.
        while !self.lacks_coordinator() {
            self.until_no_coordinator().await;
            sleep(splay().mul_f64(fastrand::f64())).await;
        }
    }

    fn lacks_coordinator(&self) -> bool {
        let down_since = match *self.state.borrow() {
            LinkState::Down { since } => Some(since),
            LinkState::Up(_) => None,
        };
        down_since.is_some_and(|since| since.elapsed() >= *self.server_timeout.lock())
            || self.server_format().is_some_and(|format| format < Format::TWO)
    }

    async fn until_no_coordinator(&self) {
        let mut changes = self.state.subscribe();
        while !self.lacks_coordinator() {
            let server_timeout = *self.server_timeout.lock();
            // Cancel-safe: both arms only wait.
            tokio::select! {
                _ = changes.changed() => {}
                () = self.down_for(server_timeout) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;

    const SPLAY: Duration = Duration::from_secs(60);

    /// How long each of 100 restarts that begin to wait now does so, shortest first.
    async fn waits(uplink: &Uplink) -> Vec<Duration> {
        fastrand::seed(1);
        let began = Instant::now();
        let wait = |_| async move {
            uplink.until_uncoordinated(|| SPLAY).await;
            began.elapsed()
        };
        let mut waits = join_all((0..100).map(wait)).await;
        waits.sort();
        waits
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_server_waiting_restarts_are_spread_over_their_splay() {
        let dir = tempfile::tempdir().unwrap();
        let (uplink, _committer) = Uplink::new(dir.path());
        let waits_for_timeout = waits(&uplink).await;
        for quarter in 0..4 {
            let from = DEFAULT_SERVER_TIMEOUT + SPLAY / 4 * quarter;
            let within = waits_for_timeout.iter().filter(|wait| (from..from + SPLAY / 4).contains(*wait)).count();
            assert!((15..=35).contains(&within), "{within} in quarter {quarter}");
        }
        assert!(waits_for_timeout[0] >= DEFAULT_SERVER_TIMEOUT);
        assert!(waits_for_timeout[99] <= DEFAULT_SERVER_TIMEOUT + SPLAY);

        // A later change has been spread by its template already.
        assert_eq!(waits(&uplink).await[99], Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_was_heard_during_the_splay_is_waited_for_again() {
        let dir = tempfile::tempdir().unwrap();
        let (uplink, _committer) = Uplink::new(dir.path());
        let heard_at = DEFAULT_SERVER_TIMEOUT + SPLAY / 2;
        let (waits, ()) = tokio::join!(waits(&uplink), async {
            sleep(heard_at).await;
            uplink.state.send_replace(LinkState::Down { since: Instant::now() });
        });
        assert!(waits[0] < heard_at && waits[99] > heard_at);
        assert!(!waits.iter().any(|wait| *wait > heard_at && *wait < heard_at + DEFAULT_SERVER_TIMEOUT));
    }
}
