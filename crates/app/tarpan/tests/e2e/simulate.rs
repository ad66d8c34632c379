//! `tarpan simulate-nodes`: a fleet on the real link.

use std::collections::BTreeMap;

use serde_json::Value;
use tarpan_testkit::{ChildGuard, Signal, process, wait_until};

use crate::harness::{Agent, Cli, SLEEPER, shell_job};

#[test]
fn a_fleet_takes_work_starts_nothing_and_outlasts_its_server() {
    let mut server = Agent::setup().server_only().start();
    let address = format!("http://{}", server.address);
    let args = ["simulate-nodes", "-address", &address, "-count", "40", "-cpu", "1000", "-memory", "64"];
    let mut fleet = ChildGuard::spawn(&mut server.command(Cli::Tarpan, &args));
    fleet.wait_for_output("40 simulated nodes are connected");

    let mut racks = BTreeMap::new();
    for stub in server.list("/v1/nodes") {
        let node = server.get(&format!("/v1/node/{}", stub["ID"].as_str().unwrap()));
        assert_eq!(node["NodeResources"]["Memory"]["MemoryMB"], 64);
        *racks.entry(node["Meta"]["rack"].to_string()).or_insert(0) += 1;
    }
    assert_eq!(racks.into_values().collect::<Vec<_>>(), [2; 20]);

    // Two fit on each node.
    server.run_job(&shell_job("wide", "service", SLEEPER).replace("task \"main\"", "count = 80\ntask \"main\""));
    server.wait_for_allocs("wide", "running", 80);
    server.wait_for_json("/v1/job/wide/deployment", "success", |deployment| deployment["Status"] == "successful");
    assert_eq!(process::under(server.scratch.path()).len(), 2, "only the server and the fleet run");

    server.kill();
    server.restart();
    wait_until("the fleet is back", || fleet.output().matches("are connected").count() == 2);
    server.tarpan(&["job", "stop", "-detach", "wide"]).success();
    server.wait_for_allocs("wide", "complete", 80);
    assert_eq!(server.list("/v1/nodes").len(), 40);

    fleet.signal(Signal::INT);
    fleet.wait().success();
}

#[test]
fn a_long_list_comes_in_pieces_that_every_client_reads() {
    let server = Agent::setup().server_only().start();
    let args = ["simulate-nodes", "-address", &format!("http://{}", server.address), "-count", "30"];
    let mut fleet = ChildGuard::spawn(&mut server.command(Cli::Tarpan, &args));
    fleet.wait_for_output("30 simulated nodes are connected");
    server.run_job(&shell_job("wide", "batch", SLEEPER).replace("task \"main\"", "count = 600\ntask \"main\""));
    let is_reported = |alloc: &Value| alloc["ClientStatus"] != "pending";
    wait_until("all are reported", || {
        server.list("/v1/allocations").iter().filter(|it| is_reported(it)).count() == 600
    });

    let long = server.request("GET", "/v1/allocations", "");
    assert_eq!(long.header("Content-Length"), None);
    let ids = |allocs: Vec<Value>| allocs.iter().map(|alloc| alloc["ID"].to_string()).collect::<Vec<_>>();
    assert_eq!(ids(serde_json::from_str(&long.body).unwrap()), ids(server.list("/v1/allocations?pretty")));
    assert_eq!(server.tarpan(&["job", "allocs", "wide"]).success().matches(" main ").count(), 600);
}
