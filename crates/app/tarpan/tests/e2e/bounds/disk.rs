//! A task that makes deep folders, fills the disk or forks without end.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tarpan_testkit::{needs, process, program, run, wait_for, wait_until};

use super::{assert_others_are_served, capped};
use crate::harness::{Agent, Alloc, SLEEPER, Setup, shell_task};

/// Makes 15,000 nested directories in `top`, the deepest first, since no path could name them.
const NEST: &str = "p=$(printf 'd/%.0s' $(seq 1000)); mkdir top; \
    for n in $(seq 15); do mkdir -p new/$p && mv top new/$p && mv new top || exit; done";
/// Starts up to 100 sleepers, until a fork fails.
const FORKER: &str = "(for n in $(seq 100); do sleep 600 & done) 2>/dev/null; echo $$ >local/pid; exec sleep 600";

/// An agent whose allocations have a disk of their own, which takes whatever is left on it along.
fn on_own_disk(setup: Setup, options: &str) -> Agent {
    let mut agent = setup.prepare();
    let disk = agent.data_dir().join("alloc");
    fs::create_dir_all(&disk).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("mode=711,{options}"), "tmpfs"]).arg(disk)).success();
    agent.restart();
    agent
}

/// `disk` goes in its `ephemeral_disk` block.
fn job(name: &str, kind: &str, disk: &str, script: &str) -> String {
    let task = shell_task("main", script, "logs {\nmax_files = 1\nmax_file_size = 1\n}");
    // What it writes to a tmpfs counts as its memory.
    let task = task.replace("memory = 32", "memory = 256");
    let again = "reschedule {\nattempts = 1\ninterval = \"1h\"\ndelay = \"5s\"\nunlimited = false\n}";
    format!(
        "job \"{name}\" {{\ntype = \"{kind}\"\ngroup \"main\" {{\nephemeral_disk {{\n{disk}\n}}\n{again}\n{task}\n}}\n}}"
    )
}

/// Runs a service, and waits until it has got through `script`.
#[track_caller]
fn start(agent: &Agent, name: &str, disk: &str, script: &str) -> (Alloc, u32) {
    agent.run_job(&job(name, "service", disk, &format!("{script}; {SLEEPER}")));
    let alloc = agent.wait_for_alloc(name, "running");
    let pid = agent.task_pid(&alloc, "main");
    (alloc, pid)
}

/// Waits for an allocation of the job to fail, and gives it with the message of the event that is to blame.
#[track_caller]
pub(super) fn failure(agent: &Agent, name: &str) -> (Alloc, String) {
    let failed = || agent.allocs(name).into_iter().find(|alloc| alloc.stub["ClientStatus"] == "failed");
    let alloc = wait_for(&format!("{name} fails"), failed);
    let events = alloc.stub["TaskStates"]["main"]["Events"].as_array().unwrap();
    let blamed = events.iter().find(|event| event["FailsTask"] == true).map(|event| &event["DisplayMessage"]);
    let why = blamed.and_then(Value::as_str).unwrap().to_owned();
    (alloc, why)
}

fn create_nested_directories(dir: &Path) {
    fs::create_dir_all(dir).unwrap();
    run(Command::new("sh").args(["-c", NEST]).current_dir(dir)).success();
}

#[test]
fn a_tree_of_15000_nested_directories_is_removed() {
    needs!(Root, Program("mount"));
    let agent = on_own_disk(capped(), "size=64m,nr_inodes=1m");
    agent.run_job(&job("deep", "batch", "", &format!("cd /local && {NEST}")).replace("raw_exec", "exec"));
    let dir = agent.alloc_dir(&agent.wait_for_alloc("deep", "complete"));
    assert!(dir.join("main/local/top/d").exists());
    agent.delete("/v1/job/deep?purge=true");
    agent.put("/v1/system/gc", &Value::Null);
    assert_others_are_served(&agent);
    wait_until("the directory is gone", || !dir.exists());
}

#[test]
fn deep_trees_that_are_there_at_the_start_are_removed() {
    needs!(Root, Program("mount"));
    let server = Agent::setup().server_only().start();
    let mut node = on_own_disk(capped().client_of(&server), "size=64m,nr_inodes=1m");
    server.run_job(&job("deep", "batch", "", "true"));
    let dir = node.alloc_dir(&server.wait_for_alloc("deep", "complete"));
    node.kill();
    let download = node.data_dir().join("alloc/.staging/left");
    create_nested_directories(&dir.join("alloc/data"));
    create_nested_directories(&download);
    server.delete("/v1/job/deep?purge=true");
    server.put("/v1/system/gc", &Value::Null);
    node.restart();
    assert_others_are_served(&server);
    wait_until("both are gone", || !dir.exists() && !download.exists());
}

#[test]
fn the_allocation_that_is_furthest_over_its_size_makes_room() {
    needs!(Root, Program("mount"));
    let agent = on_own_disk(capped(), "size=64m");
    let write = |megabytes: u32| format!("fallocate -l {megabytes}M local/data");
    agent.run_job(&job("finished", "batch", "size = 10", "true"));
    let finished = agent.alloc_dir(&agent.wait_for_alloc("finished", "complete"));
    let (_, within) = start(&agent, "within", "size = 40", &write(30));
    let (_, over) = start(&agent, "over", "size = 10", &write(12));
    agent.run_job(&job("hog", "service", "size = 10", &fill_once(&agent, "local/data")));

    let (failed, why) = failure(&agent, "hog");
    assert!(why.contains("of 64 MB are free)") && why.contains("MB where its ephemeral_disk is 10 MB"), "{why}");
    assert!(!agent.alloc_dir(&failed).exists() && !finished.exists());
    assert_others_are_served(&agent);
    assert!(process::is_alive(within) && process::is_alive(over));
}

/// Fills a disk of up to 64 MB, in the job's first run only.
fn fill_once(agent: &Agent, file: &str) -> String {
    let once = agent.scratch.join("once");
    format!("mkdir {once:?} && echo >local/kept && head -c 64M /dev/zero >{file}; exec sleep 600")
}

#[test]
fn sticky_data_is_kept_if_other_files_make_room() {
    needs!(Root, Program("mount"));
    let agent = on_own_disk(capped(), "size=32m");
    agent.run_job(&job("hog", "service", "size = 10\nsticky = true", &fill_once(&agent, "tmp/data")));
    let (failed, why) = failure(&agent, "hog");
    assert!(why.contains("sticky data is kept"), "{why}");
    let next = agent.wait_for_alloc("hog", "running");
    assert!(agent.alloc_dir(&next).join("main/local/kept").exists());
    assert!(!agent.alloc_dir(&failed).join("main/tmp").exists());
}

#[test]
fn sticky_data_that_keeps_the_disk_full_is_removed_with_an_event() {
    needs!(Root, Program("mount"));
    let agent = on_own_disk(capped(), "size=32m");
    let hog = job("hog", "service", "size = 10\nsticky = true", &fill_once(&agent, "local/data"));
    agent.run_job(&hog.replace("delay = \"5s\"", "delay = \"30m\""));
    let (failed, why) = failure(&agent, "hog");
    assert!(why.contains("sticky data is kept"), "{why}");
    let is_told = |alloc: &Alloc| alloc.stub["TaskStates"].to_string().contains("sticky data is removed");
    wait_until("the servers have the event", || agent.allocs("hog").iter().any(is_told));
    wait_until("the data is gone", || !agent.alloc_dir(&failed).exists());
    assert_others_are_served(&agent);
}

#[test]
fn a_finished_allocation_makes_room_before_a_running_one() {
    needs!(Root, Program("mount"));
    let agent = on_own_disk(capped(), "size=32m");
    agent.run_job(&job("finished", "batch", "size = 20", "fallocate -l 16M local/data"));
    let finished = agent.alloc_dir(&agent.wait_for_alloc("finished", "complete"));
    let (_, over) = start(&agent, "over", "size = 10", "fallocate -l 16200K local/data");
    wait_until("the finished one is gone", || !finished.exists());
    assert_others_are_served(&agent);
    assert!(process::is_alive(over));
}

#[test]
fn empty_files_and_deleted_ones_count_too() {
    needs!(Root, Program("mount"));
    for (script, expected) in [
        ("cd local; seq 5000 | xargs touch", "files where its ephemeral_disk of 10 MB allows 2560"),
        ("exec 3>local/data; rm local/data; head -c 20M /dev/zero >&3", "MB where its ephemeral_disk is 10 MB"),
    ] {
        let agent = on_own_disk(capped(), "size=16m,nr_inodes=4000");
        agent.run_job(&job("hog", "service", "size = 10", &format!("{script}; exec sleep 600")));
        let (_, why) = failure(&agent, "hog");
        assert!(why.contains(expected), "{why}");
        agent.delete("/v1/job/hog");
        assert_others_are_served(&agent);
    }
}

#[test]
fn a_task_that_takes_the_whole_disk_at_once_is_stopped_and_its_neighbour_writes_again() {
    needs!(Root, Program("mount"));
    let agent = on_own_disk(capped(), "size=128m");
    let (neighbour, pid) = start(&agent, "neighbour", "size = 10", "true");
    let take_all = "fallocate -l $(($(stat -f -c '%a * %S' .))) local/data; exec sleep 600";
    agent.run_job(&job("hog", "service", "size = 10", take_all));
    let (hog, why) = failure(&agent, "hog");
    assert!(why.contains("(0 of 128 MB are free)"), "{why}");
    agent.delete("/v1/job/hog");
    wait_until("its files are gone", || !agent.alloc_dir(&hog).exists());
    assert_others_are_served(&agent);
    fs::write(agent.alloc_dir(&neighbour).join("main/local/data"), vec![1; 5 << 20]).unwrap();
    assert!(process::is_alive(pid));
}

#[test]
fn a_task_that_hides_its_files_in_a_socket_is_stopped_once_the_disk_is_full() {
    needs!(Root, Program("mount"), Program("python3"));
    let agent = on_own_disk(capped(), "size=16m");
    let (_, neighbour) = start(&agent, "neighbour", "size = 10", "true");
    let hide = "import os, socket, time
file, (one, other) = os.open('local/data', os.O_CREAT | os.O_RDWR), socket.socketpair()
os.unlink('local/data')
socket.send_fds(one, [b'x'], [file])
os.posix_fallocate(file, 0, (os.statvfs('.').f_bavail - 8) * os.statvfs('.').f_frsize)
os.close(file)
time.sleep(600)";
    let script = format!("exec {:?} {:?}", program("python3"), agent.scratch.write("hide.py", hide));
    agent.run_job(&job("hog", "service", "size = 20", &script));
    let (hog, why) = failure(&agent, "hog");
    assert!(why.contains("files whose size cannot be seen") && agent.alloc_dir(&hog).exists(), "{why}");
    agent.delete("/v1/job/hog");
    assert_others_are_served(&agent);
    assert!(process::is_alive(neighbour));
}

#[test]
fn tasks_that_fork_without_end_use_up_only_their_environments_share() {
    needs!(Root);
    let agent = capped().config("client { max_task_processes = 20, max_environment_processes = 30 }").start();
    for name in ["first", "second"] {
        agent.run_job(&job(name, "service", "", FORKER));
        agent.task_pid(&agent.wait_for_alloc(name, "running"), "main");
    }
    // Each has a place left by the shell that forked.
    assert_eq!(process::under(&agent.data_dir().join("alloc")).len(), 29);
    assert_others_are_served(&agent);
}

#[test]
fn a_task_has_a_limit_on_processes_by_default() {
    needs!(Root);
    let agent = capped().start();
    let (_, pid) = start(&agent, "calm", "", "true");
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let file_of = |line: &str| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, kind @ ("" | "pids"), path] => fs::read_to_string(format!("/sys/fs/cgroup/{kind}{path}/pids.max")).ok(),
        _ => None,
    };
    let number = |text: String| text.trim().parse::<u64>().unwrap();
    let limit = number(groups.lines().find_map(file_of).expect("a group with a limit"));
    assert!(limit <= number(fs::read_to_string("/proc/sys/kernel/pid_max").unwrap()) / 4);
}

#[test]
fn without_cgroups_a_task_that_passes_its_limit_on_processes_is_stopped() {
    let agent = capped().unprivileged().config("client { max_task_processes = 20 }").start();
    let (_, calm) = start(&agent, "calm", "", "true");
    agent.run_job(&job("forker", "service", "", FORKER));
    let (failed, why) = failure(&agent, "forker");
    assert!(why.contains("processes and threads, and max_task_processes is 20"), "{why}");
    assert!(process::under(&agent.alloc_dir(&failed)).is_empty() && process::is_alive(calm));
    agent.delete("/v1/job/forker");
    assert_others_are_served(&agent);
}

#[test]
fn an_agent_that_is_not_root_removes_what_a_task_has_locked() {
    let agent = capped().unprivileged().start();
    let script = "mkdir -p local/a/b/c secrets/a/b && touch local/a/b/c/f && chmod 0 local/a/b/c secrets/a && chmod 500 local/a/b";
    agent.run_job(&job("locked", "batch", "", script));
    let dir = agent.alloc_dir(&agent.wait_for_alloc("locked", "complete"));
    assert!(!dir.join("main/secrets").exists());
    agent.delete("/v1/job/locked?purge=true");
    agent.put("/v1/system/gc", &Value::Null);
    wait_until("the directory is gone", || !dir.exists());
}
