//! What the scheduler promises about launches, nodes that return, and priorities.

use serde_json::{Value, json};
use tarpan_testkit::{Signal, process, wait_for, wait_until};

use crate::harness::{Agent, SLEEPER, shell_job};

fn with(job: String, in_job: &str, in_group: &str) -> String {
    job.replace("group \"main\" {", &format!("{in_job}\ngroup \"main\" {{\n{in_group}"))
}

#[test]
fn a_new_node_gets_only_the_later_launches_of_a_sysbatch_job() {
    let server = Agent::start();
    let schedule = "periodic {\ncrons = [\"* * * * * * *\"]\nprohibit_overlap = true\n}";
    server.run_job(&with(shell_job("patch", "sysbatch", "true"), schedule, ""));
    let finished = wait_for("two launches have finished", || {
        let mut launches = server.list("/v1/jobs?prefix=patch/");
        launches.retain(|job| job["Status"] == "dead");
        (launches.len() >= 2).then_some(launches)
    });
    let node = Agent::setup().client_of(&server).start();
    let on_node = wait_for("the new node has run a launch", || {
        let allocs = server.list(&format!("/v1/node/{}/allocations", node.node_id()));
        allocs.iter().any(|alloc| alloc["ClientStatus"] == "complete").then_some(allocs)
    });
    for alloc in on_node {
        assert!(finished.iter().all(|job| job["ID"] != alloc["JobID"]), "{} runs again", alloc["JobID"]);
    }
}

#[test]
fn a_node_that_returns_keeps_its_task_and_gets_no_replacement_for_it() {
    let quick = "server {\nmin_heartbeat_ttl = \"1s\"\nheartbeat_grace = \"3s\"\n}";
    let server = Agent::setup().server_only().config(quick).start();
    let mut node = Agent::setup().client_of(&server).start();
    let disconnect = "disconnect {\nlost_after = \"1h\"\nreconcile = \"keep_replacement\"\n}";
    server.run_job(&with(shell_job("web", "service", SLEEPER), "", disconnect));
    let alloc = server.wait_for_alloc("web", "running");
    let pid = node.task_pid(&alloc, "main");

    node.process().signal(Signal::STOP);
    server.wait_for_alloc("web", "unknown");
    node.process().signal(Signal::CONT);
    server.wait_for_json("/v1/job/web/evaluations", "the return has been dealt with", |evals| {
        let evals = evals.as_array().unwrap();
        server.allocs("web").iter().all(|alloc| alloc.stub["ClientStatus"] != "unknown")
            && evals.iter().all(|eval| eval["Status"] == "complete" || eval["Status"] == "canceled")
    });
    assert_eq!(server.allocs("web").len(), 1);
    assert_eq!(server.wait_for_alloc("web", "running").id, alloc.id);
    assert!(process::is_alive(pid));
}

#[test]
fn urgent_dispatches_go_ahead_of_a_backlog() {
    let agent = Agent::setup().config("client { memory_total_mb = 128 }").start();
    let script = format!("until [ -e {} ]; do sleep 0.1; done", agent.scratch.join("gate").display());
    agent.run_job(&with(shell_job("work", "batch", &script), "parameterized {}", ""));
    for (count, priority, name) in [(1000, 10, "idle"), (60, 90, "urgent")] {
        let order = json!({"Priority": priority, "IdPrefixTemplate": name});
        std::thread::scope(|scope| {
            for _ in 0..10 {
                scope.spawn(|| (0..count / 10).for_each(|_| drop(agent.put("/v1/job/work/dispatch", &order))));
            }
        });
    }
    wait_until("all wait for room", || agent.list("/v1/evaluations?status=pending").is_empty());
    assert_eq!(agent.list("/v1/allocations").len(), 4);

    agent.scratch.write("gate", "");
    let is_urgent = |alloc: &Value| alloc["JobID"].as_str().unwrap().contains("urgent");
    let mut allocs = wait_for("64 are placed", || Some(agent.list("/v1/allocations")).filter(|all| all.len() >= 64));
    allocs.sort_by_key(|alloc| alloc["CreateIndex"].as_u64());
    assert_eq!(allocs[4..64].iter().filter(|alloc| is_urgent(alloc)).count(), 60);
}
