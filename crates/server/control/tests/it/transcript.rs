//! Describes what each commit did, in a line or a few: `10s  place web[0]@a web[1]@b: v0`.

use std::{collections::BTreeMap, fmt::Write};

use tarpan_model::{
    alloc::{Allocation, ClientStatus, DesiredStatus},
    eval::{EvalStatus, Evaluation},
    id::{JobKey, NodeId},
    node::{Node, NodeStatus},
    time::Timestamp,
};
use tarpan_state::{Change, Entry, Snapshot};

pub struct Transcript {
    pub text: String,
    pub start: Timestamp,
}

/// The lines of one commit, by their order of printing, their verb and their remark. Each lists its subjects.
#[derive(Default)]
struct Lines(BTreeMap<(u8, &'static str, String), Vec<String>>);

impl Lines {
    fn add(&mut self, order: u8, verb: &'static str, subject: String, remark: impl ToString) {
        self.0.entry((order, verb, remark.to_string())).or_default().push(subject);
    }
}

impl Transcript {
    pub fn starting_at(start: Timestamp) -> Self {
        Self { text: String::new(), start }
    }

    pub fn say(&mut self, time: Timestamp, line: &str) {
        writeln!(self.text, "{:<7} {line}", (time - self.start).to_string()).unwrap();
    }

    pub fn record(&mut self, before: &Snapshot, after: &Snapshot, entry: &Entry, now: Timestamp) {
        let mut lines = Lines::default();
        for change in &entry.changes {
            match change {
                Change::PutNode(new) => {
                    before.node(new.id()).into_iter().for_each(|old| tell_node(old, new, &mut lines))
                }
                Change::DeleteEnvironment(name) => lines.add(0, "environment", name.to_string(), "gone"),
                Change::PutAlloc(new) => describe_alloc(before.alloc(new.id).map(|old| &**old), new, &mut lines),
                Change::PutDeployment(new)
                    if before.deployment(new.id).is_none_or(|old| old.description() != new.description()) =>
                {
                    let order = if new.is_active() { 2 } else { 1 };
                    let subject = format!("{} v{}", job_name(&new.job_key), new.job_version);
                    lines.add(order, "deployment", subject, new.description());
                }
                Change::PutEval(new)
                    if new.status == EvalStatus::Blocked
                        && before.eval(new.id).is_none_or(|old| reasons(old) != reasons(new)) =>
                {
                    lines.add(6, "blocked", job_name(&new.job_key), reasons(new));
                }
                Change::PutJob(new)
                    if before.job(&new.key).is_none()
                        && after.job(&new.key).is_some_and(|job| job.parent().is_some()) =>
                {
                    lines.add(0, "launch", job_name(&new.key), entry.time);
                }
                _ => {}
            }
        }
        for ((_, verb, remark), mut subjects) in lines.0 {
            subjects.sort();
            let colon = if remark.is_empty() { "" } else { ": " };
            self.say(now, &format!("{verb} {}{colon}{remark}", subjects.join(" ")));
        }
    }
}

fn tell_node(old: &Node, new: &Node, lines: &mut Lines) {
    if (old.status, old.loss_deferral) != (new.status, new.loss_deferral) {
        let loss_deferral = new.loss_deferral.map(|loss_deferral| format!(", {loss_deferral}")).unwrap_or_default();
        lines.add(0, "node", new.info.name.clone(), format!("{}{loss_deferral}", new.status));
    }
    if old.sync_status != new.sync_status {
        lines.add(0, "node", new.info.name.clone(), new.sync_status);
    }
    if old.drain.is_some() && new.drain.is_none() && new.status == NodeStatus::Ready {
        lines.add(0, "node", new.info.name.clone(), format!("drain {}", new.last_drain.as_ref().unwrap().status));
    }
}

fn describe_alloc(old: Option<&Allocation>, new: &Allocation, lines: &mut Lines) {
    let mut add = |order, verb, remark: &str| lines.add(order, verb, alloc_name(new), remark);
    let version = format!("v{}{}", new.job.version, if new.canary { " canary" } else { "" });
    let Some(old) = old else {
        return match new.eval_id == Default::default() {
            true => add(5, "adopt", &format!("{version} {}", new.status())),
            false => add(5, "place", &version),
        };
    };
    if old.is_live() && new.desired != DesiredStatus::Run {
        match new.stop_reason() {
            Some(reason) => add(3, "stop", reason.as_str().trim_start_matches("alloc ")),
            None => add(3, "evict", ""),
        }
    } else if old.is_live() && old.status() != new.status() && new.status() != ClientStatus::Running {
        add(3, new.status().as_str(), "");
    } else if new.is_live() && new.is_unhealthy() && !old.is_unhealthy() {
        add(3, "unhealthy", "");
    }
    if new.is_live() && old.lineage().disconnected_at.is_some() && new.lineage().disconnected_at.is_none() {
        add(4, "keep", "");
    }
    if old.job_revision != new.job_revision {
        add(4, "update", &format!("{version} in place"));
    }
}

fn reasons(eval: &Evaluation) -> String {
    let mut parts: Vec<_> = eval.waiting_for.iter().map(|job| format!("waits for {job}")).collect();
    for (group, metrics) in &eval.failed {
        let counts = metrics.constraint_filtered.iter().chain(&metrics.dimension_exhausted);
        let counts: String = counts.map(|(reason, count)| format!(", {count} {reason}")).collect();
        let nodes = format!("{} of {} nodes in reach{counts}", metrics.nodes_evaluated, metrics.nodes_in_pool);
        let queued = eval.queued.get(group).unwrap_or(&0);
        parts.push(format!("{queued} of {group}; {}", metrics.quota_exhausted.first().unwrap_or(&nodes)));
    }
    parts.join("; ")
}

pub fn job_name(key: &JobKey) -> String {
    if key.namespace == "default" { key.id.to_string() } else { format!("{}:{}", key.namespace, key.id) }
}

/// A sketched node's id spells its name.
pub fn node_name(id: NodeId) -> String {
    id.as_u128().to_be_bytes().into_iter().take_while(|byte| *byte != 0).map(char::from).collect()
}

/// `web[0]@a`, or `web.db[0]@a` for a group other than `app`.
pub fn alloc_name(alloc: &Allocation) -> String {
    let group = if alloc.group == "app" { String::new() } else { format!(".{}", alloc.group) };
    format!("{}{group}[{}]@{}", job_name(&alloc.job_key), alloc.index, node_name(alloc.node_id))
}
