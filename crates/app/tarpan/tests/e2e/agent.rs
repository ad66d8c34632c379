//! `tarpan agent`: its roles, its configuration and its refusals.

use std::net::TcpListener;

use tarpan_testkit::{ChildGuard, Scratch, Signal, free_port, http, process, run, wait_for, wait_until};

use crate::harness::{Agent, SLEEPER, shell_job, tarpan};

#[test]
fn version_names_the_product() {
    for flag in ["version", "-version", "--version", "-v"] {
        let output = run(tarpan().arg(flag)).success();
        assert!(output.starts_with(concat!("Tarpan v", env!("CARGO_PKG_VERSION"))), "{output}");
    }
}

#[test]
fn the_configuration_shapes_the_node() {
    let config = r#"datacenter = "west"
        "client" { node_class = "big", meta { "rack.row" = 7 } reserved { memory = 100 } }
        telemetry { collection_interval = "1s" }"#;
    let mut agent = Agent::setup().config(config).args(&["-meta", "owner=ops", "--node-pool=gpu"]).start();
    let node = agent.get(&format!("/v1/node/{}", agent.node_id()));
    let shown =
        [&node["Datacenter"], &node["NodeClass"], &node["NodePool"], &node["Meta"]["rack.row"], &node["Meta"]["owner"]];
    assert_eq!(shown, ["west", "big", "gpu", "7", "ops"]);
    assert_eq!(node["NodeResources"]["Memory"]["MemoryMB"], 8000);
    assert_eq!(node["ReservedResources"]["Memory"]["MemoryMB"], 100);
    agent.process().wait_for_output("2-test.hcl:3: `telemetry.collection_interval` has no effect");
}

#[test]
fn a_misspelt_setting_stops_the_start() {
    let agent = Agent::setup().config("client {\n  node_clas = \"big\"\n}").prepare();
    let output = run(&mut agent.start_command()).exits(1);
    assert!(
        output.contains("2-test.hcl:2: `client.node_clas`") && output.contains("did you mean `node_class`?"),
        "{output}"
    );
    assert!(!agent.data_dir().exists());
}

#[test]
fn a_second_agent_on_a_data_directory_is_refused() {
    let agent = Agent::start();
    let second = Agent::setup().config(&format!("data_dir = {:?}", agent.data_dir())).prepare();
    let output = run(&mut second.start_command()).exits(1);
    assert!(output.contains("another agent") && output.contains(agent.data_dir().to_str().unwrap()), "{output}");
    agent.run_job(&shell_job("still", "batch", "true"));
    agent.wait_for_alloc("still", "complete");
}

#[test]
fn a_port_in_use_is_named() {
    let agent = Agent::setup().prepare();
    let _taken = TcpListener::bind(&agent.address).unwrap();
    let output = run(&mut agent.start_command()).exits(1);
    assert!(output.contains(&agent.address) && output.contains("ports.http"), "{output}");
}

#[test]
fn a_client_joins_a_server_and_rejoins_after_its_restart() {
    let mut server = Agent::setup().server_only().start();
    assert!(server.list("/v1/nodes").is_empty());
    let client = Agent::setup().client_of(&server).start();
    server.kill();
    server.restart();

    server.run_job(&shell_job("far", "batch", "echo from ${node.unique.name}"));
    let alloc = server.wait_for_alloc("far", "complete");
    assert_eq!(server.tarpan(&["alloc", "logs", &alloc.id]).success(), format!("from {}\n", client.name));
}

#[test]
fn a_dev_agent_with_a_data_directory_is_durable() {
    let mut agent = Agent::setup().args(&["-dev"]).start();
    agent.run_job(&shell_job("kept", "service", SLEEPER));
    let pid = agent.task_pid(&agent.wait_for_alloc("kept", "running"), "main");
    agent.stop(Signal::INT).success();
    assert!(process::is_alive(pid));
    agent.restart();
    assert_eq!(agent.task_pid(&agent.wait_for_alloc("kept", "running"), "main"), pid);
}

#[test]
fn a_dev_agent_without_one_leaves_nothing() {
    let (scratch, temporary, port) = (Scratch::new(), Scratch::new(), free_port());
    let config =
        scratch.write("ports.hcl", format!("ports {{ http = {port}, rpc = {} }}\ndns {{ port = 0 }}", free_port()));
    let mut agent =
        ChildGuard::spawn(tarpan().args(["agent", "-dev", "-config"]).arg(config).env("TMPDIR", temporary.path()));
    let address = format!("127.0.0.1:{port}");
    wait_until("the API answers", || http::get(&address, "/v1/jobs").is_ok());

    let pid_file = scratch.join("pid");
    let job =
        scratch.write("job.hcl", shell_job("brief", "service", &format!("echo $$ >{pid_file:?}; exec sleep 600")));
    run(tarpan().args(["job", "run", "-detach"]).arg(job).env("TARPAN_ADDR", format!("http://{address}"))).success();
    let pid = wait_for("the task runs", || std::fs::read_to_string(&pid_file).ok()?.trim().parse().ok());

    agent.signal_group(Signal::INT);
    agent.wait().success();
    assert!(!process::is_alive(pid));
    crate::up::assert_nothing_is_left_in(&temporary);
}
