//! Restarts that templates cause take turns, and keep their service up.

use std::path::PathBuf;

use serde_json::{Value, json};
use tarpan_testkit::{Etcd, needs, program, wait_until};

use crate::harness::{Agent, Cli, SLEEPER, Traffic, shell_job, shell_task};
use crate::reliability::{leader_of, node_of, on_etcd, write_until_acknowledged};

const SECRET: &str = r#"{{ with nomadVar "nomad/jobs/site" }}{{ .value }}{{ end }}"#;
const QUICK_HEARTBEATS: &str = "server { min_heartbeat_ttl = \"1s\", heartbeat_grace = \"4s\" }";

/// A web service that reads one value at each start, and notes it in a log that all instances share.
/// With the value `crash` it exits, and with `deaf` it never listens. Nor does it while the file `gate` exists.
struct Site<'a> {
    server: &'a Agent,
    count: usize,
    data: &'a str,
    in_update: &'a str,
    in_group: &'a str,
    in_task: &'a str,
}

impl<'a> Site<'a> {
    fn of(server: &'a Agent, count: usize) -> Self {
        set_secret(server, "one");
        Site { server, count, data: SECRET, in_update: "", in_group: "", in_task: "" }
    }

    fn source(&self) -> String {
        let Self { count, data, in_update, in_group, in_task, .. } = self;
        let (log, gate, httpd) = (log_path(self.server), gate_path(self.server), program("busybox"));
        let script = format!(
            "echo $VALUE >local/index.html; echo $NOMAD_ALLOC_ID $VALUE >>{log:?}
             case $VALUE in crash) exit 3;; deaf) exec sleep 600;; esac
             while [ -e {gate:?} ]; do sleep 0.05; done; exec {httpd:?} httpd -f -p $NOMAD_ADDR_http -h local"
        );
        let data = Value::from(format!("VALUE={data}"));
        let template =
            format!("template {{\ndestination = \"secrets/env\"\nenv = true\nsplay = \"0s\"\ndata = {data}\n}}");
        let task = shell_task("main", &script, &format!("kill_signal = \"SIGTERM\"\n{template}\n{in_task}"));
        format!(
            r#"job "site" {{
  group "main" {{
    count = {count}
    update {{
      min_healthy_time = "300ms"
      {in_update}
    }}
    migrate {{
      min_healthy_time = "300ms"
    }}
    spread {{
      attribute = "${{node.unique.id}}"
    }}
    network {{
      port "http" {{}}
    }}
    service {{
      name = "site"
      port = "http"
      check {{
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "10s"
      }}
    }}
    {in_group}
    {task}
  }}
}}"#
        )
    }

    #[track_caller]
    fn run(self) {
        self.server.run_job(&self.source());
        self.server.wait_for_json("/v1/job/site/deployment", "its success", |it| it["Status"] == "successful");
    }
}

fn log_path(server: &Agent) -> PathBuf {
    server.scratch.join("log")
}

fn gate_path(server: &Agent) -> PathBuf {
    server.scratch.join("gate")
}

fn close_gate(server: &Agent) {
    std::fs::write(gate_path(server), "").unwrap();
}

fn open_gate(server: &Agent) {
    std::fs::remove_file(gate_path(server)).unwrap();
}

fn set_secret(server: &Agent, value: &str) {
    server.put("/v1/var/nomad/jobs/site", &json!({ "Path": "nomad/jobs/site", "Items": { "value": value } }));
}

/// The allocation of each start with this value.
fn starts(server: &Agent, value: &str) -> Vec<String> {
    let log = std::fs::read_to_string(log_path(server)).unwrap_or_default();
    log.lines().filter_map(|line| Some(line.strip_suffix(value)?.strip_suffix(' ')?.to_owned())).collect()
}

#[track_caller]
fn wait_for_starts(server: &Agent, value: &str, count: usize) {
    wait_until(&format!("{count} starts with {value:?}"), || starts(server, value).len() >= count);
}

/// Waits for a finding of `job why` that says all of `texts`.
#[track_caller]
fn wait_for_reason(server: &Agent, texts: &[&str]) {
    let says = |finding: &Value| texts.iter().all(|text| finding["Message"].as_str().unwrap().contains(text));
    server.wait_for_json("/v1/job/site/why", &format!("{texts:?}"), |why| {
        why["Findings"].as_array().into_iter().flatten().any(says)
    });
}

#[track_caller]
fn wait_for_listed(server: &Agent, count: usize) {
    server.wait_for_json("/v1/service/site", "its instances", |all| all.as_array().map(Vec::len) == Some(count));
}

/// Each of `count` instances has started once with the value, and serves.
#[track_caller]
fn assert_rolled_out(server: &Agent, value: &str, count: usize) {
    wait_for_starts(server, value, count);
    wait_for_listed(server, count);
    server.wait_for_json("/v1/job/site/why", "the end of the restarts", |why| !why.to_string().contains("template"));
    assert_eq!(starts(server, value).len(), count);
}

#[test]
fn no_request_fails_while_a_secret_changes() {
    needs!(Program("busybox"));
    let server = Agent::start();
    let _other = Agent::setup().client_of(&server).start();
    // The group's service leaves though another main task runs on.
    let in_group = format!("shutdown_delay = \"1s\"\n{}", shell_task("logs", SLEEPER, ""));
    Site { in_group: &in_group, in_update: "max_parallel = 2", ..Site::of(&server, 4) }.run();
    let traffic = Traffic::start(&[&server], "site");
    close_gate(&server);
    set_secret(&server, "two");
    wait_for_starts(&server, "two", 2);
    traffic.wait_for_requests(25);
    traffic.assert_none_failed();
    wait_for_reason(&server, &["2 under way, 2 waiting"]);
    assert_eq!(starts(&server, "two").len(), 2);
    let traffic = Traffic::start(&[&server], "site");
    open_gate(&server);
    assert_rolled_out(&server, "two", 4);
    traffic.assert_none_failed();
}

#[test]
fn no_request_fails_while_a_dependency_moves() {
    needs!(Program("busybox"));
    let server = Agent::start();
    let _other = Agent::setup().client_of(&server).start();
    let run_database = |port: u16| {
        let task = shell_task("main", SLEEPER, &format!("service {{\nname = \"db\"\nport = \"{port}\"\n}}"));
        server.run_job(&format!("job \"db\" {{\n{task}\n}}").replace("exec sleep 600", &format!("exec sleep {port}")));
        server.wait_for_json("/v1/service/db", "the database", |all| all[0]["Port"] == port);
    };
    run_database(5001);
    let data = r#"db{{ range nomadService "db" }}:{{ .Port }}{{ end }}"#;
    Site { data, in_task: "shutdown_delay = \"1s\"", ..Site::of(&server, 3) }.run();
    let traffic = Traffic::start(&[&server], "site");
    run_database(5002);
    assert_rolled_out(&server, "db:5002", 3);
    traffic.assert_none_failed();
}

#[test]
fn a_crash_halts_the_restarts_until_the_secret_changes_again() {
    needs!(Program("busybox"));
    let mut server = Agent::setup().server_only().config(QUICK_HEARTBEATS).start();
    let mut node = Agent::setup().client_of(&server).start();
    let in_group = "restart {\nattempts = 0\n}\nreschedule {\nattempts = 0\nunlimited = false\n}";
    Site { in_group, ..Site::of(&server, 3) }.run();
    set_secret(&server, "crash");
    let reason = ["halted, with 2 allocations waiting", "Task \"main\" failed: Exit Code: 3"];
    wait_for_reason(&server, &reason);
    server.wait_for_alloc("site", "failed");

    // Longer than a node waits for a server before it restarts tasks by itself.
    let traffic = Traffic::to_present_instances(&server, "site");
    server.kill();
    traffic.wait_for_requests(300);
    node.kill();
    server.restart();
    node.restart();
    traffic.wait_for_requests(50);
    traffic.assert_none_failed();
    let why = server.console(Cli::Tarpan).run("job why site").stdout;
    assert!(why.contains("are halted"), "{why}");
    assert_eq!(starts(&server, "crash").len(), 1);

    set_secret(&server, "two");
    assert_rolled_out(&server, "two", 2);
}

#[test]
fn a_failing_check_halts_the_restarts_and_the_failed_allocation_tries_the_next_value() {
    needs!(Program("busybox"));
    let server = Agent::start();
    Site { in_update: "healthy_deadline = \"5s\"", ..Site::of(&server, 3) }.run();
    set_secret(&server, "deaf");
    wait_for_reason(&server, &["halted, with 2 allocations waiting", "not passing by healthy_deadline of 5s"]);
    wait_for_listed(&server, 2);
    set_secret(&server, "two");
    assert_rolled_out(&server, "two", 3);
    assert_eq!(starts(&server, "deaf"), starts(&server, "two")[..1]);
}

#[test]
fn a_turn_outlasts_its_server_and_its_agent() {
    needs!(Program("busybox"));
    let mut server = Agent::setup().server_only().start();
    let mut node = Agent::setup().client_of(&server).start();
    Site::of(&server, 3).run();
    close_gate(&server);
    set_secret(&server, "two");
    wait_for_starts(&server, "two", 1);
    wait_for_reason(&server, &["1 under way, 2 waiting"]);
    server.kill();
    server.restart();
    node.kill();
    node.restart();
    let traffic = Traffic::start(&[&server], "site");
    traffic.wait_for_requests(50);
    traffic.assert_none_failed();
    assert_eq!(starts(&server, "two").len(), 1);
    open_gate(&server);
    assert_rolled_out(&server, "two", 3);
}

#[test]
fn a_turn_outlasts_a_failover() {
    needs!(Program("busybox"), Program("etcd"));
    let etcd = [Etcd::start()];
    // However long the failover takes, the node does not go ahead without a server.
    let setup = on_etcd(&etcd, "").server_only().config("server { heartbeat_grace = \"2m\" }");
    let mut servers = [(); 2].map(|()| setup.clone().start());
    let _node = node_of(&servers).start();
    let leader = leader_of(&servers);
    servers.swap(0, leader);
    let [leader, survivor] = &mut servers;
    Site::of(survivor, 3).run();
    close_gate(survivor);
    set_secret(survivor, "two");
    wait_for_starts(survivor, "two", 1);
    wait_for_reason(survivor, &["1 under way, 2 waiting"]);

    let traffic = Traffic::start(&[survivor], "site");
    leader.kill();
    write_until_acknowledged(survivor, "other", "value");
    // The node can run this only once it has reached the new leader.
    survivor.run_job(&shell_job("probe", "batch", "true"));
    survivor.wait_for_alloc("probe", "complete");
    wait_for_reason(survivor, &["1 under way, 2 waiting"]);
    traffic.assert_none_failed();
    assert_eq!(starts(survivor, "two").len(), 1);
    open_gate(survivor);
    assert_rolled_out(survivor, "two", 3);
}

#[test]
fn a_task_that_waits_for_its_turn_still_gets_the_script_of_another_template() {
    needs!(Program("busybox"));
    let server = Agent::start();
    let args = json!(["-c", format!("echo $NOMAD_ALLOC_ID told >>{:?}", log_path(&server))]);
    let in_task = format!(
        "template {{\ndestination = \"local/copy\"\nsplay = \"0s\"\ndata = {}\nchange_mode = \"script\"
         change_script {{\ncommand = \"/bin/sh\"\nargs = {args}\n}}\n}}",
        Value::from(SECRET)
    );
    Site { in_task: &in_task, ..Site::of(&server, 2) }.run();
    close_gate(&server);
    set_secret(&server, "two");
    wait_for_reason(&server, &["1 under way, 1 waiting"]);
    assert_eq!(starts(&server, "told").len(), 2);
}

#[test]
fn a_node_that_dies_gives_up_its_turn_once_the_replacement_serves() {
    needs!(Program("busybox"));
    let server = Agent::setup().server_only().config(QUICK_HEARTBEATS).start();
    let mut nodes = [(); 2].map(|()| Agent::setup().client_of(&server).start());
    Site { in_task: "shutdown_delay = \"1s\"", ..Site::of(&server, 2) }.run();
    let traffic = Traffic::start(&[&server], "site");
    close_gate(&server);
    set_secret(&server, "two");
    wait_for_starts(&server, "two", 1);
    wait_for_reason(&server, &["1 under way, 1 waiting"]);
    let holder = server.get(&format!("/v1/allocation/{}", starts(&server, "two")[0]));
    let dead = nodes.iter_mut().find(|node| holder["NodeID"] == node.node_id()).unwrap();
    dead.kill();

    wait_for_starts(&server, "two", 2);
    wait_for_reason(&server, &["0 under way, 1 waiting"]);
    open_gate(&server);
    wait_for_starts(&server, "two", 3);
    wait_for_listed(&server, 2);
    traffic.assert_none_failed();
    dead.restart();
}

#[test]
fn peers_that_list_each_other_stay_listed_and_take_turns() {
    needs!(Program("busybox"));
    let server = Agent::start();
    let data = format!("{SECRET}-{{{{ len (nomadService \"site\") }}}}");
    Site { data: &data, ..Site::of(&server, 2) }.run();
    assert_rolled_out(&server, "one-2", 2);
    close_gate(&server);
    set_secret(&server, "two");
    wait_for_starts(&server, "two-2", 1);
    // Long enough for a new check to count its failures.
    let first = starts(&server, "two-2").remove(0);
    let began = std::time::Instant::now();
    server.wait_for_json(&format!("/v1/client/allocation/{first}/checks"), "failed probes", |checks| {
        began.elapsed().as_secs() >= 2 && checks.to_string().to_lowercase().contains("refused")
    });
    assert_eq!((server.list("/v1/service/site").len(), starts(&server, "two-2").len()), (2, 1));
    open_gate(&server);
    assert_rolled_out(&server, "two-2", 2);
    assert!(starts(&server, "two-1").is_empty() && starts(&server, "two-0").is_empty());
}

#[test]
fn with_no_server_a_node_restarts_what_waited_for_a_turn_and_what_changes_later() {
    needs!(Program("busybox"));
    let mut server = Agent::setup().server_only().config(QUICK_HEARTBEATS).start();
    let node = Agent::setup().client_of(&server).start();
    let data = format!("{SECRET}-{{{{ file \"local/suffix\" }}}}");
    let in_group = shell_task("init", "printf a >../main/local/suffix", "lifecycle {\nhook = \"prestart\"\n}");
    Site { data: &data, in_group: &in_group, ..Site::of(&server, 2) }.run();
    let allocs = server.wait_for_allocs("site", "running", 2);
    close_gate(&server);
    set_secret(&server, "two");
    wait_for_reason(&server, &["1 under way, 1 waiting"]);
    server.kill();
    wait_for_starts(&server, "two-a", 2);
    open_gate(&server);
    for alloc in &allocs {
        let (draft, file) = (node.scratch.write("suffix", "b"), node.alloc_dir(alloc).join("main/local/suffix"));
        std::fs::rename(draft, file).unwrap();
    }
    wait_for_starts(&server, "two-b", 2);
    server.restart();
    assert_rolled_out(&server, "two-b", 2);
}

#[test]
fn a_drain_and_a_deployment_take_no_second_instance_away() {
    needs!(Program("busybox"));
    let server = Agent::start();
    let _other = Agent::setup().client_of(&server).start();
    let site = |in_task| Site { in_task, ..Site::of(&server, 2) };
    site("").run();
    let update = site("env {\nVERSION = \"2\"\n}").source();
    close_gate(&server);
    set_secret(&server, "two");
    wait_for_starts(&server, "two", 1);
    wait_for_reason(&server, &["1 under way, 1 waiting"]);
    let serving = server.allocs("site").into_iter().find(|alloc| alloc.id != starts(&server, "two")[0]).unwrap();
    let traffic = Traffic::start(&[&server], "site");

    let drain = format!("/v1/node/{}/drain", serving.stub["NodeID"].as_str().unwrap());
    server.put(&drain, &json!({ "DrainSpec": { "Deadline": 3_600_000_000_000_u64 } }));
    traffic.wait_for_requests(25);
    server.put(&drain, &json!({ "MarkEligible": true }));
    server.run_job(&update);
    wait_for_starts(&server, "two", 2);
    traffic.assert_none_failed();
    assert!(!starts(&server, "two").contains(&serving.id));
    open_gate(&server);
    server.wait_for_json("/v1/job/site/deployment", "its success", |it| it["Status"] == "successful");
}
