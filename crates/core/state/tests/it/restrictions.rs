//! No command starts what an environment does not allow, also of a job that was stored before the rule.

use tarpan_driver_spec::DriverKind;
use tarpan_model::{
    deployment::{Deployment, GroupRollout},
    id::DeploymentId,
    job::{Job, JobType, Parameterized, Periodic, Task},
    restrictions::{NameFilter, Restrictions},
};
use tarpan_state::{Command, Plan, ScratchState, command::*};

use crate::{cluster, job, key};

const WORDS: &str = "the driver \"raw_exec\" of task \"main\" in group \"app\" is not allowed in namespace \"default\"";

fn with_driver(driver: DriverKind) -> Job {
    let mut job = job("web", 2);
    job.task_groups[0].tasks = vec![Task { name: "main".into(), driver, ..Task::default() }];
    job
}

fn disable(cluster: &mut ScratchState, drivers: &[&str]) {
    let drivers = NameFilter { disabled: drivers.iter().map(ToString::to_string).collect(), ..NameFilter::default() };
    let restrictions = Some(Restrictions { drivers, ..Restrictions::default() });
    cluster.run(PutEnvironment { restrictions, ..PutEnvironment::named("default") }).unwrap();
}

fn stored_before_the_rule(job: Job) -> ScratchState {
    let mut cluster = cluster();
    cluster.run(RegisterJob::new(job)).unwrap();
    disable(&mut cluster, &["raw_exec"]);
    cluster
}

#[track_caller]
fn refused<C: Command>(cluster: &mut ScratchState, command: C) {
    let refusal = cluster.run(command).err().expect("a refusal").to_string();
    assert!(refusal.contains(WORDS), "{refusal}");
}

#[test]
fn a_job_can_shrink_and_stop_but_neither_grow_nor_come_back() {
    let mut cluster = stored_before_the_rule(with_driver(DriverKind::RawExec));
    let scale = |count| ScaleJob { key: key("web"), group: "app".into(), count: Some(count), ..ScaleJob::default() };
    cluster.run(PutEnvironment { cpu: Some(1000), ..PutEnvironment::named("default") }).unwrap();
    refused(&mut cluster, RegisterJob::new(with_driver(DriverKind::RawExec)));
    refused(&mut cluster, scale(3));
    cluster.run(scale(1)).unwrap();
    cluster.run(StopJob { key: key("web"), ..StopJob::default() }).unwrap();
    refused(&mut cluster, RevertJob { key: key("web"), version: 0, ..RevertJob::default() });
}

#[test]
fn a_dispatch_is_refused() {
    let parameterized_job = Some(Parameterized::default());
    let parent = Job { kind: JobType::Batch, parameterized_job, ..with_driver(DriverKind::RawExec) };
    refused(&mut stored_before_the_rule(parent), DispatchJob { key: key("web"), ..DispatchJob::default() });
}

#[test]
fn a_schedule_rests_until_the_rule_is_lifted() {
    let periodic = Some(Periodic { enabled: true, spec: "* * * * *".into(), ..Periodic::default() });
    let mut cluster =
        stored_before_the_rule(Job { kind: JobType::Batch, periodic, ..with_driver(DriverKind::RawExec) });
    let record = |cluster: &ScratchState| cluster.view.job_entry(&key("web")).unwrap().record().unwrap().clone();
    let launch = |cluster: &mut ScratchState| {
        cluster.now = record(cluster).next_launch(cluster.view.job(&key("web")).unwrap()).unwrap();
        cluster
            .run(LaunchOnSchedule { key: key("web"), revision: record(cluster).revision, time: cluster.now })
            .unwrap()
    };
    refused(&mut cluster, ForceLaunch(key("web")));
    assert!(launch(&mut cluster).is_none());
    assert!(record(&cluster).launch_refusal.as_ref().unwrap().contains(WORDS));
    disable(&mut cluster, &[]);
    assert!(launch(&mut cluster).is_some());
}

#[test]
fn a_failed_deployment_does_not_go_back_to_it() {
    let mut cluster = stored_before_the_rule(with_driver(DriverKind::RawExec));
    cluster.run(SetJobStable { key: key("web"), version: 0, stable: true }).unwrap();
    let registered = cluster.run(RegisterJob::new(with_driver(DriverKind::Exec))).unwrap();
    let id = DeploymentId::from_u128(1);
    let mut plan = Plan::empty(&cluster.view, &key("web"));
    plan.new_deployment = Some(Deployment {
        id,
        job_key: key("web"),
        job_revision: registered.job.job_modify_index,
        groups: [("app".into(), GroupRollout { auto_revert: true, ..GroupRollout::default() })].into(),
        ..Deployment::default()
    });
    cluster.run(plan).unwrap();
    assert_eq!(cluster.run(FailDeployment::by_hand(id)).unwrap().reverted_to, None);
    assert!(cluster.view.deployment(id).unwrap().description().contains(WORDS));
}
