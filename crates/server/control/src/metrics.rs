//! What the planner has measured since the process began, over all of this server's terms.

use prometheus_client::{
    metrics::{
        counter::Counter,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::Control;

pub(crate) struct Metrics {
    pub(crate) plan_seconds: Histogram,
    pub(crate) placements: Counter,
    pub(crate) stale_plans: Counter,
    pub(crate) failed_evals: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            plan_seconds: Histogram::new(exponential_buckets(0.000_016, 4.0, 10)),
            placements: Counter::default(),
            stale_plans: Counter::default(),
            failed_evals: Counter::default(),
        }
    }
}

impl Control {
    pub fn register_metrics(&self, registry: &mut Registry) {
        let Metrics { plan_seconds, placements, stale_plans, failed_evals } = &*self.0.metrics;
        let registry = registry.sub_registry_with_prefix("scheduler");
        registry.register("plan_seconds", "How long one plan took to make", plan_seconds.clone());
        registry.register("placements", "Allocations in the plans that were accepted", placements.clone());
        registry.register("stale_plans", "Plans made again because the state changed under them", stale_plans.clone());
        registry.register("failed_evaluations", "Evaluations that the scheduler gave up on", failed_evals.clone());
    }
}
