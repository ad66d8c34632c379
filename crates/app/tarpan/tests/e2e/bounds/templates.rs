//! Templates that are slow to render, or look up too much; and the checks and calls that a node serves.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use tarpan_testkit::{process, wait_for, wait_until};

use super::{assert_others_are_served, capped, falls_idle};
use crate::harness::{Agent, Alloc, SLEEPER};

/// Submits a job of `count` allocations that sleep, and are not tried again. `more` is merged into its task.
pub(super) fn submit(agent: &Agent, name: &str, count: usize, more: Value) {
    let mut task = json!({
        "Name": "main",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", SLEEPER]},
        "Resources": {"CPU": 10, "MemoryMB": 32},
    });
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let group = json!({
        "Name": "main",
        "Count": count,
        "Tasks": [task],
        "EphemeralDisk": {"SizeMB": 110},
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
    });
    agent.put("/v1/jobs", &json!({"Job": {"ID": name, "TaskGroups": [group]}}));
}

fn templates(texts: &[&str], is_env: bool) -> Value {
    let template =
        |(number, text)| json!({"DestPath": format!("local/{number}"), "EmbeddedTmpl": text, "Envvars": is_env});
    json!({"Templates": Vec::from_iter(texts.iter().enumerate().map(template))})
}

fn events(agent: &Agent, alloc: &Alloc) -> String {
    agent.get(&format!("/v1/allocation/{}", alloc.id))["TaskStates"]["main"]["Events"].to_string()
}

#[track_caller]
fn all_fail(agent: &Agent, job: &str, count: usize, reason: &str) {
    for alloc in agent.wait_for_allocs(job, "failed", count) {
        let events = events(agent, &alloc);
        assert!(events.contains(reason), "{events}");
    }
}

fn lookups(count: usize) -> String {
    format!("{{{{ range {count} }}}}{{{{ nomadVarExists (print `v` .) }}}}{{{{ end }}}}")
}

#[test]
fn a_large_pattern_on_a_long_text_holds_up_nobody() {
    let mut agent = capped().start();
    let text = "{{ regexMatch `[a-z]{3000}[^a-z]` (sprig_repeat 3000000 `a`) }}";
    submit(&agent, "slow", 4, templates(&[text], false));
    wait_until("it is placed", || agent.allocs("slow").len() == 4);
    assert_others_are_served(&agent);
    agent.delete("/v1/job/slow?purge=true");
    falls_idle(&mut agent);

    let text = "{{ regexMatch `[a-z]{5500}[^a-z]` (sprig_repeat 3000000 `a`) }}";
    submit(&agent, "slower", 1, templates(&[text], false));
    all_fail(&agent, "slower", 1, "regexMatch: it does too much work; the limit is");
}

#[test]
fn slow_renders_delay_no_quick_one_and_end_with_their_job() {
    let mut agent = capped().start();
    submit(&agent, "slow", 12, templates(&["{{ range 60 }}{{ sprig_bcrypt `a` }}{{ end }}"; 10], false));
    wait_until("it is placed", || agent.allocs("slow").len() == 12);
    assert_others_are_served(&agent);
    submit(&agent, "neighbour", 1, templates(&[&lookups(3)], false));
    agent.wait_for_alloc("neighbour", "running");
    assert!(agent.allocs("slow").iter().all(|alloc| alloc.stub["ClientStatus"] == "pending"));
    agent.delete("/v1/job/slow?purge=true");
    falls_idle(&mut agent);
}

#[test]
fn allocations_that_look_up_too_much_fail_alone() {
    let agent = capped().start();
    submit(&agent, "greedy", 20, templates(&[&lookups(5000)], false));
    wait_until("it is placed", || agent.allocs("greedy").len() == 20);
    assert_others_are_served(&agent);
    all_fail(&agent, "greedy", 20, "the allocation would have more than 4096 template lookups");
    assert_others_are_served(&agent);
}

#[test]
fn many_lookups_are_answered_and_followed() {
    let agent = capped().start();
    let mut task = templates(&[&lookups(600)], false);
    task["Templates"][0]["ChangeMode"] = "noop".into();
    submit(&agent, "many", 1, task);
    let file = agent.alloc_dir(&agent.wait_for_alloc("many", "running")).join("main/local/0");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "false".repeat(600));
    agent.put("/v1/var/v599", &json!({"Items": {"a": "b"}}));
    wait_until("the last lookup has changed", || std::fs::read_to_string(&file).unwrap().ends_with("falsetrue"));
}

#[test]
fn the_templates_of_an_allocation_count_together() {
    let agent = capped().start();
    submit(&agent, "lookups", 1, templates(&[&*lookups(1500); 3], false));
    submit(&agent, "files", 1, templates(&["{{ sprig_repeat 15000000 `a` }}"; 5], false));
    submit(&agent, "variables", 1, templates(&["#{{ sprig_repeat 1500000 `a` }}"; 3], true));
    all_fail(&agent, "lookups", 1, "more than 4096 template lookups");
    all_fail(&agent, "files", 1, "more than 64 MiB of rendered files");
    all_fail(&agent, "variables", 1, "with env = true may hold 4 MiB");
}

#[test]
fn a_task_that_is_found_running_past_a_limit_runs_on() {
    let mut agent = capped().start();
    let text = "{{ range (parseInt (file `local/0`)) }}{{ nomadVarExists (print `v` .) }}{{ end }}";
    submit(&agent, "old", 1, templates(&["1", text], false));
    let alloc = agent.wait_for_alloc("old", "running");
    let pid = agent.task_pid(&alloc, "main");
    agent.kill();
    let local = agent.alloc_dir(&alloc).join("main/local");
    std::fs::write(local.join("0"), "5000").unwrap();
    agent.restart();
    wait_until("the task is told", || events(&agent, &alloc).contains("keeps its text and is not rendered again"));
    assert_others_are_served(&agent);
    assert!(process::is_alive(pid) && std::fs::read_to_string(local.join("1")).unwrap() == "false");
}

#[test]
fn checks_that_hang_hold_a_bounded_number_of_sockets() {
    let (agent, listener) = (capped().start(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let hour = 3_600_000_000_000_u64;
    let check = |n| json!({"Name": format!("c{n}"), "Type": "http", "Path": "/", "Interval": hour, "Timeout": hour});
    let service = json!({
        "Name": "web",
        "Address": "127.0.0.1",
        "PortLabel": listener.local_addr().unwrap().port().to_string(),
        "Checks": Vec::from_iter((0..100).map(check)),
    });
    submit(&agent, "checked", 1, json!({"Services": [service]}));
    let mut open = Vec::new();
    let mut accept = || {
        open.extend(listener.incoming().map_while(Result::ok));
        open.len()
    };
    wait_until("checks hang", || accept() >= 64);
    assert_others_are_served(&agent);
    assert_eq!(accept(), 64);

    // The others run once these are answered.
    wait_until("all checks pass", || {
        open.extend(listener.incoming().map_while(Result::ok));
        for mut socket in open.drain(..) {
            assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
            socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
        !agent.list("/v1/service/web").is_empty()
            && agent
                .get(&format!("/v1/allocation/{}/checks", agent.allocs("checked")[0].id))
                .to_string()
                .matches("200 OK")
                .count()
                == 100
    });
}

#[test]
fn an_allocation_can_have_only_so_many_logs_open() {
    let agent = capped().start();
    submit(&agent, "busy", 1, json!({}));
    let alloc = agent.wait_for_alloc("busy", "running");

    let path = format!("/v1/client/fs/logs/{}?task=main&type=stdout&follow=true", alloc.id);
    let follow = || {
        let (mut socket, mut status) = (TcpStream::connect(&agent.address).unwrap(), [0; 12]);
        write!(socket, "GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
        socket.read_exact(&mut status).unwrap();
        (&status == b"HTTP/1.1 200").then_some(socket)
    };
    let open: Vec<_> = (0..256).map(|_| follow().unwrap()).collect();
    let stat = agent.request("GET", &format!("/v1/client/fs/stat/{}?path=main", alloc.id), "");
    assert!(stat.status == 429 && stat.body.contains("more than 256 open logs"), "{}", stat.body);
    assert_others_are_served(&agent);
    drop(open);
    wait_for("a log can be followed again", follow);
}
