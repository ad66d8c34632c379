//! Past each limit of `docs/limits.md` comes a refusal that names it, memory stays bounded, and the agent goes on.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, WAIT_TIMEOUT, find_program, http, needs, wait_until};

use super::{OpenRequest, job, refused, server};
use crate::harness::Agent;

fn peak_mib(agent: &mut Agent) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.process().pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

fn job_with(change: impl FnOnce(&mut Value)) -> String {
    let mut body = job("a");
    change(&mut body["Job"]["TaskGroups"][0]);
    body.to_string()
}

#[test]
fn a_request_that_would_grow_is_refused_in_bounded_memory() {
    let mut agent = server();
    let template = |data: String| {
        job_with(|group| group["Tasks"][0]["Templates"] = json!([{"DestPath": "local/a", "EmbeddedTmpl": data}]))
    };
    let deep = (0..70).fold(json!(1), |inner, _| json!({"a": inner}));
    for (body, status, cause) in [
        (format!("[{}0]", "0,".repeat(2_000_000)), 413, "more than 500000 values"),
        (job_with(|group| group["Tasks"] = vec![json!({}); 99_000].into()), 400, "too many blocks"),
        (job_with(|group| group["Scaling"] = json!({"Max": 1, "Policy": deep})), 400, "at most 64 levels"),
        (job_with(|group| group["Count"] = 2_000_000_000.into()), 400, "job_max_count is 50000"),
        (template("{{ if 1 }}".repeat(1000)), 400, "nested more than 64 deep"),
        (template(format!("{{{{ print {}}}}}", ". ".repeat(1_000_000))), 400, "more than 200000 values"),
    ] {
        refused(&agent, "PUT", "/v1/jobs", &body, status, cause);
    }

    let local = |expression: &str| format!("locals {{\nx = {expression}\n}}\njob \"a\" {{\n}}");
    let dynamic = |name: &str, inner: &str| {
        format!(
            "dynamic \"{name}\" {{\nfor_each = range(1000)\nlabels = [indent(99999, \"\\n\")]\ncontent {{\n{inner}}}\n}}\n"
        )
    };
    for (text, cause) in [
        (local(&format!("[{}]", "1,".repeat(1_000_000))), "more than 500000 lines and punctuation marks"),
        (local(&"[".repeat(10_000)), "at most"),
        (local("range(1e9)"), "at most 1024"),
        (local("setproduct(range(1000), range(1000), range(1000))"), "larger than 16 MiB"),
        (format!("job \"a\" {{\n{}}}", dynamic("group", &dynamic("task", ""))), "expands to more than 128 MiB"),
    ] {
        refused(&agent, "PUT", "/v1/jobs/parse", &json!({"JobHCL": text}).to_string(), 400, cause);
    }

    agent.put("/v1/jobs", &job("a"));
    let scale =
        |count: u32, message: &str| json!({"Target": {"Group": "g"}, "Count": count, "Message": message}).to_string();
    refused(&agent, "PUT", "/v1/job/a/scale", &scale(50_001, ""), 400, "job_max_count");
    refused(&agent, "PUT", "/v1/job/a/scale", &scale(1, &"x".repeat(70_000)), 400, "64 KiB");
    refused(&agent, "GET", &format!("/v1/jobs?filter={}", "x".repeat(9000)), "", 400, "longer than 8192");
    assert_eq!(
        OpenRequest::send(&agent, &format!("GET /v1/jobs HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(200))).status(),
        431
    );
    assert_eq!(agent.list("/v1/jobs").len(), 1);
    assert!(peak_mib(&mut agent) < 400, "{} MiB", peak_mib(&mut agent));
}

#[test]
fn callers_that_stall_hold_bounded_memory_and_keep_nobody_waiting() {
    let mut agent = server();
    let _half_a_head = OpenRequest::send(&agent, "GET /v1/jobs HTTP/1.1\r\nHo");
    let stall = |head: &str, bytes| {
        let mut stream = TcpStream::connect(&agent.address).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        // One that is refused may be cut off while it writes.
        drop(stream.write_all(&[format!("PUT /v1/jobs HTTP/1.1\r\n{head}").into_bytes(), vec![b' '; bytes]].concat()));
        stream
    };
    let mut answer = [0; 12];
    stall("Transfer-Encoding: chunked\r\n\r\nfffffff\r\n", 6 << 20).read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 413");

    let stalled: Vec<_> = (0..100).map(|_| stall("Content-Length: 5000000\r\n\r\n", 4_900_000)).collect();
    wait_until("one of them is turned away", || {
        stalled.iter().any(|stream| {
            stream.set_nonblocking(true).unwrap();
            stream.peek(&mut answer).is_ok() && &answer == b"HTTP/1.1 429"
        })
    });
    agent.put("/v1/jobs", &job("small"));
    assert!(peak_mib(&mut agent) < 400, "{} MiB", peak_mib(&mut agent));

    drop(stalled);
    let large = format!("{}{}", job("large"), " ".repeat(5_000_000));
    wait_until("the room is given back", || {
        http::request("PUT", &agent.address, "/v1/jobs", &large).is_ok_and(|answer| answer.status == 200)
    });
}

/// Opens connections until one is turned away, and gives those that were taken.
fn fill(address: &str) -> Vec<TcpStream> {
    let taken = |_| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), [0; 12]);
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        // One that is turned away may be gone already.
        drop(stream.write_all(b"GET /v1/jobs HTTP/1.1\r\n\r\n"));
        stream.read_exact(&mut answer).unwrap();
        assert!([b"HTTP/1.1 200", b"HTTP/1.1 429"].contains(&&answer), "{}", answer.escape_ascii());
        answer.ends_with(b"200").then_some(stream)
    };
    (0..300).map_while(taken).collect()
}

#[test]
fn connections_leave_the_agent_some_files_and_the_oldest_give_way() {
    let mut agent = server();
    let pid = Pid::from_raw(agent.process().pid() as i32);
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(200), maximum: Some(200) }).unwrap();
    let mut taken = fill(&agent.address);
    assert_eq!(taken.len(), 300);
    wait_until("it has files to spare", || {
        std::fs::read_dir(format!("/proc/{}/fd", agent.process().pid())).unwrap().count() < 190
    });
    taken[0].read_to_end(&mut Vec::new()).unwrap();
    agent.put("/v1/jobs", &job("a"));
}

#[test]
fn an_address_other_than_loopback_has_its_own_share_of_connections() {
    needs!(Root, Program("unshare"), Program("ip"));
    let ip = find_program("ip").unwrap();
    let script =
        format!("{ip:?} link set lo up && {ip:?} address add 192.0.2.1/32 dev lo && echo ready; exec sleep 600");
    let mut holder = ChildGuard::spawn(Command::new("unshare").args(["--net", "sh", "-c", &script]));
    holder.wait_for_output("ready");
    let network = File::open(format!("/proc/{}/ns/net", holder.pid())).unwrap();
    // The thread, and the agent that it starts, see no other network.
    let inside = move || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        let config = "addresses { http = \"0.0.0.0\" }\nadvertise { http = \"192.0.2.1\" }\nlimits { http_max_conns_per_client = 3 }";
        let agent = Agent::setup().server_only().config(config).start();
        let taken = fill(&agent.address.replace("127.0.0.1", "192.0.2.1"));
        assert_eq!(taken.len(), 3);
        agent.put("/v1/jobs", &job("a"));
    };
    std::thread::spawn(inside).join().unwrap();
}

#[test]
fn the_link_port_hangs_up_on_strangers_and_a_node_stays_small_enough_to_join() {
    let agent = Agent::setup().config("limits { rpc_handshake_timeout = \"100ms\" }").start();
    for greeting in [&b""[..], b"TRPN\x01\x00\x10\x00\x00"] {
        let mut stream = TcpStream::connect(&agent.rpc_address).unwrap();
        // Shorter than the time that a server gives a hello to arrive.
        stream.set_read_timeout(Some(WAIT_TIMEOUT / 3)).unwrap();
        stream.write_all(greeting).unwrap();
        let ended = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
    }
    let meta = json!({"Meta": {"big": "x".repeat(300_000)}}).to_string();
    refused(&agent, "PUT", "/v1/client/metadata", &meta, 400, "at most 256 KiB");
    assert_eq!(agent.list("/v1/nodes")[0]["Status"], "ready");
}
