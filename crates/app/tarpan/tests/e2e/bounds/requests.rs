//! Requests that are slow to answer, and callers that hang up.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::slice::from_ref;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Etcd, WAIT_TIMEOUT, needs, wait_for, wait_until};
use tarpan_wire::snapshot::{Meta, pack};

use super::{assert_others_are_served, capped, cpu_time, falls_idle};
use crate::access::Guarded;
use crate::harness::{Agent, Cli};
use crate::reliability::on_etcd;

fn connect(agent: &Agent) -> TcpStream {
    let stream = TcpStream::connect(&agent.address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream
}

/// Sends some text, and reads nothing. One that is refused may be cut off while it writes.
fn send(agent: &Agent, text: &str) -> TcpStream {
    let mut stream = connect(agent);
    drop(stream.write_all(text.as_bytes()));
    stream
}

fn put(path: &str, body: &Value) -> String {
    let body = body.to_string();
    format!("PUT {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn status(stream: &mut TcpStream) -> u16 {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// It has been neither answered nor closed.
fn is_waiting(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let peeked = stream.peek(&mut [0]);
    stream.set_nonblocking(false).unwrap();
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn job(id: &str, namespace: &str) -> Value {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}});
    json!({"Job": {"ID": id, "Namespace": namespace, "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}})
}

/// A file that is evaluated until its time is up. It builds little, but each of its many searches is slow.
fn slow_parse(namespace: &str) -> String {
    let search = r#"regex_replace(indent(3000, "\n"), ".*[^ ]| ", "")"#;
    let text = format!("locals {{\nx = [for n in range(1000) : {search}]\n}}\njob \"a\" {{\n}}");
    put(&format!("/v1/jobs/parse?namespace={namespace}"), &json!({"JobHCL": text}))
}

fn wait_until_busy(agent: &mut Agent) {
    let before = cpu_time(agent);
    wait_until("the agent computes", || cpu_time(agent) > before + Duration::from_millis(300));
}

/// Hangs up, and checks that the work does not run to its own end.
#[track_caller]
fn hang_up(callers: Vec<TcpStream>, agent: &mut Agent) {
    assert!(callers.iter().all(is_waiting), "the work has ended by itself");
    let before = cpu_time(agent);
    drop(callers);
    falls_idle(agent);
    let spent = cpu_time(agent) - before;
    assert!(spent < Duration::from_secs(3), "it computed for {spent:?} more");
}

#[test]
fn slow_files_hold_up_no_other_environment_and_end_with_their_callers() {
    let mut agent = capped().start();
    agent.put("/v1/environment/other", &json!({}));
    let callers: Vec<_> = (0..12).map(|_| send(&agent, &slow_parse("default"))).collect();
    wait_until_busy(&mut agent);
    // Only the body names the environment.
    agent.put("/v1/job/a/plan", &job("a", "other"));
    agent.put("/v1/validate/job", &job("a", "other"));
    assert_others_are_served(&agent);
    hang_up(callers, &mut agent);
    agent.put("/v1/job/a/plan", &job("a", "default"));
}

#[test]
fn validations_whose_callers_have_hung_up_keep_no_plan_waiting() {
    let mut agent = capped().start();
    agent.put("/v1/environment/other", &json!({}));
    let mut slow = job("slow", "default");
    let constraint = |n| json!({"LTarget": "${node.class}", "Operand": "regexp", "RTarget": format!(r"\w{{20}}{n}")});
    slow["Job"]["Constraints"] = (0..1000).map(constraint).collect();
    let callers: Vec<_> = (0..8).map(|_| send(&agent, &put("/v1/validate/job", &slow))).collect();
    agent.put("/v1/job/a/plan", &job("a", "other"));
    drop(callers);
    agent.put("/v1/job/a/plan", &job("a", "default"));
    assert_others_are_served(&agent);
    falls_idle(&mut agent);
}

#[test]
fn a_hang_up_is_noticed_behind_bytes_that_nobody_has_read() {
    let mut agent = capped().server_only().start();
    let mut callers = vec![send(&agent, &(slow_parse("default") + "\r\n")), send(&agent, &slow_parse("default"))];
    wait_until_busy(&mut agent);
    callers[1].write_all(b"GET /v1/jobs HTTP/1.1\r\n\r\n").unwrap();
    hang_up(callers, &mut agent);
}

#[test]
fn a_hang_up_reaches_the_leader_through_a_follower_and_a_node() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let setup = on_etcd(from_ref(&etcd), "lease = \"30s\"").server_only().cap(Resource::Cpu, 60).cap(Resource::Core, 0);
    let (mut leader, follower) = (setup.clone().start(), setup.start());
    let node = Agent::setup().client_of(&follower).start();
    for (door, more) in [(&follower, ""), (&follower, "\r\n"), (&node, "")] {
        let caller = send(door, &(slow_parse("default") + more));
        wait_until_busy(&mut leader);
        hang_up(vec![caller], &mut leader);
    }
}

#[test]
fn an_environment_gains_no_turns_by_more_tokens_or_by_naming_others() {
    let guarded = Guarded::start(capped().server_only());
    let token = |name: &str, namespace: &str| {
        guarded.put(&format!("/v1/environment/{namespace}"), &json!({}));
        guarded.token(name, &format!("namespace \"{namespace}\" {{ policy = \"write\" }}"))
    };
    let signed = |token: &str, request: String| {
        send(&guarded.agent, &request.replacen("\r\n", &format!("\r\nX-Nomad-Token: {token}\r\n"), 1))
    };
    let (greedy, modest) = (["a", "b", "c", "d"].map(|name| token(name, "greedy")), token("e", "modest"));
    let callers: Vec<_> =
        greedy.iter().flat_map(|token| ["greedy", "*", ""].map(|named| signed(token, slow_parse(named)))).collect();
    for _ in 0..5 {
        assert_eq!(status(&mut signed(&modest, put("/v1/job/a/plan", &job("a", "modest")))), 200);
    }
    assert!(callers.iter().all(is_waiting));
}

#[test]
fn a_search_for_a_long_text_is_refused() {
    let mut agent = capped().start();
    let text = "a".repeat(4_000_000);
    for (path, body) in [("/v1/search/fuzzy", json!({"Text": text})), ("/v1/search", json!({"Prefix": text}))] {
        let answer = agent.request("PUT", path, &body.to_string());
        assert!(answer.status == 400 && answer.body.contains("at most 1024 bytes"), "{answer:?}");
    }
    agent.put("/v1/search/fuzzy", &json!({"Text": text[..1024]}));
    let answer = agent.request("GET", &format!("/v1/jobs?{}", "a&".repeat(1001)), "");
    assert!(answer.status == 400 && answer.body.contains("at most 1000 parameters"), "{answer:?}");
    assert_others_are_served(&agent);
    falls_idle(&mut agent);
}

#[test]
fn an_environment_that_fills_its_room_for_bodies_fails_alone() {
    let agent = capped().server_only().start();
    agent.put("/v1/environment/other", &json!({}));
    let unfinished = format!("PUT /v1/jobs HTTP/1.1\r\nContent-Length: 5000000\r\n\r\n{}", " ".repeat(4_900_000));
    let stalled: Vec<_> = (0..40).map(|_| send(&agent, &unfinished)).collect();
    let held = || stalled.iter().filter(|it| is_waiting(it)).count();
    wait_until("those beyond 64 MiB are turned away", || held() <= 14);
    let large = format!("{}{}", job("a", "other"), " ".repeat(5_000_000));
    assert_eq!(agent.request("PUT", "/v1/jobs?namespace=other", &large).status, 200);
    assert!(held() > 0, "they have only timed out");
}

/// Registers a job of about five megabytes.
fn register_large(agent: &Agent, namespace: &str, count: u32) {
    let mut large = job("large", namespace);
    let group = &mut large["Job"]["TaskGroups"][0];
    group["Count"] = count.into();
    group["EphemeralDisk"] = json!({"SizeMB": 10});
    group["Tasks"][0]["LogConfig"] = json!({"Disabled": true});
    group["Scaling"] = json!({"Max": count, "Policy": {"ballast": "x".repeat(5_200_000)}});
    agent.put("/v1/jobs", &large);
}

#[test]
fn a_list_that_repeats_a_large_job_is_never_held_whole() {
    let mut agent = capped().server_only().start();
    let address = format!("http://{}", agent.address);
    let args = ["simulate-nodes", "-address", &address, "-count", "1", "-cpu", "1000000", "-memory", "1000000"];
    let _fleet = ChildGuard::spawn(&mut agent.command(Cli::Tarpan, &args));
    let nodes = agent.wait_for_json("/v1/nodes", "the node has joined", |nodes| nodes[0]["Status"] == "ready");
    register_large(&agent, "default", 250);
    agent.wait_for_json("/v1/allocations", "all are placed", |allocs| allocs[249].is_object());
    let path = format!("/v1/node/{}/allocations", nodes[0]["ID"].as_str().unwrap());
    let mut readers = ["", "?pretty"].map(|query| send(&agent, &format!("GET {path}{query} HTTP/1.1\r\n\r\n")));
    assert_eq!(readers.each_mut().map(status), [200; 2]);
    falls_idle(&mut agent);
    agent.put("/v1/jobs", &job("a", "default"));
}

#[test]
fn an_environment_that_reads_no_answers_fails_alone() {
    let agent = capped().server_only().start();
    agent.put("/v1/environment/other", &json!({}));
    register_large(&agent, "default", 0);
    register_large(&agent, "other", 0);
    let mut unread = Vec::new();
    let ask = || send(&agent, "GET /v1/job/large HTTP/1.1\r\n\r\n");
    while let mut stream = ask()
        && status(&mut stream) == 200
    {
        unread.push(stream);
        assert!(unread.len() < 100, "nothing is refused");
    }
    assert!(agent.request("GET", "/v1/job/large", "").body.contains("256 MiB of unread answers for this environment"));
    agent.get("/v1/job/large?namespace=other");
    agent.get("/v1/jobs");
    drop(unread);
    agent.wait_for_json("/v1/job/large", "the room is given back", |_| true);
}

#[test]
fn subscribers_that_read_nothing_share_the_room_for_unread_answers() {
    let mut agent = capped().server_only().start();
    agent.put("/v1/environment/other", &json!({}));
    register_large(&agent, "other", 0);
    let subscribe = |_| send(&agent, "GET /v1/event/stream?topic=Job HTTP/1.0\r\n\r\n");
    let mut unread: Vec<_> = (0..56).map(subscribe).collect();
    assert!(unread.iter_mut().all(|stream| status(stream) == 200));
    register_large(&agent, "default", 0);
    falls_idle(&mut agent);
    let is_cut_off = |stream: &TcpStream| {
        let mut start = [0; 4096];
        let length = stream.peek(&mut start).unwrap();
        String::from_utf8_lossy(&start[..length]).contains(r#"{"Error":"this agent holds 256 MiB of unread answers"#)
    };
    assert!((1..=4).contains(&unread.iter().filter(|stream| is_cut_off(stream)).count()));
    agent.get("/v1/job/large?namespace=other");
}

#[test]
fn the_versions_of_a_large_job_are_never_held_whole() {
    let agent = capped().server_only().start();
    for count in 0..3 {
        register_large(&agent, "default", count);
    }
    let mut head = [0; 512];
    send(&agent, "GET /v1/job/large/versions HTTP/1.1\r\n\r\n").read_exact(&mut head).unwrap();
    assert!(String::from_utf8_lossy(&head).contains("Transfer-Encoding: chunked"));
    let all = agent.get("/v1/job/large/versions?diffs=true");
    let numbers: Vec<_> = all["Versions"].as_array().unwrap().iter().map(|it| it["Version"].clone()).collect();
    assert!(numbers == [2, 1, 0] && all["Diffs"].as_array().unwrap().len() == 2);
}

#[test]
fn an_environment_that_takes_all_connections_loses_its_own() {
    let mut agent = capped().start();
    agent.put("/v1/environment/other", &json!({}));
    let pid = Pid::from_raw(agent.process().pid() as i32);
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(400), maximum: Some(400) }).unwrap();
    // The answer to the first request shows that the agent knows whose the connection is.
    let watch = |namespace: &str| {
        let mut stream = send(&agent, &format!("GET /v1/jobs?namespace={namespace} HTTP/1.1\r\n\r\n"));
        assert_eq!(status(&mut stream), 200);
        let mut rest = Vec::new();
        while !rest.ends_with(b"[]") {
            let mut more = [0; 512];
            let length = stream.read(&mut more).unwrap();
            rest.extend(&more[..length]);
        }
        write!(stream, "GET /v1/jobs?namespace={namespace}&index=999999 HTTP/1.1\r\n\r\n").unwrap();
        stream
    };
    let modest: Vec<_> = (0..20).map(|_| watch("other")).collect();
    let greedy: Vec<_> = (0..400).map(|_| watch("default")).collect();
    assert_others_are_served(&agent);
    assert!(modest.iter().all(is_waiting) && !is_waiting(&greedy[0]));
}

#[test]
fn one_snapshot_is_restored_at_a_time() {
    let agent = capped().start();
    let head = "PUT /v1/operator/snapshot HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1000\r\n\r\n";
    let mut first = send(&agent, head);
    assert_eq!(status(&mut first), 100);
    let restore = || agent.request("PUT", "/v1/operator/snapshot", "no snapshot");
    let second = restore();
    assert!(second.status == 429 && second.body.contains("one at a time"), "{second:?}");
    assert_others_are_served(&agent);
    drop(first);
    assert_eq!(wait_for("the next has its turn", || Some(restore().status).filter(|status| *status != 429)), 400);
}

#[test]
fn two_snapshots_are_saved_at_a_time() {
    let mut agent = capped().server_only().start();
    // More than the sockets take in, even when it is packed.
    for number in 0..3 {
        let mut large = job(&format!("job-{number}"), "default");
        let ballast: String = std::iter::repeat_with(fastrand::alphanumeric).take(3_000_000).collect();
        large["Job"]["TaskGroups"][0]["Scaling"] = json!({"Max": 1, "Policy": {"ballast": ballast}});
        agent.put("/v1/jobs", &large);
    }
    let save = |agent: &Agent| send(agent, "GET /v1/operator/snapshot HTTP/1.1\r\n\r\n");
    let mut unread = [save(&agent), save(&agent)];
    assert_eq!(unread.each_mut().map(status), [200; 2]);
    let mut third = save(&agent);
    falls_idle(&mut agent);
    assert!(is_waiting(&third));
    drop(unread);
    assert_eq!(status(&mut third), 200);
}

#[test]
fn a_snapshot_is_unpacked_only_as_far_as_it_makes_sense() {
    let mut agent = capped().server_only().start();
    let peak_mib = |agent: &mut Agent| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", agent.process().pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    };
    let file = pack(&Meta { tarpan_format: 1, ..Meta::default() }, &vec![0; 32 << 20]).unwrap();
    let before = peak_mib(&mut agent);
    let head = format!("PUT /v1/operator/snapshot HTTP/1.1\r\nContent-Length: {}\r\n\r\n", file.len());
    let mut stream = send(&agent, &head);
    stream.write_all(&file).unwrap();
    assert_eq!(status(&mut stream), 400);
    assert!(peak_mib(&mut agent) < before + 16, "from {before} to {} MiB", peak_mib(&mut agent));
}

#[test]
fn diffs_that_repeat_a_large_version_are_refused() {
    let agent = capped().server_only().start();
    register_large(&agent, "default", 0);
    for version in 0..13 {
        agent.put(&format!("/v1/job/large/versions/v{version}/tag"), &json!({"Version": version}));
        let mut small = job("large", "default");
        small["Job"]["Meta"] = json!({"after": version.to_string()});
        agent.put("/v1/jobs", &small);
    }
    let answer = agent.request("GET", "/v1/job/large/versions?diffs=true&diff_version=0", "");
    assert!(answer.status == 400 && answer.body.contains("larger than 64 MiB"), "{}", answer.status);
}
