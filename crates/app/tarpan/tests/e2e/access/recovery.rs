//! Restores and nodes of other clusters, with access control on.

use std::process::Command;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Signal, process, run, wait_for, wait_until};

use super::{Guarded, ROOT, text};
use crate::harness::{Agent, Cli, SLEEPER, shell_task};

#[test]
fn a_node_of_another_cluster_is_told_the_real_cause_and_needs_a_token_to_be_accepted() {
    let (home, other) = (Guarded::server(), Guarded::server());
    let mut client = Guarded::spawn(Agent::setup().client_of(&home.agent));
    let give_token = |client: &Guarded, server: &Guarded| {
        let token = server.cli(Cli::Tarpan, "node intro create").success();
        client.agent.scratch.write("data/client/intro_token.jwt", token);
    };
    give_token(&client, &home);
    client.child.wait_for_output("linked to the server");
    client.child.signal(Signal::TERM);
    client.child.wait();
    let file = client.agent.scratch.join("config/1-harness.hcl");
    let config = std::fs::read_to_string(&file).unwrap();
    std::fs::write(file, config.replace(&home.agent.rpc_address, &other.agent.rpc_address)).unwrap();
    client.child = ChildGuard::spawn(&mut client.agent.start_command());
    client.child.wait_for_output("is not of this node's cluster");

    let accept = format!("operator recovery accept {}", client.agent.name);
    other.cli(Cli::Tarpan, &accept).failure();
    give_token(&client, &other);
    client.child.wait_for_output("the node belongs to cluster");
    wait_until("it has shown the token", || {
        other.get(ROOT, "/v1/operator/recovery")["Strangers"][0]["NeedsToken"] == false
    });
    assert_eq!(other.get(ROOT, "/v1/nodes"), json!([]));
    other.cli(Cli::Tarpan, &accept).success();
    client.child.wait_for_output("linked to the server");
}

#[test]
fn a_task_runs_on_although_the_snapshot_lacks_its_policy() {
    let cluster = Guarded::start(Agent::setup());
    let set = |path: &str, value: &str| cluster.put(&format!("/v1/var/{path}"), &json!({"Items": {"k": value}}));
    cluster.cli(Cli::Tarpan, "operator snapshot save backup.snap").success();
    set("shared", "secret");
    set("nomad/jobs/web", "before");
    let rules = "namespace \"default\" {\nvariables {\npath \"shared\" { capabilities = [\"read\"] }\n}\n}";
    cluster.agent.scratch.write("p.hcl", rules);
    cluster.cli(Cli::Tarpan, "acl policy apply -namespace=default -job=web shared p.hcl").success();
    let template = |file: &str, path: &str| {
        let data = format!("{{{{ with nomadVar `{path}` }}}}{{{{ .k }}}}{{{{ end }}}}");
        format!("template {{\ndestination = \"local/{file}\"\nchange_mode = \"noop\"\ndata = \"{data}\"\n}}\n")
    };
    let task = shell_task("main", SLEEPER, &(template("shared", "shared") + &template("own", "nomad/jobs/web")));
    let alloc = cluster.run_job("default", &format!("job \"web\" {{\ngroup \"main\" {{\n{task}\n}}\n}}"), "running");
    let local = cluster.agent.data_dir().join(format!("alloc/{}/main/local", text(&alloc["ID"])));
    let read = |file: &str| std::fs::read_to_string(local.join(file)).unwrap_or_default();
    let pid = wait_for("its pid", || read("pid").trim().parse().ok());

    cluster.cli(Cli::Tarpan, "operator snapshot restore backup.snap").success();
    // Once this has arrived, so has any answer about the other variable.
    set("nomad/jobs/web", "after");
    wait_until("the task has the new value", || read("own") == "after");
    assert_eq!(read("shared"), "secret");
    assert!(process::is_alive(pid));
    assert_eq!(cluster.get(ROOT, "/v1/job/web/allocations")[0]["TaskStates"]["main"]["Failed"], false);
    cluster.ok(ROOT, "DELETE", "/v1/job/web", &Value::Null);
    wait_until("it has stopped", || !process::is_alive(pid));
}

#[test]
fn a_server_on_older_data_hears_of_a_node_that_it_does_not_know_and_takes_it_with_a_token() {
    let mut server = Guarded::server();
    let token = server.cli(Cli::Tarpan, "node intro create").success();
    let data = server.agent.data_dir();
    run(Command::new("cp").args(["-a", "server", "older"]).current_dir(&data)).success();
    let mut client = Guarded::spawn(Agent::setup().client_of(&server.agent));
    let file = client.agent.scratch.write("data/client/intro_token.jwt", &token);
    client.child.wait_for_output("linked to the server");
    std::fs::remove_file(file).unwrap();
    server.child.signal(Signal::TERM);
    server.child.wait();
    std::fs::remove_dir_all(data.join("server")).and(std::fs::rename(data.join("older"), data.join("server"))).unwrap();
    server.child = ChildGuard::spawn(&mut server.agent.start_command());
    client.child.wait_for_output("the server's state has not come from there");

    let accept = format!("operator recovery accept {}", client.agent.name);
    assert!(server.cli(Cli::Tarpan, "operator recovery status").success().contains("give it a join token"));
    assert!(server.cli(Cli::Tarpan, &accept).failure().contains("needs a certificate or a join token"));
    client.agent.scratch.write("data/client/intro_token.jwt", token);
    wait_until("it is accepted", || server.cli(Cli::Tarpan, &accept).status.success());
    wait_until("it has linked again", || client.child.output().matches("linked to the server").count() == 2);
}
