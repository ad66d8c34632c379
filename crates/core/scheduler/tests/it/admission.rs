//! A plan meets a state that has changed since it was made.

use tarpan_model::{
    alloc::{AllocReport, ClientStatus, HealthVerdict, Observed},
    time::Timestamp,
};
use tarpan_state::{Refusal, command::*};

use crate::{cluster::Cluster, sketch};

/// `web` runs on `a`, and a plan that scales it up is overtaken by `change`. Returns why it is then refused.
fn refusal_after(change: fn(&mut Cluster)) -> Option<String> {
    let mut cluster = Cluster::new();
    cluster.node("a", "mem=1000 dynamic_ports=2");
    cluster.schedule("web", "port=http");
    let eval = cluster.register("web", "port=http count=2");
    let plan = cluster.plan(eval);
    change(&mut cluster);
    match cluster.state.run(plan) {
        Ok(()) => None,
        Err(Refusal::Stale(why)) => Some(why),
        Err(other) => panic!("{other}"),
    }
}

#[track_caller]
fn stale(cause: &str, change: fn(&mut Cluster)) {
    let why = refusal_after(change).expect("the plan is applied");
    assert!(why.contains(cause), "{why}");
}

fn report(cluster: &mut Cluster, status: ClientStatus) {
    let alloc = cluster.live("web").remove(0);
    let report = AllocReport {
        id: alloc.id,
        observed: Observed { status, ..Observed::default() },
        health: Some(HealthVerdict { healthy: true, time: Timestamp(1) }),
        deployment_id: alloc.deployment_id,
    };
    cluster.run(ReportAllocs { node: alloc.node_id, reports: vec![report] });
}

#[test]
fn racing_plans_cannot_overcommit() {
    stale("run out of memory", |cluster| _ = cluster.schedule("rival", "mem=850"));
    stale("port collision", |cluster| _ = cluster.schedule("rival", "port=http"));
    stale("quota", |cluster| _ = cluster.run(PutEnvironment { allocs: Some(1), ..PutEnvironment::named("default") }));
}

#[test]
fn a_plan_is_refused_once_what_it_rests_on_has_changed() {
    stale("another version", |cluster| _ = cluster.register("web", "count=3"));
    stale("suspended", |cluster| {
        _ = cluster.run(PutEnvironment { suspended: Some(true), ..PutEnvironment::named("default") })
    });
    stale("node", |cluster| _ = cluster.run(SetEligibility { id: sketch::node("a", "").id, eligible: false }));
    stale("node", |cluster| _ = cluster.node("a", "mem=1000 rack=moved"));
    stale("allocation", |cluster| report(cluster, ClientStatus::Failed));
    stale("allocation", |cluster| _ = cluster.run(StopAlloc { id: cluster.live("web")[0].id, ..StopAlloc::default() }));
    stale("deployment", |cluster| {
        _ = cluster.run(FailDeployment::by_hand(cluster.live("web")[0].deployment_id.unwrap()))
    });
    stale("has been dealt with", |cluster| _ = cluster.schedule("web", "port=http count=2"));
}

#[test]
fn other_changes_leave_a_plan_good() {
    assert_eq!(refusal_after(|cluster| _ = cluster.schedule("rival", "mem=800")), None);
    assert_eq!(refusal_after(|cluster| _ = cluster.node("b", "")), None);
}

#[test]
fn an_update_in_place_keeps_a_report_that_overtook_it_but_not_the_old_verdict() {
    let mut cluster = Cluster::new();
    cluster.node("a", "");
    cluster.schedule("web", "");
    let eval = cluster.register("web", "kill_timeout=9s");
    let plan = cluster.plan(eval);
    report(&mut cluster, ClientStatus::Running);
    cluster.run(plan);
    let alloc = cluster.live("web").remove(0);
    assert_eq!((alloc.job.version, alloc.status(), alloc.health), (1, ClientStatus::Running, None));
}

#[test]
fn a_node_that_is_back_before_the_plan_is_applied_loses_nothing() {
    let mut cluster = Cluster::new();
    let node = cluster.node("a", "");
    cluster.schedule("web", "");
    cluster.run(ExpireHeartbeat(node));
    let plan = cluster.plan(cluster.evals(tarpan_model::eval::EvalStatus::Pending)[0]);
    cluster.node("a", "");
    assert!(matches!(cluster.state.run(plan), Err(Refusal::Stale(_))));
}
