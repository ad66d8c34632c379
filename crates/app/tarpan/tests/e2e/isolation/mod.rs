//! What one environment's tasks and hooks can reach, and what an operator can keep from an environment.

mod bridges;
mod hooks;
mod one_machine;
mod restrictions;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;
use tarpan_testkit::docker::busybox_image;
use tarpan_testkit::engine::DockerEngine;
use tarpan_testkit::{Scratch, cni_dir, program, run};

use crate::harness::{Agent, Setup};

const MARKER: &str = "marker-4f1c9a";
const BRIDGE_MODE: &str = "mode = \"bridge\"";

/// As by default: with no `acl` block, and with the firewall. Only for a test that has a network of its own.
fn guarded() -> Setup {
    Agent::setup().closed().variable("TARPAN_FIREWALL", "on")
}

/// Each test has its own `subnet`, since the leases of a bridge are shared by the machine.
fn with_bridges(engine: &DockerEngine, subnet: u8) -> Setup {
    guarded().docker().config(&format!(
        "dns {{ enabled = true }}
        client {{\ncni_path = {:?}\nbridge_network_name = \"tarpan-{subnet}\"
        bridge_network_subnet = \"172.29.{subnet}.0/24\"\n}}
        plugin \"docker\" {{\nconfig {{\nendpoint = {:?}\n}}\n}}",
        cni_dir(),
        engine.endpoint()
    ))
}

/// The agent runs this script in place of `nft`.
fn with_nft(setup: Setup, folder: &Scratch, script: &str) -> Setup {
    fs::set_permissions(folder.write("nft", format!("#!/bin/sh\n{script}\n")), Permissions::from_mode(0o755)).unwrap();
    setup.variable("PATH", &format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap()))
}

fn own_tables() -> Vec<String> {
    let all = run(Command::new(program("nft")).args(["list", "tables"])).success();
    all.lines().filter(|line| line.contains("tarpan")).map(String::from).collect()
}

fn container(script: &str, config: &str, more: &str) -> String {
    let (image, script) = (busybox_image(), Value::from(script));
    format!(
        "task \"main\" {{\ndriver = \"docker\"\nkill_signal = \"SIGKILL\"\n\
         config {{\nimage = {image:?}\nargs = [\"sh\", \"-c\", {script}]\n{config}\n}}\n{more}\n}}"
    )
}

/// A job with one allocation, whose task is `main`.
struct Tenant<'a> {
    agent: &'a Agent,
    environment: &'a str,
    name: &'a str,
}

impl<'a> Tenant<'a> {
    fn submit(agent: &'a Agent, environment: &'a str, name: &'a str, group: &str) -> Self {
        agent.put(&format!("/v1/namespace/{environment}"), &serde_json::json!({}));
        agent.run_job(&format!("job {name:?} {{\nnamespace = {environment:?}\ngroup \"main\" {{\n{group}\n}}\n}}"));
        Self { agent, environment, name }
    }

    #[track_caller]
    fn wait_for_alloc(&self, what: &str, holds: impl Fn(&Value) -> bool) -> String {
        let path = format!("/v1/job/{}/allocations?namespace={}", self.name, self.environment);
        self.agent.wait_for_json(&path, what, |all| holds(&all[0]))[0]["ID"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn running(&self) -> String {
        self.wait_for_alloc("it runs", |alloc| alloc["ClientStatus"] == "running")
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let (namespace, alloc) = (format!("-namespace={}", self.environment), self.running());
        self.agent.tarpan(&["alloc", "exec", &namespace, "-i=false", "-t=false", &alloc, "sh", "-c", script]).stdout
    }

    /// The address and port of a service of its environment.
    #[track_caller]
    fn service(&self, name: &str) -> (String, u64) {
        let path = format!("/v1/service/{name}?namespace={}", self.environment);
        let instance = &self.agent.wait_for_json(&path, "an instance", |all| all[0].is_object())[0];
        (instance["Address"].as_str().unwrap().to_owned(), instance["Port"].as_u64().unwrap())
    }

    /// Waits until it gets the marker from each of `open`, and fails if it ever gets it from one of `closed`.
    #[track_caller]
    fn reaches(&self, open: &[String], closed: &[String]) {
        let fetch = |address| {
            format!("(timeout 2 wget -Y off -qO- 'http://{address}/m' | grep -q {MARKER} && echo '{address}') &\n")
        };
        let script = open.iter().chain(closed).map(fetch).collect::<String>() + "wait";
        tarpan_testkit::wait_until(&format!("{}/{} reaches {open:?}", self.environment, self.name), || {
            let printed = self.shell(&script);
            let is_reached = |address: &&String| printed.lines().any(|line| line == *address);
            let leaks: Vec<_> = closed.iter().filter(is_reached).collect();
            assert!(leaks.is_empty(), "{}/{} has read the marker at {leaks:?}", self.environment, self.name);
            open.iter().all(|address| is_reached(&address))
        });
    }
}

/// A script that serves the marker as `/m` on each of the ports.
fn serve(busybox: &str, ports: &[&str]) -> String {
    let servers: String =
        ports.iter().map(|port| format!("{busybox} httpd -f -p {port} -h $NOMAD_TASK_DIR & ")).collect();
    format!("echo {MARKER} >$NOMAD_TASK_DIR/m; {servers}wait")
}

/// A container that publishes port 8080 as the service `name`, and listens on 9090 too. Its own address is the service
/// `name-own`.
fn web_container(name: &str, mode: &str) -> String {
    let services = format!(
        "service {{\nname = {name:?}\nport = \"http\"\n}}
        service {{\nname = \"{name}-own\"\nport = \"http\"\naddress_mode = \"driver\"\n}}"
    );
    let task = container(&serve("", &["8080", "9090"]), "ports = [\"http\"]", &services);
    format!("network {{\n{mode}\nport \"http\" {{ to = 8080 }}\n}}\n{task}")
}

/// A process that publishes a port as the service `plain`, and listens on ports 9090 and 9091 of all the host's addresses.
fn web_process() -> String {
    let script = serve(program("busybox").to_str().unwrap(), &["$NOMAD_ADDR_http", "9090", "9091"]);
    let service = "kill_signal = \"SIGKILL\"\nservice {\nname = \"plain\"\nport = \"http\"\n}";
    format!("network {{\nport \"http\" {{}}\n}}\n{}", crate::harness::shell_task("main", &script, service))
}

fn idle_container(mode: &str) -> String {
    format!("network {{\n{mode}\n}}\n{}", container("exec sleep 600", "", ""))
}
