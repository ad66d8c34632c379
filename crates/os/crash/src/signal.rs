//! Records what the process was doing when it brings a fatal signal on itself.

use tarpan_sys::FatalSignal;

use crate::{Cause, Suspect, recorder, spans, watchdog};

pub(crate) fn listen() {
    tarpan_sys::on_fatal_signal(record);
}

/// Runs in the signal handler, so it neither locks nor allocates.
fn record(signal: FatalSignal) {
    let (work, cause) = match signal {
        FatalSignal::Fault => (spans::own_work(), Cause::Fault),
        // Whoever is refused memory need not be the one who took it all.
        FatalSignal::Raised => (watchdog::busiest().or_else(spans::own_work), Cause::Abort),
    };
    recorder::record_death(work.map(|work| Suspect { work, cause }));
}
