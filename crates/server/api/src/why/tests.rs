//! The findings for jobs with various problems.

use std::sync::Arc;

use tarpan_model::{
    alloc::{Allocation, ClientStatus, HealthVerdict},
    deployment::{Deployment, GroupRollout},
    eval::{EvalStatus, Evaluation},
    id::{AllocId, EvalId, NodeId},
    job::{Job, Resources, Task, TaskGroup},
    placement::PlacementMetrics,
    service::{CheckResult, CheckStatus, ServiceInstance},
    task_state::{Exit, TaskEvent, TaskEventType as Event, TaskPhase, TaskState},
    time::Timestamp,
};

use super::{JobFacts, explain};

fn web() -> JobFacts {
    let resources = Resources { memory_mb: 4096, ..Resources::default() };
    let tasks = vec![Task { name: "t".into(), resources, ..Task::default() }];
    let task_groups = vec![TaskGroup { name: "g".into(), count: 2, tasks, ..TaskGroup::default() }];
    let job = Job { id: "web".into(), task_groups, ..Job::default() };
    JobFacts { job: job.into(), nodes: [(NodeId::default(), Arc::default())].into(), ..JobFacts::default() }
}

/// `web` with two allocations in the same state.
fn placed(status: ClientStatus, change: impl Fn(&mut Allocation)) -> JobFacts {
    let mut facts = web();
    for index in 0..2 {
        let mut alloc = Allocation::new(AllocId::from_u128(index.into()), facts.job.clone(), "g".into(), index);
        alloc.observed.status = status;
        change(&mut alloc);
        facts.allocs.push(alloc.into());
    }
    facts
}

fn task(phase: TaskPhase, restarts: u32, events: &[(Event, &str)]) -> Vec<TaskState> {
    let event = |&(kind, message): &(Event, &str)| TaskEvent {
        kind,
        message: message.into(),
        exit: (kind == Event::Terminated).then_some(Exit { code: Some(3), ..Exit::default() }),
        ..TaskEvent::default()
    };
    let (failed, events) = (phase == TaskPhase::Dead, events.iter().map(event).collect());
    vec![TaskState { name: "t".into(), phase, failed, restarts, events, ..TaskState::default() }]
}

#[track_caller]
fn check(facts: &JobFacts, expected: &[&str]) {
    let why = explain(facts);
    let said: Vec<_> = why.findings.iter().map(|it| format!("{}: {}", it.code, it.message)).collect();
    assert_eq!(said, expected);
    assert_eq!(why.settled, expected.is_empty());
}

#[test]
fn a_running_job_is_settled() {
    let facts = placed(ClientStatus::Running, |alloc| alloc.observed.tasks = task(TaskPhase::Running, 0, &[]));
    check(&facts, &[]);
    assert_eq!(explain(&facts).summary, "Job \"web\" has 2 of 2 allocations running.");
}

#[test]
fn an_unplaced_job_names_what_excluded_how_many_nodes() {
    let metrics = PlacementMetrics {
        nodes_evaluated: 5,
        constraint_filtered: [("${meta.driver} = a".into(), 3)].into(),
        dimension_exhausted: [("memory".into(), 2)].into(),
        ..PlacementMetrics::default()
    };
    let (failed, waiting_for) = ([("g".into(), metrics)].into(), vec!["db".into()]);
    let blocked = Evaluation { status: EvalStatus::Blocked, failed, waiting_for, ..Evaluation::default() };
    check(
        &JobFacts { evals: vec![blocked.into()], ..web() },
        &[
            "dependency: The job waits for job \"db\", which does not exist.",
            "constraint: The constraint `${meta.driver} = a` excludes 3 of 5 nodes for group \"g\".",
            "resources: Group \"g\" does not fit on 2 of 5 nodes: it needs 4096 MB of memory, and less is free.",
        ],
    );
}

#[test]
fn a_crash_loop_is_reported_once_with_its_exit_code_and_the_wait_for_a_replacement() {
    let mut facts = placed(ClientStatus::Failed, |alloc| {
        alloc.observed.tasks = task(TaskPhase::Dead, 2, &[(Event::Terminated, ""), (Event::NotRestarting, "")]);
        alloc.lineage_mut().followup_eval = Some(EvalId::default());
    });
    let wait_until = Some(Timestamp::from_unix_seconds(90));
    facts.evals.push(Evaluation { wait_until, ..Evaluation::default() }.into());
    check(
        &facts,
        &[
            "crash-loop: Task \"t\" keeps ending: after 2 restarts, it last exited with code 3.",
            "reschedule-delay: A failed allocation of group \"g\" will be replaced in 1m30s.",
        ],
    );
    assert_eq!(explain(&facts).findings[0].allocations.len(), 2);
}

#[test]
fn a_task_that_cannot_start_is_quoted() {
    for (kind, message, expected) in [
        (Event::DriverFailure, "no such\nimage x", "image: Task \"t\" cannot start: no such image x."),
        (Event::Template, "needs a/b.", "template: Task \"t\" is held up by a template: needs a/b."),
        (Event::Driver, "Downloading", "starting: Group \"g\" is starting: Downloading."),
    ] {
        let tasks = task(TaskPhase::Pending, 0, &[(kind, message)]);
        check(&placed(ClientStatus::Pending, |alloc| alloc.observed.tasks = tasks.clone()), &[expected]);
    }
}

#[test]
fn a_deployment_waits_for_a_check_and_then_for_promotion() {
    let rollout = GroupRollout { desired_canaries: 2, desired_total: 2, ..GroupRollout::default() };
    let deployment = Some(Arc::new(Deployment { groups: [("g".into(), rollout)].into(), ..Deployment::default() }));
    let with_check = |status: CheckStatus| {
        let result = CheckResult { name: "up".into(), status, output: "refused".into(), ..CheckResult::default() };
        let facts = placed(ClientStatus::Running, |alloc| {
            alloc.deployment_id = Some(Default::default());
            alloc.health =
                (status == CheckStatus::Passing).then_some(HealthVerdict { healthy: true, ..HealthVerdict::default() });
            let checks = vec![result.clone()];
            alloc.observed.services = vec![ServiceInstance { name: "s".into(), checks, ..ServiceInstance::default() }];
        });
        JobFacts { deployment: deployment.clone(), ..facts }
    };
    check(
        &with_check(CheckStatus::Critical),
        &[
            "check: Check \"up\" of service \"s\" fails: refused.",
            "deploying: Group \"g\" is deploying: 0 of 2 canary allocations healthy.",
        ],
    );
    check(
        &with_check(CheckStatus::Passing),
        &["promotion: The canaries of group \"g\" are healthy and wait to be promoted."],
    );
}
