//! The agent's log, and the signals that a service manager sends.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use tarpan_testkit::{Signal, WAIT_TIMEOUT, process};

use crate::harness::{Agent, SLEEPER, shell_job};

/// Has the agent log one line at the level `debug`, and returns once it has hung up.
fn send_nonsense(agent: &Agent) {
    let mut stream = TcpStream::connect(&agent.address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(b"\x01nonsense\r\n\r\n").unwrap();
    let _ = stream.read_to_end(&mut Vec::new());
}

#[test]
fn a_reload_changes_the_level_of_a_json_log() {
    let mut agent = Agent::setup().server_only().args(&["-log-json"]).start();
    send_nonsense(&agent);
    let mut reload_with = |config: &str, text: &str| {
        agent.scratch.write("config/2-test.hcl", config);
        agent.process().signal(Signal::HUP);
        agent.process().wait_for_output(text);
    };
    reload_with("log_level = \"loud\"", "the log level stays");
    reload_with("log_level = \"debug\"", "the log level is debug");
    send_nonsense(&agent);
    agent.process().wait_for_output("an HTTP connection ended");

    let ended = agent.stop(Signal::TERM);
    let lines: Vec<Value> = ended.stderr.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let at = |text: &str| lines.iter().position(|line| line["message"].as_str().unwrap().contains(text)).expect(text);
    assert_eq!(lines[at("is serving")]["name"], *agent.name);
    assert_eq!(lines[at("2-test.hcl:1")]["level"], "WARN");
    assert!(lines[..at("the log level stays")].iter().all(|line| line["level"] != "DEBUG"));
    assert_eq!(lines[at("an HTTP connection ended")]["level"], "DEBUG");
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["target"].is_string()));
    ended.success();
}

#[test]
fn a_stop_ends_open_streams_and_spares_the_tasks() {
    let mut agent = Agent::start();
    agent.run_job(&shell_job("kept", "service", SLEEPER));
    let pid = agent.task_pid(&agent.wait_for_alloc("kept", "running"), "main");
    let mut stream = TcpStream::connect(&agent.address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    write!(stream, "GET /v1/event/stream HTTP/1.1\r\nHost: {}\r\n\r\n", agent.address).unwrap();
    let (mut events, mut text) = (BufReader::new(stream), String::new());
    events.read_line(&mut text).unwrap();
    assert!(text.contains("200"), "{text}");

    agent.stop(Signal::TERM).success();
    events.read_to_string(&mut text).unwrap();
    assert!(text.ends_with("0\r\n\r\n"), "the stream was cut, not ended: {text:?}");
    assert!(process::is_alive(pid));
    agent.restart();
    assert_eq!(agent.task_pid(&agent.wait_for_alloc("kept", "running"), "main"), pid);
}
