//! What nodes must prove, and what their tasks may read.

use serde_json::{Value, json};
use tarpan_link::{Dialer, Down, Incoming, Up};
use tarpan_model::{id::NodeId, node::NodeInfo};
use tarpan_testkit::{ChildGuard, Signal, WAIT_TIMEOUT, wait_for, wait_until};

use super::{Guarded, ROOT, text};
use crate::harness::{Agent, Cli, SLEEPER, shell_task};

#[test]
fn a_new_node_needs_a_join_token_for_its_pool_and_then_no_more() {
    let server = Guarded::start(Agent::setup().server_only().config("server { min_heartbeat_ttl = \"200ms\" }"));
    let mut client = Guarded::spawn(Agent::setup().client_of(&server.agent));
    client.child.wait_for_output("it has no join token");
    let create = |flags: &str| server.cli(Cli::Tarpan, &format!("node intro create{flags}")).success();
    for (token, refusal) in [
        (ROOT.into(), "no join token of this cluster"),
        (create(" -node-pool=other"), "is for node pool \\\"other\\\""),
        (create(" -node-name=other"), "is for a node named \\\"other\\\""),
    ] {
        client.agent.scratch.write("data/client/intro_token.jwt", token);
        client.child.wait_for_output(refusal);
    }
    assert_eq!(server.get(ROOT, "/v1/nodes"), json!([]));
    let token = create("");
    server.denied(token.trim(), "GET", "/v1/nodes", &Value::Null, "ACL token not found");
    let file = client.agent.scratch.write("data/client/intro_token.jwt", token);
    client.child.wait_for_output("linked to the server");

    // The servers judge what is passed on to them, and what the client would answer itself.
    for path in ["/v1/nodes", "/v1/agent/self"] {
        client.denied("", "GET", path, &Value::Null, "Permission denied");
        assert!(client.get(ROOT, path).to_string().contains(&client.agent.name));
    }

    std::fs::remove_file(file).unwrap();
    client.child.signal(Signal::TERM);
    client.child.wait();
    client.child = ChildGuard::spawn(&mut client.agent.start_command());
    client.child.wait_for_output("linked to the server");

    // Purging it takes that away, although it is connected.
    let id = text(&server.get(ROOT, "/v1/nodes")[0]["ID"]);
    server.put(&format!("/v1/node/{id}/purge"), &Value::Null);
    client.child.wait_for_output("its certificate no longer counts");
    assert_eq!(server.get(ROOT, "/v1/nodes"), json!([]));
}

#[test]
fn a_node_is_told_of_no_environment_in_which_it_runs_nothing() {
    let server = Guarded::start(Agent::setup().server_only().config("tls { rpc = false }"));
    let join_token = Some(text(&server.put("/v1/acl/identity/client-introduction-token", &json!({}))["JWT"]));
    let info =
        NodeInfo { id: NodeId::from_u128(1), name: "idle".into(), pool: "default".into(), ..NodeInfo::default() };
    let first_update = async {
        let transport = Dialer::remote(server.agent.rpc_address.clone(), None).dial().await.unwrap();
        let (outbox, mut inbox, pump) = tarpan_link::connect(transport).await.unwrap();
        tokio::spawn(pump.run());
        outbox
            .send(Up::Hello {
                info: info.into(),
                secret: vec![7_u8; 16].into(),
                join_token,
                membership: Default::default(),
            })
            .await
            .unwrap();
        outbox.send(Up::WatchDirectory).await.unwrap();
        loop {
            if let Incoming::Message(Down::Directory(update)) = inbox.recv().await.unwrap() {
                break update;
            }
        }
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let update = runtime.block_on(async { tokio::time::timeout(WAIT_TIMEOUT, first_update).await }).unwrap();
    assert!(update.guarded && update.environments.is_empty(), "{update:?}");
}

#[test]
fn a_tasks_identity_reads_its_own_variables_and_its_environments_services_and_no_more() {
    let cluster = Guarded::start(Agent::setup());
    cluster.put("/v1/environment/shop", &json!({}));
    for path in
        ["nomad/jobs/web?namespace=shop", "nomad/jobs/db?namespace=shop", "shared?namespace=shop", "nomad/jobs/web"]
    {
        cluster.put(&format!("/v1/var/{path}"), &json!({"Items": {"k": "swordfish"}}));
    }
    let reading = |job: &str, path: &str, script: &str| {
        let template = format!(
            "template {{\ndestination = \"local/read\"\ndata = \"{{{{ with nomadVar `{path}` }}}}{{{{ .k }}}}{{{{ end }}}}\"\n}}"
        );
        let task = shell_task("main", script, &format!("identity {{\nenv = true\nfile = true\n}}\n{template}"));
        format!("job \"{job}\" {{\ngroup \"main\" {{\nrestart {{\nattempts = 0\nmode = \"fail\"\n}}\n{task}\n}}\n}}")
    };
    let script = format!("echo $NOMAD_TOKEN >$NOMAD_TASK_DIR/token; {SLEEPER}");
    let alloc = cluster.run_job("shop", &reading("web", "nomad/jobs/web", &script), "running");
    let read = |file: &str| {
        std::fs::read_to_string(cluster.agent.data_dir().join(format!("alloc/{}/main/{file}", text(&alloc["ID"])))).ok()
    };
    let token = wait_for("the task's token", || Some(read("local/token")?.strip_suffix('\n')?.to_owned()));
    assert_eq!([read("secrets/nomad_token").unwrap(), read("local/read").unwrap()], [&token, "swordfish"]);

    assert_eq!(cluster.get(&token, "/v1/var/nomad/jobs/web?namespace=shop")["Items"]["k"], "swordfish");
    assert_eq!(cluster.get(&token, "/v1/vars?namespace=*").as_array().unwrap().len(), 1);
    cluster.get(&token, "/v1/services?namespace=shop");
    for path in [
        "var/nomad/jobs/db?namespace=shop",
        "var/shared?namespace=shop",
        "var/nomad/jobs/web",
        "services",
        "jobs?namespace=shop",
        "nodes",
    ] {
        cluster.denied(&token, "GET", &format!("/v1/{path}"), &Value::Null, "this needs");
    }
    cluster.denied(&token, "PUT", "/v1/var/nomad/jobs/web?namespace=shop", &json!({"Items": {"k": "v"}}), "write");

    // The node is told no more than the task may know.
    let nosy = cluster.run_job("shop", &reading("nosy", "nomad/jobs/db", SLEEPER), "failed");
    assert!(nosy["TaskStates"].to_string().contains("may not read variable nomad/jobs/db"), "{nosy}");

    cluster
        .agent
        .scratch
        .write("p.hcl", "namespace \"shop\" {\nvariables {\npath \"shared\" { capabilities = [\"read\"] }\n}\n}");
    cluster.cli(Cli::Tarpan, "acl policy apply -namespace=shop -job=web shared p.hcl").success();
    cluster.get(&token, "/v1/var/shared?namespace=shop");

    cluster.ok(ROOT, "DELETE", "/v1/job/web?namespace=shop", &Value::Null);
    wait_until("the token ends with its allocation", || {
        cluster.ask(&token, "GET", "/v1/services?namespace=shop", &Value::Null).0 == 403
    });
    cluster.cli(Cli::Tarpan, "env destroy -yes shop").success();
    assert_eq!(cluster.get(ROOT, "/v1/acl/policies"), json!([]));
}

#[test]
fn a_template_lists_the_nodes_only_with_the_right_to_read_them() {
    let cluster = Guarded::start(Agent::setup());
    let listing = |job: &str| {
        let task = shell_task("main", SLEEPER, "template {\ndestination = \"local/n\"\ndata = \"{{ nodes }}\"\n}");
        format!("job \"{job}\" {{\ngroup \"main\" {{\nrestart {{\nattempts = 0\nmode = \"fail\"\n}}\n{task}\n}}\n}}")
    };
    cluster.agent.scratch.write("p.hcl", "node { policy = \"read\" }");
    cluster.cli(Cli::Tarpan, "acl policy apply -namespace=default -job=allowed nodes p.hcl").success();
    cluster.run_job("default", &listing("allowed"), "running");
    let nosy = cluster.run_job("default", &listing("nosy"), "failed");
    assert!(nosy["TaskStates"].to_string().contains("may not read the list of nodes"), "{nosy}");
}

#[test]
fn a_node_renews_its_certificate_on_request_and_ends_a_monitor_with_its_token() {
    let server = Guarded::server();
    let token = server.cli(Cli::Tarpan, "node intro create").success();
    let mut client =
        Guarded::spawn(Agent::setup().client_of(&server.agent).args(&["-client-intro-token", token.trim()]));
    client.child.wait_for_output("linked to the server");
    let id = text(&server.get(ROOT, "/v1/nodes")[0]["ID"]);
    let claims = || server.get(ROOT, &format!("/v1/client/identity?node_id={id}"))["Claims"].take();
    let first = claims();
    assert!(first["nomad_node_id"] == id && first["exp"].as_i64().unwrap() > first["nbf"].as_i64().unwrap(), "{first}");
    server.cli(Cli::Tarpan, &format!("node identity renew {id}")).success();
    wait_until("the node has another certificate", || claims()["jti"] != first["jti"]);

    let (_, arguments) = server.ask(ROOT, "GET", &format!("/v1/agent/pprof/cmdline?node_id={id}"), &Value::Null);
    assert!(arguments.ends_with("-client-intro-token\0<redacted>"), "{arguments:?}");

    let reader = server.token("reader", "agent { policy = \"read\" }");
    client.denied(&reader, "GET", "/v1/agent/pprof/cmdline", &Value::Null, "Permission denied");
    let through_server = server.send(&reader, "GET", &format!("/v1/agent/monitor?node_id={id}"), &Value::Null);
    let mut monitors = [client.send(&reader, "GET", "/v1/agent/monitor", &Value::Null), through_server];
    assert_eq!(monitors.each_mut().map(|monitor| monitor.status()), [200, 200]);
    server.revoke(&reader);
    for monitor in monitors {
        monitor.rest();
    }
}
