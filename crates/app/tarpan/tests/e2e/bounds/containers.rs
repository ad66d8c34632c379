//! A container that fills its engine's disk.

use serde_json::json;
use tarpan_host::DiskCapacity;
use tarpan_testkit::docker::busybox_image;
use tarpan_testkit::engine::DockerEngine;
use tarpan_testkit::needs;

use super::disk::failure;
use super::{assert_others_are_served, capped};
use crate::harness::Agent;

fn agent_of(engine: &DockerEngine) -> Agent {
    engine.resize("size=100m");
    capped()
        .docker()
        .config(&format!("plugin \"docker\" {{ config {{ endpoint = {:?} }} }}", engine.endpoint()))
        .start()
}

fn run(agent: &Agent, name: &str, image: &str, script: &str) {
    let args = ["sh", "-c", &format!("{script}; echo $$ >/local/pid; exec sleep 600")];
    let task = json!({
        "Name": "main",
        "Driver": "docker",
        "Config": {"image": image, "network_mode": "none", "args": args},
        // What it writes to a tmpfs counts as its memory.
        "Resources": {"CPU": 10, "MemoryMB": 256},
        "KillTimeout": 1_000_000,
        "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
    });
    let group = json!({
        "Name": "main",
        "Tasks": [task],
        "EphemeralDisk": {"SizeMB": 10},
        "RestartPolicy": {"Attempts": 1000, "Delay": 200_000_000},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
    });
    agent.put("/v1/jobs", &json!({"Job": {"ID": name, "TaskGroups": [group]}}));
}

#[test]
fn a_container_that_fills_the_engines_disk_is_stopped() {
    needs!(Root, Docker, Program("dockerd"), Program("unshare"), Program("docker-registry"), Program("ip"));
    let engine = DockerEngine::with_disk_and_registry();
    let agent = agent_of(&engine);
    for (name, script) in [("layer", "cat /dev/zero >/data"), ("deleted", "exec 3>/data; rm /data; cat /dev/zero >&3")]
    {
        run(&agent, name, busybox_image(), script);
        let (_, why) = failure(&agent, name);
        assert!(why.contains("MB where its ephemeral_disk is 10 MB"), "{why}");
        assert_others_are_served(&agent);
    }
}

#[test]
fn a_container_that_leaves_no_room_for_anothers_image_is_stopped() {
    needs!(Root, Docker, Program("dockerd"), Program("unshare"), Program("docker-registry"), Program("ip"));
    let engine = DockerEngine::with_disk_and_registry();
    let image = engine.publish("app:1", "head -c 2m /dev/zero >/app");
    let agent = agent_of(&engine);
    // That is short of the reserve, and above the floor.
    let all_but_3_mb = DiskCapacity::of_disk(&engine.dir())[0].free - (3 << 20) - (200 << 10);
    run(&agent, "squatter", busybox_image(), &format!("fallocate -l {all_but_3_mb} /data"));
    agent.task_pid(&agent.wait_for_alloc("squatter", "running"), "main");
    run(&agent, "app", &image, "true");
    assert!(failure(&agent, "squatter").1.contains("MB where its ephemeral_disk is 10 MB"));
    let app = agent.wait_for_alloc("app", "running");
    assert!(app.stub["TaskStates"].to_string().contains("no room"), "{}", app.stub);
}
