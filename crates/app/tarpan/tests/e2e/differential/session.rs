//! One side of the comparison: an agent with access control on, and a record of what it answered.

use std::process::Command;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Scratch, http, nomad, run, wait_for};

use crate::access::{Guarded, ROOT};
use crate::harness::{Agent, Cli, tarpan};

/// What both agents are told about their node.
const BOTH: &str = r#"
name = "only"
client {
  node_class        = "small"
  cpu_total_compute = 8000
  memory_total_mb   = 8000
  disk_total_mb     = 50000
  disk_free_mb      = 50000
  options           = { "driver.allowlist" = "raw_exec" }
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
  meta { rack = "r1" }
  reserved {
    cpu            = 100
    memory         = 100
    disk           = 100
    reserved_ports = "22"
  }
  host_volume "temporary" {
    path      = "/tmp"
    read_only = true
  }
  host_network "inner" {
    cidr = "127.0.0.1/32"
  }
}
"#;
const NOMAD_ONLY: &str = r#"
server {
  # As Tarpan has it by default.
  default_scheduler_config {
    memory_oversubscription_enabled = true
    preemption_config { system_scheduler_enabled = true }
  }
}
"#;

/// A request or a command, and its answer.
#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub answer: Value,
}

pub struct Session {
    address: String,
    cli: Cli,
    steps: Vec<Step>,
    _agent: Box<dyn Send>,
    /// The command line works here.
    pub scratch: Scratch,
}

impl Session {
    pub fn with_nomad() -> Session {
        let agent = nomad::Agent::start_guarded(&format!("{BOTH}{NOMAD_ONLY}"), ROOT);
        Session::new(agent.address.clone(), Cli::Nomad, Box::new(agent))
    }

    pub fn with_tarpan(cli: Cli) -> Session {
        let agent = Guarded::start(Agent::setup().config(BOTH));
        Session::new(agent.agent.address.clone(), cli, Box::new(agent))
    }

    fn new(address: String, cli: Cli, agent: Box<dyn Send>) -> Session {
        let session = Session { address, cli, steps: Vec::new(), _agent: agent, scratch: Scratch::new() };
        let is_ready = |node: &Value| node["Status"] == "ready" && node["Drivers"]["raw_exec"]["Healthy"] == true;
        session.wait("/v1/nodes", "the node is ready", |nodes| is_ready(&nodes[0]));
        session
    }

    pub fn finish(mut self) -> Vec<Step> {
        std::mem::take(&mut self.steps)
    }

    /// Not recorded. A body that is not JSON comes as a string.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) -> (http::Response, Value) {
        let answer = http::request_with(method, &self.address, path, &[("X-Nomad-Token", ROOT)], body);
        let answer = answer.unwrap_or_else(|error| panic!("{method} {path}: {error}"));
        let body = serde_json::from_str(&answer.body).unwrap_or_else(|_| answer.body.as_str().into());
        (answer, body)
    }

    /// Reads `path` until `holds`, and records nothing.
    #[track_caller]
    pub fn wait(&self, path: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{what}, at {path} of {}", self.address), || {
            let (answer, body) = self.send("GET", path, "");
            (answer.status == 200 && holds(&body)).then_some(body)
        })
    }

    /// Waits until exactly `count` of a job's allocations have a status, and gives their ids.
    #[track_caller]
    pub fn wait_for_allocs(&self, job: &str, status: &str, count: usize) -> Vec<String> {
        let ids = |all: &Value| -> Vec<_> {
            let wanted = all.as_array().into_iter().flatten().filter(|alloc| alloc["ClientStatus"] == status);
            wanted.map(|alloc| text(&alloc["ID"])).collect()
        };
        let what = format!("{count} {status} allocations");
        ids(&self.wait(&format!("/v1/job/{job}/allocations"), &what, |all| ids(all).len() == count))
    }

    #[track_caller]
    pub fn wait_for_scheduler(&self) {
        self.wait("/v1/evaluations?namespace=*&status=pending", "no pending evaluation", |all| all[0].is_null());
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, path: &str, body: &str) -> Value {
        let (answer, body) = self.send(method, path, body);
        let has = |name| answer.header(name).is_some();
        let answer = match answer.status {
            200..300 | 409 if !body.is_string() || answer.status < 300 => json!({
                "status": answer.status,
                "headers": {"X-Nomad-Index": has("X-Nomad-Index"), "X-Nomad-Nexttoken": has("X-Nomad-Nexttoken")},
                "length": body.as_array().map(Vec::len),
                "body": body,
            }),
            status => json!({"status": status}),
        };
        self.record(format!("{method} {path}"), answer);
        body
    }

    pub fn record(&mut self, name: String, answer: Value) {
        self.steps.push(Step { name, answer });
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Value {
        self.call("GET", path, "")
    }

    #[track_caller]
    pub fn put(&mut self, path: &str, body: Value) -> Value {
        self.call("PUT", path, &body.to_string())
    }

    #[track_caller]
    pub fn delete(&mut self, path: &str) -> Value {
        self.call("DELETE", path, "")
    }

    fn command_line(&self, cli: Cli) -> Command {
        let mut command = if cli == Cli::Nomad { nomad::command() } else { tarpan() };
        command.env("NOMAD_ADDR", format!("http://{}", self.address)).env("NOMAD_TOKEN", ROOT);
        command.current_dir(self.scratch.path());
        command
    }

    /// Runs a command of words without spaces, records its exit code, and gives its output.
    #[track_caller]
    pub fn command(&mut self, line: &str) -> String {
        let output = run(self.command_line(self.cli).args(line.split(' ')));
        self.record(line.to_owned(), json!({"exit": output.status.to_string()}));
        output.stdout
    }

    /// The request that Nomad's command line makes of a job file.
    #[track_caller]
    pub fn registration(&self, source: &str) -> Value {
        let mut command = self.command_line(Cli::Nomad);
        let output =
            ChildGuard::spawn_with_input(command.args(["job", "run", "-output", "-"]), source.as_bytes()).wait();
        let mut request: Value = serde_json::from_str(&output.success()).expect("a job in JSON");
        request["Submission"] = json!({"Source": source, "Format": "hcl2", "VariableFlags": {"a": "b"}});
        request
    }
}

/// Tasks outlive their agent, so they are stopped first. Never panics.
impl Drop for Session {
    fn drop(&mut self) {
        let send = |method, path: &str| {
            let answer = http::request_with(method, &self.address, path, &[("X-Nomad-Token", ROOT)], "").ok()?;
            serde_json::from_str::<Vec<Value>>(&answer.body).ok()
        };
        for job in send("GET", "/v1/jobs").into_iter().flatten() {
            send("DELETE", &format!("/v1/job/{}", job["ID"].as_str().unwrap_or_default()));
        }
        let is_live = |alloc: &Value| matches!(alloc["ClientStatus"].as_str(), Some("pending" | "running"));
        for _ in 0..400 {
            if !send("GET", "/v1/allocations").is_some_and(|allocs| allocs.iter().any(is_live)) {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).to_owned()
}
