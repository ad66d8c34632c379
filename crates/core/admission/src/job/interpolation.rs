//! Reports the `${…}` names that a node will not find, by building each environment as the node would.
//!
//! Invariant: a name is refused only where it would fail the task, and only if nothing could supply it. Where a template,
//! the node or the agent's own environment might, it passes or is warned about.

use std::collections::BTreeSet;

use serde_json::Value;
use tarpan_model::env::{self, NodeName, PORT_VARIABLES, Preview, Previewed, Unresolved};
use tarpan_model::job::{Job, Task, TaskGroup, Template};

use super::network;
use crate::reader::{Reader, STEPS_PER_NAME};

/// What any agent's environment has.
const HOST_NAMES: [&str; 6] = ["PATH", "HOME", "USER", "PWD", "LANG", "SHELL"];

/// The beginnings of attributes that Nomad's nodes may have, and why Tarpan's do not.
const ABSENT_ATTRIBUTES: [(&[&str], &str); 5] = [
    (&["platform."], "unless its agent is configured to ask its cloud"),
    (&["consul."], "since the service catalogue is built in"),
    (&["vault."], "since Tarpan does not use Vault"),
    (&["driver.java", "driver.qemu", "driver.podman", "driver.exec2"], "since Tarpan lacks that driver"),
    (&["nomad.revision", "plugins.host_volume.", "plugins.secrets."], "since Tarpan does not report it"),
];

/// `no node has …`, for an attribute that is missing by default.
pub fn absence(name: NodeName) -> Option<String> {
    let NodeName::Attribute(attribute) = name else { return None };
    let plain = attribute.strip_prefix("unique.").unwrap_or(attribute);
    let (_, why) = ABSENT_ATTRIBUTES.iter().find(|(starts, _)| starts.iter().any(|start| plain.starts_with(start)))?;
    Some(format!("no node has ${{attr.{attribute}}}, {why}"))
}

/// For a job that is within the limits on what it expands to, which bound this work too.
pub fn check(r: &Reader, job: &Job) {
    for group in &job.task_groups {
        let (preview, place) = (Preview::new(job, group), format!("group {:?}", format!("{:.128}", group.name)));
        if group.needs_env()
            && let Ok(found) = preview.of_group()
        {
            // A group has the job's meta too, but that is meant for its tasks.
            let own = found.unresolved.iter().filter(|(field, _)| *field != "meta");
            own.for_each(|(field, name)| check_text(&r.at(place.clone()), group, &found, field, name));
        }
        for task in &group.tasks {
            if let Ok(found) = preview.of_task(task) {
                check_task(
                    &r.at(format!("{place}, task {:?}", format!("{:.128}", task.name))),
                    job,
                    group,
                    task,
                    &found,
                );
            }
        }
    }
}

fn check_task(r: &Reader, job: &Job, group: &TaskGroup, task: &Task, found: &Previewed) {
    if found.unresolved.iter().next().is_none() {
        return;
    }
    let from_templates = task.templates.iter().filter(|template| template.envvars).map(names_set_by);
    let from_templates = from_templates.collect::<Option<Vec<_>>>().map(|names| BTreeSet::from_iter(names.concat()));
    // Such a key may depend on the node.
    let has_open_meta = job.meta.keys().chain(group.meta.keys()).chain(task.meta.keys()).any(|key| key.contains("${"));
    for (field, name) in found.unresolved.iter() {
        let variable = name.strip_prefix("env.").unwrap_or(name);
        // The others are expanded before the templates are rendered.
        let sees_templates = !["env", "meta", "identity", "dispatch_payload", "artifact"].contains(&field);
        let may_be_set = (sees_templates && from_templates.as_ref().is_none_or(|names| names.contains(variable)))
            || (has_open_meta && variable.starts_with("NOMAD_META_"));
        match NodeName::parse(name) {
            None if may_be_set => {}
            None if field == Unresolved::CONFIG => check_config(r, group, task, found, name),
            _ => check_text(r, group, found, field, name),
        }
    }
}

/// The names that an `env = true` template sets, or `None` if only rendering it can tell.
fn names_set_by(template: &Template) -> Option<Vec<&str>> {
    if !template.source_path.is_empty() {
        return None;
    }
    let lines = template.embedded_tmpl.split(['\n', '\r']).map(str::trim);
    let name = |line| {
        let name = str::split_once(line, '=').map_or(line, |(name, _)| name);
        (!name.contains(&template.left_delim)).then(|| name.trim_start_matches("export ").trim())
    };
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(name).collect()
}

/// Outside a config an unknown name stays as text, which may be meant for another program. One of ours hardly is.
fn check_text(r: &Reader, group: &TaskGroup, found: &Previewed, field: &str, name: &str) {
    match NodeName::parse(name) {
        Some(known) => absence(known).into_iter().for_each(|absence| r.warn(format_args!("{field}: {absence}"))),
        None if name.starts_with("NOMAD_") || name.starts_with("node.") => {
            let why = why_unset(r, group, found, name).unwrap_or_else(|| "which nothing sets".to_owned());
            r.warn(format_args!("{field} keeps the text ${{{name}}}, {why}"));
        }
        None => {}
    }
}

fn check_config(r: &Reader, group: &TaskGroup, task: &Task, found: &Previewed, written: &str) {
    let name = written.strip_prefix("env.").unwrap_or(written);
    let inherits = env::inherits(task, name);
    if inherits && HOST_NAMES.contains(&name) {
        return;
    }
    let mut all = Vec::new();
    task.config.values().for_each(|value| texts(value, &mut all));
    if !r.charge_steps(all.iter().map(|text| STEPS_PER_NAME + text.len()).sum()) {
        return;
    }
    let (assignment, in_loop) = (format!("{name}="), format!("for {name} in"));
    let assigned = all.iter().any(|text| text.contains(&assignment) || text.contains(&in_loop));
    let like_host_variable = !name.contains(['.', '-'])
        && !name.starts_with("NOMAD_")
        && (name == name.to_uppercase() || name.ends_with("_proxy"));
    let shell = format!("for a shell to read it, write ${name} or $$${{{name}}}");
    if inherits && like_host_variable && !assigned {
        r.warn(format_args!("config uses ${{{written}}}, which only the agent's own environment could set; {shell}"));
    } else {
        let why = why_unset(r, group, found, name).unwrap_or_else(|| format!("which nothing sets; {shell}"));
        r.invalid(format_args!("config uses ${{{written}}}, {why}"));
    }
}

/// The end of a sentence about `name`, if there is more to say than that it is unknown.
fn why_unset(r: &Reader, group: &TaskGroup, found: &Previewed, name: &str) -> Option<String> {
    let own = name.strip_prefix("NOMAD_").unwrap_or_default();
    let port = PORT_VARIABLES.into_iter().find_map(|kind| own.strip_prefix(kind)?.strip_prefix('_'));
    let condition = match (own, port) {
        (_, Some(label)) if found.env.vars.contains_key(&format!("NOMAD_PORT_{label}")) => "in bridge mode",
        (_, Some(label)) => {
            let hint = r.hint(label, network::labels(group));
            return Some(format!("but the group's network has no port {label:?}{hint}"));
        }
        ("TOKEN", _) => "in a task with identity { env = true }",
        ("MEMORY_MAX_LIMIT", _) => "in a task with memory_max",
        ("JOB_PARENT_ID", _) => "in a periodic or parameterized job",
        _ => {
            let known = found.env.vars.keys().map(String::as_str).chain(NodeName::FIXED.map(|(name, _)| name));
            let hint = r.hint(name, known.filter(|known| *known != name));
            return (!hint.is_empty()).then(|| format!("which nothing sets{hint}"));
        }
    };
    Some(format!("which is set only {condition}"))
}

fn texts<'v>(value: &'v Value, found: &mut Vec<&'v str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| texts(item, found)),
        Value::Object(entries) => entries.values().for_each(|item| texts(item, found)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
