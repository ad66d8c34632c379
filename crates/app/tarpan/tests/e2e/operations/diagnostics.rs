//! Looking into agents: `monitor`, `operator debug`, `node config`, and what an agent says about itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::slice::from_ref;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Etcd, Scratch, Signal, free_port, needs, run, wait_until};

use crate::harness::{Agent, Cli, SLEEPER, expect, shell_task};
use crate::reliability::on_etcd;

const RELOADED: &str = "the log level is";

/// Makes `agent` log a line at level `info`, until the monitor has shown it.
fn shows_log_of(monitor: &mut ChildGuard, agent: &mut Agent) -> String {
    wait_until("the monitor shows the agent's line", || {
        assert!(monitor.exited().is_none(), "{}", monitor.output());
        agent.process().signal(Signal::HUP);
        monitor.stdout().contains(RELOADED)
    });
    monitor.stdout().lines().find(|line| line.contains(RELOADED)).unwrap().to_owned()
}

#[test]
fn any_agents_log_is_followed_at_a_level_of_the_callers_choice() {
    needs!(Program("nomad"));
    let mut server = Agent::setup().server_only().config("log_level = \"error\"").start();
    let mut client = Agent::setup().client_of(&server).config("log_level = \"error\"").start();
    for cli in [Cli::Tarpan, Cli::Nomad] {
        let line = shows_log_of(&mut server.console(cli).spawn("monitor"), &mut server);
        assert!(line.contains("Z [INFO]  tarpan.agent: the log level is error"), "{line}");

        let through_server = format!("monitor -json -log-include-location -node-id {}", &client.node_id()[..8]);
        let line = shows_log_of(&mut server.console(cli).spawn(&through_server), &mut client);
        let line: Value = serde_json::from_str(&line).unwrap();
        assert!(line["@level"] == "info" && line["@caller"].as_str().unwrap().contains(".rs:"), "{line}");

        shows_log_of(&mut client.console(cli).spawn("monitor -log-level=DEBUG"), &mut client);
        shows_log_of(&mut client.console(cli).spawn("monitor -server-id leader"), &mut server);
        server.console(cli).expect("monitor -log-level loud", 1, &["Unknown log level: loud"]);
        server.console(cli).expect("monitor -server-id other", 1, &["unknown server other"]);
    }
    for agent in [&mut server, &mut client] {
        assert!(!agent.process().output().contains(RELOADED), "a monitor has changed the agent's own output");
    }
    let both = server.request("GET", &format!("/v1/agent/monitor?server_id=leader&node_id={}", client.node_id()), "");
    assert_eq!((both.status, &*both.body), (400, "Cannot target node and server simultaneously"));

    // A log that breaks off does not pass for one that has ended.
    let mut monitor = server.console(Cli::Tarpan).spawn(&format!("monitor -node-id {}", client.node_id()));
    shows_log_of(&mut monitor, &mut client);
    client.kill();
    monitor.wait().exits(1);

    // A monitor holds up no agent's stop.
    let mut monitor = server.console(Cli::Tarpan).spawn("monitor");
    shows_log_of(&mut monitor, &mut server);
    server.stop(Signal::TERM).success();
    monitor.wait();
}

#[test]
fn a_server_is_reached_through_any_other() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let setup = on_etcd(from_ref(&etcd), "lease = \"30s\"").closed().server_only();
    let mut servers = [setup.clone().start(), setup.start()];
    wait_until("the servers know each other", || {
        servers.iter().all(|server| server.get("/v1/agent/members")["Members"].as_array().unwrap().len() == 2)
    });
    for (asked, named) in [(0, 1), (1, 0), (1, 1)] {
        let name = format!("{}.global", servers[named].name);
        assert_eq!(servers[asked].get(&format!("/v1/agent/host?server_id={name}"))["AgentID"], name);
        let mut monitor = servers[asked].console(Cli::Tarpan).spawn(&format!("monitor -server-id {name}"));
        shows_log_of(&mut monitor, &mut servers[named]);
        let anonymous = tarpan_testkit::http::get(&servers[asked].address, &format!("/v1/agent/host?server_id={name}"));
        assert_eq!(anonymous.unwrap().status, 403);
    }
    assert_eq!(servers[1].get("/v1/agent/host?server_id=leader")["AgentID"], format!("{}.global", servers[0].name));
    let planners = |server: &Agent| server.get("/v1/agent/schedulers")["schedulers"].as_array().unwrap().len();
    assert_eq!(servers.each_ref().map(planners), [1, 0]);
}

#[test]
fn an_earlier_log_comes_from_journald() {
    needs!(Program("nomad"));
    let tools = Scratch::new();
    let script = r#"#!/bin/sh
case "$*" in *broken*) echo "no access" >&2; exit 1 ;; esac
echo "asked for $*"
echo 'DEBUG add-ons environment=a module=b hook="c" line="hunter2"'
echo last
"#;
    fs::set_permissions(tools.write("journalctl", script), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", tools.path().display(), std::env::var("PATH").unwrap());
    let server = Agent::setup().server_only().variable("PATH", &path).start();
    let client = Agent::setup().client_of(&server).variable("PATH", &path).start();
    for cli in [Cli::Tarpan, Cli::Nomad] {
        let console = server.console(cli);
        for target in [String::new(), format!(" -node-id={}", client.node_id())] {
            let log = console.ok(&format!("monitor export -service-name=nomad -logs-since=1000000h{target}"));
            assert_eq!(log.trim_end(), "asked for --no-pager --quiet --no-tail --unit=nomad --since=@0\nlast");
            console.expect(&format!("monitor export -service-name=nomad-broken{target}"), 1, &["no access"]);
        }
        console.expect("monitor export -on-disk=true", 1, &["there is no log file"]);
    }
    server.console(Cli::Tarpan).expect("monitor export -follow", 0, &["--unit=tarpan", "--follow"]);
    server.console(Cli::Tarpan).expect("monitor export -service-name sshd", 1, &["is not an agent's systemd unit"]);
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn only_entry(folder: &Path) -> std::path::PathBuf {
    let [entry] = &fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect::<Vec<_>>()[..] else {
        panic!("{folder:?} has not exactly one entry")
    };
    entry.clone()
}

#[test]
fn a_debug_bundle_has_every_agent_and_no_secret() {
    needs!(Program("nomad"), Program("tar"));
    let server = Agent::setup().server_only().variable("DB_URL", "hunter2").start();
    let setup = Agent::setup().client_of(&server).variable("DB_URL", "hunter2");
    let mut client = setup.config("consul { token = \"hunter2\" }").start();
    let task = shell_task("main", SLEEPER, "env { PASSWORD = \"hunter2\" }");
    server.run_job(&format!("job \"web\" {{\nmeta {{ key = \"hunter2\" }}\ngroup \"main\" {{\n{task}\n}}\n}}"));
    server.put("/v1/var/db", &json!({"Items": {"password": "hunter2"}}));
    server.wait_for_alloc("web", "running");

    // It ends at Ctrl-C, with what it has.
    let folder = Scratch::new();
    let mut command = client.console(Cli::Tarpan).command("operator debug -event-topic all -event-index 1");
    let mut gathering = ChildGuard::spawn(command.current_dir(folder.path()));
    gathering.wait_for_output("Capturing");
    let (of_server, of_node) = (format!("server/{}.global", server.name), format!("client/{}", client.node_id()));
    let hosts = [format!("{of_server}/agent-host.json"), format!("{of_node}/agent-host.json")];
    let expected = [
        (format!("{of_node}/monitor.log"), RELOADED),
        (hosts[0].clone(), r#""DB_URL":"<redacted>""#),
        (hosts[1].clone(), r#""DB_URL":"<redacted>""#),
        ("cluster/eventstream.json".into(), "JobRegistered"),
        ("cluster/agent-self.json".into(), "num_allocations"),
        ("interval/0000/jobs.json".into(), r#""ID":"web""#),
        ("interval/0000/allocations.json".into(), r#""JobID":"web""#),
    ];
    let is_whole = |bundle: &Path| {
        expected.iter().all(|(file, text)| fs::read_to_string(bundle.join(file)).is_ok_and(|it| it.contains(text)))
    };
    wait_until("the bundle has everything", || {
        client.process().signal(Signal::HUP);
        is_whole(&only_entry(folder.path()))
    });
    gathering.signal(Signal::INT);
    let ended = gathering.wait();
    assert!(!ended.stderr.contains("Warning"), "{}", ended.stderr);
    expect(ended, 0, &["Created debug archive: tarpan-debug-"]);
    let (archive, unpacked) = (only_entry(folder.path()), Scratch::new());
    assert_eq!(archive.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    run(Command::new("tar").arg("-xzf").arg(&archive).current_dir(unpacked.path())).success();
    assert!(is_whole(&only_entry(unpacked.path())));
    assert_eq!(run(Command::new("grep").args(["-rl", "hunter2"]).arg(unpacked.path())).exits(1), "");

    // Nomad's would otherwise look for a Consul and a Vault at their usual addresses.
    let dead = format!("http://127.0.0.1:{}", free_port());
    for (cli, more) in
        [(Cli::Tarpan, String::new()), (Cli::Nomad, format!(" -consul-http-addr={dead} -vault-address={dead}"))]
    {
        let line = format!("operator debug -duration 1s -interval 1s -output {cli:?}{more}");
        server.console(cli).expect(&line, 0, &["Created debug directory"]);
        let bundle = only_entry(&server.scratch.join(format!("{cli:?}")));
        assert!(hosts.iter().all(|file| read_json(&bundle.join(file))["HostData"]["OS"].is_string()), "{cli:?}");
        assert!(read_json(&bundle.join("interval/0000/metrics.json"))["Gauges"][0]["Name"].is_string(), "{cli:?}");
        assert_eq!(
            fs::read_to_string(bundle.join(&of_server).join("monitor.log")).unwrap().matches("error").count(),
            0
        );
    }
    server.console(Cli::Tarpan).expect("operator debug -server-id other", 1, &["there is no server \"other\""]);
}

#[test]
fn an_agent_says_what_is_true_of_it() {
    needs!(Program("nomad"));
    let agent = Agent::setup().config("log_level = \"warn\"\nclient { node_class = \"big\" }").start();
    let own = agent.get("/v1/agent/self");
    let config = &own["config"];
    let shown = json!([config["UI"]["Enabled"], config["LogLevel"], config["Client"]["NodeClass"], config["Files"][1]]);
    assert_eq!(shown, json!([true, "WARN", "big", "config/2-test.hcl"]));
    assert_eq!(format!("127.0.0.1:{}", config["Ports"]["HTTP"]), agent.address);
    assert_eq!(config["Server"]["HeartbeatGrace"], 10_000_000_000_u64);
    let without_pages = Agent::setup().server_only().config("ui { enabled = false }").start();
    assert_eq!(without_pages.get("/v1/agent/self")["config"]["UI"]["Enabled"], false);

    for cli in [Cli::Tarpan, Cli::Nomad] {
        let console = agent.console(cli);
        console.expect("agent-info", 0, &["num_allocations = 0", "heartbeat_ttl = 15s", "state = Leader", "cpu_count"]);
        assert_eq!(console.ok("node config -servers").trim(), agent.rpc_address);
        let metrics: Value = serde_json::from_str(&console.ok("operator metrics")).unwrap();
        let ready = json!({"Name": "tarpan_nodes", "Labels": {"pool": "default", "status": "ready"}, "Value": 1.0});
        assert!(metrics["Gauges"].as_array().unwrap().contains(&ready), "{metrics}");
        console.expect("operator metrics -json", 0, &["\"Name\": \"tarpan_commit_batch_size\""]);
        console.expect("operator metrics -format prometheus", 0, &["\ntarpan_leader 1\n"]);
        let identity = ["nomad_node_class big", &format!("nomad_node_id {}", agent.node_id())];
        console.expect(&format!("node identity get {}", agent.node_id()), 0, &identity);
    }

    let planner = agent.get("/v1/agent/schedulers")["schedulers"][0].take();
    assert!(planner["workload_status"] == "WaitingToDequeue" && planner["started"].is_string(), "{planner}");
    let mut workers = agent.get("/v1/agent/schedulers/config");
    assert_eq!(agent.put("/v1/agent/schedulers/config", &workers), workers);
    workers["num_schedulers"] = 4.into();
    let refusal = agent.request("PUT", "/v1/agent/schedulers/config", &workers.to_string());
    assert!(refusal.status == 501 && refusal.body.contains("one planner"), "{refusal:?}");
    assert!(agent.request("GET", "/v1/agent/pprof/cmdline", "").body.ends_with("\0agent\0-config\0config"));
    assert_eq!(agent.request("GET", "/v1/agent/pprof/heap", "").status, 501);
    assert!(agent.get("/v1/agent/host")["Disk"]["/"]["DiskMB"].as_u64() > Some(0));
}
