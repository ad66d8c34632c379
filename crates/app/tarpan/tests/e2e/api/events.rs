//! The event stream.

use serde_json::{Value, json};
use tarpan_testkit::{Etcd, Signal, needs, wait_until};

use super::{OpenRequest, job, server};
use crate::harness::{Agent, SLEEPER, shell_task};
use crate::reliability::{leader_of, node_of, on_etcd};

fn subscribe(agent: &Agent, query: &str) -> OpenRequest {
    let mut stream = OpenRequest::get(agent, &format!("/v1/event/stream?{query}"));
    assert_eq!(stream.status(), 200);
    assert_eq!(stream.json(), json!({}));
    stream
}

/// Skips events until one is wanted.
fn next(stream: &mut OpenRequest, wanted: impl Fn(&Value) -> bool) -> Value {
    let lines = std::iter::repeat_with(|| stream.json()).take(20);
    lines.flat_map(|line| line["Events"].as_array().cloned().unwrap_or_default()).find(wanted).expect("the event")
}

#[test]
fn a_subscriber_gets_its_own_topic_key_and_namespace_from_any_index() {
    let mut agent = server();
    agent.put("/v1/namespace/team", &json!({}));
    let mut stream = subscribe(&agent, "topic=Job:a");
    agent.put("/v1/jobs", &job("b"));
    agent.put("/v1/jobs?namespace=team", &job("a"));
    let index = agent.put("/v1/jobs", &job("a"))["Index"].clone();
    let first = next(&mut stream, |_| true);
    assert_eq!((&first["Topic"], &first["Type"], &first["Index"]), (&json!("Job"), &json!("JobRegistered"), &index));
    assert_eq!(first["Payload"]["Job"]["TaskGroups"][0]["Name"], "g");

    agent.delete("/v1/job/a?purge=true");
    assert_eq!(next(&mut stream, |event| event["Type"] == "JobDeregistered")["Payload"]["Deleted"], true);
    let replayed = next(&mut subscribe(&agent, &format!("topic=Evaluation:a&index={index}")), |_| true);
    assert_eq!((&replayed["Index"], &replayed["Payload"]["Evaluation"]["Status"]), (&index, &json!("pending")));

    agent.stop(Signal::TERM).success();
    assert!(std::iter::from_fn(|| stream.line()).all(|line| !line.contains("team")));
}

#[test]
fn a_subscriber_that_stops_reading_is_told_of_the_gap_and_cut_off() {
    let agent = Agent::start();
    agent.put("/v1/operator/scheduler/configuration", &json!({"PauseEvalBroker": true}));
    let mut stream = subscribe(&agent, "topic=Job");
    // Enough to fill the socket's buffers, and then more changes than the backlog keeps.
    for number in 0..24 {
        let mut large = job(&format!("large-{number}"));
        large["Job"]["Meta"] = (0..10).map(|key| (key.to_string(), "x".repeat(100_000))).collect();
        agent.put("/v1/jobs", &large);
    }
    for number in 0..90 {
        let mut system = job(&format!("system-{number}"));
        system["Job"]["Type"] = "system".into();
        agent.put("/v1/jobs", &system);
    }
    // Each of these writes an evaluation for every system job.
    for _ in 0..100 {
        agent.put(&format!("/v1/node/{}/evaluate", agent.node_id()), &json!({}));
    }
    let last = std::iter::from_fn(|| stream.line()).take(200).last().unwrap();
    assert!(last.starts_with(r#"{"Error":"this stream fell behind"#), "{last:.200}");
}

#[test]
fn the_events_of_a_very_large_entry_come_in_several_lines() {
    let agent = server();
    for number in 0..7 {
        let mut large = job(&number.to_string());
        large["Job"]["Type"] = "batch".into();
        large["Job"]["Periodic"] = json!({"Enabled": true, "Spec": "@yearly"});
        large["Job"]["TaskGroups"][0]["Scaling"] = json!({"Max": 9, "Policy": {"a": "x".repeat(1 << 20)}});
        agent.put("/v1/jobs", &large);
    }
    let mut stream = subscribe(&agent, "topic=Job");
    // It writes each periodic job's record.
    agent.put("/v1/environment/default", &json!({"Suspended": true}));
    let lines = [stream.json(), stream.json()];
    let keys =
        |line: &Value| line["Events"].as_array().unwrap().iter().map(|it| it["Key"].to_string()).collect::<String>();
    assert_eq!(lines.each_ref().map(keys), [r#""0""1""2""3""#, r#""4""5""6""#]);
    assert_eq!(lines[0]["Index"], lines[1]["Index"]);
}

#[test]
fn a_rollout_shows_in_allocation_deployment_and_service_events() {
    let agent = Agent::start();
    let [mut allocs, mut deployments, mut services] =
        ["topic=Allocation:web", "topic=Deployment", "topic=Service:front"].map(|query| subscribe(&agent, query));
    agent.run_job(&format!(
        "job \"web\" {{\nupdate {{\nmin_healthy_time = \"10ms\"\n}}\ngroup \"main\" {{\nservice {{\nname = \"front\"\n}}\n{}\n}}\n}}",
        shell_task("main", SLEEPER, "")
    ));
    let running = next(&mut allocs, |event| event["Payload"]["Allocation"]["ClientStatus"] == "running");
    next(&mut deployments, |event| event["Payload"]["Deployment"]["Status"] == "successful");
    agent.delete("/v1/job/web");
    for kind in ["ServiceRegistration", "ServiceDeregistration"] {
        let event = next(&mut services, |_| true);
        assert_eq!((&event["Type"], &event["Payload"]["Service"]["AllocID"]), (&json!(kind), &running["Key"]));
    }
}

#[test]
fn a_replay_shows_a_job_and_its_service_as_they_were_at_each_index() {
    let agent = Agent::start();
    let group = format!("service {{\nname = \"front\"\n}}\n{}", shell_task("main", SLEEPER, ""));
    agent.run_job(&format!("job \"web\" {{\ngroup \"main\" {{\n{group}\n}}\n}}"));
    agent.wait_for_json("/v1/service/front", "an instance", |all| all[0].is_object());
    let stopped = agent.delete("/v1/job/web")["Index"].clone();
    agent.wait_for_alloc("web", "complete");
    wait_until("the job is collected", || {
        agent.put("/v1/system/gc", &json!({}));
        agent.request("GET", "/v1/job/web", "").status == 404
    });

    let (mut jobs, mut statuses) = (subscribe(&agent, "topic=Job&topic=HostVolume&index=1"), Vec::new());
    let last = loop {
        let event = next(&mut jobs, |_| true);
        if event["Payload"]["Deleted"] == true {
            break event;
        }
        statuses.push(event["Payload"]["Job"]["Status"].clone());
    };
    statuses.dedup();
    assert_eq!(statuses, ["pending", "running", "dead"]);
    assert_eq!((&last["Type"], &last["Payload"]["Job"]["Stop"]), (&json!("JobBatchDeregistered"), &json!(true)));
    // The instance was registered before this index.
    let gone = next(&mut subscribe(&agent, &format!("topic=Service&index={stopped}")), |_| true);
    assert_eq!((&gone["Type"], &gone["FilterKeys"]), (&json!("ServiceDeregistration"), &json!(["web", "front"])));
}

#[test]
fn streams_go_on_across_a_change_of_leader_with_each_event_once() {
    needs!(Program("etcd"));
    let etcd = [Etcd::start()];
    let mut servers = [(); 2].map(|()| on_etcd(&etcd, "").server_only().start());
    let node = node_of(&servers).start();
    let write = |server: &Agent, name: &str| {
        let path = format!("/v1/node/pool/{name}");
        wait_until("a write is acknowledged", || server.request("PUT", &path, "{}").status == 200);
    };
    // A write whose answer was lost is made again, under another index.
    let expect = |stream: &mut OpenRequest, seen: &mut u64, name: &str| {
        let event = next(stream, |event| event["Payload"]["NodePool"]["CreateIndex"] == event["Index"]);
        assert!(event["Key"] == name && event["Index"].as_u64() > Some(*seen), "{event}");
        *seen = event["Index"].as_u64().unwrap();
    };
    let mut through_node = (subscribe(&node, "topic=NodePool"), 0);
    // Whichever server the node has picked, it is lost in one of the rounds.
    for round in 0..2 {
        let leader = leader_of(&servers);
        let follower = 1 - leader;
        let mut direct = (subscribe(&servers[follower], "topic=NodePool"), 0);
        let names = ["before", "after"].map(|name| format!("{name}-{round}"));
        write(&servers[leader], &names[0]);
        servers[leader].stop(if round == 0 { Signal::KILL } else { Signal::TERM });
        write(&servers[follower], &names[1]);
        for (stream, seen) in [&mut direct, &mut through_node] {
            names.iter().for_each(|name| expect(stream, seen, name));
        }
        servers[leader].restart();
    }
}

#[test]
fn a_server_that_has_lost_etcd_ends_its_streams() {
    needs!(Program("etcd"));
    let mut etcd = [Etcd::start()];
    let server = on_etcd(&etcd, "").server_only().start();
    let mut stream = subscribe(&server, "topic=Job");
    etcd[0].kill();
    let last = std::iter::repeat_with(|| stream.json()).take(4).find(|line| *line != json!({})).expect("an error");
    assert!(last["Error"].as_str().unwrap().contains("has lost etcd"), "{last}");
    assert_eq!(stream.line(), None);
}

#[test]
fn a_tenant_replays_nothing_of_an_earlier_environment_of_the_same_name() {
    let agent = Agent::setup().closed().server_only().start();
    agent.put("/v1/namespace/team", &json!({}));
    agent.put("/v1/jobs?namespace=team", &job("earlier"));
    agent.delete("/v1/job/earlier?purge=true&namespace=team");
    wait_until("the environment is gone", || {
        agent.request("DELETE", "/v1/namespace/team", "");
        agent.request("GET", "/v1/namespace/team", "").status == 404
    });
    agent.put("/v1/namespace/team", &json!({}));
    agent.put("/v1/jobs?namespace=team", &job("later"));
    agent.put("/v1/acl/policy/team", &json!({"Name": "team", "Rules": r#"namespace "team" { policy = "read" }"#}));
    for (token, first) in
        [(json!({"Type": "client", "Policies": ["team"]}), "later"), (json!({"Type": "management"}), "earlier")]
    {
        let token = agent.put("/v1/acl/token", &token);
        let header = format!("X-Nomad-Token: {}", token["SecretID"].as_str().unwrap());
        let request = format!("GET /v1/event/stream?namespace=team&topic=Job&index=1 HTTP/1.0\r\n{header}\r\n\r\n");
        let mut stream = OpenRequest::send(&agent, &request);
        assert_eq!(stream.status(), 200);
        assert_eq!(next(&mut stream, |_| true)["Key"], first);
    }
}
