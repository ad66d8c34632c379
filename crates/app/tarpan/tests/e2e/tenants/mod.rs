//! What one environment's task, or a user of the machine, can reach of another environment and of the agent.

mod containers;
mod directories;
mod repositories;
mod sandboxes;
mod upgrade;
mod volumes;

use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};
use tarpan_testkit::{ProcessOutput, run, wait_for};

use crate::harness::{Agent, Alloc};

const MARKER: &str = "marker-7f3a9c";
/// The end of a script that stays.
const STAY: &str = "echo ready; exec sleep 600";

/// A task that runs a shell script, with these keys over its own and over its config's.
fn task(name: &str, driver: &str, script: &str, keys: Value, config: Value) -> Value {
    let mut task = json!({
        "Name": name, "Driver": driver, "KillSignal": "SIGKILL", "Resources": {"CPU": 10, "MemoryMB": 32},
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
    });
    if driver == "docker" {
        task["Config"]["image"] = tarpan_testkit::docker::busybox_image().into();
    }
    merge(&mut task["Config"], config);
    merge(&mut task, keys);
    task
}

fn plain(driver: &str, script: &str) -> Value {
    task("main", driver, script, json!({}), json!({}))
}

/// The keys of a task that has the marker in `secrets/key`.
fn with_secret() -> Value {
    json!({"Templates": [{"DestPath": "secrets/key", "EmbeddedTmpl": MARKER}]})
}

fn merge(object: &mut Value, more: Value) {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
}

/// Runs a group that is tried once, in a job named `name`, and gives its newest allocation.
#[track_caller]
fn submit(agent: &Agent, environment: &str, name: &str, kind: &str, mut group: Value) -> Alloc {
    let once = json!({"Name": "main", "RestartPolicy": {"Attempts": 0, "Mode": "fail"}, "ReschedulePolicy": {"Attempts": 0, "Unlimited": false}});
    merge(&mut group, once);
    agent.put(&format!("/v1/namespace/{environment}"), &json!({"Name": environment}));
    let job = json!({"ID": name, "Namespace": environment, "Type": kind, "TaskGroups": [group]});
    let index =
        agent.put(&format!("/v1/jobs?namespace={environment}"), &json!({"Job": job}))["JobModifyIndex"].as_u64();
    wait_for("its allocation", || {
        let allocs = agent.list(&format!("/v1/job/{name}/allocations?namespace={environment}"));
        let stub = allocs.into_iter().find(|stub| stub["CreateIndex"].as_u64() >= index)?;
        Some(Alloc { id: stub["ID"].as_str()?.to_owned(), stub })
    })
}

/// Starts a service, and waits until each task has printed `ready`.
#[track_caller]
fn serve(agent: &Agent, environment: &str, name: &str, group: Value) -> Alloc {
    let alloc = submit(agent, environment, name, "service", group.clone());
    for task in group["Tasks"].as_array().unwrap() {
        wait_for_output(agent, &alloc, task["Name"].as_str().unwrap(), "ready");
    }
    alloc
}

fn output(agent: &Agent, alloc: &Alloc, task: &str) -> String {
    let read = |stream| std::fs::read_to_string(agent.alloc_dir(alloc).join(format!("alloc/logs/{task}.{stream}.0")));
    ["stdout", "stderr"].into_iter().flat_map(read).collect()
}

#[track_caller]
fn wait_for_output(agent: &Agent, alloc: &Alloc, task: &str, text: &str) -> String {
    wait_for(&format!("{task} prints {text:?}"), || Some(output(agent, alloc, task)).filter(|said| said.contains(text)))
}

/// What a batch task has printed, and the messages of its events.
#[derive(Debug)]
struct Outcome {
    output: String,
    events: String,
}

impl Outcome {
    #[track_caller]
    fn assert_refused(&self, remedy: &str) {
        assert!(!self.output.contains(MARKER), "the marker has leaked: {self:?}");
        assert!(self.events.contains(remedy), "no {remedy:?} in {self:?}");
    }
}

/// Runs a task named `main` to its end.
#[track_caller]
fn attempt(agent: &Agent, environment: &str, name: &str, task: Value) -> Outcome {
    finish(agent, &submit(agent, environment, name, "batch", json!({"Tasks": [task]})))
}

#[track_caller]
fn finish(agent: &Agent, alloc: &Alloc) -> Outcome {
    let has_ended = |now: &Value| now["ClientStatus"] == "complete" || now["ClientStatus"] == "failed";
    let ended = agent.wait_for_json(&format!("/v1/allocation/{}", alloc.id), "its end", has_ended);
    let events = ended["TaskStates"]["main"]["Events"].as_array().unwrap().iter();
    let events = events.map(|event| format!("{}\n", event["DisplayMessage"].as_str().unwrap())).collect();
    Outcome { output: output(agent, alloc, "main"), events }
}

/// Runs a script as a user of the machine.
fn as_user(uid: u32, script: &str) -> ProcessOutput {
    run(Command::new("sh").args(["-c", script]).uid(uid).gid(uid).current_dir("/"))
}
