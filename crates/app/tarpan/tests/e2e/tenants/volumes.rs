//! Host volumes that belong to the host's `nobody`, as whom an earlier release ran `exec` tasks.

use std::os::unix::fs::chown;

use tarpan_testkit::{Scratch, needs};

use super::*;

/// An agent whose volume `data` belongs to `nobody`.
fn agent_with_volume(scratch: &Scratch) -> Agent {
    let volume = scratch.join("nobody's data");
    std::fs::create_dir(&volume).unwrap();
    chown(&volume, Some(65534), Some(65534)).unwrap();
    Agent::setup().config(&format!("client {{ host_volume \"data\" {{ path = {volume:?} }} }}")).start()
}

fn group(script: &str, read_only: bool) -> Value {
    let mount = json!({"VolumeMounts": [{"Volume": "data", "Destination": "/data", "ReadOnly": read_only}]});
    let volumes = json!({"data": {"Name": "data", "Type": "host", "Source": "data"}});
    json!({"Volumes": volumes, "Tasks": [task("main", "exec", script, mount, json!({}))]})
}

#[test]
fn a_new_allocation_is_told_the_command_that_gives_it_the_volume() {
    needs!(Root);
    let scratch = Scratch::new();
    let agent = agent_with_volume(&scratch);
    let write = |name, read_only| {
        finish(&agent, &submit(&agent, "prod", name, "batch", group("touch /data/file && echo wrote", read_only)))
    };
    assert!(!write("reader", true).events.contains("chown"));
    let before = write("before", false);
    assert!(before.output.contains("Permission denied"), "{before:?}");
    let command = before.events.lines().find_map(|event| event.split_once("run on the node: ")).expect("the advice").1;
    as_user(0, command).success();
    let after = write("after", false);
    assert!(after.output == "wrote\n" && !after.events.contains("chown"), "{after:?}");
}

#[test]
fn an_allocation_of_an_earlier_release_keeps_its_user_and_its_volume() {
    needs!(Root);
    let scratch = Scratch::new();
    let agent = agent_with_volume(&scratch);
    let script = format!("touch /data/file && echo wrote as $(id -u); {STAY}");
    let alloc = serve(&agent, "prod", "old", group(&script, false));
    // An earlier release recorded no user in the directory's group.
    chown(agent.alloc_dir(&alloc), None, Some(0)).unwrap();
    agent.tarpan(&["alloc", "restart", "-namespace=prod", &alloc.id]).success();
    wait_for_output(&agent, &alloc, "main", "wrote as 65534\n");
}
