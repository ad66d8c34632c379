//! The same requests to the real Nomad and to Tarpan, both with access control on.

mod events;
mod records;
mod rights;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tarpan_testkit::{WAIT_TIMEOUT, nomad, wait_for};

use super::{Guarded, ROOT};
use crate::harness::Agent;

/// One of the two agents, with a node that is ready. [`ROOT`] is its management token.
struct Side<'a> {
    address: &'a str,
    is_nomad: bool,
}

/// Runs the scenario against both at once, and gives Nomad's result first.
fn on_both<T: Send>(scenario: impl Fn(&Side<'_>) -> T + Sync) -> [T; 2] {
    let nomad = nomad::Agent::start_guarded("limits { http_max_conns_per_client = 0 }", ROOT);
    let tarpan = Guarded::start(Agent::setup());
    let sides =
        [Side { address: &nomad.address, is_nomad: true }, Side { address: &tarpan.agent.address, is_nomad: false }];
    let run = |side: &Side<'_>| {
        side.wait_for("/nodes", |nodes| nodes[0]["Status"] == "ready");
        scenario(side)
    };
    std::thread::scope(|scope| sides.each_ref().map(|side| scope.spawn(|| run(side))).map(|it| it.join().unwrap()))
}

/// Paths are below `/v1`.
impl Side<'_> {
    /// `head` is the request's first line, and perhaps some headers.
    fn open(&self, token: &str, head: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let headers = format!("Host: {}\r\nX-Nomad-Token: {token}\r\nContent-Length: {}", self.address, body.len());
        stream.write_all(format!("{head}\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        stream
    }

    fn ask(&self, token: &str, method: &str, path: &str, body: &str) -> (u16, String) {
        let mut answer = Vec::new();
        self.open(token, &format!("{method} /v1{path} HTTP/1.0"), body).read_to_end(&mut answer).unwrap();
        status_and_body(&answer)
    }

    #[track_caller]
    fn ok(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, text) =
            self.ask(ROOT, method, path, &if body.is_null() { String::new() } else { body.to_string() });
        assert!(status < 300, "{method} {path} gave {status} (from Nomad: {}): {text}", self.is_nomad);
        serde_json::from_str(&text).unwrap_or(Value::String(text))
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.ok("GET", path, &Value::Null)
    }

    #[track_caller]
    fn put(&self, path: &str, body: &Value) -> Value {
        self.ok("PUT", path, body)
    }

    #[track_caller]
    fn delete(&self, path: &str) -> Value {
        self.ok("DELETE", path, &Value::Null)
    }

    #[track_caller]
    fn wait_for(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let what = format!("a change at {path} (from Nomad: {})", self.is_nomad);
        wait_for(&what, || serde_json::from_str(&self.ask(ROOT, "GET", path, "").1).ok().filter(&holds))
    }
}

fn status_and_body(answer: &[u8]) -> (u16, String) {
    let answer = String::from_utf8_lossy(answer);
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{answer:?} is no answer"));
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// A job of one task, which has its identity in `NOMAD_TOKEN`.
fn job(id: &str, kind: &str, script: &str) -> Value {
    let config = json!({"command": "/bin/sh", "args": ["-c", script]});
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": config, "Identity": {"Env": true}});
    json!({"ID": id, "Type": kind, "TaskGroups": [{"Name": "g", "Count": 1, "Tasks": [task]}]})
}

/// The service job `web`, which prints its identity and offers the service `front`.
fn web() -> Value {
    let mut web = job("web", "service", "echo $NOMAD_TOKEN; exec sleep 600");
    let group = &mut web["TaskGroups"][0];
    group["Scaling"] = json!({"Min": 0, "Max": 2});
    group["Update"] = json!({"MinHealthyTime": 10_000_000});
    group["Networks"] = json!([{"DynamicPorts": [{"Label": "http"}]}]);
    group["Services"] = json!([{"Name": "front", "Provider": "nomad", "PortLabel": "http"}]);
    web
}
