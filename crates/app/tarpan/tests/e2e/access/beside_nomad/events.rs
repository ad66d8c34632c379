//! The events of a batch job, a service job, a drain, and changes to access control.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use tarpan_testkit::needs;

use super::super::{ROOT, text};
use super::{Side, job, on_both, web};
use crate::differential::listed::Listed;

/// Whether this comes depends on when Nomad's node finishes its fingerprints.
const UNSTEADY: [&str; 1] = ["Node NodeRegistration"];

fn live(side: &Side<'_>) {
    let has_status = |id: &str, status: &str| side.wait_for(&format!("/job/{id}"), |job| job["Status"] == status);
    let settle =
        || side.wait_for("/evaluations", |all| all.as_array().unwrap().iter().all(|it| it["Status"] != "pending"));
    side.put("/jobs", &json!({"Job": job("short", "batch", "true")}));
    side.wait_for("/job/short/allocations", |all| all[0]["ClientStatus"] == "complete");
    has_status("short", "dead");

    side.put("/jobs", &json!({"Job": web()}));
    side.wait_for("/job/web/deployment", |it| it["Status"] == "successful");
    let alloc = side.get("/job/web/allocations")[0].take();
    let node = format!("/node/{}", text(&alloc["NodeID"]));
    side.put(&format!("{node}/drain"), &json!({"DrainSpec": {"Deadline": -1}}));
    side.wait_for(&node, |node| node["Drain"] == false);
    side.wait_for(&format!("/allocation/{}", text(&alloc["ID"])), |alloc| alloc["ClientStatus"] == "complete");
    has_status("web", "pending");
    settle();
    side.put(&format!("{node}/eligibility"), &json!({"Eligibility": "eligible"}));
    side.wait_for("/job/web/summary", |it| it["Summary"]["g"]["Running"] == 1);
    side.delete("/job/web");
    side.wait_for("/job/web/summary", |it| it["Summary"]["g"]["Running"] == 0);
    has_status("web", "dead");
    side.delete("/job/web?purge=true");
    settle();

    side.put("/acl/policy/nodes", &json!({"Name": "nodes", "Rules": "node { policy = \"read\" }"}));
    let role = side.put("/acl/role", &json!({"Name": "team", "Policies": [{"Name": "nodes"}]}));
    let token = side.put("/acl/token", &json!({"Name": "ci", "Type": "client", "Roles": [{"Name": "team"}]}));
    side.delete(&format!("/acl/token/{}", text(&token["AccessorID"])));
    side.delete(&format!("/acl/role/{}", text(&role["ID"])));
    side.delete("/acl/policy/nodes");
    side.put("/node/pool/last", &json!({"Name": "last"}));
    side.delete("/node/pool/last");
}

fn events(side: &Side<'_>) -> Vec<Value> {
    let mut lines = BufReader::new(side.open(ROOT, "GET /v1/event/stream HTTP/1.0", "")).lines().map(Result::unwrap);
    lines.find(|line| line == "{}").unwrap();
    let first = side.put("/var/start", &json!({"Items": {"a": "b"}}))["ModifyIndex"].as_u64();
    std::thread::scope(|scope| {
        let reading = scope.spawn(|| {
            let mut events = Vec::<Value>::new();
            let mut heartbeats = 0;
            while events.last().is_none_or(|event| event["Type"] != "NodePoolDeleted") {
                let line = serde_json::from_str::<Value>(&lines.next().unwrap()).unwrap();
                heartbeats += u8::from(line["Events"].is_null());
                assert!(heartbeats < 12, "the last event has not come");
                events.extend(line["Events"].as_array().into_iter().flatten().cloned());
            }
            events.retain(|event| event["Index"].as_u64() > first);
            events
        });
        live(side);
        reading.join().unwrap()
    })
}

/// Its topic and type, and everything about its form that is the same in any cluster.
fn kind(event: &Value) -> (String, String) {
    let (topic, payload) = (text(&event["Topic"]), event["Payload"].as_object().unwrap());
    let record = &payload[&topic];
    let fields = ["ID", "AccessorID", "Name", "JobID", "DeploymentID", "ServiceName"];
    let field_with = |value: &Value| fields.into_iter().find(|field| record[field] == *value);
    // The second is a deployment's id, which may be blank.
    let is_of_job = ["Allocation", "Evaluation"].contains(&&*topic);
    let filter_keys = event["FilterKeys"]
        .as_array()
        .map(|keys| (keys.len(), keys.iter().take(if is_of_job { 1 } else { 2 }).map(field_with).collect::<Vec<_>>()));
    let form = format!(
        "key {:?}, filter keys {filter_keys:?}, namespace {}, payload {:?}, secret {}",
        field_with(&event["Key"]),
        event["Namespace"],
        payload.keys().collect::<BTreeSet<_>>(),
        if topic == "ACLToken" { &record["SecretID"] } else { &Value::Null },
    );
    (format!("{topic} {}", text(&event["Type"])), form)
}

/// What a subscriber learns of each job, and of each record that is deleted.
fn stories(events: &[Value]) -> BTreeMap<String, Vec<String>> {
    let mut stories = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        let (topic, kind) = (text(&event["Topic"]), text(&event["Type"]));
        let record = &event["Payload"][&topic];
        let (about, step) = match &*topic {
            "Job" if event["Payload"]["Deleted"] == true => (&event["Key"], format!("deleted {}", record["Type"])),
            // Nomad ends the evaluation of a stop in a step of its own, and until then the job is pending.
            "Job" if record["Stop"] == true && record["Status"] == "pending" => continue,
            "Job" => (&event["Key"], text(&record["Status"])),
            "Service" => (&record["ServiceName"], kind),
            "ACLToken" | "ACLRole" | "ACLPolicy" | "NodePool" => (&record["Name"], kind),
            _ => continue,
        };
        let story = stories.entry(text(about)).or_default();
        story.push(step);
        story.dedup();
    }
    stories
}

#[test]
fn the_same_life_gives_the_same_kinds_of_events_as_in_nomad() {
    needs!(Program("nomad"));
    let [of_nomad, of_tarpan] = on_both(events);
    assert_eq!(stories(&of_tarpan)["short"], ["pending", "running", "dead"]);
    let [told_by_nomad, told_by_tarpan] = [&of_nomad, &of_tarpan].map(|events| stories(events));

    let [of_nomad, of_tarpan] = [of_nomad, of_tarpan].map(|events| {
        events.iter().map(kind).filter(|(name, _)| !UNSTEADY.contains(&&**name)).collect::<BTreeSet<_>>()
    });
    let [only_nomad, only_tarpan] = [&of_nomad - &of_tarpan, &of_tarpan - &of_nomad];
    let is_as_listed =
        only_tarpan.is_empty() && only_nomad.iter().map(|(name, _)| name).eq(Listed::in_manual().events_not_sent());
    assert!(is_as_listed, "only in Nomad: {only_nomad:#?}\nonly in Tarpan: {only_tarpan:#?}");
    assert_eq!(told_by_tarpan, told_by_nomad);
}
