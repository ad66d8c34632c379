//! A node that has lost `data_dir/client`, while its tasks run.

use std::fs;
use std::process::Command;

use tarpan_testkit::docker::{busybox_image, containers_under};
use tarpan_testkit::{Signal, http, needs, process, program, run, wait_until};

use super::address::{BRIDGE, in_own_network};
use super::{EAGER, RunCountingTask, end, job, patient_server, server_and_node, wait_for_task_event};
use crate::harness::{Agent, SLEEPER, shell_task};

fn lose_state(node: &mut Agent) {
    node.kill();
    fs::remove_dir_all(node.data_dir().join("client")).unwrap();
}

fn lose_id_too(node: &Agent) {
    let _ = fs::remove_file(node.data_dir().join("alloc/.identity"));
}

#[test]
fn the_node_stays_itself_and_adopts_its_tasks() {
    let (server, mut node) = server_and_node();
    let template =
        "template {\ndata = \"{{ timestamp \\\"unix\\\" | len }}\"\ndestination = \"local/x\"\nsplay = \"1ms\"\n}";
    let app = RunCountingTask::start(&server, &node, "app", "system", EAGER, template);
    let [running, ended] =
        ["running", "ended"].map(|name| RunCountingTask::start(&server, &node, name, "batch", EAGER, template));
    let id = node.node_id().to_owned();
    lose_state(&mut node);
    ended.finish();
    node.restart();

    assert_eq!(ended.ends_after_one_run(&server), "complete");
    running.wait_until_adopted(&server);
    running.finish();
    assert_eq!(running.ends_after_one_run(&server), "complete");
    app.wait_until_adopted(&server);
    assert_eq!(Vec::from_iter(server.list("/v1/nodes").iter().map(|node| &node["ID"])), [&id]);
    server.delete("/v1/job/app");
    assert_eq!(app.ends_after_one_run(&server), "complete");
}

fn the_next_copy_starts_after_the_first_has_stopped(lose: impl FnOnce(&mut Agent, &RunCountingTask)) {
    let (server, mut node) = server_and_node();
    let work = RunCountingTask::start(&server, &node, "work", "batch", EAGER, "");
    let log = node.scratch.join("copies");
    let script =
        format!("exec 9>>{}; if flock -n 9; then echo alone >&9; else echo two >&9; fi; {SLEEPER}", log.display());
    server.run_job(&job("app", "system", &shell_task("main", &script, "")));
    let first = node.task_pid(&server.wait_for_alloc("app", "running"), "main");
    lose_state(&mut node);
    lose(&mut node, &work);
    node.restart();
    wait_until("the next copy has started", || fs::read_to_string(&log).unwrap().lines().count() == 2);
    assert_eq!(fs::read_to_string(&log).unwrap(), "alone\nalone\n");
    assert!(!process::is_alive(first) && !process::is_alive(work.pid));
    assert_eq!(work.runs(), 1);
    assert!(node.alloc_dir(&work.alloc).exists());
    server.delete("/v1/job/app");
    wait_until("it has stopped", || server.allocs("app").iter().any(|it| it.stub["ClientStatus"] == "complete"));
}

#[test]
fn tasks_whose_keeper_is_gone_too_are_stopped_before_they_start_again() {
    needs!(Program("flock"));
    the_next_copy_starts_after_the_first_has_stopped(|_, work| end(work.keeper(), Signal::KILL));
}

#[test]
fn tasks_whose_keeper_cannot_be_recalled_are_stopped_before_they_start_again() {
    needs!(Program("flock"));
    the_next_copy_starts_after_the_first_has_stopped(|_, work| process::signal(work.keeper(), Signal::STOP));
}

#[test]
fn a_node_that_has_become_another_stops_the_tasks_of_the_first() {
    needs!(Program("flock"));
    the_next_copy_starts_after_the_first_has_stopped(|node, _| lose_id_too(node));
}

#[test]
fn a_container_is_adopted_or_else_removed() {
    needs!(Docker);
    let server = patient_server();
    let mut node = Agent::setup().client_of(&server).docker().start();
    server.run_job(&job("app", "system", &super::engine::container(busybox_image())));
    let alloc = server.wait_for_alloc("app", "running");
    let first = containers_under(node.scratch.path());
    lose_state(&mut node);
    node.restart();
    wait_for_task_event(&server, &alloc, "has found the task");
    assert_eq!(containers_under(node.scratch.path()), first);

    lose_state(&mut node);
    lose_id_too(&node);
    node.restart();
    // The servers have yet to give up the first node, and its allocation.
    server.wait_for_allocs("app", "running", 2);
    let now = containers_under(node.scratch.path());
    assert!(now.len() == 1 && now != first, "{first:?} became {now:?}");
    server.put(&format!("/v1/node/{}/purge", alloc.stub["NodeID"].as_str().unwrap()), &serde_json::json!({}));
}

#[test]
fn a_running_agent_goes_on_starting_tasks() {
    let (server, mut node) = server_and_node();
    let before = RunCountingTask::start(&server, &node, "before", "batch", EAGER, "");
    // The agent may write a file into it meanwhile.
    wait_until("the directory is removed", || fs::remove_dir_all(node.data_dir().join("client")).is_ok());
    let after = RunCountingTask::start(&server, &node, "after", "batch", EAGER, "");
    node.kill();
    node.restart();
    for work in [before, after] {
        work.wait_until_adopted(&server);
        work.finish();
        assert_eq!(work.ends_after_one_run(&server), "complete");
    }
}

#[test]
fn a_bridged_allocation_still_gives_up_its_port() {
    needs!(Root, Cni, Program("iptables"), Program("ip"), Program("unshare"), Program("busybox"));
    in_own_network(|setup| {
        let mut agent = setup.config(BRIDGE).start();
        let serve = |agent: &Agent, name: &str| {
            let script =
                format!("echo {name} >local/name; exec {} httpd -f -p 80 -h local", program("busybox").display());
            let network = "network {\nmode = \"bridge\"\nport \"http\" {\nstatic = 80\n}\n}";
            let task = shell_task("main", &script, &format!("service {{\nname = \"{name}\"\nport = \"http\"\n}}"));
            agent.run_job(&job(name, "service", &format!("{network}\n{task}")));
            let address = agent.service_address(name);
            wait_until("it answers", || http::get(&address, "/name").is_ok_and(|answer| answer.body.trim() == name));
        };
        serve(&agent, "first");
        agent.kill();
        // All but the file that the namespace is mounted on.
        run(Command::new("rm").arg("-rf").arg(agent.data_dir().join("client")));
        agent.restart();
        wait_for_task_event(&agent, &agent.allocs("first")[0], "has found the task");
        agent.delete("/v1/job/first");
        serve(&agent, "second");
    });
}

#[test]
fn a_directory_that_nobody_knows_is_named_and_kept() {
    let (server, mut node) = server_and_node();
    node.kill();
    let files = fs::read_dir(node.data_dir().join("client")).unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| path.is_file()) {
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let copied_back = node.data_dir().join("alloc/00000000-0000-4000-8000-000000000001");
    fs::create_dir(&copied_back).unwrap();
    node.restart();
    node.process().wait_for_output(&copied_back.display().to_string());
    server.run_job(&job("work", "batch", &shell_task("main", "true", "")));
    server.wait_for_alloc("work", "complete");
    assert!(copied_back.exists());
}
