//! The tasks and the keeper of the last release, under this one. `scripts/test-upgrade` runs this.

use std::os::unix::fs::MetadataExt;

use tarpan_testkit::needs;

use super::directories::{assert_kept_out, counter};
use super::*;

#[test]
#[ignore = "needs the last release; run scripts/test-upgrade"]
fn running_tasks_go_on_and_new_ones_get_the_whole_sandbox() {
    needs!(Root);
    let binary = std::env::var_os("TARPAN_OLD_BINARY").expect("the last release's binary in TARPAN_OLD_BINARY");
    let mut agent = Agent::setup().binary(binary).start();
    let [restarted, replaced] = ["restarted", "replaced"].map(|name| serve(&agent, "prod", name, counter("one")));
    agent.upgrade();

    let filtered = attempt(&agent, "prod", "new", plain("exec", "grep Seccomp: /proc/self/status"));
    assert_eq!(filtered.output, "Seccomp:\t2\n");
    for alloc in [&restarted, &replaced] {
        assert_kept_out(&agent, alloc, "main", 65534);
        let append = "echo old >>/local/own/file; id -u";
        let inside = ["alloc", "exec", "-namespace=prod", "-i=false", "-t=false", &alloc.id, "/bin/sh", "-ec", append];
        assert_eq!(agent.tarpan(&inside).success(), "65534\n");
    }
    agent.tarpan(&["alloc", "restart", "-namespace=prod", &restarted.id]).success();
    wait_for_output(&agent, &restarted, "main", "ready\none\nold\none\none\none\nready\n");
    let next = serve(&agent, "prod", "replaced", counter("two"));
    assert_eq!(output(&agent, &next, "main"), "one\nold\ntwo\none\ntwo\nready\n");
    let owners =
        [&restarted, &next].map(|it| agent.alloc_dir(it).join("main/local/own/file").metadata().unwrap().uid());
    assert!(owners[0] == owners[1] && owners[0] != 65534, "{owners:?}");
}

#[test]
#[ignore = "needs the last release; run scripts/test-upgrade"]
fn the_old_keeper_stays_with_its_tasks_and_a_second_takes_the_new_ones() {
    needs!(Root);
    let binary = std::env::var_os("TARPAN_OLD_BINARY").expect("the last release's binary in TARPAN_OLD_BINARY");
    let mut agent = Agent::setup().binary(binary).start();
    let begin = |agent: &Agent, name, driver, code: u8| {
        let script = format!("echo $PPID ready; until [ -e $NOMAD_TASK_DIR/go ]; do sleep 0.05; done; exit {code}");
        let alloc = submit(agent, "prod", name, "batch", json!({"Tasks": [plain(driver, &script)]}));
        wait_for_output(agent, &alloc, "main", "ready");
        (alloc, code)
    };
    let (raw, old) = (begin(&agent, "raw", "raw_exec", 3), begin(&agent, "old", "exec", 4));
    let keeper: u32 = output(&agent, &raw.0, "main").split(' ').next().unwrap().parse().unwrap();
    agent.upgrade();
    let new = begin(&agent, "new", "exec", 5);
    agent.kill();
    agent.restart();
    let inside =
        ["alloc", "exec", "-namespace=prod", "-i=false", "-t=false", &new.0.id, "grep", "Seccomp:", "/proc/1/status"];
    wait_for("the node's return", || agent.tarpan(&inside).stdout.contains("Seccomp:\t2").then_some(()));
    assert!(tarpan_testkit::process::command_line(keeper).contains("keeper"));
    for (alloc, code) in [raw, old, new] {
        std::fs::write(agent.alloc_dir(&alloc).join("main/local/go"), "").unwrap();
        let outcome = finish(&agent, &alloc);
        assert!(outcome.events.contains(&format!("Exit Code: {code}")), "{outcome:?}");
        assert_eq!(outcome.output.lines().count(), 1, "{outcome:?}");
    }
}
