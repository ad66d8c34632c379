//! The life of one agent process.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::Value;
use tarpan_testkit::{ChildGuard, PortRange, ProcessOutput, Scratch, Signal, docker, http, wait_for};

use super::api::json_at;
use super::{as_unprivileged_user, tarpan};

/// How to start an agent. By default it is a durable server and a client with `raw_exec` and `exec`, 8,000 MHz and
/// 8,000 MB, on loopback, and open to callers without a token.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    config: String,
    args: Vec<String>,
    variables: Vec<(String, String)>,
    role: Role,
    closed: bool,
    docker: bool,
    unprivileged: bool,
    binary: Option<PathBuf>,
    caps: Vec<(Resource, u64)>,
}

#[derive(Clone, Debug, Default)]
enum Role {
    #[default]
    Both,
    Server,
    Client {
        server_http: String,
        server_rpc: String,
    },
}

impl Setup {
    /// Agent configuration that is merged over the harness's own.
    pub fn config(mut self, hcl: &str) -> Setup {
        self.config += &format!("{hcl}\n");
        self
    }

    /// More flags for `tarpan agent`.
    pub fn args(mut self, args: &[&str]) -> Setup {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// A variable of the agent's environment.
    pub fn variable(mut self, name: &str, value: &str) -> Setup {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn server_only(self) -> Setup {
        Setup { role: Role::Server, ..self }
    }

    pub fn client_of(self, server: &Agent) -> Setup {
        Setup {
            role: Role::Client { server_http: server.harness_address(), server_rpc: server.rpc_address.clone() },
            ..self
        }
    }

    /// With no `acl` block, as an agent is by default. The harness then calls a server through its `api.sock`.
    pub fn closed(self) -> Setup {
        Setup { closed: true, ..self }
    }

    /// Offers the `docker` driver too. Needs `Docker`.
    pub fn docker(self) -> Setup {
        Setup { docker: true, ..self }
    }

    /// Runs as `nobody` if the tests run as root.
    pub fn unprivileged(self) -> Setup {
        Setup { unprivileged: true, ..self }
    }

    /// Runs another version, until [`Agent::upgrade`].
    pub fn binary(self, path: impl Into<PathBuf>) -> Setup {
        Setup { binary: Some(path.into()), ..self }
    }

    /// A limit of the kernel's on the agent, at each start. Its tasks inherit it.
    pub fn cap(mut self, resource: Resource, most: u64) -> Setup {
        self.caps.push((resource, most));
        self
    }

    /// Starts the agent, and waits until its API answers and its node is ready.
    #[track_caller]
    pub fn start(self) -> Agent {
        let mut agent = self.prepare();
        agent.restart();
        agent
    }

    /// Writes the configuration and starts nothing.
    pub fn prepare(self) -> Agent {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let name = format!("agent-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let (scratch, ports) = (Scratch::new(), PortRange::reserve());
        let (http, dns) = ports.ports().into_inner();
        let last = dns - 1;
        let (rpc, first) = (http + 1, http + 2);
        let data_dir = scratch.join("data");
        let (server, client, servers) = match &self.role {
            Role::Both => (true, true, String::new()),
            Role::Server => (true, false, String::new()),
            Role::Client { server_rpc, .. } => (false, true, format!("{server_rpc:?}")),
        };
        let drivers = if self.docker { "raw_exec,exec,docker" } else { "raw_exec,exec" };
        let acl = if self.closed { "" } else { "acl { enabled = false }" };
        let config = format!(
            r#"name     = "{name}"
data_dir = {data_dir:?}
ports {{ http = {http}, rpc = {rpc} }}
dns {{ port = {dns} }}
server {{ enabled = {server} }}
client {{
  enabled           = {client}
  servers           = [{servers}]
  network_interface = "lo"
  cpu_total_compute = 8000
  memory_total_mb   = 8000
  disk_free_mb      = 1000000
  min_dynamic_port  = {first}
  max_dynamic_port  = {last}
  options           = {{ "driver.allowlist" = "{drivers}" }}
  # However full this machine's disk is, finished allocations keep their logs.
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
}}
plugin "raw_exec" {{ config {{ enabled = true }} }}
{acl}
"#
        );
        scratch.write("config/1-harness.hcl", config);
        scratch.write("config/2-test.hcl", &self.config);
        let (address, rpc_address) = (format!("127.0.0.1:{http}"), format!("127.0.0.1:{rpc}"));
        Agent { name, address, rpc_address, node_id: None, child: None, setup: self, scratch, _ports: ports }
    }
}

#[derive(Debug)]
pub struct Agent {
    pub name: String,
    /// `host:port` of the HTTP API.
    pub address: String,
    /// `host:port` that nodes dial.
    pub rpc_address: String,
    node_id: Option<String>,
    child: Option<ChildGuard>,
    setup: Setup,
    /// The working directory of the agent and of command lines. It holds `config/` and `data/`.
    pub scratch: Scratch,
    _ports: PortRange,
}

impl Agent {
    /// An agent with the default [`Setup`].
    #[track_caller]
    pub fn start() -> Agent {
        Setup::default().start()
    }

    pub fn setup() -> Setup {
        Setup::default()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch.join("data")
    }

    /// Its `api.sock`, as an address.
    pub fn socket(&self) -> String {
        format!("unix://{}", self.data_dir().join("api.sock").display())
    }

    /// Where the harness needs no token. The last release has no socket, and is open without an `acl` block.
    pub(super) fn harness_address(&self) -> String {
        let needs_token = self.setup.closed && !self.setup.args.iter().any(|arg| arg == "-dev");
        if needs_token && self.data_dir().join("api.sock").exists() { self.socket() } else { self.address.clone() }
    }

    /// Where it answers DNS queries, if that is enabled.
    pub fn dns_port(&self) -> u16 {
        *self._ports.ports().end()
    }

    pub fn node_id(&self) -> &str {
        self.node_id.as_deref().expect("an agent that has run as a client")
    }

    /// The running process, for its pid, its output or a signal.
    pub fn process(&mut self) -> &mut ChildGuard {
        self.child.as_mut().expect("a running agent")
    }

    /// The `tarpan agent` command that starts this agent.
    pub fn start_command(&self) -> Command {
        let mut command = match &self.setup.binary {
            Some(binary) => super::cli::other_version(binary),
            None if self.setup.unprivileged => as_unprivileged_user(&self.scratch),
            None => tarpan(),
        };
        command.envs(self.setup.variables.clone());
        command.args(["agent", "-config", "config"]).args(&self.setup.args).current_dir(self.scratch.path());
        command
    }

    /// Starts the agent on its data directory, and waits for nothing.
    #[track_caller]
    pub fn spawn(&mut self) {
        assert!(self.child.is_none(), "the agent is running; kill or stop it first");
        let child = ChildGuard::spawn(&mut self.start_command());
        for &(resource, most) in &self.setup.caps {
            let limit = Rlimit { current: Some(most), maximum: Some(most) };
            // An agent that has already ended needs no cap.
            let _ = prlimit(Pid::from_raw(child.pid().cast_signed()), resource, limit);
        }
        self.child = Some(child);
    }

    /// Starts the agent on its data directory, and waits until its API answers and its node is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        self.spawn();
        self.node_id = wait_for("the agent is ready", || {
            assert!(self.process().exited().is_none(), "the agent ended at its start");
            http::get(&self.address, "/v1/agent/health").ok()?;
            let nodes = json_at(&self.server_address(), "/v1/nodes")?;
            if matches!(self.setup.role, Role::Server) {
                return Some(None);
            }
            let ours = nodes.as_array()?.iter().find(|node| node["Name"] == *self.name && node["Status"] == "ready")?;
            Some(ours["ID"].as_str().map(String::from))
        });
    }

    /// Restarts the agent as the built binary.
    #[track_caller]
    pub fn upgrade(&mut self) {
        self.stop(Signal::TERM).success();
        self.use_built_binary();
        self.restart();
    }

    /// From the next start on.
    pub fn use_built_binary(&mut self) {
        self.setup.binary = None;
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.stop(Signal::KILL);
    }

    /// Signals the agent and waits for its end.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ProcessOutput {
        let mut child = self.child.take().expect("a running agent");
        child.signal(signal);
        child.wait()
    }

    fn server_address(&self) -> String {
        match &self.setup.role {
            Role::Both | Role::Server => self.harness_address(),
            Role::Client { server_http, .. } => server_http.clone(),
        }
    }

    /// Has the node stop its allocations, since only it can remove their cgroups and network rules. Never panics.
    fn drain(&mut self) {
        let Some(node) = self.node_id.clone() else { return };
        if self.child.as_mut().is_none_or(|child| child.exited().is_some()) {
            self.child = None;
            self.spawn();
        }
        self.process().signal(Signal::CONT);
        let is_live = |alloc: &Value| matches!(alloc["ClientStatus"].as_str(), Some("pending" | "running"));
        let (start, mut asked) = (Instant::now(), false);
        while start.elapsed() < Duration::from_secs(if asked { 20 } else { 3 }) {
            let server = &self.server_address();
            if let Some(Value::Array(allocs)) = json_at(server, &format!("/v1/node/{node}/allocations")) {
                if !allocs.iter().any(is_live) {
                    return;
                }
                let drain = || {
                    http::request("PUT", server, &format!("/v1/node/{node}/drain"), r#"{"DrainSpec":{"Deadline":-1}}"#)
                };
                asked = asked || drain().is_ok_and(|response| response.status == 200);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() && self.child.is_some() {
            self.process().signal(Signal::CONT);
            eprintln!("--- the allocations that {} lists:\n{}", self.name, self.describe_allocs());
        }
        self.drain();
        self.child = None;
        if self.setup.docker {
            docker::remove_containers_under(self.scratch.path());
        }
    }
}
