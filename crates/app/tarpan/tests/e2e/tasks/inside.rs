//! Looking into an allocation from either command line, through a server that is another agent than the node.

use serde_json::json;
use tarpan_testkit::{ChildGuard, needs, wait_until};

use super::templates::template;
use super::{IDLE, block, job};
use crate::harness::{Agent, Cli, shell_task};

fn everything_inside_can_be_reached(cli: Cli) {
    let server = Agent::setup().server_only().start();
    let node = Agent::setup().client_of(&server).start();
    let shows = |args: &[&str], wanted: &str| {
        let output = server.cli(cli, args).success();
        assert!(output.contains(wanted), "{args:?} does not show {wanted:?}:\n{output}");
    };
    server.cli(cli, &["var", "put", "nomad/jobs/app", "password=hunter2"]).success();
    shows(&["var", "get", "-item", "password", "nomad/jobs/app"], "hunter2");
    shows(&["var", "list"], "nomad/jobs/app");

    let outside = node.scratch.write("outside", "private");
    let script = format!(
        "ln -sf ../secrets/env local/alias; ln -sf {} local/out; echo started; trap 'echo signalled' USR1; trap exit INT; {IDLE}",
        outside.display()
    );
    let check = block("check", &["name = \"door\"", "type = \"tcp\"", "interval = \"1s\"", "timeout = \"1s\""]);
    let port = server.address.rsplit(':').next().unwrap();
    let more = [
        template(
            "secrets/env",
            "PASSWORD={{ with nomadVar \"nomad/jobs/app\" }}{{ .password }}{{ end }}",
            &["env = true"],
        ),
        template("local/plain", "0123456789", &[]),
        block(
            "service",
            &["name = \"app\"", "provider = \"nomad\"", &format!("port = {port:?}"), "address = \"127.0.0.1\"", &check],
        ),
        block("action \"greet\"", &["command = \"/bin/echo\"", "args = [\"hello\"]"]),
    ];
    server.run_job(&job("app", "service", &shell_task("main", &script, &more.concat())));
    let alloc = server.wait_for_alloc("app", "running");
    let (id, pid) = (&alloc.id[..8], node.task_pid(&alloc, "main"));
    server.wait_for_instances("app", 1);
    shows(&["service", "list"], "app");
    shows(&["service", "info", "app"], id);
    shows(&["alloc", "checks", id], "door");
    shows(&["alloc", "status", "-stats", id], "Memory Stats");
    shows(&["node", "status", "-stats", node.node_id()], "Host Resource Utilization");

    shows(&["alloc", "fs", id, "main/secrets"], "env");
    shows(&["alloc", "fs", id, "main/local/plain"], "0123456789");
    assert_eq!(server.cli(cli, &["alloc", "fs", "-tail", "-c", "3", id, "main/local/plain"]).success().trim(), "789");
    for path in ["main/secrets/env", "main/local/alias", "main/local/out", "../../client/identity"] {
        for route in ["cat", "readat", "stream"] {
            let answer =
                server.request("GET", &format!("/v1/client/fs/{route}/{}?offset=0&limit=99&path={path}", alloc.id), "");
            assert_eq!(answer.status, 403, "{route} {path}: {}", answer.body);
        }
    }

    let mut exec =
        server.command(cli, &["alloc", "exec", "-i", "-t=false", id, "/bin/sh", "-c", "cat; echo $PASSWORD; exit 7"]);
    assert!(ChildGuard::spawn_with_input(&mut exec, b"typed ").wait().exits(7).contains("typed hunter2"));
    shows(&["action", "-job", "app", "-group", "main", "-task", "main", "-i=false", "-t=false", "greet"], "hello");

    let mut logs = ChildGuard::spawn(&mut server.command(cli, &["alloc", "logs", "-f", "-stdout", id]));
    logs.wait_for_output("started\n");
    server.cli(cli, &["alloc", "signal", "-s", "SIGUSR1", id]).success();
    logs.wait_for_output("started\nsignalled\n");
    server.cli(cli, &["alloc", "restart", id]).success();
    logs.wait_for_output("signalled\nstarted\n");
    wait_until("the task has a new process", || node.task_pid(&alloc, "main") != pid);

    server.cli(cli, &["node", "meta", "apply", "-node-id", node.node_id(), "rack=r7"]).success();
    server.wait_for_json(&format!("/v1/node/{}", node.node_id()), "the new meta", |node| node["Meta"]["rack"] == "r7");
    server.cli(cli, &["alloc", "stop", "-detach", id]).success();
    assert_eq!(server.wait_for_alloc("app", "complete").id, alloc.id);
    assert_ne!(server.wait_for_alloc("app", "running").id, alloc.id);
    server.cli(cli, &["var", "purge", "nomad/jobs/app"]).success();
}

#[test]
fn our_command_line_reaches_inside() {
    everything_inside_can_be_reached(Cli::Tarpan);
}

#[test]
fn nomads_command_line_reaches_inside() {
    needs!(Program("nomad"));
    everything_inside_can_be_reached(Cli::Nomad);
}

#[test]
fn a_log_is_followed_across_rotation_to_its_end() {
    let agent = Agent::start();
    let script = "echo 0; until [ -e local/go ]; do sleep 0.01; done; seq 400000";
    agent.run_job(&job(
        "chatty",
        "batch",
        &shell_task("main", script, &block("logs", &["max_file_size = 1", "max_files = 5"])),
    ));
    let alloc = agent.wait_for_alloc("chatty", "running");
    let mut logs = ChildGuard::spawn(&mut agent.command(Cli::Tarpan, &["alloc", "logs", "-f", "-stdout", &alloc.id]));
    logs.wait_for_output("0\n");
    std::fs::write(agent.alloc_dir(&alloc).join("main/local/go"), "").unwrap();
    let whole: String = (0..=400_000).map(|number| format!("{number}\n")).collect();
    assert!(logs.wait().success() == whole);
    assert!(agent.alloc_dir(&alloc).join("alloc/logs/main.stdout.2").exists());
    let tail = format!("/v1/client/fs/logs/{}?task=main&type=stdout&plain=true&origin=end&offset=1500000", alloc.id);
    assert!(agent.request("GET", &tail, "").body == whole[whole.len() - 1_500_000..]);
}

#[test]
fn a_node_can_refuse_exec() {
    let agent = Agent::setup().config("client { disable_remote_exec = true }").start();
    agent.run_job(&job("app", "service", &shell_task("main", &format!("trap exit INT; {IDLE}"), "")));
    let alloc = agent.wait_for_alloc("app", "running");
    assert!(
        agent.tarpan(&["alloc", "exec", "-t=false", &alloc.id, "/bin/true"]).failure().contains("disable_remote_exec")
    );
    let unknown = agent.request(
        "PUT",
        &format!("/v1/client/allocation/{}/signal", alloc.id),
        &json!({ "Signal": "SIGNOPE" }).to_string(),
    );
    assert_eq!(unknown.status, 400, "{}", unknown.body);
}
