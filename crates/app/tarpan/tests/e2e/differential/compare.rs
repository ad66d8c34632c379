//! Finds where two records of the same steps differ, apart from what differs between any two runs.
//!
//! An answer is read as the set of values at each path, with the items of a list under one path. As in Nomad's own
//! client library, a field that is missing, null or zero counts as not filled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::session::Step;

/// Fields that are measured, and may be zero by chance. Both sides must have them.
const MEASURED: &[&str] =
    &["MemoryStats", "CpuStats", "CPU", "DiskStats", "AllocDirStats", "Memory", "CPUTicksConsumed"];
/// The endings of the names of fields whose values are chosen anew in each run.
const CHOSEN: &[&str] = &[
    "Index",
    "Time",
    "Timestamp",
    "StatusUpdatedAt",
    "Uptime",
    "Port",
    "Value",
    "Hash",
    "StartDelay",
    "start_delay",
    "ComputedClass",
    "CheckID",
    "os.signals",
    "cpu.usablecompute",
];
/// The items of a list are told apart by the first of these that they have.
const KINDS: &[&str] = &["TriggeredBy", "Type", "Subsystem"];

static RUN_SPECIFIC: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    let patterns = [
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32}\b", "<id>"),
        (r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)", "<time>"),
        (r"-\d{10}(-[0-9a-f]{8})?", "-<launch>"),
        (r"127\.0\.0\.1:\d+", "<address>"),
        (r"restarting in [\d.]+ms", "restarting in <delay>"),
        (r"\b[0-9a-f]{8}\b", "<short id>"),
    ];
    patterns.map(|(pattern, name)| (Regex::new(pattern).unwrap(), name))
});

pub fn without_run(text: &str) -> String {
    RUN_SPECIFIC.iter().fold(text.to_owned(), |text, (pattern, name)| pattern.replace_all(&text, *name).into_owned())
}

type Path = Vec<String>;
type Values = BTreeSet<String>;

#[derive(Debug)]
pub struct Difference {
    pub step: String,
    pub path: Path,
    pub nomad: Values,
    pub tarpan: Values,
}

impl Difference {
    pub fn summary(&self) -> String {
        let only = |a: &Values, b: &Values| format!("{:.200}", Vec::from_iter(a.difference(b).cloned()).join(", "));
        let (nomad, tarpan) = (only(&self.nomad, &self.tarpan), only(&self.tarpan, &self.nomad));
        let end = &self.path[self.path.len().saturating_sub(4)..];
        let step = if self.path.len() <= 2 { self.step.as_str() } else { "" };
        format!("{}: Nomad [{nomad}], Tarpan [{tarpan}] {step}", end.join("."))
    }
}

fn is_zero(value: &Value) -> bool {
    value.is_null()
        || *value == false
        || value.as_f64() == Some(0.0)
        || *value == ""
        || *value == "0001-01-01T00:00:00Z"
}

fn collect(value: &Value, path: &mut Path, is_stats: bool, found: &mut BTreeMap<Path, Values>) {
    let mut below = |name: String, value: &Value| {
        path.push(name);
        collect(value, path, is_stats, found);
        path.pop();
    };
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| below(without_run(name), value)),
        Value::Array(items) => {
            // Whether the loopback interface has it depends on the machine.
            for item in items.iter().filter(|item| item["IP"] != "::1" && item["Address"] != "::1") {
                let kind = KINDS.iter().find_map(|name| item[name].as_str());
                below(format!("[{}]", kind.unwrap_or_default()), item);
            }
        }
        _ => {
            let name = path.last().map_or("", String::as_str);
            let shown = match value {
                _ if is_stats && path.iter().any(|name| name == "Measured") => None,
                _ if is_stats && path.iter().any(|name| MEASURED.contains(&name.as_str())) => {
                    Some("<measured>".to_owned())
                }
                _ if is_zero(value) => None,
                Value::Number(_) if CHOSEN.iter().any(|end| name.ends_with(end)) => Some("<number>".to_owned()),
                Value::String(_) if CHOSEN.iter().any(|end| name.ends_with(end)) => Some("<text>".to_owned()),
                _ => Some(without_run(&value.to_string())),
            };
            found.entry(path.clone()).or_default().extend(shown);
        }
    }
}

/// A field that Nomad's answers never have is an addition, and no difference.
pub fn differences(nomad: &[Step], tarpan: &[Step]) -> Vec<Difference> {
    assert_eq!(nomad.len(), tarpan.len(), "both sides take the same steps");
    let values = |step: &Step| {
        let mut found = BTreeMap::new();
        collect(&step.answer, &mut Vec::new(), step.name.contains("/stats"), &mut found);
        found
    };
    let mut differences = Vec::new();
    for (theirs, ours) in nomad.iter().zip(tarpan) {
        let (step, mut tarpan) = (without_run(&theirs.name), values(ours));
        let same_status = theirs.answer["status"] == ours.answer["status"];
        for (path, nomad) in values(theirs).into_iter().filter(|(path, _)| same_status || path == &["status"]) {
            let tarpan = tarpan.remove(&path).unwrap_or_default();
            if nomad != tarpan {
                differences.push(Difference { step: step.clone(), path, nomad, tarpan });
            }
        }
    }
    differences
}
