//! Why allocations that have been placed are not running well.

use tarpan_model::{
    alloc::{Allocation, ClientStatus, DesiredStatus},
    job_record::JobStatus,
    node::NodeStatus,
    service::CheckStatus,
    task_state::{Exit, TaskEvent, TaskEventType as Event, TaskPhase, TaskState},
    time::Nanos,
};

use super::{Findings, JobFacts, counted, quoted, time_until};

/// A task that has run for this long since its last restart has recovered.
const STEADY: Nanos = Nanos::minutes(1);

pub(super) fn find(facts: &JobFacts, findings: &mut Findings) {
    let processed = [&facts.deployment, &facts.reverted].map(|it| it.as_ref().filter(|it| !it.is_active()));
    for alloc in &facts.allocs {
        if alloc.desired == DesiredStatus::Run && alloc.lineage().next.is_none() {
            wanted(facts, alloc, findings);
        } else if alloc.awaits_operator() && alloc.holds_slot() && alloc.transition.force_reschedule.is_none() {
            replacement(facts, alloc, findings);
        } else if alloc.was_stopped_by_user() && alloc.holds_slot() && facts.status == JobStatus::Dead {
            let message =
                format!("An allocation of group {:?} was stopped, and has no reschedule attempts left.", alloc.group);
            let remedy = format!("To run it anew, `tarpan job stop {0}` and `tarpan job start {0}`.", alloc.job_key.id);
            findings.of_alloc("no-reschedule", alloc, message, remedy);
        } else if alloc.is_unhealthy()
            && processed.iter().flatten().any(|it| Some(it.id) == alloc.deployment_id && super::rollout::has_failed(it))
        {
            causes(facts, alloc, findings);
        }
    }
}

fn wanted(facts: &JobFacts, alloc: &Allocation, findings: &mut Findings) {
    let node = facts.nodes.get(&alloc.node_id);
    let node_name = node.map_or_else(|| alloc.node_id.short(), |node| node.info.name.clone());
    match alloc.status() {
        ClientStatus::Complete => {}
        ClientStatus::Failed => {
            causes(facts, alloc, findings);
            replacement(facts, alloc, findings);
        }
        ClientStatus::Pending | ClientStatus::Running if node.is_some_and(|node| node.status == NodeStatus::Ready) => {
            if !causes(facts, alloc, findings) && alloc.status() == ClientStatus::Pending {
                let latest = alloc.observed.tasks.iter().flat_map(|task| &task.events).max_by_key(|event| event.time);
                let doing = latest.map_or_else(|| "its node has not reported yet.".into(), |it| quoted(&it.message));
                let remedy = format!("Wait, or see `tarpan alloc status {}`.", alloc.id.short());
                findings.of_alloc("starting", alloc, format!("Group {:?} is starting: {doing}", alloc.group), remedy);
            }
        }
        ClientStatus::Pending | ClientStatus::Running | ClientStatus::Lost | ClientStatus::Unknown => {
            let message = format!("Node {node_name:?}, which had group {:?}, has gone silent.", alloc.group);
            findings.of_alloc(
                "node-silent",
                alloc,
                message,
                "Check the agent on that node, and its way to the servers.",
            );
        }
    }
}

/// Returns whether it found any.
fn causes(facts: &JobFacts, alloc: &Allocation, findings: &mut Findings) -> bool {
    let mut found = false;
    for task in &alloc.observed.tasks {
        if let Some((code, message, remedy)) = task_problem(facts, alloc, task) {
            findings.of_alloc(code, alloc, message, remedy);
            found = true;
        }
    }
    for service in &alloc.observed.services {
        for check in service.checks.iter().filter(|check| check.status == CheckStatus::Critical) {
            let message =
                format!("Check {:?} of service {:?} fails: {}", check.name, service.name, quoted(&check.output));
            let remedy = format!(
                "Make the task answer it at {}:{}, or correct the check; see `tarpan alloc checks {}`.",
                service.address,
                service.port,
                alloc.id.short()
            );
            findings.of_alloc("check", alloc, message, remedy);
            found = true;
        }
    }
    if let Some(event) = latest(alloc.observed.tasks.iter(), Event::AllocUnhealthy).filter(|_| !found) {
        let message = format!("Group {:?} was judged unhealthy: {}", alloc.group, quoted(&event.message));
        let remedy = "Fix the task or its checks, or allow more time with `update.healthy_deadline`.";
        if alloc.is_unhealthy() {
            findings.of_alloc("unhealthy", alloc, message, remedy);
            found = true;
        }
    }
    found
}

fn latest<'a>(tasks: impl Iterator<Item = &'a TaskState>, kind: Event) -> Option<&'a TaskEvent> {
    tasks.flat_map(|task| &task.events).filter(|event| event.kind == kind).max_by_key(|event| event.time)
}

fn task_problem(facts: &JobFacts, alloc: &Allocation, task: &TaskState) -> Option<(&'static str, String, String)> {
    let is_fine = match task.phase {
        TaskPhase::Pending => false,
        TaskPhase::Running => task.restarts < 2 || task.started_at.is_some_and(|at| facts.now - at > STEADY),
        TaskPhase::Dead => !task.failed,
    };
    if is_fine {
        return None;
    }
    let name = &task.name;
    let status = format!("see `tarpan alloc status {}`", alloc.id.short());
    if let Some(event) = latest([task].into_iter(), Event::RestoreFailed).filter(|_| task.quarantined) {
        let remedy = "Look in that agent's log for what happened, and change the job.";
        return Some(("quarantined", quoted(&event.message), remedy.into()));
    }
    let is_last = |event| task.events.last().is_some_and(|last| std::ptr::eq(last, event));
    task.events.iter().rev().find_map(|event| {
        let said = quoted(&event.message);
        let cannot_start = format!("Task {name:?} cannot start: {said}");
        Some(match event.kind {
            Event::Terminated => return ended(alloc, task, event.exit?),
            Event::DriverFailure if event.message.to_lowercase().contains("image") => {
                ("image", cannot_start, "Correct the image's name, or give the task `auth` for its registry.".into())
            }
            Event::DriverFailure | Event::FailedValidation => {
                ("driver-failure", cannot_start, format!("Correct the task's `config`; {status}."))
            }
            Event::ArtifactDownloadFailed => (
                "artifact",
                cannot_start,
                "Check the artifact's source and checksum, and that the node reaches it.".into(),
            ),
            Event::Template if is_last(event) && !task.failed => (
                "template",
                format!("Task {name:?} is held up by a template: {said}"),
                "Write the variable with `tarpan var put`, or start the service; the task then starts by itself."
                    .into(),
            ),
            Event::SetupFailure | Event::HookFailed | Event::RestoreFailed => {
                ("setup", cannot_start, format!("Correct the job or the node; {status}."))
            }
            Event::NotRestarting => return None,
            _ if event.fails_task => {
                ("task-failed", format!("Task {name:?} failed: {said}"), format!("Correct the job; {status}."))
            }
            _ => return None,
        })
    })
}

fn ended(alloc: &Allocation, task: &TaskState, exit: Exit) -> Option<(&'static str, String, String)> {
    let name = &task.name;
    if exit.out_of_memory {
        let remedy = "Raise `resources.memory` or `resources.memory_max`.";
        return Some(("out-of-memory", format!("Task {name:?} was killed for using too much memory."), remedy.into()));
    }
    // One that is restarted on request ends too, and that is no crash.
    let mut before = task.events.iter().rev().skip_while(|event| event.kind != Event::Terminated).skip(1);
    let cause = before.find(|event| matches!(event.kind, Event::Started | Event::RestartSignaled));
    if let Some(asked) = cause.filter(|event| event.kind == Event::RestartSignaled) {
        let message = format!("Task {name:?} was restarted: {}", quoted(&asked.message));
        let remedy = format!("If a check asked for that, see `tarpan alloc checks {}`.", alloc.id.short());
        return (task.phase != TaskPhase::Running).then_some(("restarted", message, remedy));
    }
    let how = match (exit.code, exit.signal) {
        (_, Some(signal)) => format!("was killed by signal {signal}"),
        (Some(code), None) => format!("exited with code {code}"),
        (None, None) => "ended while nothing watched it".into(),
    };
    let remedy = if exit.code == Some(0) && !alloc.job.kind.is_batch() {
        "A service must keep running: keep its command in the foreground, or make the job `type = \"batch\"`.".into()
    } else {
        format!("Read its output with `tarpan alloc logs -stderr {} {name}`.", alloc.id.short())
    };
    Some(match task.restarts {
        0 => ("exited", format!("Task {name:?} {how}."), remedy),
        restarts => {
            let restarts = counted(restarts, "restart");
            ("crash-loop", format!("Task {name:?} keeps ending: after {restarts}, it last {how}."), remedy)
        }
    })
}

fn replacement(facts: &JobFacts, alloc: &Allocation, findings: &mut Findings) {
    let group = &alloc.group;
    let force = format!("`tarpan job eval -force-reschedule {}`", alloc.job_key.id);
    let find = |id| facts.evals.binary_search_by_key(&id, |eval| eval.id).ok().map(|at| &facts.evals[at]);
    let followup = alloc.lineage().followup_eval.and_then(find);
    let policy = alloc.task_group().and_then(|group| group.reschedule_policy.as_ref());
    if alloc.awaits_operator() {
        let message = format!("Nobody can tell whether the work of group {group:?} was done, so it is not repeated.");
        findings.of_alloc("in-doubt", alloc, message, format!("If it was not done, run it again with {force}."));
    } else if let Some(due) = followup.and_then(|eval| eval.wait_until).filter(|due| *due > facts.now) {
        let wait = time_until(due, facts.now);
        let message = format!("A failed allocation of group {group:?} will be replaced in {wait}.");
        findings.of_alloc("reschedule-delay", alloc, message, format!("Wait, or replace it now with {force}."));
    } else if alloc.was_rejected_by_node()
        || policy.is_some_and(|policy| policy.is_enabled() && alloc.has_reschedules_left(policy, alloc.ended_at()))
    {
        let message = format!("A failed allocation of group {group:?} has not been replaced yet.");
        findings.of_alloc("failed", alloc, message, "Fix the cause and run the job again.");
    } else {
        let message = format!("A failed allocation of group {group:?} has no reschedule attempts left.");
        findings.of_alloc(
            "no-reschedule",
            alloc,
            message,
            format!("Fix the cause and run the job again, or use {force}."),
        );
    }
}
