//! Commands run inside a task behave alike under every driver.

use tarpan_driver_api::{DriverError, ExecInput, ExecOutput, ExecRequest, ExecSession, ExitStatus, TerminalSize};
use tarpan_driver_spec::DriverKind;
use tarpan_testkit::{WAIT_TIMEOUT, needs, wait_until_async};

use crate::fixture::{Fixture, logged, shell};

async fn next(session: &mut ExecSession) -> ExecOutput {
    tokio::time::timeout(WAIT_TIMEOUT, session.next()).await.expect("output").unwrap()
}

async fn expect(session: &mut ExecSession, text: &str) {
    let mut printed = String::new();
    while !printed.contains(text) {
        match next(session).await {
            ExecOutput::Stdout(bytes) => printed += &String::from_utf8_lossy(&bytes),
            other => panic!("{other:?} after {printed:?}, while waiting for {text:?}"),
        }
    }
}

async fn check(kind: DriverKind) {
    let fixture = Fixture::new(kind);
    let identity = "id -u; pwd; for kind in pid mnt ipc net; do readlink /proc/self/ns/$kind; done; cat /proc/self/cgroup; echo $A";
    let mut task = fixture.script("t", &format!("{identity}; exec sleep 600"));
    task.env.insert("A".into(), "the variable".into());
    fixture.start(&task).await;
    logged(&task, "the variable").await;
    let driver = fixture.driver();
    let capture = async |request| driver.exec(&task.id, request).await.unwrap().capture(1 << 20).await;
    assert_eq!(
        String::from_utf8(capture(shell(&task, identity)).await.output).unwrap(),
        crate::fixture::log(&task, "stdout")
    );

    let mut session = driver.exec(&task.id, shell(&task, "cat; echo bad >&2; exit 4")).await.unwrap();
    session.input.send(ExecInput::Stdin("hello".into())).await.unwrap();
    expect(&mut session, "hello").await;
    session.input.send(ExecInput::CloseStdin).await.unwrap();
    assert_eq!(next(&mut session).await, ExecOutput::Stderr("bad\n".into()));
    assert_eq!(next(&mut session).await, ExecOutput::Exited(ExitStatus::Code(4)));

    let large = capture(shell(&task, "seq 100000")).await;
    assert_eq!((large.output.len(), large.status), (588_895, ExitStatus::Code(0)));
    let missing = capture(ExecRequest { command: vec!["no-such".into()], ..shell(&task, "") }).await;
    assert!(!missing.status.success() && String::from_utf8_lossy(&missing.output).contains("no-such"), "{missing:?}");

    let sizes = "for size in '24 80' '30 100'; do until [ \"$(stty size)\" = \"$size\" ]; do sleep 0.05; done; echo $size; done; read x";
    let request = ExecRequest { terminal: Some(TerminalSize { rows: 24, columns: 80 }), ..shell(&task, sizes) };
    let mut session = driver.exec(&task.id, request).await.unwrap();
    expect(&mut session, "24 80").await;
    session.input.send(ExecInput::Resize(TerminalSize { rows: 30, columns: 100 })).await.unwrap();
    expect(&mut session, "30 100").await;
    session.input.send(ExecInput::Stdin("\x03".into())).await.unwrap();
    assert_eq!(session.capture(100).await.status.code(), Some(130), "Ctrl-C reaches the command");

    let mut session = driver.exec(&task.id, shell(&task, "echo $$ >local/pid; echo up; exec sleep 600")).await.unwrap();
    expect(&mut session, "up").await;
    let lives = async || capture(shell(&task, "kill -0 $(cat local/pid)")).await.status.success();
    assert!(lives().await);
    drop(session);
    wait_until_async("the dropped command to die", async || !lives().await).await;

    fixture.kill(&task).await;
    assert!(matches!(driver.exec(&task.id, shell(&task, "true")).await, Err(DriverError::NotRunning(_))));
}

#[tokio::test]
async fn in_a_raw_exec_task() {
    check(DriverKind::RawExec).await;
}

#[tokio::test]
async fn in_an_exec_task() {
    needs!(Root);
    check(DriverKind::Exec).await;
}

#[tokio::test]
async fn in_a_container() {
    needs!(Root, Docker);
    check(DriverKind::Docker).await;
}
