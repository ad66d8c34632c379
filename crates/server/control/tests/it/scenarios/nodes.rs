//! Nodes that drain, fall silent and return.

use expect_test::expect;

use crate::script::check;

#[test]
fn a_lost_allocation_is_replaced_and_stays_lost() {
    check(
        "nodes a b; run web; run crunch type=batch takes=1h attempts=1",
        "cut a; wait 1m; mend a; wait 1m; show web",
        expect![[r#"
            10s     node a: down
            10s     stop crunch[0]@a: is lost since its node is down
            10s     place crunch[0]@b: v0
            10s     stop web[0]@a: is lost since its node is down
            10s     place web[0]@b: v0
            1m0s    node a: ready
            2m0s    web is running b=1
        "#]],
    );
}

#[test]
fn lost_batch_work_without_attempts_is_kept_in_doubt_until_it_is_forced() {
    check(
        "nodes a b; run crunch type=batch takes=1h attempts=0",
        "unplug a; wait 1m; mend a; wait 1m; collect; show crunch; force crunch; wait 2h; collect; show crunch",
        expect![[r#"
            10s     node a: down
            10s     stop crunch[0]@a: is lost since its node is down
            1m0s    node a: ready
            2m0s    crunch is dead
            2m0s    place crunch[0]@a: v0
            1h2m0s  complete crunch[0]@a
            2h2m0s  crunch is gone
        "#]],
    );
}

#[test]
fn lost_batch_work_that_its_node_has_completed_is_finished() {
    check(
        "nodes a; run crunch type=batch takes=2m attempts=0; run patch type=sysbatch takes=2m",
        "cut a; wait 5m; mend a; force crunch; force patch; wait 1m; collect; show crunch; show patch",
        expect![[r#"
            10s     node a: down
            10s     stop patch[0]@a: is lost since its node is down
            10s     blocked patch: 0 of app; 0 of 1 nodes in reach
            10s     stop crunch[0]@a: is lost since its node is down
            5m0s    node a: ready
            6m0s    crunch is gone
            6m0s    patch is gone
        "#]],
    );
}

#[test]
fn a_node_that_is_back_in_time_loses_nothing() {
    check(
        "nodes a b; run web",
        "cut a; wait 9s; mend a; wait 1m; show web",
        expect![[r#"
        1m9s    web is running a=1
    "#]],
    );
}

#[test]
fn a_purged_node_loses_its_allocations() {
    check(
        "nodes a b; run web lost_after=1h replace=false",
        "forget a",
        expect![[r#"
        0s      stop web[0]@a: is lost since its node is down
        0s      place web[0]@b: v0
    "#]],
    );
}

#[test]
fn each_reconcile_strategy_keeps_its_own() {
    check(
        "nodes a; run best lost_after=1h; run better lost_after=1h affinity=50,name,=,b;
         run first lost_after=1h reconcile=keep_original; run last lost_after=1h reconcile=keep_replacement;
         run longest lost_after=1h reconcile=longest_running; nodes b",
        "cut a; wait 1m; mend a",
        expect![[r#"
            10s     node a: disconnected
            10s     unknown longest[0]@a
            10s     place longest[0]@b: v0
            10s     unknown first[0]@a
            10s     place first[0]@b: v0
            10s     unknown better[0]@a
            10s     place better[0]@b: v0
            10s     unknown last[0]@a
            10s     place last[0]@b: v0
            10s     unknown best[0]@a
            10s     place best[0]@b: v0
            1m0s    node a: ready
            1m0s    stop longest[0]@b: not needed due to disconnected client reconnect
            1m0s    keep longest[0]@a
            1m0s    stop better[0]@a: not needed due to disconnected client reconnect
            1m0s    stop last[0]@a: not needed due to disconnected client reconnect
            1m0s    stop first[0]@b: not needed due to disconnected client reconnect
            1m0s    keep first[0]@a
            1m0s    stop best[0]@b: not needed due to disconnected client reconnect
            1m0s    keep best[0]@a
        "#]],
    );
}

#[test]
fn an_unknown_allocation_is_lost_in_the_end() {
    check(
        "nodes a b; run web lost_after=5m",
        "cut a; wait 10m; mend a; show web",
        expect![[r#"
        10s     node a: disconnected
        10s     unknown web[0]@a
        10s     place web[0]@b: v0
        5m10s   node a: down
        5m10s   stop web[0]@a: is lost since its node is down
        10m0s   node a: ready
        10m0s   web is running b=1
    "#]],
    );
}

#[test]
fn a_job_that_forbids_rescheduling_is_not_replaced_on_disconnect() {
    check(
        "nodes a b; run web lost_after=1h attempts=0",
        "cut a; wait 30m; mend a",
        expect![[r#"
        10s     node a: disconnected
        10s     unknown web[0]@a
        30m0s   node a: ready
        30m0s   keep web[0]@a
    "#]],
    );
}

#[test]
fn replace_false_waits_for_the_node_or_the_operator() {
    check(
        "nodes a b; run web lost_after=5m replace=false",
        "cut a; wait 1h; move web[0]",
        expect![[r#"
        10s     node a: disconnected
        10s     unknown web[0]@a
        5m10s   node a: down
        1h0m0s  stop web[0]@a: is being migrated
        1h0m0s  place web[0]@b: v0
    "#]],
    );
}

#[test]
fn a_replacement_waits_until_the_node_has_stopped_the_original() {
    check(
        "nodes a b; run web stop_on_client_after=2m",
        "cut a; wait 1m; collect; wait 5m",
        expect![[r#"
        10s     node a: down
        10s     stop web[0]@a: is lost since its node is down
        2m10s   place web[0]@b: v0
    "#]],
    );
}

#[test]
fn a_disconnect_in_the_middle_of_canaries_causes_one_replacement_each() {
    check(
        "nodes a; run web count=2 canary=2 lost_after=1h",
        "run web image=2; nodes b; cut a; wait 30m; mend a; wait 1m; promote web; wait 1m; show web",
        expect![[r#"
            0s      deployment web v1: Deployment is running but requires manual promotion
            0s      place web[0]@a web[1]@a: v1 canary
            10s     node a: disconnected
            10s     unknown web[0]@a web[0]@a web[1]@a web[1]@a
            10s     place web[0]@b web[1]@b: v0
            10s     place web[0]@b web[1]@b: v1 canary
            30m0s   node a: ready
            30m0s   stop web[0]@b web[0]@b web[1]@b web[1]@b: not needed due to disconnected client reconnect
            30m0s   keep web[0]@a web[0]@a web[1]@a web[1]@a
            31m0s   deployment web v1: Deployment is running
            31m0s   deployment web v1: Deployment completed successfully
            31m0s   stop web[0]@a web[1]@a: not needed due to job update
            32m0s   web is running a=2
        "#]],
    );
}

#[test]
fn a_reconnected_allocation_takes_later_updates() {
    check(
        "nodes a b; run web lost_after=1h reconcile=keep_original",
        "cut a; wait 1m; mend a; run web kill_timeout=9s; wait 1m; run web image=2; wait 1m",
        expect![[r#"
            10s     node a: disconnected
            10s     unknown web[0]@a
            10s     place web[0]@b: v0
            1m0s    node a: ready
            1m0s    stop web[0]@b: not needed due to disconnected client reconnect
            1m0s    keep web[0]@a
            1m0s    deployment web v1: Deployment is running
            1m0s    update web[0]@a: v1 in place
            1m10s   deployment web v1: Deployment completed successfully
            2m0s    deployment web v2: Deployment is running
            2m0s    stop web[0]@a: is being updated due to job update
            2m0s    place web[0]@a: v2
            2m10s   deployment web v2: Deployment completed successfully
        "#]],
    );
}

#[test]
fn an_allocation_that_missed_an_update_gets_it_on_its_return() {
    check(
        "nodes a b; run web count=2 lost_after=1h replace=false",
        "cut a; wait 1m; run web image=2; wait 1m; mend a; wait 1m",
        expect![[r#"
            10s     node a: disconnected
            10s     unknown web[0]@a
            1m0s    deployment web v1: Deployment is running
            1m0s    stop web[1]@b: is being updated due to job update
            1m0s    place web[1]@b: v1
            1m10s   deployment web v1: Deployment completed successfully
            2m0s    node a: ready
            2m0s    deployment web v1: Deployment is running
            2m0s    stop web[0]@a: is being updated due to job update
            2m0s    place web[0]@a: v1
            2m10s   deployment web v1: Deployment completed successfully
        "#]],
    );
    check(
        "nodes a b; run web lost_after=1h reconcile=keep_original",
        "cut a; wait 1m; run web image=2; wait 1m; mend a; wait 1m",
        expect![[r#"
            10s     node a: disconnected
            10s     unknown web[0]@a
            10s     place web[0]@b: v0
            1m0s    deployment web v1: Deployment is running
            1m0s    stop web[0]@b: is being updated due to job update
            1m0s    place web[0]@b: v1
            1m10s   deployment web v1: Deployment completed successfully
            2m0s    node a: ready
            2m0s    stop web[0]@a: not needed due to disconnected client reconnect
        "#]],
    );
}

#[test]
fn batch_work_that_finished_out_of_touch_stops_its_replacement() {
    check(
        "nodes a b; run crunch type=batch takes=2m lost_after=1h",
        "cut a; wait 90s; mend a; show crunch",
        expect![[r#"
            10s     node a: disconnected
            10s     unknown crunch[0]@a
            10s     place crunch[0]@b: v0
            1m30s   node a: ready
            1m30s   complete crunch[0]@a
            1m30s   stop crunch[0]@b: not needed due to job update
            1m30s   crunch is dead
        "#]],
    );
}

#[test]
fn draining_two_nodes_respects_max_parallel_across_both() {
    check(
        "nodes a b; run web count=4 migrate=1; nodes c",
        "drain a b; wait 1m",
        expect![[r#"
        0s      stop web[0]@a: is being migrated
        0s      place web[0]@c: v0
        10s     stop web[1]@b: is being migrated
        10s     place web[1]@c: v0
        20s     stop web[2]@a: is being migrated
        20s     place web[2]@c: v0
        20s     node a: drain complete
        30s     stop web[3]@b: is being migrated
        30s     place web[3]@c: v0
        30s     node b: drain complete
    "#]],
    );
}

#[test]
fn draining_replaces_canaries_that_are_not_yet_healthy() {
    check(
        "nodes a; run web canary=1",
        "run web image=2; nodes b; drain a; wait 1m; promote web",
        expect![[r#"
            0s      deployment web v1: Deployment is running but requires manual promotion
            0s      place web[0]@a: v1 canary
            0s      stop web[0]@a web[0]@a: is being migrated
            0s      place web[0]@b: v0
            0s      place web[0]@b: v1 canary
            0s      node a: drain complete
            1m0s    deployment web v1: Deployment is running
            1m0s    deployment web v1: Deployment completed successfully
            1m0s    stop web[0]@b: not needed due to job update
        "#]],
    );
}

#[test]
fn jobs_of_one_name_in_two_namespaces_both_migrate() {
    check(
        "nodes a; run web; run prod:web; nodes b",
        "drain a; wait 1m",
        expect![[r#"
        0s      stop web[0]@a: is being migrated
        0s      place web[0]@b: v0
        0s      stop prod:web[0]@a: is being migrated
        0s      place prod:web[0]@b: v0
        0s      node a: drain complete
    "#]],
    );
}

#[test]
fn a_drained_batch_job_with_nowhere_to_go_waits_and_runs_later() {
    check(
        "nodes a; run crunch type=batch takes=10m",
        "drain a within=1m; wait 5m; collect; show crunch; nodes b; wait 1h; show crunch",
        expect![[r#"
            1m0s    node a: drain complete
            1m0s    stop crunch[0]@a: is being migrated
            1m0s    blocked crunch: 1 of app; 0 of 1 nodes in reach
            5m0s    crunch is pending
            5m0s    place crunch[0]@b: v0
            15m0s   complete crunch[0]@b
            1h5m0s  crunch is dead
        "#]],
    );
}

#[test]
fn system_jobs_leave_last_and_return_with_the_node() {
    check(
        "nodes a; run web; run logs type=system; run crunch type=batch takes=90s; nodes b",
        "drain a; wait 1m; undrain a",
        expect![[r#"
            0s      stop web[0]@a: is being migrated
            0s      place web[0]@b: v0
            30s     complete crunch[0]@a
            30s     stop logs[0]@a: is being migrated
            30s     node a: drain complete
            1m0s    place logs[0]@a: v0
        "#]],
    );
}

#[test]
fn a_failed_allocation_does_not_wait_for_a_node_that_is_purged() {
    let mut scenario = crate::script::Scenario::new(0);
    scenario.play("nodes a; run patch type=sysbatch image=crash; wait 1m");
    let waiting =
        |scenario: &crate::script::Scenario| scenario.world.view.allocs().filter(|it| it.holds_slot()).count();
    assert_eq!(waiting(&scenario), 1);
    scenario.play("forget a");
    assert_eq!(waiting(&scenario), 0);
}

#[test]
fn what_ran_on_a_drained_node_is_remembered_until_the_node_is_down() {
    let mut scenario = crate::script::Scenario::new(0);
    scenario.play("nodes a b; run logs type=system; wait 1m; drain a; wait 1m; collect");
    assert_eq!(scenario.world.view.allocs().count(), 2);
    scenario.play("cut a; wait 1m; collect");
    assert_eq!(scenario.world.view.allocs().count(), 1);
}
