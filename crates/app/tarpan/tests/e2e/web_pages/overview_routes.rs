//! The routes that sum up the cluster for the pages.

use serde_json::json;

use crate::harness::{Agent, SLEEPER, shell_job};

#[test]
fn they_give_what_has_changed_and_the_count_of_all() {
    let agent = Agent::start();
    let periodic =
        shell_job("nightly", "batch", "true").replacen("group", "periodic { crons = [\"@yearly\"] }\ngroup", 1);
    let periodic = periodic.replace("memory = 32", "memory = 999999");
    agent.run_job(&periodic);
    agent.put("/v1/job/nightly/periodic/force", &json!({}));
    agent.wait_for_json("/v1/overview/jobs", "the launch is stuck", |it| {
        it["Items"][0]["Finding"]["Code"] == "resources"
    });
    assert_eq!(agent.get("/v1/overview/jobs?parent=nightly")["Items"][0]["Status"], "pending");
    let index = agent.request("GET", "/v1/overview/jobs", "").header("X-Nomad-Index").unwrap().to_owned();

    agent.run_job(&shell_job("web", "service", SLEEPER));
    let path = format!("/v1/overview/jobs?since={index}&placements=true");
    let jobs = agent.wait_for_json(&path, "it runs", |it| it["Items"][0]["Running"] == 1);
    let room = json!({ "CPU": 10, "MemoryMB": 32 });
    assert_eq!((&jobs["Count"], jobs["Items"].as_array().unwrap().len()), (&json!(2), 1));
    assert_eq!(jobs["Items"][0]["Placements"], json!([{ "NodeID": agent.node_id(), "Allocs": 1, "Allocated": room }]));

    let node = &agent.get(&format!("/v1/overview/nodes?since={index}"))["Items"][0];
    assert_eq!((&node["Allocated"], &node["Capacity"]["MemoryMB"], &node["Allocs"]), (&room, &json!(8000), &json!(1)));
    assert_eq!(agent.get("/v1/overview/nodes?since=999999"), json!({ "Count": 1, "Items": [] }));
    assert_eq!(agent.request("GET", "/v1/overview/nodes?since=soon", "").status, 400);
}
