use tarpan_model::{
    job::{Job, JobType, Parameterized, PayloadRule, Periodic},
    time::Nanos,
};
use tarpan_state::{
    Refusal,
    command::{DispatchJob, ForceLaunch, LaunchOnSchedule, RegisterJob},
};

use crate::{cluster, job, key};

#[test]
fn a_scheduled_time_launches_once_and_not_over_a_running_child() {
    let mut cluster = cluster();
    let periodic = Some(Periodic { enabled: true, prohibit_overlap: true, ..Periodic::default() });
    let parent = cluster.run(RegisterJob::new(Job { kind: JobType::Batch, periodic, ..job("tick", 1) })).unwrap();
    assert_eq!(parent.eval, None);
    let at = |time| LaunchOnSchedule { key: key("tick"), revision: parent.job.job_modify_index, time };

    cluster.now = cluster.now + Nanos::minutes(1);
    let child = cluster.run(at(cluster.now)).unwrap().unwrap();
    assert_eq!((child.job.id.as_str(), child.job.periodic.is_none()), ("tick/periodic-1000060", true));
    assert!(matches!(cluster.run(at(cluster.now)), Err(Refusal::Stale(_))));

    cluster.now = cluster.now + Nanos::minutes(1);
    assert!(cluster.run(at(cluster.now)).unwrap().is_none());
    cluster.run(ForceLaunch(key("tick"))).unwrap();
    cluster.run(ForceLaunch(key("tick"))).unwrap();
    assert_eq!(cluster.view.children(&key("tick")).count(), 3);
}

#[test]
fn a_dispatch_is_checked_against_the_parent_and_a_token_makes_it_happen_once() {
    let mut cluster = cluster();
    let rules =
        Parameterized { payload: PayloadRule::Required, meta_required: vec!["who".into()], meta_optional: vec![] };
    cluster
        .run(RegisterJob::new(Job { kind: JobType::Batch, parameterized_job: Some(rules), ..job("greet", 1) }))
        .unwrap();
    let good = DispatchJob {
        key: key("greet"),
        payload: b"hello".to_vec(),
        meta: [("who".into(), "you".into())].into(),
        idempotency_token: "once".into(),
        ..DispatchJob::default()
    };
    for (bad, expected) in [
        (DispatchJob { payload: vec![], ..good.clone() }, "required by"),
        (DispatchJob { payload: vec![0; 16385], ..good.clone() }, "maximum size"),
        (DispatchJob { meta: [].into(), ..good.clone() }, "[\"who\"]"),
        (DispatchJob { meta: [("why".into(), String::new())].into(), ..good.clone() }, "unpermitted"),
    ] {
        let refusal = cluster.run(bad).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
    let (first, again) = (cluster.run(good.clone()).unwrap(), cluster.run(good).unwrap());
    assert_eq!((first.job.meta["who"].as_str(), first.eval.is_some()), ("you", true));
    assert_eq!((&again.job.id, again.eval), (&first.job.id, None));
}
