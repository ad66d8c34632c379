//! The order in which tasks start and stop, restarts, payloads, and what is kept for a successor.

use serde_json::json;
use tarpan_testkit::{free_port, mounts_under, needs, process, wait_for, wait_until};

use super::{IDLE, block, job};
use crate::harness::{Agent, SLEEPER, shell_task};

fn hook(hook: &str, sidecar: bool) -> String {
    block("lifecycle", &[&format!("hook = {hook:?}"), &format!("sidecar = {sidecar}")])
}

fn say(word: &str) -> String {
    format!("echo {word} >>../alloc/order")
}

#[test]
fn tasks_start_and_stop_in_the_order_of_their_hooks() {
    let agent = Agent::start();
    let lasting = |name: &str| format!("trap '{}; exit' INT; {IDLE}", say(&format!("{name}-stops")));
    let tasks = [
        shell_task("init", &say("init"), &hook("prestart", false)),
        shell_task("side", &lasting("side"), &hook("prestart", true)),
        shell_task("main", &format!("{}; {}", say("main"), lasting("main")), ""),
        shell_task("after", "true", &hook("poststart", false)),
        shell_task("tidy", &say("tidy"), &hook("poststop", false)),
    ];
    agent.run_job(&job("order", "service", &tasks.join("\n")));
    let alloc = agent.only_alloc("order");
    let (main, _) = (agent.task_pid(&alloc, "main"), agent.task_pid(&alloc, "side"));
    agent.wait_for_task_event(&alloc, "after", "Terminated: Exit Code: 0");
    assert_eq!(agent.task_state(&alloc, "tidy")["State"], "pending");

    std::fs::remove_file(agent.alloc_dir(&alloc).join("side/local/pid")).unwrap();
    agent.put(&format!("/v1/client/allocation/{}/restart", alloc.id), &json!({ "AllTasks": true }));
    wait_until("main runs anew", || agent.task_pid(&alloc, "main") != main);
    agent.task_pid(&alloc, "side");
    agent.stop_and_wait("order", &alloc);
    let order = agent.alloc_file(&alloc, "alloc/order");
    assert!(
        order.starts_with("init\nmain\n") && order.ends_with("stops\ninit\nmain\nmain-stops\nside-stops\ntidy\n"),
        "{order}"
    );
}

#[test]
fn a_leader_the_main_tasks_or_a_failure_take_the_rest_along() {
    let agent = Agent::start();
    for (name, script, own, other, status, event) in [
        ("leader", "true", "leader = true", String::new(), "complete", "Leader Task Dead"),
        ("mains", "true", "", hook("prestart", true), "complete", "Main Tasks Dead"),
        ("failure", "exit 3", "", String::new(), "failed", "Sibling Task Failed: Task's sibling \"main\" failed"),
    ] {
        let script = format!("until [ -s ../other/local/pid ]; do sleep 0.01; done; {script}");
        agent.run_job(&job(
            name,
            "batch",
            &[shell_task("main", &script, own), shell_task("other", SLEEPER, &other)].join("\n"),
        ));
        let alloc = agent.wait_for_alloc(name, status);
        assert!(agent.task_events(&alloc, "other").contains(event), "{name}");
        assert!(!process::is_alive(agent.task_pid(&alloc, "other")));
    }
}

#[test]
fn a_failing_task_uses_up_its_restarts() {
    let agent = Agent::start();
    let restart = block("restart", &["attempts = 2", "delay = \"10ms\"", "interval = \"1h\""]);
    agent.run_job(&job("flaky", "batch", &shell_task("main", &format!("{}; exit 7", say("run")), &restart)));
    agent.assert_task_fails("flaky", "Exit Code: 7\nNot Restarting: Exceeded allowed attempts 2 in interval 1h0m0s");
    let alloc = agent.only_alloc("flaky");
    assert_eq!(
        (agent.alloc_file(&alloc, "alloc/order").lines().count(), agent.task_state(&alloc, "main")["Restarts"].take()),
        (3, json!(2))
    );
}

#[test]
fn a_task_gets_its_kill_signal_and_is_killed_after_its_timeout() {
    let agent = Agent::start();
    let script = format!("trap '{}' USR1; {IDLE}", say("asked"));
    agent.run_job(&job(
        "stubborn",
        "service",
        &shell_task("main", &script, "kill_signal = \"SIGUSR1\"\nkill_timeout = \"1s\""),
    ));
    let alloc = agent.only_alloc("stubborn");
    agent.task_pid(&alloc, "main");
    agent.stop_and_wait("stubborn", &alloc);
    assert_eq!(agent.alloc_file(&alloc, "alloc/order"), "asked\n");
    assert!(agent.task_events(&alloc, "main").contains("Terminated: Exit Code: 137, Signal: 9\nKilled"));
}

#[test]
fn a_dispatched_job_gets_its_payload_and_meta() {
    let agent = Agent::start();
    let task = shell_task(
        "main",
        "cat local/in/data; echo $NOMAD_META_who",
        &block("dispatch_payload", &["file = \"in/data\""]),
    );
    let parameterized = block("parameterized", &["payload = \"required\"", "meta_required = [\"who\"]"]);
    agent.run_job(&job("convert", "batch", &task).replacen("group ", &format!("{parameterized}group "), 1));
    let child = agent.put(
        "/v1/job/convert/dispatch",
        &json!({ "JobID": "convert", "Payload": "aGVsbG8g", "Meta": { "who": "you" } }),
    );
    let alloc = agent.wait_for_alloc(&child["DispatchedJobID"].as_str().unwrap().replace('/', "%2F"), "complete");
    assert_eq!(agent.alloc_file(&alloc, "alloc/logs/main.stdout.0"), "hello you\n");
}

#[test]
fn a_task_runs_as_its_user_unless_the_node_denies_it() {
    needs!(Root);
    let agent = Agent::start();
    agent.run_job(&job(
        "user",
        "batch",
        &shell_task("main", "id -u >local/uid; echo kept >secrets/s", "user = \"nobody\""),
    ));
    assert_eq!(agent.alloc_file(&agent.wait_for_alloc("user", "complete"), "main/local/uid"), "65534\n");
    agent.run_job(&job("root", "batch", &shell_task("main", "true", "user = \"0\"").replace("raw_exec", "exec")));
    agent.assert_task_fails("root", "user.denylist");
}

#[test]
fn a_replacement_waits_for_its_predecessor_and_takes_over_a_sticky_disk() {
    let agent = Agent::start();
    let version = |number: u32| {
        let script = format!(
            "echo v{number} | tee -a local/seen >>../alloc/data/seen; trap 'sleep 0.3; echo end >>local/seen; exit' INT; {IDLE}"
        );
        job("sticky", "service", &(block("ephemeral_disk", &["sticky = true"]) + &shell_task("main", &script, "")))
    };
    agent.run_job(&version(1));
    let old = agent.only_alloc("sticky");
    agent.task_pid(&old, "main");
    agent.run_job(&version(2));
    let new = wait_for("a replacement", || agent.allocs("sticky").into_iter().find(|alloc| alloc.id != old.id));
    agent.wait_for_alloc_file(&new, "main/local/seen", "v1\nend\nv2\n");
    agent.wait_for_alloc_file(&new, "alloc/data/seen", "v1\nv2\n");
}

#[test]
fn another_job_waits_for_the_port_of_a_stopping_one() {
    let agent = Agent::start();
    let network = block("network", &[&block("port \"p\"", &[&format!("static = {}", free_port())])]);
    let script = format!("trap 'until [ -e local/go ]; do sleep 0.01; done; exit' INT; {IDLE}");
    agent.run_job(&job("old", "service", &(network.clone() + &shell_task("main", &script, "kill_timeout = \"30s\""))));
    let old = agent.only_alloc("old");
    agent.task_pid(&old, "main");
    agent.delete("/v1/job/old");
    agent.run_job(&job("new", "service", &(network + &shell_task("main", SLEEPER, ""))));
    let new = agent.only_alloc("new");
    agent.wait_for_task_event(&new, "main", &format!("Waiting for allocation {} to stop", &old.id[..8]));
    assert_eq!(agent.task_state(&new, "main")["State"], "pending");
    std::fs::write(agent.alloc_dir(&old).join("main/local/go"), "").unwrap();
    agent.wait_for_alloc("new", "running");
}

#[test]
fn a_finished_allocation_leaves_only_its_directory_and_that_until_collection() {
    let agent = Agent::setup().config("client { gc_max_allocs = 1 }").start();
    let finish = |name: &str| {
        agent.run_job(&job(
            name,
            "batch",
            &shell_task("main", "echo s >secrets/key; setsid sleep 600 & echo $! >local/pid", ""),
        ));
        agent.wait_for_alloc(name, "complete")
    };
    let first = finish("first");
    assert!(!process::is_alive(agent.task_pid(&first, "main")));
    assert_eq!(
        (mounts_under(&agent.data_dir()).first(), agent.alloc_file(&first, "main/secrets/key").as_str()),
        (None, "")
    );

    let second = finish("second");
    wait_until("the older directory is collected", || !agent.alloc_dir(&first).exists());
    assert!(agent.alloc_dir(&second).exists());
    agent.tarpan(&["system", "gc"]).success();
    wait_until("the other one is too", || !agent.alloc_dir(&second).exists());
}
