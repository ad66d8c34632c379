//! Limits and usage of process tasks. `scripts/test-cgroup-v2` runs these on a kernel with cgroup version 2.

use std::fs;
use std::path::{Path, PathBuf};

use tarpan_driver_api::{ExitStatus, Resources, TaskSpec};
use tarpan_driver_spec::DriverKind::{Exec, RawExec};
use tarpan_testkit::{Signal, needs, process, wait_until_async};

use crate::fixture::{Fixture, logged, shell};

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
        let fixture = Fixture::new(kind);
        let mut task = fixture.script("small", &format!("{HOG} count=1"));
        task.resources.memory_mb = 20;
        fixture.start(&task).await;
        let exit = fixture.wait(&task).await;
        assert_eq!((exit.status, exit.oom_killed), (ExitStatus::Signal(9), true));

        let mut task = fixture.script("roomy", &format!("{HOG} count=1"));
        task.resources = Resources { memory_mb: 20, memory_max_mb: 80, ..Resources::default() };
        fixture.run(&task).await;
    }
}

#[tokio::test]
async fn another_kill_is_not_reported_as_oom() {
    needs!(Root);
    let fixture = Fixture::new(RawExec);
    let mut task = fixture.script("killed", "exec sleep 600");
    task.resources.memory_mb = 20;
    process::signal(fixture.start(&task).await.pid.unwrap(), Signal::KILL);
    assert!(!fixture.wait(&task).await.oom_killed);

    let mut task = fixture.script("stopped", "exec sleep 600");
    task.resources.memory_mb = 20;
    fixture.start(&task).await;
    let command = fixture.driver().exec(&task.id, shell(&task, HOG)).await.unwrap().capture(0).await;
    assert_eq!(command.status, ExitStatus::Signal(9), "a command inside the task is under its limit");
    assert!(!fixture.kill(&task).await.oom_killed);
}

#[tokio::test]
async fn cpu_settings_hold_and_the_group_goes_with_the_task() {
    needs!(Root);
    let fixture = Fixture::new(Exec);
    let mut task = fixture.script("t", "grep Cpus_allowed_list /proc/self/status; exec sleep 600");
    task.resources =
        Resources { cpu_mhz: 1024, cores: vec![0], memory_mb: 20, memory_max_mb: 30, ..Resources::default() };
    fixture.start(&task).await;
    logged(&task, "Cpus_allowed_list:\t0\n").await;
    let files = [("cpu.shares", "cpu.weight"), ("memory.limit_in_bytes", "memory.low"), ("cpuset.cpus", "cpuset.cpus")];
    let files = files.map(|(v1, v2)| cgroup_file(&task, v1, v2));
    // Recent kernels discard a reservation on version 1.
    let expected =
        if files[0].ends_with("cpu.shares") { ["1024\n", "31457280\n", "0\n"] } else { ["39\n", "20971520\n", "0\n"] };
    assert_eq!(files.each_ref().map(|file| fs::read_to_string(file).unwrap()), expected);
    if files[1].ends_with("memory.low") {
        let [environment, all] = [2, 3].map(|levels| files[1].ancestors().nth(levels).unwrap().join("memory.low"));
        assert!(number_in(environment) == 20 << 20 && number_in(all) >= 20 << 20);
    }
    fixture.kill(&task).await;
    assert!(files.iter().all(|file| !file.parent().unwrap().exists()));
}

#[tokio::test]
async fn usage_counts_every_process_and_the_end_leaves_none() {
    needs!(Root);
    let fixture = Fixture::new(RawExec);
    let task = fixture.script("t", &format!("(env -i setsid sh -c '{HOG}' &); exec sleep 600"));
    fixture.start(&task).await;
    wait_until_async("the hog to show", async || {
        let usage = fixture.driver().usage(&task.id).await.unwrap();
        usage.rss_bytes > 39 << 20 && usage.memory_bytes > 39 << 20 && !(usage.cpu_user + usage.cpu_system).is_zero()
    })
    .await;
    fixture.kill(&task).await;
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
        let fixture =
            Fixture::with(kind, |settings| (settings.processes.task, settings.processes.environment) = (20, 30));
        let (first, second, mut other) =
            (fixture.script("a", FORKER), fixture.script("b", FORKER), fixture.script("c", FORKER));
        other.environment = "other".into();
        let mut counts = Vec::new();
        for task in [&first, &second, &other] {
            fixture.start(task).await;
            logged(task, "done").await;
            counts.push(number_in(cgroup_file(task, "pids.current", "pids.current")));
        }
        // The shell that forked has ended, which leaves one process under the limit.
        assert_eq!(counts, [19, 10, 19]);
        let group = cgroup_file(&first, "pids.max", "pids.max");
        let [environment, all] = [2, 3].map(|levels| group.ancestors().nth(levels).unwrap());
        assert_eq!(number_in(all.join("pids.max")), fixture.settings.processes.all);
        fixture.kill(&first).await;
        fixture.kill(&second).await;
        assert!(!environment.exists());
    }
}

#[tokio::test]
async fn tasks_of_different_environments_share_cpus_by_their_own_weights() {
    needs!(Root);
    let fixture = Fixture::new(RawExec);
    let [mut light, mut heavy] = ["light", "heavy"].map(|name| fixture.script(name, "exec sleep 600"));
    (light.resources.cpu_mhz, heavy.resources.cpu_mhz) = (1024, 2048);
    fixture.start(&light).await;
    fixture.start(&heavy).await;
    let own = cgroup_file(&light, "cpu.shares", "cpu.weight");
    let parent = own.ancestors().nth(2).unwrap();
    if own.ends_with("cpu.shares") {
        return assert!(parent.ends_with("tarpan"));
    }
    assert_eq!(number_in(parent.join("cpu.weight")), 39 + 79);
    fixture.kill(&heavy).await;
    assert_eq!(number_in(parent.join("cpu.weight")), 39);
}

#[tokio::test]
async fn groups_that_a_task_makes_go_with_it() {
    needs!(Root);
    let fixture = Fixture::new(RawExec);
    let mut task = fixture.script("t", "");
    let group = cgroup_file(&task, "memory.stat", "memory.stat").parent().unwrap().to_owned();
    let below = group.join("d/".repeat(40));
    let script = format!("mkdir -p {below:?}; sleep 600 & echo $! >{below:?}/cgroup.procs && echo moved; wait");
    task.config["args"][1] = script.into();
    fixture.start(&task).await;
    logged(&task, "moved").await;
    fixture.kill(&task).await;
    assert!(!group.exists());
}
