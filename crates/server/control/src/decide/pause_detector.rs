//! Detects when this server did not run: it was stopped, swapped out, or its machine was suspended.
//!
//! It must be given the uptime at every [`PauseDetector::tick`]. Invariant: a pause is detected by the first read of
//! the time after it, so no decision uses a time that has not been accounted for.

use tarpan_model::time::Nanos;

use super::HeartbeatTimeouts;

#[derive(Debug)]
pub struct PauseDetector {
    tick: Nanos,
    longest_grace: Nanos,
    last_seen: Nanos,
    /// The total time that does not count as nodes' silence.
    discounted: Nanos,
    /// Paused time by which the stored deadlines have not been extended yet.
    pub unrecorded: Nanos,
}

impl PauseDetector {
    pub fn new(timeouts: HeartbeatTimeouts, uptime: Nanos) -> Self {
        // A pause that goes undetected uses up less than half of what a heartbeat may be late by.
        let tick = Nanos((timeouts.silence - timeouts.heartbeat).0 / 8).clamp(Nanos::millis(20), Nanos::seconds(1));
        let longest_grace = timeouts.failover;
        Self { tick, longest_grace, last_seen: uptime, discounted: Nanos::ZERO, unrecorded: Nanos::ZERO }
    }

    pub fn tick(&self) -> Nanos {
        self.tick
    }

    /// Stands for all the ticks of a period in which the server ran, for a simulation that leaves them out.
    pub fn skip(&mut self, length: Nanos) {
        self.last_seen = self.last_seen + length;
    }

    /// Returns the active time, in which a node's silence is measured. It stands still while the server is paused, and
    /// is then set back by as much again, up to the failover grace, since the nodes have hung up and must dial.
    pub fn observe(&mut self, uptime: Nanos) -> Nanos {
        let late = uptime - self.last_seen - self.tick;
        if late > self.tick + self.tick {
            self.unrecorded = self.unrecorded + late;
            self.discounted = self.discounted + late + late.min(self.longest_grace);
        }
        self.last_seen = self.last_seen.max(uptime);
        self.last_seen - self.discounted
    }
}
