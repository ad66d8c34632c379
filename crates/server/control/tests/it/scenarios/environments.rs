//! Quotas, suspension and teardown, as the scheduler sees them.

use expect_test::expect;

use crate::script::check;

#[test]
fn placement_stops_at_the_quota_and_goes_on_when_it_allows() {
    check(
        "nodes a; quota prod 300 0; run prod:old; run web count=5",
        "run prod:web type=batch count=4 takes=1h; stop prod:old; quota prod 0 3; quota prod 0 0",
        expect![[r#"
            0s      place prod:web[0]@a prod:web[1]@a: v0
            0s      blocked prod:web: 2 of app; memory exhausted (400 needed > 300 limit)
            0s      stop prod:old[0]@a: not needed due to job update
            0s      place prod:web[2]@a: v0
            0s      blocked prod:web: 1 of app; memory exhausted (400 needed > 300 limit)
            0s      blocked prod:web: 1 of app; allocs exhausted (4 needed > 3 limit)
            0s      place prod:web[3]@a: v0
        "#]],
    );
}

#[test]
fn an_update_rolls_at_the_limit_and_over_a_lowered_one() {
    check(
        "nodes a; quota prod 200 2; run prod:web count=2",
        "run prod:web image=2; wait 1m; quota prod 100 1; run prod:web image=3; wait 1m; run prod:web mem=150",
        expect![[r#"
            0s      deployment prod:web v1: Deployment is running
            0s      stop prod:web[0]@a: is being updated due to job update
            0s      place prod:web[0]@a: v1
            10s     stop prod:web[1]@a: is being updated due to job update
            10s     place prod:web[1]@a: v1
            20s     deployment prod:web v1: Deployment completed successfully
            1m0s    deployment prod:web v2: Deployment is running
            1m0s    stop prod:web[0]@a: is being updated due to job update
            1m0s    place prod:web[0]@a: v2
            1m10s   stop prod:web[1]@a: is being updated due to job update
            1m10s   place prod:web[1]@a: v2
            1m20s   deployment prod:web v2: Deployment completed successfully
            2m0s    deployment prod:web v3: Deployment is running
            2m0s    blocked prod:web: 1 of app; memory exhausted (250 needed > 100 limit)
        "#]],
    );
}

#[test]
fn a_system_job_stops_at_the_quota() {
    check(
        "nodes a b c; quota prod 0 2",
        "run prod:logs type=system",
        expect![[r#"
        0s      deployment prod:logs v0: Deployment is running
        0s      place prod:logs[0]@a prod:logs[0]@b: v0
        0s      blocked prod:logs: 1 of app; allocs exhausted (3 needed > 2 limit)
    "#]],
    );
}

#[test]
fn all_that_was_running_comes_back_after_a_suspension() {
    check(
        "nodes a; run prod:web; run prod:logs type=system;
         run prod:crunch type=batch takes=10s group=slow takes=1h; run web",
        "suspend prod; wait 1h; collect; wake prod; show web",
        expect![[r#"
            0s      stop prod:web[0]@a: is stopped while its environment is suspended
            0s      blocked prod:web: 1 of app; environment is suspended
            0s      stop prod:logs[0]@a: is stopped while its environment is suspended
            0s      blocked prod:logs: 1 of app; environment is suspended
            0s      stop prod:crunch.slow[0]@a: is stopped while its environment is suspended
            0s      blocked prod:crunch: 1 of slow; environment is suspended
            1h0m0s  place prod:web[0]@a: v0
            1h0m0s  place prod:logs[0]@a: v0
            1h0m0s  place prod:crunch.slow[0]@a: v0
            1h0m0s  web is running a=1
        "#]],
    );
}

#[test]
fn a_deployment_finishes_after_a_suspension() {
    check(
        "nodes a; run prod:web count=2 canary=1 auto_promote",
        "run prod:web image=2; suspend prod; wait 1h; collect; wake prod; wait 1m",
        expect![[r#"
            0s      deployment prod:web v1: Deployment is running pending automatic promotion
            0s      place prod:web[0]@a: v1 canary
            0s      stop prod:web[0]@a prod:web[0]@a prod:web[1]@a: is stopped while its environment is suspended
            0s      blocked prod:web: 3 of app; environment is suspended
            1h0m0s  place prod:web[0]@a prod:web[1]@a: v0
            1h0m0s  place prod:web[0]@a: v1 canary
            1h0m10s deployment prod:web v1: Deployment is running
            1h0m10s stop prod:web[1]@a: is being updated due to job update
            1h0m10s stop prod:web[0]@a: not needed due to job update
            1h0m10s place prod:web[1]@a: v1
            1h0m20s deployment prod:web v1: Deployment completed successfully
        "#]],
    );
}

#[test]
fn a_failed_update_comes_back_as_it_was_left() {
    check(
        "nodes a; run prod:web canary=1; wait 1m; run prod:web image=2; fail prod:web",
        "suspend prod; wait 1h; collect; wake prod",
        expect![[r#"
            0s      stop prod:web[0]@a: is stopped while its environment is suspended
            0s      blocked prod:web: 1 of app; environment is suspended
            1h0m0s  place prod:web[0]@a: v0
        "#]],
    );
}

#[test]
fn a_teardown_waits_for_a_silent_node_only_until_it_is_given_up() {
    check(
        "nodes a b; run prod:web count=2",
        "cut b; destroy prod; run prod:api; wait 1m",
        expect![[r#"
        0s      stop prod:web[0]@a prod:web[1]@b: not needed due to job update
        0s      refused: environment "prod" is being destroyed and takes nothing new
        10s     node b: down
        10s     environment prod: gone
    "#]],
    );
}
