//! A cluster of the last release, under load, is upgraded agent by agent. `scripts/test-upgrade` runs these.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

use serde_json::Value;
use tarpan_testkit::{Etcd, Scratch, Signal, docker, http, needs, process, wait_until};

use super::{leader_of, node_of, on_etcd, write_until_acknowledged};
use crate::harness::{Agent, Alloc, SLEEPER, Setup, Traffic, shell_job, shell_task, site_job};

const INSTANCES: usize = 4;
/// Each node must be back within the grace, also on a loaded machine. The format rises after the other.
const SETTINGS: &str = "server {\nheartbeat_grace = \"25s\"\nfailover_heartbeat_ttl = \"30s\"\n}";
const SECRET: &str = r#"template {
  destination = "local/secret"
  data        = "{{ with nomadVar \"nomad/jobs/site\" }}{{ .value }}{{ end }}"
}"#;

/// A system job whose task notes each of its starts. It runs in namespaces of its own, where its pid tells nothing.
fn isolated_job(driver: &str, config: &str) -> String {
    let script = "echo started >>$NOMAD_TASK_DIR/starts; exec sleep 600";
    format!(
        r#"job "{driver}" {{
  type = "system"
  group "main" {{
    task "main" {{
      driver      = "{driver}"
      kill_signal = "SIGKILL"
      config {{
        {config}
        command = "/bin/sh"
        args    = ["-c", "{script}"]
      }}
    }}
  }}
}}"#
    )
}

/// A job with an instance on each node that restarts at each step, and notes the step that it has read.
fn reader_job() -> String {
    let template = r#"template {
  destination = "local/step"
  splay       = "100ms"
  data        = "{{ with nomadVar \"nomad/jobs/reader\" }}{{ .value }}{{ end }}"
}"#;
    let task = shell_task("main", "cp local/step local/read; exec sleep 600", template);
    let settings = "count = 2\nconstraint { distinct_hosts = true }\nupdate { min_healthy_time = \"200ms\" }";
    format!("job \"reader\" {{\ngroup \"main\" {{\n{settings}\n{task}\n}}\n}}")
}

pub(super) fn old(setup: Setup) -> Setup {
    setup.binary(std::env::var_os("TARPAN_OLD_BINARY").expect("the last release's binary in TARPAN_OLD_BINARY"))
}

/// Dispatches short batch work all along, through whichever server takes it. Ends with the ids that were acknowledged.
struct Dispatcher {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Vec<String>>>,
}

impl Dispatcher {
    fn start(servers: &[Agent]) -> Dispatcher {
        let (addresses, stop): (Vec<_>, Arc<AtomicBool>) =
            (servers.iter().map(|it| it.address.clone()).collect(), Arc::default());
        let stopped = stop.clone();
        let dispatch = |address: &String| {
            sleep(Duration::from_millis(300));
            let answer = http::request("PUT", address, "/v1/job/work/dispatch", "{}").ok()?;
            Some(serde_json::from_str::<Value>(&answer.body).ok()?["DispatchedJobID"].as_str()?.to_owned())
        };
        let thread = spawn(move || {
            addresses.iter().cycle().take_while(|_| !stopped.load(SeqCst)).filter_map(dispatch).collect()
        });
        Dispatcher { stop, thread: Some(thread) }
    }

    fn finish(mut self) -> Vec<String> {
        self.stop.store(true, SeqCst);
        self.thread.take().unwrap().join().unwrap()
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
    }
}

/// The fields end in this order.
struct Site {
    traffic: Traffic,
    dispatcher: Dispatcher,
    nodes: Vec<Agent>,
    servers: Vec<Agent>,
    /// The pid file of each task that must last, with the pid that it had at first.
    tasks: BTreeMap<PathBuf, u32>,
    /// Each run of dispatched work adds its job's id to the file `runs`.
    shared: Scratch,
    steps: usize,
}

impl Site {
    fn start(servers: Vec<Agent>) -> Site {
        let (nodes, shared): (Vec<_>, _) =
            ((0..2).map(|_| old(node_of(&servers)).docker().start()).collect(), Scratch::new());
        let server = &servers[0];
        write_until_acknowledged(server, "nomad/jobs/site", "secret");
        server.run_job(&site_job(
            "site",
            INSTANCES as u32,
            "hello",
            "spread { attribute = \"${node.unique.id}\" }",
            SECRET,
        ));
        server.run_job(&shell_job("everywhere", "system", SLEEPER));
        server.run_job(&shell_job("long", "batch", SLEEPER));
        let work =
            shell_task("main", &format!("echo $NOMAD_JOB_ID >>{}; sleep 1", shared.write("runs", "").display()), "");
        server.run_job(&format!(
            "job \"work\" {{\ntype = \"batch\"\nparameterized {{}}\ngroup \"main\" {{\n{work}\n}}\n}}"
        ));
        server.run_job(&isolated_job("exec", ""));
        server.run_job(&isolated_job("docker", &format!("image = {:?}", docker::busybox_image())));
        write_until_acknowledged(server, "nomad/jobs/reader", "none");
        server.run_job(&reader_job());
        for job in ["exec", "docker", "reader"] {
            server.wait_for_allocs(job, "running", nodes.len());
        }
        server.wait_for_json("/v1/job/reader/deployment", "the readers are up", |it| it["Status"] == "successful");
        let mut tasks = BTreeMap::new();
        for (job, count) in [("site", INSTANCES), ("everywhere", nodes.len()), ("long", 1)] {
            for alloc in server.wait_for_allocs(job, "running", count) {
                let node = nodes.iter().find(|node| alloc.stub["NodeID"] == node.node_id()).unwrap();
                tasks.insert(node.alloc_dir(&alloc).join("main/local/pid"), node.task_pid(&alloc, "main"));
            }
        }
        server.wait_for_json("/v1/job/site/deployment", "the site is up", |it| it["Status"] == "successful");
        let traffic = Traffic::start(&servers.iter().collect::<Vec<_>>(), "site");
        Site { traffic, dispatcher: Dispatcher::start(&servers), nodes, servers, tasks, shared, steps: 0 }
    }

    /// Every node takes new work and reports on it, every server follows, and nothing that ran has been disturbed.
    fn check(&mut self, step: &str) {
        println!("checking: {step}");
        self.steps += 1;
        let (server, job) = (&self.servers[leader_of(&self.servers)], format!("step-{}", self.steps));
        write_until_acknowledged(server, "nomad/jobs/reader", step);
        server.run_job(&shell_job(&job, "sysbatch", "true"));
        server.wait_for_allocs(&job, "complete", self.nodes.len());
        for each in &self.servers {
            each.wait_for_json("/v1/var/nomad/jobs/reader?stale", "it follows the log", |it| {
                it["Items"]["value"] == step
            });
        }
        server.wait_for_json("/v1/service/site", "all instances", |all| all.as_array().unwrap().len() == INSTANCES);
        let local = |alloc: &Alloc, file: &str| {
            let node = self.nodes.iter().find(|node| alloc.stub["NodeID"] == node.node_id()).unwrap();
            fs::read_to_string(node.alloc_dir(alloc).join("main/local").join(file)).unwrap_or_default()
        };
        let readers = server.allocs("reader");
        assert_eq!(readers.len(), self.nodes.len(), "{step}: {readers:#?}");
        wait_until("each reader has restarted with the new value", || {
            readers.iter().all(|it| local(it, "read") == step)
        });
        for job in ["exec", "docker"] {
            let allocs = server.allocs(job);
            assert_eq!(allocs.len(), self.nodes.len(), "{step}: {allocs:#?}");
            for alloc in allocs {
                server.tarpan(&["alloc", "exec", &alloc.id, "/bin/true"]).success();
                assert_eq!(local(&alloc, "starts"), "started\n", "{step}: the {job} task");
            }
        }
        self.traffic.wait_for_requests(25);
        let allocs: Vec<_> = ["site", "everywhere", "long"].iter().flat_map(|job| server.allocs(job)).collect();
        let runs_on = |it: &Value| it["ClientStatus"] == "running" && it["DesiredStatus"] == "run";
        assert!(allocs.len() == self.tasks.len() && allocs.iter().all(|it| runs_on(&it.stub)), "{step}: {allocs:#?}");
        for (file, pid) in &self.tasks {
            let is_first = fs::read_to_string(file).unwrap().trim() == pid.to_string() && process::is_alive(*pid);
            assert!(is_first, "{step}: the task of {file:?} is no longer its first process");
        }
    }

    /// Stops the other servers until this one leads.
    fn make_leader(&mut self, chosen: usize, step: &str) {
        let others: Vec<usize> = (0..self.servers.len()).filter(|other| *other != chosen).collect();
        others.iter().for_each(|other| drop(self.servers[*other].stop(Signal::TERM).success()));
        assert_eq!(leader_of(&self.servers), chosen);
        others.iter().for_each(|other| self.servers[*other].restart());
        self.check(step);
    }

    fn finish(self) {
        let Site { traffic, dispatcher, nodes, servers, shared, tasks, .. } = self;
        let acknowledged = dispatcher.finish();
        let runs = || fs::read_to_string(shared.join("runs")).unwrap();
        wait_until("all dispatched work has run and ended", || {
            let (runs, jobs) = (runs(), servers[0].list("/v1/jobs?prefix=work/"));
            acknowledged.iter().all(|id| runs.lines().any(|run| run == id))
                && jobs.iter().all(|it| it["Status"] == "dead")
        });
        let runs = runs();
        assert_eq!(runs.lines().count(), runs.lines().collect::<BTreeSet<_>>().len(), "work ran twice:\n{runs}");
        assert!(acknowledged.len() > 5);
        traffic.assert_none_failed();
        println!(
            "no request failed, {} tasks are their first process, {} dispatches ran once",
            tasks.len() + 2 * nodes.len(),
            acknowledged.len()
        );
        drop(nodes);
    }
}

#[test]
#[ignore = "needs the last release; run scripts/test-upgrade"]
fn a_cluster_with_one_server() {
    needs!(Root, Docker);
    let mut site = Site::start(vec![old(Agent::setup()).server_only().config(SETTINGS).start()]);
    site.check("all are old");
    site.nodes[0].upgrade();
    site.check("a new node under an old server");
    site.servers[0].upgrade();
    site.check("an old and a new node under a new server");
    site.nodes[1].upgrade();
    site.check("all are new");
    site.servers[0].upgrade();
    site.check("the new server has read what it wrote");
    site.finish();
}

#[test]
#[ignore = "needs the last release; run scripts/test-upgrade"]
fn a_cluster_on_etcd() {
    needs!(Root, Docker, Program("etcd"));
    let etcd = [Etcd::start()];
    // etcd's gateway gives `tarpan store 1` in base64.
    let is_format_one = || etcd[0].dump("/tarpan/format").contains("dGFycGFuIHN0b3JlIDE=");
    let server = || old(on_etcd(&etcd, "lease = \"10s\"")).server_only().config(SETTINGS).start();
    let mut site = Site::start(vec![server(), server(), server()]);
    site.check("all are old");
    site.servers[2].upgrade();
    site.check("a new server follows an old one");
    site.make_leader(2, "a new server leads old servers and old nodes");
    site.nodes[0].upgrade();
    site.check("a new server leads an old and a new node");
    site.make_leader(0, "an old server leads again, with an old and a new node");
    site.servers[1].upgrade();
    site.make_leader(1, "two servers are new, and one of them leads");
    site.make_leader(0, "the last old server leads");
    assert!(is_format_one());

    site.servers[0].upgrade();
    site.check("all servers are new");
    wait_until("the cluster has moved to the new format", || !is_format_one());
    site.check("an old node in a cluster of the new format");
    site.make_leader(0, "another leader, with that old node");
    site.nodes[1].upgrade();
    site.check("all are new");
    site.finish();
}
