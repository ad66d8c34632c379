use serde_json::{Value, json};

use super::*;

/// Of a job with one group and one task, to which these fields are added.
fn verdict(job: Value, group: Value, task: Value) -> String {
    let over = |mut base: Value, more: Value| {
        base.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        base
    };
    let task = over(json!({"Name": "t", "Resources": {"MemoryMB": 300}}), task);
    let group = over(json!({"Name": "g", "Count": 1, "Tasks": [task]}), group);
    let job: Job = serde_json::from_value(over(json!({"ID": "j", "TaskGroups": [group]}), job)).unwrap();
    validate(&job).map_or_else(|violation| violation.to_string(), |()| "valid".into())
}

#[track_caller]
fn expect(verdict: String, words: &str) {
    assert!(verdict.contains(words), "{verdict}");
}

fn of_group(group: Value) -> String {
    verdict(Value::Null, group, Value::Null)
}

fn of_task(task: Value) -> String {
    verdict(Value::Null, Value::Null, task)
}

#[test]
fn each_number_is_valid_at_its_limit_and_refused_past_it() {
    type Case = fn(usize) -> String;
    fn tasks(count: usize, key: &str) -> String {
        let task = |count| json!({key: vec![json!({}); count], "Resources": {"MemoryMB": 300}});
        of_group(json!({"Tasks": [task(count / 2), task(count - count / 2)]}))
    }
    let cases: [(Case, usize, &str); 14] = [
        (|n| of_group(json!({"Count": 7, "Update": {"Canary": n}})), 1007, "by at most 1000"),
        (|n| of_group(json!({"Update": {"MaxParallel": n}})), 1_000_000, "update: max_parallel must be at most"),
        (|n| of_group(json!({"Migrate": {"MaxParallel": n}})), 1_000_000, "migrate: max_parallel must be at most"),
        (|n| of_group(json!({"ReschedulePolicy": {"Attempts": n}})), 10_000, "attempts must be at most 10000"),
        (|n| of_group(json!({"Networks": [{"DynamicPorts": vec![json!({}); n]}]})), 2000, "ports must be at most"),
        (|n| of_group(json!({"Services": [{"Checks": vec![json!({}); n]}]})), 2000, "checks must be at most"),
        (|n| tasks(n, "Services"), 2000, "services must be at most"),
        (|n| tasks(n, "Templates"), 2000, "templates must be at most"),
        (|n| tasks(n, "Artifacts"), 2000, "artifacts must be at most"),
        (|n| of_task(json!({"Resources": {"Cores": n}})), 8192, "cores must be at most"),
        (|n| of_task(json!({"LogConfig": {"MaxFiles": n}})), 10_000, "max_files must be at most"),
        (|n| of_task(json!({"LogConfig": {"MaxFileSizeMB": n}})), 1_000_000, "max_file_size must be at most"),
        (|n| of_task(json!({"RestartPolicy": {"Attempts": n, "Delay": 1 << 30}})), 1_000_000, "attempts must be"),
        (|n| of_task(json!({"RestartPolicy": {"Attempts": n, "Interval": i64::MAX}})), 1000, "a delay under 100ms"),
    ];
    for (case, limit, words) in cases {
        assert_eq!(case(limit), "valid", "{words}");
        expect(case(limit + 1), words);
    }
}

#[test]
fn restarts_with_neither_a_delay_nor_an_interval_are_refused() {
    expect(of_task(json!({"RestartPolicy": {"Attempts": 1}})), "a delay under 100ms");
    expect(of_task(json!({"RestartPolicy": {"Mode": "delay"}})), "a delay under 100ms");
}

#[test]
fn every_field_that_a_node_expands_is_measured() {
    let (meta, big) = (json!({"Meta": {"K": "x".repeat(100_000)}}), "${NOMAD_META_K}".repeat(11));
    let check = |check: Value| json!({"Services": [{"Checks": [check]}]});
    let mut in_both: Vec<_> = ["Name", "PortLabel", "Address"].map(|key| json!({"Services": [{key: big}]})).into();
    in_both.extend(["Tags", "CanaryTags"].map(|key| json!({"Services": [{key: [big]}]})));
    in_both.extend(["Meta", "CanaryMeta"].map(|key| json!({"Services": [{key: {&big: ""}}]})));
    let texts = "Name Command Path Protocol PortLabel InitialStatus TLSServerName Method GRPCService Body";
    in_both.extend(texts.split(' ').map(|key| check(json!({key: big}))));
    in_both.extend([
        check(json!({"Args": [big]})),
        check(json!({"Header": {"a": [big]}})),
        json!({"Meta": {"a": big}}),
    ]);
    let in_task = [
        json!({"User": big}),
        json!({"Env": {"A": big}}),
        json!({"Config": {"labels": [{&big: 1}]}}),
        json!({"Config": {"args": [big]}}),
        json!({"Identity": {"Filepath": big}}),
        json!({"DispatchPayload": {"File": big}}),
        json!({"VolumeMounts": [{"Volume": big}]}),
        json!({"VolumeMounts": [{"Destination": big}]}),
        json!({"Artifacts": [{"GetterSource": big}]}),
        json!({"Artifacts": [{"RelativeDest": big}]}),
        json!({"Artifacts": [{"GetterOptions": {"a": big}}]}),
        json!({"Artifacts": [{"GetterHeaders": {"a": big}}]}),
        json!({"Templates": [{"SourcePath": big}]}),
        json!({"Templates": [{"DestPath": big}]}),
        json!({"Templates": [{"ChangeScript": {"Args": [big]}}]}),
    ];
    let in_group = [json!({"Networks": [{"Hostname": big}]}), json!({"Networks": [{"DNS": {"Searches": [big]}}]})];
    for task in in_both.iter().chain(&in_task) {
        expect(verdict(meta.clone(), Value::Null, task.clone()), "more than 1 MiB");
    }
    for group in in_both.iter().chain(&in_group) {
        expect(verdict(meta.clone(), group.clone(), Value::Null), "more than 1 MiB");
    }
}

#[test]
fn values_that_double_are_refused_and_a_long_chain_that_does_not_grow_is_valid() {
    let chain = |length: usize, first: &str, times: usize| {
        let link = |n: usize| (format!("k{n:04}"), format!("${{NOMAD_META_k{:04}}}", n - 1).repeat(times));
        let meta: Labels = (1..length).map(link).chain([("k0000".into(), first.into())]).collect();
        of_task(json!({"Meta": meta}))
    };
    expect(chain(40, "x", 2), "meta \"k0020\": the environment and settings expand to more than 4096 KiB");
    assert_eq!(chain(40, "", 2), "valid");
    assert_eq!(chain(2000, "x", 1), "valid");
}

#[test]
fn what_is_small_alone_is_refused_when_it_is_multiplied() {
    let meta = json!({"Meta": {"K": "x".repeat(100_000)}});
    let small_task = json!({"Resources": {"MemoryMB": 10}, "Env": {"A": "${NOMAD_META_K}".repeat(6)}});
    expect(verdict(meta.clone(), Value::Null, small_task), "more than 640 KiB");
    expect(verdict(meta.clone(), json!({"Tasks": vec![json!({}); 200]}), Value::Null), "16 MiB, the limit for a job");
    let tags = |count| json!({"Services": [{"Tags": vec!["${NOMAD_META_K}"; count]}]});
    expect(verdict(meta.clone(), Value::Null, tags(3)), "256 KiB, the limit for services");
    expect(verdict(meta.clone(), json!({"Tasks": vec![tags(2); 25]}), Value::Null), "the limit is 4096 KiB");
    expect(verdict(meta, json!({"Count": 11_000}), tags(1)), "the limit is 1024 MiB");
    assert_eq!(of_group(json!({"Count": 1_000_000})), "valid");
}

#[test]
fn a_large_job_may_launch_each_minute_but_not_each_second() {
    let with = |spec: &str| {
        let template = json!({"Templates": [{"EmbeddedTmpl": "x".repeat(200_000)}]});
        verdict(json!({"Periodic": {"Enabled": true, "Spec": spec}}), Value::Null, template)
    };
    assert_eq!(with("* * * * *"), "valid");
    expect(with("* * * * * * *"), "60 a minute of 19");
}
