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
