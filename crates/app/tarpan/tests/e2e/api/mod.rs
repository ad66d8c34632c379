//! The HTTP API, called directly.

mod conventions;
mod events;
mod guards;
mod limits;
mod records;
mod relay;
mod why;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tarpan_testkit::WAIT_TIMEOUT;

use crate::harness::Agent;

/// A registration of a small job. On an agent without a node it stays unplaced.
fn job(id: &str) -> Value {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}});
    json!({"Job": {"ID": id, "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}})
}

fn server() -> Agent {
    Agent::setup().server_only().start()
}

/// One field of each entry of a list.
#[track_caller]
fn column(agent: &Agent, path: &str, field: &str) -> Vec<String> {
    agent.list(path).iter().map(|entry| entry[field].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn refused(agent: &Agent, method: &str, path: &str, body: &str, status: u16, cause: &str) {
    let response = agent.request(method, path, body);
    assert!(response.status == status && response.body.contains(cause), "{method} {path}: {response:?}");
}

/// A request that has been sent and whose answer is read a line at a time.
struct OpenRequest(BufReader<TcpStream>);

impl OpenRequest {
    fn send(agent: &Agent, request: &str) -> OpenRequest {
        let mut stream = TcpStream::connect(&agent.address).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        OpenRequest(BufReader::new(stream))
    }

    fn get(agent: &Agent, path: &str) -> OpenRequest {
        OpenRequest::send(agent, &format!("GET {path} HTTP/1.0\r\n\r\n"))
    }

    /// `None` at the end of the answer.
    fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        (self.0.read_line(&mut line).unwrap() > 0).then(|| line.trim_end().to_owned())
    }

    /// Reads up to the body.
    fn status(&mut self) -> u16 {
        let status = self.line().expect("an answer").split(' ').nth(1).unwrap().parse().unwrap();
        while !self.line().unwrap().is_empty() {}
        status
    }

    fn json(&mut self) -> Value {
        serde_json::from_str(&self.line().expect("a line")).unwrap()
    }
}
