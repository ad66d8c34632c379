//! A container's output arrives as it was written, or the log says what is missing.

use serde_json::json;
use tarpan_driver_spec::DriverKind::Docker;
use tarpan_testkit::docker::docker;
use tarpan_testkit::{needs, wait_until_async};

use crate::fixture::{Fixture, configure, log, logged, release, until};

#[tokio::test]
async fn a_burst_of_short_lines_arrives_whole() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    let task = fixture.script("t", "seq 600000");
    let all = fixture.run(&task).await;
    assert!(all.lines().eq((1..=600_000).map(|n| n.to_string())), "{} lines", all.lines().count());
}

#[tokio::test]
async fn a_burst_arrives_whole_even_if_none_of_it_is_read_meanwhile() {
    needs!(Docker);
    let mut fixture = Fixture::new(Docker);
    let filling = "x".repeat(1000);
    let task = fixture.script("t", &format!("{}; seq 30000 | sed 's/$/{filling}/'", until("go")));
    fixture.start(&task).await;
    fixture.restart_agent();
    release(&task, "go");
    docker(&["wait", task.id.as_str()]).success();
    assert!(fixture.wait(&task).await.status.success());
    let all = log(&task, "stdout");
    assert!(all.lines().eq((1..=30_000).map(|n| format!("{n}{filling}"))), "{} lines", all.lines().count());
    assert_eq!(log(&task, "stderr"), "");
}

#[tokio::test]
async fn what_a_small_log_of_the_engines_loses_is_reported() {
    needs!(Docker);
    let mut fixture = Fixture::new(Docker);
    let script = format!("echo 0; {}; seq 60000; {}; seq 60001 120000", until("a"), until("b"));
    let mut task = fixture.script("t", &script);
    configure(&mut task, json!({"logging": [{"type": "json-file", "config": [{"max-size": "1m", "max-file": "2"}]}]}));
    fixture.start(&task).await;
    logged(&task, "0").await;
    // The first burst comes while the agent is away, and the second races it.
    fixture.restart_agent();
    release(&task, "a");
    let is_stored = || docker(&["logs", "--tail=1", task.id.as_str()]).stdout == "60000\n";
    wait_until_async("the first burst", async || is_stored()).await;
    fixture.driver().recover(&task.id).await.unwrap();
    logged(&task, "\n60000\n").await;
    release(&task, "b");
    assert!(fixture.wait(&task).await.status.success());
    let numbers: Vec<u32> = log(&task, "stdout").lines().map(|line| line.parse().unwrap()).collect();
    assert!(numbers.is_sorted_by(|a, b| a < b) && numbers.ends_with(&[120_000]));
    let gaps = numbers.windows(2).filter(|pair| pair[1] != pair[0] + 1).count();
    let notices = log(&task, "stderr");
    assert!(notices.lines().all(|line| line.starts_with("tarpan: output from 2")), "{notices}");
    assert!(gaps > 0 && notices.lines().count() >= gaps, "{gaps} gaps: {notices}");
}

#[tokio::test]
async fn long_lines_stay_as_written() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    let ascii = [16_383, 16_384, 16_385, 32_768, 40_000].map(|length| "x".repeat(length) + "\n").concat();
    let text = format!("{ascii}short\n{}\nend\n", "€".repeat(12_000));
    // `json-file` cuts a line every 16 KiB, and stores a replacement for each byte of a character that it has cut in two.
    let stored = |at: usize| if 3 * at / 16_384 == (3 * at + 2) / 16_384 { "€" } else { "\u{fffd}\u{fffd}\u{fffd}" };
    let as_json_file_stores_it = format!("{ascii}short\n{}\nend\n", (0..12_000).map(stored).collect::<String>());
    for (driver, tty) in [("json-file", false), ("json-file", true), ("default", false), ("default", true)] {
        let mut task = fixture.script(&format!("{driver}-{tty}"), "cat /local/text");
        std::fs::write(task.dirs.local().join("text"), &text).unwrap();
        configure(&mut task, json!({"tty": tty, "network_mode": "none"}));
        if driver != "default" {
            configure(&mut task, json!({"logging": [{"type": driver}]}));
        }
        let output = fixture.run(&task).await.replace("\r\n", "\n");
        let expected = if driver == "json-file" { &as_json_file_stores_it } else { &text };
        assert!(output == *expected, "{driver}, tty {tty}: {:?}", output.replace(['x', '€'], ""));
    }
}
