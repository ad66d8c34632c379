//! What an operator sees of the servers and of etcd, and does to them, with either command line.

use std::slice::from_ref;

use serde_json::{Value, json};
use tarpan_testkit::{Etcd, EtcdProxy, free_port, needs, wait_until};

use super::{on_etcd, try_get, write_until_acknowledged};
use crate::harness::{Agent, Cli};

const HEALTH: &str = "/v1/operator/autopilot/health";

fn id_of(server: &Agent) -> String {
    server.get("/v1/status/replication")["ID"].as_str().unwrap().to_owned()
}

fn wait_until_healthy(asked: &Agent, count: usize) -> Value {
    asked.wait_for_json(HEALTH, "all servers are healthy", |it| it["Servers"].as_array().unwrap().len() == count)
}

#[test]
fn servers_are_listed_and_judged_and_the_leadership_is_handed_on() {
    needs!(Program("etcd"), Program("nomad"));
    let etcd = Etcd::start();
    // With such a lease, nothing here happens by itself.
    let setup = on_etcd(from_ref(&etcd), "lease = \"5m\"").server_only();
    let [first, second, mut third] = [(); 3].map(|()| setup.clone().start());
    let health = wait_until_healthy(&second, 3);
    assert_eq!((&health["Leader"], &health["FailureTolerance"]), (&json!(id_of(&first)), &json!(2)));
    for server in health["Servers"].as_array().unwrap() {
        assert!(server["LastIndex"].as_u64() > Some(0) && server["LastTerm"] == health["Servers"][0]["LastTerm"]);
    }

    // The first request goes to a follower, and the second to the leader that it deposes.
    for (cli, to) in [(Cli::Tarpan, &second), (Cli::Nomad, &first)] {
        let console = second.console(cli);
        console.expect(&format!("operator raft transfer-leadership -peer-id={}", id_of(to)), 0, &["Transferred"]);
        write_until_acknowledged(&third, "a", "b");
        wait_until_healthy(&third, 3);
        assert_eq!(third.get("/v1/status/leader"), *to.rpc_address);
        let row = format!("{}.global {} {} leader true", to.name, id_of(to), to.rpc_address);
        console.expect("operator raft list-peers", 0, &[&row, "follower"]);
        console.expect("operator autopilot health", 0, &["Healthy: true", "FailureTolerance: 2"]);
        console.expect(&format!("server join {}", third.rpc_address), 0, &["Joined 1 servers"]);
        console.expect(&format!("server join 127.0.0.1:{}", free_port()), 1, &["`server.etcd` block"]);
    }

    let dead = id_of(&third);
    third.kill();
    assert_eq!(second.request("GET", HEALTH, "").status, 429);
    let console = second.console(Cli::Tarpan);
    console.expect("operator autopilot health", 1, &["FailureTolerance: 1", "the leader cannot reach it"]);
    console.expect(&format!("operator raft transfer-leadership -peer-id={dead}"), 1, &["cannot take over"]);
    second.console(Cli::Nomad).expect(&format!("server force-leave {}.global", third.name), 0, &[]);
    wait_until_healthy(&second, 2);
    console.expect(&format!("operator raft remove-peer -peer-id={dead}"), 1, &["was not found"]);

    // Without a leader to answer.
    let (mut first, leader) = (first, health["Leader"].as_str().unwrap());
    first.kill();
    console.expect("operator raft list-peers -stale", 0, &[leader]);
    console.expect(&format!("operator raft remove-peer -peer-id={leader}"), 0, &["Removed peer"]);
    write_until_acknowledged(&second, "a", "c");
}

#[test]
fn a_single_server_answers_for_itself_and_keeps_the_limits_on_health() {
    needs!(Program("nomad"));
    let mut server = Agent::setup().server_only().start();
    let (id, own) = (id_of(&server), server.rpc_address.clone());
    assert_eq!(server.get("/v1/agent/members")["Members"][0]["Tags"]["id"], *id);
    assert_eq!(server.get(HEALTH)["Voters"], json!([id]));
    assert_eq!(server.put(&format!("/v1/operator/raft/transfer-leadership?address={own}"), &Value::Null)["Noop"], true);
    for (method, path, status) in [
        ("DELETE", format!("operator/raft/peer?id={id}"), 501),
        ("PUT", "operator/raft/transfer-leadership".into(), 400),
        ("PUT", "agent/force-leave?node=nobody".into(), 200),
        ("PUT", "agent/force-leave".into(), 400),
        ("PUT", format!("agent/servers?address={own}"), 200),
        ("PUT", format!("agent/servers?address={own}&address=127.0.0.1:{}", free_port()), 400),
    ] {
        assert_eq!(server.request(method, &format!("/v1/{path}"), "").status, status, "{path}");
    }
    for (cli, count) in [(Cli::Nomad, 7), (Cli::Tarpan, 8)] {
        let console = server.console(cli);
        console.expect(&format!("operator autopilot set-config -max-trailing-logs={count}"), 0, &["updated"]);
        console.expect("operator autopilot set-config -min-quorum=3", 1, &["MinQuorum must be 0"]);
        let expected = [&*format!("MaxTrailingLogs = {count}"), "LastContactThreshold = 3s"];
        console.expect("operator autopilot get-config", 0, &expected);
    }
    server.console(Cli::Tarpan).expect("operator raft info -x data", 1, &["no Raft log"]);
    let path = "/v1/operator/autopilot/configuration";
    assert_eq!(server.put(&format!("{path}?cas=1"), &json!({"MaxTrailingLogs": 9})), false);
    server.console(Cli::Tarpan).ok("operator scheduler set-config -scheduler-algorithm=spread");
    server.kill();
    server.restart();
    assert_eq!((&server.get(path)["MaxTrailingLogs"], id_of(&server)), (&json!(8), id));
}

#[test]
fn a_client_agent_takes_a_new_list_of_servers() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let setup = on_etcd(from_ref(&etcd), "lease = \"30s\"").server_only();
    let (mut old, new) = (setup.clone().start(), setup.start());
    let node = Agent::setup().client_of(&old).start();
    let set = |address: &str| node.request("PUT", &format!("/v1/agent/servers?address={address}"), "").status;
    assert_eq!(set(&format!("127.0.0.1:{}", free_port())), 400);
    assert_eq!(node.get("/v1/agent/servers"), json!([old.rpc_address]));
    assert_eq!(set(&new.rpc_address), 200);
    old.stop(tarpan_testkit::Signal::TERM).success();
    // The request is forwarded to the new server, which relays it over the node's link.
    wait_until("the node has moved", || try_get(&node.address, "/v1/client/stats").is_some());
    assert_eq!(node.get("/v1/agent/servers"), json!([new.rpc_address]));
}

#[test]
fn health_metrics_and_commands_show_a_refused_compaction_and_the_size_of_etcd() {
    needs!(Program("etcd"));
    let etcd = Etcd::start_with(&["--quota-backend-bytes=33554432"]);
    let proxy = EtcdProxy::refusing(&etcd, &["Compact"]);
    let config = format!("server {{ etcd {{\nendpoints = [{:?}]\nlease = \"30s\"\n}} }}", proxy.url);
    let server = Agent::setup().server_only().config(&config).start();
    let health = server.wait_for_json("/v1/agent/health", "the refusal", |it| {
        it["etcd"]["CompactionRefused"] == true && it["etcd"]["QuotaBytes"] == 32 << 20
    });
    assert!(health["server"]["message"].as_str().unwrap().contains("refuses to compact"), "{health}");
    let metrics = server.request("GET", "/v1/metrics?format=prometheus", "").body;
    for line in
        ["compaction_refused 1\n", "writes_refused 0\n", "quota_bytes 33554432\n", "in_use_bytes ", "size_bytes "]
    {
        assert!(metrics.contains(&format!("\ntarpan_etcd_{line}")), "{line} in {metrics}");
    }
    for line in ["server members", "operator autopilot health"] {
        server.console(Cli::Tarpan).expect(line, 0, &["of its quota of 32 MiB", "--auto-compaction-retention"]);
    }
}
