use tarpan_model::job::{Dependency, Job, JobType, Scaling};
use tarpan_state::{
    ScratchState, Topic,
    command::{RegisterJob, RevertJob, ScaleJob, SetJobStable, StopJob, TagVersion},
};

use crate::{cluster, job, key};

fn history(cluster: &ScratchState) -> Vec<u64> {
    cluster.view.job_entry(&key("web")).unwrap().history().map(|version| version.job.version).collect()
}

fn refusal(cluster: &mut ScratchState, command: RegisterJob) -> String {
    let before = cluster.view.index();
    let refusal = cluster.run(command).unwrap_err().to_string();
    assert_eq!(cluster.view.index(), before);
    refusal
}

#[test]
fn only_a_change_makes_a_version_and_a_purge_starts_again() {
    let mut cluster = cluster();
    for count in [1, 1, 2] {
        assert!(cluster.run(RegisterJob::new(job("web", count))).unwrap().eval.is_some());
    }
    cluster.run(StopJob { key: key("web"), ..StopJob::default() }).unwrap();
    let reverted = cluster
        .run(RevertJob { key: key("web"), version: 0, enforce_prior_version: Some(2), submitted_by: None })
        .unwrap()
        .job;
    assert_eq!((reverted.stop, reverted.task_groups[0].count), (false, 1));
    assert_eq!(history(&cluster), [3, 2, 1, 0]);

    cluster.run(StopJob { key: key("web"), purge: true, ..StopJob::default() }).unwrap();
    assert!(cluster.view.job(&key("web")).is_none());
    cluster.run(RegisterJob::new(job("web", 1))).unwrap();
    assert_eq!(history(&cluster), [0]);
}

#[test]
fn history_keeps_six_versions_the_tagged_ones_and_the_newest_stable_one() {
    let mut cluster = cluster();
    for count in 0..12 {
        cluster.run(RegisterJob::new(job("web", count))).unwrap();
        if count == 1 {
            cluster
                .run(TagVersion { key: key("web"), version: None, name: "gold".into(), description: String::new() })
                .unwrap();
        }
        if count == 2 || count == 3 {
            cluster.run(SetJobStable { key: key("web"), version: count.into(), stable: true }).unwrap();
        }
    }
    assert_eq!(history(&cluster), [11, 10, 9, 8, 7, 6, 3, 1]);
}

#[test]
fn a_registration_that_cannot_work_names_the_cause() {
    let mut cluster = cluster();
    let after = |id, other: &str| Job { depends_on: vec![Dependency { job: other.into() }], ..job(id, 1) };
    cluster.run(RegisterJob::new(after("web", "api"))).unwrap();
    cluster.run(RegisterJob::new(after("api", "db"))).unwrap();
    for (job, expected) in [
        (after("db", "web"), "db -> web -> api -> db"),
        (after("db", "db"), "db -> db"),
        (Job { kind: JobType::Batch, ..job("web", 1) }, "from type \"service\" to \"batch\""),
        (Job { namespace: "nope".into(), ..job("web", 1) }, "nonexistent namespace \"nope\""),
        (Job { node_pool: "gpu".into(), ..job("web", 1) }, "nonexistent node pool \"gpu\""),
    ] {
        let refusal = refusal(&mut cluster, RegisterJob::new(job));
        assert!(refusal.contains(expected), "{refusal}");
    }
    let stale = RegisterJob { enforce_index: Some(1), ..RegisterJob::new(job("web", 2)) };
    assert!(refusal(&mut cluster, stale).ends_with("conflicting job modify index: 2"));
}

#[test]
fn scaling_keeps_to_the_bounds_unless_told_otherwise() {
    let mut cluster = cluster();
    let mut web = job("web", 1);
    web.task_groups[0].scaling = Some(Scaling { min: 1, max: 3, ..Scaling::default() });
    cluster.run(RegisterJob::new(web)).unwrap();
    let scale = |count| ScaleJob { key: key("web"), group: "app".into(), count: Some(count), ..ScaleJob::default() };
    assert!(cluster.run(scale(4)).unwrap_err().to_string().contains("4 > 3"));
    assert_eq!(cluster.run(ScaleJob { policy_override: true, ..scale(4) }).unwrap().job.task_groups[0].count, 4);
    for _ in 0..30 {
        cluster.run(ScaleJob { count: None, ..scale(0) }).unwrap();
    }
    assert_eq!(history(&cluster), [1, 0]);
    assert_eq!(cluster.view.job_entry(&key("web")).unwrap().record().unwrap().scaling_events.len(), 20);
}

#[test]
fn a_job_has_an_index_of_its_own() {
    let mut cluster = cluster();
    cluster.run(RegisterJob::new(job("web", 1))).unwrap();
    cluster.run(RegisterJob::new(job("db", 1))).unwrap();
    assert_eq!(["web", "db"].map(|id| cluster.view.index_of(&Topic::Job(key(id)))), [2, 3]);
}
