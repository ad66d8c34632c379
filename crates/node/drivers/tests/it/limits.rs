//! Limits and usage of process tasks. `scripts/test-cgroup-v2` runs these on a kernel with cgroup version 2.

use std::fs;
use std::path::{Path, PathBuf};

use tarpan_driver_api::{ExitStatus, Resources, TaskSpec};
use tarpan_model::driver::DriverKind::{Exec, RawExec};
use tarpan_testkit::{Signal, needs, process, wait_until_async};

use crate::rig::{Rig, logged, shell};

/// Holds 40 MiB for as long as it runs.
const HOG: &str = "exec dd if=/dev/zero of=/dev/null bs=40M";

fn cgroup_file(task: &TaskSpec, v1: &str, v2: &str) -> PathBuf {
    let environment = format!("@{}-{}", task.environment, task.alloc_id);
    let root = Path::new("/sys/fs/cgroup");
    match v1.split_once('.').filter(|_| !root.join("cgroup.controllers").exists()) {
        Some(("pids", _)) => root.join("pids/tarpan").join(environment).join(task.id.as_str()).join(v1),
        Some((controller, _)) => root.join(controller).join("tarpan").join(task.id.as_str()).join(v1),
        None => root.join("tarpan").join(environment).join(task.id.as_str()).join(v2),
    }
}

#[tokio::test]
async fn a_task_is_killed_for_memory_only_past_its_maximum() {
    needs!(Root);
    for kind in [RawExec, Exec] {
        let rig = Rig::new(kind);
        let mut task = rig.script("small", &format!("{HOG} count=1"));
        task.resources.memory_mb = 20;
        rig.start(&task).await;
        let exit = rig.wait(&task).await;
        assert_eq!((exit.status, exit.oom_killed), (ExitStatus::Signal(9), true));

        let mut task = rig.script("roomy", &format!("{HOG} count=1"));
        task.resources = Resources { memory_mb: 20, memory_max_mb: 80, ..Resources::default() };
        rig.run(&task).await;
    }
}

#[tokio::test]
async fn another_kill_is_not_put_down_to_memory() {
    needs!(Root);
    let rig = Rig::new(RawExec);
    let mut task = rig.script("killed", "exec sleep 600");
    task.resources.memory_mb = 20;
    process::signal(rig.start(&task).await.pid.unwrap(), Signal::KILL);
    assert!(!rig.wait(&task).await.oom_killed);

    let mut task = rig.script("stopped", "exec sleep 600");
    task.resources.memory_mb = 20;
    rig.start(&task).await;
    let command = rig.driver().exec(&task.id, shell(&task, HOG)).await.unwrap().capture(0).await;
    assert_eq!(command.status, ExitStatus::Signal(9), "a command inside the task is under its limit");
    assert!(!rig.kill(&task).await.oom_killed);
}

#[tokio::test]
async fn cpu_settings_hold_and_the_group_goes_with_the_task() {
    needs!(Root);
    let rig = Rig::new(Exec);
    let mut task = rig.script("t", "grep Cpus_allowed_list /proc/self/status; exec sleep 600");
    task.resources =
        Resources { cpu_mhz: 1024, cores: vec![0], memory_mb: 20, memory_max_mb: 30, ..Resources::default() };
    rig.start(&task).await;
    logged(&task, "Cpus_allowed_list:\t0\n").await;
    let files = [("cpu.shares", "cpu.weight"), ("memory.limit_in_bytes", "memory.low"), ("cpuset.cpus", "cpuset.cpus")];
    let files = files.map(|(v1, v2)| cgroup_file(&task, v1, v2));
    // Recent kernels discard a reservation on version 1.
    let expected =
        if files[0].ends_with("cpu.shares") { ["1024\n", "31457280\n", "0\n"] } else { ["39\n", "20971520\n", "0\n"] };
    assert_eq!(files.each_ref().map(|file| fs::read_to_string(file).unwrap()), expected);
    rig.kill(&task).await;
    assert!(files.iter().all(|file| !file.parent().unwrap().exists()));
}

#[tokio::test]
async fn usage_counts_every_process_and_the_end_leaves_none() {
    needs!(Root);
    let rig = Rig::new(RawExec);
    let task = rig.script("t", &format!("(env -i setsid sh -c '{HOG}' &); exec sleep 600"));
    rig.start(&task).await;
    wait_until_async("the hog to show", async || {
        let usage = rig.driver().usage(&task.id).await.unwrap();
        usage.rss_bytes > 39 << 20 && usage.memory_bytes > 39 << 20 && !(usage.cpu_user + usage.cpu_system).is_zero()
    })
    .await;
    rig.kill(&task).await;
    assert!(process::under(&task.dirs.task).is_empty());
}

/// Starts up to 100 sleepers, until a fork fails.
const FORKER: &str = "(for n in $(seq 100); do sleep 600 & done) 2>/dev/null; echo done; exec sleep 600";

fn number_in(file: PathBuf) -> u64 {
    fs::read_to_string(file).unwrap().trim().parse().unwrap()
}

#[tokio::test]
async fn a_task_and_its_environment_have_a_limit_on_processes() {
    needs!(Root);
    for kind in [RawExec, Exec] {
        let rig = Rig::with(kind, |settings| (settings.processes.task, settings.processes.environment) = (20, 30));
        let (first, second, mut other) = (rig.script("a", FORKER), rig.script("b", FORKER), rig.script("c", FORKER));
        other.environment = "other".into();
        let mut counts = Vec::new();
        for task in [&first, &second, &other] {
            rig.start(task).await;
            logged(task, "done").await;
            counts.push(number_in(cgroup_file(task, "pids.current", "pids.current")));
        }
        // The shell that forked has ended, and left a place.
        assert_eq!(counts, [19, 10, 19]);
        let group = cgroup_file(&first, "pids.max", "pids.max");
        let [environment, all] = [2, 3].map(|levels| group.ancestors().nth(levels).unwrap());
        assert_eq!(number_in(all.join("pids.max")), rig.settings.processes.all);
        rig.kill(&first).await;
        rig.kill(&second).await;
        assert!(!environment.exists());
    }
}

#[tokio::test]
async fn tasks_of_different_environments_share_cpus_by_their_own_weights() {
    needs!(Root);
    let rig = Rig::new(RawExec);
    let [mut light, mut heavy] = ["light", "heavy"].map(|name| rig.script(name, "exec sleep 600"));
    (light.resources.cpu_mhz, heavy.resources.cpu_mhz) = (1024, 2048);
    rig.start(&light).await;
    rig.start(&heavy).await;
    let own = cgroup_file(&light, "cpu.shares", "cpu.weight");
    let parent = own.ancestors().nth(2).unwrap();
    if own.ends_with("cpu.shares") {
        return assert!(parent.ends_with("tarpan"));
    }
    assert_eq!(number_in(parent.join("cpu.weight")), 39 + 79);
    rig.kill(&heavy).await;
    assert_eq!(number_in(parent.join("cpu.weight")), 39);
}

#[tokio::test]
async fn groups_that_a_task_makes_go_with_it() {
    needs!(Root);
    let rig = Rig::new(RawExec);
    let mut task = rig.script("t", "");
    let group = cgroup_file(&task, "memory.stat", "memory.stat").parent().unwrap().to_owned();
    let below = group.join("d/".repeat(40));
    let script = format!("mkdir -p {below:?}; sleep 600 & echo $! >{below:?}/cgroup.procs && echo moved; wait");
    task.config["args"][1] = script.into();
    rig.start(&task).await;
    logged(&task, "moved").await;
    rig.kill(&task).await;
    assert!(!group.exists());
}
