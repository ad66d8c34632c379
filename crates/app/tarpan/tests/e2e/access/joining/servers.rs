//! Several servers with one CA.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tarpan_testkit::{Etcd, Scratch, Signal, needs, run, wait_until};

use super::{assert_all_nodes_run_a_job, join_line, joined_node, joining};
use crate::harness::{Agent, Cli};
use crate::reliability::on_etcd;

#[test]
fn a_server_on_the_same_prefix_needs_no_line_and_any_other_needs_only_the_line() {
    needs!(Program("etcd"));
    let (etcd, keys) = ([Etcd::start()], Scratch::new());
    let key_file = keys.write("key", "0123456789abcdef0123456789abcdef");
    let settings = format!("server {{\nkey_file = {key_file:?}\nmin_heartbeat_ttl = \"200ms\"\n}}");
    let on_prefix = || on_etcd(&etcd, "prefix = \"/odd $\\u007b name\"\nlease = \"10s\"").closed();
    let mut first = on_prefix().config(&settings).server_only().start();
    // Its own node and its owner's requests reach the leader with its certificate.
    let second = on_prefix().config(&settings).start();
    second.put("/v1/var/shared", &json!({"Items": {"k": "v"}}));

    // The line comes from a follower, and is answered by one.
    let mut third = Agent::setup().closed().server_only().prepare();
    run(&mut joining(&third, &join_line(&second, " -server"))).success();
    let copy = third.scratch.join("config/server.key");
    assert_eq!(fs::read(&copy).unwrap(), fs::read(&key_file).unwrap());
    assert_eq!(fs::metadata(&copy).unwrap().permissions().mode() & 0o777, 0o600);
    third.restart();
    assert_eq!(third.get("/v1/var/shared")["Items"]["k"], "v");
    let _node = joined_node(&third);
    assert_all_nodes_run_a_job(&third, "before", 2);

    third.console(Cli::Tarpan).ok("operator ca rotate");
    wait_until("the old CA is retired", || second.console(Cli::Tarpan).run("operator ca retire").status.success());
    first.stop(Signal::TERM).success();
    wait_until("another server leads", || third.request("GET", "/v1/jobs", "").status == 200);
    assert_all_nodes_run_a_job(&third, "after", 2);
}
