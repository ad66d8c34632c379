//! What `node join` checks, writes and starts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;
use tarpan_testkit::{Scratch, Signal, needs, run};

use super::{
    assert_all_nodes_run_a_job, join_line, joined_node, joining, node_setup, server, tls_file, wait_for_links,
};
use crate::harness::{Agent, Cli, expect, tarpan};

const PACKAGED: &str = include_str!("../../../../../../../packaging/tarpan.hcl");

fn names(folder: &std::path::Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().display().to_string()).collect();
    names.sort();
    names
}

fn replaced(line: &[String], old: &str, new: &str) -> Vec<String> {
    line.iter().map(|word| word.replace(old, new)).collect()
}

#[test]
fn a_server_on_loopback_says_how_to_be_reached_and_makes_no_ca_until_it_is_asked() {
    let agent = Agent::setup().closed().start();
    assert_all_nodes_run_a_job(&agent, "alone", 1);
    let has_ca = || {
        let mut files = fs::read_dir(agent.data_dir().join("server")).unwrap().map(|it| fs::read(it.unwrap().path()));
        files.any(|bytes| String::from_utf8_lossy(&bytes.unwrap_or_default()).contains("Tarpan cluster CA"))
    };
    assert!(!has_ca() && !agent.data_dir().join("tls").exists());
    let console = agent.console(Cli::Tarpan);
    console.expect("node join-command", 1, &["no other machine can reach", "bind_addr = \"0.0.0.0\"", "-servers"]);
    console.expect("login-command -type management", 1, &["no other machine can reach"]);
    console.expect("node join-command -server", 1, &["no `server.etcd` block"]);
    assert!(has_ca());
    Agent::setup().server_only().start().console(Cli::Tarpan).expect(
        "node join-command",
        1,
        &["`acl.enabled` is false"],
    );
}

#[test]
fn a_join_that_fails_tells_the_server_nothing_and_leaves_the_configuration() {
    let (mut other, open, home) =
        (server(""), Agent::setup().server_only().start(), server("audit { enabled = true }"));
    let (node, line) = (node_setup(&home).prepare(), join_line(&home, " -node-pool edge"));
    let before = names(&node.scratch.join("config"));
    let fails = |line: &[String], why: &str| {
        expect(run(&mut joining(&node, line)), 1, &[why]);
        assert_eq!(names(&node.scratch.join("config")), before);
    };
    fails(&replaced(&line, &home.rpc_address, &other.rpc_address), "does not match the fingerprint");
    fails(&replaced(&line, &home.rpc_address, &open.rpc_address), "does not speak TLS");
    fails(&replaced(&line, "sha256:", "sha256:0"), "whole line was copied");
    assert!(!node.data_dir().exists() && !other.process().output().contains("refused a node"));
    fails(&replaced(&line, "edge", "default"), "is for node pool \"edge\"");
    let as_server = [&line[..6], &["-server".to_owned()], &line[line.len() - 1..]].concat();
    fails(&as_server, "not one for a server");
    let log = fs::read_to_string(home.data_dir().join("audit/audit.log")).unwrap();
    let refusals: Vec<_> = log.lines().filter(|line| line.contains("\"JOIN\"")).collect();
    assert!(refusals.len() == 2 && refusals[0].contains(&node.name) && refusals[0].contains("edge"), "{log}");

    node.scratch.write("data/server/FORMAT", "");
    fails(&line, "has been a cluster of its own");
    fs::remove_dir_all(node.data_dir().join("server")).unwrap();
    node.scratch.write("config/2-test.hcl", "server { enabled = true }");
    fails(&line, "makes this agent a server");
    node.scratch.write("config/2-test.hcl", "acl { enabled = false }");
    fails(&line, "would not use the cluster's CA");

    node.scratch.write("config/2-test.hcl", "");
    run(&mut joining(&node, &line)).success();
    let mut node = node;
    node.restart();
    assert_eq!(home.list("/v1/nodes")[0]["NodePool"], "edge");
    let token = line.last().unwrap();
    assert!(!fs::read_to_string(node.scratch.join("config/00-join.hcl")).unwrap().contains(token));
    assert_eq!(fs::metadata(node.data_dir().join("tls/key.pem")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_purged_node_stays_out_until_it_gets_a_new_line() {
    let server = server("audit { enabled = true }");
    let mut node = joined_node(&server);
    server.tarpan(&["node", "purge", &node.node_id()[..8]]).success();
    node.process().wait_for_output("its certificate no longer counts");
    assert_eq!(server.list("/v1/nodes"), Vec::<Value>::new());
    expect(node.tarpan(&["node", "status"]), 1, &["has purged it"]);
    assert!(fs::read_to_string(server.data_dir().join("audit/audit.log")).unwrap().contains("no longer counts"));

    let mut again = tarpan();
    again.args(join_line(&server, "")).args(["-config-dir", "config"]).current_dir(node.scratch.path());
    expect(run(&mut again), 0, &["The agent that is running"]);
    wait_for_links(&mut node, 2);
    assert_all_nodes_run_a_job(&server, "back", 1);
}

#[test]
fn a_node_that_has_joined_does_not_follow_a_server_without_tls() {
    let mut server = server("");
    let mut node = joined_node(&server);
    let authority = tls_file(&node, "ca.pem");
    server.stop(Signal::TERM).success();
    let open = server.scratch.write("config/3-open.hcl", "acl { enabled = false }");
    server.restart();
    node.process().wait_for_output("does not speak TLS, and this node's cluster does");
    node.stop(Signal::TERM).success();
    node.spawn();
    node.process().wait_for_output("does not speak TLS, and this node's cluster does");
    assert!(!node.process().output().contains("linked to the server"));

    server.stop(Signal::TERM).success();
    fs::remove_file(open).unwrap();
    server.restart();
    wait_for_links(&mut node, 1);
    assert_eq!(tls_file(&node, "ca.pem"), authority);
}

/// The machine is a mount namespace with the package's configuration, and a `systemctl` that only takes notes.
#[test]
fn on_a_packaged_machine_the_line_replaces_the_one_machine_cluster_and_starts_the_service() {
    needs!(Root);
    let (server, machine) = (server(""), Scratch::new());
    machine.write("etc/tarpan.d/tarpan.hcl", PACKAGED);
    machine.write("run/systemd/system/present", "");
    machine.write("var/lib/present", "");
    let systemctl = machine.write("bin/systemctl", "#!/bin/sh\necho \"$@\" >>calls\n");
    fs::set_permissions(&systemctl, fs::Permissions::from_mode(0o755)).unwrap();
    let script = "for each in etc run var; do mount -n --bind $each /$each || exit; done; PATH=$PWD/bin exec \"$@\"";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).arg(tarpan().get_program()).args(join_line(&server, ""));
    expect(run(command.current_dir(machine.path())), 0, &["The service is started"]);

    let calls = fs::read_to_string(machine.join("calls")).unwrap();
    assert_eq!(calls, "cat tarpan.service\nenable tarpan\nrestart tarpan\n");
    assert_eq!(names(&machine.join("etc/tarpan.d")), ["00-join.hcl", "tarpan.hcl.before-join"]);
    assert_eq!(names(&machine.join("var/lib/tarpan/tls")), ["ca.pem", "cert.pem", "key.pem"]);
}

#[test]
fn simulated_nodes_each_get_a_certificate() {
    let mut server = server("");
    let mut fleet = server.console(Cli::Tarpan).spawn("simulate-nodes -count 20");
    fleet.wait_for_output("20 simulated nodes are connected");
    assert_eq!(server.list("/v1/operator/ca")[0]["Nodes"], 20);
    server.kill();
    server.restart();
    tarpan_testkit::wait_until("the fleet is back", || fleet.output().matches("are connected").count() == 2);
}
