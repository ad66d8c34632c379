//! Requests that cross the link: from a server to a node, and from an agent that is no server to one that is.

use serde_json::json;
use tarpan_testkit::{ChildGuard, Signal, needs, wait_until};

use super::{refused, server};
use crate::harness::{Agent, Cli, shell_task};

#[test]
fn an_agent_that_is_no_server_answers_for_itself_and_passes_the_rest_on() {
    let mut server = server();
    let client = Agent::setup().client_of(&server).start();
    assert_eq!(client.get("/v1/agent/self")["stats"]["client"]["node_id"], client.node_id());
    assert_eq!(client.get("/v1/agent/health"), json!({"client": {"ok": true, "message": "ok"}}));
    assert_eq!(client.get("/v1/agent/link")["Address"], *server.rpc_address);
    client.put("/v1/var/a", &json!({"Items": {"k": "v"}}));
    assert_eq!(server.get("/v1/var/a")["Items"]["k"], "v");
    assert_eq!(client.put("/v1/client/metadata", &json!({"Meta": {"rack": "r1"}}))["Dynamic"]["rack"], "r1");
    let stats = server.get(&format!("/v1/client/stats?node_id={}", client.node_id()));
    assert!(stats["Memory"]["Total"].as_u64().unwrap() > 0);

    server.stop(Signal::TERM).success();
    refused(&client, "GET", "/v1/jobs", "", 503, "cannot reach");
    refused(&client, "GET", "/v1/agent/health", "", 500, r#""ok":false"#);
}

/// Nomad's command line sends these straight to the node's address, so each goes to the server and back.
#[test]
fn nomad_looks_inside_an_allocation_on_another_agent() {
    needs!(Program("nomad"));
    let server = server();
    let _client = Agent::setup().client_of(&server).start();
    let action = "action \"greet\" {\ncommand = \"/bin/echo\"\nargs = [\"hello\"]\n}";
    let script = "trap 'echo hung up' HUP; echo words >local/file; echo started; while :; do sleep 0.1; done";
    server.run_job(&format!("job \"a\" {{\ngroup \"main\" {{\n{}\n}}\n}}", shell_task("main", script, action)));
    let id = &server.wait_for_alloc("a", "running").id;
    let mut following = ChildGuard::spawn(&mut server.command(Cli::Nomad, &["alloc", "logs", "-f", "-stdout", id]));
    following.wait_for_output("started");
    server.nomad(&["alloc", "signal", "-s", "HUP", id]).success();
    following.wait_for_output("hung up");

    assert_eq!(server.nomad(&["alloc", "fs", id, "main/local/file"]).success(), "words\n");
    assert!(server.nomad(&["alloc", "fs", id, "main"]).success().contains("local/"));
    assert!(server.nomad(&["alloc", "status", "-stats", "-verbose", id]).success().contains("Memory Stats"));
    assert_eq!(server.nomad(&["action", "-job", "a", "-group", "main", "-task", "main", "greet"]).success(), "hello\n");
    let mut exec = server.command(Cli::Nomad, &["alloc", "exec", id, "/bin/sh", "-c", "wc -c; exit 7"]);
    assert_eq!(ChildGuard::spawn_with_input(&mut exec, &[b'x'; 30_000]).wait().exits(7).trim(), "30000");
    assert!(server.nomad(&["alloc", "exec", id, "/no/such/program"]).failure().contains("/no/such/program"));
    refused(&server, "GET", &format!("/v1/client/fs/logs/{id}?task=x&type=stdout"), "", 400, "unknown task name");

    server.nomad(&["alloc", "restart", id]).success();
    wait_until("a second start", || server.nomad(&["alloc", "logs", id]).success().matches("started").count() == 2);
    server.nomad(&["alloc", "stop", id]).success();
    server.wait_for_alloc("a", "complete");
    assert_ne!(server.wait_for_alloc("a", "running").id, *id);
}
