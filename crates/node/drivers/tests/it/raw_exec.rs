//! Plain processes: starting, output, signals and stopping.

use std::fs;
use std::time::Duration;

use serde_json::json;
use tarpan_driver_api::{DriverError, ExitStatus, Health, LogSettings};
use tarpan_driver_spec::DriverKind::RawExec;
use tarpan_driver_spec::Signal;
use tarpan_host::lookup_user;
use tarpan_testkit::{WAIT_TIMEOUT, needs, process, wait_until_async};

use crate::fixture::{Fixture, configure, log, log_files, logged};

#[tokio::test]
async fn a_task_gets_its_directory_and_environment_and_nothing_else() {
    let fixture = Fixture::with(RawExec, |settings| settings.plugins.raw_exec.denied_envvars = vec!["SECRET_*".into()]);
    let script =
        "pwd; echo $A ${SECRET_A:-none} ${CARGO:-none}; ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status
                  echo oops >/dev/stderr; exit 3";
    let mut task = fixture.script("web server/1", script);
    task.env.extend([("A".into(), "1".into()), ("SECRET_A".into(), "2".into())]);
    fixture.start(&task).await;
    assert_eq!(fixture.wait(&task).await.status, ExitStatus::Code(3));
    task.name = "web server_1".into();
    let signals = "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n";
    assert_eq!(log(&task, "stdout"), format!("{}\n1 none none\n0\n1\n2\n3\n{signals}", task.dirs.task.display()));
    assert_eq!(log(&task, "stderr"), "oops\n");
}

#[tokio::test]
async fn starting_twice_starts_once() {
    let fixture = Fixture::new(RawExec);
    let task = fixture.script("t", "echo ran; exec sleep 600");
    let (first, second) = tokio::join!(fixture.start(&task), fixture.start(&task));
    assert_eq!(first, second);
    logged(&task, "ran").await;
    fixture.kill(&task).await;
    assert_eq!(fixture.start(&task).await, first);
    assert_eq!(log(&task, "stdout"), "ran\n");
    assert!(matches!(fixture.driver().signal(&task.id, Signal::HUP).await, Err(DriverError::NotRunning(_))));
    for _twice in 0..2 {
        fixture.driver().destroy(&task.id).await.unwrap();
    }
    assert_eq!(fixture.driver().recover(&task.id).await.unwrap(), None);
    assert_eq!(fs::read_dir(fixture.scratch.join("state/keeper/tasks")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_start_that_fails_says_why_and_leaves_nothing() {
    let fixture = Fixture::new(RawExec);
    let failure = async |task| fixture.try_start(&task).await.unwrap_err().to_string();
    assert!(failure(fixture.task("a", json!({"command": "no-such"}))).await.contains("cannot run \"no-such\""));
    assert!(failure(fixture.task("b", json!({"command": "sh", "work_dir": "/no/such"}))).await.contains("/no/such"));
    assert!(fixture.refusal(&fixture.task("c", json!({"comand": "sh"}))).await.contains("did you mean"));
    let mut task = fixture.script("d", "true");
    task.env.insert("BAD".into(), "a\0b".into());
    assert!(failure(task).await.contains("BAD"));
    let mut task = fixture.script("e", "true");
    task.user = Some("no-such-user".into());
    assert!(fixture.refusal(&task).await.contains("no user \"no-such-user\""));
    let task = fixture.script("f", "true");
    fs::remove_dir_all(task.dirs.logs()).unwrap();
    assert!(failure(task).await.contains("cannot open a log file"));
    assert_eq!(fixture.driver().list().await.unwrap(), []);
}

#[tokio::test]
async fn it_is_off_unless_enabled() {
    let fixture = Fixture::with(RawExec, |settings| settings.plugins.raw_exec.enabled = false);
    assert_eq!(fixture.driver().fingerprint().await.health, Health::Undetected);
    assert!(fixture.refusal(&fixture.script("t", "true")).await.contains("enabled = true"));
    assert_eq!(Fixture::new(RawExec).driver().fingerprint().await.health, Health::Healthy);
}

#[tokio::test]
async fn a_downloaded_script_runs_by_its_name() {
    let fixture = Fixture::new(RawExec);
    let task = fixture.task("t", json!({"command": "tool", "args": ["a b", 2]}));
    fs::write(task.dirs.local().join("tool"), "#!/bin/sh\necho \"$1|$2\"\n").unwrap();
    assert_eq!(fixture.run(&task).await, "a b|2\n");
}

#[tokio::test]
async fn signals_reach_the_task_and_it_may_stop_gracefully() {
    let fixture = Fixture::new(RawExec);
    let task =
        fixture.script("t", "trap 'echo hup' HUP; trap 'echo bye; exit 0' INT; echo up; while :; do sleep 0.05; done");
    fixture.start(&task).await;
    logged(&task, "up").await;
    fixture.driver().signal(&task.id, Signal::HUP).await.unwrap();
    logged(&task, "hup").await;
    assert!(fixture.driver().stop(&task.id, None, WAIT_TIMEOUT).await.unwrap().status.success());
    assert_eq!(log(&task, "stdout"), "up\nhup\nbye\n");
}

#[tokio::test]
async fn stopping_kills_all_that_the_task_spawned_with_cgroups_or_without() {
    for no_cgroups in [false, true] {
        let fixture = Fixture::with(RawExec, |settings| settings.plugins.raw_exec.no_cgroups = no_cgroups);
        let task =
            fixture.script("t", "trap '' TERM; env -i sleep 600 & (setsid sh -c 'sleep 600 & echo up; wait' &); wait");
        fixture.start(&task).await;
        logged(&task, "up").await;
        assert!(process::under(&task.dirs.task).len() >= 4);
        assert!(fixture.driver().usage(&task.id).await.unwrap().memory_bytes > 0);
        let exit = fixture.driver().stop(&task.id, Some(Signal::TERM), Duration::from_millis(20)).await.unwrap();
        assert_eq!((exit.status, exit.oom_killed), (ExitStatus::Signal(9), false));
        wait_until_async("no process left", async || process::under(&task.dirs.task).is_empty()).await;
    }
}

/// Each shell hands its child to the keeper only as it dies, and the keeper is kept looking meanwhile.
#[tokio::test]
async fn without_cgroups_a_chain_of_daemons_is_killed_to_its_end() {
    let fixture = Fixture::with(RawExec, |settings| settings.plugins.raw_exec.no_cgroups = true);
    let task = fixture.script("t", "setsid sh local/link 100 & wait");
    let link = r#"if [ "$1" = 0 ]; then echo up; exec sleep 600; fi; sh local/link $(($1 - 1)) & wait"#;
    std::fs::write(task.dirs.local().join("link"), link).unwrap();
    fixture.start(&task).await;
    logged(&task, "up").await;
    let wake_the_keeper = async {
        loop {
            fixture.driver().list().await.unwrap();
        }
    };
    tokio::select! { _ = fixture.kill(&task) => {}, () = wake_the_keeper => {} }
    assert_eq!(process::under(&task.dirs.task), [0; 0]);
}

#[tokio::test]
async fn logs_rotate_and_can_be_off() {
    let fixture = Fixture::new(RawExec);
    let mut task = fixture.script("t", "seq 100000");
    task.logs = LogSettings { max_files: 3, max_file_bytes: 50_000, disabled: false };
    let kept = fixture.run(&task).await;
    assert_eq!(log_files(&task, "stdout").len(), 3);
    let first: u32 = kept.lines().next().unwrap().parse().unwrap();
    assert!(kept.len() <= 150_000 && kept.lines().map(|line| line.parse::<u32>().unwrap()).eq(first..=100_000));

    let mut quiet = fixture.script("quiet", "seq 100000");
    quiet.logs.disabled = true;
    fixture.run(&quiet).await;
    assert!(log_files(&quiet, "stdout").is_empty());
}

#[tokio::test]
async fn a_task_runs_as_its_user_unless_that_is_denied() {
    needs!(Root);
    let fixture = Fixture::with(RawExec, |settings| settings.plugins.raw_exec.denied.uids = vec![0..=0]);
    let mut task = fixture.script("t", "id -u >/dev/stdout; id -G; echo $USER; cat /proc/self/oom_score_adj");
    assert!(fixture.refusal(&task).await.contains("denied_host_uids"));
    task.user = Some("nobody".into());
    configure(&mut task, json!({"oom_score_adj": 500}));
    let nobody = lookup_user("nobody").unwrap();
    assert_eq!(fixture.run(&task).await, format!("{}\n{}\nnobody\n500\n", nobody.uid, nobody.gid));
}

#[tokio::test]
async fn many_tasks_start_and_end_at_once() {
    let fixture = Fixture::new(RawExec);
    let tasks: Vec<_> = (0..200).map(|n| fixture.script(&format!("t{n}"), &format!("echo {n}"))).collect();
    let outputs = futures_util::future::join_all(tasks.iter().map(|task| fixture.run(task))).await;
    assert!(outputs.into_iter().eq((0..200).map(|n| format!("{n}\n"))));
}
