//! A node that loses its power, at each point of a run of batch work.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use tarpan_testkit::power::Recording;
use tarpan_testkit::{ChildGuard, Scratch, Signal, needs, process, run, wait_for, wait_until};

use super::{EAGER, job, server_and_node};
use crate::harness::{Agent, shell_task};

const ALLOCS: usize = 2;

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    run(Command::new("cp").arg("-a").arg(from).arg(to)).success();
}

/// The agent alone sees another boot id, in a mount namespace of its own.
fn start_after_reboot(node: &Agent) -> ChildGuard {
    node.scratch.write("boot_id", "00000000-0000-4000-8000-000000000001\n");
    let (agent, mut command) = (node.start_command(), Command::new("unshare"));
    command.args(["--mount", "sh", "-c", "mount --bind boot_id /proc/sys/kernel/random/boot_id && exec \"$@\"", "sh"]);
    ChildGuard::spawn(command.arg(agent.get_program()).args(agent.get_args()).current_dir(node.scratch.path()))
}

fn switch_off(node: &Agent) {
    wait_until("no process of the node is left", || {
        let left = process::under(node.scratch.path());
        left.iter().for_each(|pid| process::signal(*pid, Signal::KILL));
        // One look can miss a keeper that is just forking into the background.
        left.is_empty() && process::under(node.scratch.path()).is_empty()
    });
}

/// How many allocations completed, once all have ended.
fn completed(server: &Agent) -> usize {
    wait_for("all allocations have ended", || {
        let allocs = server.allocs("work");
        let count = |status: &str| allocs.iter().filter(|alloc| alloc.stub["ClientStatus"] == status).count();
        (count("complete") + count("failed") == ALLOCS).then(|| count("complete"))
    })
}

/// How many journals have a state in which both tasks have succeeded. Each state ends with `confirmed_in`.
fn ended_on_disk(data_dir: &Path) -> usize {
    let files = fs::read_dir(data_dir.join("client/allocations")).into_iter().flatten();
    let texts = files.map(|file| String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into_owned());
    texts.filter(|text| text.split("confirmed_in").any(|state| state.matches("Exit Code: 0").count() == 2)).count()
}

#[test]
fn no_batch_task_runs_twice_wherever_the_power_is_cut() {
    needs!(Root, Program("strace"), Program("unshare"));
    let (mut server, mut node) = server_and_node();
    node.kill();
    switch_off(&node);
    fs::remove_dir(node.data_dir().join("client/allocations")).unwrap();
    let runs = server.scratch.join("runs");
    let script = format!("echo ran:$NOMAD_ALLOC_INDEX:$NOMAD_TASK_NAME >>{}", runs.display());
    let tasks =
        shell_task("first", &script, "lifecycle {\nhook = \"prestart\"\n}") + "\n" + &shell_task("main", &script, "");
    server.run_job(&job("work", "batch", &format!("count = {ALLOCS}\n{EAGER}\n{tasks}")));
    server.wait_for_allocs("work", "pending", ALLOCS);
    // At each cut the server is as it is now, having heard nothing. So the node alone must know.
    server.kill();
    let uninformed = server.scratch.join("uninformed");
    copy(&server.data_dir(), &uninformed);
    server.restart();

    let recording = Recording::of(&node.data_dir());
    let mut traced = ChildGuard::spawn(&mut recording.wrap(&node.start_command()));
    assert_eq!(completed(&server), ALLOCS);
    for pid in process::under(node.scratch.path()).into_iter().filter(|pid| *pid != traced.pid()) {
        process::signal(pid, Signal::KILL);
    }
    traced.wait();

    let mut outcomes = Vec::new();
    recording.replay(|cut| {
        let said = cut.sent.iter().filter_map(|bytes| str::from_utf8(bytes).ok()?.strip_suffix('\n'));
        let before: BTreeSet<_> = said.filter(|line| line.starts_with("ran:")).collect();
        let synced = Scratch::new();
        cut.write_synced(synced.path());
        let ended = ended_on_disk(synced.path());
        server.kill();
        copy(&uninformed, &server.data_dir());
        server.restart();
        fs::remove_dir_all(node.data_dir()).unwrap();
        fs::create_dir(node.data_dir()).unwrap();
        match cut.before_sync_of.is_some() && cut.number % 3 == 1 {
            true => cut.write_synced_and_some(&node.data_dir(), cut.number as u64),
            false => cut.write_synced(&node.data_dir()),
        }
        // It would tell that the server has been set back.
        let _ = fs::remove_file(node.data_dir().join("client/cluster"));
        fs::write(&runs, "").unwrap();

        let _agent = start_after_reboot(&node);
        let done = completed(&server);
        assert!(done >= ended, "cut {}: the ends of {ended} were synced, and {done} completed", cut.number);
        outcomes.push((before.len(), ended, done));
        let (after, mut all) = (fs::read_to_string(&runs).unwrap(), before.clone());
        assert!(after.lines().all(|run| all.insert(run)), "cut {}: {before:?} had run, then {after:?}", cut.number);
        switch_off(&node);
    });
    // Work is held in doubt only while it is under way: none is lost before it begins, nor once its end is synced.
    assert_eq!(
        (outcomes[0], outcomes[outcomes.len() - 1]),
        ((0, 0, ALLOCS), (2 * ALLOCS, ALLOCS, ALLOCS)),
        "{outcomes:?}"
    );
    assert!(outcomes.len() > 4 * ALLOCS, "{outcomes:?}");
}
