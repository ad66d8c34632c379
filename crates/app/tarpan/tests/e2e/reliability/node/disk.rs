//! A node on a real disk that fills up.

use std::fs;
use std::process::Command;

use serde_json::json;
use tarpan_testkit::{needs, process, run, wait_until};

use super::{
    EAGER, NEVER_AGAIN, RunCountingTask, job, patient_server, wait_for_health, wait_for_node_event, wait_for_task_event,
};
use crate::harness::{Agent, shell_task};

const FULL: &str = "No space left on device";

fn node_on_a_small_disk(server: &Agent) -> Agent {
    let mut node = Agent::setup().client_of(server).prepare();
    fs::create_dir(node.data_dir()).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=1m,mode=755", "tmpfs"]).arg(node.data_dir())).success();
    node.restart();
    node
}

fn fill(node: &Agent) {
    fs::write(node.data_dir().join("filler"), vec![1; 1 << 20]).unwrap_err();
}

fn make_room(node: &Agent) {
    run(Command::new("mount").args(["-o", "remount,size=4m"]).arg(node.data_dir())).success();
}

#[test]
fn batch_work_that_finishes_on_a_full_disk_is_not_repeated() {
    needs!(Root, Program("mount"));
    let mut server = patient_server();
    let mut node = node_on_a_small_disk(&server);
    // So that the little room that the task's end frees is not enough to write its journal anew.
    let ballast = format!("env {{\nBALLAST = {:?}\n}}", "x".repeat(30_000));
    let work = RunCountingTask::start(&server, &node, "work", "batch", EAGER, &ballast);
    fill(&node);
    // Each signal is an event, until the last block of the journal is full too.
    (0..12).for_each(|_| work.wait_until_adopted(&server));
    server.kill();
    work.finish();
    let secrets = node.alloc_dir(&work.alloc).join("main/secrets");
    wait_until("the node is done with it", || !tarpan_testkit::mounts_under(node.scratch.path()).contains(&secrets));
    node.kill();
    make_room(&node);
    server.restart();
    node.restart();
    assert_eq!(work.ends_after_one_run(&server), "complete");
}

#[test]
fn a_template_that_cannot_be_written_waits_and_its_task_runs_on() {
    needs!(Root, Program("mount"));
    let server = patient_server();
    let node = node_on_a_small_disk(&server);
    let set = |value: &str| server.put("/v1/var/app", &json!({"Items": {"value": value}}));
    set("old");
    let template = r#"template {
      data        = "{{ with nomadVar \"app\" }}{{ .value }}{{ end }}"
      destination = "local/value"
      change_mode = "noop"
    }"#;
    let app = RunCountingTask::start(&server, &node, "app", "service", NEVER_AGAIN, template);
    let text = || fs::read_to_string(node.alloc_dir(&app.alloc).join("main/local/value")).unwrap();
    fill(&node);
    set("new");
    wait_for_task_event(&server, &app.alloc, FULL);
    app.wait_until_adopted(&server);
    assert_eq!(text(), "old");
    make_room(&node);
    wait_until("the file is written", || {
        assert!(process::is_alive(app.pid));
        text() == "new"
    });
}

#[test]
fn a_full_node_says_why_it_takes_no_work_and_loses_none() {
    needs!(Root, Program("mount"));
    let server = patient_server();
    let mut node = node_on_a_small_disk(&server);
    let submit =
        |name| server.run_job(&job(name, "batch", &format!("{NEVER_AGAIN}\n{}", shell_task("main", "true", ""))));
    fill(&node);
    submit("unaware");
    wait_for_node_event(&server, &node, FULL);
    wait_for_health(&node, Some(FULL));
    node.process().wait_for_output("takes no new work");
    submit("aware");
    server.wait_for_json("/v1/job/aware/evaluations", "it is blocked", |all| all.to_string().contains("blocked"));
    assert!(server.allocs("aware").is_empty());

    make_room(&node);
    for name in ["unaware", "aware"] {
        server.wait_for_alloc(name, "complete");
    }
    wait_for_health(&node, None);
}

#[test]
fn a_restart_for_a_secret_waits_for_the_disk() {
    needs!(Root, Program("mount"));
    let server = patient_server();
    let node = node_on_a_small_disk(&server);
    let set = |value: &str| server.put("/v1/var/app", &json!({"Items": {"value": value}}));
    set("old");
    let template = r#"template {
      data        = "{{ with nomadVar \"app\" }}{{ .value }}{{ end }}"
      destination = "secrets/value"
      splay       = "1ms"
    }"#;
    let app = RunCountingTask::start(&server, &node, "app", "service", NEVER_AGAIN, template);
    fill(&node);
    set("new");
    wait_for_task_event(&server, &app.alloc, "the restart waits for the node's disk");
    app.wait_until_adopted(&server);
    make_room(&node);
    wait_until("the task has restarted", || app.runs() == 2);
}

#[test]
fn a_sysbatch_job_waits_on_a_full_node() {
    needs!(Root, Program("mount"));
    let server = patient_server();
    let mut node = node_on_a_small_disk(&server);
    // It is placed before the node can say that it is full.
    node.kill();
    server.run_job(&job("patch", "sysbatch", &shell_task("main", "true", "")));
    let alloc = server.wait_for_alloc("patch", "pending");
    fill(&node);
    node.restart();
    wait_for_task_event(&server, &alloc, "Waiting for the node");
    make_room(&node);
    assert_eq!(server.wait_for_alloc("patch", "complete").id, alloc.id);
}
