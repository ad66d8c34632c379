//! A Docker engine that stops. Each test has one of its own, in its own network and mount namespaces.

use serde_json::json;
use tarpan_testkit::docker::busybox_image;
use tarpan_testkit::engine::DockerEngine;
use tarpan_testkit::{Signal, needs, process};

use super::{EAGER, UNTIL_TOLD, end, job, patient_server, wait_for_health, wait_for_node_event, wait_for_task_event};
use crate::harness::{Agent, Alloc};

fn node_of(engine: &DockerEngine, server: &Agent) -> Agent {
    let plugin = format!("plugin \"docker\" {{ config {{ endpoint = {:?} }} }}", engine.endpoint());
    Agent::setup().client_of(server).docker().config(&plugin).start()
}

/// On the host, once the task has set its traps.
fn pid_of(engine: &DockerEngine, node: &Agent, alloc: &Alloc) -> u32 {
    node.task_pid(alloc, "main");
    let name = format!("main-{}-0", alloc.id);
    engine.docker(&["inspect", "-f", "{{.State.Pid}}", &name]).success().trim().parse().unwrap()
}

/// A task that runs until it is told.
pub(super) fn container(image: &str) -> String {
    let config = format!("image = {image:?}\nnetwork_mode = \"none\"\nargs = [\"sh\", \"-c\", {UNTIL_TOLD:?}]");
    format!("task \"main\" {{\ndriver = \"docker\"\nconfig {{\n{config}\n}}\nresources {{\nmemory = 16\n}}\n}}")
}

#[test]
fn when_the_engine_stops_the_node_says_so_and_the_work_moves() {
    needs!(Root, Docker, Program("dockerd"), Program("unshare"));
    let (mut engine, server) = (DockerEngine::new(false), patient_server());
    let mut node = node_of(&engine, &server);
    let policy =
        "restart {\nattempts = 1\ndelay = \"10ms\"\nmode = \"delay\"\n}\nupdate {\nmin_healthy_time = \"10ms\"\n}";
    server.run_job(&job(
        "app",
        "service",
        &format!("{policy}\nservice {{\nname = \"app\"\n}}\n{}", container(busybox_image())),
    ));
    let first = server.wait_for_alloc("app", "running");
    server.wait_for_json("/v1/job/app/deployment", "its success", |it| it["Status"] == "successful");
    pid_of(&engine, &node, &first);
    let other = Agent::setup().client_of(&server).docker().start();

    engine.stop();
    wait_for_node_event(&server, &node, "Driver docker is unhealthy");
    wait_for_health(&node, Some("driver docker is unhealthy"));
    node.process().wait_for_output("a driver is unhealthy");
    assert_eq!(server.wait_for_alloc("app", "failed").id, first.id);
    assert_eq!(server.wait_for_alloc("app", "running").stub["NodeID"], other.node_id());
    let listed = server.list("/v1/service/app");
    assert!(listed.len() == 1 && listed[0]["NodeID"] == other.node_id(), "{listed:?}");

    engine.start();
    wait_for_health(&node, None);
    assert_eq!(engine.containers(), [""; 0]);
}

#[test]
fn without_the_engine_a_container_is_judged_and_stopped_by_its_process() {
    needs!(Root, Docker, Program("dockerd"), Program("unshare"));
    let (mut engine, server) = (DockerEngine::new(true), patient_server());
    let mut node = node_of(&engine, &server);
    let [(app, app_pid), (work, work_pid)] = [("app", "service"), ("work", "batch")].map(|(name, kind)| {
        let update = if kind == "service" { "update {\nmin_healthy_time = \"10ms\"\n}" } else { "" };
        server.run_job(&job(name, kind, &format!("{EAGER}\n{update}\n{}", container(busybox_image()))));
        let alloc = server.wait_for_alloc(name, "running");
        let pid = pid_of(&engine, &node, &alloc);
        (alloc, pid)
    });
    server.wait_for_json("/v1/job/app/deployment", "its success", |it| it["Status"] == "successful");
    engine.stop();
    wait_for_node_event(&server, &node, "Driver docker is unhealthy");
    end(work_pid, Signal::USR1);
    wait_for_task_event(&server, &work, "Waiting for the driver to tell how it ended");
    assert_eq!(server.wait_for_alloc("app", "running").id, app.id);

    // The next agent has never heard from the engine.
    node.kill();
    node.restart();
    server
        .put(&format!("/v1/node/{}/drain", node.node_id()), &json!({"DrainSpec": {"Deadline": 3_600_000_000_000_u64}}));
    server.wait_for_alloc("app", "complete");
    assert!(!process::is_alive(app_pid));

    engine.start();
    assert_eq!(server.wait_for_alloc("work", "complete").stub["TaskStates"]["main"]["Restarts"], 0);
    server.wait_for_json(&format!("/v1/node/{}", node.node_id()), "the drain's end", |node| node["Drain"] == false);
}
