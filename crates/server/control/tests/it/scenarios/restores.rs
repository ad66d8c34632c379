//! A restored snapshot, a leader on an old copy of its data, and the leader of another cluster.

use expect_test::expect;

use crate::{
    script::{Scenario, check},
    sketch,
};

#[test]
fn a_later_version_stops_only_as_the_restored_one_gets_healthy() {
    check(
        "nodes a; run web count=2; wait 1m; save; run web image=two count=3; wait 1m",
        "restore; wait 1m",
        expect![[r#"
            0s      adopt web[2]@a: v1 running
            0s      adopt web[0]@a: v1 running
            0s      stop web[1]@a: had ended in a later state than the one that was restored
            0s      adopt web[1]@a: v1 running
            0s      stop web[0]@a: had ended in a later state than the one that was restored
            0s      node a: member
            3s      place web[0]@a web[1]@a: v0
            13s     stop web[0]@a web[1]@a web[2]@a: not needed in the state that was restored
        "#]],
    );
}

#[test]
fn a_later_version_runs_on_while_the_restored_one_is_not_healthy_or_fits_nowhere() {
    let given = |words| format!("nodes a; run web {words}; save; purge web; run web image=two; wait 1m");
    check(
        &given("image=sick"),
        "restore; wait 20m; show web",
        expect![[r#"
        0s      adopt web[0]@a: v0 running
        0s      stop web[0]@a: had ended in a later state than the one that was restored
        0s      node a: member
        3s      place web[0]@a: v0
        5m3s    unhealthy web[0]@a
        5m33s   stop web[0]@a: was rescheduled because it failed
        5m33s   place web[0]@a: v0
        10m0s   deployment web v0: Failed due to progress deadline
        10m33s  unhealthy web[0]@a
        20m0s   web is running a=2
    "#]],
    );
    check(
        &given("mem=99999"),
        "restore; wait 20m; show web",
        expect![[r#"
        0s      adopt web[0]@a: v0 running
        0s      node a: member
        20m0s   web is running a=1
    "#]],
    );
}

#[test]
fn a_later_version_that_is_in_the_way_is_updated_one_at_a_time() {
    check(
        "nodes a b; run web count=2 port=admin:80; wait 1m; save; run web image=two; wait 1m",
        "restore; wait 1m",
        expect![[r#"
            0s      stop web[0]@a: had ended in a later state than the one that was restored
            0s      adopt web[0]@a: v1 running
            0s      node a: member
            1s      stop web[1]@b: had ended in a later state than the one that was restored
            1s      adopt web[1]@b: v1 running
            1s      node b: member
            3s      blocked web: 2 of app; 2 of 2 nodes in reach, 2 network: reserved port collision admin=80
            3s      deployment web v0: Deployment is running
            3s      stop web[0]@a: is being updated due to job update
            3s      place web[0]@a: v0
            13s     stop web[1]@b: is being updated due to job update
            13s     place web[1]@b: v0
            23s     deployment web v0: Deployment completed successfully
        "#]],
    );
}

#[test]
fn what_has_only_moved_since_stays_where_it_is_even_if_its_old_node_is_gone() {
    check(
        "nodes a; run web; wait 1m; save; nodes b; unplug a; wait 1m",
        "restore offline; wait 1m; show web",
        expect![[r#"
            0s      adopt web[0]@b: v0 running
            0s      node b: member
            10s     node a: down
            10s     stop web[0]@a: not needed due to job update
            1m0s    web is running b=1
        "#]],
    );
}

#[test]
fn batch_work_that_left_no_trace_is_held_until_it_is_released() {
    check(
        "nodes a; run gone type=batch takes=10s; run kept type=batch takes=2m; save; wait 30s; tidy a; wait 2m",
        "restore; wait 1h; sweep; show gone; show kept; release gone",
        expect![[r#"
            0s      complete kept[0]@a
            0s      node a: member
            0s      stop gone[0]@a: had ended in a later state than the one that was restored
            1h0m0s  gone is pending
            1h0m0s  kept is dead
            1h0m0s  place gone[0]@a: v0
        "#]],
    );
}

#[test]
fn a_job_that_the_snapshot_does_not_know_runs_on_and_is_not_replaced_until_it_is_released() {
    check(
        "nodes a; save; run web count=2; wait 1m",
        "restore; wait 10s; crash web[0]; wait 1h; show web; release web",
        expect![[r#"
            0s      adopt web[1]@a: v0 running
            0s      adopt web[0]@a: v0 running
            0s      node a: member
            10s     failed web[0]@a
            1h0m10s web is running a=1
            1h0m10s place web[0]@a: v0
        "#]],
    );
}

#[test]
fn a_leader_that_was_rolled_back_replaces_nothing_and_repeats_nothing() {
    check(
        "nodes a b; run web; run tick type=batch takes=10s cron=*/2_*_*_*_*; save; wait 1m; run api; wait 1m",
        "rollback; wait 1m; accept; wait 30s; show web; show api",
        expect![[r#"
            0s      launch tick/periodic-1767225780: 2026-01-01T00:03:00Z
            0s      place tick/periodic-1767225780[0]@a: v0
            0s      node a: diverged
            1s      node b: diverged
            1m0s    launch tick/periodic-1767225840 tick/periodic-1767225840: 2026-01-01T00:04:00Z
            1m0s    node a b: awaited
            1m1s    node b: member
            1m2s    launch tick/periodic-1767225720: 2026-01-01T00:04:02Z
            1m2s    adopt tick/periodic-1767225720[0]@a: v0 complete
            1m2s    adopt api[0]@a: v0 running
            1m2s    node a: member
            1m2s    stop tick/periodic-1767225780[0]@a: had ended in a later state than the one that was restored
            1m3s    deployment web v0: Deployment completed successfully
            1m30s   web is running a=1
            1m30s   api is running a=1
        "#]],
    );
}

#[test]
fn another_cluster_changes_nothing() {
    check(
        "nodes a b; run web count=2",
        "elsewhere 5m; wait 1m; show web",
        expect![[r#"
        6m0s    web is running a=1 b=1
    "#]],
    );
}

#[test]
fn a_ttl_and_a_drain_of_the_snapshot_do_not_end_later_work() {
    check(
        "nodes a; run prod:web; expire prod 10m; drain a within=1h; save; expire prod 0s; undrain a; run api; wait 2h",
        "restore; wait 9m; show api; wait 2m",
        expect![[r#"
            0s      adopt api[0]@a: v0 running
            0s      node a: member
            3s      deployment prod:web v0: Deployment completed successfully
            9m0s    api is running a=1
            10m0s   stop prod:web[0]@a: not needed due to job update
            10m0s   environment prod: gone
        "#]],
    );
}

#[test]
fn an_environment_that_was_dying_and_has_been_made_again_lives_on() {
    check(
        "nodes a; run prod:old; slow a by=20s; wait 1m; destroy prod & save; wait 2m; slow a by=0s; run prod:web",
        "restore; wait 1m; show prod:web",
        expect![[r#"
            0s      adopt prod:web[0]@a: v0 running
            0s      node a: member
            0s      stop prod:old[0]@a: had ended in a later state than the one that was restored
            1m0s    web is running a=1
        "#]],
    );
}

#[test]
fn a_finished_sysbatch_job_is_held_for_a_node_that_joined_since() {
    check(
        "nodes a; run patch type=sysbatch takes=1s; wait 5s; save; nodes b; wait 5s; tidy b",
        "restore; wait 1m; show patch",
        expect![[r#"
            0s      node a: member
            1s      node b: member
            1m0s    patch is pending
        "#]],
    );
}

#[test]
fn no_launch_overlaps_one_that_the_snapshot_does_not_know() {
    check(
        "nodes a; run tick type=batch takes=10m cron=*_*_*_*_* prohibit_overlap & save; wait 58s",
        "restore offline & restart 5s; wait 1m",
        expect![[r#"
            5s      adopt tick/periodic-1767225660[0]@a: v0 running
            5s      node a: member
        "#]],
    );
}

#[test]
fn batch_work_waits_for_a_node_that_has_seen_more_even_if_another_has_not() {
    check(
        "nodes a; run web; save; wait 10s",
        "rollback; nodes b; run crunch type=batch takes=1s; wait 1m; accept; wait 1m; release crunch",
        expect![[r#"
            0s      node a: diverged
            0s      blocked crunch: 1 of app; batch work waits while nodes have seen a later state than the servers'
            1m0s    node a: awaited
            1m2s    node a: member
            1m3s    deployment web v0: Deployment completed successfully
            2m0s    place crunch[0]@a: v0
        "#]],
    );
}

#[test]
fn an_unknown_service_is_kept_for_the_operator_after_it_has_failed() {
    check(
        "nodes a; save; run web",
        "restore; wait 10s; crash web[0]; wait 9h; sweep; release web",
        expect![[r#"
        0s      adopt web[0]@a: v0 running
        0s      node a: member
        10s     failed web[0]@a
        9h0m10s place web[0]@a: v0
    "#]],
    );
}

#[test]
fn keeping_an_unknown_job_replaces_nothing_of_it() {
    for keep in ["release web", "run web"] {
        let mut scenario = Scenario::new(0);
        scenario.play("nodes a; save; run web count=2; wait 1m; restore; wait 1m");
        scenario.give(keep);
        let record = scenario.world.view.job_entry(&sketch::key("web")).unwrap().record().unwrap();
        assert_eq!(record.recovery, None, "the scheduler may look before anything else does");
    }
}
