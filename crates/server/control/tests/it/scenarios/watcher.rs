//! The mistakes that a deployment watcher is prone to.

use expect_test::expect;
use tarpan_model::{alloc::Transition, eval::Trigger, id::AllocId};
use tarpan_state::command::{EvalRequest, Transitions};

use crate::{
    script::{Scenario, check},
    sketch,
};

#[test]
fn a_description_tells_the_real_cause_and_state() {
    check(
        "nodes a; run web count=2 canary=1 attempts=0",
        "run web image=2; wait 1h; pause web; resume web; promote web; crash web[1]",
        expect![[r#"
            0s      deployment web v1: Deployment is running but requires manual promotion
            0s      place web[0]@a: v1 canary
            1h0m0s  deployment web v1: Deployment is paused
            1h0m0s  deployment web v1: Deployment is running but requires manual promotion
            1h0m0s  deployment web v1: Deployment is running
            1h0m0s  stop web[1]@a: is being updated due to job update
            1h0m0s  stop web[0]@a: not needed due to job update
            1h0m0s  place web[1]@a: v1
            1h0m0s  failed web[1]@a
            1h0m0s  deployment web v1: Failed due to unhealthy allocations
        "#]],
    );
}

#[test]
fn canaries_that_became_healthy_during_a_pause_are_promoted_on_resume() {
    check(
        "nodes a; run web canary=1 auto_promote",
        "run web image=2; pause web; wait 1m; resume web",
        expect![[r#"
            0s      deployment web v1: Deployment is running pending automatic promotion
            0s      place web[0]@a: v1 canary
            0s      deployment web v1: Deployment is paused
            1m0s    deployment web v1: Deployment is running pending automatic promotion
            1m0s    deployment web v1: Deployment is running
            1m0s    deployment web v1: Deployment completed successfully
            1m0s    stop web[0]@a: not needed due to job update
        "#]],
    );
}

#[test]
fn a_stopped_canary_does_not_keep_the_live_ones_from_promotion() {
    check(
        "nodes a; run web canary=1 auto_promote",
        "run web image=2; pause web; wait 1m; move web[0]; resume web; wait 1m",
        expect![[r#"
            0s      deployment web v1: Deployment is running pending automatic promotion
            0s      place web[0]@a: v1 canary
            0s      deployment web v1: Deployment is paused
            1m0s    stop web[0]@a: is being migrated
            1m0s    place web[0]@a: v1 canary
            1m0s    deployment web v1: Deployment is running pending automatic promotion
            1m10s   deployment web v1: Deployment is running
            1m10s   deployment web v1: Deployment completed successfully
            1m10s   stop web[0]@a: not needed due to job update
        "#]],
    );
}

#[test]
fn the_progress_deadline_counts_from_the_promotion() {
    check(
        "nodes a; run web count=2 canary=1; wait 1m; run web image=2",
        "wait 1h; close a; promote web; wait 1h",
        expect![[r#"
            1h0m0s  deployment web v1: Deployment is running
            1h0m0s  stop web[0]@a: not needed due to job update
            1h0m0s  blocked web: 1 of app; 0 of 1 nodes in reach
            1h10m0s deployment web v1: Failed due to progress deadline
        "#]],
    );
}

#[test]
fn a_revert_does_not_undo_a_newer_version() {
    check(
        "nodes a; run web auto_revert",
        "run web image=sick; run web image=3 & fail web; wait 1m",
        expect![[r#"
            0s      deployment web v1: Deployment is running
            0s      stop web[0]@a: is being updated due to job update
            0s      place web[0]@a: v1
            0s      deployment web v1: Deployment marked as failed
            0s      deployment web v2: Deployment is running
            0s      stop web[0]@a: is being updated due to job update
            0s      place web[0]@a: v2
            10s     deployment web v2: Deployment completed successfully
        "#]],
    );
}

#[test]
fn a_reverted_version_must_earn_its_stability_and_is_not_reverted_again() {
    let mut scenario = Scenario::new(0);
    let stable = |scenario: &Scenario| -> Vec<bool> {
        scenario.world.view.job_entry(&sketch::key("web")).unwrap().history().map(|version| version.stable).collect()
    };
    scenario.play("nodes a; run web auto_revert; wait 1m; run web image=sick; fail web");
    assert_eq!(stable(&scenario), [false, false, true]);
    scenario.play("fail web; wait 1h");
    assert_eq!(stable(&scenario), [false, false, true]);
    assert!(scenario.world.transcript.text.contains("not rolling back to stable job version 0"));
}

#[test]
fn a_healthy_canary_that_has_died_does_not_count() {
    check(
        "nodes a; run web canary=1; wait 1m; run web image=2",
        "crash web[0]; promote web; wait 1m; promote web",
        expect![[r#"
            0s      failed web[0]@a
            0s      refused: Task group "app" has 0/1 healthy allocations
            30s     place web[0]@a: v1 canary
            1m0s    deployment web v1: Deployment is running
            1m0s    deployment web v1: Deployment completed successfully
            1m0s    stop web[0]@a: not needed due to job update
        "#]],
    );
}

#[test]
fn an_unhealthy_allocation_that_is_declared_healthy_counts() {
    check(
        "nodes a; run web delay=1h",
        "run web image=sick; wait 6m; vouch web[0]; wait 2h",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: is being updated due to job update
        0s      place web[0]@a: v1
        5m0s    unhealthy web[0]@a
        6m0s    deployment web v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn a_decision_that_is_lost_at_any_step_is_made_again_from_the_stored_state() {
    for steps in 0.. {
        let mut scenario = Scenario::new(0);
        scenario.play("nodes a b; run web count=2 auto_revert progress_deadline=0s; wait 1m; run web image=2");
        scenario.give("crash web[0]");
        let interrupted = (0..steps).all(|_| scenario.world.step());
        scenario.play("restart; wait 1m");
        let entry = scenario.world.view.job_entry(&sketch::key("web")).unwrap();
        let endings: Vec<_> = entry.deployments().map(|deployment| deployment.status().as_str()).collect();
        assert_eq!(endings, ["successful", "failed", "successful"], "after {steps} steps");
        if !interrupted {
            return assert!(steps > 10);
        }
    }
}

#[test]
fn transitions_merge_by_field_into_one_commit_with_an_evaluation_for_each_job() {
    let mut scenario = Scenario::new(0);
    scenario.play("nodes a; run web; run db; wait 1m");
    let world = &mut scenario.world;
    let web = world.view.allocs_of(&sketch::key("web")).next().unwrap().id;
    let reschedule = Transition { reschedule: Some(true), ..Transition::default() };
    let hurry = Transition { no_shutdown_delay: Some(true), ..Transition::default() };

    let mut batch = Transitions::default();
    for (job, alloc, transition) in [("web", web, reschedule), ("web", web, hurry), ("db", AllocId::default(), hurry)] {
        let mut update = Transitions::default();
        update.mark(alloc, transition);
        update.evaluate(EvalRequest { job: sketch::key(job), trigger: Trigger::NodeDrain, ..EvalRequest::default() });
        batch.merge(update);
    }
    let (index, evals) = (world.view.index(), world.view.evals().len());
    world.submit(batch).unwrap();
    assert_eq!((world.view.index(), world.view.evals().len(), world.view.allocs().len()), (index + 1, evals + 2, 2));
    assert_eq!(world.view.alloc(web).unwrap().transition, Transition { no_shutdown_delay: Some(true), ..reschedule });
}
