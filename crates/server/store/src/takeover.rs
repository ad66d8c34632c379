//! What a follower records for its takeover as the leader.

use tarpan_model::{
    Index,
    clock::ClockEstimate,
    time::{Nanos, Timestamp},
};
use tarpan_state::Snapshot;

use crate::Store;

#[derive(Default)]
pub(crate) struct Takeover {
    /// The end of the log at the last read of all of it, and the uptime at which that read began.
    last_read: Option<(Index, Nanos)>,
    clock_estimate: Option<ClockEstimate>,
    /// The term of a leader that this server is to depose.
    takeover_term: Option<i64>,
}

impl Takeover {
    /// An entry that one read lacked and the next has was written in between, which bounds the leader's clock.
    pub(crate) fn note_read(&mut self, view: &Snapshot, began: Nanos, ended: Nanos) {
        let Some((index, last_began)) = self.last_read.replace((view.index(), began)) else { return };
        let time = view.last_entry_time();
        if view.index() > index {
            // A state that was loaded whole has no time, and may have come with another clock.
            let seen = (time != Timestamp::default()).then(|| ClockEstimate::of(time, last_began, ended));
            self.clock_estimate = seen.map(|seen| self.clock_estimate.map_or(seen, |known| known.narrowed(seen)));
        }
    }

    pub(crate) fn takes_over_from(&mut self, term: i64) -> bool {
        self.takeover_term.take() == Some(term)
    }
}

impl Store {
    /// This server's estimate of the last leader's clock. It is cleared, since the clock is this server's from now on.
    pub fn take_clock_estimate(&self) -> Option<ClockEstimate> {
        std::mem::take(&mut *self.shared.takeover.lock()).clock_estimate
    }

    /// Makes this server try to replace the leader of `term`, if that still leads.
    pub fn request_takeover(&self, term: i64) {
        self.shared.takeover.lock().takeover_term = Some(term);
    }
}
