//! What survives the end of an agent: every acknowledged write, and every task.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::json;
use tarpan_testkit::{Signal, http, process, wait_until};

use crate::harness::{Agent, SLEEPER, shell_job};

fn tasks_keep_their_pids_after(signal: Signal) {
    let mut agent = Agent::start();
    let jobs = ["one", "two", "three"];
    let tasks = jobs.map(|job| {
        agent.run_job(&shell_job(job, "service", SLEEPER));
        let alloc = agent.wait_for_alloc(job, "running");
        (job, agent.task_pid(&alloc, "main"), alloc.id)
    });
    let node = agent.node_id().to_owned();

    let ended = agent.stop(signal);
    if signal != Signal::KILL {
        ended.success();
    }
    agent.restart();
    assert_eq!(agent.node_id(), node);
    // Once this has run, the node has had every chance to start the others anew.
    agent.run_job(&shell_job("later", "batch", "true"));
    agent.wait_for_alloc("later", "complete");

    for (job, pid, id) in tasks {
        let alloc = agent.wait_for_alloc(job, "running");
        assert_eq!((&alloc.id, agent.task_pid(&alloc, "main")), (&id, pid));
        assert!(process::is_alive(pid));
        agent.tarpan(&["job", "stop", "-detach", job]).success();
        agent.wait_for_alloc(job, "complete");
        assert!(!process::is_alive(pid), "the new agent cannot stop what the old one started");
    }
}

#[test]
fn tasks_outlive_kill_9() {
    tasks_keep_their_pids_after(Signal::KILL);
}

#[test]
fn tasks_outlive_sigterm() {
    tasks_keep_their_pids_after(Signal::TERM);
}

#[test]
fn tasks_outlive_sigint() {
    tasks_keep_their_pids_after(Signal::INT);
}

#[test]
fn acknowledged_writes_outlive_kill_9_in_the_middle_of_writing() {
    let mut agent = Agent::setup().server_only().start();
    let mut job = agent.put("/v1/jobs/parse", &json!({ "JobHCL": shell_job("job", "batch", "true") }));
    job["Name"].take();
    let acknowledged = Mutex::new(BTreeSet::new());
    for round in 1..=3 {
        let address = agent.address.clone();
        let write_until_killed = |writer: usize| {
            let mut job = job.clone();
            for id in (0..5_000).map(|serial| format!("job-{round}-{writer}-{serial}")) {
                job["ID"] = json!(id);
                let Ok(answer) = http::request("PUT", &address, "/v1/jobs", &json!({ "Job": job }).to_string()) else {
                    return;
                };
                assert_eq!(answer.status, 200, "{}", answer.body);
                acknowledged.lock().unwrap().insert(id);
            }
        };
        std::thread::scope(|scope| {
            for writer in 0..4 {
                scope.spawn(move || write_until_killed(writer));
            }
            wait_until("writes are flowing", || acknowledged.lock().unwrap().len() >= round * 50);
            agent.kill();
        });
        agent.restart();
        let stored = agent.list("/v1/jobs").iter().map(|job| job["ID"].as_str().unwrap().to_owned()).collect();
        let lost: Vec<String> = acknowledged.lock().unwrap().difference(&stored).cloned().collect();
        assert!(lost.is_empty(), "lost in round {round}: {lost:?}");
    }
}
