//! Jobs that would take far longer to check than to read.

use serde_json::{Value, json};

use crate::{admit_default, written};

const TOO_COSTLY: &str = "more than 64 million steps";

/// The refusal of a job to whose one group these fields are added.
fn refusal(job: Value, group: Value) -> String {
    let mut written = written("");
    written.as_object_mut().unwrap().extend(job.as_object().cloned().unwrap_or_default());
    written["TaskGroups"][0].as_object_mut().unwrap().extend(group.as_object().cloned().unwrap());
    admit_default(written).unwrap_err().to_string()
}

fn tasks(count: usize, config: Value) -> Value {
    (0..count).map(|n| json!({"Name": format!("t{n}"), "Driver": "docker", "Config": config})).collect()
}

fn ports(count: usize) -> Value {
    json!([{"DynamicPorts": (0..count).map(|n| json!({"Label": format!("p{n}")})).collect::<Value>()}])
}

#[test]
fn work_that_is_repeated_for_each_task_port_or_name_is_counted_beforehand() {
    let keys: Vec<_> = (0..2000).map(|n| format!("k{n}")).collect();
    let parameterized = json!({"Type": "batch", "ParameterizedJob": {"MetaOptional": keys}});
    let unknown: String = (0..200).map(|n| format!("${{A{n}}}")).collect();
    let shared =
        json!({"Name": "t".repeat(200), "Resources": {"Networks": ports(16)}, "Env": {"A": "x".repeat(2_000_000)}});
    let too_many_keys = refusal(parameterized, json!({"Tasks": tasks(1000, json!({"image": "${A}"}))}));
    assert!(too_many_keys.contains("more than 16 MiB"), "{too_many_keys:.500}");
    for (job, group) in [
        (
            Value::Null,
            json!({"Networks": ports(1000), "Tasks": tasks(1, json!({"image": "x", "ports": vec!["p0"; 70_000]}))}),
        ),
        (Value::Null, json!({"Tasks": tasks(1, json!({"image": unknown, "args": ["x".repeat(2_000_000)]}))})),
        (Value::Null, json!({"Networks": ports(16), "Tasks": [shared]})),
    ] {
        let refusal = refusal(job, group);
        assert!(refusal.contains(TOO_COSTLY), "{refusal:.500}");
    }
}

#[test]
fn only_the_first_mistakes_get_a_hint() {
    let misspelt: Vec<_> = (0..50).map(|n| format!("pp{n}")).collect();
    let group = json!({"Networks": ports(50), "Tasks": tasks(1, json!({"image": "x", "ports": misspelt}))});
    let refusal = refusal(Value::Null, group);
    assert_eq!((refusal.matches("has no port").count(), refusal.matches("did you mean").count()), (50, 10));
}

#[test]
fn names_that_hold_each_other_do_not_multiply_in_a_services_name() {
    let task = json!({"Name": "t".repeat(200), "Driver": "docker", "Services": [{"Name": "${BASE}".repeat(73)}]});
    let group = json!({"Name": "${TASK}".repeat(73), "Tasks": [task]});
    let refusal = refusal(json!({"Name": "${JOB}${TASKGROUP}".repeat(28)}), group);
    assert!(refusal.contains("cannot be used in DNS") && !refusal.contains(TOO_COSTLY), "{refusal}");
}
