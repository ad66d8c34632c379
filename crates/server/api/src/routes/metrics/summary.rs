//! Turns the metrics' text into the JSON of Nomad's summary, so that both forms have the same series.
//!
//! Nomad counts over its last interval. Here counters and samples count from the agent's start, and have no minimum,
//! maximum, deviation or rate, since none is measured.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tarpan_model::{Labels, time::Timestamp};

pub(super) fn of(text: &str, now: Timestamp) -> Value {
    let (mut gauges, mut counters, mut histograms) = (Vec::new(), Vec::new(), BTreeMap::<_, (f64, f64)>::new());
    let (mut family, mut kind) = ("", "");
    for line in text.lines() {
        if let Some(declared) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            (family, kind) = declared;
        }
        let Some((name, labels, value)) = sample(line) else { continue };
        match (kind, name.strip_prefix(family)) {
            ("gauge", _) => gauges.push(json!({"Name": name, "Labels": labels, "Value": value})),
            ("counter", _) => {
                counters.push(json!({"Name": name, "Labels": labels, "Count": value as u64, "Sum": value}))
            }
            ("histogram", Some("_count")) => histograms.entry((family, labels)).or_default().0 = value,
            ("histogram", Some("_sum")) => histograms.entry((family, labels)).or_default().1 = value,
            _ => {}
        }
    }
    let samples = histograms.into_iter().map(|((name, labels), (count, sum))| {
        json!({"Name": name, "Labels": labels, "Count": count as u64, "Sum": sum, "Mean": sum / count.max(1.0)})
    });
    json!({
        "Timestamp": now.to_jiff().strftime("%Y-%m-%d %H:%M:%S +0000 UTC").to_string(),
        "Gauges": gauges,
        "PrecisionGauges": [],
        "Points": [],
        "Counters": counters,
        "Samples": samples.collect::<Vec<_>>(),
    })
}

/// Reads `name{label="value",…} number`.
fn sample(line: &str) -> Option<(&str, Labels, f64)> {
    let (series, value) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
    let (name, mut rest) = series.split_once('{').unwrap_or((series, ""));
    let mut labels = Labels::new();
    while let Some((label, quoted)) = rest.split_once("=\"") {
        let (mut text, mut characters) = (String::new(), quoted.chars());
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => text.push(characters.next().map(|it| if it == 'n' { '\n' } else { it })?),
                other => text.push(other),
            }
        }
        labels.insert(label.trim_start_matches(',').to_owned(), text);
        rest = characters.as_str();
    }
    Some((name, labels, value.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_goes_to_its_list() {
        let text = r#"# HELP g A gauge 1
# TYPE g gauge
g{a="x, \"y\" }",b=""} 2
# TYPE c counter
c_total 3
# TYPE h histogram
h_sum 1.5
h_count 3
h_bucket{le="+Inf"} 3
# EOF
"#;
        let expected = json!({
            "Timestamp": "1970-01-01 00:01:00 +0000 UTC",
            "Gauges": [{"Name": "g", "Labels": {"a": "x, \"y\" }", "b": ""}, "Value": 2.0}],
            "PrecisionGauges": [],
            "Points": [],
            "Counters": [{"Name": "c_total", "Labels": {}, "Count": 3, "Sum": 3.0}],
            "Samples": [{"Name": "h", "Labels": {}, "Count": 3, "Sum": 1.5, "Mean": 0.5}],
        });
        assert_eq!(of(text, Timestamp::from_unix_seconds(60)), expected);
    }
}
