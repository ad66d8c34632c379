//! A server that is paused or cut off from its nodes, and nodes that fall silent.

use std::io::copy;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::slice::from_ref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tarpan_testkit::{Etcd, Signal, needs, process, wait_for, wait_until};

use super::{leader_of, on_etcd, try_get};
use crate::harness::{Agent, SLEEPER, Traffic, shell_job, shell_task, site_job};

/// A node may be silent for four seconds.
const QUICK: &str = "server {\nmin_heartbeat_ttl = \"1s\"\nheartbeat_grace = \"3s\"\n}";
const APART: &str = "constraint { distinct_hosts = true }";

fn status(server: &Agent, node: &Agent) -> Value {
    server.get(&format!("/v1/node/{}", node.node_id()))["Status"].take()
}

fn times_logged(agent: &mut Agent, text: &str) -> usize {
    agent.process().output().matches(text).count()
}

/// The process of each allocation of a job, which must all be wanted and running.
fn pids(server: &Agent, job: &str, nodes: &[Agent]) -> Vec<u32> {
    let pid = |alloc: crate::harness::Alloc| {
        assert_eq!((&alloc.stub["DesiredStatus"], &alloc.stub["ClientStatus"]), (&json!("run"), &json!("running")));
        nodes.iter().find(|node| alloc.stub["NodeID"] == node.node_id()).unwrap().task_pid(&alloc, "main")
    };
    let mut pids: Vec<_> = server.allocs(job).into_iter().map(pid).collect();
    pids.sort();
    assert!(pids.iter().all(|pid| process::is_alive(*pid)));
    pids
}

fn spread_sleepers(count: usize) -> String {
    shell_job("web", "service", SLEEPER)
        .replace("group \"main\" {", &format!("group \"main\" {{\ncount = {count}\n{APART}"))
}

#[test]
fn no_request_fails_while_the_server_is_paused_and_a_silent_node_is_still_given_up() {
    needs!(Program("busybox"));
    let mut server = Agent::setup().server_only().config(QUICK).start();
    let mut nodes = [(); 2].map(|()| Agent::setup().client_of(&server).start());
    server.run_job(&site_job("web", 2, "hello", APART, ""));
    server.wait_for_json("/v1/service/web", "two instances", |listed| listed[1].is_object());
    let (before, traffic) = (pids(&server, "web", &nodes), Traffic::start(&[&server], "web"));

    server.process().signal(Signal::STOP);
    for node in &mut nodes {
        node.process().wait_for_output("no link to the server");
        // So that none can be back before the server has looked at its clock.
        node.process().signal(Signal::STOP);
    }
    traffic.wait_for_requests(200);
    server.process().signal(Signal::CONT);
    traffic.wait_for_requests(10);
    for node in &mut nodes {
        node.process().signal(Signal::CONT);
    }
    for node in &mut nodes {
        wait_until("the node is back", || times_logged(node, "linked to the server") > 1);
        let events = server.get(&format!("/v1/node/{}", node.node_id()))["Events"].to_string();
        assert!(!events.contains("missed"), "{events}");
    }
    traffic.assert_none_failed();
    assert_eq!(pids(&server, "web", &nodes), before);

    nodes[0].process().signal(Signal::STOP);
    server.wait_for_alloc("web", "lost");
    assert_eq!(status(&server, &nodes[0]), "down");
    nodes[0].process().signal(Signal::CONT);
}

#[test]
fn a_pause_counts_against_neither_deadline_of_a_deployment() {
    let mut agent = Agent::start();
    let gate = agent.scratch.join("gate");
    let wait = format!("until [ -e {} ]; do sleep 0.1; done", gate.display());
    let tasks =
        shell_task("init", &wait, "lifecycle { hook = \"prestart\" }") + "\n" + &shell_task("main", SLEEPER, "");
    let update = "update {\nmin_healthy_time = \"100ms\"\nhealthy_deadline = \"9s\"\nprogress_deadline = \"10s\"\n}";
    agent.run_job(&format!("job \"web\" {{\n{update}\ngroup \"main\" {{\n{tasks}\n}}\n}}"));
    agent.wait_for_alloc("web", "running");

    agent.process().signal(Signal::STOP);
    // The length of the pause is the fault.
    std::thread::sleep(Duration::from_secs(11));
    agent.process().signal(Signal::CONT);
    agent.get("/v1/job/web/deployment");
    agent.scratch.write("gate", "");
    let ended = agent.wait_for_json("/v1/job/web/deployment", "its end", |it| it["Status"] != "running");
    assert_eq!(ended["Status"], "successful", "{ended}");
    assert_eq!(agent.allocs("web").len(), 1);
}

#[test]
fn the_only_node_is_marked_down_when_it_falls_silent() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    for (setup, fate) in [(Agent::setup(), "lost"), (on_etcd(from_ref(&etcd), "lease = \"30s\""), "running")] {
        let server = setup.server_only().config(QUICK).start();
        let mut node = Agent::setup().client_of(&server).start();
        server.run_job(&spread_sleepers(1));
        server.wait_for_alloc("web", "running");
        node.process().signal(Signal::STOP);
        wait_until("the node is down", || status(&server, &node) == "down");
        server.wait_for_alloc("web", fate);
        node.process().signal(Signal::CONT);
    }
}

#[test]
fn the_work_of_most_nodes_is_replaced_one_node_at_a_time() {
    let server = Agent::setup().server_only().config(QUICK).start();
    let mut silent = [(); 3].map(|()| Agent::setup().client_of(&server).start());
    server.run_job(&spread_sleepers(3));
    server.wait_for_allocs("web", "running", 3);
    let _survivor = Agent::setup().client_of(&server).start();

    silent.iter_mut().for_each(|node| node.process().signal(Signal::STOP));
    let lost = wait_for("two are given up", || {
        let lost = server.allocs("web").into_iter().filter(|alloc| alloc.stub["ClientStatus"] == "lost");
        Some(lost.map(|alloc| alloc.stub["NodeID"].clone()).collect::<Vec<_>>()).filter(|lost| lost.len() >= 2)
    });
    let down_at = |id: &Value| {
        let node = server.get(&format!("/v1/node/{}", id.as_str().unwrap()));
        node["StatusUpdatedAt"].as_i64().unwrap()
    };
    assert!(down_at(&lost[0]).abs_diff(down_at(&lost[1])) >= 3, "two nodes were given up together");
    assert!(silent.iter().all(|node| status(&server, node) != "ready"));
    silent.iter_mut().for_each(|node| node.process().signal(Signal::CONT));
}

/// Stands between a server's link port and everyone else.
struct Cable {
    address: String,
    /// The connections through it, or `None` once it is pulled.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Cable {
    fn lay(listener: TcpListener, to: String) -> Cable {
        let cable =
            Cable { address: listener.local_addr().unwrap().to_string(), open: Arc::new(Some(Vec::new()).into()) };
        let open = cable.open.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut open = open.lock().unwrap();
                let Some(open) = open.as_mut() else { return };
                let Ok(far) = TcpStream::connect(&to) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
                open.extend([near, far]);
            }
        });
        cable
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.open.lock().unwrap().take().into_iter().flatten().for_each(|end| drop(end.shutdown(Shutdown::Both)));
        // Wakes the listener, which then ends.
        let _ = TcpStream::connect(&self.address);
    }
}

#[test]
fn a_leader_that_reaches_no_node_blames_none_and_one_that_reaches_them_takes_over() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let setup = on_etcd(from_ref(&etcd), "lease = \"30s\"").server_only().config(QUICK);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut leader =
        setup.clone().config(&format!("advertise {{ rpc = \"{}\" }}", listener.local_addr().unwrap())).start();
    let cable = Cable::lay(listener, leader.rpc_address.clone());
    leader.rpc_address.clone_from(&cable.address);
    let mut servers = [leader, setup.prepare()];
    let nodes = [(); 2].map(|()| super::node_of(&servers).start());
    servers[0].run_job(&spread_sleepers(2));
    servers[0].wait_for_allocs("web", "running", 2);
    let before = pids(&servers[0], "web", &nodes);

    drop(cable);
    wait_until("the leader misses both", || nodes.iter().all(|node| status(&servers[0], node) != "ready"));
    let missed = Instant::now();
    wait_until("it has had time for a turn", || {
        assert_eq!(pids(&servers[0], "web", &nodes), before);
        missed.elapsed() > Duration::from_secs(5)
    });

    servers[1].restart();
    wait_until("the other leads", || leader_of(&servers) == 1);
    let are_ready = |listed: Value| listed.as_array().unwrap().iter().all(|node| node["Status"] == "ready");
    wait_until("the nodes are back", || try_get(&servers[1].address, "/v1/nodes").is_some_and(are_ready));
    assert_eq!(pids(&servers[1], "web", &nodes), before);
}
