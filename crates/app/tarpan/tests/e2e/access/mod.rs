//! Access control, TLS and the audit log.

mod audit;
mod beside_nomad;
mod commands;
mod defaults;
mod dns;
mod hooks;
mod joining;
mod nodes;
mod recovery;
mod rights;
mod routes;
mod task_api;
mod tls;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, ProcessOutput, WAIT_TIMEOUT, run, wait_for};

use crate::harness::{Agent, Cli, Setup};

pub const ROOT: &str = "5ec2e700-1111-4222-8333-444455556666";
const ACL: &str = "acl {\nenabled = true\ntoken_min_expiration_ttl = \"1s\"\n}";

/// An agent that the harness cannot ask whether it is ready, because that takes a token or a certificate.
pub struct Guarded {
    child: ChildGuard,
    pub agent: Agent,
    /// For the command lines.
    env: Vec<(&'static str, String)>,
}

impl Guarded {
    /// With access control on, and not bootstrapped.
    pub fn spawn(setup: Setup) -> Guarded {
        let agent = setup.config(ACL).prepare();
        let mut child = ChildGuard::spawn(&mut agent.start_command());
        child.wait_for_output("is serving");
        Guarded { child, agent, env: vec![("NOMAD_TOKEN", ROOT.into())] }
    }

    /// [`ROOT`] is its management token.
    pub fn start(setup: Setup) -> Guarded {
        let guarded = Guarded::spawn(setup);
        guarded.ok("", "PUT", "/v1/acl/bootstrap", &json!({"BootstrapSecret": ROOT}));
        guarded
    }

    pub fn server() -> Guarded {
        Guarded::start(Agent::setup().server_only())
    }

    fn send(&self, token: &str, method: &str, path: &str, body: &Value) -> Answer {
        let mut stream = TcpStream::connect(&self.agent.address).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let head = format!("{method} {path} HTTP/1.0\r\nX-Nomad-Token: {token}\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        Answer(BufReader::new(stream))
    }

    fn ask(&self, token: &str, method: &str, path: &str, body: &Value) -> (u16, String) {
        let mut answer = self.send(token, method, path, body);
        (answer.status(), answer.rest())
    }

    #[track_caller]
    fn ok(&self, token: &str, method: &str, path: &str, body: &Value) -> Value {
        let (status, text) = self.ask(token, method, path, body);
        assert!((200..300).contains(&status), "{method} {path} gave {status}: {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    #[track_caller]
    fn denied(&self, token: &str, method: &str, path: &str, body: &Value, cause: &str) {
        let (status, text) = self.ask(token, method, path, body);
        assert!(status == 403 && text.contains(cause), "{method} {path} gave {status}: {text}");
    }

    #[track_caller]
    pub fn get(&self, token: &str, path: &str) -> Value {
        self.ok(token, "GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        self.ok(ROOT, "PUT", path, body)
    }

    /// Writes a policy, and gives the secret of a token that has only it.
    #[track_caller]
    pub fn token(&self, name: &str, rules: &str) -> String {
        self.put(&format!("/v1/acl/policy/{name}"), &json!({"Rules": rules}));
        text(&self.put("/v1/acl/token", &json!({"Name": name, "Type": "client", "Policies": [name]}))["SecretID"])
    }

    pub fn revoke(&self, token: &str) {
        let accessor = text(&self.get(token, "/v1/acl/token/self")["AccessorID"]);
        self.ok(ROOT, "DELETE", &format!("/v1/acl/token/{accessor}"), &Value::Null);
    }

    /// Registers a job file, and gives its first allocation once that has the status.
    #[track_caller]
    fn run_job(&self, namespace: &str, source: &str, status: &str) -> Value {
        let job = self.put("/v1/jobs/parse", &json!({"JobHCL": source}));
        self.put(&format!("/v1/jobs?namespace={namespace}"), &json!({"Job": job}));
        let path = format!("/v1/job/{}/allocations?namespace={namespace}", text(&job["ID"]));
        wait_for(&format!("a {status} allocation at {path}"), || {
            Some(self.get(ROOT, &path)[0].clone()).filter(|alloc| alloc["ClientStatus"] == status)
        })
    }

    /// The line is split at spaces and nowhere else.
    pub fn command(&self, cli: Cli, line: &str) -> Command {
        let mut command = self.agent.console(cli).command(line);
        command.envs(self.env.iter().cloned());
        command
    }

    #[track_caller]
    pub fn cli(&self, cli: Cli, line: &str) -> ProcessOutput {
        run(&mut self.command(cli, line))
    }
}

impl Drop for Guarded {
    /// Only the node can remove its tasks' cgroups.
    fn drop(&mut self) {
        if self.agent.data_dir().join("alloc").read_dir().is_ok_and(|mut allocs| allocs.next().is_some()) {
            self.cli(Cli::Tarpan, "node drain -self -enable -force -yes");
        }
    }
}

struct Answer(BufReader<TcpStream>);

impl Answer {
    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the answer has ended");
        line.trim_end().to_owned()
    }

    /// Reads up to the body.
    fn status(&mut self) -> u16 {
        let status = self.line().split(' ').nth(1).unwrap().parse().unwrap();
        while !self.line().is_empty() {}
        status
    }

    /// Fails unless the answer ends. Heartbeats alone would keep a read going.
    fn rest(mut self) -> String {
        let (mut all, mut piece) = (Vec::new(), [0; 1 << 16]);
        wait_for("the end of the answer", || {
            let count = self.0.read(&mut piece).unwrap();
            all.extend(&piece[..count]);
            (count == 0).then(|| String::from_utf8_lossy(&all).into_owned())
        })
    }
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).to_owned()
}

/// The rules for every right in one namespace.
fn everything_in(namespace: &str) -> String {
    format!(
        r#"namespace "{namespace}" {{
  policy       = "write"
  capabilities = ["alloc-node-exec"]
  variables {{
    path "*" {{ capabilities = ["read", "write", "destroy"] }}
  }}
}}"#
    )
}

/// A registration that stays unplaced on an agent without a node.
fn job(namespace: &str, id: &str) -> Value {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}});
    json!({"Job": {"ID": id, "Namespace": namespace, "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}})
}
