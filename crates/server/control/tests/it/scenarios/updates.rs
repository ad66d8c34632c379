//! Rolling updates, canaries and what ends a deployment.

use expect_test::expect;

use crate::script::check;

#[test]
fn a_rolling_update_goes_max_parallel_at_a_time() {
    check(
        "nodes a b; run web count=5 max_parallel=2",
        "run web image=2; wait 1m",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a web[1]@b: is being updated due to job update
        0s      place web[0]@a web[1]@b: v1
        10s     stop web[2]@a: is being updated due to job update
        10s     place web[2]@a: v1
        10s     stop web[3]@b: is being updated due to job update
        10s     place web[3]@b: v1
        20s     stop web[4]@a: is being updated due to job update
        20s     place web[4]@a: v1
        30s     deployment web v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn a_change_that_needs_no_restart_is_made_in_place() {
    check(
        "nodes a b; run web count=3",
        "run web kill_timeout=9s; wait 1m; run web",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      update web[0]@a web[1]@b web[2]@a: v1 in place
        10s     deployment web v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn without_a_deployment_all_are_replaced_at_once() {
    check(
        "nodes a; run web count=2 max_parallel=0 port=http",
        "run web image=2; wait 1m",
        expect![[r#"
        0s      stop web[0]@a web[1]@a: is being updated due to job update
        0s      place web[0]@a web[1]@a: v1
    "#]],
    );
}

#[test]
fn a_new_constraint_moves_only_those_that_it_rules_out() {
    check(
        "nodes a rack=r1; nodes b rack=r2; run web count=2",
        "run web constraint=rack,=,r1; wait 10s; nodes c rack=r1; run web constraint=distinct_hosts; wait 10s",
        expect![[r#"
            0s      deployment web v1: Deployment is running
            0s      stop web[1]@b: is being updated due to job update
            0s      update web[0]@a: v1 in place
            0s      place web[1]@a: v1
            10s     deployment web v1: Deployment completed successfully
            10s     deployment web v2: Deployment is running
            10s     stop web[1]@a: is being updated due to job update
            10s     update web[0]@a: v2 in place
            10s     place web[1]@c: v2
            20s     deployment web v2: Deployment completed successfully
        "#]],
    );
}

#[test]
fn an_update_reuses_the_room_and_the_port_of_what_it_replaces() {
    check(
        "nodes a mem=500; run web mem=500 port=http:80",
        "run web image=2; wait 10s",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: is being updated due to job update
        0s      place web[0]@a: v1
        10s     deployment web v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn an_update_that_fits_nowhere_leaves_the_old_version_running() {
    check(
        "nodes a mem=500; run web count=2 auto_revert",
        "run web mem=900; wait 11m; show web",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      blocked web: 1 of app; 1 of 1 nodes in reach, 1 memory
        10m0s   deployment web v1: Failed due to progress deadline - rolling back to job version 0
        10m0s   deployment web v2: Deployment is running
        10m0s   update web[0]@a web[1]@a: v2 in place
        10m10s  deployment web v2: Deployment completed successfully
        11m0s   web is running a=2
    "#]],
    );
}

#[test]
fn an_update_that_makes_room_for_the_rest_goes_ahead() {
    check(
        "nodes a mem=1000; run web count=3 mem=500",
        "run web mem=300; wait 1m",
        expect![[r#"
        0s      deployment web v0: Cancelled due to newer version of job
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: is being updated due to job update
        0s      place web[0]@a: v1
        10s     stop web[1]@a: is being updated due to job update
        10s     place web[1]@a: v1
        10s     place web[2]@a: v1
        20s     deployment web v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn scaling_adds_and_removes_the_highest_indexes() {
    check(
        "nodes a b; run web count=2",
        "scale web 4; wait 10s; scale web 1; wait 10s; stop web; show web",
        expect![[r#"
            0s      deployment web v1: Deployment is running
            0s      update web[0]@a web[1]@b: v1 in place
            0s      place web[2]@a web[3]@b: v1
            10s     deployment web v1: Deployment completed successfully
            10s     deployment web v2: Deployment is running
            10s     stop web[1]@b web[2]@a web[3]@b: not needed due to job update
            10s     update web[0]@a: v2 in place
            20s     deployment web v2: Deployment completed successfully
            20s     stop web[0]@a: not needed due to job update
            20s     web is dead
        "#]],
    );
}

#[test]
fn a_group_can_take_the_place_of_another() {
    check(
        "nodes a mem=500; run web mem=500",
        "run web group=db mem=500 without=app",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: not needed due to job update
        0s      place web.db[0]@a: v1
    "#]],
    );
}

#[test]
fn canaries_wait_for_promotion_for_ever() {
    check(
        "nodes a b; run web count=3 canary=1",
        "run web image=2; promote web; wait 1h; promote web; wait 1m",
        expect![[r#"
            0s      deployment web v1: Deployment is running but requires manual promotion
            0s      place web[0]@b: v1 canary
            0s      refused: Task group "app" has 0/1 healthy allocations
            1h0m0s  deployment web v1: Deployment is running
            1h0m0s  stop web[1]@b: is being updated due to job update
            1h0m0s  stop web[0]@a: not needed due to job update
            1h0m0s  place web[1]@a: v1
            1h0m10s stop web[2]@a: is being updated due to job update
            1h0m10s place web[2]@a: v1
            1h0m20s deployment web v1: Deployment completed successfully
        "#]],
    );
}

#[test]
fn blue_green_swaps_all_at_once() {
    check(
        "nodes a b; run web count=2 canary=2 auto_promote",
        "run web image=2; wait 1m",
        expect![[r#"
        0s      deployment web v1: Deployment is running pending automatic promotion
        0s      place web[0]@a web[1]@b: v1 canary
        10s     deployment web v1: Deployment is running
        10s     deployment web v1: Deployment completed successfully
        10s     stop web[0]@a web[1]@b: not needed due to job update
    "#]],
    );
}

#[test]
fn a_failed_canarys_replacement_is_still_a_canary() {
    check(
        "nodes a b; run web count=2 canary=1",
        "run web image=2; wait 2s; crash web[0]; wait 1m; promote web; wait 1m",
        expect![[r#"
            0s      deployment web v1: Deployment is running but requires manual promotion
            0s      place web[0]@a: v1 canary
            2s      failed web[0]@a
            32s     place web[0]@b: v1 canary
            1m2s    deployment web v1: Deployment is running
            1m2s    stop web[1]@b: is being updated due to job update
            1m2s    stop web[0]@a: not needed due to job update
            1m2s    place web[1]@a: v1
            1m12s   deployment web v1: Deployment completed successfully
        "#]],
    );
}

#[test]
fn a_canary_that_can_never_start_fails_the_deployment_at_its_deadline() {
    check(
        "nodes a b; run web canary=1",
        "run web image=crash; wait 1h; show web",
        expect![[r#"
        0s      deployment web v1: Deployment is running but requires manual promotion
        0s      place web[0]@b: v1 canary
        1s      failed web[0]@b
        31s     place web[0]@a: v1 canary
        32s     failed web[0]@a
        1m32s   place web[0]@b: v1 canary
        1m33s   failed web[0]@b
        3m33s   place web[0]@b: v1 canary
        3m34s   failed web[0]@b
        7m34s   place web[0]@b: v1 canary
        7m35s   failed web[0]@b
        10m0s   deployment web v1: Failed due to progress deadline
        1h0m0s  web is running a=1
    "#]],
    );
    check(
        "nodes a b; run web canary=1",
        "run web image=2 constraint=rack,=,nowhere; wait 1h; show web",
        expect![[r#"
            0s      deployment web v1: Deployment is running but requires manual promotion
            0s      blocked web: 1 of app; 2 of 2 nodes in reach, 2 ${meta.rack} = nowhere
            10m0s   deployment web v1: Failed due to progress deadline
            1h0m0s  web is running a=1
        "#]],
    );
    check(
        "nodes a b; run web canary=1",
        "run web image=sick; wait 1h; show web",
        expect![[r#"
        0s      deployment web v1: Deployment is running but requires manual promotion
        0s      place web[0]@b: v1 canary
        5m0s    unhealthy web[0]@b
        5m30s   stop web[0]@b: was rescheduled because it failed
        5m30s   place web[0]@a: v1 canary
        10m0s   deployment web v1: Failed due to progress deadline
        10m0s   stop web[0]@a: not needed due to job update
        1h0m0s  web is running a=1
    "#]],
    );
}

#[test]
fn while_canaries_wait_an_old_allocation_is_replaced_by_the_old_version() {
    check(
        "nodes a b; run web count=2 canary=1; wait 1m; run web image=2 count=3",
        "crash web[1]; wait 1m; promote web; wait 1m",
        expect![[r#"
            0s      failed web[1]@b
            30s     place web[1]@a: v0
            1m0s    deployment web v1: Deployment is running
            1m0s    stop web[0]@a: not needed due to job update
            1m0s    place web[2]@b: v1
            1m10s   stop web[1]@a: is being updated due to job update
            1m10s   place web[1]@a: v1
            1m20s   deployment web v1: Deployment completed successfully
        "#]],
    );
}

#[test]
fn a_newer_version_stops_the_canaries_of_the_last() {
    check(
        "nodes a; run web canary=1; wait 1m; run web image=2",
        "run web image=3; stop web",
        expect![[r#"
        0s      deployment web v1: Cancelled due to newer version of job
        0s      deployment web v2: Deployment is running but requires manual promotion
        0s      stop web[0]@a: not needed due to job update
        0s      place web[0]@a: v2 canary
        0s      deployment web v2: Cancelled because job is stopped
        0s      stop web[0]@a web[0]@a: not needed due to job update
    "#]],
    );
}

#[test]
fn a_paused_deployment_neither_moves_nor_fails() {
    check(
        "nodes a; run web count=2",
        "run web image=2; pause web; wait 1h; resume web; wait 1m",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: is being updated due to job update
        0s      place web[0]@a: v1
        0s      deployment web v1: Deployment is paused
        1h0m0s  deployment web v1: Deployment is running
        1h0m0s  stop web[1]@a: is being updated due to job update
        1h0m0s  place web[1]@a: v1
        1h0m10s deployment web v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn a_failed_deployment_stays_where_it_stopped() {
    check(
        "nodes a b; run web count=3",
        "run web image=2; wait 10s; fail web; wait 1h; crash web[0] & crash web[2]; wait 1m",
        expect![[r#"
            0s      deployment web v1: Deployment is running
            0s      stop web[0]@a: is being updated due to job update
            0s      place web[0]@a: v1
            10s     stop web[1]@b: is being updated due to job update
            10s     place web[1]@b: v1
            10s     deployment web v1: Deployment marked as failed
            1h0m10s failed web[0]@a web[2]@a
            1h0m40s place web[2]@b: v0
            1h0m40s place web[0]@b: v1
        "#]],
    );
}

#[test]
fn an_auto_revert_replaces_only_what_the_update_had_reached() {
    check(
        "nodes a b; run web count=2 canary=1 auto_revert",
        "run web image=crash canary=0 progress_deadline=0s; wait 1m",
        expect![[r#"
            0s      deployment web v1: Deployment is running
            0s      stop web[0]@a: is being updated due to job update
            0s      place web[0]@a: v1
            1s      failed web[0]@a
            1s      deployment web v1: Failed due to unhealthy allocations - rolling back to job version 0
            1s      deployment web v2: Deployment is running
            1s      update web[1]@b: v2 in place
            1s      place web[0]@b: v2
            11s     deployment web v2: Deployment completed successfully
        "#]],
    );
}

#[test]
fn an_auto_revert_finishes_by_itself_even_to_a_version_with_canaries() {
    check(
        "nodes a b; run web count=2 canary=1 auto_revert",
        "run web image=sick canary=0 progress_deadline=0s max_parallel=2; wait 6m",
        expect![[r#"
            0s      deployment web v1: Deployment is running
            0s      stop web[0]@a web[1]@b: is being updated due to job update
            0s      place web[0]@a web[1]@b: v1
            5m0s    unhealthy web[0]@a
            5m0s    deployment web v1: Failed due to unhealthy allocations - rolling back to job version 0
            5m0s    deployment web v2: Deployment is running pending automatic promotion
            5m0s    place web[0]@a: v2 canary
            5m0s    unhealthy web[1]@b
            5m10s   deployment web v2: Deployment is running
            5m10s   stop web[1]@b: is being updated due to job update
            5m10s   stop web[0]@a: not needed due to job update
            5m10s   place web[1]@b: v2
            5m20s   deployment web v2: Deployment completed successfully
        "#]],
    );
}

#[test]
fn a_new_leader_carries_a_deployment_on() {
    check(
        "nodes a; run web count=2",
        "run web image=2; restart 15s; wait 1m",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: is being updated due to job update
        0s      place web[0]@a: v1
        15s     stop web[1]@a: is being updated due to job update
        15s     place web[1]@a: v1
        25s     deployment web v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn a_dry_run_counts_what_would_happen() {
    check(
        "nodes a b; run web count=3; run low priority=10 count=2 mem=3000; set preemption",
        "plan web; plan web count=5; plan web count=1; plan web image=2 max_parallel=2;
         plan web image=2 canary=1; plan web mem=2000; plan web group=db count=2 mem=9000 without=app; show web",
        expect![[r#"
            0s       would, in app: ignore 3
            0s      count=5 would, in app: place 2, update in place 3
            0s      count=1 would, in app: stop 2, update in place 1
            0s      image=2 max_parallel=2 would, in app: ignore 1, replace 2
            0s      image=2 canary=1 would, in app: ignore 3, canary 1
            0s      mem=2000 would, in app: ignore 2, replace 1, evict 1
            0s      group=db count=2 mem=9000 without=app would, in app: stop 3
            0s      group=db count=2 mem=9000 without=app would, in db: place 2; 2 would not fit
            0s      web is running a=2 b=1
        "#]],
    );
}
