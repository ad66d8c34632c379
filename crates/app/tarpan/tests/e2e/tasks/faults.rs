//! Tasks while their agent, their keeper, their server or their machine goes away.

use std::fs;
use std::process::Command;

use serde_json::json;
use tarpan_testkit::{ChildGuard, Signal, needs, process, run, wait_until};

use super::{IDLE, block, job};
use crate::harness::{Agent, SLEEPER, shell_task};

const COUNT_RUN: &str = "echo run >>local/runs";

fn parent_of(pid: u32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

/// The keeper of a task that a test started.
fn keeper_of(task: u32) -> u32 {
    let keeper = parent_of(task);
    assert!(process::command_line(keeper).contains("keeper"), "{}", process::command_line(keeper));
    keeper
}

fn kill(pid: u32) {
    process::signal(pid, Signal::KILL);
    wait_until("the process is gone", || !process::is_alive(pid));
}

#[test]
fn a_task_that_ends_while_the_agent_is_down_has_its_true_code_and_runs_once() {
    let mut agent = Agent::start();
    let cases = [("good", 0, "complete"), ("bad", 42, "failed")];
    let tasks = cases.map(|(name, code, _)| {
        agent.run_job(&job(
            name,
            "batch",
            &shell_task("main", &format!("{COUNT_RUN}; trap 'exit {code}' USR1; {IDLE}"), ""),
        ));
        let alloc = agent.wait_for_alloc(name, "running");
        (agent.task_pid(&alloc, "main"), alloc)
    });
    agent.kill();
    for (pid, _) in &tasks {
        process::signal(*pid, Signal::USR1);
        wait_until("the task has ended", || !process::is_alive(*pid));
    }
    agent.restart();
    for ((name, code, status), (_, alloc)) in cases.into_iter().zip(tasks) {
        agent.wait_for_alloc(name, status);
        assert!(agent.task_events(&alloc, "main").contains(&format!("Terminated: Exit Code: {code}\n")));
        assert_eq!(agent.alloc_file(&alloc, "main/local/runs"), "run\n");
    }
}

#[test]
fn killing_the_agent_at_any_moment_runs_no_batch_task_twice() {
    let mut agent = Agent::start();
    agent.run_job(&job(
        "many",
        "batch",
        &format!("count = 30\n{}", shell_task("main", &format!("{COUNT_RUN}; sleep 0.$NOMAD_ALLOC_INDEX"), "")),
    ));
    for _ in 0..4 {
        agent.kill();
        agent.restart();
    }
    for alloc in agent.wait_for_allocs("many", "complete", 30) {
        assert_eq!(agent.alloc_file(&alloc, "main/local/runs"), "run\n", "{}", agent.task_events(&alloc, "main"));
    }
}

#[test]
fn a_task_outlives_its_keeper_and_its_log_goes_on() {
    let agent = Agent::start();
    agent.run_job(&job(
        "app",
        "service",
        &shell_task("main", &format!("trap 'echo still here' USR1; trap exit INT; {IDLE}"), ""),
    ));
    let alloc = agent.wait_for_alloc("app", "running");
    let pid = agent.task_pid(&alloc, "main");
    kill(keeper_of(pid));
    process::signal(pid, Signal::USR1);
    agent.wait_for_alloc_file(&alloc, "alloc/logs/main.stdout.0", "still here\n");
    assert_eq!(agent.task_state(&alloc, "main")["State"], "running");
    agent.stop_and_wait("app", &alloc);
    assert!(!process::is_alive(pid));
}

#[test]
fn without_a_server_tasks_restart_unless_they_are_to_stop() {
    let mut server = Agent::setup().server_only().start();
    let node = Agent::setup().client_of(&server).start();
    let more = block("restart", &["attempts = 1", "delay = \"10ms\""]) + &block("service", &["name = \"hardy\""]);
    server.run_job(&job("hardy", "service", &shell_task("main", SLEEPER, &more)));
    server.run_job(&job(
        "timid",
        "service",
        &(block("disconnect", &["stop_on_client_after = \"200ms\""]) + &shell_task("main", SLEEPER, "")),
    ));
    let [hardy, timid] = ["hardy", "timid"].map(|job| server.wait_for_alloc(job, "running"));
    let (hardy_pid, timid_pid) = (node.task_pid(&hardy, "main"), node.task_pid(&timid, "main"));

    server.kill();
    kill(hardy_pid);
    wait_until("one task has restarted", || node.task_pid(&hardy, "main") != hardy_pid);
    wait_until("the other has been stopped", || !process::is_alive(timid_pid));
    server.restart();
    wait_until("the server hears of the restart", || server.task_state(&hardy, "main")["Restarts"] == 1);
    server.wait_for_instances("hardy", 1);
    server.assert_task_fails("timid", "stop_on_client_after");
}

#[test]
fn an_allocation_that_its_own_cluster_has_forgotten_is_stopped_and_removed() {
    let server = Agent::setup().server_only().start();
    let mut node = Agent::setup().client_of(&server).start();
    server.run_job(&job("app", "service", &shell_task("main", SLEEPER, "")));
    let alloc = server.wait_for_alloc("app", "running");
    let pid = node.task_pid(&alloc, "main");
    node.kill();
    server.delete("/v1/job/app?purge=true");
    server.request("PUT", &format!("/v1/node/{}/purge", node.node_id()), "");
    wait_until("the server has forgotten it", || {
        server.request("PUT", "/v1/system/gc", "");
        server.list("/v1/allocations").is_empty()
    });
    node.restart();
    wait_until("its directory is gone", || !node.alloc_dir(&alloc).exists());
    assert!(!process::is_alive(pid));
}

#[test]
fn after_a_reboot_only_what_the_server_confirms_starts() {
    needs!(Root, Program("unshare"));
    let mut server = Agent::setup().server_only().start();
    let mut node = Agent::setup().client_of(&server).start();
    let [wanted, unwanted] = ["wanted", "unwanted"].map(|name| {
        server.run_job(&job(name, "service", &shell_task("main", &format!("{COUNT_RUN}; {SLEEPER}"), "")));
        server.wait_for_alloc(name, "running")
    });
    let pids = [&wanted, &unwanted].map(|alloc| node.task_pid(alloc, "main"));
    node.kill();
    [keeper_of(pids[0]), pids[0], pids[1]].into_iter().for_each(kill);
    server.delete("/v1/job/unwanted");
    server.wait_for_json(&format!("/v1/allocation/{}", unwanted.id), "the stop", |alloc| {
        alloc["DesiredStatus"] == "stop"
    });
    server.kill();

    // The agent alone sees another boot id, in a mount namespace of its own.
    node.scratch.write("boot_id", "00000000-0000-4000-8000-000000000001\n");
    let agent = node.start_command();
    let mut rebooted = Command::new("unshare");
    rebooted.args(["--mount", "sh", "-c", "mount --bind boot_id /proc/sys/kernel/random/boot_id && exec \"$@\"", "sh"]);
    rebooted.arg(agent.get_program()).args(agent.get_args()).current_dir(node.scratch.path());
    let mut rebooted = ChildGuard::spawn(&mut rebooted);
    rebooted.wait_for_output("no link to the server");
    let restarted_at = std::time::SystemTime::now();
    server.restart();

    node.wait_for_alloc_file(&wanted, "main/local/runs", "run\nrun\n");
    assert!(fs::metadata(node.alloc_dir(&wanted).join("main/local/runs")).unwrap().modified().unwrap() > restarted_at);
    server.wait_for_task_event(&wanted, "main", "because the machine restarted");
    server.wait_for_alloc("unwanted", "complete");
    assert_eq!(node.alloc_file(&unwanted, "main/local/runs"), "run\n");
    assert_eq!(server.task_state(&wanted, "main")["Failed"], json!(false));
    server.stop_and_wait("wanted", &wanted);
}

#[test]
fn a_task_outlives_the_replacement_of_the_binary() {
    // Only then does the agent run from a file of the test's own, which each start makes anew if it is missing.
    needs!(Root);
    let mut agent = Agent::setup().unprivileged().start();
    agent.run_job(&job("old", "service", &shell_task("main", SLEEPER, "")));
    let alloc = agent.wait_for_alloc("old", "running");
    let pid = agent.task_pid(&alloc, "main");
    fs::remove_file(agent.scratch.join("tarpan")).unwrap();
    agent.stop(Signal::TERM).success();
    agent.restart();
    agent.run_job(&job("new", "batch", &shell_task("main", "true", "")));
    agent.wait_for_alloc("new", "complete");
    assert!(process::is_alive(pid));
    agent.stop_and_wait("old", &alloc);
    assert!(!process::is_alive(pid));
}

#[test]
fn a_node_that_returns_gets_its_services_back() {
    let server =
        Agent::setup().server_only().config("server { heartbeat_grace = \"1s\", min_heartbeat_ttl = \"1s\" }").start();
    let mut node = Agent::setup().client_of(&server).start();
    let body =
        block("disconnect", &["lost_after = \"1h\"", "replace = false"]) + &block("service", &["name = \"app\""]);
    server.run_job(&job("app", "service", &(body + &shell_task("main", SLEEPER, ""))));
    let before = server.wait_for_instances("app", 1);
    node.kill();
    server.wait_for_instances("app", 0);
    node.restart();
    assert_eq!(server.wait_for_instances("app", 1)[0]["ID"], before[0]["ID"]);
}

#[test]
fn a_node_whose_disk_is_full_keeps_its_tasks_and_recovers() {
    needs!(Root);
    let server = Agent::setup().server_only().start();
    let mut node = Agent::setup().client_of(&server).prepare();
    fs::create_dir(node.data_dir()).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=1m,mode=755", "tmpfs"]).arg(node.data_dir())).success();
    node.restart();
    let [kept, stopped] = ["kept", "stopped"].map(|name| {
        server.run_job(&job(name, "service", &shell_task("main", SLEEPER, "")));
        server.wait_for_alloc(name, "running")
    });
    let pids = [&kept, &stopped].map(|alloc| node.task_pid(alloc, "main"));

    let filler = node.data_dir().join("filler");
    fs::write(&filler, vec![1; 1 << 20]).unwrap_err();
    server.run_job(&job("late", "batch", &shell_task("main", "true", "")));
    node.process().wait_for_output("No space left on device");
    server.stop_and_wait("stopped", &stopped);
    assert_eq!(pids.map(process::is_alive), [true, false]);

    fs::remove_file(filler).unwrap();
    server.wait_for_alloc("late", "complete");
    server.wait_for_alloc("kept", "running");
}
