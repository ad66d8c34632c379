//! Gives a test a host of its own, whose `/etc`, `/run` and network it may change.

use std::process::Command;

use crate::{ChildGuard, Scratch, program, wait_for_within};

const VARIABLE: &str = "TARPAN_TEST_HAS_OWN_HOST";
const LIMIT: std::time::Duration = std::time::Duration::from_secs(240);
const SET_UP: &str = r#"set -e
mount -t tmpfs layers "$1" && mkdir "$1/upper" "$1/work"
mount -t overlay -o "lowerdir=/etc,upperdir=$1/upper,workdir=$1/work" etc /etc
mount -t tmpfs run /run
"$2" link set lo up
shift 2
exec "$@""#;

/// Runs the calling test again in new mount and network namespaces, and there calls `test`. It finds a copy of `/etc`,
/// an empty `/run`, and only loopback. Needs `Root`, and the programs `unshare` and `ip`.
pub fn on_own_host(test: impl FnOnce()) {
    if std::env::var_os(VARIABLE).is_some() {
        return test();
    }
    let (layers, thread) = (Scratch::new(), std::thread::current());
    let name = thread.name().expect("the test runner names a test's thread");
    let mut command = Command::new(program("unshare"));
    command.args(["--mount", "--propagation=private", "--net", "sh", "-c", SET_UP, "sh"]);
    command.arg(layers.path()).arg(program("ip")).arg(std::env::current_exe().expect("find the test's program"));
    let mut child = ChildGuard::spawn(command.args(["--exact", name]).env(VARIABLE, "1"));
    wait_for_within(LIMIT, "the test on its own host", || child.exited());
    let report = child.wait().success();
    assert!(report.contains("1 passed"), "{report}");
}
