//! Three servers, three members of etcd and three nodes, each on a machine of its own, and the faults done to them.

use serde_json::Value;
use tarpan_testkit::{Etcd, Signal, http, process, wait_for, wait_until};

use super::network::Machine;
use crate::harness::{Agent, Alloc, shell_task};
use crate::reliability::{leader_of, node_of, on_etcd, try_get};

/// The usual sleeper would end by itself in a long run.
const ENDLESS: &str = "echo $$ >$NOMAD_TASK_DIR/pid; exec sleep infinity";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillLeader,
    /// Until another has taken over and written.
    PauseLeader,
    /// From etcd and the other servers. Clients and nodes still reach it.
    CutLeaderOff,
    /// Its leader's key is deleted behind its back, as when its clock runs slow.
    DeposeLeader,
    KillEtcdQuorum,
    /// Its writes reach etcd, and the answers are lost.
    DeafenLeader,
    KillAllServers,
    /// One member of etcd with one server, from all other members and servers.
    CutMinorityOff,
}

impl Fault {
    pub const ALL: [Fault; 8] = {
        use Fault::*;
        [
            KillLeader,
            PauseLeader,
            CutLeaderOff,
            DeposeLeader,
            KillEtcdQuorum,
            DeafenLeader,
            KillAllServers,
            CutMinorityOff,
        ]
    };
}

/// The fields are dropped in this order: nodes need a server to stop their tasks.
pub struct Cluster<'a> {
    nodes: Vec<Agent>,
    pub servers: Vec<Agent>,
    etcd: Vec<Etcd>,
    server_machines: &'a [Machine],
    etcd_machines: &'a [Machine],
    /// One on each node, with its pid.
    tasks: Vec<(Alloc, u32)>,
}

impl<'a> Cluster<'a> {
    /// The calling thread must be on the switch.
    pub fn start(machines: &'a [Machine; 9]) -> Cluster<'a> {
        let (etcd_machines, server_machines, node_machines) = (&machines[..3], &machines[3..6], &machines[6..]);
        let mut etcd = Etcd::prepare(&etcd_machines.iter().map(|it| it.ip.as_str()).collect::<Vec<_>>());
        etcd.iter_mut().zip(etcd_machines).for_each(|(member, machine)| machine.within(|| member.spawn()));
        etcd.iter().for_each(Etcd::wait_until_healthy);
        let start = |machine: &Machine, setup: crate::harness::Setup| {
            let mut agent = setup.config(&format!("bind_addr = {:?}", machine.ip)).prepare();
            agent.address = agent.address.replace("127.0.0.1", &machine.ip);
            agent.rpc_address = agent.rpc_address.replace("127.0.0.1", &machine.ip);
            machine.within(|| agent.restart());
            agent
        };
        let server = on_etcd(&etcd, "lease = \"1s\"").server_only().config("server { min_heartbeat_ttl = \"1s\" }");
        let servers: Vec<Agent> = server_machines.iter().map(|machine| start(machine, server.clone())).collect();
        let nodes = node_machines.iter().map(|machine| start(machine, node_of(&servers))).collect();
        let mut cluster = Cluster { nodes, servers, etcd, server_machines, etcd_machines, tasks: Vec::new() };
        cluster.start_tasks();
        cluster
    }

    /// A job as the API takes it. A loaded machine changes leaders unasked, so everything here insists.
    pub fn parse(&self, name: &str, group: &str) -> Value {
        let source =
            format!("job \"{name}\" {{\ngroup \"main\" {{\n{group}\n{}\n}}\n}}", shell_task("main", ENDLESS, ""));
        serde_json::from_str(&self.put_until_accepted("/v1/jobs/parse", &serde_json::json!({"JobHCL": source})))
            .unwrap()
    }

    fn put_until_accepted(&self, path: &str, body: &Value) -> String {
        let put = || http::request("PUT", &self.servers[0].address, path, &body.to_string());
        wait_for(path, || put().ok().filter(|answer| answer.status == 200)).body
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.servers[0].wait_for_json(path, "an answer", |_| true)).unwrap()
    }

    fn start_tasks(&mut self) {
        let job = self.parse("steady", "count = 3\nconstraint {\ndistinct_hosts = true\n}");
        self.put_until_accepted("/v1/jobs", &serde_json::json!({"Job": job}));
        let stubs = wait_for("a task runs on each node", || {
            let stubs = self.list("/v1/job/steady/allocations");
            (stubs.len() == 3 && stubs.iter().all(|stub| stub["ClientStatus"] == "running")).then_some(stubs)
        });
        for stub in stubs {
            let node = self.nodes.iter().find(|node| stub["NodeID"] == node.node_id()).unwrap();
            let alloc = Alloc { id: stub["ID"].as_str().unwrap().into(), stub };
            let pid = node.task_pid(&alloc, "main");
            self.tasks.push((alloc, pid));
        }
    }

    /// The first processes still run, and the servers know of no others and want none stopped.
    pub fn assert_tasks_untouched(&self) {
        let stubs = self.list("/v1/job/steady/allocations");
        let is_steady = |stub: &Value| stub["ClientStatus"] == "running" && stub["DesiredStatus"] == "run";
        assert!(stubs.len() == 3 && stubs.iter().all(is_steady), "{stubs:?}");
        assert!(self.tasks.iter().all(|(_, pid)| process::is_alive(*pid)), "a task has ended");
    }

    pub fn wait_for_nodes(&self) {
        for node in &self.nodes {
            let path = format!("/v1/client/stats?node_id={}", node.node_id());
            wait_until("the leader reaches the node", || try_get(&self.servers[0].address, &path).is_some());
        }
    }

    /// Does the fault, calls `meanwhile` with the servers that must then take writes, and undoes it.
    pub fn inject(&mut self, fault: Fault, rng: &mut fastrand::Rng, meanwhile: impl FnOnce(&[usize])) {
        let leader = leader_of(&self.servers);
        let others = [(leader + 1) % 3, (leader + 2) % 3];
        let (machines, member) = (self.server_machines, rng.usize(..3));
        let other_members = [(member + 1) % 3, (member + 2) % 3];
        match fault {
            Fault::KillLeader => {
                self.servers[leader].kill();
                meanwhile(&others);
                machines[leader].within(|| self.servers[leader].restart());
            }
            Fault::PauseLeader => {
                self.servers[leader].process().signal(Signal::STOP);
                meanwhile(&others);
                self.servers[leader].process().signal(Signal::CONT);
            }
            Fault::CutLeaderOff => {
                let rest: Vec<&Machine> = self.etcd_machines.iter().chain(others.map(|n| &machines[n])).collect();
                split(&[&machines[leader]], &rest, || meanwhile(&others));
            }
            Fault::DeposeLeader => {
                self.etcd[member].delete("/tarpan/leader");
                meanwhile(&others);
            }
            Fault::KillEtcdQuorum => {
                other_members.iter().for_each(|&n| self.etcd[n].kill());
                for server in &self.servers {
                    let is_told = |answer: http::Response| answer.status == 503 && answer.body.contains("etcd cannot");
                    wait_until("it refuses clearly", || http::get(&server.address, "/v1/jobs").is_ok_and(is_told));
                    assert_eq!(server.get("/v1/job/steady?stale")["ID"], "steady");
                }
                meanwhile(&[]);
                other_members.iter().for_each(|&n| self.etcd_machines[n].within(|| self.etcd[n].spawn()));
            }
            Fault::DeafenLeader => {
                self.etcd_machines.iter().for_each(|machine| machine.mute_towards([&machines[leader]]));
                meanwhile(&others);
                self.etcd_machines.iter().for_each(Machine::heal);
            }
            Fault::KillAllServers => {
                self.servers.iter_mut().for_each(Agent::kill);
                meanwhile(&[]);
                self.servers.iter_mut().zip(machines).for_each(|(server, machine)| machine.within(|| server.restart()));
            }
            Fault::CutMinorityOff => {
                let most = [others.map(|n| &machines[n]), other_members.map(|n| &self.etcd_machines[n])].concat();
                split(&[&machines[leader], &self.etcd_machines[member]], &most, || meanwhile(&others));
            }
        }
        self.etcd.iter().for_each(Etcd::wait_until_healthy);
    }
}

fn split(one: &[&Machine], other: &[&Machine], meanwhile: impl FnOnce()) {
    one.iter().for_each(|machine| machine.mute_towards(other.iter().copied()));
    other.iter().for_each(|machine| machine.mute_towards(one.iter().copied()));
    meanwhile();
    one.iter().chain(other).for_each(|machine| machine.heal());
}
