//! What holds for every route.

use serde_json::json;
use tarpan_testkit::Signal;

use super::{OpenRequest, column, job, refused, server};
use crate::harness::Agent;

fn index(agent: &Agent, path: &str) -> u64 {
    agent.request("GET", path, "").header("X-Nomad-Index").unwrap().parse().unwrap()
}

#[test]
fn reads_have_three_headers_even_when_nothing_is_found() {
    let agent = server();
    for (path, status, body) in [
        ("/v1/jobs", 200, "[]"),
        ("/v1/job/none", 404, "job not found"),
        ("/v1/job/none/allocations", 200, "[]"),
        ("/v1/job/none/deployment", 200, "null"),
        ("/v1/service/none?stale=", 200, "[]"),
        ("/v1/var/none", 404, "variable not found"),
    ] {
        let response = agent.request("GET", path, "");
        assert_eq!((response.status, response.body.as_str()), (status, body), "{path}");
        assert!(index(&agent, path) > 0);
        assert_eq!(response.header("X-Nomad-Knownleader"), Some("true"));
        assert_eq!(response.header("X-Nomad-Lastcontact"), Some("0"));
    }
    assert_eq!(agent.request("GET", "/v1/regions?pretty", "").body, "[\n  \"global\"\n]\n");
}

#[test]
fn a_blocking_query_waits_for_its_own_record_or_its_time_or_the_shutdown() {
    let mut agent = server();
    let put = |path: &str, value: &str| agent.put(path, &json!({"Items": {"k": value}}));
    put("/v1/var/a", "old");
    let seen = index(&agent, "/v1/var/a");
    let mut waiting = OpenRequest::get(&agent, &format!("/v1/var/a?index={seen}"));
    let mut left_waiting = OpenRequest::get(&agent, "/v1/nodes?index=1000000");
    put("/v1/var/b", "other");
    assert_eq!(index(&agent, &format!("/v1/var/a?index={seen}&wait=50ms")), seen);
    put("/v1/var/a", "new");
    assert_eq!(waiting.status(), 200);
    assert_eq!(waiting.json()["Items"]["k"], "new");

    agent.stop(Signal::TERM).success();
    assert_eq!(left_waiting.status(), 200);
}

#[test]
fn lists_take_namespaces_prefixes_filters_and_pages() {
    let agent = server();
    agent.put("/v1/namespace/team", &json!({}));
    for id in ["b", "a.1", "a/2", "ä"] {
        let mut body = job(id);
        body["Job"]["Meta"] = json!({"id": id});
        agent.put("/v1/jobs", &body);
    }
    agent.put("/v1/jobs?namespace=team", &job("a"));
    for (query, expected) in [
        ("", &["a.1", "a/2", "b", "ä"][..]),
        ("namespace=team", &["a"]),
        ("namespace=none", &[]),
        ("namespace=*&prefix=a", &["a.1", "a/2", "a"]),
        ("reverse=true&per_page=2", &["ä", "b"]),
        ("filter=Meta.id==b+or+TaskGroups.0.Count==7", &["b"]),
        ("filter=ID!=%22a.1%22&per_page=2", &["a/2", "b"]),
    ] {
        assert_eq!(column(&agent, &format!("/v1/jobs?{query}"), "ID"), expected, "{query}");
    }

    // With the scheduler paused, the evaluations stay as they are.
    agent.put("/v1/operator/scheduler/configuration", &json!({"PauseEvalBroker": true}));
    for list in ["/v1/jobs?namespace=*", "/v1/jobs?namespace=*&reverse=true", "/v1/evaluations?status=complete"] {
        let (mut paged, mut token) = (Vec::new(), Some(String::new()));
        while let Some(start) = token {
            let start: String = start.bytes().map(|byte| format!("%{byte:02x}")).collect();
            let path = format!("{list}&per_page=1&next_token={start}");
            paged.extend(column(&agent, &path, "ID"));
            token = agent.request("GET", &path, "").header("X-Nomad-Nexttoken").map(String::from);
        }
        assert_eq!(paged, column(&agent, list, "ID"), "{list}");
    }
    let eval = &column(&agent, "/v1/job/a/2/evaluations", "ID")[0];
    assert_eq!(column(&agent, &format!("/v1/evaluations?prefix={}", &eval[..7]), "ID"), [eval.as_str()]);
    assert_eq!(agent.get("/v1/job/a%2F2")["ID"], "a/2");
}

#[test]
fn a_body_may_be_posted_with_keys_in_any_case() {
    let agent = server();
    let task = json!({"name": "t", "driver": "raw_exec", "config": {"command": "/bin/true"}, "env": {"mIx": "1"}});
    let body = json!({"job": {"id": "low", "taskgroups": [{"name": "g", "tasks": [task]}]}, "enforceindex": true});
    assert_eq!(agent.request("POST", "/v1/jobs", &body.to_string()).status, 200);
    assert_eq!(agent.get("/v1/job/low")["TaskGroups"][0]["Tasks"][0]["Env"], json!({"mIx": "1"}));
    refused(&agent, "POST", "/v1/jobs", &body.to_string(), 409, "job already exists");

    // What the API shows of a job registers as the same job.
    agent.put("/v1/job/low", &json!({"Job": agent.get("/v1/job/low")}));
    assert_eq!(agent.get("/v1/job/low")["Version"], 0);
    agent.delete("/v1/job/low?purge=");
    assert_eq!(agent.get("/v1/job/low")["Stop"], true);
}

#[test]
fn a_mistake_gets_a_4xx_that_names_it() {
    let agent = server();
    agent.put("/v1/jobs", &job("a"));
    let (a, none) = (job("a").to_string(), "00000000-0000-0000-0000-000000000000");
    for (method, path, body, status, cause) in [
        ("GET", "/v1/nothing", "", 404, "no such route"),
        ("DELETE", "/v1/nodes", "", 405, "Invalid method"),
        ("GET", "/v1/jobs?index=x", "", 400, "Invalid index"),
        ("GET", "/v1/jobs?wait=x", "", 400, "Invalid wait time"),
        ("GET", "/v1/jobs?region=mars", "", 400, "mars"),
        ("GET", "/v1/jobs?filter=Id==a", "", 400, "no field \"Id\""),
        ("GET", "/v1/evaluations?next_token=x", "", 400, "next_token"),
        ("GET", "/v1/allocation/abc", "", 400, "not a UUID"),
        ("GET", &format!("/v1/client/fs/ls/{none}"), "", 404, "alloc not found"),
        ("GET", "/v1/client/stats", "", 400, "node_id"),
        ("GET", "/v1/event/stream?topic=Jobs", "", 400, "Invalid topic"),
        ("PUT", "/v1/jobs", "{", 400, "line 1 column 1"),
        ("PUT", "/v1/jobs", "{}", 400, "Job must be specified"),
        ("PUT", "/v1/jobs", &a.replace("command", "comand"), 400, "comand"),
        ("PUT", "/v1/jobs", &a.replace("batch", "service"), 400, "cannot update job from type"),
        ("PUT", "/v1/jobs?namespace=none", &a, 400, "none"),
        ("PUT", "/v1/job/b", &a, 400, "does not match"),
        ("PUT", "/v1/jobs/parse", r#"{"JobHCL": "job {"}"#, 400, "Failed to parse job"),
        ("PUT", "/v1/job/a/dispatch", "{}", 400, "not a parameterized job"),
        ("PUT", "/v1/job/a/revert", r#"{"JobVersion": 9}"#, 404, "version 9"),
        ("PUT", "/v1/job/a/scale", r#"{"Count": -1}"#, 400, "Count"),
        ("PUT", "/v1/job/a/scale", r#"{"Count": 4000000000, "Target": {"Group": "g"}}"#, 400, "job_max_count"),
        ("PUT", &format!("/v1/deployment/fail/{none}"), "", 404, "deployment not found"),
        ("PUT", "/v1/namespace", r#"{"Name": "q", "Quota": "small"}"#, 400, "Quota is not supported"),
        ("PUT", "/v1/var/a.b", r#"{"Items": {"k": "v"}}"#, 400, "invalid path"),
        ("PUT", "/v1/search", r#"{"Context": "volumes"}"#, 400, "volumes"),
    ] {
        refused(&agent, method, path, body, status, cause);
    }
    assert_eq!(agent.delete("/v1/job/none")["EvalID"], "");
}

#[test]
fn a_long_answer_is_compressed_for_a_caller_that_takes_gzip() {
    tarpan_testkit::needs!(Program("curl"));
    let agent = server();
    // More than one chunk of a streamed list.
    for number in 0..300 {
        agent.put("/v1/jobs", &job(&format!("job-{number}")));
    }
    for (path, encoding) in [("/v1/jobs", "gzip"), ("/v1/job/job-1", "gzip"), ("/v1/regions", "")] {
        let mut curl = std::process::Command::new(tarpan_testkit::program("curl"));
        curl.args([
            "--silent",
            "--fail",
            "--compressed",
            "--noproxy",
            "*",
            "--write-out",
            "\n%header{content-encoding}",
        ]);
        let output = tarpan_testkit::run(curl.arg(format!("http://{}{path}", agent.address))).success();
        let (body, found) = output.rsplit_once('\n').unwrap();
        let body: serde_json::Value = serde_json::from_str(body).unwrap();
        assert_eq!((found, body.as_array().map(Vec::len)), (encoding, agent.get(path).as_array().map(Vec::len)));
    }
}

#[test]
fn a_setting_that_tarpan_lacks_is_refused_by_name_unless_it_is_zero() {
    let agent = server();
    for (path, body, name) in [
        (
            "/v1/node/pool/p",
            r#"{"SchedulerConfiguration": {"BatchQueue": {"Type": "fifo"}}}"#,
            "SchedulerConfiguration.BatchQueue",
        ),
        ("/v1/namespace/n", r#"{"RequiredExtraClaims": {"a": "b"}}"#, "RequiredExtraClaims"),
        (
            "/v1/operator/scheduler/configuration",
            r#"{"NodeLimitForFeasibilityChecks": 5}"#,
            "NodeLimitForFeasibilityChecks",
        ),
    ] {
        super::refused(&agent, "PUT", path, body, 400, &format!("{name} is not supported"));
        agent.put(path, &serde_json::json!({"Newer": 0, "Other": {"Inner": ""}}));
    }
}
