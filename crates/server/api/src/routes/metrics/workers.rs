//! The metrics of the leader's workers, from the reports that they keep anyway.

use prometheus_client::registry::Registry;
use tarpan_control::Control;
use tarpan_kit::WorkerState;
use tarpan_state::Snapshot;

use super::series::{Counters, Gauges};

pub(super) fn register(registry: &mut Registry, control: &Control, state: &Snapshot) {
    let labels = ["environment", "worker"];
    let restarts = Counters::new(registry, "worker_restarts", "Restarts after a failure, in this term", labels);
    let waiting = Gauges::new(registry, "worker_failing", "1 while it waits to be restarted", labels);
    let add = |labels: [&str; 2], restarted: u64, state: WorkerState| {
        restarts.add(labels, restarted);
        waiting.add(labels, (state == WorkerState::Waiting).into());
    };
    for report in control.own_workers() {
        add(["", report.key], report.restarts, report.state);
    }
    for name in state.environments().map(|environment| &environment.name) {
        for report in control.workers(name) {
            add([name.as_str(), report.key.as_str()], report.restarts, report.state);
        }
    }
}
