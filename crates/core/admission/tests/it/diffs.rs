//! What `job plan` shows.

use expect_test::expect;
use serde_json::Value;
use tarpan_admission::diff;
use tarpan_model::placement::GroupChanges;
use tarpan_wire::diff::DiffType;

use crate::admitted;

pub const BEFORE: &str = r#"meta { a = 1 }; datacenters = ["a", "b"]; constraint { attribute = "${meta.a}"; value = "b" }
    | network { port "p" {} }; service { name = "s"; port = "p"; tags = ["a", "b"]; provider = "nomad"
        check { type = "http"; path = "/"; interval = "1s"; timeout = "1s" } }
    | driver = "exec"; config { command = "x"; args = ["a", "b"] }; env { A = 1 }
      template { data = "x"; destination = "a" }; artifact { source = "http://a/b" }"#;
pub const AFTER: &str = r#"meta { a = 2 }; datacenters = ["a", "c"]; constraint { attribute = "${meta.a}"; value = "c" }
    | count = 2; restart { attempts = 1 }; update { canary = 1 }; volume "v" { type = "host"; source = "s" }
      network { port "p" {} }; service { name = "s"; port = "p"; tags = ["a", "c"]; provider = "nomad"
        check { type = "http"; path = "/x"; interval = "1s"; timeout = "1s" } }
    | driver = "exec"; config { command = "x"; args = ["a", "c", "d"] }; env { B = 1 }; kill_timeout = "7s"
      template { data = "y"; destination = "a" }; artifact { source = "http://a/c" }; resources { cpu = 5 }"#;

/// Every change in a diff, one a line, sorted. Settings that appear as `false` are left out.
pub fn lines(diff: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let list = |key: &str| diff[key].as_array().into_iter().flatten();
    if diff["Type"] == "None" || diff["Old"] == "" && diff["New"] == "false" {
        return Vec::new();
    }
    let name = text(&diff["Name"]);
    let change = diff.get("Old").map_or(String::new(), |old| format!(" {old} => {}", diff["New"]));
    let notes: String = list("Annotations").map(|note| format!(" ({})", text(note))).collect();
    let mut all = vec![format!("{name}: {}{change}{notes}", text(&diff["Type"]))];
    for inner in ["Fields", "Objects", "TaskGroups", "Tasks"].into_iter().flat_map(list) {
        all.extend(lines(inner).iter().map(|line| format!("{name}/{line}")));
    }
    all.sort();
    all
}

fn plan(before: &str, after: &str) -> String {
    let diff = diff::for_plan(Some(&admitted(before).job), &admitted(after).job, &Default::default());
    lines(&serde_json::to_value(diff).unwrap()).join("\n")
}

#[test]
fn a_job_does_not_differ_from_an_earlier_registration_of_itself() {
    let job = admitted(AFTER).job;
    let diff = diff::between(Some(&job), &tarpan_model::job::Job { version: 3, create_index: 4, ..job.clone() });
    let group = &diff.task_groups[0];
    assert_eq!([diff.kind, group.kind, group.tasks[0].kind], [DiffType::None; 3]);
}

#[test]
fn a_new_job_is_all_added_and_counts_come_from_the_scheduler() {
    let changes = [("g".into(), GroupChanges { place: 2, ..GroupChanges::default() })].into();
    let diff = diff::for_plan(None, &admitted(AFTER).job, &changes);
    assert_eq!(diff.task_groups[0].updates, [("create".to_owned(), 2)].into());
    assert_eq!(diff.task_groups[0].tasks[0].annotations, ["forces create"]);
    let lines = lines(&serde_json::to_value(diff).unwrap());
    assert!(lines.len() > 50 && lines.iter().all(|line| line.contains(": Added")), "{lines:#?}");
}

#[test]
fn each_change_says_what_it_forces() {
    let gone = r#"| count = 2; network { port "p" { to = 1 } } | action "a" { command = "x"; args = [1, 2] }"#;
    let kept =
        r#"depends_on { job = "db" } | network { port "p" { to = 2 } } | action "a" { command = "x"; args = [2, 1] }"#;
    expect![[r#"
        /DependsOn/Job: Added "" => "db"
        /DependsOn: Added
        /g/Count: Edited "2" => "1" (forces destroy)
        /g/Network/Dynamic Port/To: Edited "1" => "2"
        /g/Network/Dynamic Port: Edited
        /g/Network: Edited
        /g/t/Action/Args/Args[0]: Edited "1" => "2"
        /g/t/Action/Args/Args[1]: Edited "2" => "1"
        /g/t/Action/Args: Edited
        /g/t/Action: Edited
        /g/t: Edited (forces in-place update)
        /g: Edited
        : Edited"#]]
    .assert_eq(&plan(gone, kept));
    assert!(plan("", "| | env { EMPTY = \"\" }").contains("/g/t/Env[EMPTY]: Added"));
}
