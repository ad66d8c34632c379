//! Templates that follow variables, services and Consul's keys.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, PortRange, Scratch, http, needs, process, program, run, wait_until};

use super::{IDLE, block, job};
use crate::harness::{Agent, Cli, SLEEPER, shell_task};

pub fn template(destination: &str, data: &str, more: &[&str]) -> String {
    let own = [
        format!("destination = {destination:?}"),
        format!("data = {}", Value::from(data)),
        "splay = \"0s\"".to_owned(),
    ];
    block("template", &[&own.join("\n"), &more.join("\n")])
}

fn item(name: &str) -> String {
    format!("{{{{ with nomadVar \"nomad/jobs/app\" }}}}{{{{ .{name} }}}}{{{{ end }}}}")
}

const NOOP: &str = "change_mode = \"noop\"";

#[test]
fn a_task_says_what_it_waits_for_and_each_change_mode_acts() {
    let agent = Agent::start();
    let script = block(
        "change_script",
        &["command = \"/bin/sh\"", "args = [\"-c\", \"cat $NOMAD_TASK_DIR/script >>$NOMAD_TASK_DIR/told\"]"],
    );
    let templates = [
        template(
            "${NOMAD_SECRETS_DIR}/env",
            &format!("LEVEL={}", item("restart")),
            &["env = true", "perms = \"0600\""],
        ),
        template("local/signal", &item("signal"), &["change_mode = \"signal\"", "change_signal = \"SIGHUP\""]),
        template("local/script", &item("script"), &["change_mode = \"script\"", &script]),
        template("local/noop", &item("noop"), &[NOOP, &block("wait", &["min = \"50ms\"", "max = \"100ms\""])]),
        template("local/once", &item("noop"), &["once = true"]),
    ];
    let script =
        format!("echo start $LEVEL >>local/told; trap 'cat local/signal >>local/told' HUP; trap exit INT; {IDLE}");
    agent.run_job(&job("app", "service", &shell_task("main", &script, &templates.concat())));
    let alloc = agent.only_alloc("app");
    agent.wait_for_task_event(
        &alloc,
        "main",
        "Template: Waiting for variable nomad/jobs/app, which does not exist yet",
    );

    let mut items = json!({ "restart": "r1", "signal": "s1", "script": "c1", "noop": "n1" });
    agent.set_variable("nomad/jobs/app", items.clone());
    agent.task_pid(&alloc, "main");
    assert_eq!(std::fs::metadata(agent.alloc_dir(&alloc).join("main/secrets/env")).unwrap().mode() & 0o777, 0o600);
    for (name, value, file, expected) in [
        ("noop", "n2", "noop", "n2"),
        ("signal", "s2", "told", "start r1\ns2"),
        ("script", "c2", "told", "start r1\ns2c2"),
        ("restart", "r2", "told", "start r1\ns2c2start r2\n"),
    ] {
        items[name] = value.into();
        agent.set_variable("nomad/jobs/app", items.clone());
        agent.wait_for_alloc_file(&alloc, &format!("main/local/{file}"), expected);
    }
    assert_eq!(agent.alloc_file(&alloc, "main/local/once"), "n1");
}

#[test]
fn a_new_agent_restarts_a_task_only_if_its_data_has_changed() {
    let server = Agent::setup().server_only().start();
    let mut client = Agent::setup().client_of(&server).start();
    server.set_variable("nomad/jobs/app", json!({ "a": "1" }));
    server.set_variable("probe", json!({ "n": "1" }));
    let templates = template("local/conf", &format!("{} {{{{ timestamp \"15:04:05.000000\" }}}}", item("a")), &[])
        + &template("local/probe", "{{ key \"probe/n\" }}", &[NOOP]);
    server.run_job(&job("app", "service", &shell_task("main", SLEEPER, &templates)));
    let alloc = server.wait_for_alloc("app", "running");
    let pid = client.task_pid(&alloc, "main");

    client.kill();
    client.restart();
    for round in ["2", "3"] {
        server.set_variable("probe", json!({ "n": round }));
        client.wait_for_alloc_file(&alloc, "main/local/probe", round);
    }
    assert!(process::is_alive(pid) && !server.task_events(&alloc, "main").contains("Restart"));

    client.kill();
    server.set_variable("nomad/jobs/app", json!({ "a": "2" }));
    client.restart();
    wait_until("the task has restarted", || client.task_pid(&alloc, "main") != pid);
    assert!(client.alloc_file(&alloc, "main/local/conf").starts_with("2 "));
}

#[test]
fn a_template_follows_the_instances_of_a_service() {
    let agent = Agent::start();
    let data = "{{ range service \"db\" }}{{ .Address }}:{{ .Port }}{{ end }}|{{ len (nomadService \"db\") }}";
    agent.run_job(&job("app", "service", &shell_task("main", SLEEPER, &template("local/db", data, &[NOOP]))));
    let alloc = agent.wait_for_alloc("app", "running");
    assert_eq!(agent.alloc_file(&alloc, "main/local/db"), "|0");
    agent.run_job(&job(
        "db",
        "service",
        &(block("service", &["name = \"db\"", "port = \"5432\""]) + &shell_task("main", SLEEPER, "")),
    ));
    agent.wait_for_alloc_file(&alloc, "main/local/db", "127.0.0.1:5432|1");
    agent.delete("/v1/job/db");
    agent.wait_for_alloc_file(&alloc, "main/local/db", "|0");
}

#[test]
fn a_template_follows_the_nodes_and_their_datacenters() {
    let agent = Agent::start();
    let data = "{{ datacenters }} {{ len nodes }}{{ range nodes `@far` }} {{ .Datacenter }} {{ .Meta.rack }}{{ end }}";
    agent.run_job(&job("app", "service", &shell_task("main", SLEEPER, &template("local/nodes", data, &[NOOP]))));
    let alloc = agent.wait_for_alloc("app", "running");
    assert_eq!(agent.alloc_file(&alloc, "main/local/nodes"), "[dc1] 1");
    let _other =
        Agent::setup().client_of(&agent).config("datacenter = \"far\"\nclient {\nmeta { rack = \"r7\" }\n}").start();
    agent.wait_for_alloc_file(&alloc, "main/local/nodes", "[dc1 far] 2 far r7");
}

const READS_KEYS: &str = r#"{{ key "app/db/host" }} {{ keyOrDefault "app/db/user" "guest" }} {{ keyExists "app/db/port" }}
{{- range ls "app/db" }} {{ .Key }}={{ .Value }}{{ end }}{{ range tree "app" }} {{ .Key }}{{ end }}"#;

/// `put` stores the items `host` and `port` under `app/db`.
fn keys_are_followed(agent: &Agent, waiting: &str, put: impl Fn(&str, &str)) {
    agent.run_job(&job("app", "service", &shell_task("main", SLEEPER, &template("local/conf", READS_KEYS, &[NOOP]))));
    let alloc = agent.only_alloc("app");
    agent.wait_for_task_event(&alloc, "main", waiting);
    for host in ["one", "two"] {
        put(host, "5432");
        agent.wait_for_alloc_file(
            &alloc,
            "main/local/conf",
            &format!("{host} guest true host={host} port=5432 db/host db/port"),
        );
    }
}

#[test]
fn without_consul_keys_are_items_of_variables() {
    let agent = Agent::start();
    let waiting = "Waiting for key app/db/host (item host of variable app/db), which does not exist yet";
    keys_are_followed(&agent, waiting, |host, port| {
        agent.set_variable("app/db", json!({ "host": host, "port": port }))
    });
}

#[test]
fn with_consul_keys_come_from_its_store() {
    needs!(Program("consul"));
    let (scratch, ports) = (Scratch::new(), PortRange::reserve());
    let first = *ports.ports().start();
    let settings = json!({
        "node_name": "test", "bind_addr": "127.0.0.1", "client_addr": "127.0.0.1", "disable_update_check": true,
        "connect": { "enabled": false }, "log_level": "warn",
        "ports": { "http": first, "server": first + 1, "serf_lan": first + 2, "serf_wan": -1, "dns": -1, "grpc": -1 },
    });
    let mut consul = Command::new(program("consul"));
    consul.args(["agent", "-dev", "-config-file"]).arg(scratch.write("consul.json", settings.to_string()));
    let _consul = ChildGuard::spawn(consul.env("CHECKPOINT_DISABLE", "1").current_dir(scratch.path()));
    let address = format!("127.0.0.1:{first}");
    let put = |key: &str, value: &str| {
        http::request("PUT", &address, &format!("/v1/kv/{key}"), value).is_ok_and(|it| it.status == 200)
    };
    wait_until("Consul takes writes", || put("ready", "yes"));

    let agent = Agent::setup().config(&format!("consul {{ address = {address:?} }}")).start();
    let waiting = "Waiting for key app/db/host, which does not exist yet";
    keys_are_followed(&agent, waiting, |host, port| assert!(put("app/db/host", host) && put("app/db/port", port)));

    // The way off Consul: the same job gets the same file from imported variables.
    let mut export = Command::new(program("consul"));
    export.args(["kv", "export", "-http-addr", &address, "app/"]).env("CHECKPOINT_DISABLE", "1");
    let other = Agent::start();
    other.console(Cli::Tarpan).pipe(&run(&mut export).success(), "var import").success();
    other.run_job(&job("app", "service", &shell_task("main", SLEEPER, &template("local/conf", READS_KEYS, &[]))));
    let expected = agent.alloc_file(&agent.only_alloc("app"), "main/local/conf");
    other.wait_for_alloc_file(&other.only_alloc("app"), "main/local/conf", &expected);
}

#[test]
fn a_broken_template_fails_its_task_alone_and_no_link_leads_it_out() {
    let agent = Agent::setup().config("client { template { function_denylist = [\"toUpper\"] } }").start();
    agent.run_job(&job("bystander", "service", &shell_task("main", SLEEPER, "")));
    let outside = agent.scratch.write("outside/file", "private");
    let plant = format!("ln -s {} ../main/local/link", outside.parent().unwrap().display());
    let planter = shell_task("plant", &plant, &block("lifecycle", &["hook = \"prestart\""]));
    for (name, broken, cause) in [
        ("parse", template("local/x", "{{ env \"NOMAD_DC\" | parseInt }}", &[]), "Template \"local/x\" failed: line 1"),
        ("runaway", template("local/x", "{{ sprig_repeat 999999999999 \"a\" }}", &[]), "larger than 16 MiB"),
        ("denied", template("local/x", "{{ toUpper \"a\" }}", &[]), "does not allow the function toUpper"),
        ("write", template("local/link/file", "changed", &[]), "leads out of"),
        ("read", template("local/x", "{{ file \"local/link/file\" }}", &[]), "leads out of"),
        ("source", block("template", &["source = \"local/link/file\"", "destination = \"local/x\""]), "leads out of"),
    ] {
        agent.run_job(&job(name, "batch", &format!("{planter}\n{}", shell_task("main", "true", &broken))));
        agent.assert_task_fails(name, cause);
    }
    assert_eq!(std::fs::read_to_string(outside).unwrap(), "private");
    agent.wait_for_alloc("bystander", "running");
}

#[test]
fn a_secret_reaches_its_task_and_no_file_of_the_agents() {
    // Without root, the secrets' folder is on the disk.
    needs!(Root);
    let mut agent = Agent::start();
    agent.set_variable("nomad/jobs/app", json!({ "password": "correct-horse" }));
    agent.kill();
    agent.restart();
    let secret = template("secrets/env", &format!("PASSWORD={}", item("password")), &["env = true"]);
    agent.run_job(&job("app", "service", &shell_task("main", SLEEPER, &secret)));
    let alloc = agent.wait_for_alloc("app", "running");
    let mut search = Command::new("grep");
    search.args(["-rl", "--devices=skip", "correct-horse"]).arg(agent.data_dir());
    assert_eq!(run(&mut search).stdout.trim_end(), agent.alloc_dir(&alloc).join("main/secrets/env").to_str().unwrap());
    agent.stop_and_wait("app", &alloc);
    assert_eq!(run(&mut search).stdout, "");
}

#[test]
fn a_task_that_lists_its_own_service_is_not_restarted_for_ever() {
    let agent = Agent::start();
    agent.set_variable("probe", json!({ "n": "0" }));
    let templates = template("local/peers", "{{ len (nomadService \"peer\") }}", &[])
        + &template("local/probe", "{{ key \"probe/n\" }}", &[NOOP]);
    let task = shell_task("main", &format!("cp local/peers local/seen; {SLEEPER}"), &templates);
    agent.run_job(&job("peer", "service", &(block("service", &["name = \"peer\""]) + &task)));
    let alloc = agent.only_alloc("peer");
    agent.wait_for_alloc_file(&alloc, "main/local/seen", "1");
    // Each round trip would have given another restart its chance.
    for round in ["1", "2", "3"] {
        agent.set_variable("probe", json!({ "n": round }));
        agent.wait_for_alloc_file(&alloc, "main/local/probe", round);
    }
    assert_eq!(agent.task_state(&alloc, "main")["Restarts"], 1);
    agent.stop_and_wait("peer", &alloc);
    assert_eq!(agent.get("/v1/service/peer?health=any"), json!([]));
}
