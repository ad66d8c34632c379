//! Finds the `${…}` names in a task's `config` that no node could resolve.
//!
//! Invariant: a name is refused only if nothing in the job could supply it. Where a template or the agent's own
//! environment might, it passes or is warned about.

use std::collections::BTreeSet;

use serde_json::Value;
use tarpan_driver_spec::AgentEnv;
use tarpan_model::job::{Job, Task, TaskGroup, Template};

use super::network;
use crate::reader::{Reader, STEPS_PER_NAME};

pub const NODE_NAMES: [&str; 6] =
    ["node.unique.id", "node.unique.name", "node.datacenter", "node.class", "node.pool", "node.region"];

const TASK_NAMES: &str = "NOMAD_ALLOC_ID NOMAD_SHORT_ALLOC_ID NOMAD_ALLOC_NAME NOMAD_ALLOC_INDEX NOMAD_JOB_ID \
    NOMAD_JOB_NAME NOMAD_JOB_PARENT_ID NOMAD_GROUP_NAME NOMAD_TASK_NAME NOMAD_NAMESPACE NOMAD_REGION NOMAD_DC \
    NOMAD_CPU_LIMIT NOMAD_CPU_CORES NOMAD_MEMORY_LIMIT NOMAD_MEMORY_MAX_LIMIT NOMAD_ALLOC_DIR \
    NOMAD_TASK_DIR NOMAD_SECRETS_DIR NOMAD_UNIX_ADDR";

/// Each is followed by a port's label.
const PORT_PREFIXES: &str = "NOMAD_IP_ NOMAD_PORT_ NOMAD_ADDR_ NOMAD_HOST_IP_ NOMAD_HOST_PORT_ \
    NOMAD_HOST_ADDR_ NOMAD_ALLOC_PORT_ NOMAD_ALLOC_IP_ NOMAD_ALLOC_ADDR_";

/// What any agent's environment has.
const HOST_NAMES: [&str; 6] = ["PATH", "HOME", "USER", "PWD", "LANG", "SHELL"];

pub fn is_node_name(name: &str) -> bool {
    let name = name.trim();
    let short = name.strip_prefix("node.").unwrap_or(name);
    NODE_NAMES.contains(&name) || ["attr.", "meta.", "attr[", "meta["].iter().any(|prefix| short.starts_with(prefix))
}

/// What stands inside each `${…}`, apart from those escaped as `$${…}`.
pub fn references(text: &str) -> impl Iterator<Item = &str> {
    let mut escaped = false;
    let mut first = true;
    text.split("${").filter_map(move |part| {
        let live = !std::mem::take(&mut first) && !escaped;
        escaped = part.ends_with('$');
        part.split_once('}').filter(|_| live).map(|(inner, _)| inner)
    })
}

/// A shell's `X:-2` or `1` is no name, and a node leaves it alone.
fn is_name(inside: &str) -> bool {
    let head = inside.split("[\"").next().unwrap_or(inside).trim();
    head.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && head.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

fn texts<'v>(value: &'v Value, found: &mut Vec<&'v str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| texts(item, found)),
        Value::Object(entries) => entries.values().for_each(|item| texts(item, found)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Names differ in what is not a letter or a digit only by how the environment spells them.
fn spelling(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// The names that an `env = true` template sets, or `None` if only rendering it can tell.
fn names_set_by(template: &Template) -> Option<Vec<&str>> {
    if !template.source_path.is_empty() {
        return None;
    }
    let lines = template.embedded_tmpl.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let name = |line| {
        let name = str::split_once(line, '=').map_or(line, |(name, _)| name);
        (!name.contains(&template.left_delim)).then(|| name.trim_start_matches("export ").trim())
    };
    lines.map(name).collect()
}

/// Every name in the task's environment that the job accounts for, or `None` if a template could add any.
fn supplied(job: &Job, group: &TaskGroup, task: &Task) -> Option<BTreeSet<String>> {
    let mut names: BTreeSet<_> =
        TASK_NAMES.split(' ').chain(task.env.keys().map(String::as_str)).map(spelling).collect();
    if task.env.keys().any(|name| name.contains("${")) {
        return None;
    }
    if task.identity.as_ref().is_some_and(|identity| identity.env) {
        names.insert("NOMAD_TOKEN".into());
    }
    for template in task.templates.iter().filter(|template| template.envvars) {
        names.extend(names_set_by(template)?.into_iter().map(spelling));
    }
    let dispatched =
        job.parameterized_job.iter().flat_map(|block| block.meta_required.iter().chain(&block.meta_optional));
    for key in
        job.meta.keys().chain(group.meta.keys()).chain(task.meta.keys()).chain(dispatched).map(|key| spelling(key))
    {
        names.extend([format!("NOMAD_META_{}", key.to_uppercase()), format!("NOMAD_META_{key}")]);
    }
    Some(names)
}

/// Whether `name` gives the address or the number of one of the ports, whose labels are as the environment spells them.
fn names_port(name: &str, ports: &BTreeSet<String>) -> bool {
    PORT_PREFIXES.split(' ').filter_map(|prefix| name.strip_prefix(prefix)).any(|rest| ports.contains(rest))
}

pub fn check_config(r: &Reader, job: &Job, group: &TaskGroup, task: &Task) {
    const MAX_CHECKED: usize = 200;
    let mut all = Vec::new();
    task.config.values().for_each(|value| texts(value, &mut all));
    let used: BTreeSet<_> =
        all.iter().flat_map(|text| references(text)).filter(|name| is_name(name) && !is_node_name(name)).collect();
    if used.is_empty() {
        return;
    }
    // These are gone through again for each task.
    let dispatched =
        job.parameterized_job.iter().flat_map(|block| block.meta_required.iter().chain(&block.meta_optional));
    let inherited = job.meta.keys().chain(group.meta.keys()).chain(dispatched).map(String::as_str);
    if !r.charge_steps(0)
        || !r.charge_steps(inherited.chain(network::labels(group)).map(|name| 4 * (STEPS_PER_NAME + name.len())).sum())
    {
        return;
    }
    let Some(supplied) = supplied(job, group, task) else { return };
    let ports = network::labels(group).map(spelling).collect();
    let config_size: usize = all.iter().map(|text| STEPS_PER_NAME + text.len()).sum();
    for written in used.into_iter().take(MAX_CHECKED) {
        let name = written.trim();
        let name =
            name.strip_prefix("env.").or_else(|| name.strip_prefix("env[\"")?.strip_suffix("\"]")).unwrap_or(name);
        let spelt = spelling(name);
        let inherits = task.driver.spec().agent_env != AgentEnv::None;
        if supplied.contains(&spelt) || names_port(&spelt, &ports) || inherits && HOST_NAMES.contains(&name) {
            continue;
        }
        let shell = format!("for a shell to read it, write ${name} or $$${{{name}}}");
        if !r.charge_steps(config_size) {
            return;
        }
        let (assignment, in_loop) = (format!("{name}="), format!("for {name} in"));
        let assigned = all.iter().any(|text| text.contains(&assignment) || text.contains(&in_loop));
        let like_host_variable = name == spelt && (name == name.to_uppercase() || name.ends_with("_proxy"));
        if let Some(label) = PORT_PREFIXES.split(' ').find_map(|prefix| name.strip_prefix(prefix)) {
            let hint = r.hint(label, network::labels(group));
            r.invalid(format_args!("config uses ${{{written}}}, but the group's network has no port {label:?}{hint}"));
        } else if inherits && like_host_variable && !assigned && !name.starts_with("NOMAD_") {
            r.warn(format_args!(
                "config uses ${{{written}}}, which only the agent's own environment could set; {shell}"
            ));
        } else {
            let hint = r.hint(name, supplied.iter().map(String::as_str).chain(NODE_NAMES));
            let advice = if hint.is_empty() { format!("; {shell}") } else { hint };
            r.invalid(format_args!("config uses ${{{written}}}, which nothing sets{advice}"));
        }
    }
}
