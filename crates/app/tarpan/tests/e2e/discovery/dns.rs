//! `dig` and tasks ask the agents' DNS servers.

use std::net::{TcpStream, UdpSocket};
use std::process::Command;

use serde_json::Value;
use tarpan_testkit::docker::busybox_image;
use tarpan_testkit::{WAIT_TIMEOUT, cni_dir, needs, program, run, wait_for, wait_until};

use super::web_job;
use crate::harness::{Agent, SLEEPER, shell_task};

const ON: &str = "dns { enabled = true }";

fn dig_line(agent: &Agent) -> String {
    format!("{} -r @127.0.0.1 -p {} +time=20", program("dig").display(), agent.dns_port())
}

pub fn dig(agent: &Agent, question: &str) -> String {
    run(Command::new("sh").arg("-c").arg(format!("{} {question}", dig_line(agent)))).success()
}

/// The sorted ports of a name's SRV records.
pub fn ports(agent: &Agent, question: &str) -> Vec<u64> {
    let answer = dig(agent, &format!("+short {question} SRV"));
    let mut ports: Vec<u64> = answer.lines().map(|line| line.split(' ').nth(2).unwrap().parse().unwrap()).collect();
    ports.sort();
    ports
}

#[test]
fn dig_finds_healthy_instances_on_servers_and_nodes() {
    needs!(Program("dig"), Program("busybox"));
    let mut server = Agent::setup().server_only().config(ON).start();
    let node = Agent::setup().client_of(&server).config(ON).start();
    server.add_environment("Staging");
    let ask_on_stop = format!("{} web.service.staging.tarpan SRV >local/seen", dig_line(&node));
    server.run_job(&web_job("default", 2, ":"));
    server.run_job(&web_job("Staging", 1, &ask_on_stop));
    let (usual, staged) = (server.healthy_web("default", 2), server.healthy_web("Staging", 1));
    let both = [usual[0].0, usual[1].0];
    wait_until("the node knows", || ports(&node, "web.service.tarpan") == both);
    wait_until("the node knows", || ports(&node, "web.service.staging.tarpan") == [staged[0].0]);
    for agent in [&server, &node] {
        assert_eq!(dig(agent, "+short +noedns Web.Service.Consul A"), "127.0.0.1\n");
        assert_eq!(ports(agent, "+tcp _web._tcp.service.tarpan"), both);
        assert_eq!(ports(agent, "n1.web.service.tarpan").len(), 1);
        assert!(dig(agent, "db.service.tarpan").contains("status: NXDOMAIN"));
        assert!(dig(agent, "example.invalid").contains("status: REFUSED"));
    }

    // Neither garbage nor a connection that says nothing gets in the way.
    let (socket, port) = (UdpSocket::bind("127.0.0.1:0").unwrap(), ("127.0.0.1", node.dns_port()));
    let _silent = TcpStream::connect(port).unwrap();
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    for packet in [&b"short"[..], b"id\0\0\0\x01\0\0\0\0\0\0\x3fcut"] {
        socket.send_to(packet, port).unwrap();
    }
    let mut reply = [0; 512];
    assert_eq!(
        (socket.recv(&mut reply).unwrap(), &reply[..4]),
        (12, &b"id\x80\x01"[..]),
        "FORMERR for the second alone"
    );

    node.fail_check(&usual[0].1);
    for agent in [&server, &node] {
        wait_until("the failing instance leaves", || ports(agent, "+tcp web.service.tarpan") == both[1..]);
    }

    server.delete("/v1/job/web?namespace=Staging");
    let file = node.data_dir().join("alloc").join(&staged[0].1).join("main/local/seen");
    let seen =
        wait_for("the task is signalled", || std::fs::read_to_string(&file).ok().filter(|it| it.contains("MSG SIZE")));
    assert!(seen.contains("ANSWER: 0,") && !seen.contains("SERVFAIL"), "{seen}");

    server.kill();
    assert_eq!(ports(&node, "web.service.tarpan"), both[1..]);
    server.restart();
    server.delete("/v1/job/web");
    wait_until("the node catches up", || dig(&node, "web.service.tarpan").contains("status: NXDOMAIN"));
}

#[test]
fn a_port_that_was_asked_for_and_is_taken_stops_the_start() {
    let agent = Agent::setup().config(ON).prepare();
    let _taken = UdpSocket::bind(("127.0.0.1", agent.dns_port())).unwrap();
    assert!(run(&mut agent.start_command()).exits(1).contains("which `bind_addr` and `dns.port` choose"));
}

/// A job whose service `db` is at a fixed address.
fn db_job(namespace: &str, address: &str) -> String {
    let service = format!("service {{\nname = \"db\"\naddress = {address:?}\nport = \"1\"\n}}");
    format!(
        "job \"db\" {{\nnamespace = {namespace:?}\ngroup \"main\" {{\n{}\n}}\n}}",
        shell_task("main", SLEEPER, &service)
    )
}

/// Prints what three names resolve to, and asks nobody unless the task was pointed at its agent.
fn look_up(driver: &str) -> String {
    let ask = if driver == "docker" { "wget -Y off http://$name:1/" } else { "getent hosts $name" };
    format!(
        "grep -q service.tarpan /etc/resolv.conf && for name in db db.service.consul db.service.default.tarpan; do \
         {ask} 2>&1 | grep -o -m1 '127[.0-9]*'; done; echo end"
    )
}

/// Runs one task in the environment `staging`, and gives its allocation with what it printed at its start.
fn run_asker(agent: &Agent, name: &str, driver: &str, network: &str) -> (String, String) {
    let start = match driver {
        "docker" => format!("image = {:?}", busybox_image()),
        _ => String::new(),
    };
    let script = Value::from(format!("{}; exec sleep 600", look_up(driver)));
    agent.run_job(&format!(
        "job {name:?} {{\nnamespace = \"staging\"\ngroup \"main\" {{\n{network}\ntask \"main\" {{\ndriver = {driver:?}\n\
         kill_signal = \"SIGKILL\"\nconfig {{\n{start}\ncommand = \"/bin/sh\"\nargs = [\"-c\", {script}]\n}}\n}}\n}}\n}}"
    ));
    let allocs =
        agent.wait_for_json(&format!("/v1/job/{name}/allocations?namespace=staging"), "one", |it| it[0].is_object());
    let id = allocs[0]["ID"].as_str().unwrap().to_owned();
    let log = agent.data_dir().join("alloc").join(&id).join("alloc/logs/main.stdout.0");
    (id, wait_for("the task has asked", || std::fs::read_to_string(&log).ok().filter(|log| log.ends_with("end\n"))))
}

#[test]
fn containers_and_bridged_tasks_resolve_their_own_environments_services() {
    needs!(Root, Docker, Cni);
    const RESOLVED: &str = "127.0.0.8\n127.0.0.8\n127.0.0.9\nend\n";
    // Nothing listens there, so no query leaves the machine.
    let recursor = tarpan_testkit::free_port();
    let config = format!(
        "dns {{ enabled = true, recursors = [\"127.0.0.1:{recursor}\"] }}\nclient {{ cni_path = {:?} }}",
        cni_dir()
    );
    let mut agent = Agent::setup().docker().config(&config).start();
    agent.add_environment("staging");
    for (namespace, address) in [("staging", "127.0.0.8"), ("default", "127.0.0.9")] {
        agent.run_job(&db_job(namespace, address));
        agent.wait_for_json(&format!("/v1/service/db?namespace={namespace}"), "an instance", |all| all[0].is_object());
    }
    let (bridge, mut attempts) = ("network {\nmode = \"bridge\"\n}", 0);
    let askers = [("docker", ""), ("docker", bridge), ("exec", bridge)].map(|(driver, network)| {
        // Another test's agent may have the gateway for a while.
        let (alloc, printed) = wait_for("the gateway's port is free", || {
            attempts += 1;
            let name = format!("asker{attempts}");
            let asker = run_asker(&agent, &name, driver, network);
            let is_running = |alloc: &Value| alloc["ClientStatus"] == "running";
            let alloc = agent.wait_for_json(&format!("/v1/allocation/{}", asker.0), "its start", is_running);
            if alloc["TaskStates"].to_string().contains("has that port") {
                agent.delete(&format!("/v1/job/{name}?namespace=staging"));
                return None;
            }
            Some(asker)
        });
        assert_eq!(printed, RESOLVED, "{driver} {network}");
        (alloc, look_up(driver))
    });

    let mut second = Agent::setup().docker().config(&config).start();
    second.add_environment("staging");
    let (alloc, printed) = run_asker(&second, "late", "docker", "");
    assert_eq!(printed, "end\n");
    let told = "This task cannot look up services by DNS: the agent cannot listen on";
    second.wait_for_json(&format!("/v1/allocation/{alloc}"), "the cause", |it| {
        it["TaskStates"].to_string().contains(told)
    });
    second.process().wait_for_output("another agent or DNS server on this machine has that port");
    drop(second);

    agent.kill();
    agent.restart();
    for (alloc, script) in &askers {
        let exec = ["alloc", "exec", "-namespace=staging", "-i=false", "-t=false", alloc, "/bin/sh", "-c", script];
        wait_until("an adopted task resolves again", || agent.tarpan(&exec).stdout == RESOLVED);
    }
}
