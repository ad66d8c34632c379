//! The add-ons of each environment that has a bundle, in figures.

use prometheus_client::registry::Registry;
use tarpan_addons::Addons;
use tarpan_state::Snapshot;
use tarpan_wire::addon::{ModuleState, State};

use super::series::{Gauges, StatusCounts};

const MODULE_STATES: [ModuleState; 6] = [
    ModuleState::Waiting,
    ModuleState::Disabled,
    ModuleState::Running,
    ModuleState::Ready,
    ModuleState::Failing,
    ModuleState::Deleting,
];

pub(super) fn register(registry: &mut Registry, addons: &Addons, state: &Snapshot) {
    let failing = Gauges::new(registry, "addon_failing", "1 while a module or a global hook fails", ["environment"]);
    let modules = Gauges::new(registry, "addon_modules", "The modules of the bundle", ["environment", "status"]);
    let queues = Gauges::new(registry, "addon_queue_length", "Tasks in a queue", ["environment", "queue"]);
    for name in state.environments().map(|environment| &environment.name) {
        let status = addons.status(state, name);
        if status.state == State::None {
            continue;
        }
        // The state as a whole is `converging` during each retry, which would reset an alert.
        let fails = !status.error.is_empty() || status.modules.iter().any(|it| it.state == ModuleState::Failing);
        failing.add([name.as_str()], fails.into());
        let mut counts = StatusCounts::of(&MODULE_STATES.map(ModuleState::as_str));
        for module in &status.modules {
            counts.count(module.state.as_str());
        }
        counts.put(&modules, name.as_str());
        for queue in addons.queues(name) {
            queues.add([name.as_str(), queue.name.as_str()], queue.length as u64);
        }
    }
}
