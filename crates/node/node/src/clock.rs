//! The wall clock and the uptime, as the node reads them. In the simulation they follow the runtime's paused clock.

use tarpan_model::clock::Reading;
use tarpan_model::time::Timestamp;

pub(crate) fn now() -> Timestamp {
    #[cfg(test)]
    if let Some(reading) = crate::simulation::reading() {
        return reading.wall;
    }
    Timestamp::now()
}

pub(crate) fn reading() -> Reading {
    #[cfg(test)]
    if let Some(reading) = crate::simulation::reading() {
        return reading;
    }
    Reading::now()
}
