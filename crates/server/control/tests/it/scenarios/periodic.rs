//! Jobs that launch on a schedule.

use expect_test::expect;

use crate::script::check;

#[test]
fn a_time_that_does_not_exist_is_skipped_and_one_that_comes_twice_fires_once() {
    check(
        "nodes a",
        "clock 2026-03-07T00:00:00Z; run report type=batch cron=30_2_*_*_* time_zone=America/New_York; wait 60h",
        expect![[r#"
            7h30m0s launch report/periodic-1772868600: 2026-03-07T07:30:00Z
            7h30m0s place report/periodic-1772868600[0]@a: v0
            7h31m0s complete report/periodic-1772868600[0]@a
            54h30m0s launch report/periodic-1773037800: 2026-03-09T06:30:00Z
            54h30m0s place report/periodic-1773037800[0]@a: v0
            54h31m0s complete report/periodic-1773037800[0]@a
        "#]],
    );
    check(
        "nodes a",
        "clock 2026-10-31T12:00:00Z; run report type=batch cron=30_1_*_*_* time_zone=America/New_York; wait 48h",
        expect![[r#"
            17h30m0s launch report/periodic-1793511000: 2026-11-01T05:30:00Z
            17h30m0s place report/periodic-1793511000[0]@a: v0
            17h31m0s complete report/periodic-1793511000[0]@a
            42h30m0s launch report/periodic-1793601000: 2026-11-02T06:30:00Z
            42h30m0s place report/periodic-1793601000[0]@a: v0
            42h31m0s complete report/periodic-1793601000[0]@a
        "#]],
    );
}

#[test]
fn a_restart_does_not_break_prohibit_overlap() {
    check(
        "nodes a",
        "run report type=batch takes=25m cron=*/10_*_*_*_* prohibit_overlap; wait 10m; restart 12m; wait 20m",
        expect![[r#"
            9m0s    launch report/periodic-1767226200: 2026-01-01T00:10:00Z
            9m0s    place report/periodic-1767226200[0]@a: v0
            34m0s   complete report/periodic-1767226200[0]@a
            39m0s   launch report/periodic-1767228000: 2026-01-01T00:40:00Z
            39m0s   place report/periodic-1767228000[0]@a: v0
        "#]],
    );
}

#[test]
fn downtime_is_caught_up_on_with_one_launch() {
    check(
        "nodes a; run report type=batch cron=*/10_*_*_*_*",
        "restart 1h; wait 9m",
        expect![[r#"
        1h0m0s  launch report/periodic-1767229260: 2026-01-01T01:01:00Z
        1h0m0s  place report/periodic-1767229260[0]@a: v0
        1h1m0s  complete report/periodic-1767229260[0]@a
        1h9m0s  launch report/periodic-1767229800: 2026-01-01T01:10:00Z
        1h9m0s  place report/periodic-1767229800[0]@a: v0
    "#]],
    );
}
