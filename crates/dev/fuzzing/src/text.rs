//! The languages that users write.

use serde_json::json;
use tarpan_acl::{Acl, NamespaceCap, Policy, VariableCap};
use tarpan_admission::{AdmissionSettings, admit};
use tarpan_filter::Filter;
use tarpan_jobspec::Options;
use tarpan_template::{Answer, Data, Delimiters, Dependency, Instance, Sources, Template, Variable};

pub(crate) const JOB: &str = include_str!("../../../../examples/proxy.nomad.hcl");
const LANGUAGE: &str = include_str!("../../../lang/jobspec/tests/it/files/language.nomad.hcl");

fn bytes<T: Into<Vec<u8>>>(texts: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    texts.into_iter().map(Into::into).collect()
}

/// Users see an error as text, so formatting it is fuzzed too.
fn accepted<T>(outcome: Result<T, impl ToString>) -> Option<T> {
    outcome.map_err(|error| assert!(!error.to_string().is_empty(), "a refusal gives no cause")).ok()
}

/// A job file in HCL2 or JSON, from its bytes to the job that would be stored.
pub(crate) fn job(input: &[u8]) -> bool {
    let admitted = || {
        let text = accepted(tarpan_jobspec::read_text("job", input))?;
        let parsed = accepted(tarpan_jobspec::parse("job", &text, &Options::default()))?;
        accepted(admit(parsed.job, &AdmissionSettings::default()))
    };
    admitted().is_some()
}

pub(crate) fn jobs() -> Vec<Vec<u8>> {
    let hello = include_str!("../../../../examples/hello.nomad.hcl");
    let as_json = tarpan_jobspec::parse("job", hello, &Options::default()).expect("the example is a job").job;
    let every_block = include_str!("../../../lang/jobspec/tests/it/files/every_block.nomad.hcl");
    bytes([hello, JOB, LANGUAGE, every_block, &as_json.to_string()])
}

/// One HCL2 expression, so that most of the time goes to the evaluator and its functions.
pub(crate) fn expression(input: &[u8]) -> bool {
    let expression = String::from_utf8_lossy(input);
    let text = format!("locals {{\nx = [{expression}\n]\n}}\njob \"j\" {{\n}}\n");
    accepted(tarpan_jobspec::parse("job", &text, &Options::default())).is_some()
}

pub(crate) fn expressions() -> Vec<Vec<u8>> {
    let lines = LANGUAGE.lines().map(str::trim).filter(|line| line.ends_with(',') && !line.contains("local."));
    bytes(lines.filter(|line| !line.contains("bcrypt") && !line.contains("rsadecrypt")))
}

pub(crate) fn hcl1(input: &[u8]) -> bool {
    accepted(tarpan_hcl1::parse_bytes("config", input)).is_some()
}

pub(crate) fn configs() -> Vec<Vec<u8>> {
    bytes([
        r#"plugin "docker" { on = true, ports = [1, -2.5, 0x1f, 0755], "a.b" = "\t\u00e9\ud83d\ude00${f("x")}" }"#,
        "/* a */ client { # b\n  meta { k = <<-END\n    x\n    END\n  } // c\n}",
        r#"{"server": [{"enabled": true, "name": null}]}"#,
    ])
}

struct Cluster;

impl Sources for Cluster {
    fn env(&self, name: &str) -> Option<String> {
        (name == "FOO").then(|| "bar".into())
    }

    fn get(&self, dependency: &Dependency) -> Answer {
        let instance = |port| Instance { name: "web".into(), port, tags: vec!["v1".into()], ..Instance::default() };
        Answer::Found(match dependency {
            Dependency::Service { .. } => Data::Instances(vec![instance(80), instance(81)]),
            Dependency::Variable { .. } => {
                Data::Variable(Variable { items: [("user".into(), "root".into())].into(), ..Variable::default() })
            }
            Dependency::Key { .. } => Data::Bytes(b"8080".into()),
            Dependency::Keys { prefix } => Data::Keys([(format!("{prefix}db/host"), b"db1".into())].into()),
            Dependency::Nodes => return Answer::Pending,
            _ => return Answer::Absent,
        })
    }
}

pub(crate) fn template(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    accepted(tarpan_template::parse_env_file(input));
    accepted(Template::parse(&text, Delimiters::default()).and_then(|template| template.render(&Cluster))).is_some()
}

pub(crate) fn templates() -> Vec<Vec<u8>> {
    let cases: Vec<(String, Option<String>)> =
        serde_json::from_str(include_str!("../../../lang/template/tests/it/nomad.json")).expect("a list of cases");
    // Password hashes are slow on purpose.
    bytes(cases.into_iter().map(|(text, _)| text).filter(|text| !text.contains("htpasswd") && !text.contains("bcrypt")))
}

/// Also checks that `not` gives the opposite answer.
pub(crate) fn filter(input: &[u8]) -> bool {
    let record = json!({
        "ID": "web", "Priority": 50, "Stop": false, "Periodic": null, "Datacenters": ["dc1", "*"],
        "Meta": {"a/b": "c"}, "TaskGroups": [{"Name": "g", "Tasks": [{"Config": {"args": []}}]}, {"Name": "h"}],
    });
    let holds = |text: &str| accepted(Filter::parse(text).and_then(|filter| filter.matches(&record, &["NodeID"])));
    let text = String::from_utf8_lossy(input);
    let Some(answer) = holds(&text) else { return false };
    assert_ne!(holds(&format!("not ({text} )")), Some(answer));
    true
}

pub(crate) fn filters() -> Vec<Vec<u8>> {
    bytes([
        r#"ID != "w\u0065b" and not (Priority == 50.5 or Stop == true) and NodeID is empty"#,
        r#""/Meta/a~1b" == c or TaskGroups["1"].Name matches `^h.*$` or Periodic is not nil"#,
        r#"any TaskGroups as i, g { all g.Tasks as t { t.Config contains args } } and "*" not in Datacenters"#,
    ])
}

/// Also checks that no policy can grant what another denies.
pub(crate) fn policy(input: &[u8]) -> bool {
    let Some(policy) = accepted(Policy::parse(&String::from_utf8_lossy(input))) else { return false };
    policy.rules_json();
    Acl::compile([&policy]).allows_variable("prod", "app/db", VariableCap::Read);
    let deny = Policy::parse(r#"namespace "prod" { policy = "deny" }"#).expect("a valid policy");
    assert!(!Acl::compile([&policy, &deny]).allows_namespace("prod", NamespaceCap::ReadJob));
    true
}

pub(crate) fn policies() -> Vec<Vec<u8>> {
    bytes([
        r#"namespace "pro*" { policy = "write" variables { path "app/*" { capabilities = ["read", "list"] } } }"#,
        r#"namespace "prod" { capabilities = ["read-job"] } node { policy = "read" } operator { policy = "deny" }"#,
        r#"{"node_pool": {"gpu-*": {"policy": "write"}}, "host_volume": {"*": {"policy": "read"}}}"#,
    ])
}
