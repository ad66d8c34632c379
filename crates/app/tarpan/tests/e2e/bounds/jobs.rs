//! Small jobs that would grow, through every door by which a job enters.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tarpan_model::job::Job;
use tarpan_state::command::RegisterJob;
use tarpan_store::Store;
use tokio_util::sync::CancellationToken;

use super::{assert_others_are_served, capped, cpu_time, falls_idle};
use crate::harness::Agent;

/// With one group `g` and one task `t`.
fn job(id: &str, kind: &str) -> Value {
    let resources = json!({"CPU": 10, "MemoryMB": 128});
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}, "Resources": resources});
    json!({"ID": id, "Type": kind, "TaskGroups": [{"Name": "g", "Tasks": [task]}]})
}

fn doubling_meta() -> Value {
    let link = |n: u32| (format!("k{n:02}"), format!("${{NOMAD_META_k{:02}}}", n - 1).repeat(2));
    (1..40).map(link).chain([("k00".into(), "x".into())]).collect()
}

#[track_caller]
fn refused(agent: &Agent, path: &str, body: Value, words: &str) {
    let answer = agent.request("PUT", path, &body.to_string());
    assert!(answer.status == 400 && answer.body.contains(words), "{} {:.500}", answer.status, answer.body);
}

#[track_caller]
fn fails_with(agent: &Agent, job: &str, words: &str) {
    let events = agent.wait_for_alloc(job, "failed").stub["TaskStates"]["t"]["Events"].to_string();
    assert!(events.contains(words), "{events}");
}

/// Changes the agent's stored jobs behind admission's back, into what the last release accepted.
fn store_with(agent: &mut Agent, ids: &[&str], change: impl Fn(&mut Job)) {
    agent.stop(Signal::TERM).success();
    let (store, writer) = Store::open(&agent.data_dir().join("server")).unwrap();
    let cancel = CancellationToken::new();
    let register = async {
        for id in ids {
            let mut job = Job::clone(store.snapshot().job(&tarpan_model::id::JobKey::new("default", *id)).unwrap());
            change(&mut job);
            store.submit(RegisterJob::new(job)).await.unwrap();
        }
        cancel.cancel();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::join!(writer.run(cancel.clone()), register) }).0.unwrap();
    drop((store, runtime));
    agent.restart();
}

#[test]
fn two_billion_canaries_are_refused() {
    let agent = capped().start();
    let mut web = job("web", "service");
    web["Update"] = json!({"Canary": 2_000_000_000});
    for path in ["/v1/jobs", "/v1/job/web/plan"] {
        refused(&agent, path, json!({"Job": web}), "may pass the sum of the counts (1) by at most 1000");
    }
    assert_others_are_served(&agent);
}

#[test]
fn meta_that_doubles_is_refused() {
    let agent = capped().start();
    let mut everywhere = job("everywhere", "system");
    everywhere["Meta"] = doubling_meta();
    refused(&agent, "/v1/jobs", json!({"Job": everywhere}), "expand to more than 4096 KiB");
    assert_others_are_served(&agent);
}

#[test]
fn a_dispatch_whose_meta_multiplies_is_refused() {
    let agent = capped().start();
    let mut parent = job("parent", "batch");
    parent["ParameterizedJob"] = json!({"MetaOptional": ["a", "b"]});
    agent.put("/v1/jobs", &json!({"Job": parent}));
    let with = |bytes, times| json!({"Meta": {"a": "x".repeat(bytes), "b": "${NOMAD_META_a}".repeat(times)}});
    refused(&agent, "/v1/job/parent/dispatch", with(1_000_000, 100_000), "over 128 KiB");
    refused(&agent, "/v1/job/parent/dispatch", with(100_000, 8000), "more than 1 MiB");
    agent.put("/v1/job/parent/dispatch", &with(100, 100));
    assert_others_are_served(&agent);
}

#[test]
fn a_task_fails_alone_when_its_templates_value_multiplies() {
    let agent = capped().start();
    let mut grows = job("grows", "sysbatch");
    let task = &mut grows["TaskGroups"][0]["Tasks"][0];
    let data = format!("BIG={}", "x".repeat(100_000));
    task["Templates"] = json!([{"DestPath": "local/env", "Envvars": true, "EmbeddedTmpl": data}]);
    task["Services"] = json!([{"Name": "grows", "Tags": vec!["${BIG}"; 30]}]);
    agent.put("/v1/jobs", &json!({"Job": grows}));
    fails_with(&agent, "grows", "256 KiB, the limit for services");
    assert_others_are_served(&agent);
}

#[test]
fn a_stored_job_past_a_limit_fails_alone_and_a_stored_schedule_says_why_it_has_stopped() {
    let mut agent = capped().start();
    let (mut once, mut tick) = (job("once", "sysbatch"), job("tick", "batch"));
    tick["Periodic"] = json!({"Spec": "* * * * * * *"});
    for job in [&mut once, &mut tick] {
        job["Stop"] = true.into();
        agent.put("/v1/jobs", &json!({"Job": job}));
    }
    store_with(&mut agent, &["once", "tick"], |job| {
        (job.stop, job.meta) = (false, serde_json::from_value(doubling_meta()).unwrap());
    });

    fails_with(&agent, "once", "expand to more than 4096 KiB");
    let why = agent.wait_for_json("/v1/job/tick/why", "its launch is refused", |why| why["Settled"] == false);
    assert!(why["Findings"][0]["Message"].as_str().unwrap().contains("4096 KiB"), "{why}");
    refused(&agent, "/v1/job/tick/periodic/force", json!({}), "4096 KiB");
    falls_idle(&mut agent);
    assert_others_are_served(&agent);
    for id in ["once", "tick"] {
        agent.delete(&format!("/v1/job/{id}"));
        agent.delete(&format!("/v1/job/{id}?purge=true"));
    }
    assert_eq!(agent.list("/v1/jobs"), [] as [Value; 0]);
}

#[test]
fn schedules_that_never_come_cost_little() {
    let mut agent = capped().start();
    for n in 0..8 {
        // The second kind names only the hour that is skipped each spring.
        let spec = ["0 0 30 2 *", "* * 2 * 3 0#2 *"][n % 2];
        let mut never = job(&format!("never-{n}"), "batch");
        never["Periodic"] = json!({"Specs": vec![spec; 100], "TimeZone": "America/New_York"});
        agent.put("/v1/jobs", &json!({"Job": never}));
        let summary = agent.get(&format!("/v1/job/never-{n}/why"))["Summary"].to_string();
        assert!(summary.contains("has no time left"), "{summary}");
    }
    assert_others_are_served(&agent);
    falls_idle(&mut agent);
    assert!(cpu_time(&mut agent) < Duration::from_secs(10), "{:?}", cpu_time(&mut agent));
}
