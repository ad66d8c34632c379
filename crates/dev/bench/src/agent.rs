//! Starts either agent, and calls its API.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Scratch, Signal, free_port, http, nomad};
use tokio::signal::unix::{SignalKind, signal};

/// Enough capacity for every scenario's tasks, whatever the machine.
pub const LARGE_NODE_CONFIG: &str =
    "client {\n  cpu_total_compute = 1000000\n  memory_total_mb = 1000000\n  gc_max_allocs = 100000\n}\n";
/// All clients and simulated nodes come from one address.
const NO_CONNECTION_LIMITS: &str = "limits {\n  http_max_conns_per_client = 0\n  rpc_max_conns_per_client = 0\n}\n";
const TIMEOUT: Duration = Duration::from_secs(600);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes Ctrl-C fail the wait in progress, so that the agent and its tasks are cleaned up.
pub fn handle_interrupt() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut interrupt = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
    std::thread::spawn(move || {
        runtime.block_on(interrupt.recv());
        INTERRUPTED.store(true, Ordering::Relaxed);
    });
    Ok(())
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.swap(false, Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Tries `probe` with pauses of `pause` until it returns a value.
pub fn poll<T>(what: &str, pause: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        check_interrupt()?;
        if let Some(found) = probe()? {
            return Ok(found);
        }
        std::thread::sleep(pause);
    }
    bail!("timed out after {TIMEOUT:?} waiting for {what}")
}

pub enum Subject {
    Tarpan(PathBuf),
    Nomad,
}

impl Subject {
    pub fn command(&self) -> Command {
        match self {
            Subject::Tarpan(binary) => {
                let mut tarpan = Command::new(binary);
                tarpan.env("DOCKER_HOST", nomad::NO_DOCKER);
                tarpan
            }
            Subject::Nomad => nomad::command(),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Subject::Tarpan(_) => "Tarpan",
            Subject::Nomad => "Nomad",
        })
    }
}

pub struct Agent {
    /// From the start of the process until it had accepted a job and its node, if it has one, was ready.
    pub start_time: Duration,
    /// `host:port` of the API.
    pub address: String,
    pub rpc_port: u16,
    is_client: bool,
    child: ChildGuard,
    scratch: Scratch,
}

impl Agent {
    /// A server that is also a node.
    pub fn start(subject: &Subject) -> Result<Agent> {
        Agent::with(subject, true, LARGE_NODE_CONFIG)
    }

    /// A server alone, with `more` merged over its configuration.
    pub fn server(subject: &Subject, more: &str) -> Result<Agent> {
        Agent::with(subject, false, more)
    }

    pub fn with(subject: &Subject, is_client: bool, more: &str) -> Result<Agent> {
        let (scratch, port, rpc_port) = (Scratch::new(), free_port(), free_port());
        scratch.write("config/1.hcl", nomad::config_of(&scratch.join("data"), port, rpc_port, is_client));
        scratch.write("config/2.hcl", NO_CONNECTION_LIMITS);
        scratch.write("config/3.hcl", more);
        // As Nomad is by default, so that both are asked in the same way.
        scratch.write("config/4.hcl", "acl { enabled = false }");
        let (start, child) = (Instant::now(), spawn(subject, &scratch));
        let address = format!("127.0.0.1:{port}");
        let mut agent = Agent { start_time: Duration::ZERO, address, rpc_port, is_client, child, scratch };
        agent.await_start("first")?;
        agent.start_time = start.elapsed();
        Ok(agent)
    }

    /// Kills it with SIGKILL, and returns the time from starting it again until it has accepted a job.
    pub fn crash_and_restart(&mut self, subject: &Subject) -> Result<Duration> {
        self.child.signal(Signal::KILL);
        self.child.wait();
        let start = Instant::now();
        self.child = spawn(subject, &self.scratch);
        self.await_start("after-the-crash")?;
        Ok(start.elapsed())
    }

    fn await_start(&mut self, job: &str) -> Result<()> {
        let (empty_job, mut accepted) = (crate::jobs::sleepers(job, 0, "true"), false);
        poll("the agent's start", Duration::from_millis(1), || {
            ensure!(self.child.exited().is_none(), "the agent ended at its start:\n{}", self.child.output());
            accepted = accepted || self.submit(&empty_job).is_ok();
            Ok((accepted && (!self.is_client || self.get("/v1/nodes")?[0]["Status"] == "ready")).then_some(()))
        })
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<Value> {
        self.call("PUT", path, &body.to_string()).map(|(value, _)| value)
    }

    pub fn add_namespace(&self, name: &str) -> Result<()> {
        self.put(&format!("/v1/namespace/{name}"), &json!({ "Name": name })).map(drop)
    }

    /// The folder that the agent and all its helpers work in.
    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn submit(&self, job: &Value) -> Result<()> {
        self.put("/v1/jobs", &json!({ "Job": job })).map(drop)
    }

    pub fn stop_job(&self, id: &str) -> Result<()> {
        self.call("DELETE", &format!("/v1/job/{id}"), "").map(drop)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, "").map(|(value, _)| value)
    }

    /// Follows `path` with blocking queries until `holds`.
    pub fn watch(&self, path: &str, mut holds: impl FnMut(&Value) -> Result<bool>) -> Result<()> {
        let mut index = 0;
        poll(path, Duration::from_millis(1), || {
            let value;
            (value, index) = self.call("GET", &format!("{path}?index={index}&wait=1s"), "")?;
            Ok(holds(&value)?.then_some(()))
        })
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Result<(Value, u64)> {
        let response = http::request(method, &self.address, path, body)?;
        ensure!(response.status == 200, "{method} {path} gave {}: {}", response.status, response.body);
        let index = response.header("X-Nomad-Index").and_then(|index| index.parse().ok()).unwrap_or(0);
        Ok((if response.body.is_empty() { Value::Null } else { serde_json::from_str(&response.body)? }, index))
    }

    /// Stops every job and waits for its tasks, since only the agent can remove their cgroups.
    fn stop_jobs(&self) -> Result<()> {
        for job in entries(&self.get("/v1/jobs")?) {
            self.stop_job(job["ID"].as_str().unwrap_or_default())?;
        }
        let is_live = |alloc: &Value| matches!(alloc["ClientStatus"].as_str(), Some("pending" | "running"));
        self.watch("/v1/allocations", |allocs| Ok(!entries(allocs).iter().any(is_live)))
    }
}

fn spawn(subject: &Subject, scratch: &Scratch) -> ChildGuard {
    ChildGuard::spawn(subject.command().args(["agent", "-config", "config"]).current_dir(scratch.path()))
}

pub fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Drop for Agent {
    fn drop(&mut self) {
        if self.is_client
            && self.child.exited().is_none()
            && let Err(error) = self.stop_jobs()
        {
            eprintln!("Could not stop the jobs in order, so their processes are killed: {error:#}");
        }
    }
}
