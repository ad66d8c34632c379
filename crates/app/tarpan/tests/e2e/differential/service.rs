//! The life of a service, from its plan to its purge.

use serde_json::{Value, json};
use tarpan_testkit::program;

use super::session::{Session, text};

fn source(edition: u32) -> String {
    format!(
        r#"job "web" {{
  meta {{ team = "shop" }}
  ui {{ description = "A site" }}
  affinity {{
    attribute = "${{meta.rack}}"
    value     = "r1"
  }}
  group "site" {{
    update {{
      canary           = 1
      auto_revert      = true
      min_healthy_time = "10ms"
    }}
    network {{
      port "http" {{}}
    }}
    service {{
      name     = "web"
      provider = "nomad"
      port     = "http"
      tags     = ["public"]
      check {{
        name     = "page"
        type     = "http"
        path     = "/page.txt"
        interval = "1s"
        timeout  = "5s"
      }}
    }}
    task "serve" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", "trap '' HUP; echo up; exec $BUSYBOX httpd -f -p 127.0.0.1:$NOMAD_PORT_http -h local"]
      }}
      env {{
        BUSYBOX = {busybox:?}
        EDITION = "{edition}"
      }}
      kill_signal = "SIGTERM"
      template {{
        data        = "hello\n"
        destination = "local/page.txt"
      }}
      action "greet" {{
        command = "/bin/echo"
        args    = ["hello"]
      }}
      resources {{
        cpu    = 20
        memory = 32
      }}
    }}
  }}
}}"#,
        busybox = program("busybox")
    )
}

fn wait_for_deployment(session: &Session, version: u64, what: &str, holds: impl Fn(&Value) -> bool) -> String {
    let found = session.wait("/v1/job/web/deployment", what, |it| it["JobVersion"] == version && holds(it));
    session.wait_for_scheduler();
    text(&found["ID"])
}

fn wait_for_success(session: &Session, version: u64) -> String {
    wait_for_deployment(session, version, "success", |it| it["Status"] == "successful")
}

fn wait_for_canary(session: &Session, version: u64) -> String {
    wait_for_deployment(session, version, "a healthy canary", |it| it["TaskGroups"]["site"]["HealthyAllocs"] == 1)
}

pub fn first_version(session: &mut Session) {
    let mut request = session.registration(&source(1));
    session.put("/v1/jobs/parse", json!({"JobHCL": "job {"}));
    session.put("/v1/validate/job", request.clone());
    session.put("/v1/validate/job", json!({"Job": {"ID": "empty"}}));
    request["Diff"] = false.into();
    session.put("/v1/job/web/plan", request.clone());
    let eval = text(&session.put("/v1/jobs", request)["EvalID"]);
    let deployment = wait_for_success(session, 0);
    let alloc = session.wait_for_allocs("web", "running", 1).remove(0);

    for rest in ["", "/summary", "/submission?version=0", "/submission?version=9", "/versions", "/allocations"] {
        session.get(&format!("/v1/job/web{rest}"));
    }
    for rest in ["/deployments", "/deployment", "/scale", "/services", "/actions"] {
        session.get(&format!("/v1/job/web{rest}"));
        session.get(&format!("/v1/job/none{rest}"));
    }
    for path in ["job/none", "jobs", "jobs?meta=true", "jobs/statuses", "node/pool/default/jobs", "deployments"] {
        session.get(&format!("/v1/{path}"));
    }
    for jobs in [json!([{"ID": "web"}, {"ID": "none", "Namespace": "team"}]), json!([{"ID": "none"}]), json!([])] {
        session.call("POST", "/v1/jobs/statuses", &json!({"Jobs": jobs}).to_string());
    }
    for path in ["allocations", "allocations?resources=true&task_states=false", "services", "service/web"] {
        session.get(&format!("/v1/{path}"));
    }
    for path in [format!("evaluation/{eval}"), format!("evaluation/{eval}/allocations")] {
        session.get(&format!("/v1/{path}"));
    }
    for path in [format!("deployment/{deployment}"), format!("deployment/allocations/{deployment}")] {
        session.get(&format!("/v1/{path}"));
    }
    for context in ["all", "jobs", "scaling_policy", "none"] {
        session.put("/v1/search", json!({"Prefix": "we", "Context": context}));
        session.put("/v1/search/fuzzy", json!({"Text": "se", "Context": context}));
    }
    inside(session, &alloc);
}

fn inside(session: &mut Session, alloc: &str) {
    for rest in ["", "/services", "/checks"] {
        session.get(&format!("/v1/allocation/{alloc}{rest}"));
    }
    let stats = format!("/v1/client/allocation/{alloc}/stats");
    // Whether Nomad has figures for each task depends on the machine's cgroups.
    let usage = session.send("GET", &stats, "").1["ResourceUsage"].take();
    session.record(format!("GET {stats}"), usage);
    session.get(&format!("/v1/client/allocation/{alloc}/checks"));
    for (route, query) in [
        ("stat", "path=serve/local/page.txt"),
        ("stat", "path=serve/none"),
        ("stat", "path=serve/local"),
        ("stream", "path=serve/none"),
        ("cat", "path=serve/none"),
        ("ls", "path=serve/local"),
        ("cat", "path=serve/local/page.txt"),
        ("readat", "path=serve/local/page.txt&offset=1&limit=2"),
        ("logs", "task=serve&type=stdout&plain=true"),
        ("logs", "task=none&type=stdout"),
    ] {
        session.get(&format!("/v1/client/fs/{route}/{alloc}?{query}"));
    }
    session.put(&format!("/v1/client/allocation/{alloc}/signal"), json!({"Task": "serve", "Signal": "SIGHUP"}));
    session.put(&format!("/v1/client/allocation/{alloc}/restart"), json!({"TaskName": "serve"}));
    let path = format!("/v1/allocation/{alloc}");
    let restarted = |task: &Value| task["Restarts"] == 1 && task["State"] == "running";
    session.wait(&path, "a restart", |alloc| restarted(&alloc["TaskStates"]["serve"]));
    session.get(&path);
}

pub fn changes(session: &mut Session) {
    let mut request = session.registration(&source(2));
    request["Diff"] = true.into();
    session.put("/v1/job/web/plan", request.clone());
    session.put("/v1/jobs", json!({"Job": request["Job"], "EnforceIndex": true, "JobModifyIndex": 1}));
    session.put("/v1/job/web", request);
    let deployment = wait_for_canary(session, 1);
    session.get("/v1/job/web/deployment");
    session.put("/v1/job/web/scale", json!({"Count": 2, "Target": {"Group": "site"}}));
    for pause in [true, false] {
        session.put(&format!("/v1/deployment/pause/{deployment}"), json!({"DeploymentID": deployment, "Pause": pause}));
    }
    session.put(&format!("/v1/deployment/promote/{deployment}"), json!({"DeploymentID": deployment, "All": true}));
    wait_for_success(session, 1);
    let old = session.wait_for_allocs("web", "complete", 1).remove(0);
    session.get(&format!("/v1/allocation/{old}"));
    session.get("/v1/job/web/versions?diffs=true");
    session.put(&format!("/v1/deployment/fail/{deployment}"), json!({"DeploymentID": deployment}));
    session.put(&format!("/v1/deployment/unblock/{deployment}"), json!({"DeploymentID": deployment}));

    session.put("/v1/job/web/versions/good/tag", json!({"Version": 1, "Description": "d"}));
    session.put("/v1/job/web/stable", json!({"JobID": "web", "JobVersion": 0, "Stable": true}));
    session.get("/v1/job/web");
    session.delete("/v1/job/web/versions/good/tag");
    session.put("/v1/job/web/revert", json!({"JobID": "web", "JobVersion": 1}));
    session.put("/v1/job/web/revert", json!({"JobID": "web", "JobVersion": 0}));
    let deployment = wait_for_canary(session, 2);
    session.put(&format!("/v1/deployment/fail/{deployment}"), json!({"DeploymentID": deployment}));
    wait_for_success(session, 3);
    session.get(&format!("/v1/deployment/{deployment}"));

    session
        .put("/v1/job/web/scale", json!({"Count": 2, "Target": {"Group": "site"}, "Message": "m", "Meta": {"a": "b"}}));
    wait_for_success(session, 4);
    let running = session.wait_for_allocs("web", "running", 2);
    session.get("/v1/job/web/scale");
    session.put("/v1/job/web/evaluate", json!({"JobID": "web"}));
    session.put(&format!("/v1/allocation/{}/stop", running[0]), json!(null));
    session.wait(&format!("/v1/allocation/{}", running[0]), "its end", |it| it["ClientStatus"] == "complete");
    session.wait_for_allocs("web", "running", 2);

    session.delete("/v1/job/web");
    session.wait_for_allocs("web", "running", 0);
    session.wait_for_scheduler();
    session.get("/v1/jobs");
    session.get(&format!("/v1/client/allocation/{}/gc", running[1]));
    session.delete("/v1/job/web?purge=true");
    session.delete("/v1/job/none");
}
