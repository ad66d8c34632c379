//! The cluster's own CA: joining with one command, certificates that renew themselves, and logging in.

mod capture;
mod certificates;
mod command;
mod login;
mod machines;
mod servers;

use std::process::Command;

use tarpan_testkit::{ProcessOutput, run, wait_until};

use crate::harness::{Agent, Cli, Setup, shell_job, tarpan};

/// A server as it is by default, which soon notices what has changed about a node.
fn server(config: &str) -> Agent {
    Agent::setup().closed().server_only().config("server { min_heartbeat_ttl = \"200ms\" }").config(config).start()
}

/// The words of a line that a command has printed, after `tarpan`.
fn words(line: &str) -> Vec<String> {
    assert!(line.starts_with("tarpan ") && line.lines().count() == 1, "{line}");
    line.split_whitespace().skip(1).map(String::from).collect()
}

fn join_line(server: &Agent, flags: &str) -> Vec<String> {
    words(&server.console(Cli::Tarpan).ok(&format!("node join-command -servers {}{flags}", server.rpc_address)))
}

/// The line, for the folders of an agent that the harness starts.
fn joining(agent: &Agent, line: &[String]) -> Command {
    let mut command = tarpan();
    command.args(line).args(["-config-dir", "config", "-no-start"]).current_dir(agent.scratch.path());
    command
}

fn node_setup(server: &Agent) -> Setup {
    Agent::setup().closed().client_of(server)
}

fn joined_node(server: &Agent) -> Agent {
    let mut node = node_setup(server).prepare();
    run(&mut joining(&node, &join_line(server, ""))).success();
    node.restart();
    node
}

/// Every one of so many nodes takes new work, and reports on it.
#[track_caller]
fn assert_all_nodes_run_a_job(server: &Agent, job: &str, nodes: usize) {
    server.run_job(&shell_job(job, "sysbatch", "true"));
    server.wait_for_allocs(job, "complete", nodes);
}

fn tls_file(node: &Agent, name: &str) -> String {
    std::fs::read_to_string(node.data_dir().join("tls").join(name)).unwrap()
}

#[track_caller]
fn wait_for_links(node: &mut Agent, count: usize) {
    wait_until("the node has linked", || node.process().output().matches("linked to the server").count() >= count);
}

/// A line of a person whose home is `home`, with no variable set.
fn as_person(home: &std::path::Path, args: &[impl AsRef<std::ffi::OsStr>]) -> ProcessOutput {
    run(tarpan().args(args).env_remove("XDG_CONFIG_HOME").env("HOME", home).current_dir(home))
}
