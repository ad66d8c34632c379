//! A node obeys only its own cluster, and never an older state of it.

use std::process::Command;
use std::slice::from_ref;

use serde_json::Value;
use tarpan_testkit::{Etcd, Signal, needs, process, run, wait_for, wait_until};

use super::{on_etcd, try_get, write_until_acknowledged};
use crate::harness::{Agent, Cli, SLEEPER, Setup, Traffic, shell_job, site_job};

const STICKY: &str = "ephemeral_disk { sticky = true }";

/// A server and a node that runs two instances of `site`, with their pids.
fn site(server: Setup) -> (Agent, Agent, Vec<u32>) {
    let server = server.server_only().start();
    let node = Agent::setup().client_of(&server).start();
    server.run_job(&site_job("site", 2, "hello", STICKY, ""));
    let pids = server.wait_for_allocs("site", "running", 2).iter().map(|alloc| node.task_pid(alloc, "main")).collect();
    server.wait_for_json("/v1/service/site", "two instances", |all| all[1].is_object());
    (server, node, pids)
}

fn restart_with(server: &mut Agent, config: &str) {
    server.stop(Signal::TERM);
    server.scratch.write("config/3-more.hcl", config);
    server.restart();
}

#[track_caller]
fn assert_alive(pids: &[u32]) {
    assert!(pids.iter().all(|pid| process::is_alive(*pid)), "a task has been stopped");
}

/// Waits until both sides say that the node takes no orders, and why.
#[track_caller]
fn wait_for_stranger(server: &Agent, node: &Agent, pids: &[u32], cause: &str) {
    wait_until(&format!("the node's health says {cause:?}"), || {
        assert_alive(pids);
        let health = tarpan_testkit::http::get(&node.address, "/v1/agent/health");
        health.is_ok_and(|health| health.status == 500 && health.body.contains(cause))
    });
    server.wait_for_json("/v1/operator/recovery", "a stranger", |it| it["Strangers"][0]["Name"] == *node.name);
    let metrics = server.request("GET", "/v1/metrics?format=prometheus", "").body;
    assert!(metrics.contains("\ntarpan_stranger_nodes 1\n"), "{metrics}");
    let remedy = "tarpan operator recovery accept";
    server.console(Cli::Tarpan).expect("operator recovery status", 0, &[&node.name, cause, remedy]);
    assert_alive(pids);
}

/// Waits until the node takes orders, which a new job shows.
#[track_caller]
fn wait_until_node_runs_a_job(server: &Agent, node: &Agent, job: &str) {
    server.run_job(&shell_job(job, "batch", "true"));
    server.wait_for_alloc(job, "complete");
    node.get("/v1/agent/health");
    assert_eq!(server.get("/v1/operator/recovery")["Strangers"], Value::Array(Vec::new()));
}

/// Starts a node's agent without waiting for a server to list it.
fn start_unlisted(node: &Agent) -> tarpan_testkit::ChildGuard {
    tarpan_testkit::ChildGuard::spawn(&mut node.start_command())
}

#[test]
fn a_server_on_the_wrong_data_directory_fails_no_request_and_costs_no_data() {
    needs!(Program("busybox"));
    let (mut server, mut node, pids) = site(Agent::setup());
    let diary = node.alloc_dir(&server.allocs("site")[0]).join("alloc/data/diary");
    std::fs::write(&diary, "kept").unwrap();
    let traffic = Traffic::to_present_instances(&server, "site");

    restart_with(&mut server, &format!("data_dir = {:?}", node.scratch.join("typo")));
    wait_for_stranger(&server, &node, &pids, "the node belongs to cluster");
    assert!(node.stop(Signal::TERM).stderr.contains("keeps its tasks and takes no orders"));
    // The next agent remembers.
    let mut agent = start_unlisted(&node);
    wait_for_stranger(&server, &node, &pids, "the node belongs to cluster");
    assert_eq!(server.list("/v1/nodes"), [] as [Value; 0]);

    restart_with(&mut server, "");
    wait_until_node_runs_a_job(&server, &node, "next");
    assert_alive(&pids);
    traffic.assert_none_failed();
    assert_eq!(std::fs::read_to_string(diary).unwrap(), "kept");
    assert_eq!(server.allocs("site").len(), 2);
    agent.signal(Signal::TERM);
    agent.wait();
}

#[test]
fn one_command_moves_a_node_to_another_cluster_with_what_it_runs() {
    needs!(Program("busybox"));
    let (mut server, node, pids) = site(Agent::setup());
    restart_with(&mut server, &format!("data_dir = {:?}", node.scratch.join("other")));
    wait_for_stranger(&server, &node, &pids, "the node belongs to cluster");
    let console = server.console(Cli::Tarpan);
    console.expect("operator recovery accept nobody", 1, &["no node \"nobody\""]);
    console.expect(&format!("operator recovery accept {}", node.name), 0, &["follows these servers"]);
    wait_until_node_runs_a_job(&server, &node, "next");
    console.expect("operator recovery status", 0, &["site default unknown 0 2"]);
    assert_alive(&pids);
    console.ok("job stop -detach site");
    wait_until("the job has stopped", || !pids.iter().any(|pid| process::is_alive(*pid)));
}

#[test]
fn a_server_that_was_rolled_back_is_not_obeyed_however_much_it_has_written_since() {
    needs!(Program("busybox"));
    let (mut server, mut node, mut pids) = site(Agent::setup());
    let (data, copy) = (server.data_dir().join("server"), server.scratch.join("copy"));
    server.process().signal(Signal::STOP);
    run(Command::new("cp").arg("-a").args([&data, &copy])).success();
    server.process().signal(Signal::CONT);
    server.run_job(&shell_job("later", "service", SLEEPER));
    pids.push(node.task_pid(&server.wait_for_alloc("later", "running"), "main"));
    let index = |server: &Agent| {
        server.get("/v1/agent/self")["stats"]["nomad"]["applied_index"].as_str().unwrap().parse::<u64>().unwrap()
    };
    node.process().signal(Signal::STOP);
    let seen = index(&server);

    server.stop(Signal::TERM);
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(&copy, &data).unwrap();
    server.restart();
    (0..)
        .take_while(|_| index(&server) <= seen)
        .for_each(|number| write_until_acknowledged(&server, "filler", &number.to_string()));
    node.process().signal(Signal::CONT);
    wait_for_stranger(&server, &node, &pids, "has not come from there");

    // The node is known here. It is neither given work nor called down, though a silent one is by now.
    let mut other = Agent::setup().client_of(&server).start();
    server.run_job(&shell_job("new", "system", SLEEPER));
    assert_eq!(server.wait_for_alloc("new", "running").stub["NodeID"], other.node_id());
    other.process().signal(Signal::STOP);
    restart_with(&mut server, "server {\nheartbeat_grace = \"1s\"\nfailover_heartbeat_ttl = \"6s\"\n}");
    server.wait_for_json(&format!("/v1/node/{}", other.node_id()), "down", |it| it["Status"] == "down");
    let shown = server.get(&format!("/v1/node/{}", node.node_id()));
    assert_eq!(shown["Status"], "ready");
    assert!(shown["StatusDescription"].as_str().unwrap().contains("recovery status"));
    assert_eq!(server.allocs("site").len(), 2);
    other.process().signal(Signal::CONT);
    server.console(Cli::Tarpan).expect("job why site", 0, &["takes no orders"]);

    server.console(Cli::Tarpan).ok("operator recovery accept -all");
    wait_until_node_runs_a_job(&server, &node, "next");
    server.console(Cli::Tarpan).expect("operator recovery status", 0, &["later default unknown 0 1"]);
    assert_alive(&pids);
}

#[test]
fn another_prefix_or_an_emptied_etcd_stops_no_task() {
    needs!(Program("busybox"), Program("etcd"));
    let etcd = Etcd::start();
    let (mut server, node, pids) = site(on_etcd(from_ref(&etcd), ""));
    restart_with(&mut server, "server { etcd { prefix = \"/typo\" } }");
    wait_for_stranger(&server, &node, &pids, "the node belongs to cluster");
    restart_with(&mut server, "");
    wait_until_node_runs_a_job(&server, &node, "next");

    server.console(Cli::Tarpan).ok("operator snapshot save backup.snap");
    etcd.delete("/tarpan/");
    wait_for("the server stops", || server.process().exited());
    server.kill();
    server.restart();
    wait_for_stranger(&server, &node, &pids, "the node belongs to cluster");
    server.console(Cli::Tarpan).ok("operator snapshot restore backup.snap");
    wait_until_node_runs_a_job(&server, &node, "last");
    assert_alive(&pids);
    assert_eq!(server.allocs("site").len(), 2);
}

#[test]
fn a_node_that_has_recorded_no_cluster_takes_that_of_a_server_that_knows_it() {
    needs!(Program("busybox"));
    let (mut server, mut node, pids) = site(Agent::setup());
    let cluster = try_get(&server.address, "/v1/operator/recovery").unwrap_or_default()["ClusterID"].to_string();
    node.stop(Signal::TERM);
    // All that a data directory of format 1 lacks.
    let record = node.data_dir().join("client/cluster");
    let _ = std::fs::remove_file(&record);
    restart_with(&mut server, &format!("data_dir = {:?}", node.scratch.join("typo")));
    let mut agent = start_unlisted(&node);
    wait_for_stranger(&server, &node, &pids, "this server does not know it");

    restart_with(&mut server, "");
    wait_until_node_runs_a_job(&server, &node, "next");
    assert!(std::fs::read_to_string(record).unwrap().contains(&cluster));
    assert_alive(&pids);
    agent.signal(Signal::TERM);
    agent.wait();
}
