//! An agent with no `acl` block: who gets in, and who does not.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::slice::from_ref;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Etcd, WAIT_TIMEOUT, docker, http, needs, program, run, wait_for};

use super::text;
use crate::harness::{Agent, Cli, Setup, as_unprivileged_user, expect, shell_task, tarpan};
use crate::reliability::on_etcd;

pub(super) const MARKER: &str = "marker-7f3a";
const SECRET: &str = "/v1/var/db?namespace=bank";

/// Gives the agent an environment `bank` with [`MARKER`] in a variable.
pub(super) fn with_secret(setup: Setup) -> Agent {
    let agent = setup.start();
    agent.put("/v1/environment/bank", &json!({}));
    agent.put(SECRET, &json!({"Items": {"password": MARKER}}));
    agent
}

/// A request to the port, with these headers.
fn ask(address: &str, path: &str, headers: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn new_token(agent: &Agent) -> String {
    text(&agent.put("/v1/acl/token", &json!({"Type": "management"}))["SecretID"])
}

pub(super) fn batch(name: &str, group: &str) -> String {
    let once = "restart {\nattempts = 0\n}\nreschedule {\nattempts = 0\n}";
    format!("job \"{name}\" {{\ntype = \"batch\"\ngroup \"main\" {{\n{once}\n{group}\n}}\n}}")
}

/// What the one task of a batch job has printed by its end.
pub(super) fn printed(agent: &Agent, job: &str) -> String {
    let alloc = agent.wait_for_alloc(job, "complete");
    wait_for("its output", || Some(agent.tarpan(&["alloc", "logs", &alloc.id]).success()).filter(|it| !it.is_empty()))
}

#[test]
fn the_port_needs_a_token_on_loopback_too_and_says_how_to_get_one() {
    let agent = with_secret(Agent::setup().closed().server_only());
    let refusal = ask(&agent.address, SECRET, "");
    assert!(!refusal.contains(MARKER), "{refusal}");
    assert!(refusal.contains(" 403 ") && refusal.contains("tarpan acl token create"), "{refusal}");
    let bootstrap = http::request("PUT", &agent.address, "/v1/acl/bootstrap", "").unwrap();
    assert!(bootstrap.status == 403 && bootstrap.body.contains("api.sock"), "{bootstrap:?}");

    let token = format!("X-Nomad-Token: {}\r\n", new_token(&agent));
    assert!(ask(&agent.address, SECRET, &token).contains(MARKER));
    agent.console(Cli::Tarpan).expect("acl bootstrap", 0, &["Type = management"]);
}

#[test]
fn the_socket_is_the_owners_alone() {
    needs!(Root, Program("nomad"));
    let mut agent = with_secret(Agent::setup().closed().server_only().config("audit { enabled = true }"));
    // What a killed agent leaves does not stand in the next one's way.
    agent.kill();
    agent.restart();
    let line = format!("var get -address={} -namespace=bank db", agent.socket());
    for cli in [Cli::Tarpan, Cli::Nomad] {
        agent.console(cli).expect(&line, 0, &[MARKER]);
    }
    agent.console(Cli::Tarpan).expect(&format!("{line} -token=wrong"), 1, &["ACL token not found"]);

    let as_other = || run(as_unprivileged_user(&agent.scratch).args(line.split(' ')));
    expect(as_other(), 1, &["Permission denied (os error 13)"]);
    std::fs::set_permissions(agent.data_dir().join("api.sock"), PermissionsExt::from_mode(0o666)).unwrap();
    assert!(!as_other().failure().contains(MARKER));

    let log = std::fs::read_to_string(agent.data_dir().join("audit/audit.log")).unwrap();
    let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert_eq!([&first["Who"]["Kind"], &first["From"]], ["owner", "api.sock"]);
}

#[test]
fn the_socket_may_have_a_long_path() {
    let mut agent = Agent::setup().closed().server_only().prepare();
    let data_dir = agent.scratch.join("long".repeat(40));
    agent.scratch.write("config/3.hcl", format!("data_dir = {data_dir:?}"));
    agent.spawn();
    agent.process().wait_for_output("is serving");
    let line = format!("job status -address=unix://{}/api.sock", data_dir.display());
    agent.console(Cli::Tarpan).expect(&line, 0, &["No running jobs"]);
}

#[test]
fn without_an_address_the_command_line_finds_the_packaged_servers_socket() {
    needs!(Root, Program("unshare"));
    let agent = with_secret(Agent::setup().closed().server_only());
    let script =
        r#"mount -t tmpfs tmpfs /var/lib && ln -s "$1" /var/lib/tarpan && exec "$0" var get -namespace=bank db"#;
    // With a network of its own, it can reach no port.
    let mut command = Command::new(program("unshare"));
    command.args(["--mount", "--net", "sh", "-c", script]).arg(tarpan().get_program()).arg(agent.data_dir());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    expect(run(&mut command), 0, &[MARKER]);
}

#[test]
fn a_followers_owner_is_the_clusters() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let setup = on_etcd(from_ref(&etcd), "lease = \"30s\"").closed().server_only();
    let (_leader, follower) = (with_secret(setup.clone()), setup.start());
    assert_eq!(follower.get("/v1/agent/self")["stats"]["nomad"]["leader"], "false");
    assert_eq!(follower.get(SECRET)["Items"]["password"], MARKER);
    assert!(ask(&follower.address, SECRET, "").contains(" 403 "));
    assert!(ask(&follower.address, SECRET, &format!("X-Nomad-Token: {}\r\n", new_token(&follower))).contains(MARKER));
}

/// The agent fetches, checks and runs on a job's behalf, each time from its own user and machine.
fn nothing_of_a_job_reaches_the_api(agent: &Agent) {
    let url = format!("http://{}{SECRET}", agent.address);
    let task = shell_task("main", &format!("curl -si '{url}'"), "");
    agent.run_job(&batch("raw", &task));
    agent.run_job(&batch("exec", &task.replace("raw_exec", "exec")));
    let artifact = format!("artifact {{\nsource = {url:?}\ndestination = \"local/out\"\nmode = \"file\"\n}}");
    agent.run_job(&batch("artifact", &shell_task("main", "cat local/out", &artifact)));
    let port = agent.address.rsplit(':').next().unwrap();
    let check = format!("check {{\ntype = \"http\"\npath = {SECRET:?}\ninterval = \"1s\"\ntimeout = \"5s\"\n}}");
    let service =
        format!("network {{\nport \"api\" {{ static = {port} }}\n}}\nservice {{\nport = \"api\"\n{check}\n}}");
    agent.run_job(&batch("check", &format!("{service}\n{}", shell_task("main", "exec sleep 600", ""))));

    for job in ["raw", "exec"] {
        let told = printed(agent, job);
        assert!(!told.contains(MARKER) && told.contains("403"), "{job}: {told}");
    }
    let ended = agent.wait_for_json("/v1/job/artifact/allocations", "an end", |all| {
        all[0]["ClientStatus"] == "failed" || all[0]["ClientStatus"] == "complete"
    });
    assert!(ended[0]["ClientStatus"] == "failed" && ended.to_string().contains("403"), "{ended}");
    let checks = format!("/v1/allocation/{}/checks", agent.wait_for_alloc("check", "running").id);
    let result = |all: &Value| all.as_object()?.values().next().filter(|it| it["Status"] != "pending").cloned();
    let result = result(&agent.wait_for_json(&checks, "a result", |all| result(all).is_some())).unwrap().to_string();
    assert!(!result.contains(MARKER) && result.contains("403"), "{result}");
}

#[test]
fn a_jobs_task_artifact_and_check_get_nothing_from_their_agents_api() {
    needs!(Root, Program("curl"));
    nothing_of_a_job_reaches_the_api(&with_secret(Agent::setup().closed()));
}

#[test]
fn a_dev_agent_trusts_its_user_and_neither_other_users_nor_jobs() {
    needs!(Root, Docker, Program("curl"), Program("nomad"));
    let agent = with_secret(Agent::setup().closed().docker().args(&["-dev"]));
    assert!(ask(&agent.address, SECRET, "").contains(MARKER));
    assert!(ask(&agent.address, SECRET, "X-Nomad-Token: of-another-cluster\r\n").contains(MARKER));
    let line = format!("var get -address=http://{} -namespace=bank db", agent.address);
    agent.console(Cli::Nomad).expect(&line, 0, &[MARKER]);
    expect(run(as_unprivileged_user(&agent.scratch).args(line.split(' '))), 1, &["Permission denied"]);

    let fetch = json!(["-c", format!("wget -O- 'http://{}{SECRET}' 2>&1 || true", agent.address)]);
    let config =
        format!("image = {:?}\nnetwork_mode = \"host\"\ncommand = \"sh\"\nargs = {fetch}", docker::busybox_image());
    agent.run_job(&batch("root", &format!("task \"main\" {{\ndriver = \"docker\"\nconfig {{\n{config}\n}}\n}}")));
    nothing_of_a_job_reaches_the_api(&agent);
    let told = printed(&agent, "root");
    assert!(!told.contains(MARKER) && told.contains("403"), "{told}");
}

#[test]
fn a_dev_agent_that_is_not_root_trusts_its_user_and_root() {
    needs!(Root);
    // The harness asks as root, until it is let in.
    let agent = Agent::setup().closed().unprivileged().args(&["-dev"]).start();
    let line = format!("job status -address=http://{}", agent.address);
    expect(run(as_unprivileged_user(&agent.scratch).args(line.split(' '))), 0, &["No running jobs"]);
}

#[test]
fn templates_read_their_own_environment_and_no_other() {
    let agent = with_secret(Agent::setup().closed());
    agent.put("/v1/var/shared/greeting", &json!({"Items": {"text": "hello"}}));
    let job = |name, data: &str| {
        let template = format!("template {{\ndestination = \"local/out\"\ndata = {data:?}\n}}");
        agent.run_job(&batch(name, &shell_task("main", "cat local/out", &template)));
    };
    job("own", r#"{{ with nomadVar "shared/greeting" }}{{ .text }}{{ end }} {{ len nomadServices }}"#);
    job("other", r#"{{ with nomadVar "db@bank" }}{{ .password }}{{ end }}"#);
    assert_eq!(printed(&agent, "own"), "hello 0");
    let failed = agent.wait_for_alloc("other", "failed").stub.to_string();
    assert!(!failed.contains(MARKER) && failed.contains("bank"), "{failed}");

    // A policy can still take something away.
    let rules = r#"namespace "default" { variables { path "shared/*" { capabilities = ["deny"] } } }"#;
    agent.put("/v1/acl/policy/no", &json!({"Rules": rules, "JobACL": {"Namespace": "default", "JobID": "denied"}}));
    job("denied", r#"{{ with nomadVar "shared/greeting" }}{{ .text }}{{ end }}"#);
    assert!(agent.wait_for_alloc("denied", "failed").stub.to_string().contains("Permission denied"));
}

#[test]
fn a_rebound_name_is_refused_beyond_loopback_by_an_open_agent() {
    needs!(Root, Program("unshare"), Program("ip"), Program("busybox"));
    // In a network of its own, where nobody else can reach the open agent.
    let agent = Agent::setup()
        .server_only()
        .config("bind_addr = \"0.0.0.0\"\nadvertise {\nhttp = \"192.0.2.1\"\nrpc = \"192.0.2.1\"\n}")
        .prepare();
    let script = r#"ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$0" agent -config config"#;
    let mut command = Command::new(program("unshare"));
    command.args(["--net", "sh", "-c", script]).arg(tarpan().get_program()).current_dir(agent.scratch.path());
    let mut child = ChildGuard::spawn(&mut command);
    child.wait_for_output("is serving");
    let port = agent.address.rsplit(':').next().unwrap();
    let ask_as = |host: &str| {
        let mut wget = Command::new("nsenter");
        wget.arg(format!("--net=/proc/{}/ns/net", child.pid())).arg(program("busybox"));
        wget.args(["wget", "-O-", "--header", &format!("Host: {host}"), "--header", &format!("Origin: http://{host}")]);
        run(wget.arg(format!("http://192.0.2.1:{port}/v1/jobs")))
    };
    expect(ask_as("page.test"), 1, &["403"]);
    expect(ask_as("192.0.2.1"), 0, &["[]"]);
}

#[test]
fn ui_gives_a_browser_a_link_that_works_once() {
    needs!(Program("busybox"));
    let agent = Agent::setup().closed().server_only().start();
    let exchange = |link: &str| {
        let secret = link.trim().split_once("ott=").unwrap().1;
        let body = json!({"OneTimeSecretID": secret}).to_string();
        http::request("POST", &agent.address, "/v1/acl/token/onetime/exchange", &body).unwrap()
    };
    // A browser that says what it was given, and where it was sent.
    let script =
        format!("#!/bin/sh\necho \"$1\" >given\nexec {} wget -S -O- \"$1\" 2>sent\n", program("busybox").display());
    let browser = agent.scratch.write("browser", script);
    std::fs::set_permissions(&browser, PermissionsExt::from_mode(0o755)).unwrap();
    let link = run(agent.command(Cli::Tarpan, &["ui"]).env("BROWSER", browser)).success();
    assert!(link.starts_with(&format!("http://{}/ui/#ott=", agent.address)), "{link}");
    assert!(!std::fs::read_to_string(agent.scratch.join("given")).unwrap().contains("ott"));
    wait_for("the redirect", || {
        std::fs::read_to_string(agent.scratch.join("sent")).ok().filter(|it| it.contains(link.trim()))
    });

    let token = serde_json::from_str::<Value>(&exchange(&link).body).unwrap()["Token"].take();
    assert!(token["Type"] == "management" && token["ExpirationTime"].is_string(), "{token}");
    assert_eq!(exchange(&link).status, 403);

    // Whoever has a token gets that one.
    let own = new_token(&agent);
    let link = agent.console(Cli::Tarpan).ok(&format!("ui -show-url -address={} -token={own}", agent.address));
    assert!(exchange(&link).body.contains(&own));
}
