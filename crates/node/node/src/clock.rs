//! The wall clock and the uptime, as the node reads them. In the simulation they follow the runtime's paused clock.

use tarpan_model::clock::Reading;
use tarpan_model::time::Timestamp;

pub(crate) fn now() -> Timestamp {
    Timestamp::now()
}

pub(crate) fn reading() -> Reading {
    Reading::now()
}
