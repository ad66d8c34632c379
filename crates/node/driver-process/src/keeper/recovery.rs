//! What the agent does about a keeper that does not answer: one that hangs, or one whose directory is lost.
//!
//! Invariant: only a keeper that was started on this very directory is signalled, and SIGCONT is tried before SIGKILL.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use tarpan_driver_api::{DriverError, ExitStatus, TaskExit, blocking};
use tarpan_host::procfs::Process;
use tokio::sync::watch;
use tokio::time::sleep;

use super::record;
use crate::orphans;

/// Seconds without an expected answer after which the keeper is reported as hung, sent SIGCONT, and killed.
const REPORT_AFTER: u32 = 4;
const CONTINUE_AFTER: u32 = 5;
const KILL_AFTER: u32 = 12;
pub const UNRESPONSIVE: &str = "does not answer";

pub struct Watchdog {
    pub dir: PathBuf,
    pub is_hung: watch::Sender<bool>,
}

impl Watchdog {
    pub fn mark_responsive(&self) {
        self.is_hung.send_if_modified(std::mem::take);
    }

    /// Run it while an answer from the keeper is outstanding, and drop it when any arrives.
    pub async fn escalate(&self) -> Infallible {
        // Counted and not measured, so that an agent that was itself paused does not take the keeper for hung.
        let mut seconds = 0;
        loop {
            sleep(Duration::from_secs(1)).await;
            seconds += 1;
            match seconds {
                REPORT_AFTER => _ = self.is_hung.send_replace(true),
                CONTINUE_AFTER => keepers_of(&self.dir).await.iter().for_each(|it| it.signal(Signal::CONT)),
                KILL_AFTER => {
                    if let Err(error) = replace(&self.dir, UNRESPONSIVE).await {
                        tracing::warn!(%error, "cannot replace the keeper");
                    }
                    seconds = REPORT_AFTER;
                }
                _ => {}
            }
        }
    }
}

pub struct KeeperProcess {
    pid: i32,
    /// It still works in the directory, where its successor will find its records.
    has_directory: bool,
}

impl KeeperProcess {
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid) {
            let _ = kill_process(pid, signal);
        }
    }
}

/// The directory that a process was started on, if it is a keeper.
pub fn directory_of(process: &Process) -> Option<PathBuf> {
    let line = fs::read(format!("/proc/{}/cmdline", process.pid)).ok()?;
    let mut args = line.split(|byte| *byte == 0).map(OsStr::from_bytes).skip(1);
    // Its children have its command line until they run their programs, but they lead sessions and it does not.
    (args.next()? == super::ARGUMENT && process.session != process.pid).then_some(args.next()?.into())
}

/// Finds the keepers of a directory in `/proc`, without their socket.
pub async fn keepers_of(dir: &Path) -> Vec<KeeperProcess> {
    let dir = dir.to_owned();
    let search = move || {
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let ours = fs::create_dir_all(dir.parent()?).ok().and(identity(dir.parent()?))?;
        let keeper = |process: Process| {
            let proc = PathBuf::from(format!("/proc/{}", process.pid));
            // In a container the same path is another directory.
            let parent = proc.join("root").join(dir.parent()?.strip_prefix("/").ok()?);
            (directory_of(&process)? == dir && identity(&parent)? == ours).then(|| KeeperProcess {
                pid: process.pid,
                has_directory: identity(&dir).is_some_and(|dir| Some(dir) == identity(&proc.join("cwd"))),
            })
        };
        Some(Process::all().filter_map(keeper).collect())
    };
    blocking(search).await.ok().flatten().unwrap_or_default()
}

/// Kills the keeper. Its tasks go on if the next one can adopt them, and are stopped if not.
pub async fn replace(dir: &Path, fault: &str) -> Result<(), DriverError> {
    for keeper in keepers_of(dir).await {
        tracing::warn!(pid = keeper.pid, "killing the keeper, which {fault}");
        let (dir, pid) = (dir.to_owned(), keeper.pid);
        if keeper.has_directory {
            // One step, because the kill ends the connection and with it whatever waits here.
            blocking(move || {
                save_exits(&dir, pid);
                keeper.signal(Signal::KILL);
            })
            .await?;
        } else {
            let task_processes = blocking(orphans::task_processes).await?.into_iter();
            let children: BTreeSet<_> = task_processes.filter(|(_, it)| it.parent == pid).map(|(id, _)| id).collect();
            orphans::stop(children).await?;
            keeper.signal(Signal::KILL);
        }
    }
    Ok(())
}

/// The tasks that ended while it hung are its zombies, and their exit statuses would be lost with it.
fn save_exits(dir: &Path, keeper: i32) {
    let zombies: Vec<_> = Process::all().filter(|process| process.zombie && process.parent == keeper).collect();
    for task in record::peek_all(dir) {
        if zombies.iter().any(|zombie| zombie.pid == task.pid)
            && let Some(status) =
                Process::wait_status_of_zombie(task.pid, task.start_time).map(ExitStatus::of_wait_status)
            && let Err(error) =
                task.write_exit(dir, &TaskExit { status, oom_killed: false, at: SystemTime::now() }, false)
        {
            tracing::warn!(task = %task.id, %error, "cannot record an exit");
        }
    }
}
