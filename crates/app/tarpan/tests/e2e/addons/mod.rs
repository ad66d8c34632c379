//! Add-ons, with real hooks and processes.

mod converge;
mod example;
mod faults;
mod inputs;
mod sandbox;
mod watches;

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use tarpan_testkit::{ProcessOutput, Scratch, process, wait_for};

use crate::harness::{Agent, Setup};

/// What every hook of these tests can call. A gate holds a hook until the test opens it.
const PRELUDE: &str = r#"
set_value() { echo "{\"op\":\"add\",\"path\":\"$1\",\"value\":$2}" >>"$VALUES_JSON_PATCH_PATH"; }
set_config() { echo "{\"op\":\"add\",\"path\":\"$1\",\"value\":$2}" >>"$CONFIG_VALUES_JSON_PATCH_PATH"; }
note() { echo "{\"operation\":\"CreateOrUpdate\",\"object\":{\"kind\":\"Variable\",\"Path\":\"$1\",\"Items\":{\"a\":\"b\"}}}" >>"$KUBERNETES_PATCH_PATH"; }
binding() { jq -r '.[0].binding' "$BINDING_CONTEXT_PATH"; }
gate() { until tarpan var get "open/$1" >/dev/null 2>&1; do tarpan var put -force "at/$1" a=b >/dev/null; sleep 0.1; done; }
"#;

const KIND: &str = "kind: CustomResourceDefinition
spec:
  names: {kind: Thing}
  versions: [{name: v1, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
";

fn setup() -> Setup {
    Agent::setup().server_only().config("server { addons { enabled = true } }")
}

/// A bundle's folder.
pub struct Folder(Scratch);

impl Folder {
    pub fn new(values: &str) -> Self {
        let folder = Self(Scratch::new());
        folder.file("modules/values.yaml", values);
        folder
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn file(&self, path: &str, text: &str) -> &Self {
        self.0.write(path, text);
        self
    }

    fn script(&self, path: &str, text: &str) -> &Self {
        set_permissions(self.0.write(path, text), Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn hook(&self, path: &str, bindings: &str, body: &str) -> &Self {
        let config =
            format!("if [ \"$1\" = --config ]; then cat <<'END'\nconfigVersion: v1\n{bindings}\nEND\nexit; fi");
        self.script(path, &format!("#!/bin/sh\nset -e\n{config}{PRELUDE}{body}\n"))
    }

    /// A job that nothing places, since these agents have no node. `meta` goes into its block.
    fn job(&self, module: &str, id: &str, meta: &str) -> &Self {
        let task = crate::harness::shell_task("main", "sleep 600", "");
        let text = format!("job \"{id}\" {{\nmeta {{\n{meta}\n}}\ngroup \"main\" {{\n{task}\n}}\n}}\n");
        self.file(&format!("modules/{module}/templates/{id}.nomad.hcl"), &text)
    }

    #[track_caller]
    pub fn apply(&self, agent: &Agent) -> ProcessOutput {
        agent.tarpan(&["addon", "apply", self.path()])
    }
}

fn logs(agent: &Agent) -> Vec<String> {
    let lines = agent.list("/v1/addons/logs");
    lines.iter().filter(|line| line["Hook"] != "").map(|line| line["Text"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn wait_for_log(agent: &Agent, text: &str) -> Vec<String> {
    wait_for(&format!("a hook prints {text:?}"), || {
        Some(logs(agent)).filter(|lines| lines.iter().any(|line| line.contains(text)))
    })
}

#[track_caller]
fn wait_for_state(agent: &Agent, state: &str) -> Value {
    agent.wait_for_json("/v1/addons", state, |status| status["State"] == state)
}

fn module(agent: &Agent, name: &str) -> Value {
    agent.get("/v1/addons")["Modules"].as_array().unwrap().iter().find(|module| module["Name"] == name).unwrap().clone()
}

/// Whether any process has this text in its command line. One in a sandbox shows no path of the test's own.
fn is_running(marker: &str) -> bool {
    let mut pids =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.any(|pid| process::command_line(pid).contains(marker))
}

fn exists(agent: &Agent, path: &str) -> bool {
    agent.request("GET", path, "").status == 200
}

fn put_variable(agent: &Agent, path: &str) {
    agent.put(&format!("/v1/var/{path}"), &serde_json::json!({"Items": {"a": "b"}}));
}

#[track_caller]
fn wait_for_variable(agent: &Agent, path: &str) {
    agent.wait_for_json(&format!("/v1/var/{path}"), "the variable", |_| true);
}

/// `id:version` of each, with `!` after one that is stopped.
fn jobs(agent: &Agent) -> String {
    let describe = |stub: &Value| {
        let job = agent.get(&format!("/v1/job/{}", stub["ID"].as_str().unwrap()));
        format!("{}:{}{}", job["ID"].as_str().unwrap(), job["Version"], if job["Stop"] == true { "!" } else { "" })
    };
    agent.list("/v1/jobs").iter().map(describe).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in:\n{text}");
}
