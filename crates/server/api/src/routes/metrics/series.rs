//! Helpers that put values that were read at scrape time into a registry.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

type IntGauge = Gauge<u64, AtomicU64>;
type Labels = Vec<(&'static str, String)>;

pub(super) fn gauge(registry: &mut Registry, name: &str, help: &str, value: u64) {
    let gauge = IntGauge::default();
    gauge.set(value);
    registry.register(name, help, gauge);
}

fn labels<const N: usize>(names: [&'static str; N], values: [&str; N]) -> Labels {
    names.into_iter().zip(values.map(String::from)).collect()
}

/// Gauges of one name, distinguished by `N` labels.
pub(super) struct Gauges<const N: usize>([&'static str; N], Family<Labels, IntGauge>);

impl<const N: usize> Gauges<N> {
    pub fn new(registry: &mut Registry, name: &str, help: &str, labels: [&'static str; N]) -> Self {
        let family = Family::<Labels, IntGauge>::default();
        registry.register(name, help, family.clone());
        Self(labels, family)
    }

    pub fn add(&self, values: [&str; N], amount: u64) {
        self.1.get_or_create(&labels(self.0, values)).inc_by(amount);
    }
}

/// The same for counters.
pub(super) struct Counters<const N: usize>([&'static str; N], Family<Labels, Counter>);

impl<const N: usize> Counters<N> {
    pub fn new(registry: &mut Registry, name: &str, help: &str, labels: [&'static str; N]) -> Self {
        let family = Family::<Labels, Counter>::default();
        registry.register(name, help, family.clone());
        Self(labels, family)
    }

    pub fn add(&self, values: [&str; N], amount: u64) {
        self.1.get_or_create(&labels(self.0, values)).inc_by(amount);
    }
}

/// A count for each value of a status. Values that never occur count 0, so that alerts have a series to read.
pub(super) struct StatusCounts(Vec<(&'static str, u64)>);

impl StatusCounts {
    pub fn of(words: &[&'static str]) -> Self {
        Self(words.iter().map(|&word| (word, 0)).collect())
    }

    pub fn count(&mut self, word: &str) {
        if let Some((_, count)) = self.0.iter_mut().find(|(known, _)| *known == word) {
            *count += 1;
        }
    }

    pub fn put(self, gauges: &Gauges<2>, owner: &str) {
        self.0.into_iter().for_each(|(word, count)| gauges.add([owner, word], count));
    }
}
