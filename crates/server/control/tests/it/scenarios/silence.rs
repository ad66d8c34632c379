//! A leader that was paused or is cut off, and nodes that fall silent together.

use expect_test::expect;

use crate::script::check;

#[test]
fn a_paused_leader_blames_no_node_and_then_notices_silence_on_time() {
    check(
        "nodes a b; run web count=2 constraint=distinct_hosts",
        "freeze 20s; wait 40s; cut a; wait 1m",
        expect![[r#"
        1m10s   node a: down
        1m10s   stop web[0]@a: is lost since its node is down
        1m10s   blocked web: 1 of app; 1 of 2 nodes in reach, 1 distinct_hosts
    "#]],
    );
}

#[test]
fn a_node_that_died_during_a_pause_is_given_up_after_it() {
    check(
        "nodes a; run web; nodes b",
        "unplug a & freeze 20s; wait 1m",
        expect![[r#"
        39s     node a: down
        39s     stop web[0]@a: is lost since its node is down
        39s     place web[0]@b: v0
    "#]],
    );
}

#[test]
fn a_pause_counts_against_no_deployment() {
    let given = "nodes a; run web count=2 max_parallel=1 progress_deadline=6m";
    check(
        given,
        "run web image=2; freeze 1h; wait 1m",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: is being updated due to job update
        0s      place web[0]@a: v1
        1h0m2s  stop web[1]@a: is being updated due to job update
        1h0m2s  place web[1]@a: v1
        1h0m12s deployment web v1: Deployment completed successfully
    "#]],
    );
    check(
        given,
        "run web image=2; restart 1h; wait 1m",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: is being updated due to job update
        0s      place web[0]@a: v1
        1h0m0s  stop web[1]@a: is being updated due to job update
        1h0m0s  place web[1]@a: v1
        1h0m10s deployment web v1: Deployment completed successfully
    "#]],
    );
    check(
        given,
        "slow a by=1h; run web image=2; wait 1m; freeze 10m; wait 10m",
        expect![[r#"
        0s      deployment web v1: Deployment is running
        0s      stop web[0]@a: is being updated due to job update
        0s      place web[0]@a: v1
        15m59s  deployment web v1: Failed due to progress deadline
    "#]],
    );
}

#[test]
fn a_pause_does_not_use_up_a_disconnect_window() {
    check(
        "nodes a; run web lost_after=2m",
        "cut a; wait 1m; freeze 10m; wait 30s; mend a",
        expect![[r#"
        10s     node a: disconnected
        10s     unknown web[0]@a
        10s     blocked web: 1 of app; 0 of 1 nodes in reach
        11m30s  node a: ready
        11m30s  keep web[0]@a
    "#]],
    );
}

#[test]
fn a_leader_that_shares_its_log_and_hears_no_node_gives_up_no_work() {
    let given = "servers 3; nodes a b; run web count=2 constraint=distinct_hosts";
    check(
        given,
        "cut a & cut b; wait 1h; mend a; wait 5s; mend b; wait 1m",
        expect![[r#"
        10s     node a: disconnected, unreached
        10s     node b: disconnected, unreached
        1h0m0s  node a: ready
        1h0m5s  node b: ready
    "#]],
    );
    check(
        given,
        "cut a & cut b; wait 1h; nodes c d; wait 1m",
        expect![[r#"
        10s     node a: disconnected, unreached
        10s     node b: disconnected, unreached
        1h0m10s node a: down
        1h0m10s node b: disconnected, queued
        1h0m10s stop web[0]@a: is lost since its node is down
        1h0m10s place web[0]@c: v0
        1h0m20s node b: down
        1h0m20s stop web[1]@b: is lost since its node is down
        1h0m20s place web[1]@d: v0
    "#]],
    );
    check(
        "servers 3; nodes a; run web",
        "cut a; wait 1h; mend a; wait 1m",
        expect![[r#"
        10s     node a: down, queued
        1h0m0s  node a: ready
    "#]],
    );
}

#[test]
fn the_work_of_most_nodes_is_replaced_one_node_at_a_time() {
    let given = "nodes a b c; run web count=3 constraint=distinct_hosts; nodes x y";
    check(
        given,
        "cut a & cut b & cut c; wait 25s; mend b; wait 1m",
        expect![[r#"
        10s     node a: disconnected, queued
        10s     node b: disconnected, queued
        10s     node c: disconnected, queued
        20s     node a: down
        20s     stop web[0]@a: is lost since its node is down
        20s     place web[0]@x: v0
        25s     node b: ready
        30s     node c: down
        30s     stop web[2]@c: is lost since its node is down
        30s     place web[2]@y: v0
    "#]],
    );
    check(
        given,
        "cut a & cut b; wait 1m",
        expect![[r#"
        10s     node a: down
        10s     node b: down
        10s     stop web[0]@a web[1]@b: is lost since its node is down
        10s     place web[0]@x web[1]@y: v0
    "#]],
    );
}

#[test]
fn a_node_that_returns_is_not_given_a_replacement_for_what_it_still_runs() {
    check(
        "nodes a; run web lost_after=1h reconcile=keep_replacement",
        "cut a; wait 1m; mend a; wait 1m",
        expect![[r#"
        10s     node a: disconnected
        10s     unknown web[0]@a
        10s     blocked web: 1 of app; 0 of 1 nodes in reach
        1m0s    node a: ready
        1m0s    keep web[0]@a
    "#]],
    );
}

#[test]
fn a_leader_that_hears_no_node_fails_no_deployment() {
    check(
        "servers 3; nodes a b; run web count=2 max_parallel=1 constraint=distinct_hosts",
        "run web image=2; cut a & cut b; wait 1h; mend a; wait 5s; mend b; wait 1m",
        expect![[r#"
            0s      deployment web v1: Deployment is running
            0s      stop web[0]@a: is being updated due to job update
            0s      place web[0]@a: v1
            10s     node a: disconnected, unreached
            10s     node b: disconnected, unreached
            1h0m0s  node a: ready
            1h0m0s  blocked web: 1 of app; 1 of 2 nodes in reach, 1 distinct_hosts
            1h0m5s  node b: ready
            1h0m5s  stop web[1]@b: is being updated due to job update
            1h0m5s  place web[1]@b: v1
            1h0m15s deployment web v1: Deployment completed successfully
        "#]],
    );
}
