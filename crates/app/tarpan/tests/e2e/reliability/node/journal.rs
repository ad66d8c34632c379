//! An allocation's journal that is empty, damaged or gone.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tarpan_testkit::{process, wait_until};

use super::{NEVER_AGAIN, RunCountingTask, server_and_node};
use crate::harness::Agent;

/// Gives what is left of a file.
type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;

const DAMAGES: [(&str, Damage); 5] = [
    ("emptied", |_| Some(Vec::new())),
    ("removed", |_| None),
    ("flipped-early", |bytes| flip(bytes, |_| 20)),
    ("flipped-midway", |bytes| flip(bytes, |length| length / 2)),
    ("flipped-late", |bytes| flip(bytes, |length| length - 20)),
];

fn flip(mut bytes: Vec<u8>, at: fn(usize) -> usize) -> Option<Vec<u8>> {
    let at = at(bytes.len());
    bytes[at] ^= 4;
    Some(bytes)
}

fn journal(node: &Agent, task: &RunCountingTask) -> PathBuf {
    node.data_dir().join("client/allocations").join(&task.alloc.id)
}

fn damage_each(node: &Agent, tasks: &[RunCountingTask]) {
    for (task, (_, damage)) in tasks.iter().zip(DAMAGES) {
        let file = journal(node, task);
        match damage(fs::read(&file).unwrap()) {
            Some(bytes) => fs::write(file, bytes).unwrap(),
            None => fs::remove_file(file).unwrap(),
        }
    }
}

#[test]
fn finished_batch_work_is_not_repeated_and_its_directory_is_collected() {
    let (mut server, mut node) = server_and_node();
    let tasks = DAMAGES.map(|(name, _)| RunCountingTask::start(&server, &node, name, "batch", NEVER_AGAIN, ""));
    server.kill();
    tasks.iter().for_each(RunCountingTask::finish);
    let records = node.data_dir().join("client/drivers/keeper/tasks");
    wait_until("only the journals know of the runs", || fs::read_dir(&records).unwrap().next().is_none());
    node.kill();
    damage_each(&node, &tasks);
    server.restart();
    node.restart();
    for task in &tasks {
        task.ends_after_one_run(&server);
    }
    // Work that is in doubt stays on record until somebody decides about it.
    for (name, _) in DAMAGES {
        server.delete(&format!("/v1/job/{name}"));
    }
    wait_until("the directories are collected", || {
        server.put("/v1/system/gc", &json!({}));
        tasks.iter().all(|task| !node.alloc_dir(&task.alloc).exists() && !journal(&node, task).exists())
    });
}

#[test]
fn running_batch_work_is_adopted_with_its_true_end() {
    let (server, mut node) = server_and_node();
    let tasks = DAMAGES.map(|(name, _)| RunCountingTask::start(&server, &node, name, "batch", NEVER_AGAIN, ""));
    node.kill();
    damage_each(&node, &tasks);
    node.restart();
    for task in &tasks {
        task.wait_until_adopted(&server);
        task.finish();
        assert_eq!(task.ends_after_one_run(&server), "complete");
    }
}

#[test]
fn a_ruined_allocation_that_the_servers_have_forgotten_is_stopped_and_removed() {
    let (server, mut node) = server_and_node();
    let app = RunCountingTask::start(&server, &node, "app", "service", "", "");
    node.kill();
    server.delete("/v1/job/app?purge=true");
    server.put(&format!("/v1/node/{}/purge", node.node_id()), &json!({}));
    wait_until("the servers have forgotten it", || {
        server.put("/v1/system/gc", &json!({}));
        server.request("GET", &format!("/v1/allocation/{}", app.alloc.id), "").status == 404
    });
    fs::write(journal(&node, &app), "").unwrap();
    node.restart();
    wait_until("nothing of it is left", || !node.alloc_dir(&app.alloc).exists() && !journal(&node, &app).exists());
    assert!(!process::is_alive(app.pid));
}
