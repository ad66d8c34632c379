//! System and sysbatch jobs.

use expect_test::expect;

use crate::script::{Scenario, check};

#[test]
fn a_system_job_follows_the_nodes_that_suit_it() {
    check(
        "nodes a b rack=r1; nodes c",
        "run logs type=system constraint=rack,=,r1; wait 1m; nodes c rack=r1; nodes a rack=r2; cut b; wait 1m;
         mend b; scale logs 0",
        expect![[r#"
            0s      deployment logs v0: Deployment is running
            0s      place logs[0]@a logs[0]@b: v0
            10s     deployment logs v0: Deployment completed successfully
            1m0s    place logs[0]@c: v0
            1m0s    stop logs[0]@a: not needed due to job update
            1m10s   node b: down
            1m10s   stop logs[0]@b: is lost since its node is down
            2m0s    node b: ready
            2m0s    place logs[0]@b: v0
            2m0s    stop logs[0]@b logs[0]@c: not needed due to job update
        "#]],
    );
}

#[test]
fn a_system_job_says_why_it_is_not_on_a_node() {
    check(
        "nodes a; nodes b mem=150; run web constraint=name,=,b",
        "run nowhere type=system driver=docker; run logs type=system; wait 1m; stop web",
        expect![[r#"
            0s      blocked nowhere: 0 of app; 2 of 2 nodes in reach, 2 missing drivers
            0s      deployment logs v0: Deployment is running
            0s      place logs[0]@a: v0
            0s      blocked logs: 1 of app; 2 of 2 nodes in reach, 1 memory
            10s     deployment logs v0: Deployment completed successfully
            1m0s    stop web[0]@b: not needed due to job update
            1m0s    place logs[0]@b: v0
        "#]],
    );
}

#[test]
fn a_system_job_rolls_node_by_node() {
    check(
        "nodes a b c; run logs type=system max_parallel=2",
        "run logs image=2; wait 5s; nodes d; wait 1m",
        expect![[r#"
            0s      deployment logs v1: Deployment is running
            0s      stop logs[0]@a logs[0]@b: is being updated due to job update
            0s      place logs[0]@a logs[0]@b: v1
            5s      place logs[0]@d: v1
            10s     stop logs[0]@c: is being updated due to job update
            10s     place logs[0]@c: v1
            20s     deployment logs v1: Deployment completed successfully
        "#]],
    );
}

#[test]
fn system_canaries_are_a_share_of_the_nodes() {
    check(
        "nodes a b c d; run logs type=system canary=50",
        "run logs image=2; wait 1m; nodes e; promote logs; wait 1m",
        expect![[r#"
            0s      deployment logs v1: Deployment is running but requires manual promotion
            0s      stop logs[0]@a: is being updated due to job update
            0s      place logs[0]@a: v1 canary
            10s     stop logs[0]@b: is being updated due to job update
            10s     place logs[0]@b: v1 canary
            1m0s    place logs[0]@e: v0
            1m0s    deployment logs v1: Deployment is running
            1m0s    stop logs[0]@c: is being updated due to job update
            1m0s    place logs[0]@c: v1
            1m10s   stop logs[0]@d: is being updated due to job update
            1m10s   place logs[0]@d: v1
            1m20s   stop logs[0]@e: is being updated due to job update
            1m20s   place logs[0]@e: v1
            1m30s   deployment logs v1: Deployment completed successfully
        "#]],
    );
}

#[test]
fn a_node_that_joins_while_canaries_wait_counts_for_the_deployment() {
    let mut scenario = Scenario::new(0);
    scenario.play("nodes a b; run logs type=system canary=50; wait 1m; run logs image=2; wait 1m; nodes c");
    let deployment = scenario.world.view.deployments().find(|deployment| deployment.is_active()).unwrap();
    assert_eq!(deployment.groups.values().map(|group| group.desired_total).sum::<u32>(), 3);
}

#[test]
fn a_broken_system_job_reverts() {
    check(
        "nodes a b; run logs type=system auto_revert",
        "run logs image=crash; wait 1m",
        expect![[r#"
        0s      deployment logs v1: Deployment is running
        0s      stop logs[0]@a: is being updated due to job update
        0s      place logs[0]@a: v1
        1s      failed logs[0]@a
        1s      deployment logs v1: Failed due to unhealthy allocations - rolling back to job version 0
        1s      deployment logs v2: Deployment is running
        1s      update logs[0]@b: v2 in place
        1s      place logs[0]@a: v2
        11s     deployment logs v2: Deployment completed successfully
    "#]],
    );
}

#[test]
fn an_ineligible_node_keeps_its_version_until_it_takes_work() {
    check(
        "nodes a b; run logs type=system; close a",
        "run logs image=2; wait 1m; open a; wait 1m",
        expect![[r#"
        0s      deployment logs v1: Deployment is running
        0s      stop logs[0]@b: is being updated due to job update
        0s      place logs[0]@b: v1
        10s     deployment logs v1: Deployment completed successfully
        1m0s    deployment logs v1: Deployment is running
        1m0s    stop logs[0]@a: is being updated due to job update
        1m0s    place logs[0]@a: v1
        1m10s   deployment logs v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn an_older_version_that_comes_back_is_also_given_to_empty_nodes() {
    check(
        "nodes a b mem=1000; run logs type=system mem=100; unplug b; wait 1m; run logs mem=900 image=sick; wait 20m;
         nodes c mem=500",
        "mend b",
        expect![[r#"
            0s      node b: ready
            0s      place logs[0]@b: v0
            0s      place logs[0]@c: v0
        "#]],
    );
}

#[test]
fn a_failed_system_allocation_comes_back_on_its_node() {
    check(
        "nodes a b; run logs type=system",
        "crash logs[0]@b; wait 1m",
        expect![[r#"
        0s      failed logs[0]@b
        30s     place logs[0]@b: v0
    "#]],
    );
}

#[test]
fn a_disconnected_system_allocation_is_not_replaced() {
    check(
        "nodes a b; run logs type=system lost_after=1h",
        "cut a; wait 1m; mend a",
        expect![[r#"
        10s     node a: disconnected
        10s     unknown logs[0]@a
        1m0s    node a: ready
        1m0s    keep logs[0]@a
    "#]],
    );
}

#[test]
fn sysbatch_runs_once_on_each_node() {
    check(
        "nodes a b",
        "run patch type=sysbatch takes=10s; crash patch[0]@b; wait 1m; nodes c; wait 1m; show patch;
         run patch image=2",
        expect![[r#"
            0s      place patch[0]@a patch[0]@b: v0
            0s      failed patch[0]@b
            10s     complete patch[0]@a
            1m0s    place patch[0]@c: v0
            1m10s   complete patch[0]@c
            2m0s    patch is dead
            2m0s    place patch[0]@a patch[0]@b patch[0]@c: v1
        "#]],
    );
}

#[test]
fn a_wave_of_nodes_causes_evaluations_in_proportion_to_the_jobs() {
    let mut scenario = Scenario::new(0);
    (0..10).for_each(|number| {
        scenario.play(&format!("run agent{number} type=system max_parallel=0 constraint=rack,=,r1"))
    });
    // 5,000 join, 500 at a time, and the scheduler catches up in between.
    (0..10).for_each(|wave| scenario.play(&format!("nodes w{wave}-*50 rack=r1; nodes x{wave}-*450; wait 1s")));
    assert_eq!(scenario.world.view.allocs().len(), 5000);
    // For each job: its registration, the one that was blocked while there was no node, and one for the whole wave.
    assert_eq!(scenario.world.view.evals().len(), 30);
}

#[test]
fn a_sysbatch_launch_is_not_for_nodes_that_join_or_return_later() {
    check(
        "nodes a b; cut b; run patch type=sysbatch takes=5m cron=*/10_*_*_*_*",
        "wait 20m; nodes c; wait 5m; mend b; wait 5m",
        expect![[r#"
            9m0s    launch patch/periodic-1767226200: 2026-01-01T00:10:00Z
            9m0s    place patch/periodic-1767226200[0]@a: v0
            14m0s   complete patch/periodic-1767226200[0]@a
            19m0s   launch patch/periodic-1767226800: 2026-01-01T00:20:00Z
            19m0s   place patch/periodic-1767226800[0]@a: v0
            24m0s   complete patch/periodic-1767226800[0]@a
            25m0s   node b: ready
            29m0s   launch patch/periodic-1767227400: 2026-01-01T00:30:00Z
            29m0s   place patch/periodic-1767227400[0]@a patch/periodic-1767227400[0]@b patch/periodic-1767227400[0]@c: v0
        "#]],
    );
}
