//! Environments, from their creation to their end.

mod corpus;
mod crashes;
mod workers;

use serde_json::{Value, json};
use tarpan_testkit::{Signal, process, wait_until};

use crate::harness::{Agent, Alloc, Cli, SLEEPER, expect, shell_task};

/// A service `web` of sleepers that are soon healthy.
fn web(namespace: &str, count: u32) -> String {
    let task = shell_task("main", SLEEPER, "");
    format!(
        "job \"web\" {{\nnamespace = \"{namespace}\"\nupdate {{\nmin_healthy_time = \"10ms\"\n}}\ngroup \"main\" {{\ncount = {count}\n{task}\n}}\n}}"
    )
}

/// Waits until exactly so many allocations of the environment run.
#[track_caller]
fn running(agent: &Agent, namespace: &str, count: usize) -> Vec<Alloc> {
    let path = format!("/v1/allocations?namespace={namespace}&filter=ClientStatus==running");
    let stubs =
        agent.wait_for_json(&path, &format!("{count} allocations"), |all| all.as_array().unwrap().len() == count);
    stubs
        .as_array()
        .unwrap()
        .iter()
        .map(|stub| Alloc { id: stub["ID"].as_str().unwrap().into(), stub: stub.clone() })
        .collect()
}

#[track_caller]
fn wait_until_gone(agent: &Agent, name: &str) {
    wait_until(&format!("{name} is gone"), || {
        agent.request("GET", &format!("/v1/environment/{name}"), "").status == 404
    });
}

#[test]
fn an_environment_is_limited_suspended_and_destroyed() {
    let agent = Agent::start();
    let console = agent.console(Cli::Tarpan);
    console.expect(
        "env create shop -ttl 2h -memory 500 -allocs 1",
        0,
        &["Created environment \"shop\"; it is destroyed at"],
    );
    console.expect("env create shop", 1, &["already exists"]);
    console.expect("env update typo -cpu 1", 1, &["not found"]);
    console.expect("env destroy -yes default", 1, &["cannot be destroyed"]);
    assert_eq!(agent.request("PUT", "/v1/environment/shop", r#"{"Quota": {"Memory": 1}}"#).status, 400);

    agent.run_job(&web("shop", 2));
    running(&agent, "shop", 1);
    wait_until("`why` names the quota", || {
        console.run("job why -namespace=shop web").stdout.contains("allocs exhausted")
    });
    let shop = agent.get("/v1/environment/shop");
    assert_eq!([&shop["Life"], &shop["TTL"]], [&json!("alive"), &json!(7_200_000_000_000_u64)]);
    assert_eq!(shop["Quota"], json!({"CPU": 0, "MemoryMB": 500, "Allocs": 1}));
    assert_eq!(shop["Usage"], json!({"CPU": 10, "MemoryMB": 32, "Allocs": 1}));
    console.ok("env update shop -allocs 2");
    running(&agent, "shop", 2);
    console.expect("env list", 0, &["shop alive 20 64/500 2/2"]);
    console.expect("env status shop", 0, &["TTL = 2h", "Allocations 2 2", "scheduling running 0"]);

    console.ok("var put -namespace=shop a k=v");
    console.ok("env suspend shop");
    running(&agent, "shop", 0);
    console.expect("env list", 0, &["shop suspended"]);
    console.ok("env resume shop");
    let pids: Vec<_> = running(&agent, "shop", 2).iter().map(|alloc| agent.task_pid(alloc, "main")).collect();

    console.expect("namespace delete shop", 1, &["non-terminal jobs"]);
    expect(console.pipe("n\n", "env destroy shop"), 1, &["with 2 allocations", "nothing was destroyed"]);
    expect(console.pipe("y\n", "env destroy shop"), 0, &["Environment \"shop\" is gone"]);
    assert!(!pids.into_iter().any(process::is_alive));
    assert_eq!(agent.request("GET", "/v1/namespace/shop", "").status, 404);

    // The name starts empty again, and the end of a TTL does as much as the command.
    console.ok("namespace apply shop");
    assert_eq!([agent.list("/v1/vars?namespace=shop"), agent.list("/v1/jobs?namespace=shop")], [[Value::Null; 0], []]);
    agent.run_job(&web("shop", 1));
    let pid = agent.task_pid(&running(&agent, "shop", 1)[0], "main");
    agent.put("/v1/environment/shop", &json!({"TTL": "50ms"}));
    wait_until_gone(&agent, "shop");
    assert!(!process::is_alive(pid));
}

#[test]
fn force_finishes_without_the_node_and_lists_what_is_left() {
    let server = Agent::setup().server_only().config("server { heartbeat_grace = \"10m\" }").start();
    let mut client = Agent::setup().client_of(&server).start();
    let console = server.console(Cli::Tarpan);
    console.ok("env create shop");
    server.run_job(&web("shop", 1));
    let alloc = running(&server, "shop", 1).remove(0);
    let pid = client.task_pid(&alloc, "main");

    client.process().signal(Signal::STOP);
    console.ok("env destroy -yes -detach shop");
    server
        .wait_for_json("/v1/environment/shop", "a wait", |shop| shop["Progress"] == "waiting for 1 allocation to stop");
    expect(console.pipe(&web("shop", 1), "job run -"), 1, &["is being destroyed"]);
    console.expect("var put -namespace=shop a k=v", 1, &["is being destroyed"]);
    console.expect("env destroy -yes -force shop", 0, &["is gone", "Left Behind", &alloc.id[..8], &client.name]);

    assert!(process::is_alive(pid));
    client.process().signal(Signal::CONT);
    wait_until("the node stops the task", || !process::is_alive(pid));
}
