//! A node whose engine, keeper, disk, records, address or power fails.

mod address;
mod disk;
mod engine;
mod journal;
mod keeper;
mod lost;
mod power;
mod state_dir;

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tarpan_testkit::{Signal, process, wait_until};

use crate::harness::{Agent, Alloc, shell_task};

/// The end of a script that leaves its pid, and succeeds on SIGUSR1.
const UNTIL_TOLD: &str =
    "trap 'exit 0' USR1 INT TERM; echo $$ >$NOMAD_TASK_DIR/pid; while :; do sleep 600 & wait; done";
/// A group's policy that repeats whatever fails, at once.
const EAGER: &str = "restart {\nattempts = 3\ndelay = \"10ms\"\n}";
const NEVER_AGAIN: &str = "restart {\nattempts = 0\n}\nreschedule {\nattempts = 0\nunlimited = false\n}";

fn job(name: &str, kind: &str, body: &str) -> String {
    format!("job \"{name}\" {{\ntype = \"{kind}\"\ngroup \"main\" {{\n{body}\n}}\n}}")
}

/// A server that waits for its node for as long as a test may take, and that node.
fn server_and_node() -> (Agent, Agent) {
    let server = patient_server();
    let node = Agent::setup().client_of(&server).start();
    (server, node)
}

fn patient_server() -> Agent {
    Agent::setup().server_only().config("server { heartbeat_grace = \"5m\" }").start()
}

/// A task of a job of its own that notes each of its runs outside the node's directories, and runs until it is told.
struct RunCountingTask {
    name: &'static str,
    alloc: Alloc,
    pid: u32,
    file: PathBuf,
}

impl RunCountingTask {
    #[track_caller]
    fn start(server: &Agent, node: &Agent, name: &'static str, kind: &str, group: &str, task: &str) -> Self {
        let file = node.scratch.join(format!("{name}.runs"));
        let script = format!("echo $$ >>{}; {UNTIL_TOLD}", file.display());
        server.run_job(&job(name, kind, &format!("{group}\n{}", shell_task("main", &script, task))));
        let alloc = server.wait_for_alloc(name, "running");
        Self { name, pid: node.task_pid(&alloc, "main"), alloc, file }
    }

    fn runs(&self) -> usize {
        fs::read_to_string(&self.file).unwrap().lines().count()
    }

    #[track_caller]
    fn finish(&self) {
        end(self.pid, Signal::USR1);
    }

    /// Waits for its allocation's end, and gives the status. Fails as soon as the task runs again.
    #[track_caller]
    fn ends_after_one_run(&self, server: &Agent) -> String {
        let path = format!("/v1/allocation/{}", self.alloc.id);
        let ended = server.wait_for_json(&path, "its end", |alloc| {
            assert_eq!(self.runs(), 1, "{} ran again", self.name);
            alloc["ClientStatus"] == "complete" || alloc["ClientStatus"] == "failed"
        });
        assert_eq!(self.runs(), 1, "{} ran again", self.name);
        ended["ClientStatus"].as_str().unwrap().to_owned()
    }

    /// Returns once the node has passed a signal on to the task, which so is under its control.
    #[track_caller]
    fn wait_until_adopted(&self, server: &Agent) {
        let (path, body) = (format!("/v1/client/allocation/{}/signal", self.alloc.id), json!({"Signal": "SIGCONT"}));
        wait_until("the task takes a signal", || {
            assert!(self.runs() == 1 && process::is_alive(self.pid), "{} was not left to run", self.name);
            server.request("PUT", &path, &body.to_string()).status == 200
        });
    }

    fn keeper(&self) -> u32 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap();
        assert!(process::command_line(parent).contains("keeper"), "{}", process::command_line(parent));
        parent
    }
}

#[track_caller]
fn end(pid: u32, signal: Signal) {
    process::signal(pid, signal);
    wait_until("the process has ended", || !process::is_alive(pid));
}

#[track_caller]
fn wait_for_node_event(server: &Agent, node: &Agent, text: &str) {
    let path = format!("/v1/node/{}", node.node_id());
    server.wait_for_json(&path, &format!("an event with {text:?}"), |node| node["Events"].to_string().contains(text));
}

#[track_caller]
fn wait_for_task_event(server: &Agent, alloc: &Alloc, text: &str) {
    let path = format!("/v1/allocation/{}", alloc.id);
    server.wait_for_json(&path, &format!("an event with {text:?}"), |it| it["TaskStates"].to_string().contains(text));
}

/// With `None`, until it is well.
#[track_caller]
fn wait_for_health(node: &Agent, problem: Option<&str>) {
    wait_until(&format!("the node's health says {problem:?}"), || {
        let answer = node.request("GET", "/v1/agent/health", "");
        problem.map_or(answer.status == 200, |text| answer.status != 200 && answer.body.contains(text))
    });
}
