//! Batch jobs that succeed, fail, are launched, or find no node.

use serde_json::json;

use super::session::{Session, text};
use crate::harness::shell_task;

pub const NO_RETRY: &str = "restart {\nattempts = 0\n}\nreschedule {\nattempts = 0\nunlimited = false\n}";

pub fn job(name: &str, in_job: &str, in_group: &str, script: &str) -> String {
    let task = shell_task("main", script, "");
    format!("job \"{name}\" {{\ntype = \"batch\"\n{in_job}\ngroup \"main\" {{\n{in_group}\n{task}\n}}\n}}\n")
}

pub fn outcomes(session: &mut Session) {
    let once_more = NO_RETRY.replacen("attempts = 0", "attempts = 1\ndelay = \"10ms\"", 1);
    let artifact = "artifact {\nsource = \"http://127.0.0.1:1/none\"\n}\nresources {";
    let jobs = [
        ("good", "complete", job("good", "", NO_RETRY, "true")),
        ("bad", "failed", job("bad", "", &once_more, "exit 3")),
        ("lost", "failed", job("lost", "", NO_RETRY, "true").replace("/bin/sh", "/nonexistent")),
        ("empty", "failed", job("empty", "", NO_RETRY, "true").replace("resources {", artifact)),
    ];
    for (_, _, source) in &jobs {
        let request = session.registration(source);
        session.put("/v1/jobs", request);
    }
    for (name, status, _) in jobs {
        let alloc = session.wait_for_allocs(name, status, 1).remove(0);
        session.wait(&format!("/v1/job/{name}"), "its end", |job| job["Status"] == "dead");
        session.get(&format!("/v1/allocation/{alloc}"));
        session.get(&format!("/v1/job/{name}/summary"));
    }
    session.get("/v1/job/good/evaluations");
    session.get("/v1/evaluations?job=good");
    session.get("/v1/evaluations/count?filter=JobID%3D%3Dgood");
    session.get("/v1/jobs?per_page=1");
}

pub fn launches(session: &mut Session) {
    let mut periodic = session.registration(&job("yearly", "periodic {\ncrons = [\"@yearly\"]\n}", "", "true"));
    periodic["Diff"] = false.into();
    session.put("/v1/job/yearly/plan", periodic.clone());
    session.put("/v1/jobs", periodic);
    session.put("/v1/job/yearly/periodic/force", json!(null));
    session.put("/v1/job/good/periodic/force", json!(null));

    let parameterized = session.registration(&job("work", "parameterized {\nmeta_optional = [\"a\"]\n}", "", "true"));
    session.put("/v1/jobs", parameterized);
    session.put("/v1/job/work/dispatch", json!({"Meta": {"other": "b"}}));
    let first =
        session.put("/v1/job/work/dispatch?idempotency_token=t", json!({"Meta": {"a": "b"}, "Payload": "eA=="}));
    let second = session.call("POST", "/v1/job/work/dispatch/payload", "not JSON");
    for (parent, count) in [("yearly", 1), ("work", 2)] {
        let path = format!("/v1/job/{parent}/summary");
        session.wait(&path, "finished launches", |summary| summary["Children"]["Dead"] == count);
        session.get(&path);
        session.get(&format!("/v1/job/{parent}"));
    }
    for launch in [first, second] {
        session.get(&format!("/v1/job/{}", text(&launch["DispatchedJobID"])));
    }
    // By name, since Nomad's whole list sometimes lacks jobs.
    for parent in ["yearly", "work"] {
        session.call("POST", "/v1/jobs/statuses", &json!({"Jobs": [{"ID": parent}]}).to_string());
    }
}

pub const NOWHERE: &str = "constraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"plan9\"\n}";

pub fn unplaceable(session: &mut Session) {
    let large = job("large", "", "", "true").replace("memory = 32", "memory = 900000");
    for (name, source) in [("nowhere", job("nowhere", NOWHERE, "", "true")), ("large", large)] {
        let mut request = session.registration(&source);
        request["Diff"] = false.into();
        session.put(&format!("/v1/job/{name}/plan"), request.clone());
        let eval = text(&session.put("/v1/jobs", request)["EvalID"]);
        session.wait_for_scheduler();
        session.get(&format!("/v1/evaluation/{eval}?related=true"));
        session.get(&format!("/v1/job/{name}/summary"));
        session.delete(&format!("/v1/job/{name}?purge=true"));
        session.call("DELETE", "/v1/evaluations", &json!({"EvalIDs": [eval]}).to_string());
    }
}

pub fn scaling_policy(session: &mut Session) {
    let group = "count = 0\nscaling {\nmax = 3\npolicy {\ncooldown = \"1m\"\n}\n}";
    let request = session.registration(&job("idle", "", group, "true"));
    session.put("/v1/jobs", request);
    session.wait_for_scheduler();
    let job = session.send("GET", "/v1/job/idle", "").1;
    let in_job = &job["TaskGroups"][0]["Scaling"];
    session.record("the policy in a job".to_owned(), in_job.clone());
    session.get("/v1/scaling/policies");
    session.get(&format!("/v1/scaling/policy/{}", text(&in_job["ID"])));
    session.get("/v1/scaling/policy/idle");
    session.put("/v1/job/idle/scale", json!({"Count": 9, "Target": {"Group": "main"}}));
    session.delete("/v1/job/idle?purge=true");
}
