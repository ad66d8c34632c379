//! The decisions are those of Nomad 1.11.3, except in `a_denial_wins_where_nomad_lets_a_grant_through`.

use serde_json::json;

use super::*;
use crate::capability::Keyword;

/// Gives the decision, which must be the same with the policies in reverse.
fn decision(policies: &[String], ask: impl Fn(&Acl) -> bool) -> bool {
    let policies: Vec<_> = policies.iter().map(|text| Policy::parse(text).unwrap()).collect();
    let decision = ask(&Acl::compile(&policies));
    assert_eq!(decision, ask(&Acl::compile(policies.iter().rev())));
    decision
}

fn ns(name: &str, policy: &str) -> String {
    format!("namespace {name:?} {{ policy = {policy:?} }}")
}

fn var(namespace: &str, path: &str, capability: &str) -> String {
    format!("namespace {namespace:?} {{ variables {{ path {path:?} {{ capabilities = [{capability:?}] }} }} }}")
}

fn lists_jobs(acl: &Acl) -> bool {
    acl.allows_namespace("prod-api", NamespaceCap::ListJobs)
}

#[test]
fn only_rights_in_a_single_namespace_make_it_the_callers_own() {
    let only = |rules: &str| Acl::compile([&Policy::parse(rules).unwrap()]).only_namespace().map(str::to_owned);
    let rule = |name: &str, policy: &str| format!("namespace {name:?} {{ policy = {policy:?} }}\n");
    let variables = "namespace \"b\" { variables { path \"x\" { capabilities = [\"read\"] } } }";
    assert_eq!(only(&(rule("a", "read") + &rule("*", "deny"))).as_deref(), Some("a"));
    for rules in [rule("a*", "read"), rule("a", "read") + &rule("b", "read"), rule("a", "read") + variables] {
        assert_eq!(only(&rules), None, "{rules}");
    }
}

#[test]
fn only_the_closest_namespace_rule_counts() {
    for (policies, expected) in [
        ([ns("*", "deny"), ns("prod-*", "read")], true),
        ([ns("*", "read"), ns("prod-*", "deny")], false),
        ([ns("prod*", "deny"), ns("*-api", "read")], false),
        ([ns("prod-api*", "deny"), ns("prod-api", "read")], true),
        ([ns("*", "read"), "namespace \"prod-api\" {}".into()], false),
        ([ns("*", "read"), var("prod-api", "a", "read")], false),
        ([ns("prod-api", "deny"), ns("prod-api", "write")], false),
    ] {
        assert_eq!(decision(&policies, lists_jobs), expected, "{policies:?}");
    }
}

#[test]
fn variables_have_rules_of_their_own() {
    for (policies, expected) in [
        (vec![ns("abc", "write")], [false, false, false]),
        (vec![var("abc", "a/*", "write")], [false, false, true]),
        (vec![var("abc", "a/*", "read")], [true, true, false]),
        (vec![var("*", "a/b", "read"), var("abc", "z", "read")], [true, true, false]),
        (vec![var("*", "a/b", "read"), var("abc", "*", "deny")], [false, false, false]),
        (vec![var("abc", "a/b", "list"), var("abc", "*", "read")], [false, true, false]),
    ] {
        let wanted = [VariableCap::Read, VariableCap::List, VariableCap::Write];
        assert_eq!(
            wanted.map(|cap| decision(&policies, |acl| acl.allows_variable("abc", "a/b", cap))),
            expected,
            "{policies:?}"
        );
    }
}

#[test]
fn a_denial_wins_where_nomad_lets_a_grant_through() {
    assert!(!decision(&[ns("prod*", "read"), ns("*-api", "deny")], lists_jobs));
    for denial in [var("abc", "*", "deny"), var("*", "a/b", "deny"), ns("abc", "deny")] {
        assert!(!decision(&[var("abc", "*", "read"), denial], |acl| acl.allows_variable(
            "abc",
            "a/b",
            VariableCap::Read
        )));
    }
}

#[test]
fn levels_add_up_and_a_denial_overrides_them() {
    let node = |policy: &str| format!("node {{ policy = {policy:?} }}");
    assert!(decision(&[node("read"), node("write")], |acl| acl.allows(Area::Node, Access::Write)));
    assert!(
        decision(&[node("read")], |acl| acl.allows(Area::Node, Access::Read) && !acl.allows(Area::Node, Access::Write))
    );
    assert!(!decision(&[node("write"), node("deny")], |acl| acl.allows(Area::Node, Access::Read)));
    assert!(!decision(&[node("write")], |acl| acl.allows(Area::Agent, Access::Read)));
    let snapshots = ["operator { capabilities = [\"snapshot-save\"] }".into()];
    assert!(decision(&snapshots, |acl| acl.allows_operator(OperatorCap::SnapshotSave)
        && !acl.allows(Area::Operator, Access::Read)));
}

#[test]
fn a_policy_level_grants_its_capabilities_and_no_more() {
    let text = "namespace \"a\" { policy = \"write\" }\nnode_pool \"p*\" { policy = \"read\" }\nhost_volume \"v\" { policy = \"read\" }";
    let acl = Acl::compile([&Policy::parse(text).unwrap()]);
    assert!(
        acl.allows_namespace("a", NamespaceCap::PurgeJob) && !acl.allows_namespace("a", NamespaceCap::AllocNodeExec)
    );
    assert!(acl.sees_namespace("a") && !acl.sees_namespace("b") && !acl.sees_namespace("*"));
    assert!(
        acl.allows_some_namespace(NamespaceCap::ReadJob) && !acl.allows_some_namespace(NamespaceCap::AllocNodeExec)
    );
    assert!(acl.allows_node_pool("p1", NodePoolCap::Read) && !acl.allows_node_pool("p1", NodePoolCap::Write));
    assert!(
        acl.allows_host_volume("v", HostVolumeCap::MountReadOnly)
            && !acl.allows_host_volume("v", HostVolumeCap::MountReadWrite)
    );
    assert!(lists_jobs(&Acl::management()) && !lists_jobs(&Acl::anonymous(None)));
}

#[test]
fn a_task_reads_its_own_variables_and_its_namespaces_services() {
    let task = Workload { namespace: "abc".into(), job: "j*".into(), group: "g".into(), task: "t".into() };
    let acl = Acl::workload(task.clone(), []);
    let reads = |acl: &Acl, path| acl.allows_variable("abc", path, VariableCap::Read);
    assert!(
        ["nomad/jobs", "nomad/jobs/j*", "nomad/jobs/j*/g", "nomad/jobs/j*/g/t"].iter().all(|path| reads(&acl, path))
    );
    assert!(!["nomad", "nomad/jobs/j2", "nomad/jobs/j*/h", "nomad/jobs/j*/g/t/u"].iter().any(|path| reads(&acl, path)));
    assert!(!acl.allows_variable("abc", "nomad/jobs", VariableCap::Write));
    assert!(!acl.allows_variable("other", "nomad/jobs", VariableCap::Read));
    assert!(acl.allows_reading_services("abc") && !acl.allows_reading_services("other"));
    assert!(!NamespaceCap::ALL.iter().any(|cap| acl.allows_namespace("abc", *cap)));

    let attached =
        [var("abc", "shared/*", "read"), var("abc", "nomad/jobs", "deny")].map(|text| Policy::parse(&text).unwrap());
    let acl = Acl::workload(task, &attached);
    assert!(reads(&acl, "shared/x") && reads(&acl, "nomad/jobs/j*") && !reads(&acl, "nomad/jobs"));
}

#[test]
fn hcl_and_json_give_nomads_rules_json() {
    let hcl = "\u{feff}namespace \"a\" {\r\n policy = \"scale\"\r\n variables { path \"x/*\" { capabilities = [\"read\"] } }\r\n}\r\n\
               operator { policy = \"read\" }\r\nplugin { policy = \"list\" }\r\nnode_pool \"p\" { policy = \"write\" }";
    let json = r#"{"namespace": {"a": {"policy": "scale", "variables": [{"path": {"x/*": {"capabilities": ["read"]}}}]}},
                   "operator": {"policy": "read"}, "plugin": {"policy": "list"}, "node_pool": [{"p": [{"policy": "write"}]}]}"#;
    for text in [hcl, json] {
        let scale = [
            "list-scaling-policies",
            "read-scaling-policy",
            "read-job-scaling",
            "scale-job",
            "read-job",
            "submit-recommendation",
        ];
        let variables = json!({ "Paths": [{ "PathSpec": "x/*", "Capabilities": ["read", "list"] }] });
        let expected = json!({
            "Namespaces": [{ "Name": "a", "Policy": "scale", "Capabilities": scale, "Variables": variables }],
            "NodePools": [{ "Name": "p", "Policy": "write", "Capabilities": ["delete", "read", "write"] }],
            "Operator": { "Policy": "read", "Capabilities": ["license-read", "keyring-read"] },
            "Plugin": { "Policy": "list" },
            "HostVolumes": null, "Agent": null, "Node": null, "Quota": null, "Raw": text,
        });
        assert_eq!(Policy::parse(text).unwrap().rules_json(), expected);
    }
}

#[test]
fn mistakes_are_refused_by_name() {
    for (text, expected) in [
        ("namespace \"a\" { polcy = \"deny\" }".into(), "did you mean `policy`?"),
        ("nod { policy = \"read\" }".into(), "did you mean `node`?"),
        (ns("a", "list"), "cannot be \"list\"; use deny, read, scale, write"),
        (ns("a_b", "read"), "is no valid name"),
        ("namespace { policy = \"read\" }".into(), "needs a name"),
        ("namespace \"a\" { capabilities = [\"read-jobs\"] }".into(), "did you mean \"read-job\"?"),
        ("namespace \"a\" { policy = \"deny\"\npolicy = \"read\" }".into(), "is set twice"),
        ("namespace \"a\" { variables {} }".into(), "needs at least one `path`"),
        (var("a", "/b", "read"), "start with `/`"),
        ("node {}".into(), "needs a `policy`"),
        ("node { policy = \"list\" }".into(), "use deny, read, write"),
        ("node { policy = \"read\" }\nnode { policy = \"write\" }".into(), "may appear only once"),
        ("sentinel { policy = \"read\" }".into(), "is not supported"),
    ] {
        let error = Policy::parse(&text).unwrap_err().to_string();
        assert!(error.starts_with("rules") && error.contains(expected), "{text}: {error}");
    }
}
