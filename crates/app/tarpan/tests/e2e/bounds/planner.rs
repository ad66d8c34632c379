//! Jobs that are slow to plan.

use std::time::Duration;

use serde_json::{Value, json};
use tarpan_kit::CancellationToken;
use tarpan_model::job::Job;
use tarpan_state::command::RegisterJob;
use tarpan_store::Store;
use tarpan_testkit::{Signal, wait_until};

use super::{assert_others_are_served, capped, cpu_time, falls_idle};
use crate::harness::{Agent, Cli};

/// CPU time, and a small part of what the pass of [`keep_busy`] takes in a debug build.
const WINDING_DOWN: Duration = Duration::from_secs(1);

fn job(id: &str, constraints: Vec<Value>) -> Value {
    let config = json!({"command": "/bin/sleep", "args": ["600"]});
    let task =
        json!({"Name": "main", "Driver": "raw_exec", "Config": config, "Resources": {"CPU": 10, "MemoryMB": 32}});
    json!({"Job": {"ID": id, "Constraints": constraints, "TaskGroups": [{"Name": "main", "Tasks": [task]}]}})
}

fn long_lists() -> Vec<Value> {
    let list = |letter| (0..200_000).map(|number| format!("{letter}{number}")).collect::<Vec<_>>().join(",");
    vec![json!({"LTarget": list('a'), "Operand": "set_contains_any", "RTarget": list('b')})]
}

fn many_patterns() -> Vec<Value> {
    let pattern = |number| format!(r"\w{{20}}{number}");
    (0..1000).map(|n| json!({"LTarget": "${node.unique.name}", "Operand": "regexp", "RTarget": pattern(n)})).collect()
}

/// Restarts the agent with one more version of a job in its state, which admission has not seen.
fn store_version(agent: &mut Agent, id: &str, change: impl FnOnce(&mut Value)) {
    let mut job = agent.get(&format!("/v1/job/{id}"));
    change(&mut job);
    let job: Job = serde_json::from_value(job).unwrap();
    agent.stop(Signal::TERM).success();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let ((store, writer), cancel) =
            (Store::open(&agent.data_dir().join("server")).unwrap(), CancellationToken::new());
        let writing = tokio::spawn(writer.run(cancel.clone()));
        store.submit(RegisterJob::new(job)).await.unwrap();
        cancel.cancel();
        writing.await.unwrap().unwrap();
    });
    agent.restart();
}

#[track_caller]
fn wait_for_why(agent: &Agent, id: &str, reason: &str) {
    wait_until(reason, || agent.cli(Cli::Tarpan, &["job", "why", id]).stdout.contains(reason));
}

#[track_caller]
fn is_refused(constraints: Vec<Value>, limit: &str) {
    let agent = capped().start();
    let answer = agent.request("PUT", "/v1/jobs", &job("slow", constraints).to_string());
    assert!(answer.status == 400 && answer.body.contains(limit), "{}: {:.300}", answer.status, answer.body);
    assert_others_are_served(&agent);
}

#[test]
fn two_long_lists_are_refused() {
    is_refused(long_lists(), "longer than 256 KiB");
}

#[test]
fn a_thousand_patterns_are_refused() {
    is_refused(many_patterns(), "regular expressions are larger than 2 MiB");
}

#[test]
fn a_stored_canary_of_two_billion_fails_alone() {
    let mut agent = capped().start();
    agent.put("/v1/jobs", &job("web", Vec::new()));
    let running = agent.wait_for_alloc("web", "running");
    store_version(&mut agent, "web", |job| {
        job["Meta"] = json!({"version": "2"});
        job["TaskGroups"][0]["Update"]["Canary"] = 2_000_000_000.into();
    });
    wait_for_why(&agent, "web", "2000000000 canaries, and the limit is 1000 more");
    assert_others_are_served(&agent);
    let allocs = agent.allocs("web");
    assert_eq!((allocs.len(), &allocs[0].id, &allocs[0].stub["DesiredStatus"]), (1, &running.id, &json!("run")));

    agent.delete("/v1/job/web");
    agent.wait_for_alloc("web", "complete");
}

#[test]
fn stored_lists_and_patterns_fail_alone() {
    let mut agent = capped().start();
    for (id, constraints, reason) in [
        ("lists", long_lists(), "excludes 1 of 1 node"),
        ("patterns", many_patterns(), "regular expressions are larger than 2 MiB"),
    ] {
        agent.put("/v1/jobs", &job(id, vec![json!({"LTarget": "${meta.absent}", "Operand": "is_set"})]));
        wait_for_why(&agent, id, "meta.absent");
        store_version(&mut agent, id, |job| job["Constraints"] = constraints.into());
        assert_others_are_served(&agent);
        wait_for_why(&agent, id, reason);
        agent.delete(&format!("/v1/job/{id}?purge=true"));
    }
    falls_idle(&mut agent);
}

/// Stores a job that fits nowhere, and whose indexes must be tried one by one. Waits until the agent is busy with it.
fn keep_busy(agent: &mut Agent) {
    let mut job = job("slow", Vec::new());
    job["Job"]["TaskGroups"][0]["Volumes"] = json!({"data": {"Type": "host", "Source": "data", "PerAlloc": true}});
    agent.put("/v1/jobs", &job);
    store_version(agent, "slow", |job| job["TaskGroups"][0]["Count"] = 2_000_000_000.into());
    let before = cpu_time(agent);
    wait_until("the agent plans", || cpu_time(agent) > before + Duration::from_millis(500));
}

#[test]
fn a_long_pass_holds_nobody_up_and_ends_with_its_job() {
    let mut agent = capped().start();
    keep_busy(&mut agent);
    assert_others_are_served(&agent);
    agent.delete("/v1/job/slow?purge=true");
    let before = cpu_time(&mut agent);
    falls_idle(&mut agent);
    assert!(cpu_time(&mut agent) < before + WINDING_DOWN);
}

#[test]
fn a_long_pass_does_not_hold_up_the_agents_end() {
    let mut agent = capped().start();
    keep_busy(&mut agent);
    agent.process().signal(Signal::TERM);
    let most = cpu_time(&mut agent) + WINDING_DOWN;
    wait_until("the agent ends", || {
        assert!(cpu_time(&mut agent) < most);
        agent.process().exited().is_some()
    });
}
