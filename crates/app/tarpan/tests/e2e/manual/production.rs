//! Follows the production checklist on three machines, each a network namespace, and tries what it has left open.

use std::process::Command;

use serde_json::Value;
use tarpan_testkit::{ChildGuard, ProcessOutput, Scratch, needs, run, wait_until};

use super::{blocks, read};
use crate::harness::{expect, shell_job, tarpan};
use crate::reliability::faults::network::{self, Machine};

const MARKER: &str = "marker-90c1";
/// Keeps the agents from the Docker engine, and from what this machine's CPU reports.
const TEST_SETTINGS: &str = "client {\ncpu_total_compute = 2000\noptions = { \"driver.denylist\" = \"docker\" }\n}";

/// A machine with the package's configuration, and a folder in place of its root.
struct Host {
    machine: Machine,
    root: Scratch,
}

impl Host {
    fn new(machine: Machine) -> Host {
        let host = Host { machine, root: Scratch::new() };
        host.root.write("etc/tarpan.d/tarpan.hcl", read("packaging/tarpan.hcl"));
        host.root.write("etc/tarpan.d/z.hcl", format!("data_dir = {:?}\n{TEST_SETTINGS}", host.root.join("data")));
        host
    }

    fn command(&self, line: &str) -> Command {
        let mut command = tarpan();
        command.args(line.replace("/etc/", "etc/").split_whitespace()).current_dir(self.root.path());
        command.env("HOME", self.root.path()).env("XDG_CONFIG_HOME", self.root.join("config"));
        let socket = self.root.join("data/api.sock");
        if socket.exists() {
            command.env("TARPAN_ADDR", format!("unix://{}", socket.display()));
        }
        command
    }

    fn run(&self, line: &str) -> ProcessOutput {
        self.machine.within(|| run(&mut self.command(line)))
    }

    fn start(&self, line: &str, ready: &str) -> ChildGuard {
        let mut child = self.machine.within(|| ChildGuard::spawn(&mut self.command(line)));
        child.wait_for_output(ready);
        child
    }
}

#[test]
fn the_checklist_gives_a_working_cluster_that_is_closed() {
    needs!(Root, Program("ip"));
    let (_switch, machines) = network::build();
    let [server, node, laptop] = machines.map(Host::new);
    let page = read("docs/production.md");
    let checklist = page.split("\n## ").find(|part| part.starts_with("Before the first job")).unwrap();
    let (mut agents, mut scraper) = (Vec::new(), String::new());
    for (language, block) in blocks(checklist) {
        if language == "hcl" {
            let name = block.lines().next().and_then(|line| line.strip_prefix("# ")).expect("the file's name");
            server.root.write(name.trim_start_matches('/'), block.replace("/mnt/", "mnt/"));
            continue;
        }
        for line in block.lines() {
            let Some(line) = line.strip_prefix("tarpan ") else {
                assert_eq!(line, "systemctl enable --now tarpan");
                agents.push(server.start("agent -config /etc/tarpan.d", "linked to the server"));
                continue;
            };
            let ran = server.run(line);
            let printed = ran.stdout.clone();
            ran.success();
            let their_line = || printed.strip_prefix("tarpan ").expect(line);
            if line.starts_with("node join-command") {
                let line = format!("{} -config-dir /etc/tarpan.d -node-name second", their_line());
                agents.push(node.start(&line, "linked to the server"));
            } else if line.starts_with("login-command") {
                laptop.run(their_line()).success();
            } else if let Some(row) = printed.lines().find(|row| row.starts_with("Secret ID")) {
                scraper = row.rsplit(' ').next().unwrap().to_owned();
            }
        }
    }

    let nodes: Vec<Value> = serde_json::from_str(&server.run("node status -json").success()).unwrap();
    assert!(nodes.len() == 2 && nodes.iter().all(|node| node["Status"] == "ready"), "{nodes:?}");
    wait_until("a snapshot", || {
        server.root.join("mnt/backup/tarpan").read_dir().is_ok_and(|mut all| all.next().is_some())
    });
    expect(laptop.run(&format!("operator api -token={scraper} /v1/metrics?format=prometheus")), 0, &["tarpan_nodes"]);
    laptop.root.write("job.hcl", shell_job("greet", "batch", "echo hello").replace("raw_exec", "exec"));
    expect(laptop.run("job run -namespace=shop -wait job.hcl"), 0, &["hello"]);

    server.run(&format!("var put secret k={MARKER}")).success();
    expect(laptop.run("var get secret"), 1, &["Permission denied"]);
    laptop.root.write("raw.hcl", shell_job("raw", "batch", "true"));
    expect(laptop.run("job run -namespace=shop raw.hcl"), 2, &["missing drivers"]);
    for (host, address, refusal) in [
        (&server, "http://127.0.0.1:4646".to_owned(), "Permission denied"),
        (&node, "http://127.0.0.1:4646".to_owned(), "Permission denied"),
        (&node, format!("http://{}:4646", server.machine.ip), "HTTPS server"),
        (&node, format!("https://{}:4646 -tls-skip-verify", server.machine.ip), "Permission denied"),
    ] {
        expect(host.run(&format!("var get -address={address} secret")), 1, &[refusal]);
    }
    // Only a node can remove its tasks' cgroups and mounts.
    server.run("job stop -namespace=shop -purge greet").success();
    server.run("system gc").success();
}
