//! A keeper that is killed, or hangs.

use std::process::Command;

use tarpan_testkit::{ChildGuard, Signal, needs, process, wait_until};

use super::{EAGER, RunCountingTask, end, server_and_node, wait_for_health, wait_for_node_event};
use crate::harness::{Agent, shell_job};

/// Whether the kernel tells how a process ended to others than its parent.
fn kernel_keeps_exits() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split(['.', '-']).take(2).map(|part| part.parse().unwrap()).collect::<Vec<u32>>() >= vec![6, 15]
}

#[test]
fn a_batch_task_that_succeeds_after_its_keeper_was_killed_runs_once() {
    let agent = Agent::start();
    let work = RunCountingTask::start(&agent, &agent, "work", "batch", EAGER, "");
    end(work.keeper(), Signal::KILL);
    work.wait_until_adopted(&agent);
    work.finish();
    let status = work.ends_after_one_run(&agent);
    assert!(status == "complete" || !kernel_keeps_exits(), "{status}");
}

#[test]
fn batch_work_whose_end_nobody_saw_is_held_until_an_operator_repeats_it() {
    let (server, mut node) = server_and_node();
    let work = RunCountingTask::start(&server, &node, "work", "batch", EAGER, "");
    node.kill();
    end(work.keeper(), Signal::KILL);
    work.finish();
    // Its end can be read until it is reaped, which not every init does. So the record is made to name another process.
    let file = node.data_dir().join(format!("client/drivers/keeper/tasks/main-{}-0.record", work.alloc.id));
    let mut record: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    record["start_time"] = 1.into();
    std::fs::write(file, format!("{record}\n")).unwrap();
    node.restart();
    assert_eq!(work.ends_after_one_run(&server), "failed");

    // A reschedule would be an evaluation that waits, or a second allocation.
    wait_until("the failure has been weighed", || {
        server.list("/v1/job/work/evaluations").iter().all(|eval| eval["Status"] == "complete")
    });
    assert_eq!(server.allocs("work").len(), 1);
    assert!(server.tarpan(&["job", "why", "work"]).stdout.contains("-force-reschedule work"));
    server.tarpan(&["job", "eval", "-detach", "-force-reschedule", "work"]).success();
    wait_until("it runs again", || work.runs() == 2);
}

#[test]
fn a_stopped_keeper_is_reported_and_continued() {
    let agent = Agent::start();
    let app = RunCountingTask::start(&agent, &agent, "app", "service", "", "");
    let keeper = app.keeper();
    process::signal(keeper, Signal::STOP);
    wait_for_node_event(&agent, &agent, "the keeper of processes does not answer");
    agent.run_job(&shell_job("next", "batch", "true"));
    agent.wait_for_alloc("next", "complete");
    assert_eq!((app.keeper(), app.runs()), (keeper, 1));
}

#[test]
fn a_keeper_that_hangs_is_replaced_and_no_exit_is_lost() {
    needs!(Root, Program("strace"));
    let agent = Agent::start();
    let [app, work] = [("app", "service"), ("work", "batch")]
        .map(|(name, kind)| RunCountingTask::start(&agent, &agent, name, kind, EAGER, ""));
    let keeper = app.keeper();
    let flags = format!("-o /dev/null -e trace=wait4 -e inject=wait4:delay_enter=600s -p {keeper}");
    let mut hang = ChildGuard::spawn(Command::new("strace").args(flags.split(' ')));
    hang.wait_for_output("attached");
    work.finish();

    wait_for_health(&agent, Some("the keeper of processes does not answer"));
    // A traced process cannot finish dying while its tracer holds it.
    let status = || std::fs::read_to_string(format!("/proc/{keeper}/status")).unwrap_or_default();
    wait_until("the keeper is sent SIGKILL", || {
        let pending = |line: &str| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok();
        status().lines().find_map(pending).is_none_or(|signals| signals & 1 << 8 != 0)
    });
    drop(hang);
    assert_eq!(work.ends_after_one_run(&agent), "complete");
    wait_for_health(&agent, None);
    app.wait_until_adopted(&agent);
    agent.delete("/v1/job/app");
    assert_eq!(app.ends_after_one_run(&agent), "complete");
}
