//! Limits and guards, as a job's owner meets them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tarpan_testkit::{needs, wait_until};

use super::networks::container;
use super::{block, job};
use crate::harness::{Agent, SLEEPER, shell_task};

const GLUTTON: &str = "x=0123456789; while :; do x=$x$x; done";

/// The folders of the cgroups that Tarpan has put a process in, on either version.
fn cgroups_of(pid: u32) -> Vec<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let entries = table.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let own = entries.filter(|(_, path)| path.contains("tarpan/"));
    own.map(|(controller, path)| Path::new("/sys/fs/cgroup").join(controller).join(path)).collect()
}

#[test]
fn a_process_past_its_memory_is_killed_and_a_finished_one_leaves_no_cgroup() {
    needs!(Root);
    let agent = Agent::start();
    agent.run_job(&job("calm", "service", &shell_task("main", SLEEPER, "")));
    let calm = agent.only_alloc("calm");
    let cgroups = cgroups_of(agent.task_pid(&calm, "main"));
    assert!(cgroups.iter().any(|folder| folder.exists()), "{cgroups:?}");

    agent.run_job(&job("glutton", "batch", &shell_task("main", GLUTTON, "").replace("raw_exec", "exec")));
    agent.assert_task_fails("glutton", "OOM Killed");
    agent.wait_for_alloc("calm", "running");
    agent.stop_and_wait("calm", &calm);
    wait_until("its cgroups are gone", || !cgroups.iter().any(|folder| folder.exists()));
}

#[test]
fn a_container_is_held_to_the_nodes_guards() {
    needs!(Docker);
    let agent = Agent::setup().docker().start();
    let volume = format!("volumes = [\"{}:/out\"]", agent.scratch.path().display());
    let cases = [
        ("privileged", "privileged = true", "allow_privileged"),
        ("volume", &volume, "volumes { enabled = true }"),
        ("capability", "cap_add = [\"sys_admin\"]", "allow_caps"),
    ];
    for (name, config, _) in cases {
        let small = block("resources", &["memory = 32"]);
        agent.run_job(&job(name, "batch", &container("main", "true", config, &small)));
    }
    for (name, _, cause) in cases {
        agent.assert_task_fails(name, cause);
    }
}

#[test]
fn memory_max_counts_for_what_is_placed_while_oversubscription_is_on() {
    needs!(Root);
    const SETTINGS: &str = "/v1/operator/scheduler/configuration";
    let agent = Agent::start();
    let source =
        |name| job(name, "service", &shell_task("main", SLEEPER, "").replace("memory =", "memory_max = 64\nmemory ="));
    let limit_mb = |name| {
        agent.run_job(&source(name));
        let pid = agent.task_pid(&agent.only_alloc(name), "main");
        let files =
            cgroups_of(pid).into_iter().flat_map(|it| [it.join("memory.max"), it.join("memory.limit_in_bytes")]);
        let limit = files.filter_map(|file| fs::read_to_string(file).ok()).next().expect("a limit on memory");
        limit.trim().parse::<u64>().unwrap() >> 20
    };
    agent.put(SETTINGS, &json!({"SchedulerAlgorithm": "spread"}));
    assert_eq!(limit_mb("roomy"), 64);
    agent.put(SETTINGS, &json!({"SchedulerAlgorithm": "spread", "MemoryOversubscriptionEnabled": false}));
    assert_eq!(limit_mb("tight"), 32);
    let parsed = agent.put("/v1/jobs/parse", &json!({"JobHCL": source("tight")}));
    let warnings = agent.put("/v1/jobs", &json!({"Job": parsed}))["Warnings"].to_string();
    assert!(warnings.contains("memory_max has no effect"), "{warnings}");
}
