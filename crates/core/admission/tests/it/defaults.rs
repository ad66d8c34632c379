//! What an admitted job holds where Tarpan has its own way, and the forms in which clients send one.

use serde_json::{Value, json};
use tarpan_admission::{AdmissionSettings, admit};

use crate::{admit_default, admitted, diffs, written};

#[test]
fn the_smallest_json_job_in_any_letter_case_equals_its_job_file() {
    let task = json!({"name": "t", "DRIVER": "raw_exec", "config": {"command": "x"}, "User": null, "Vault": null});
    let job =
        json!({"id": "j", "Type": "", "Priority": 0, "VaultToken": "", "taskgroups": [{"name": "g", "tasks": [task]}]});
    assert_eq!(admit_default(job).unwrap(), admitted(""));
}

#[test]
fn a_job_read_back_from_the_api_is_the_same_job() {
    for parts in [diffs::AFTER, "type = \"batch\"", "type = \"system\"", "update { max_parallel = 0 }"] {
        let job = admitted(parts).job;
        let stored = tarpan_model::job::Job { version: 3, create_index: 7, ..job.clone() };
        let answer = tarpan_wire::job::Job { spec: stored.into(), state: Default::default() };
        let again = admit_default(serde_json::to_value(answer).unwrap()).unwrap();
        assert_eq!((again.job, again.warnings), (job, Vec::new()));
    }
}

#[test]
fn ports_in_resources_move_to_the_group_and_stay_published() {
    let job = admitted(
        r#"| | driver = "docker"; config { image = "i"; port_map { a = 80 } }
        resources { network { port "a" {}; port "b" { static = 53 } } }; service { port = "b" }"#,
    )
    .job;
    let group = &job.task_groups[0];
    assert_eq!(Vec::from_iter(group.networks[0].ports().map(|port| (&*port.label, port.value))), [("b", 53), ("a", 0)]);
    assert_eq!(group.tasks[0].config["ports"], json!(["b"]));
    assert!(group.constraints.is_empty() && group.tasks[0].constraints.is_empty());
}

#[test]
fn tasks_that_share_a_label_in_resources_each_keep_their_own_port() {
    let task = r#"driver = "docker"; config { image = "i"; args = ["${NOMAD_PORT_http}"]; port_map { http = 80 } }
        env { URL = "http://${NOMAD_ADDR_http}/" }; resources { network { port "http" {} } }; service { port = "http" }"#;
    let job = admitted(&format!("| task \"u-1\" {{ {task} }} | {task}")).job;
    let (group, task) = (&job.task_groups[0], &job.task_groups[0].tasks[1]);
    assert_eq!(Vec::from_iter(group.networks[0].ports().map(|port| &port.label)), ["u_1_http", "t_http"]);
    assert_eq!(task.services[0].port_label, "t_http");
    assert_eq!(task.config["port_map"], json!([{"t_http": 80}]));
    assert_eq!(task.env["NOMAD_PORT_http"], "${NOMAD_PORT_t_http}");
    assert_eq!(task.env["URL"], "http://${NOMAD_ADDR_t_http}/");
    assert_eq!(admit_default(serde_json::to_value(&job).unwrap()).unwrap().job, job);
}

#[test]
fn the_settings_set_the_region_and_the_bounds() {
    let settings = AdmissionSettings {
        region: Some("eu".into()),
        default_priority: 7,
        max_priority: 200,
        max_count: 2,
        ..AdmissionSettings::default()
    };
    let job = admit(written("region = \"global\""), &settings).unwrap().job;
    assert_eq!((&*job.region, job.priority), ("eu", 7));
    assert_eq!(admit(written("priority = 200"), &settings).unwrap().job.priority, 200);
    assert!(admit(written("| count = 3"), &settings).is_err());
    assert_eq!(admit(written("region = \"us\""), &AdmissionSettings::default()).unwrap().job.region, "us");
}

#[test]
fn whatever_is_put_in_a_field_there_is_no_panic_and_an_admitted_job_is_stable() {
    fn places(value: &Value, path: String, found: &mut Vec<String>) {
        match value {
            Value::Array(items) => items.iter().enumerate().for_each(|(i, v)| places(v, format!("{path}/{i}"), found)),
            Value::Object(fields) => fields.iter().for_each(|(key, v)| places(v, format!("{path}/{key}"), found)),
            _ => {}
        }
        found.push(path);
    }
    let original = written(diffs::AFTER);
    let mut all = Vec::new();
    places(&original, String::new(), &mut all);
    let values = json!([null, "", 0, -1, 7, i64::MAX, i64::MIN, 1.5, true, "é${", "../..", "batch", [], [null], [{}], {}, {"a": {}}]);
    let values = values.as_array().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut admitted = 0;
    for _ in 0..1000 {
        let (mut job, place, value) =
            (original.clone(), &all[rng.usize(..all.len())], &values[rng.usize(..values.len())]);
        *job.pointer_mut(place).unwrap() = value.clone();
        if let Ok(first) = admit_default(job) {
            let again = admit_default(serde_json::to_value(&first.job).unwrap()).map(|again| again.job);
            assert_eq!(again, Ok(first.job), "{place} = {value}");
            admitted += 1;
        }
    }
    assert!((100..900).contains(&admitted), "{admitted}");
}

#[test]
fn the_manuals_example_is_admitted_without_a_warning() {
    let manual = include_str!("../../../../../docs/job-files.md");
    let example = manual.split("```hcl").nth(1).unwrap().split("```").next().unwrap();
    let admitted = admit_default(tarpan_jobspec::parse("manual", example, &Default::default()).unwrap().job).unwrap();
    assert_eq!(admitted.warnings, []);
    assert_eq!(admitted.job.task_groups[0].tasks[0].config["ports"], json!(["admin", "http"]));
}
