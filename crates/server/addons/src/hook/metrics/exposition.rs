//! Encodes hooks' metrics in Prometheus's text format.
//!
//! Invariant: a series has exactly the name that its hook gave it.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text, text},
    metrics::MetricType,
    registry::Registry,
};

use super::{Action, Metrics, Series};

const HELP: &str = "Written by a hook.";
/// Up to this, every whole number is exact in an `f64`.
const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

impl Metrics {
    pub fn text(&self) -> String {
        let registry = |counters| {
            let mut registry = Registry::default();
            registry.register_collector(Box::new(Families { metrics: self.clone(), counters }));
            registry
        };
        let mut output = String::new();
        // The Prometheus encoder appends `_total` to every counter's name. The OpenMetrics one, whose lines for a
        // counter are otherwise the same, does not when the value is encoded as a gauge's.
        text::encode_registry(&mut output, &registry(true))
            .and_then(|()| prometheus_text::encode(&mut output, &registry(false)))
            .expect("writing to a string cannot fail");
        output
    }
}

/// Either the counters, or all other metrics.
#[derive(Debug)]
struct Families {
    metrics: Metrics,
    counters: bool,
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let all = self.metrics.0.iter().filter(|(_, series)| (series.action == Action::Add) == self.counters);
        let mut all = all.peekable();
        while let Some(&((name, _), first)) = all.peek() {
            let metric_type = match first.action {
                Action::Add => MetricType::Counter,
                Action::Observe => MetricType::Histogram,
                Action::Set | Action::Expire => MetricType::Gauge,
            };
            let mut family = encoder.encode_descriptor(name, HELP, None, metric_type)?;
            while let Some(((_, labels), series)) = all.next_if(|((other, _), _)| other == name) {
                let labels: Vec<_> = labels.iter().map(|(label, value)| (label.as_str(), value.as_str())).collect();
                encode_series(series, family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

fn encode_series(Series { action, value, buckets, .. }: &Series, mut encoder: MetricEncoder) -> fmt::Result {
    if *action == Action::Observe {
        let count = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(*value, count, buckets, None)
    } else if value.fract() == 0.0 && value.abs() <= MAX_EXACT {
        encoder.encode_gauge(&(*value as i64))
    } else {
        encoder.encode_gauge(value)
    }
}
