//! The routes that no command line uses, or not in full.

use serde_json::{Value, json};

use super::{column, job, refused, server};
use crate::harness::{Agent, SLEEPER, shell_job, shell_task};

#[test]
fn a_job_file_is_parsed_with_its_variables() {
    let agent = server();
    let source = format!("variable \"n\" {{}}\n{}", shell_job("a", "batch", "echo ${var.n}"));
    let parse = |canonical| {
        agent.put("/v1/jobs/parse", &json!({"JobHCL": source, "Variables": "n = 7", "Canonicalize": canonical}))
    };
    assert_eq!(parse(false)["TaskGroups"][0]["Tasks"][0]["Config"]["args"][1], "echo 7");
    assert_eq!((&parse(false)["Priority"], &parse(true)["Priority"]), (&Value::Null, &json!(50)));
}

#[test]
fn a_variable_is_guarded_by_its_index_and_its_lock() {
    let agent = server();
    let items = |value: &str| json!({"Items": {"k": value}});
    let created = agent.put("/v1/var/a/b?cas=0", &items("first"))["ModifyIndex"].clone();
    refused(&agent, "PUT", "/v1/var/a/b?cas=0", &items("second").to_string(), 409, r#"{"k":"first"}"#);
    agent.put(&format!("/v1/var/a/b?cas={created}"), &items("second"));
    assert_eq!(agent.list("/v1/vars?prefix=a/")[0].get("Items"), None);

    let held = agent.put("/v1/var/a/b?lock-acquire", &json!({"Lock": {"TTL": "1h"}}));
    assert_eq!((&held["Items"]["k"], &held["Lock"]["TTL"]), (&json!("second"), &json!("1h0m0s")));
    for (method, path) in [("PUT", "/v1/var/a/b?lock-acquire"), ("PUT", "/v1/var/a/b"), ("DELETE", "/v1/var/a/b")] {
        let response = agent.request(method, path, &items("third").to_string());
        assert!(response.status == 409 && !response.body.contains("Lock"), "{response:?}");
    }
    let lock = json!({"Lock": held["Lock"]});
    agent.put("/v1/var/a/b?lock-renew", &lock);
    assert_eq!(agent.put("/v1/var/a/b?lock-release", &lock).get("Lock"), None);
    assert_eq!(agent.request("DELETE", "/v1/var/a/b", "").status, 204);
    assert!(agent.list("/v1/vars").is_empty());
}

#[test]
fn searches_and_scaling_policies_stay_in_their_namespace() {
    let agent = server();
    agent.put("/v1/namespace/team", &json!({}));
    let mut scaled = job("Web-Shop");
    scaled["Job"]["TaskGroups"][0]["Scaling"] = json!({"Min": 1, "Max": 3, "Policy": {"cooldown": "1m"}});
    agent.put("/v1/jobs", &scaled);
    agent.put("/v1/jobs?namespace=team", &job("Web-Other"));

    let found = agent.put("/v1/search", &json!({"Prefix": "Web", "Context": "all"}));
    assert_eq!((&found["Matches"]["jobs"], &found["Truncations"]["jobs"]), (&json!(["Web-Shop"]), &json!(false)));
    let found = agent.put("/v1/search/fuzzy?namespace=*", &json!({"Text": "b-o", "Context": "jobs"}));
    assert_eq!(found["Matches"], json!({"jobs": [{"ID": "Web-Other", "Scope": ["team", "Web-Other"]}]}));

    assert!(agent.list("/v1/scaling/policies?namespace=team").is_empty());
    let id = &column(&agent, "/v1/scaling/policies?job=Web-Shop", "ID")[0];
    let policy = agent.get(&format!("/v1/scaling/policy/{id}"));
    assert_eq!((&policy["Max"], &policy["Policy"]["cooldown"]), (&json!(3), &json!("1m")));
    assert_eq!(column(&agent, "/v1/jobs/statuses?namespace=team", "ID"), ["Web-Other"]);
}

#[test]
fn the_catalogue_lists_healthy_instances_unless_asked_for_all() {
    let agent = Agent::start();
    agent.run_job(&format!(
        r#"job "web" {{
  group "main" {{
    count = 3
    network {{
      port "http" {{}}
    }}
    service {{
      name = "up"
      port = "http"
    }}
    service {{
      name = "down"
      port = "http"
      check {{
        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }}
    }}
    {}
  }}
}}"#,
        shell_task("main", SLEEPER, "")
    ));
    agent.wait_for_json("/v1/job/web/services", "six instances", |all| all[5].is_object());
    let names = |query: &str| agent.get(&format!("/v1/services{query}"))[0]["Services"].as_array().unwrap().len();
    assert_eq!((names(""), names("?health=any"), names("?health=any&filter=ServiceName==down")), (1, 2, 1));
    assert!(agent.list("/v1/service/down").is_empty());
    assert_eq!(agent.list("/v1/service/down?health=any")[2]["Healthy"], false);

    let choose = |count: usize| column(&agent, &format!("/v1/service/up?choose={count}%7Ckey"), "ID");
    assert_eq!(choose(9).len(), 3);
    assert_eq!(choose(2), choose(3)[..2]);
}

#[test]
fn a_revert_finds_its_tag_and_scaling_enforces_its_index() {
    let agent = server();
    for priority in [10, 20, 30] {
        let mut request = job("a");
        request["Job"]["Priority"] = priority.into();
        agent.put("/v1/jobs", &request);
    }
    agent.put("/v1/job/a/versions/good/tag", &json!({"Version": 1}));
    refused(&agent, "PUT", "/v1/job/a/revert", r#"{"TaggedVersion": "none"}"#, 404, "tag \"none\"");
    agent.put("/v1/job/a/revert", &json!({"TaggedVersion": "good"}));
    assert_eq!(agent.get("/v1/job/a")["Priority"], 20);
    let scale = r#"{"Count": 2, "Target": {"Group": "g"}, "EnforceIndex": true}"#;
    refused(&agent, "PUT", "/v1/job/a/scale", scale, 409, "Enforcing job modify index 0");
}
