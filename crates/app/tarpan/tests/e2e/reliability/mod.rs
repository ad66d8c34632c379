//! What survives failure: several servers, backups, faults of the disk, and faults of processes and the network.

mod backup;
pub mod cable;
mod clocks;
pub mod faults;
mod fencing;
mod history;
mod node;
mod operators;
mod pauses;
mod power;
mod restore;
mod scheduled_snapshots;
mod servers;
mod storage;
mod upgrade;
mod upgrade_to_tls;

use serde_json::{Value, json};
use tarpan_testkit::{Etcd, http, wait_for};

use crate::harness::{Agent, Setup};

/// A server that keeps its log in `etcd`, with `more` in its `etcd` block.
pub fn on_etcd(etcd: &[Etcd], more: &str) -> Setup {
    let endpoints = json!(etcd.iter().map(Etcd::url).collect::<Vec<_>>());
    Agent::setup().config(&format!("server {{ etcd {{\nendpoints = {endpoints}\n{more}\n}} }}"))
}

/// A node that knows of all the servers.
pub fn node_of(servers: &[Agent]) -> Setup {
    let others = json!(servers[1..].iter().map(|server| &server.rpc_address).collect::<Vec<_>>());
    Agent::setup().client_of(&servers[0]).config(&format!("client {{ servers = {others} }}"))
}

/// `None` unless the answer is 200.
fn try_get(address: &str, path: &str) -> Option<Value> {
    serde_json::from_str(&http::get(address, path).ok().filter(|answer| answer.status == 200)?.body).ok()
}

/// The position of the server that says that it leads, once there is one.
pub fn leader_of(servers: &[Agent]) -> usize {
    wait_for("a leader", || {
        let leads = |it: Value| it["stats"]["nomad"]["leader"] == "true";
        servers.iter().position(|server| try_get(&server.address, "/v1/agent/self").is_some_and(leads))
    })
}

fn items(value: &str) -> String {
    json!({"Items": {"value": value}}).to_string()
}

/// Writes a variable, again and again until the write is acknowledged.
pub fn write_until_acknowledged(server: &Agent, path: &str, value: &str) {
    let write = || http::request("PUT", &server.address, &format!("/v1/var/{path}"), &items(value));
    wait_for("a write is acknowledged", || write().ok().filter(|answer| answer.status == 200));
}

/// The number in an environment variable, by which a test is made longer than it is in CI.
fn number_from_env(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}
