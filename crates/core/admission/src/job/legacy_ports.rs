//! Gives ports in tasks' `resources` labels of their own where several tasks of a group use the same one.
//!
//! Invariant: a task still sees its port under the label that it wrote, in its environment and its templates.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::reader::{Reader, STEPS_PER_NAME};

const VARIABLES: [&str; 6] = ["IP", "PORT", "ADDR", "HOST_IP", "HOST_PORT", "HOST_ADDR"];

/// A task with more shared labels than this keeps the rest, and is refused for them.
const MAX_RELABELLED: usize = 16;

fn each<'v>(value: &'v mut Value, key: &str) -> impl Iterator<Item = &'v mut Value> + use<'v> {
    value.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The labels of the ports in a list of networks.
fn labels(networks: &Value) -> impl Iterator<Item = &str> {
    let ports = networks.as_array().into_iter().flatten().flat_map(|n| [&n["ReservedPorts"], &n["DynamicPorts"]]);
    ports.filter_map(Value::as_array).flatten().filter_map(|port| port["Label"].as_str())
}

/// Rewrites the tasks of a group that has not been read yet.
pub fn separate(group: &mut Reader) {
    let mut tasks = group.take("Tasks");
    let of_tasks = tasks.as_array().into_iter().flatten().flat_map(|task| labels(&task["Resources"]["Networks"]));
    let mut uses = BTreeMap::<String, usize>::new();
    for label in labels(group.peek("Networks")).chain(of_tasks) {
        *uses.entry(label.to_owned()).or_default() += 1;
    }
    for task in tasks.as_array_mut().into_iter().flatten() {
        let name = format!("{:.200}", task["Name"].as_str().unwrap_or_default());
        let shared = labels(&task["Resources"]["Networks"]).filter(|label| label.len() <= 200 && uses[*label] > 1);
        for old in Vec::from_iter(shared.take(MAX_RELABELLED).map(str::to_owned)) {
            let new = plain(&format!("{name}_{old}"));
            // Each spelling of each variable is looked for in `env`, and may grow by the new label.
            let passes = 2 * VARIABLES.len() + new.len() / 8;
            if !group.charge_steps(passes * size(&task["Env"]) + size(task)) {
                group.put_back("Tasks", Value::Null);
                return;
            }
            group.warn(format_args!("port {old:?} of task {name:?} is now {new:?}, as the group has another {old:?}"));
            relabel(task, &old, &new);
            alias(&mut task["Env"], &old, &new);
        }
    }
    group.put_back("Tasks", tasks);
}

fn size(value: &Value) -> usize {
    let inner = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(entries) => entries.values().map(size).sum(),
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    };
    STEPS_PER_NAME / 4 + inner
}

fn plain(label: &str) -> String {
    label.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

fn relabel(task: &mut Value, old: &str, new: &str) {
    let rename = |label: &mut Value| {
        if label == old {
            *label = new.into();
        }
    };
    for network in each(&mut task["Resources"], "Networks") {
        for kind in ["ReservedPorts", "DynamicPorts"] {
            each(network, kind).for_each(|port| rename(&mut port["Label"]));
        }
    }
    for service in each(task, "Services") {
        rename(&mut service["PortLabel"]);
        each(service, "Checks").for_each(|check| rename(&mut check["PortLabel"]));
    }
    each(&mut task["Config"], "ports").for_each(rename);
    let maps = match task["Config"].get_mut("port_map") {
        Some(Value::Array(maps)) => maps.as_mut_slice(),
        other => other.map(std::slice::from_mut).unwrap_or_default(),
    };
    for map in maps.iter_mut().filter_map(Value::as_object_mut) {
        if let Some(port) = map.shift_remove(old) {
            map.insert(new.to_owned(), port);
            map.sort_keys();
        }
    }
}

/// Sets the variables of the old label. Values in `env` cannot refer to each other, so those are rewritten.
fn alias(env: &mut Value, old: &str, new: &str) {
    for variable in VARIABLES {
        let target = format!("${{NOMAD_{variable}_{new}}}");
        for name in [old.to_owned(), plain(old)].map(|label| format!("NOMAD_{variable}_{label}")) {
            for value in env.as_object_mut().into_iter().flat_map(|env| env.values_mut()) {
                if let Value::String(text) = value {
                    *text = text.replace(&format!("${{{name}}}"), &target);
                }
            }
            if env[&name].is_null() {
                env[&name] = target.as_str().into();
            }
        }
    }
}
