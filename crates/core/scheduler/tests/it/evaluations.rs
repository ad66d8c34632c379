//! What becomes of evaluations, and how much one plan does.

use tarpan_model::eval::{EvalStatus, Trigger};
use tarpan_model::placement::GroupChanges;
use tarpan_state::command::{EvalRequest, FailDeployment, StopJob, Transitions};

use crate::{cluster::Cluster, sketch};

#[test]
fn one_plan_completes_the_evaluations_that_it_saw_and_leaves_the_later() {
    let mut cluster = Cluster::new();
    cluster.node("a", "");
    let seen = [cluster.register("web", ""), cluster.register("web", "count=2")];
    let plan = cluster.plan(seen[0]);
    let later = cluster.register("web", "count=2");
    cluster.run(plan);
    assert_eq!(cluster.evals(EvalStatus::Pending), [later]);
    let deployment = cluster.live("web")[0].deployment_id;
    assert!(deployment.is_some() && seen.iter().all(|id| cluster.eval(*id).deployment_id == deployment));
}

#[test]
fn an_evaluation_that_is_asked_for_again_meanwhile_stays_pending() {
    let mut cluster = Cluster::new();
    cluster.node("a", "");
    let eval = cluster.register("web", "");
    let plan = cluster.plan(eval);
    let mut again = Transitions::default();
    again.evaluate(EvalRequest { job: sketch::key("web"), ..EvalRequest::default() });
    cluster.run(again);
    cluster.run(plan);
    assert_eq!((cluster.live("web").len(), cluster.eval(eval).status), (1, EvalStatus::Pending));
}

#[test]
fn what_does_not_fit_is_left_to_one_blocked_evaluation() {
    let mut cluster = Cluster::new();
    cluster.node("a", "mem=1000 class=small");
    let first = cluster.schedule("web", "count=4 mem=400");
    let second = cluster.schedule("web", "count=5 mem=400");
    let blocked = cluster.eval(first).blocked.unwrap();
    assert_eq!((cluster.evals(EvalStatus::Blocked), cluster.eval(second).blocked), (vec![blocked], Some(blocked)));
    let eval = cluster.eval(blocked);
    assert_eq!((eval.trigger, eval.previous, eval.queued["app"]), (Trigger::QueuedAllocs, Some(first), 3));
    let failure = &eval.failed["app"];
    assert_eq!((failure.nodes_exhausted, failure.class_exhausted["small"], failure.coalesced_failures), (1, 1, 2));
    assert_eq!(failure.nodes_available["dc1"], 1);
    let queued = |cluster: &Cluster| {
        cluster.state.view.job_entry(&sketch::key("web")).unwrap().record().unwrap().queued.get("app").copied()
    };
    assert_eq!(queued(&cluster), Some(3));

    cluster.schedule("other", "mem=50");
    assert!(cluster.plan(blocked).changes_nothing());
    cluster.node("b", "");
    let plan = cluster.plan(blocked);
    cluster.run(plan);
    assert_eq!((cluster.eval(blocked).status, queued(&cluster)), (EvalStatus::Complete, None));
}

#[test]
fn a_large_job_takes_several_plans_unless_it_is_all_at_once() {
    let mut cluster = Cluster::new();
    cluster.node("a", "cpu=9000000 mem=9000000 disk=9000000");
    let sizes = |cluster: &mut Cluster, eval| {
        let mut sizes = Vec::new();
        while cluster.eval(eval).status == EvalStatus::Pending {
            let plan = cluster.plan(eval);
            sizes.push(plan.placements.len() + plan.allocs.len());
            cluster.run(plan);
        }
        sizes
    };
    let eval = cluster.register("web", "count=5100");
    assert_eq!(sizes(&mut cluster, eval), [2000, 2000, 1100]);
    let deployments: Vec<_> = cluster.state.view.deployments().map(|it| it.groups["app"].placed).collect();
    assert_eq!(deployments, [5100]);
    let eval = cluster.run(StopJob { key: sketch::key("web"), ..StopJob::default() }).eval.unwrap();
    assert_eq!(sizes(&mut cluster, eval), [5000, 100]);
    let eval = cluster.register("whole", "count=2100 all_at_once");
    assert_eq!(sizes(&mut cluster, eval), [2100]);
}

#[test]
fn an_evaluation_counts_its_changes_once_over_all_its_plans() {
    let mut cluster = Cluster::new();
    cluster.node("a", "cpu=9000000 mem=9000000 disk=9000000");
    let eval = cluster.register("web", "count=3000");
    let mut plans = 0;
    while cluster.eval(eval).status == EvalStatus::Pending {
        let plan = cluster.plan(eval);
        cluster.run(plan);
        plans += 1;
    }
    assert!(plans > 1);
    assert_eq!(cluster.eval(eval).changes, [("app".into(), GroupChanges { place: 3000, ..GroupChanges::default() })]);
}

#[test]
fn the_same_job_again_is_pointed_to_its_failed_deployment() {
    let mut cluster = Cluster::new();
    cluster.node("a", "");
    let first = cluster.schedule("web", "");
    let deployment = cluster.eval(first).deployment_id.unwrap();
    cluster.run(FailDeployment::by_hand(deployment));
    let again = cluster.schedule("web", "");
    assert_eq!(cluster.eval(again).deployment_id, Some(deployment));
}
