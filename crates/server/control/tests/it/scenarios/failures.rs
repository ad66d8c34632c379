//! Tasks that fail or finish, and how they are replaced.

use expect_test::expect;

use crate::script::check;

#[test]
fn a_service_is_rescheduled_ever_more_slowly_and_elsewhere() {
    check(
        "nodes a b c; run web",
        "crash web[0]; wait 45s; crash web[0]; wait 75s; crash web[0]; wait 3m",
        expect![[r#"
            0s      failed web[0]@a
            30s     place web[0]@b: v0
            45s     failed web[0]@b
            1m45s   place web[0]@c: v0
            2m0s    failed web[0]@c
            4m0s    place web[0]@a: v0
        "#]],
    );
}

#[test]
fn reschedule_attempts_survive_a_blocked_placement() {
    check(
        "nodes a; run web attempts=1",
        "close a & crash web[0]; wait 5m; collect; open a; wait 1m; crash web[0]; wait 1h; force web",
        expect![[r#"
            0s      failed web[0]@a
            30s     blocked web: 1 of app; 0 of 1 nodes in reach
            5m0s    place web[0]@a: v0
            6m0s    failed web[0]@a
            1h6m0s  place web[0]@a: v0
        "#]],
    );
}

#[test]
fn a_new_version_does_not_wait_out_the_failures_of_the_last() {
    check(
        "nodes a; run web delay=1h",
        "crash web[0]; wait 1m; run web image=2; wait 2h",
        expect![[r#"
        0s      failed web[0]@a
        1m0s    deployment web v1: Deployment is running
        1m0s    place web[0]@a: v1
        1m10s   deployment web v1: Deployment completed successfully
    "#]],
    );
}

#[test]
fn batch_work_that_has_finished_does_not_run_again() {
    check(
        "nodes a b",
        "run crunch type=batch count=2 takes=10s group=slow takes=1h; wait 1m; collect; run crunch; move crunch.slow",
        expect![[r#"
            0s      place crunch.slow[0]@a crunch[0]@a crunch[1]@b: v0
            10s     complete crunch[0]@a
            10s     complete crunch[1]@b
            1m0s    stop crunch.slow[0]@a: is being migrated
            1m0s    place crunch.slow[0]@a: v0
        "#]],
    );
    check(
        "nodes a b; run crunch type=batch count=2 takes=10s",
        "evaluate crunch; run crunch; cut a; wait 1m; show crunch; run crunch image=2",
        expect![[r#"
            10s     node a: down
            1m0s    crunch is dead
            1m0s    place crunch[0]@b crunch[1]@b: v1
        "#]],
    );
}

#[test]
fn failed_batch_work_has_its_attempts() {
    check(
        "nodes a b",
        "run crunch type=batch image=crash; wait 1h; show crunch",
        expect![[r#"
        0s      place crunch[0]@a: v0
        1s      failed crunch[0]@a
        6s      place crunch[0]@b: v0
        7s      failed crunch[0]@b
        1h0m0s  crunch is dead
    "#]],
    );
}

#[test]
fn a_stopped_job_waits_for_no_timer() {
    check(
        "nodes a; run web",
        "crash web[0]; stop web; wait 1s; collect; show web",
        expect![[r#"
        0s      failed web[0]@a
        1s      web is gone
    "#]],
    );
}

#[test]
fn alloc_stop_replaces_at_once() {
    check(
        "nodes a b; run web count=2",
        "move web[1]",
        expect![[r#"
        0s      stop web[1]@b: is being migrated
        0s      place web[1]@b: v0
    "#]],
    );
}

#[test]
fn batch_work_that_is_stopped_by_hand_runs_again_only_while_it_has_attempts() {
    check(
        "nodes a; run crunch type=batch takes=100h attempts=1",
        "move crunch[0]; halt crunch[0]; wait 1m; halt crunch[0]; wait 48h; evaluate crunch; show crunch;
         run crunch image=2",
        expect![[r#"
            0s      stop crunch[0]@a: is being migrated
            0s      place crunch[0]@a: v0
            0s      stop crunch[0]@a: is being migrated
            0s      place crunch[0]@a: v0
            1m0s    stop crunch[0]@a: is being migrated
            48h1m0s crunch is dead
            48h1m0s place crunch[0]@a: v1
        "#]],
    );
}
