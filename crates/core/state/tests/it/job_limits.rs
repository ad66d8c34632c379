//! Every command by which a job becomes the current version keeps the limits of a submitted one.

use std::sync::Arc;

use tarpan_model::{
    alloc::Allocation,
    cluster::{Format, JobHold},
    deployment::{Deployment, DeploymentStatus, GroupRollout},
    id::{AllocId, DeploymentId, NodeId},
    job::{Job, JobType, Parameterized, Periodic, ReschedulePolicy, Task, UpdateStrategy},
    node::NodeInfo,
    time::Nanos,
};
use tarpan_state::{Command, Plan, ScratchState, command::*};

use crate::{cluster, job, key};

const PAST_THE_LIMIT: &str = "by at most 1000";

/// As an earlier release admitted it.
fn with_canaries(mut job: Job) -> Job {
    job.task_groups[0].update = Some(UpdateStrategy { canary: 2_000_000_000, ..UpdateStrategy::default() });
    job
}

fn storing(job: Job) -> ScratchState {
    let mut cluster = cluster();
    cluster.run(RegisterJob::new(job)).unwrap();
    cluster
}

#[track_caller]
fn refused<C: Command>(cluster: &mut ScratchState, command: C, words: &str) {
    let refusal = cluster.run(command).err().expect("a refusal").to_string();
    assert!(refusal.contains(words), "{refusal}");
}

fn scale(count: u32) -> ScaleJob {
    ScaleJob { key: key("web"), group: "app".into(), count: Some(count), ..ScaleJob::default() }
}

fn periodic(job: Job) -> Job {
    let periodic = Periodic { enabled: true, spec: "* * * * *".into(), ..Periodic::default() };
    Job { kind: JobType::Batch, periodic: Some(periodic), ..job }
}

#[test]
fn a_stored_job_past_a_limit_can_shrink_and_stop_but_neither_grow_nor_come_back() {
    let mut cluster = storing(with_canaries(job("web", 2)));
    refused(&mut cluster, scale(3), PAST_THE_LIMIT);
    cluster.run(scale(1)).unwrap();
    cluster.run(StopJob { key: key("web"), ..StopJob::default() }).unwrap();
    refused(&mut cluster, RevertJob { key: key("web"), version: 0, ..RevertJob::default() }, PAST_THE_LIMIT);
    cluster.run(StopJob { key: key("web"), purge: true, ..StopJob::default() }).unwrap();
    assert!(cluster.view.job(&key("web")).is_none());
}

#[test]
fn counts_that_are_preserved_or_scaled_count_towards_the_servers_limit() {
    let mut cluster = storing(job("web", 8));
    refused(&mut cluster, ScaleJob { max_count: 10, ..scale(11) }, "job_max_count is 10");
    let mut two = job("web", 0);
    two.task_groups.extend(job("web", 8).task_groups);
    two.task_groups[1].name = "other".into();
    refused(&mut cluster, RegisterJob { preserve_counts: true, max_count: 10, ..RegisterJob::new(two) }, "up to 16");
}

#[test]
fn a_dispatch_is_validated_with_its_meta_and_token() {
    let rules = Parameterized { meta_optional: vec!["a".into(), "b".into()], ..Parameterized::default() };
    let mut parent = Job { kind: JobType::Batch, parameterized_job: Some(rules), ..job("web", 1) };
    parent.task_groups[0].tasks.push(Task::default());
    let mut cluster = storing(parent);
    let with = |a: usize, b: usize| DispatchJob {
        key: key("web"),
        meta: [("a".into(), "x".repeat(a)), ("b".into(), "${NOMAD_META_a}".repeat(b))].into(),
        ..DispatchJob::default()
    };
    refused(&mut cluster, with(1_000_000, 100_000), "over 128 KiB");
    refused(&mut cluster, with(100_000, 8000), "640 KiB");
    refused(&mut cluster, DispatchJob { idempotency_token: "x".repeat(1025), ..with(1, 1) }, "at most 1024");
    let many = (0..2001).map(|n| (n.to_string(), String::new())).collect();
    refused(&mut cluster, DispatchJob { meta: many, ..with(1, 1) }, "more than 2000 entries");

    let once = DispatchJob { idempotency_token: "once".into(), ..with(1000, 10) };
    let first = cluster.run(once.clone()).unwrap().job;
    cluster.run(StopJob { key: first.key(), ..StopJob::default() }).unwrap();
    assert_eq!(cluster.run(once.clone()).unwrap().job.id, first.id);
    cluster.run(StopJob { key: first.key(), purge: true, ..StopJob::default() }).unwrap();
    assert_ne!(cluster.run(once).unwrap().job.id, first.id, "the token goes with its child");
}

#[test]
fn a_refused_launch_ends_the_schedule_until_the_next_version() {
    let mut cluster = storing(periodic(with_canaries(job("web", 1))));
    let record = |cluster: &ScratchState| cluster.view.job_entry(&key("web")).unwrap().record().unwrap().clone();
    let next = |cluster: &ScratchState| record(cluster).next_launch(cluster.view.job(&key("web")).unwrap());
    refused(&mut cluster, ForceLaunch(key("web")), PAST_THE_LIMIT);

    cluster.now = next(&cluster).unwrap();
    let launch = LaunchOnSchedule { key: key("web"), revision: record(&cluster).revision, time: cluster.now };
    assert!(cluster.run(launch).unwrap().is_none());
    assert!(record(&cluster).launch_refusal.as_ref().unwrap().contains(PAST_THE_LIMIT));
    assert_eq!(next(&cluster), None);

    cluster.now = cluster.now + Nanos::hours(1);
    cluster.run(RegisterJob::new(periodic(job("web", 1)))).unwrap();
    assert_eq!(next(&cluster), Some(cluster.now + Nanos::minutes(1)));
}

#[test]
fn a_stored_job_with_policies_past_the_limits_goes_on_launching() {
    let mut lavish = periodic(job("web", 1));
    lavish.task_groups[0].reschedule_policy = Some(ReschedulePolicy { attempts: 99_999, ..Default::default() });
    assert!(tarpan_model::validate::validate(&lavish).is_err());
    storing(lavish).run(ForceLaunch(key("web"))).unwrap();
}

#[test]
fn launches_forced_within_one_second_take_the_seconds_before_it() {
    let mut cluster = storing(periodic(job("web", 1)));
    for earlier in 0..40 {
        let child = cluster.run(ForceLaunch(key("web"))).unwrap().job;
        assert_eq!(child.id.as_str(), format!("web/periodic-{}", 1_000_000 - earlier));
    }
}

#[test]
fn a_deployment_fails_without_reverting_to_a_version_past_a_limit() {
    let mut cluster = storing(with_canaries(job("web", 1)));
    cluster.run(SetJobStable { key: key("web"), version: 0, stable: true }).unwrap();
    let new = cluster.run(RegisterJob::new(job("web", 1))).unwrap().job;
    let id = DeploymentId::from_u128(1);
    let mut plan = Plan::empty(&cluster.view, &key("web"));
    plan.new_deployment = Some(Deployment {
        id,
        job_key: key("web"),
        job_revision: new.job_modify_index,
        groups: [("app".into(), GroupRollout { auto_revert: true, ..GroupRollout::default() })].into(),
        ..Deployment::default()
    });
    cluster.run(plan).unwrap();

    assert_eq!(cluster.run(FailDeployment::by_hand(id)).unwrap().reverted_to, None);
    let failed = cluster.view.deployment(id).unwrap();
    assert_eq!(failed.status(), DeploymentStatus::Failed);
    assert!(failed.description().contains(PAST_THE_LIMIT), "{}", failed.description());
    assert_eq!(cluster.view.job(&key("web")), Some(&new));
}

#[test]
fn a_job_that_a_node_brings_runs_on_but_stays_held_if_it_is_past_a_limit() {
    let (mut cluster, node) = (cluster(), NodeId::from_u128(1));
    cluster.run(BeginEpoch { format: Format::CURRENT }).unwrap();
    let info = Arc::new(NodeInfo { id: node, pool: "default".into(), format: Format::CURRENT, ..NodeInfo::default() });
    cluster.run(RegisterNode { info, secret_digest: Default::default() }).unwrap();
    cluster.run(RecoverWith(vec![node])).unwrap();
    let job = Arc::new(with_canaries(job("web", 2)));
    let alloc = Allocation::new(AllocId::from_u128(1), job.clone(), "app".into(), 0);
    cluster.run(AdoptAllocs { node, job, allocs: vec![alloc.record.clone()] }).unwrap();

    refused(&mut cluster, ReleaseJob(key("web")), PAST_THE_LIMIT);
    refused(&mut cluster, scale(1), PAST_THE_LIMIT);
    assert_eq!(cluster.view.job_entry(&key("web")).unwrap().hold(), Some(JobHold::Unknown));
    assert!(cluster.view.alloc(alloc.id).unwrap().is_live());
    cluster.run(StopJob { key: key("web"), ..StopJob::default() }).unwrap();
}

#[test]
fn scaling_events_do_not_pile_up() {
    let mut cluster = storing(job("web", 1));
    for _ in 0..20 {
        cluster.run(ScaleJob { count: None, message: "x".repeat(60_000), ..scale(0) }).unwrap();
    }
    assert_eq!(cluster.view.job_entry(&key("web")).unwrap().record().unwrap().scaling_events.len(), 5);
}
