//! The scripts that the simulation plays. [`drivers`](super::drivers) explains the tasks' configs.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use serde_json::{Value, json};
use tarpan_model::alloc::ClientStatus::Complete;
use tarpan_model::alloc::{Allocation, Lineage};
use tarpan_model::id::AllocId;
use tarpan_model::resources::ReservedPort;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::script::Act::{self, *};
use super::server::TOKEN;

const A: AllocId = AllocId::from_u128(0xa);
const B: AllocId = AllocId::from_u128(0xb);
const SECOND: u64 = 1_000_000_000;

thread_local! {
    static ARTIFACTS: TcpListener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
}

/// Answers every request with `fetched`. It runs beside the agent, since the paused clock would not wait for a thread.
pub(super) async fn serve_artifacts() {
    let listener = ARTIFACTS.with(TcpListener::try_clone).unwrap();
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    loop {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut lines = BufReader::new(&mut stream).lines();
        while lines.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 7\r\n\r\nfetched").await;
    }
}

fn alloc(id: AllocId, mut job: Value, mut group: Value) -> Box<Allocation> {
    group["Name"] = "group".into();
    let is_bridged = !group["Networks"].is_null();
    (job["ID"], job["Namespace"], job["TaskGroups"]) = (id.to_string().into(), "default".into(), json!([group]));
    let mut alloc = Allocation::new(id, Arc::new(serde_json::from_value(job).unwrap()), "group".into(), 0);
    if is_bridged {
        let host_ip = Ipv4Addr::LOCALHOST.into();
        let port = ReservedPort { label: "http".into(), host_ip, value: 20_001, to: Some(80), shared: false };
        alloc.reservation.ports.push(port);
    }
    Box::new(alloc)
}

fn bridge() -> Value {
    json!([{"Mode": "bridge", "DynamicPorts": [{"Label": "http", "To": 80}]}])
}

/// With a network, a service, a token and a template, and tasks before and after the main one.
fn web(max_runs: u32) -> Box<Allocation> {
    let main = json!({
        "Name": "web",
        "Identity": {"Env": true, "File": true},
        "Templates": [
            {"DestPath": "local/conf", "EmbeddedTmpl": r#"value={{ with nomadVar "a" }}{{ .value }}{{ end }}"#},
            {"DestPath": "secrets/env", "EmbeddedTmpl": "COLOUR=blue", "Envvars": true},
        ],
        "Config": {
            "max_runs": max_runs,
            "needs_files": {
                "web/local/conf": "value=",
                "web/secrets/nomad_token": TOKEN,
                "alloc/data/ready": "written",
            },
            "needs_env": {"NOMAD_TOKEN": TOKEN, "COLOUR": "blue", "NOMAD_PORT_http": "80"},
        },
    });
    let hook = |hook, config| json!({"Name": hook, "Lifecycle": {"Hook": hook}, "Config": config});
    let before = hook("prestart", json!({"exits": [0], "writes": "alloc/data/ready"}));
    let services = json!([{"Name": "web", "PortLabel": "http"}]);
    let tasks = json!([main, before, hook("poststop", json!({"exits": [0]}))]);
    alloc(A, json!({}), json!({"Networks": bridge(), "Services": services, "Tasks": tasks}))
}

pub(super) fn service() -> Vec<Act> {
    vec![
        Place(web(2)),
        AwaitServing(A, "web", 1),
        SetVariable("two"),
        AwaitServing(A, "web", 2),
        AssertFound(A, "web", "web/local/conf", "value=two"),
        Stop(A),
        AwaitStatus(A, Complete),
        AssertRuns(A, "poststop", 1),
        Forget(A),
        AwaitEmpty,
    ]
}

/// A dispatched job with an artifact, which fails once and then succeeds.
pub(super) fn batch() -> Vec<Act> {
    let address = ARTIFACTS.with(TcpListener::local_addr).unwrap();
    let task = json!({
        "Name": "work",
        "DispatchPayload": {"File": "input"},
        "Artifacts": [{"GetterSource": format!("http://{}/file", address), "RelativeDest": "local"}],
        "RestartPolicy": {"Attempts": 5, "Interval": 3600 * SECOND, "Delay": SECOND, "Mode": "fail"},
        "Config": {
            "exits": [1, 0],
            "max_runs": 2,
            "needs_files": {"work/local/input": "payload", "work/local/file": "fetched"},
        },
    });
    let job = json!({"Type": "batch", "Payload": "cGF5bG9hZA=="});
    let work = alloc(A, job, json!({"Tasks": [task]}));
    vec![Place(work), AwaitStatus(A, Complete), AssertRuns(A, "work", 2), Forget(A), AwaitEmpty]
}

/// A replacement takes over the sticky disk and the port of an allocation whose stop it overtakes.
pub(super) fn replacement() -> Vec<Act> {
    let group = |config| {
        let task = json!({"Name": "db", "Config": config});
        json!({"Networks": bridge(), "EphemeralDisk": {"Sticky": true}, "Tasks": [task]})
    };
    let first = alloc(A, json!({}), group(json!({"writes": "db/local/data"})));
    let mut second = alloc(B, json!({}), group(json!({"needs_files": {"db/local/data": "written"}})));
    second.lineage = Some(Box::new(Lineage { previous: Some(A), ..Lineage::default() }));
    second.create_index = 2;
    vec![
        Place(first),
        AwaitServing(A, "db", 1),
        Place(second),
        Stop(A),
        AwaitServing(B, "db", 1),
        AwaitStatus(A, Complete),
        Forget(A),
        Forget(B),
        AwaitEmpty,
    ]
}

/// The servers forget an allocation while it is being prepared, or soon after.
pub(super) fn purged_after(steps: usize) -> Vec<Act> {
    vec![Place(web(1)), AwaitSteps(steps), Forget(A), AwaitEmpty]
}

/// The same with a stop, so that its last report is checked too.
pub(super) fn stopped_after(steps: usize) -> Vec<Act> {
    vec![Place(web(1)), AwaitSteps(steps), Stop(A), AwaitStatus(A, Complete), Forget(A), AwaitEmpty]
}
