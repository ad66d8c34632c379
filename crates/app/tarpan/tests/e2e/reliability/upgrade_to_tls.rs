//! A cluster of the last release with default settings moves to its own CA, agent by agent. `scripts/test-upgrade` runs
//! these.

use tarpan_testkit::{Etcd, Signal, http, needs, process, wait_until};

use super::upgrade::old;
use super::{node_of, on_etcd};
use crate::harness::{Agent, SLEEPER, shell_job};

const SETTINGS: &str =
    "server {\nmin_heartbeat_ttl = \"500ms\"\nheartbeat_grace = \"25s\"\nfailover_heartbeat_ttl = \"5s\"\n}";

/// The fields end in this order.
struct Site {
    nodes: Vec<Agent>,
    servers: Vec<Agent>,
    /// Those of the servers count too.
    node_count: usize,
    pids: Vec<u32>,
    steps: usize,
}

impl Site {
    fn start(servers: Vec<Agent>, own_nodes: usize) -> Site {
        let nodes: Vec<_> = (0..2).map(|_| old(node_of(&servers)).closed().start()).collect();
        servers[0].run_job(&shell_job("everywhere", "system", SLEEPER));
        let allocs = servers[0].wait_for_allocs("everywhere", "running", 2 + own_nodes);
        let alloc_on = |node: &Agent| allocs.iter().find(|it| it.stub["NodeID"] == node.node_id()).unwrap();
        let pids = nodes.iter().map(|node| node.task_pid(alloc_on(node), "main")).collect();
        Site { nodes, servers, node_count: 2 + own_nodes, pids, steps: 0 }
    }

    /// Every node takes new work and passes requests on, and no task has been disturbed.
    fn check(&mut self, step: &str) {
        println!("checking: {step}");
        self.steps += 1;
        let (server, job) = (&self.servers[0], format!("step-{}", self.steps));
        for agent in self.nodes.iter().chain(&self.servers) {
            let asks_leader = || http::get(&agent.address, "/v1/status/leader").is_ok_and(|it| it.status == 200);
            wait_until(&format!("{} passes a request on", agent.name), asks_leader);
        }
        server.run_job(&shell_job(&job, "sysbatch", "true"));
        server.wait_for_allocs(&job, "complete", self.node_count);
        assert_eq!(server.allocs("everywhere").len(), self.node_count, "{step}");
        assert!(self.pids.iter().all(|pid| process::is_alive(*pid)), "{step}");
    }

    /// The harness would ask the server's port whether the node is ready, which takes a token once that is new.
    fn upgrade_node(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        node.stop(Signal::TERM).success();
        node.use_built_binary();
        node.spawn();
        node.process().wait_for_output("linked to the server");
    }

    fn has_certificate(&self, node: usize) -> bool {
        self.nodes[node].data_dir().join("tls/cert.pem").exists()
    }

    /// With no old node left, the link's port takes nothing without TLS.
    fn finish(mut self) {
        wait_until("both nodes have a certificate", || self.has_certificate(0) && self.has_certificate(1));
        self.check("all are new");
        let mut stranger = old(node_of(&self.servers)).closed().prepare();
        stranger.spawn();
        stranger.process().wait_for_output("takes nodes only over TLS");
        assert_ne!(http::get(&stranger.address, "/v1/regions").unwrap().status, 200);
        self.servers[0].tarpan(&["job", "stop", "everywhere"]).success();
        wait_until("the tasks have stopped", || !self.pids.iter().any(|pid| process::is_alive(*pid)));
    }
}

#[test]
#[ignore = "needs the last release; run scripts/test-upgrade"]
fn with_one_server() {
    let mut site = Site::start(vec![old(Agent::setup()).closed().server_only().config(SETTINGS).start()], 0);
    site.upgrade_node(0);
    site.check("a new node under an old server");
    assert!(!site.has_certificate(0));
    site.servers[0].upgrade();
    site.check("an old and a new node under a new server");
    assert!(site.has_certificate(0) && !site.has_certificate(1));
    site.upgrade_node(1);
    site.finish();
}

#[test]
#[ignore = "needs the last release; run scripts/test-upgrade"]
fn on_etcd_with_servers_that_are_nodes_too() {
    needs!(Program("etcd"));
    let etcd = [Etcd::start()];
    let server = || old(on_etcd(&etcd, "lease = \"10s\"")).closed().config(SETTINGS).start();
    let mut site = Site::start(vec![server(), server()], 2);
    site.upgrade_node(0);
    site.servers[1].upgrade();
    site.check("a new server and a new node follow an old server");
    assert!(!site.has_certificate(0));
    site.servers[0].upgrade();
    site.check("all servers are new");
    wait_until("the new node has moved to TLS by itself", || site.has_certificate(0));
    site.check("an old node in a cluster that has its CA");
    site.upgrade_node(1);
    site.finish();
}
