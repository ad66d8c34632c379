//! Clusters of several machines, each a network namespace, with all their traffic recorded.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, ProcessOutput, Scratch, http, needs, program, run, wait_for, wait_until};

use super::capture::Capture;
use super::{as_person, node_setup, server, words};
use crate::harness::{Cli, expect, shell_task, tarpan};
use crate::reliability::faults::network::{self, Machine};

const MARKER: &str = "marker-4f1d9c07e2";
/// Nothing here is about joining: it keeps the node from the Docker engine, and lets it run a shell.
const NODE_SETTINGS: &str = r#"plugin "raw_exec" { config { enabled = true } }
client {
  cpu_total_compute = 1000
  options           = { "driver.allowlist" = "raw_exec" }
}"#;

/// On each node, prints a variable and its own token.
fn reader_job() -> String {
    let more = "identity { env = true }\ntemplate {\ndestination = \"local/read\"\n\
                data = \"{{ with nomadVar `nomad/jobs/reader` }}{{ .k }}{{ end }}\"\n}";
    let task = shell_task("main", "echo $(cat local/read) $NOMAD_TOKEN", more);
    format!("job \"reader\" {{\ntype = \"sysbatch\"\ngroup \"main\" {{\n{task}\n}}\n}}")
}

fn start(machine: &Machine, folder: &Scratch, args: &[impl AsRef<std::ffi::OsStr>]) -> ChildGuard {
    machine.within(|| ChildGuard::spawn(tarpan().args(args).current_dir(folder.path())))
}

fn split(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

fn stdout(ran: ProcessOutput) -> String {
    let stdout = ran.stdout.clone();
    ran.success();
    stdout
}

#[test]
fn three_machines_form_a_cluster_with_one_command_each_and_a_fourth_stays_out() {
    needs!(Root, Program("ip"), Program("curl"));
    let (switch, [first, second, third, fourth]) = network::build();
    let [of_server, of_second, of_third, of_fourth, home] = [(); 5].map(|()| Scratch::new());
    let capture = switch.within(Capture::start);

    let mut server = start(&first, &of_server, &split("agent -server -bind 0.0.0.0 -data-dir data"));
    server.wait_for_output("is serving");
    let socket = format!("unix://{}", of_server.join("data/api.sock").display());
    let as_owner = |line: &str| stdout(run(tarpan().args(split(line)).env("TARPAN_ADDR", &socket)));
    let line = words(&as_owner("node join-command"));
    let nodes = [(&second, &of_second), (&third, &of_third)].map(|(machine, folder)| {
        folder.write("config/own.hcl", NODE_SETTINGS);
        let mut node = start(machine, folder, &[line.clone(), split("-config-dir config -data-dir data")].concat());
        node.wait_for_output("linked to the server");
        node
    });

    // A person at yet another place sets up a command line, and uses it.
    let login = words(&as_owner("login-command -type management"));
    let token = login.last().unwrap();
    let person = |line: &str| stdout(switch.within(|| as_person(home.path(), &split(line))));
    switch.within(|| as_person(home.path(), &login)).success();
    person(&format!("var put nomad/jobs/reader k={MARKER}"));
    home.write("reader.hcl", reader_job());
    person("job run -detach reader.hcl");
    let allocs = wait_for("both nodes have run the job", || {
        let allocs: Vec<Value> = serde_json::from_str(&person("job allocs -json reader")).unwrap();
        Some(allocs).filter(|all| all.len() == 2 && all.iter().all(|it| it["ClientStatus"] == "complete"))
    });
    let mut secrets = vec![MARKER.to_owned(), token.clone(), line.last().unwrap().clone()];
    for alloc in allocs {
        let printed = person(&format!("alloc logs {}", alloc["ID"].as_str().unwrap()));
        secrets.push(printed.trim().strip_prefix(&format!("{MARKER} ")).unwrap().to_owned());
    }
    // A node's own API is plain on loopback, and passes requests on over TLS.
    let read = format!("var get -token {token} -item k nomad/jobs/reader");
    let through_node = format!("{read} -address http://127.0.0.1:4646");
    assert_eq!(stdout(start(&second, &of_second, &split(&through_node)).wait()).trim(), MARKER);
    let url = format!("https://{}:4646/v1/var/nomad/jobs/reader", first.ip);
    let mut curl = std::process::Command::new(program("curl"));
    curl.args(["--noproxy", "*", "-sSf", "-H", &format!("X-Nomad-Token: {token}"), &url, "--cacert"]);
    assert!(switch.within(|| run(curl.arg(home.join(".config/tarpan/ca.pem")))).success().contains(MARKER));

    of_fourth.write("closed.hcl", NODE_SETTINGS);
    of_fourth.write("open.hcl", format!("{NODE_SETTINGS}\nacl {{ enabled = false }}"));
    for (config, refusal) in [("closed", "it has no join token"), ("open", "takes nodes only over TLS")] {
        let agent = format!("agent -client -servers {} -config {config}.hcl -data-dir {config}", first.ip);
        let mut outsider = start(&fourth, &of_fourth, &split(&agent));
        outsider.wait_for_output(refusal);
        let answer = fourth.within(|| http::get("127.0.0.1:4646", "/v1/var/nomad/jobs/reader")).unwrap();
        assert!(answer.status >= 500, "{answer:?}");
    }
    let guessed = [&line[..line.len() - 1], &split("a.b.c -config-dir config -data-dir data")].concat();
    expect(start(&fourth, &of_fourth, &guessed).wait(), 1, &["no join token of this cluster"]);
    for (scheme, refusal) in [("http", "HTTPS server"), ("https", "Permission denied")] {
        let read = format!("var get -address {scheme}://{}:4646 -tls-skip-verify nomad/jobs/reader", first.ip);
        expect(start(&fourth, &of_fourth, &split(&read)).wait(), 1, &[refusal]);
    }
    let mut tunnel = fourth.within(|| TcpStream::connect((&*first.ip, 4647))).unwrap();
    tunnel.write_all(b"\x01GET /v1/regions HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(tunnel.read(&mut [0]).unwrap_or(0), 0, "the link's port answers without TLS");
    assert_eq!(serde_json::from_str::<Vec<Value>>(&as_owner("node status -json")).unwrap().len(), 2);

    let traffic = capture.finish();
    assert!(traffic.contains("GET /v1/var/nomad/jobs/reader"), "the outsider's plain request was not captured");
    for folder in [&of_second, &of_third] {
        let identity = std::fs::read_to_string(folder.join("data/client/identity")).unwrap();
        secrets.extend(identity.lines().map(String::from));
    }
    for secret in secrets {
        assert!(!traffic.contains(&secret), "{secret} has crossed the network in the clear");
    }
    drop(nodes);
}

/// It uses nothing that the last release lacks.
#[test]
fn no_variable_crosses_the_link_in_the_clear_by_default() {
    needs!(Root, Program("ip"));
    let (machine, []) = network::build();
    machine.within(|| {
        let server = server("");
        server.put("/v1/var/nomad/jobs/reader", &json!({"Items": {"k": MARKER}}));
        let mut node = node_setup(&server).prepare();
        node.scratch.write("data/client/intro_token.jwt", server.console(Cli::Tarpan).run("node intro create").stdout);
        let capture = Capture::start();
        node.restart();
        server.run_job(&reader_job().replace("identity { env = true }", ""));
        let file = node.alloc_dir(&server.wait_for_alloc("reader", "complete")).join("main/local/read");
        wait_until("the task has had the variable", || std::fs::read_to_string(&file).is_ok_and(|it| it == MARKER));
        let traffic = capture.finish();
        assert!(traffic.len() > 1000 && !traffic.contains(MARKER), "the variable has crossed the link in the clear");
    });
}
