//! `node`, `namespace`, `server`, `agent-info` and `operator api`.

use serde_json::json;
use tarpan_testkit::needs;

use super::sleepers;
use crate::harness::{Agent, Cli, expect};

fn nodes(cli: Cli) {
    let agent = Agent::start();
    let (console, id) = (agent.console(cli), agent.node_id());
    let node = format!("/v1/node/{id}");
    console.expect("node status", 0, &[&id[..8], "eligible ready"]);
    console.ok("node meta apply rack=r1 row=3");
    console.ok(&format!("node meta apply -node-id {} -unset row", &id[..8]));
    agent.wait_for_json(&node, "only the rack", |node| node["Meta"]["rack"] == "r1" && node["Meta"]["row"].is_null());
    console.expect("node meta read", 0, &["Dynamic Meta\nrack = r1"]);

    console.ok("node eligibility -self -disable");
    agent.run_job(&sleepers("web", 1));
    agent.wait_for_json("/v1/evaluations?status=blocked", "a blocked evaluation", |all| all[0].is_object());
    console.ok(&format!("node eligibility -enable {id}"));
    let alloc = agent.wait_for_alloc("web", "running");
    console.expect("node status -self -stats", 0, &["10/8000 MHz", "Host Resource Utilization", &alloc.id[..8]]);

    console.expect("node drain -self -enable -force -yes -m repairs", 0, &["have stopped"]);
    assert_eq!(agent.allocs("web")[0].stub["ClientStatus"], "complete");
    assert_eq!(agent.get(&node)["LastDrain"]["Meta"]["message"], "repairs");
    console.expect("node status", 0, &["ineligible"]);
    console.ok("node drain -self -disable -yes");
    agent.wait_for_alloc("web", "running");

    console.ok("node pool init");
    console.ok("node pool apply pool.nomad.hcl");
    console.expect("node pool list", 0, &["all", "default", "example"]);
    console.expect("node pool info exa", 0, &["owner = sre"]);
    console.expect("node pool nodes default", 0, &[&agent.name]);
    console.expect("node pool jobs default", 0, &["web service"]);
    console.ok("node pool delete example");
    console.expect("node pool delete default", 1, &["default"]);
    console.expect("server members", 0, &["alive true"]);
    console.expect("agent-info", 0, &[&format!("node_id = {id}")]);
}

#[test]
fn nodes_with_tarpan() {
    nodes(Cli::Tarpan);
}

#[test]
fn nodes_with_nomad() {
    needs!(Program("nomad"));
    nodes(Cli::Nomad);
}

#[test]
fn namespaces_keep_jobs_apart() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    tarpan.pipe("name = \"team\"\nmeta { owner = \"ops\" }", "namespace apply -").success();
    tarpan.ok("namespace apply -description ours team");
    tarpan.pipe(&tarpan.ok("namespace inspect team"), "namespace apply -json -").success();
    tarpan.expect("namespace status te", 0, &["Description = ours", "owner = ops"]);
    expect(tarpan.pipe("name = \"x\"\nquota = \"q\"", "namespace apply -"), 1, &["quota"]);

    tarpan.pipe(&sleepers("web", 1), "run -namespace team -").success();
    tarpan.expect("job status", 0, &["No running jobs"]);
    tarpan.expect("job status -namespace *", 0, &["web team service"]);
    let alloc = tarpan.ok("job allocs -namespace * -t {{range.}}{{.ID}}{{end}} web");
    tarpan.expect(&format!("alloc status {}", alloc.trim()), 0, &["Job ID = web"]);
    tarpan.expect("namespace delete team", 1, &["team"]);
    tarpan.ok("namespace apply empty");
    tarpan.ok("namespace delete empty");
    assert!(!tarpan.ok("namespace list").contains("empty"));
}

#[test]
fn text_from_users_cannot_steer_the_terminal() {
    let agent = Agent::start();
    let (tarpan, hostile) = (agent.console(Cli::Tarpan), "a\x1b[2J\u{9b}b\nforged row");
    agent.put("/v1/namespace", &json!({"Name": "team", "Description": hostile}));
    agent.put("/v1/var/x", &json!({"Items": {hostile: hostile}}));
    for line in [
        "namespace list",
        "namespace list -json",
        "namespace status team",
        "var get -out table x",
        "var get -out hcl x",
    ] {
        let printed = tarpan.ok(line);
        assert!(printed.contains("forged row") && !printed.contains("\nforged"), "{line}: {printed}");
        assert!(!printed.contains(['\x1b', '\u{9b}']), "{line}: {printed:?}");
    }
}

#[test]
fn the_api_can_be_called_by_hand() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    tarpan.pipe(r#"{"Name": "team"}"#, "operator api /v1/namespace").success();
    tarpan.expect("operator api /v1/namespaces?prefix=te", 0, &[r#"[{"Name":"team""#]);
    tarpan.expect(
        "operator api -dryrun -token hush -X DELETE /v1/namespace/team",
        0,
        &["curl -X DELETE", "$NOMAD_TOKEN"],
    );
    tarpan.expect("operator api -verbose -X DELETE /v1/namespace/team", 0, &["< 200"]);
    tarpan.expect("operator api /v1/namespace/team", 0, &["status 404"]);
}
