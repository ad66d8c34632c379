//! The metrics that hooks write.

mod exposition;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;
use tarpan_bundle::{
    Owner,
    document::{self, DocumentError},
};
use tarpan_model::Labels;

const MAX_SERIES: usize = 10_000;
const MAX_BUCKETS: usize = 64;
/// Each expiry scans every series.
const MAX_EXPIRIES: usize = 200;
/// The size of a series' name, group and labels together.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum MetricsError {
    #[error("one run may expire {MAX_EXPIRIES} groups of metrics")]
    TooManyExpiries,
    #[error("the hooks of one environment may have {MAX_SERIES} series of metrics")]
    TooManySeries,
    #[error("metric {name:.100?}")]
    Invalid { name: String, source: InvalidMetric },
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidMetric {
    #[error("give `action` with `value`, or `add`, or `set`; `expire` needs a `group`")]
    Action,
    #[error(
        "names are letters, digits and `_`, start with no digit, and with the group and the labels have at most 1 KiB"
    )]
    Name,
    #[error("labels that start with `__` are reserved for Prometheus")]
    ReservedLabel,
    #[error("a histogram also takes its name with `_bucket`, `_sum` and `_count`, and one of these is in use")]
    HistogramName,
    #[error("a counter cannot fall")]
    NegativeAdd,
    #[error("`observe` needs 1 to {MAX_BUCKETS} `buckets`, and can have no `group` and no label `le`")]
    Histogram,
    #[error("it is in use with another action")]
    OtherAction,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Add,
    Set,
    Observe,
    Expire,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Operation {
    name: String,
    action: Option<Action>,
    value: Option<f64>,
    add: Option<f64>,
    set: Option<f64>,
    buckets: Vec<f64>,
    labels: Labels,
    group: Option<String>,
}

pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<Operation>, DocumentError> {
    document::stream(name, bytes)?.iter().map(|it| document::decode_item(name, it)).collect()
}

#[derive(Debug, Clone)]
struct Series {
    action: Action,
    group: Option<String>,
    /// For a histogram, the sum.
    value: f64,
    /// Upper bounds, the last one infinite, each with the count of the values that no lower bound takes.
    buckets: Vec<(f64, u64)>,
}

/// By name and labels, among which are `module` and `hook`. Cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct Metrics(Arc<BTreeMap<(String, Labels), Series>>);

impl Metrics {
    /// These metrics after one run of a hook, or why its operations are wrong.
    pub fn with_operations(&self, owner: &Owner, hook: &str, operations: &[Operation]) -> Result<Self, MetricsError> {
        let origin =
            [("module", owner.label()), ("hook", hook)].map(|(label, value)| (label.to_owned(), value.to_owned()));
        if operations.iter().filter(|operation| operation.action == Some(Action::Expire)).count() > MAX_EXPIRIES {
            return Err(MetricsError::TooManyExpiries);
        }
        let groups: BTreeSet<_> = operations.iter().filter_map(|operation| operation.group.as_ref()).collect();
        let is_rewritten = |labels: &Labels, series: &Series| {
            origin.iter().all(|(label, value)| labels.get(label) == Some(value))
                && series.group.as_ref().is_some_and(|group| groups.contains(group))
        };
        let (mut earlier, mut all): (BTreeMap<_, _>, BTreeMap<_, _>) =
            BTreeMap::clone(&self.0).into_iter().partition(|((_, labels), series)| is_rewritten(labels, series));
        for operation in operations {
            let Operation { name, group, .. } = operation;
            let invalid = |source| Err(MetricsError::Invalid { name: name.clone(), source });
            let (action, value) = match (operation.action, operation.value, operation.add, operation.set) {
                (Some(Action::Expire), ..) if group.is_some() => {
                    earlier.retain(|_, series| series.group != *group);
                    all.retain(|(_, labels), series| series.group != *group || !is_rewritten(labels, series));
                    continue;
                }
                (Some(action), Some(value), None, None) if action != Action::Expire => (action, value),
                (None, None, Some(value), None) => (Action::Add, value),
                (None, None, None, Some(value)) => (Action::Set, value),
                _ => return invalid(InvalidMetric::Action),
            };
            let mut labels = operation.labels.clone();
            if labels.keys().any(|label| label.starts_with("__")) {
                return invalid(InvalidMetric::ReservedLabel);
            }
            // To Prometheus an empty label is none, so it would make a second series of the same name.
            labels.retain(|_, value| !value.is_empty());
            labels.extend(origin.clone());
            let size = name.len() + labels.iter().map(|(label, value)| label.len() + value.len()).sum::<usize>();
            if size + group.as_ref().map_or(0, String::len) > MAX_NAME_BYTES
                || !is_name(name)
                || !labels.keys().all(|label| is_name(label) && !label.contains(':'))
            {
                return invalid(InvalidMetric::Name);
            }
            let mut bounds = if action == Action::Observe { operation.buckets.clone() } else { Vec::new() };
            match action {
                Action::Add if value < 0.0 => return invalid(InvalidMetric::NegativeAdd),
                Action::Observe
                    if group.is_some() || !(1..=MAX_BUCKETS).contains(&bounds.len()) || labels.contains_key("le") =>
                {
                    return invalid(InvalidMetric::Histogram);
                }
                _ => {}
            }
            let action_of = |name: &str| {
                let first = all.range((name.to_owned(), Labels::new())..).next();
                first.filter(|((other, _), _)| other == name).map(|(_, series)| series.action)
            };
            if action_of(name).is_some_and(|other| other != action) {
                return invalid(InvalidMetric::OtherAction);
            }
            let clashes = |suffix: &str| {
                name.strip_suffix(suffix).and_then(action_of) == Some(Action::Observe)
                    || (action == Action::Observe && action_of(&format!("{name}{suffix}")).is_some())
            };
            if ["_bucket", "_sum", "_count"].into_iter().any(clashes) {
                return invalid(InvalidMetric::HistogramName);
            }
            bounds.sort_by(f64::total_cmp);
            bounds.dedup();
            let key = (name.clone(), labels);
            let buckets = bounds.into_iter().chain([f64::INFINITY]).map(|bound| (bound, 0)).collect();
            let fresh = Series { action, group: group.clone(), value: 0.0, buckets };
            let kept = earlier.remove(&key).filter(|series| series.action == action);
            let series = all.entry(key).or_insert(kept.unwrap_or(fresh));
            series.value = if action == Action::Set { value } else { series.value + value };
            if let Some((_, count)) = series.buckets.iter_mut().find(|(bound, _)| value <= *bound) {
                *count += 1;
            }
            // Twice the limit, since a later operation may expire some.
            if all.len() > 2 * MAX_SERIES {
                break;
            }
        }
        match all.len() {
            0..=MAX_SERIES => Ok(Self(all.into())),
            _ => Err(MetricsError::TooManySeries),
        }
    }

    pub fn forget(&mut self, owner: &Owner) {
        Arc::make_mut(&mut self.0)
            .retain(|(_, labels), _| labels.get("module").is_none_or(|module| module != owner.label()));
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_:".contains(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(metrics: &Metrics, lines: &str) -> Result<Metrics, MetricsError> {
        metrics.with_operations(&Owner::Module("m".into()), "h", &read("metrics", lines.as_bytes()).unwrap())
    }

    #[test]
    fn series_keep_the_names_that_hooks_gave_them() {
        let lines = r#"{"name":"a_total","add":0.5} {"name":"b","set":-2} {"name":"b","set":7,"labels":{"x":"y"}}
            {"name":"t","action":"observe","value":0.1,"buckets":[5,0.5]}
            {"name":"t","action":"observe","value":3,"buckets":[5,0.5]}"#;
        let text = after(&Metrics::default(), lines).unwrap().text();
        let expected = [
            "# TYPE a_total counter",
            r#"a_total{hook="h",module="m"} 0.5"#,
            "# TYPE b gauge",
            r#"b{hook="h",module="m"} -2"#,
            r#"b{hook="h",module="m",x="y"} 7"#,
            "# TYPE t histogram",
            r#"t_bucket{hook="h",module="m",le="0.5"} 1"#,
            r#"t_bucket{hook="h",module="m",le="5"} 2"#,
            r#"t_bucket{hook="h",module="m",le="+Inf"} 2"#,
            r#"t_sum{hook="h",module="m"} 3.1"#,
            r#"t_count{hook="h",module="m"} 2"#,
        ];
        assert_eq!(Vec::from_iter(text.lines().filter(|line| !line.starts_with("# HELP"))), expected);
    }

    #[test]
    fn no_series_can_pass_for_another() {
        let (histogram, sum) =
            (r#"{"name":"t","action":"observe","value":1,"buckets":[1]}"#, r#"{"name":"t_sum","set":1}"#);
        for (lines, expected) in [
            (r#"{"name":"a","set":1,"labels":{"__name__":"up"}}"#.to_owned(), "reserved"),
            (r#"{"name":"a","set":1,"labels":{"__address__":"x"}}"#.to_owned(), "reserved"),
            (format!("{histogram}{sum}"), "a histogram also takes"),
            (format!("{sum}{histogram}"), "a histogram also takes"),
        ] {
            assert!(
                tarpan_text::error_chain(&after(&Metrics::default(), &lines).unwrap_err()).contains(expected),
                "{lines}"
            );
        }
        let text = after(&Metrics::default(), r#"{"name":"a","add":1} {"name":"a","add":1.50,"labels":{"x":""}}"#)
            .unwrap()
            .text();
        assert!(text.ends_with("counter\na{hook=\"h\",module=\"m\"} 2.5\n"), "{text}");
    }

    #[test]
    fn a_group_keeps_only_the_series_that_were_repeated() {
        let first = r#"{"name":"a","add":1,"group":"g"} {"name":"b","set":5,"group":"g"}
            {"name":"t","action":"observe","value":2,"buckets":[1],"labels":{"q":"\""}}"#;
        let metrics =
            after(&after(&Metrics::default(), first).unwrap(), r#"{"name":"a","add":2,"group":"g"}"#).unwrap();
        let expected = r#"# HELP a Written by a hook.
# TYPE a counter
a{hook="h",module="m"} 3
# HELP t Written by a hook.
# TYPE t histogram
t_bucket{hook="h",module="m",q="\"",le="1"} 0
t_bucket{hook="h",module="m",q="\"",le="+Inf"} 1
t_sum{hook="h",module="m",q="\""} 2.0
t_count{hook="h",module="m",q="\""} 1
"#;
        assert_eq!(metrics.text(), expected);
        assert!(after(&metrics, r#"{"action":"expire","group":"g"}"#).unwrap().text().starts_with("# HELP t"));
        for lines in
            [r#"{"name":"a","set":1}"#, r#"{"name":"1x","set":1}"#, r#"{"name":"x"}"#, r#"{"action":"expire"}"#]
        {
            assert!(after(&metrics, lines).is_err(), "{lines}");
        }
    }
}
