//! What survives the death of the agent, of the keeper, and of the machine.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use tarpan_driver_api::ExitStatus;
use tarpan_driver_spec::DriverKind::RawExec;
use tarpan_host::{mount_secrets, unmount_secrets};
use tarpan_testkit::{Scratch, Signal, WAIT_TIMEOUT, mounts_under, needs, process, run, wait_until_async};

use crate::fixture::{Fixture, log, logged, release, until};

async fn kill(pid: u32) {
    process::signal(pid, Signal::KILL);
    wait_until_async("the process to die", async || !process::is_alive(pid)).await;
}

#[tokio::test]
async fn without_the_agent_logs_go_on_and_the_exit_is_kept() {
    let mut fixture = Fixture::with(RawExec, |settings| settings.state_dir.push("long".repeat(40)));
    let task = fixture.script("t", &format!("{}; seq 50000; {}; exit 7", until("a"), until("b")));
    let started = fixture.start(&task).await;
    fixture.restart_agent();
    release(&task, "a");
    logged(&task, "50000").await;
    assert_eq!(fixture.driver().recover(&task.id).await.unwrap(), Some(started));

    fixture.restart_agent();
    release(&task, "b");
    wait_until_async("the idle keeper to exit", async || fixture.keeper().is_none()).await;
    assert_eq!(fixture.driver().list().await.unwrap(), std::slice::from_ref(&task.id));
    assert_eq!(fixture.wait(&task).await.status, ExitStatus::Code(7));
}

#[tokio::test]
async fn the_next_keeper_adopts_tasks_and_reports_unseen_exits_as_unknown() {
    let mut fixture = Fixture::new(RawExec);
    let writer =
        fixture.script("writer", &format!("echo one; {}; echo two; touch local/written; {}", until("a"), until("b")));
    let (sleeper, gone) =
        (fixture.script("sleeper", "exec sleep 600"), fixture.script("gone", "sleep 600 & echo up; wait"));
    fixture.start(&writer).await;
    let (sleeper_pid, gone_pid) = (fixture.start(&sleeper).await.pid, fixture.start(&gone).await.pid.unwrap());
    logged(&writer, "one").await;
    logged(&gone, "up").await;
    fixture.restart_agent();
    kill(fixture.keeper().unwrap()).await;
    kill(gone_pid).await;
    release(&writer, "a");
    wait_until_async("a write with no keeper", async || writer.dirs.local().join("written").exists()).await;

    // Its end can be read for as long as nobody has reaped it.
    assert!(matches!(fixture.wait(&gone).await.status, ExitStatus::Unknown | ExitStatus::Signal(9)));
    assert_eq!(fixture.driver().recover(&sleeper.id).await.unwrap().unwrap().pid, sleeper_pid);
    fixture.driver().stop(&sleeper.id, None, WAIT_TIMEOUT).await.unwrap();
    assert!(!process::is_alive(sleeper_pid.unwrap()));

    // A wait that is under way outlasts the keeper too.
    let (exit, ()) = tokio::join!(fixture.wait(&writer), async {
        logged(&writer, "two").await;
        kill(fixture.keeper().unwrap()).await;
        release(&writer, "b");
    });
    // Which of the two depends on the kernel, and on whether the next keeper was there in time.
    assert!(matches!(exit.status, ExitStatus::Unknown | ExitStatus::Code(0)), "{exit:?}");
    assert_eq!(log(&writer, "stdout"), "one\ntwo\n");
}

#[tokio::test]
async fn a_record_of_another_boot_or_process_is_not_adopted() {
    for (field, value, status) in
        [("boot_id", "earlier".into(), ExitStatus::Rebooted), ("start_time", 1.into(), ExitStatus::Unknown)]
    {
        let mut fixture = Fixture::with(RawExec, |settings| settings.plugins.raw_exec.no_cgroups = true);
        let task = fixture.script("t", "exec sleep 600");
        let pid = fixture.start(&task).await.pid.unwrap();
        fixture.restart_agent();
        kill(fixture.keeper().unwrap()).await;
        let file = fixture.scratch.join(format!("state/keeper/tasks/{}.record", task.id));
        let mut record: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        record[field] = value;
        fs::write(&file, format!("{record}\n")).unwrap();
        fixture.scratch.write("state/keeper/tasks/torn.record", "{\"format\":");
        assert_eq!(fixture.wait(&task).await.status, status);
        fixture.driver().destroy(&task.id).await.unwrap();
        assert!(process::is_alive(pid), "a process that merely has the pid is left alone");
    }
}

#[tokio::test]
async fn the_keeper_has_its_own_session_and_exits_on_shut_down() {
    let fixture = Fixture::new(RawExec);
    fixture.driver().list().await.unwrap();
    // Ours is 0 if it began outside this PID namespace, which `rustix::process::getsid` does not allow for.
    let session = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(3).unwrap().to_owned()
    };
    assert_ne!(session(fixture.keeper().unwrap()), session(std::process::id()));
    let began = Instant::now();
    fixture.drivers.shut_down().await;
    assert!(fixture.keeper().is_none() || began.elapsed() >= Duration::from_secs(2), "it did not wait for the keeper");
    wait_until_async("the keeper to exit", async || fixture.keeper().is_none()).await;
}

#[tokio::test]
async fn a_full_disk_does_not_stall_a_task() {
    needs!(Root);
    let fixture = Fixture::new(RawExec);
    let task = fixture.script("t", "head -c 5000000 /dev/zero");
    for _twice in 0..2 {
        assert!(mount_secrets(&task.dirs.logs(), 1).unwrap());
    }
    assert_eq!(mounts_under(fixture.scratch.path()).len(), 1);
    assert!(fixture.run(&task).await.len() <= 1 << 20);
    assert!(fs::read_to_string(fixture.scratch.join("state/keeper/keeper.log")).unwrap().contains("No space left"));
    unmount_secrets(&task.dirs.logs()).unwrap();
    assert!(mounts_under(fixture.scratch.path()).is_empty());
}

/// Run alone, by the next test, from a copy of this program that it may delete.
#[tokio::test]
async fn tasks_start_after_the_binary_is_replaced_with_the_first_file_limit() {
    if std::env::var_os("REPLACE_THE_BINARY").is_some() {
        fs::remove_file(std::env::current_exe().unwrap()).unwrap();
    }
    let first = run(Command::new("sh").args(["-c", "ulimit -Sn"])).success();
    let fixture = Fixture::new(RawExec);
    assert_eq!(fixture.run(&fixture.script("t", "ulimit -Sn")).await, first);
}

#[test]
fn all_of_it_works_without_root() {
    needs!(Root);
    let scratch = Scratch::new();
    std::os::unix::fs::chown(scratch.path(), Some(65534), None).unwrap();
    run(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(scratch.join("tests"))).success();
    let as_nobody = |tests: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("ulimit -Sn 200; exec ./tests {tests}")]).current_dir(scratch.path());
        let output =
            run(command.env("REPLACE_THE_BINARY", "1").env("TMPDIR", scratch.path()).uid(65534).gid(65534)).success();
        assert!(!output.contains(" 0 passed"), "{output}");
    };
    as_nobody(
        "raw_exec::stopping_kills raw_exec::a_task_gets keeper::without_the_agent keeper::the_next inside::in_a_raw",
    );
    as_nobody("keeper::tasks_start_after_the_binary");
}
