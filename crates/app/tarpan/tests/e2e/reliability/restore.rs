//! A restore ends with a working site, and repeats no work.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tarpan_model::time::Timestamp;
use tarpan_testkit::{Etcd, Signal, free_port, http, needs, process, wait_for, wait_until};

use super::write_until_acknowledged;
use crate::harness::{Agent, Alloc, Cli, SLEEPER, shell_job, shell_task, site_job};

impl Agent {
    fn save(&self) {
        self.console(Cli::Tarpan).ok("operator snapshot save backup.snap");
    }

    fn restore(&self) {
        self.console(Cli::Tarpan).ok("operator snapshot restore backup.snap");
    }

    /// What the instances that the catalogue lists answer with.
    fn answers(&self) -> Vec<String> {
        let ask = |it: &Value| http::get(&format!("{}:{}", it["Address"].as_str()?, it["Port"]), "/").ok();
        self.list("/v1/service/site")
            .iter()
            .map(|it| ask(it).map(|it| it.body.trim().into()).unwrap_or_default())
            .collect()
    }

    /// Runs a version of `site` to the end of its deployment, and gives its allocations.
    fn deploy(&self, job: &str, text: &str, count: usize) -> Vec<Alloc> {
        self.run_job(job);
        let version = self.get("/v1/job/site")["Version"].clone();
        let is_done = |it: &Value| it["JobVersion"] == version && it["Status"] == "successful";
        self.wait_for_json("/v1/job/site/deployment", "success", is_done);
        self.wait_for_site(text, count)
    }

    fn wait_for_site(&self, text: &str, count: usize) -> Vec<Alloc> {
        wait_until(&format!("{count} instances answer {text}"), || self.answers() == vec![text; count]);
        self.wait_for_allocs("site", "running", count)
    }

    /// The jobs that are left to decide, as `ID state`.
    fn wait_for_unsettled(&self, expected: &[&str]) {
        self.wait_for_json("/v1/operator/recovery", &format!("the jobs {expected:?}"), |recovery| {
            let line = |job: &Value| format!("{} {}", job["ID"].as_str().unwrap(), job["State"].as_str().unwrap());
            recovery["Gathering"] == false
                && recovery["Jobs"].as_array().unwrap().iter().map(line).eq(expected.iter().copied())
        });
    }

    /// Has the node alone forget its finished allocations, as it does when it has many.
    fn collect_on_node(&self, job: &str) {
        let dirs: Vec<_> = self.allocs(job).iter().map(|alloc| self.alloc_dir(alloc)).collect();
        wait_until("the node has collected them", || {
            self.request("GET", &format!("/v1/client/gc?node_id={}", self.node_id()), "");
            !dirs.iter().any(|dir| dir.exists())
        });
    }

    fn lines(&self, file: &str) -> Vec<String> {
        std::fs::read_to_string(self.scratch.join(file)).unwrap_or_default().lines().map(String::from).collect()
    }
}

#[test]
fn the_restored_version_takes_over_and_the_later_one_serves_until_it_has() {
    needs!(Program("busybox"));
    let server = Agent::setup().server_only().start();
    let node = Agent::setup().client_of(&server).start();
    // Version one is not healthy until the test lets it be.
    let gate = server.scratch.join("gate");
    let one = site_job("site", 2, "one", "", "")
        .replace("echo one", &format!("until [ -e {} ]; do sleep 0.05; done; echo one", gate.display()));
    std::fs::write(&gate, "").unwrap();
    server.deploy(&one, "one", 2);
    server.save();
    let later = server.deploy(&site_job("site", 3, "two", "", ""), "two", 3);
    let pids: Vec<_> = later.iter().map(|alloc| node.task_pid(alloc, "main")).collect();
    std::fs::remove_file(&gate).unwrap();

    server.restore();
    server.wait_for_allocs("site", "running", 5);
    server.wait_for_unsettled(&["site surplus"]);
    assert_eq!(server.answers(), ["two"; 3]);
    assert!(pids.iter().all(|pid| process::is_alive(*pid)));

    std::fs::write(&gate, "").unwrap();
    server.wait_for_site("one", 2);
    server.wait_for_unsettled(&[]);
    assert!(!pids.iter().any(|pid| process::is_alive(*pid)));
    assert!(later.iter().all(|alloc| node.alloc_dir(alloc).join("main/local/index.html").exists()));
    assert_eq!(server.get("/v1/job/site/versions")["Versions"].as_array().unwrap().len(), 1);
}

#[test]
fn a_later_version_that_holds_the_port_or_the_data_makes_way() {
    needs!(Program("busybox"));
    let agent = Agent::start();
    let port = free_port();
    let fixed =
        |text| site_job("site", 1, text, "", "").replace("\"http\" {}", &format!("\"http\" {{ static = {port} }}"));
    let diary = |text: &str| {
        let script = format!("echo {text} >>$NOMAD_ALLOC_DIR/data/diary; {SLEEPER}");
        let task = shell_task("main", &script, "");
        format!(
            "job \"diary\" {{\nupdate {{ max_parallel = 0 }}\ngroup \"main\" {{\nephemeral_disk {{ sticky = true }}\n{task}\n}}\n}}"
        )
    };
    let wait_for_diary = |text: &str| {
        let holds = |alloc: &Alloc| {
            std::fs::read_to_string(agent.alloc_dir(alloc).join("alloc/data/diary")).is_ok_and(|it| it == text)
        };
        wait_until(&format!("the diary is {text:?}"), || agent.allocs("diary").iter().any(holds));
    };
    agent.run_job(&diary("one"));
    agent.deploy(&fixed("one"), "one", 1);
    wait_for_diary("one\n");
    agent.save();
    agent.run_job(&diary("two"));
    agent.deploy(&fixed("two"), "two", 1);
    wait_for_diary("one\ntwo\n");

    agent.restore();
    agent.wait_for_site("one", 1);
    wait_for_diary("one\ntwo\none\n");
    agent.wait_for_unsettled(&[]);
}

#[test]
fn an_allocation_that_was_only_replaced_is_kept_and_one_that_is_gone_is_placed() {
    let agent = Agent::start();
    for job in ["moved", "gone"] {
        agent.run_job(&shell_job(job, "service", SLEEPER));
    }
    let [first, gone] = ["moved", "gone"].map(|job| agent.wait_for_alloc(job, "running"));
    agent.save();
    agent.console(Cli::Tarpan).ok(&format!("alloc stop -detach {}", first.id));
    agent.console(Cli::Tarpan).ok("job stop -detach gone");
    agent.wait_for_alloc("moved", "complete");
    agent.wait_for_alloc("gone", "complete");
    let pid = agent.task_pid(&agent.wait_for_alloc("moved", "running"), "main");
    agent.collect_on_node("gone");

    agent.restore();
    agent.wait_for_alloc("gone", "lost");
    assert_ne!(agent.wait_for_alloc("gone", "running").id, gone.id);
    agent.wait_for_unsettled(&[]);
    assert_eq!(agent.allocs("moved").len(), 2);
    assert_eq!(agent.task_pid(&agent.wait_for_alloc("moved", "running"), "main"), pid);
    assert!(process::is_alive(pid));
}

#[test]
fn batch_work_that_may_have_run_is_held_and_unknown_jobs_run_on() {
    let agent = Agent::start();
    let folder = agent.scratch.path().display();
    let batch = |job: &str| {
        let script = format!("echo {job} >>{folder}/runs; until [ -e {folder}/{job} ]; do sleep 0.05; done");
        agent.run_job(&shell_job(job, "batch", &script));
        agent.wait_for_alloc(job, "running");
    };
    let finish = |job: &str| {
        agent.scratch.write(job, "");
        agent.wait_for_alloc(job, "complete");
    };
    ["collected", "dropped", "finished", "running"].into_iter().for_each(batch);
    agent.save();
    for job in ["collected", "dropped"] {
        finish(job);
        agent.collect_on_node(job);
    }
    finish("finished");
    batch("newer");
    agent.console(Cli::Tarpan).ok("env create team");
    agent.run_job(&shell_job("web", "service", SLEEPER).replace("type =", "namespace = \"team\"\ntype ="));
    let web = agent
        .wait_for_json("/v1/job/web/allocations?namespace=team", "running", |it| it[0]["ClientStatus"] == "running");
    let pid = agent.task_pid(&Alloc { id: web[0]["ID"].as_str().unwrap().into(), stub: Value::Null }, "main");

    agent.restore();
    agent.wait_for_unsettled(&["collected held", "dropped held", "newer unknown", "web unknown"]);
    let console = agent.console(Cli::Tarpan);
    console.expect("job why collected", 0, &["may have run", "tarpan operator recovery release collected"]);
    console.ok("system gc");
    ["running", "newer"].into_iter().for_each(finish);
    agent.wait_for_unsettled(&["collected held", "dropped held", "web unknown"]);
    assert_eq!(agent.lines("runs"), ["collected", "dropped", "finished", "running", "newer"]);

    console.ok("job stop -detach dropped");
    console.ok("operator recovery release -all");
    agent.wait_for_alloc("collected", "complete");
    agent.wait_for_unsettled(&[]);
    assert_eq!(agent.lines("runs")[5..], ["collected"]);
    assert!(process::is_alive(pid));
    assert_eq!(agent.list("/v1/job/web/allocations?namespace=team").len(), 1);
}

#[test]
fn no_launch_is_repeated_and_the_schedule_goes_on() {
    let agent = Agent::start();
    let job = shell_job("tick", "batch", &format!("echo $NOMAD_JOB_ID >>{}/runs", agent.scratch.path().display()));
    agent
        .run_job(&job.replace("group", "periodic {\ncrons = [\"*/2 * * * * * *\"]\nprohibit_overlap = true\n}\ngroup"));
    // A launch that is under way in the snapshot would keep the next from being due.
    wait_until("a snapshot with no launch", || {
        agent.put("/v1/system/gc", &json!({}));
        let _ = std::fs::remove_file(agent.scratch.join("backup.snap"));
        agent.save();
        agent.list("/v1/jobs").len() == 1
    });
    let earlier = agent.lines("runs").len();
    wait_until("two launches", || agent.lines("runs").len() >= earlier + 2);
    // From here on the launches leave no trace, as if they had long been collected.
    agent.console(Cli::Tarpan).ok("job stop -detach tick");
    let stopped_at = Timestamp::now().unix_seconds();
    wait_until("nothing is left of them", || {
        agent.put("/v1/system/gc", &json!({}));
        agent.list("/v1/allocations").is_empty() && Timestamp::now().unix_seconds() > stopped_at + 2
    });
    let before = agent.lines("runs").len();

    agent.restore();
    let restored_at = Timestamp::now().unix_seconds();
    wait_until("two more launches", || agent.lines("runs").len() >= before + 2);
    let held = agent.get("/v1/operator/recovery")["Jobs"].clone();
    let (runs, last) = (agent.lines("runs"), held.as_array().unwrap().last().expect("a held launch"));
    assert_eq!(last["State"], "held");
    let due = |id: &str| id.rsplit('-').next().unwrap().parse::<i64>().unwrap();
    let held_launch = due(last["ID"].as_str().unwrap());
    assert!((stopped_at..=restored_at).contains(&held_launch));
    assert!(runs[before..].iter().all(|id| due(id) > held_launch), "{runs:?}");
    assert_eq!(runs.iter().collect::<BTreeSet<_>>().len(), runs.len(), "{runs:?}");
}

#[test]
fn a_cluster_moves_to_etcd_and_back_with_no_server_running_and_its_nodes_untouched() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let mut server = Agent::setup().server_only().start();
    let node = Agent::setup().client_of(&server).start();
    server.run_job(&shell_job("web", "service", SLEEPER));
    let pid = node.task_pid(&server.wait_for_alloc("web", "running"), "main");
    let offline = "operator snapshot restore -config config backup.snap";

    let on_etcd = format!("server {{ etcd {{ endpoints = [{:?}] }} }}", etcd.url());
    for (step, config) in [("there", on_etcd.as_str()), ("back", "")] {
        write_until_acknowledged(&server, "step", step);
        let _ = std::fs::remove_file(server.scratch.join("backup.snap"));
        server.save();
        server.console(Cli::Tarpan).expect(offline, 1, &["another agent is using"]);
        server.stop(Signal::TERM);
        server.console(Cli::Tarpan).expect(offline, 1, &["already holds a cluster"]);
        std::fs::remove_dir_all(server.data_dir().join("server")).unwrap();
        server.scratch.write("config/3-store.hcl", config);
        server.console(Cli::Tarpan).expect(offline, 0, &["Snapshot Restored"]);
        server.restart();
        assert_eq!(
            wait_for("the variable", || super::try_get(&server.address, "/v1/var/step"))["Items"]["value"],
            step
        );
        server.run_job(&shell_job(step, "batch", "true"));
        server.wait_for_alloc(step, "complete");
        assert_eq!(server.allocs("web").len(), 1);
        assert!(process::is_alive(pid));
    }
}
