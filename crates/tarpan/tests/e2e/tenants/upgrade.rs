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
