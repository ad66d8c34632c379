//! The main process of a container, which shows whether the container runs while its engine is unreachable.
//!
//! Invariant: a process counts only while the path of its cgroup contains the container's id. So the pid of an engine
//! on another machine, or one that has been given out again, is never trusted or signalled.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use bollard::models::ContainerInspectResponse;
use rustix::process::{Pid, PidfdFlags, kill_process, pidfd_open};
use serde::{Deserialize, Serialize};
use tarpan_driver_api::signal_number;
use tarpan_driver_spec::Signal;
use tarpan_host::procfs::Process;

use super::engine;

const FILE: &str = "process";

#[derive(Clone, Serialize, Deserialize)]
pub struct MainProcess {
    pub pid: i32,
    container: String,
}

impl MainProcess {
    /// `None` if this machine cannot see it.
    pub fn of(container: &ContainerInspectResponse) -> Option<Self> {
        let pid = engine::pid(container)?.try_into().ok()?;
        Some(Self { pid, container: container.id.clone()? }).filter(Self::is_alive)
    }

    /// For an agent that starts while the engine is unreachable. Without the file it only takes longer to give up.
    pub fn save(&self, dir: &Path) {
        let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
        let _ = fs::write(dir.join(FILE), serde_json::to_vec(self).unwrap_or_default());
    }

    pub fn load(dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(dir.join(FILE)).ok()?).ok()
    }

    pub fn is_alive(&self) -> bool {
        Process::read(self.pid).is_some_and(|process| !process.zombie && process.cgroups().contains(&self.container))
    }

    /// Cancel-safe.
    pub async fn ended(&self) {
        // Opened before the check, so that it is known to be of the process that was checked.
        let pidfd = Pid::from_raw(self.pid)
            .and_then(|pid| tarpan_sys::register(pidfd_open(pid, PidfdFlags::empty()).ok()?).ok());
        match (pidfd, self.is_alive()) {
            (Some(pidfd), true) => drop(pidfd.readable().await),
            (None, true) => std::future::pending().await,
            (_, false) => {}
        }
    }

    /// False if this agent may not signal it.
    pub fn signal(&self, signal: Signal) -> bool {
        let target = Pid::from_raw(self.pid).filter(|_| self.is_alive()).zip(signal_number(signal));
        target.is_none_or(|(pid, signal)| kill_process(pid, signal).is_ok())
    }
}
