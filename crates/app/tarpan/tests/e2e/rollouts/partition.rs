//! A server and two nodes, each in a network namespace of its own, joined by cables that can be pulled.
//!
//! Invariant: nothing is added to the machine's own network. A namespace ends with the last process in it.

use std::ffi::OsStr;
use std::process::Command;

use serde_json::Value;
use tarpan_testkit::{ChildGuard, needs, process, run, wait_for, wait_until};

use crate::harness::{Agent, Alloc, Cli, SLEEPER, shell_task};

struct Machine {
    /// Declared first, so that it ends before its folder is removed.
    _process: ChildGuard,
    namespace: ChildGuard,
    agent: Agent,
}

fn new_namespace() -> ChildGuard {
    let mut holder = ChildGuard::spawn(Command::new("unshare").args(["--net", "sh", "-c", "echo in; exec sleep 600"]));
    holder.wait_for_output("in");
    ip(&holder, "link set lo up");
    holder
}

fn inside(namespace: &ChildGuard, command: &Command) -> Command {
    let mut entered = Command::new("nsenter");
    entered.arg(format!("--net=/proc/{}/ns/net", namespace.pid())).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => entered.env(name, value),
            None => entered.env_remove(name),
        };
    }
    entered.current_dir(command.get_current_dir().map_or(OsStr::new("/"), |folder| folder.as_os_str()));
    entered
}

#[track_caller]
fn ip(namespace: &ChildGuard, line: &str) {
    run(&mut inside(namespace, Command::new("ip").args(line.split(' ')))).success();
}

impl Machine {
    fn start(namespace: ChildGuard, agent: Agent) -> Machine {
        Machine { _process: ChildGuard::spawn(&mut inside(&namespace, &agent.start_command())), namespace, agent }
    }

    fn server() -> Machine {
        let config = "addresses { rpc = \"0.0.0.0\" }\nadvertise { rpc = \"10.0.0.1\" }\n\
                      server { min_heartbeat_ttl = \"1s\", heartbeat_grace = \"6s\" }";
        let namespace = new_namespace();
        ip(&namespace, "address add 10.0.0.1/32 dev lo");
        let mut agent = Agent::setup().server_only().config(config).prepare();
        agent.rpc_address = agent.rpc_address.replace("127.0.0.1", "10.0.0.1");
        Machine::start(namespace, agent)
    }

    /// A node at the far end of this server's cable `cableN`, once it has joined.
    fn node(&self, n: u8) -> Machine {
        let namespace = new_namespace();
        ip(&self.namespace, &format!("link add cable{n} type veth peer name eth0 netns {}", namespace.pid()));
        for (side, cable, host) in [(&self.namespace, format!("cable{n}"), 1), (&namespace, "eth0".into(), 2)] {
            ip(side, &format!("address add 10.0.{n}.{host}/24 dev {cable}"));
            ip(side, &format!("link set {cable} up"));
        }
        ip(&namespace, &format!("route add 10.0.0.1 via 10.0.{n}.1"));
        let node = Machine::start(namespace, Agent::setup().client_of(&self.agent).prepare());
        self.wait_for_node(&node, "ready");
        node
    }

    fn command(&self, line: &str) -> Command {
        inside(&self.namespace, &self.agent.console(Cli::Tarpan).command(line))
    }

    #[track_caller]
    fn tarpan(&self, line: &str) -> String {
        run(&mut self.command(line)).success()
    }

    /// Empty while the agent does not answer.
    fn list(&self, line: &str) -> Vec<Value> {
        serde_json::from_str(&run(&mut self.command(line)).stdout).unwrap_or_default()
    }

    #[track_caller]
    fn wait_for_node(&self, node: &Machine, status: &str) {
        let is_it = |it: &Value| it["Name"] == *node.agent.name && it["Status"] == status;
        wait_until(&format!("{} is {status}", node.agent.name), || self.list("node status -json").iter().any(is_it));
    }

    /// Waits until the servers know of two running allocations of the job, both on `node`, and gives their pids.
    #[track_caller]
    fn wait_for_work(&self, job: &str, node: &Machine) -> Vec<u32> {
        let running = wait_for(&format!("{job} runs on {} alone", node.agent.name), || {
            let mut allocs = self.list(&format!("job allocs -json {job}"));
            allocs.retain(|alloc| alloc["ClientStatus"] == "running");
            (allocs.len() == 2 && allocs.iter().all(|alloc| alloc["NodeName"] == *node.agent.name)).then_some(allocs)
        });
        let pid = |stub: Value| node.agent.task_pid(&Alloc { id: stub["ID"].as_str().unwrap().into(), stub }, "main");
        running.into_iter().map(pid).collect()
    }
}

fn job(name: &str, more: &str) -> String {
    let (task, quick) = (shell_task("main", SLEEPER, ""), "{\nmin_healthy_time = \"10ms\"\n}");
    format!("job \"{name}\" {{\ngroup \"main\" {{\ncount = 2\nupdate {quick}\nmigrate {quick}\n{more}\n{task}\n}}\n}}")
}

fn alive(pids: &[u32]) -> usize {
    pids.iter().filter(|pid| process::is_alive(**pid)).count()
}

#[test]
fn work_leaves_a_drained_node_and_a_lost_one_and_the_extras_stop() {
    needs!(Root, Program("ip"), Program("unshare"), Program("nsenter"));
    let server = Machine::server();
    let one = server.node(1);
    let patient = "disconnect {\nlost_after = \"1h\"\nreplace = true\nreconcile = \"keep_original\"\n}";
    for (name, more) in [("plain", ""), ("patient", patient)] {
        server.agent.scratch.write("job.hcl", job(name, more));
        server.tarpan("job run job.hcl");
    }
    let work_on = |node| ["plain", "patient"].map(|job| server.wait_for_work(job, node));
    let first = work_on(&one).concat();

    let two = server.node(2);
    server.tarpan(&format!("node drain -enable {}", one.agent.name));
    assert_eq!(alive(&first), 0);
    let [plain, patient] = work_on(&two);
    server.tarpan(&format!("node eligibility -enable {}", one.agent.name));

    ip(&server.namespace, "link set cable2 down");
    server.wait_for_node(&two, "disconnected");
    let [new_plain, new_patient] = work_on(&one);
    assert_eq!((alive(&plain), alive(&patient)), (2, 2));

    ip(&server.namespace, "link set cable2 up");
    server.wait_for_node(&two, "ready");
    wait_until("the extras have stopped", || alive(&plain) + alive(&new_patient) == 0);
    assert_eq!((alive(&new_plain), alive(&patient)), (2, 2));

    // Only a node can remove the cgroups of its tasks.
    server.tarpan("job stop plain patient");
    let is_running = |alloc: &Value| alloc["ClientStatus"] == "running";
    wait_until("all has stopped", || !server.list("alloc status -json").iter().any(is_running));
}
