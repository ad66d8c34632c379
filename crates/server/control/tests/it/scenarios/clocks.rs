//! Wall clocks that are set, on the leader and on nodes, and servers whose clocks differ.

use expect_test::expect;

use crate::script::{Scenario, check};

/// A scenario with a deadline of each kind, all still running at `{fault}`.
const DEADLINES: &str = "
    nodes a rack=r1; nodes b rack=r2; nodes c rack=r3; nodes d rack=r4; nodes e rack=r5;
    run away lost_after=5m constraint=rack,=,r2; run crunch type=batch takes=10h constraint=rack,=,r3;
    run old type=batch takes=1s constraint=rack,=,r1; run flaky constraint=rack,=,r4;
    run stuck progress_deadline=6m constraint=rack,=,r5; run prod:web constraint=rack,=,r1; wait 1m;
    slow e by=20h; run stuck image=2; cut b; drain c within=3m; expire prod 4m; wait 15s; crash flaky[0]; wait 5s;
    {fault}; sweep; wait 3h; sweep; show old; wait 2h; sweep; show old";

fn transcript_with(fault: &str) -> String {
    let mut scenario = Scenario::new(0);
    scenario.play(&DEADLINES.replace("{fault}", fault));
    scenario.world.transcript.text
}

#[test]
fn no_step_or_skew_moves_a_deadline() {
    let undisturbed = transcript_with("");
    expect![[r#"
        1m10s   node b: disconnected
        1m10s   unknown away[0]@b
        1m10s   blocked away: 1 of app; 3 of 5 nodes in reach, 3 ${meta.rack} = r2
        1m15s   failed flaky[0]@d
        1m45s   place flaky[0]@d: v0
        4m0s    node c: drain complete
        4m0s    stop crunch[0]@c: is being migrated
        4m0s    blocked crunch: 1 of app; 3 of 5 nodes in reach, 3 ${meta.rack} = r3
        5m0s    stop prod:web[0]@a: not needed due to job update
        5m0s    environment prod: gone
        6m10s   node b: down
        6m10s   stop away[0]@b: is lost since its node is down
        7m0s    deployment stuck v1: Failed due to progress deadline
        3h1m20s old is dead
        5h1m20s old is gone
    "#]]
    .assert_eq(&undisturbed[undisturbed.find("1m10s").unwrap()..]);
    for by in ["2h", "-2h", "8760h", "-8760h"] {
        for fault in ["step {by}", "step {by}; step 0s", "step {by} & restart", "failover {by}", "skew a b c d by={by}"]
        {
            let fault = fault.replace("{by}", by);
            assert_eq!(transcript_with(&fault), undisturbed, "after {fault}");
        }
    }
}

#[test]
fn a_nodes_clock_has_no_say_in_a_reschedule_delay_or_in_which_has_run_longest() {
    for by in ["0s", "2h", "-2h"] {
        check(
            &format!("nodes a; skew a by={by}; run web"),
            "crash web[0]; wait 1m; crash web[0]; wait 2m",
            expect![[r#"
                0s      failed web[0]@a
                30s     place web[0]@a: v0
                1m0s    failed web[0]@a
                2m0s    place web[0]@a: v0
            "#]],
        );
        let given = format!("nodes a; skew a by={by}; run web lost_after=1h reconcile=longest_running; nodes b");
        check(
            &given,
            "cut a; wait 1m; mend a",
            expect![[r#"
            10s     node a: disconnected
            10s     unknown web[0]@a
            10s     place web[0]@b: v0
            1m0s    node a: ready
            1m0s    stop web[0]@b: not needed due to disconnected client reconnect
            1m0s    keep web[0]@a
        "#]],
        );
    }
}

/// The true times of the launches of a job with this schedule, from midnight on.
fn launches(cron: &str, script: &str) -> String {
    let mut scenario = Scenario::new(0);
    scenario.play(&format!("nodes a; {}", script.replace("run", &format!("run tick type=batch takes=1s cron={cron}"))));
    let lines = scenario.world.transcript.text.lines().filter(|line| line.contains(" launch "));
    lines.filter_map(|line| line.split(' ').next()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_schedule_keeps_its_pace_when_the_clock_is_set_back() {
    let scenario = |before, after| format!("step {before}; run; wait 35m; step {after}; wait 30m");
    assert_eq!(launches("*/10_*_*_*_*", &scenario("8760h", "0s")), "10m0s 20m0s 30m0s 40m0s 50m0s 1h0m0s");
    assert_eq!(launches("*/10_*_*_*_*", &scenario("0s", "-30m")), "10m0s 20m0s 30m0s 40m0s 50m0s 1h0m0s");
    // Back to just before the time that it has just launched for.
    assert_eq!(launches("0_*_*_*_*", "run; wait 1h0m2s; step -5s; wait 61m"), "1h0m0s 2h0m5s");
}

#[test]
fn a_time_of_day_launches_once_whichever_way_the_clock_is_set_across_it() {
    let twice_daily = "0_3,4_*_*_*";
    assert_eq!(launches(twice_daily, "run; wait 4h10m; step -2h; wait 25h"), "3h0m0s 4h0m0s 29h0m0s");
    assert_eq!(launches(twice_daily, "run; wait 2h; step 90m; wait 2h"), "2h0m0s 2h30m0s");
    assert_eq!(launches(twice_daily, "run; wait 2h; step 90m; wait 1m; step 0s; wait 3h"), "2h0m0s 4h0m0s");
    assert_eq!(launches(twice_daily, "step 8760h; run; wait 210m; step 0s; wait 24h"), "3h0m0s 4h0m0s 27h0m0s");
}
