//! What the commit pipeline has measured since the process began. It is written once per batch, never per command.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::Store;

pub(crate) struct Metrics {
    seconds: Histogram,
    entries: Histogram,
    failures: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            seconds: Histogram::new(exponential_buckets(0.000_125, 2.0, 16)),
            entries: Histogram::new(exponential_buckets(1.0, 2.0, 11)),
            failures: Counter::default(),
        }
    }
}

impl Metrics {
    pub(crate) fn committed(&self, entries: usize, took: Duration) {
        self.seconds.observe(took.as_secs_f64());
        self.entries.observe(entries as f64);
    }

    pub(crate) fn failed(&self) {
        self.failures.inc();
    }
}

impl Store {
    pub fn register_metrics(&self, registry: &mut Registry) {
        let Metrics { seconds, entries, failures } = &self.shared.metrics;
        registry.register("commit_seconds", "How long a batch took to become durable", seconds.clone());
        registry.register("commit_batch_size", "The writes that shared one commit", entries.clone());
        registry.register("commit_failures", "Batches that could not be stored", failures.clone());
    }
}
