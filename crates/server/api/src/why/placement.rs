//! Why allocations have not been placed.

use tarpan_model::{
    eval::{EvalStatus, Evaluation},
    id::{GroupName, JobId},
    job::{Job, TaskGroup},
    job_record::JobStatus,
    placement::PlacementMetrics,
    resources::Amount,
};

use super::{Findings, JobFacts, counted, quoted};

pub(super) fn find(facts: &JobFacts, findings: &mut Findings) {
    let JobFacts { job, evals, now, .. } = facts;
    let is_due = |eval: &Evaluation| eval.status == EvalStatus::Pending && eval.wait_until.is_none_or(|t| t <= *now);
    if evals.iter().any(|eval| is_due(eval)) {
        let (code, message, remedy) = if facts.scheduler_paused {
            let remedy = "Resume it with `tarpan operator scheduler set-config -pause-eval-broker=false`.";
            ("scheduler-paused", "The scheduler is paused, so it has not looked at the job.", remedy)
        } else {
            ("scheduling", "The scheduler has yet to look at the job's latest change.", "Ask again in a moment.")
        };
        findings.of_job(code, message.into(), remedy);
    }

    let processed = evals.iter().filter(|eval| !matches!(eval.status, EvalStatus::Pending | EvalStatus::Canceled));
    let Some(latest) =
        processed.max_by_key(|eval| (eval.status == EvalStatus::Blocked, eval.modify_index, eval.create_index))
    else {
        return;
    };
    if latest.status == EvalStatus::Failed && facts.quarantine.is_none() {
        let message = format!("The scheduler failed on the job: {}", quoted(&latest.description));
        findings.of_job("scheduler-failed", message, format!("Try again with `tarpan job eval {}`.", job.id));
    }
    for dependency in &latest.waiting_for {
        awaited(dependency, facts.dependencies.get(dependency).copied(), findings);
    }
    for (name, metrics) in &latest.failed {
        if let Some(group) = job.group(name).filter(|_| !findings.is_full()) {
            unplaced(job, group, metrics, findings);
        }
    }
}

fn awaited(id: &JobId, status: Option<JobStatus>, findings: &mut Findings) {
    let (state, remedy) = match status {
        None => ("does not exist", format!("Register {id:?} in the same namespace, or take it out of `depends_on`.")),
        Some(JobStatus::Dead) => ("has stopped or failed", format!("See `tarpan job why {id}`.")),
        Some(_) => ("is not ready yet", format!("See `tarpan job why {id}`.")),
    };
    findings.of_job("dependency", format!("The job waits for job {id:?}, which {state}."), remedy);
}

fn unplaced(job: &Job, group: &TaskGroup, metrics: &PlacementMetrics, findings: &mut Findings) {
    let name = &group.name;
    let before = findings.0.len();
    let of_all = |count: u32| format!("{count} of {}", counted(metrics.nodes_evaluated.max(count), "node"));
    if metrics.nodes_evaluated == 0 && metrics.quota_exhausted.is_empty() {
        no_nodes(job, name, metrics, findings);
    }
    for (reason, count) in &metrics.constraint_filtered {
        let (code, cause, remedy) = exclusion(group, reason);
        findings.of_group(code, name, format!("{cause} excludes {} for group {name:?}.", of_all(*count)), remedy);
    }
    for (dimension, count) in &metrics.dimension_exhausted {
        let (lack, remedy) = shortage(group, dimension);
        findings.of_group(
            "resources",
            name,
            format!("Group {name:?} does not fit on {}: {lack}.", of_all(*count)),
            remedy,
        );
    }
    for quota in &metrics.quota_exhausted {
        if quota == PlacementMetrics::BEHIND {
            let message = "Some nodes have seen a later state than the servers', in which this work may have run.";
            findings.of_job("recovering", message.into(), "See `tarpan operator recovery status`.");
            return;
        }
        if quota == PlacementMetrics::FULL {
            let message =
                format!("Environment {:?} has no room in its state for more of group {name:?}.", job.namespace);
            findings.of_group("state-limit", name, message, super::state_limit_remedy(job));
            return;
        }
        if quota == PlacementMetrics::SUSPENDED {
            let remedy = format!("Resume it with `tarpan env resume {}`.", job.namespace);
            findings.of_job("suspended", format!("Environment {:?} is suspended.", job.namespace), remedy);
            return;
        }
        let message = format!("Group {name:?} would exceed the quota of its namespace: {}", quoted(quota));
        findings.of_group("quota", name, message, "Raise the quota, or stop other work in the namespace.");
    }
    if findings.0.len() == before {
        let message = format!("No node was found for group {name:?}.");
        findings.of_group("unplaced", name, message, format!("See `tarpan job status {}`.", job.id));
    }
}

fn no_nodes(job: &Job, group: &GroupName, metrics: &PlacementMetrics, findings: &mut Findings) {
    let pool = &job.node_pool;
    let (message, remedy) = match metrics.nodes_in_pool {
        0 => (
            format!("Node pool {pool:?} has no node that is ready and eligible."),
            "Start a node in that pool, make one eligible, or change `node_pool`; `tarpan node status` lists them. A \
             node whose disk is full takes no work.",
        ),
        count => (
            format!(
                "Node pool {pool:?} has {}, but none is ready, eligible and in the datacenters {:?}.",
                counted(count, "node"),
                job.datacenters
            ),
            "Change `datacenters`, or make a node there eligible; `tarpan node status` lists them. A node whose disk \
             is full takes no work.",
        ),
    };
    findings.of_group("no-nodes", group, message, remedy);
}

fn exclusion(group: &TaskGroup, reason: &str) -> (&'static str, String, String) {
    let is_about =
        |word| reason.starts_with("missing ") && !reason.starts_with("missing property") && reason.contains(word);
    if is_about("drivers") {
        let mut drivers: Vec<_> = group.tasks.iter().map(|task| task.driver.to_string()).collect();
        drivers.sort();
        drivers.dedup();
        let remedy = "Enable the driver on a node; `tarpan node status -verbose NODE` shows why it is off.";
        ("driver", format!("The need for the driver {}", drivers.join(" and ")), remedy.into())
    } else if is_about("host volumes") {
        let sources: Vec<_> = group.volumes.values().map(|volume| format!("{:?}", volume.source)).collect();
        let remedy = "Add a `host_volume` of that name to a node's config, writable unless the job only reads it.";
        ("volume", format!("The need for the host volume {}", sources.join(" and ")), remedy.into())
    } else if is_about("network") {
        let remedy = "Give a node the `host_network`, or for bridge mode the CNI plugins and root.";
        ("network", format!("The job's network ({reason})"), remedy.into())
    } else {
        (
            "constraint",
            format!("The constraint `{reason}`"),
            "Loosen the constraint, or add a node that meets it.".into(),
        )
    }
}

fn shortage(group: &TaskGroup, dimension: &str) -> (String, String) {
    let needs = Amount::of_group(group, 0);
    let cores: u32 = group.tasks.iter().map(|task| u32::from(task.resources.cores)).sum();
    let (amount, setting) = match dimension {
        "cpu" if cores == 0 => (format!("{} MHz of CPU", needs.cpu), "resources.cpu"),
        "cpu" | "cores" => (counted(cores, "whole core"), "resources.cores"),
        "memory" => (format!("{} MB of memory", needs.memory_mb), "resources.memory"),
        "disk" => (format!("{} MB of disk", needs.disk_mb), "ephemeral_disk.size"),
        _ if dimension.contains("port") => {
            let remedy = "Use a dynamic port, stop what holds the port, or add a node.";
            return (format!("a port is not free ({dimension})"), remedy.into());
        }
        _ => return (format!("{dimension} is used up"), "Stop other work, or add a node.".into()),
    };
    (format!("it needs {amount}, and less is free"), format!("Lower `{setting}`, stop other work, or add a node."))
}
