//! When the teardown of an environment can take its next step.

use tarpan_model::{id::Namespace, time::Timestamp};
use tarpan_state::{
    Snapshot, Table, Topic,
    command::{AdvanceTeardown, Teardown},
};

use super::{Action, Decider, Decision};

/// Advances the teardown of one environment, from the end of its TTL or the request to destroy it until it is dead.
#[derive(Debug)]
pub struct TeardownDecider {
    namespace: Namespace,
}

impl TeardownDecider {
    pub fn new(namespace: Namespace) -> Self {
        Self { namespace }
    }
}

impl Decider for TeardownDecider {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let mut decision = Decision::watching(Topic::Within(Table::Environments, self.namespace.clone()));
        if view.is_behind() {
            return Decision::watching(Topic::Table(Table::Settings));
        }
        match view.environment(&self.namespace).map(|environment| view.teardown(environment, now)) {
            None => {}
            Some(Teardown::NotDue { until }) => decision.wake_at = until,
            Some(Teardown::Waiting { until, .. }) => {
                decision.wake_at = until;
                decision
                    .watch
                    .extend([Topic::Within(Table::Allocs, self.namespace.clone()), Topic::Table(Table::Nodes)]);
            }
            Some(Teardown::Next(_)) => decision.actions.push(Action::submit(AdvanceTeardown(self.namespace.clone()))),
        }
        decision
    }
}
