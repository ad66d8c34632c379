//! The audit log.

use serde_json::{Value, json};

use super::{Guarded, ROOT, job};
use crate::harness::Agent;

fn with_sink(settings: &str) -> Guarded {
    Guarded::start(
        Agent::setup().server_only().config(&format!("audit {{\nenabled = true\nsink \"a\" {{\n{settings}\n}}\n}}")),
    )
}

#[test]
fn each_change_and_each_refusal_has_a_line_without_secrets() {
    let cluster = with_sink("");
    let token = cluster.token("ci", "namespace \"default\" { policy = \"write\" }");
    cluster.ok(&token, "PUT", "/v1/jobs", &job("default", "web"));
    cluster.ok(&token, "PUT", "/v1/job/web/plan", &job("default", "web"));
    cluster.get(&token, "/v1/jobs");
    cluster.put("/v1/var/db", &json!({"Items": {"password": "swordfish"}}));
    cluster.ask(ROOT, "PUT", "/v1/var/db?cas=swordfish", &json!({"Items": {"password": "swordfish"}}));
    cluster.ask(&token, "GET", "/v1/var/db", &Value::Null);
    cluster.ask(&token, "GET", "/v1/acl/policy/other", &Value::Null);
    cluster.ask("swordfish", "GET", "/v1/nodes", &Value::Null);

    let log = std::fs::read_to_string(cluster.agent.data_dir().join("audit/audit.log")).unwrap();
    assert!([ROOT, &token, "swordfish"].iter().all(|secret| !log.contains(secret)), "{log}");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let brief = |line: &Value| {
        let parts = [
            &line["Who"]["Kind"],
            &line["Who"]["Name"],
            &line["Method"],
            &line["Path"],
            &line["Namespace"],
            &line["Outcome"],
        ];
        parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    let expected = [
        "anonymous PUT /v1/acl/bootstrap done",
        "token Bootstrap Token PUT /v1/acl/policy/ci done",
        "token Bootstrap Token PUT /v1/acl/token done",
        "token ci PUT /v1/jobs default done",
        "token Bootstrap Token PUT /v1/var/db default done",
        "token Bootstrap Token PUT /v1/var/db default failed",
        "token ci GET /v1/var/db default refused",
        "token ci GET /v1/acl/policy/other refused",
        "unknown GET /v1/nodes refused",
    ];
    assert_eq!(lines.iter().map(brief).collect::<Vec<_>>(), expected);
    assert_eq!([&lines[3]["Target"], &lines[3]["From"]], ["web", "127.0.0.1"]);
    assert_eq!(lines[2]["Target"], lines[3]["Who"]["AccessorID"]);
}

#[test]
fn the_log_rotates_and_nothing_changes_while_it_cannot_be_written() {
    let mut cluster = with_sink("path = \"logs/audit\"\nrotate_bytes = 1\nrotate_max_files = 2");
    let write =
        |cluster: &Guarded, name: &str| cluster.ask(ROOT, "PUT", &format!("/v1/environment/{name}"), &Value::Null).0;
    assert_eq!(["a", "b", "c", "d"].map(|name| write(&cluster, name)), [200; 4]);
    let folder = cluster.agent.scratch.join("logs");
    let files: Vec<_> =
        folder.read_dir().unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert!(
        files.len() == 3 && ["b", "c", "d"].iter().all(|name| files.concat().contains(&format!("environment/{name}"))),
        "{files:?}"
    );

    std::fs::remove_dir_all(&folder).unwrap();
    assert_eq!(["e", "f"].map(|name| write(&cluster, name)), [200, 503]);
    cluster.child.wait_for_output("/v1/environment/e");
    assert_eq!(cluster.ask(ROOT, "GET", "/v1/environment/f", &Value::Null).0, 404);
    std::fs::create_dir(&folder).unwrap();
    assert_eq!(["f", "f"].map(|name| write(&cluster, name)), [503, 200]);
}
