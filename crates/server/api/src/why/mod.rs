//! Explains why a job is not running, or has not finished deploying.
//!
//! Invariant: every finding is drawn from stored records, and has a remedy. Does no I/O and reads no clock.

mod placement;
mod quarantine;
mod recovery;
mod restarts;
mod rollout;
mod tasks;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use tarpan_model::{
    alloc::{Allocation, ClientStatus, DesiredStatus},
    deployment::Deployment,
    eval::Evaluation,
    id::{AllocId, GroupName, JobId, NodeId},
    job::Job,
    job_record::JobStatus,
    node::Node,
    quarantine::Quarantine,
    restart::RestartHalt,
    time::{Nanos, Timestamp},
};
use tarpan_wire::why::{Finding, Why};

const MAX_FINDINGS: usize = 50;
const MAX_ALLOCS_NAMED: usize = 20;

/// All that is known about one job.
#[derive(Default)]
pub(crate) struct JobFacts {
    pub job: Arc<Job>,
    pub status: JobStatus,
    pub allocs: Vec<Arc<Allocation>>,
    /// By id.
    pub evals: Vec<Arc<Evaluation>>,
    /// The latest.
    pub deployment: Option<Arc<Deployment>>,
    /// The deployment whose failure brought the current version back.
    pub reverted: Option<Arc<Deployment>>,
    /// The nodes that its allocations are on.
    pub nodes: BTreeMap<NodeId, Arc<Node>>,
    /// The jobs of `depends_on` that exist.
    pub dependencies: BTreeMap<JobId, JobStatus>,
    pub restart_halts: BTreeMap<GroupName, RestartHalt>,
    pub next_launch: Option<Timestamp>,
    pub launch_refusal: Option<String>,
    pub scheduler_paused: bool,
    /// What an operator is asked to decide since a restore.
    pub unsettled: Option<tarpan_wire::recovery::UnsettledJob>,
    /// A recovery waits for the nodes.
    pub awaits_inventories: bool,
    /// The job itself, or else a launch of it, if it is in quarantine.
    pub quarantine: Option<(JobId, Arc<Quarantine>)>,
    /// Its environment has reached its limit on state.
    pub is_full: bool,
    pub now: Timestamp,
}

pub(crate) fn explain(facts: &JobFacts) -> Why {
    let mut findings = Findings::default();
    let job = &facts.job;
    quarantine::find(facts, &mut findings);
    if job.stop {
        let remedy = format!("Start it again with `tarpan job start {}`.", job.id);
        findings.of_job("stopped", "The job was stopped.".into(), remedy);
    } else if let Some(why) = &facts.launch_refusal {
        let message = format!("Its launch was refused, so its schedule has stopped: {why}.");
        findings.of_job("launch-refused", message, "Bring the job within that limit, and run it again.");
    } else if !job.is_parent() {
        recovery::find(facts, &mut findings);
        placement::find(facts, &mut findings);
        tasks::find(facts, &mut findings);
        restarts::find(facts, &mut findings);
        rollout::find(facts, &mut findings);
    } else if facts.is_full {
        let message = format!("Environment {:?} has no room in its state, so the job is not launched.", job.namespace);
        findings.of_job("state-limit", message, state_limit_remedy(job));
    }
    Why {
        job_id: job.id.clone(),
        namespace: job.namespace.clone(),
        status: facts.status,
        settled: findings.0.is_empty(),
        summary: summary(facts),
        findings: findings.0,
    }
}

fn state_limit_remedy(Job { namespace, .. }: &Job) -> String {
    format!(
        "Purge jobs or delete variables and resources, or raise the limit that `tarpan env status {namespace}` shows."
    )
}

fn summary(JobFacts { job, allocs, next_launch, launch_refusal, .. }: &JobFacts) -> String {
    let wanted_with = |status| {
        let wanted = allocs.iter().filter(|alloc| alloc.desired == DesiredStatus::Run);
        wanted.filter(|alloc| alloc.status() == status).count() as u64
    };
    let running = wanted_with(ClientStatus::Running);
    let total: u64 = job.task_groups.iter().map(|group| u64::from(group.count)).sum();
    let state = match next_launch {
        _ if job.stop => "is stopped".into(),
        _ if job.is_parameterized() => format!("runs only when dispatched: `tarpan job dispatch {}`", job.id),
        _ if launch_refusal.is_some() => "is periodic, but its launches are refused".into(),
        Some(time) => format!("runs on a schedule, next at {time}"),
        None if job.periodic.is_some() => "is periodic, but its schedule is disabled or has no time left".into(),
        None if job.kind.is_batch() => {
            format!(
                "has {} running and {} complete",
                counted(running, "allocation"),
                wanted_with(ClientStatus::Complete)
            )
        }
        None if job.kind.is_per_node() => format!("has {} running", counted(running, "allocation")),
        None => format!("has {running} of {} running", counted(total, "allocation")),
    };
    format!("Job {:?} {state}.", job.id)
}

/// So that work for each group reads only that group's allocations.
fn live_by_group(facts: &JobFacts) -> BTreeMap<&GroupName, Vec<&Allocation>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for alloc in facts.allocs.iter().filter(|alloc| alloc.is_live()) {
        groups.entry(&alloc.group).or_default().push(&**alloc);
    }
    groups
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn is_full(&self) -> bool {
        self.0.len() >= MAX_FINDINGS
    }

    fn of_job(&mut self, code: &str, message: String, remedy: impl Into<String>) {
        self.add(code, None, None, message, remedy.into());
    }

    fn of_group(&mut self, code: &str, group: &GroupName, message: String, remedy: impl Into<String>) {
        self.add(code, Some(group.clone()), None, message, remedy.into());
    }

    /// The same thing seen in several allocations is one finding, with the remedy for the first.
    fn of_alloc(&mut self, code: &str, alloc: &Allocation, message: String, remedy: impl Into<String>) {
        self.add(code, Some(alloc.group.clone()), Some(alloc.id), message, remedy.into());
    }

    fn add(&mut self, code: &str, group: Option<GroupName>, alloc: Option<AllocId>, message: String, remedy: String) {
        let room = !self.is_full();
        match self.0.iter_mut().find(|known| known.group == group && known.message == message) {
            Some(known) if known.allocations.len() < MAX_ALLOCS_NAMED => known.allocations.extend(alloc),
            None if room => {
                self.0.push(Finding { code: code.into(), group, allocations: Vec::from_iter(alloc), message, remedy });
            }
            _ => {}
        }
    }
}

fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// In whole seconds, rounded up.
fn time_until(time: Timestamp, now: Timestamp) -> Nanos {
    Nanos::seconds((time - now).to_std().as_secs_f64().ceil() as i64)
}

/// Text from a task or a driver, shortened to one line that ends a sentence.
fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 300;
    let text = &text[..text.floor_char_boundary(16 * MAX_CHARS)];
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut shown: String = line.trim_end_matches('.').chars().take(MAX_CHARS).collect();
    shown.push(if line.chars().count() > MAX_CHARS { '…' } else { '.' });
    shown
}
