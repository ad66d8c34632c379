//! A record that brought the agent down is set aside at the next start.
//!
//! The limits leave no known input that crashes an agent with room to work, so these agents are given too little: each
//! has enough memory for everything but one job.

use rustix::process::Resource;
use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Signal, process, wait_until};

use super::{assert_others_are_served, capped, falls_idle};
use crate::harness::{Agent, Cli, SLEEPER, shell_job, shell_task};

/// Lets the running agent, and none that follows it, take only so much more memory.
fn limit_extra_memory(agent: &mut Agent, mib: u64) {
    falls_idle(agent);
    let pid = agent.process().pid();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let held = status.lines().find_map(|line| line.strip_prefix("VmData:")?.split_whitespace().next()).unwrap();
    let most = Some((held.parse::<u64>().unwrap() << 10) + (mib << 20));
    let limit = rustix::process::Rlimit { current: most, maximum: most };
    rustix::process::prlimit(rustix::process::Pid::from_raw(pid.cast_signed()), Resource::Data, limit).unwrap();
}

/// Waits for the agent to run out of memory, and starts the next.
#[track_caller]
fn crashes(agent: &mut Agent) {
    let ran = agent.process().wait();
    assert!(ran.stderr.contains("memory allocation of"), "{}", ran.stderr);
    agent.kill();
    agent.restart();
}

/// The agent may be gone before it answers.
fn submit(agent: &Agent, source: &str) {
    let job = agent.put("/v1/jobs/parse", &json!({"JobHCL": source}));
    let _ = tarpan_testkit::http::request("PUT", &agent.address, "/v1/jobs", &json!({"Job": job}).to_string());
}

fn health(agent: &Agent, role: &str) -> String {
    agent.get("/v1/agent/health")[role]["message"].as_str().unwrap().into()
}

fn finding(agent: &Agent, job: &str) -> Option<Value> {
    let why = agent.get(&format!("/v1/job/{job}/why"));
    why["Findings"].as_array().unwrap().iter().find(|finding| finding["Code"] == "quarantined").cloned()
}

#[test]
fn a_job_whose_planning_brought_the_server_down_waits_for_a_word() {
    let mut server = capped().server_only().start();
    let address = format!("http://{}", server.address);
    let args = ["simulate-nodes", "-address", &address, "-count", "20", "-cpu", "100000", "-memory", "100000"];
    let mut fleet = ChildGuard::spawn(&mut server.command(Cli::Tarpan, &args));
    fleet.wait_for_output("20 simulated nodes are connected");
    let job = |name: &str, count: u32| {
        let task = shell_task("main", SLEEPER, "");
        format!("job \"{name}\" {{\nall_at_once = true\ngroup \"main\" {{\ncount = {count}\n{task}\n}}\n}}\n")
    };
    // Paused, so that the job is stored before it is planned.
    let pause = |server: &Agent, is_paused: bool| {
        let body = json!({"PauseEvalBroker": is_paused}).to_string();
        let _ = tarpan_testkit::http::request("PUT", &server.address, "/v1/operator/scheduler/configuration", &body);
    };
    pause(&server, true);
    server.run_job(&job("wide", 10_000));
    pause(&server, true);
    limit_extra_memory(&mut server, 4);
    pause(&server, false);
    crashes(&mut server);

    assert!(server.process().stderr().contains("a job is put in quarantine"));
    assert!(health(&server, "server").starts_with(r#"job "wide" of environment "default" is in quarantine"#));
    assert!(finding(&server, "wide").unwrap()["Remedy"].as_str().unwrap().contains("tarpan job eval wide"));
    server.run_job(&job("narrow", 1));
    server.wait_for_alloc("narrow", "running");

    // Neither the same job again, nor a collection, nor another start takes it out.
    server.run_job(&job("wide", 10_000));
    server.wait_for_json("/v1/job/wide/evaluations", "all have failed", |evals| {
        evals.as_array().unwrap().iter().all(|eval| eval["Status"] == "failed")
    });
    server.put("/v1/system/gc", &json!({}));
    server.kill();
    server.restart();
    assert!(finding(&server, "wide").is_some() && server.allocs("wide").is_empty());

    server.run_job(&job("wide", 2));
    server.wait_for_allocs("wide", "running", 2);
    assert_eq!((finding(&server, "wide"), health(&server, "server")), (None, "ok".into()));
    fleet.signal(Signal::INT);
    fleet.wait();
}

#[test]
fn an_allocation_that_brought_its_node_down_is_stopped_and_a_second_stops_the_job() {
    let server = Agent::setup().server_only().start();
    let mut node = capped().client_of(&server).start();
    server.run_job(&shell_job("neighbour", "service", SLEEPER));
    let neighbour = node.task_pid(&server.wait_for_alloc("neighbour", "running"), "main");

    let template = r#"template {
      destination = "local/file"
      data        = "{{ with nomadVar \"size\" }}{{ len (indent (parseInt .n.Value) \"a\") }}{{ end }}"
      change_mode = "noop"
      wait {
        min = "1ms"
        max = "1ms"
      }
    }"#;
    let reschedule = "reschedule {\nunlimited = true\ndelay = \"5s\"\ndelay_function = \"constant\"\n}";
    let task = shell_task("main", SLEEPER, template);
    let resize = |size: u32| server.tarpan(&["var", "put", "-force", "size", &format!("n={size}")]).success();
    resize(1);
    submit(&server, &format!("job \"large\" {{\ngroup \"main\" {{\n{reschedule}\n{task}\n}}\n}}\n"));
    let first = server.wait_for_alloc("large", "running");
    let pid = node.task_pid(&first, "main");
    server.wait_for_json("/v1/job/large/deployment", "a deployment", Value::is_object);
    limit_extra_memory(&mut node, 8);
    resize(15_000_000);
    crashes(&mut node);

    wait_until("its task is stopped", || !process::is_alive(pid));
    assert_eq!(server.wait_for_alloc("large", "failed").id, first.id);
    assert!(node.process().stderr().contains("an allocation is put in quarantine"));
    assert!(health(&node, "client").contains(&first.id));
    assert_eq!(finding(&server, "large").unwrap()["Allocations"], json!([first.id]));
    assert_eq!(health(&server, "server"), "ok");

    limit_extra_memory(&mut node, 8);
    server.tarpan(&["job", "eval", "-detach", "-force-reschedule", "large"]).success();
    crashes(&mut node);
    server.wait_for_allocs("large", "failed", 2);
    assert!(health(&server, "server").contains("each brought a node's agent down"));
    assert_others_are_served(&server);
    assert_eq!(server.allocs("large").len(), 2);
    assert!(process::is_alive(neighbour));

    resize(1);
    server.tarpan(&["job", "eval", "-detach", "-force-reschedule", "large"]).success();
    server.wait_for_alloc("large", "running");
    assert_eq!(health(&server, "server"), "ok");
    server.put("/v1/system/gc", &json!({}));
    server.put(&format!("/v1/client/gc?node_id={}", node.node_id()), &json!({}));
    wait_until("the node has forgotten both", || health(&node, "client") == "ok");
}
