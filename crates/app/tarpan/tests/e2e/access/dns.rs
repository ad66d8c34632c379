//! What a node's DNS knows when access control is on.

use std::process::Command;

use serde_json::json;
use tarpan_testkit::{needs, program, run, wait_until};

use super::Guarded;
use crate::harness::{Agent, Cli, SLEEPER, shell_task};

#[test]
fn a_node_answers_only_for_the_environments_that_it_works_for() {
    needs!(Program("dig"));
    let server = Guarded::start(Agent::setup().server_only().config("dns { enabled = true }"));
    let mut node = Guarded::spawn(Agent::setup().client_of(&server.agent).config("dns { enabled = true }"));
    let token = server.cli(Cli::Tarpan, "node intro create").success();
    node.agent.scratch.write("data/client/intro_token.jwt", token);
    node.child.wait_for_output("linked to the server");
    let says = |at: &Guarded, name: &str, status: &str| {
        let port = at.agent.dns_port().to_string();
        let answer = run(Command::new(program("dig")).args(["-r", "@127.0.0.1", "-p", &port, name])).stdout;
        answer.contains(&format!("status: {status}"))
    };

    server.put("/v1/environment/shop", &json!({}));
    let task = shell_task("main", SLEEPER, "service {\nname = \"db\"\naddress = \"127.0.0.8\"\nport = \"1\"\n}");
    server.run_job("shop", &format!("job \"db\" {{\ngroup \"main\" {{\n{task}\n}}\n}}"), "running");
    wait_until("the node knows its environment", || says(&node, "db.service.shop.tarpan", "NOERROR"));
    assert!(says(&node, "db.service.tarpan", "REFUSED") && says(&server, "db.service.tarpan", "NXDOMAIN"));

    server.cli(Cli::Tarpan, "job stop -detach -namespace=shop db").success();
    wait_until("the node forgets it", || says(&node, "db.service.shop.tarpan", "REFUSED"));
}

#[test]
fn the_nodes_are_listed_as_a_service_only_to_those_who_may_read_nodes() {
    needs!(Program("dig"));
    let cluster = Guarded::start(Agent::setup().config("dns { enabled = true }"));
    let says = |name: &str, status: &str| {
        let port = cluster.agent.dns_port().to_string();
        let answer = run(Command::new(program("dig")).args(["-r", "@127.0.0.1", "-p", &port, name])).stdout;
        answer.contains(&format!("status: {status}"))
    };
    let job = |name: &str| {
        let template = r#"template {
  destination = "local/nodes"
  data        = "{{ range service \"nomad-client\" }}{{ .Node }}{{ end }}"
}
restart { attempts = 0 }"#;
        let task = shell_task("main", SLEEPER, template);
        format!(
            "job \"{name}\" {{\ngroup \"main\" {{\nreschedule {{\nattempts = 0\nunlimited = false\n}}\n{task}\n}}\n}}"
        )
    };
    let read_nodes = r#"node { policy = "read" }"#;
    let refused = cluster.run_job("default", &job("refused"), "failed");
    assert!(refused.to_string().contains("may not read nodes"), "{refused}");
    cluster.put(
        "/v1/acl/policy/nodes",
        &json!({"Rules": read_nodes, "JobACL": {"Namespace": "default", "JobID": "allowed"}}),
    );
    let allowed = cluster.run_job("default", &job("allowed"), "running");
    let folder = cluster.agent.data_dir().join("alloc").join(allowed["ID"].as_str().unwrap());
    assert_eq!(std::fs::read_to_string(folder.join("main/local/nodes")).unwrap(), cluster.agent.name);

    let tenant = cluster.token("tenant", r#"namespace "default" { policy = "read" }"#);
    cluster.denied(&tenant, "GET", "/v1/service/nomad-client", &json!(null), "node:read");
    assert_eq!(cluster.get(&tenant, "/v1/service/nomad")[0]["Datacenter"], "");
    assert_eq!(cluster.get(super::ROOT, "/v1/service/nomad")[0]["Datacenter"], "dc1");

    assert!(says("nomad.service.consul", "NOERROR") && says("nomad-client.service.consul", "REFUSED"));
    cluster.put("/v1/acl/policy/anonymous", &json!({"Rules": read_nodes}));
    assert!(says("nomad-client.service.consul", "NOERROR"));
}
