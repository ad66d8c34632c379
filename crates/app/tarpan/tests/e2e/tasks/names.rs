//! The `${…}` names, from admission through the scheduler to the running task.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tarpan_testkit::wait_for;

use crate::harness::Agent;

const VARIABLES: &str = "ALLOC_ID SHORT_ALLOC_ID ALLOC_NAME ALLOC_INDEX JOB_ID JOB_NAME JOB_PARENT_ID GROUP_NAME TASK_NAME \
    NAMESPACE REGION DC CPU_LIMIT CPU_CORES MEMORY_LIMIT MEMORY_MAX_LIMIT ALLOC_DIR TASK_DIR SECRETS_DIR UNIX_ADDR TOKEN \
    META_given META_left-out META_left_out META_LEFT_OUT META_preset META_a.b META_A_B META_in_dc1 \
    PORT_my-port PORT_my_port ALLOC_PORT_my_port IP_my_port ADDR_my_port HOST_IP_my_port HOST_PORT_my_port HOST_ADDR_my_port";

/// Each spelling of each fact about the node that placement can use, with its value.
fn node_names(agent: &Agent) -> Vec<(&'static str, String)> {
    let spellings: [(&str, &[&str]); 7] = [
        (agent.node_id(), &["node.unique.id", r#"node["unique"]["id"]"#]),
        (&agent.name, &["node.unique.name"]),
        ("dc1", &["node.datacenter"]),
        ("default", &["node.pool"]),
        ("big", &["node.class", " node.class ", r#"node["class"]"#]),
        ("linux", &["attr.kernel.name", "node.attr.kernel.name", r#"attr["kernel.name"]"#, r#"attr.kernel["name"]"#]),
        ("r1", &["meta.a.io/rack", "node.meta.a.io/rack", r#"meta["a.io/rack"]"#]),
    ];
    spellings.iter().flat_map(|(value, names)| names.iter().map(|name| (*name, (*value).to_owned()))).collect()
}

#[test]
fn every_name_has_one_value_in_every_spelling_and_field() {
    let agent =
        Agent::setup().config(r#"client { node_class = "big", meta { "a.io/rack" = "r1", net = "default" } }"#).start();
    let of_node = node_names(&agent);
    let variables: Vec<_> = VARIABLES.split(' ').map(|name| format!("NOMAD_{name}")).collect();
    let spellings = |name: &String| [name.clone(), format!(" env.{name} "), format!("env[{name:?}]")];
    let others = of_node.iter().map(|(name, _)| *name).chain(["node.region"]).map(str::to_owned);
    let all: String = variables.iter().flat_map(spellings).chain(others).map(|name| format!("${{{name}}}|")).collect();

    let task = json!({
        "Name": "main",
        "Driver": "raw_exec",
        "Config": {"command": "/usr/bin/env", "args": [format!("IN_CONFIG={all}"), "/bin/sh", "-c", "exec sleep 600"]},
        "Env": {"IN_ENV": all},
        "Meta": {"in_meta": all},
        "Services": [{"Name": "names", "Tags": [all]}],
        "Templates": [{"DestPath": "local/${NOMAD_META_left_out}${node.class}", "EmbeddedTmpl": "x"}],
        "Identity": {"Env": true},
        "Resources": {"MemoryMB": 32, "MemoryMaxMB": 64},
    });
    // It prints its environment with no shell, which would drop the names that it cannot read.
    let mut printer = task.clone();
    (printer["Name"], printer["Services"]) = ("printer".into(), Value::Null);
    printer["Config"]["args"] = json!([format!("IN_CONFIG={all}")]);
    let constraints = of_node.iter().map(|(name, value)| json!({"LTarget": format!("${{{name}}}"), "RTarget": value}));
    let job = json!({
        "ID": "names",
        "Type": "batch",
        "Meta": {"preset": "kept", "a.b": "dotted", "in_${NOMAD_DC}": "named"},
        "ParameterizedJob": {"MetaRequired": ["given"], "MetaOptional": ["left-out", "preset"]},
        "Constraints": constraints.collect::<Value>(),
        "TaskGroups": [{
            "Name": "main",
            "Networks": [{"DynamicPorts": [{"Label": "my-port", "HostNetwork": "${meta[\"net\"]}"}]}],
            "Tasks": [task, printer],
        }],
    });
    assert_eq!(agent.put("/v1/jobs", &json!({"Job": job}))["Warnings"], "");
    let dispatched = agent.put("/v1/job/names/dispatch", &json!({"Meta": {"given": "yes"}}));
    let alloc = agent.only_alloc(dispatched["DispatchedJobID"].as_str().unwrap());
    agent.wait_for_task_event(&alloc, "printer", "Exit Code: 0");

    let printed = wait_for("the environment is in the log", || {
        Some(agent.alloc_file(&alloc, "alloc/logs/printer.stdout.0")).filter(|text| text.contains("IN_CONFIG="))
    });
    let env: BTreeMap<_, _> = printed.lines().filter_map(|line| line.split_once('=')).collect();
    let values = variables.iter().flat_map(|name| [env[name.as_str()]; 3]);
    let values = values.chain(of_node.iter().map(|(_, value)| value.as_str())).chain(["global"]);
    let expected: String = values.map(|value| format!("{value}|")).collect();
    for field in ["IN_CONFIG", "IN_ENV", "NOMAD_META_in_meta"] {
        assert_eq!(env[field], expected, "{field}");
    }
    assert_eq!(["given", "left_out", "preset"].map(|key| env[&*format!("NOMAD_META_{key}")]), ["yes", "", "kept"]);
    assert_eq!(env["NOMAD_TOKEN"].split('.').count(), 3);
    assert_eq!(agent.alloc_file(&alloc, "printer/local/big"), "x");

    let tag = agent.wait_for_instances("names", 1)[0]["Tags"][0].as_str().unwrap().to_owned();
    assert!(!tag.contains("${") && tag.starts_with(&alloc.id) && tag.ends_with("|r1|global|"), "{tag}");
}
