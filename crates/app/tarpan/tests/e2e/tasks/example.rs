//! The example of a proxy in front of two replicas.

use std::collections::BTreeSet;

use tarpan_testkit::{ChildGuard, Scratch, Signal, free_port, http, needs};

use crate::harness::tarpan;
use crate::up::assert_nothing_is_left_in;

#[test]
fn the_proxy_example_reaches_both_replicas() {
    needs!(Program("python3"));
    let (temporary, port) = (Scratch::new(), free_port());
    let mut up = tarpan();
    up.args([
        "up",
        "-var",
        &format!("port={port}"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../../examples/proxy.nomad.hcl"),
    ]);
    let mut up = ChildGuard::spawn(up.env("TMPDIR", temporary.path()));
    up.wait_for_output(&format!("http://127.0.0.1:{port} forwards to 2 replicas"));
    let ask =
        || tarpan_testkit::wait_for("the proxy answers", || http::get(&format!("127.0.0.1:{port}"), "/").ok()).body;
    assert_eq!(
        BTreeSet::from([ask(), ask()]),
        ["Hello from replica 0\n", "Hello from replica 1\n"].map(String::from).into()
    );
    up.signal(Signal::INT);
    up.wait().success();
    assert_nothing_is_left_in(&temporary);
}
