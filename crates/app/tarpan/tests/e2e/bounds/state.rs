//! An environment that stores without end, and add-ons that expand.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use rustix::process::Resource;
use serde_json::{Value, json};
use tarpan_testkit::{Etcd, WAIT_TIMEOUT, needs, wait_for};

use super::{assert_others_are_served, capped};
use crate::addons::Folder;
use crate::harness::Agent;

/// No node has its datacenter.
fn unplaced_job(id: &str) -> Value {
    let task = json!({"Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/true"}});
    json!({"ID": id, "Type": "batch", "Datacenters": ["nowhere"], "TaskGroups": [{"Name": "main", "Tasks": [task]}]})
}

#[track_caller]
fn refusal(agent: &Agent, path: &str, body: &Value) -> String {
    let answer = agent.request("PUT", path, &body.to_string());
    assert_eq!(answer.status, 400, "{:.300}", answer.body);
    answer.body
}

#[test]
fn small_dispatches_of_a_large_job_stop_at_half_the_servers_memory() {
    let mut agent = capped().cap(Resource::Data, 512 << 20).start();
    let mut parent = unplaced_job("large");
    parent["ParameterizedJob"] = json!({});
    parent["TaskGroups"][0]["Scaling"] = json!({"Max": 1, "Policy": {"list": vec![0; 90_000]}});
    agent.put("/v1/jobs", &json!({"Job": parent}));
    let mut answers = (0..100).map(|_| agent.request("PUT", "/v1/job/large/dispatch", "{}"));
    let refused = answers.find(|answer| answer.status != 200).expect("a refusal");
    assert!(refused.status == 400 && refused.body.contains("its limit is 256.0 MiB"), "{}", refused.body);
    assert_others_are_served(&agent);

    let before = agent.get("/v1/environment/default")["State"]["Bytes"].as_u64().unwrap();
    agent.kill();
    agent.restart();
    assert!(agent.get("/v1/environment/default")["State"]["Bytes"].as_u64().unwrap().abs_diff(before) < 100_000);
    let child = agent.list("/v1/jobs?prefix=large/")[0]["ID"].as_str().unwrap().replace('/', "%2F");
    agent.delete(&format!("/v1/job/{child}?purge=true"));
    agent.put("/v1/job/large/dispatch", &json!({}));
}

#[test]
fn on_etcd_an_environment_gets_no_more_than_fits_its_default_quota() {
    needs!(Program("etcd"));
    let etcd = [Etcd::start()];
    let server = crate::reliability::on_etcd(&etcd, "").server_only().start();
    assert_eq!(server.get("/v1/environment/default")["State"]["LimitBytes"], 512 << 20);
}

#[test]
fn placements_wait_for_room_in_the_state_and_a_purge_makes_it() {
    let agent = capped().config(r#"server { environment_max_state = "768KiB" }"#).start();
    let job = |id: &str, count: u32| {
        let mut job = unplaced_job(id);
        job["Datacenters"] = json!(["*"]);
        job["TaskGroups"][0]["Count"] = count.into();
        job["TaskGroups"][0]["Services"] =
            json!([{"Name": id, "Provider": "nomad", "Meta": {"a": "x".repeat(240_000)}}]);
        job["TaskGroups"][0]["Tasks"][0]["Config"] = json!({"command": "/bin/sleep", "args": ["600"]});
        json!({"Job": job})
    };
    agent.put("/v1/jobs", &job("first", 1));
    agent.wait_for_alloc("first", "running");
    agent.put("/v1/jobs", &job("second", 1));
    agent.wait_for_json("/v1/job/second/why", "the limit", |why| why["Findings"][0]["Code"] == "state-limit");
    assert!(refusal(&agent, "/v1/jobs", &job("third", 1)).contains("-max-state"));
    assert_others_are_served(&agent);

    // The first job's version goes only with its allocation, which is collected at once.
    agent.delete("/v1/job/first?purge=true");
    agent.wait_for_alloc("second", "running");
    agent.tarpan(&["env", "update", "default", "-max-state", "7"]).success();
    let status = agent.tarpan(&["env", "status", "default"]).success();
    assert!(status.lines().any(|line| line.starts_with("State (MB)") && line.ends_with('7')), "{status}");
}

fn with_addons() -> Agent {
    capped().config("server { addons { enabled = true } }").start()
}

fn kind(schema: &Value) -> Folder {
    let versions = json!([{"name": "v1", "schema": {"openAPIV3Schema": schema}}]);
    let definition =
        json!({"kind": "CustomResourceDefinition", "spec": {"names": {"kind": "Thing"}, "versions": versions}});
    let folder = Folder::new("kindsEnabled: true");
    folder.file("modules/kinds/crds/thing.yaml", &definition.to_string());
    folder
}

/// The key of the first job event that the server still has of an environment.
fn oldest_job_event(agent: &Agent, namespace: &str) -> String {
    let mut stream = TcpStream::connect(&agent.address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    write!(stream, "GET /v1/event/stream?topic=Job&index=1&namespace={namespace} HTTP/1.0\r\n\r\n").unwrap();
    let line = BufReader::new(stream).lines().map(Result::unwrap).find(|line| line.contains("Events")).unwrap();
    serde_json::from_str::<Value>(&line).unwrap()["Events"][0]["Key"].as_str().unwrap().to_owned()
}

#[test]
fn large_resources_push_only_their_own_environment_out_of_the_backlog() {
    let agent = with_addons();
    kind(&json!({"x-kubernetes-preserve-unknown-fields": true})).apply(&agent).success();
    agent.put("/v1/environment/quiet", &json!({}));
    let register = |id: &str| {
        for namespace in ["default", "quiet"] {
            let mut job = unplaced_job(id);
            (job["Namespace"], job["ParameterizedJob"]) = (namespace.into(), json!({}));
            agent.put("/v1/jobs", &json!({"Job": job}));
        }
    };
    register("before");
    // Each takes over 7 MB of memory.
    for round in 0..12 {
        agent.put("/v1/resources/thing/one", &json!({"spec": vec![round; 100_000]}));
    }
    register("after");
    assert_eq!(["default", "quiet"].map(|name| oldest_job_event(&agent, name)), ["after", "before"]);
    assert_others_are_served(&agent);
}

#[test]
fn a_schema_that_multiplies_fails_only_the_resource_that_it_is_for() {
    let agent = with_addons();
    let (twice, own) = (json!({"$ref": "#/definitions/twice"}), json!({"$ref": "#/definitions/filled", "default": {}}));
    let definitions = json!({
        "twice": {"allOf": [{"items": twice}, {"items": twice}]},
        "filled": {"properties": {"a": own, "b": own}},
    });
    let properties = json!({"nested": twice, "filled": {"$ref": "#/definitions/filled"}});
    kind(&json!({"properties": properties, "definitions": definitions})).apply(&agent).success();
    let nested = (0..40).fold(json!(1), |inner, _| json!([inner]));
    for object in [json!({"filled": {}}), json!({"nested": nested})] {
        assert!(refusal(&agent, "/v1/resources/thing/one", &object).contains("limit of 10000000 steps"));
    }
    assert_others_are_served(&agent);
}

#[test]
fn a_bundle_that_expands_is_refused() {
    let agent = with_addons();
    let upload = |files: Vec<(String, String)>| {
        let file = |(path, text): (String, String)| tarpan_wire::addon::File {
            path,
            content: tarpan_wire::Base64(text.into_bytes()),
            executable: false,
        };
        let upload = tarpan_wire::addon::Upload { files: files.into_iter().map(file).collect() };
        refusal(&agent, "/v1/addons", &json!(upload))
    };
    let link = |at: usize| (format!("d{at}"), json!({"not": {"$ref": format!("#/definitions/d{}", (at + 1) % 8000)}}));
    let chain =
        json!({"not": {"$ref": "#/definitions/d0"}, "definitions": Value::Object((0..8000).map(link).collect())});
    assert!(upload(vec![("modules/a/openapi/values.yaml".into(), chain.to_string())]).contains("300 levels"));

    let aliases =
        format!("a: &a {}\nb: &b [{}]\nc: [{}]\n", "x".repeat(6000), ["*a"; 45].join(","), ["*b"; 45].join(","));
    let files = (0..400).map(|at| (format!("modules/m{at}/values.yaml"), aliases.clone()));
    assert!(upload(files.collect()).contains("limit of 256 MiB"));
    assert_others_are_served(&agent);
}

#[test]
fn a_hook_whose_patch_nests_without_end_fails_alone_also_after_a_restart() {
    let mut agent = with_addons();
    let deep = format!("{}{{}}{}", r#"{"a":"#.repeat(100), "}".repeat(100));
    let nest = |at: usize| format!(r#"{{"op":"add","path":"/deep{}","value":{deep}}}"#, "/a".repeat(1 + 100 * at));
    let folder = Folder::new("deepEnabled: true");
    folder.file("modules/deep/hooks/patch.json", &Vec::from_iter((0..160).map(nest)).join("\n"));
    folder.hook("modules/deep/hooks/nest", "beforeHelm: 1", r#"cat patch.json >"$VALUES_JSON_PATCH_PATH""#);
    folder.apply(&agent);
    for _ in 0..2 {
        let error = || agent.get("/v1/addons")["Modules"][0]["Error"].as_str().map(str::to_owned);
        wait_for("the hook fails", || error().filter(|error| error.contains("48 levels")));
        assert_others_are_served(&agent);
        agent.kill();
        agent.restart();
    }
}
