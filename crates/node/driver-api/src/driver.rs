//! The interface that every driver offers, and what it reports.
//!
//! Invariant: each call may be repeated, after a crash or a dropped future, with no harm.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tarpan_driver_spec::Signal;
use tarpan_host::deleted_files::DeletedFiles;

use crate::{DriverError, ExecRequest, ExecSession, ResourceUsage, TaskId, TaskSpec};

pub type DriverFuture<'a, T> = BoxFuture<'a, Result<T, DriverError>>;

/// Receives messages for the task's events, such as "Downloading image".
pub type ProgressReporter<'a> = &'a (dyn Fn(String) + Send + Sync);

/// Runs the tasks of all drivers that share a [`Runtime`](tarpan_driver_spec::Runtime).
pub trait Driver: Send + Sync {
    /// Whether the driver can run tasks now.
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint>;

    /// Returns when the fingerprint, whose health was `last`, may have changed.
    fn wait_for_change(&self, last: Health) -> BoxFuture<'_, ()>;

    /// Stops the tasks that were started in `alloc_dir` and that cannot be adopted, because the node's records of them
    /// are lost. `unrecorded` are the allocations that are known to be without one.
    fn stop_orphans<'a>(&'a self, alloc_dir: &'a Path, unrecorded: &'a [String]) -> DriverFuture<'a, ()>;

    /// Starts a task, or finds the one that has this id already, even if it has ended.
    /// After an error or a dropped call, `destroy` removes whatever was begun.
    fn start<'a>(&'a self, task: &'a TaskSpec, progress: ProgressReporter<'a>) -> DriverFuture<'a, Started>;

    /// Adopts a task that an earlier agent started, running or ended. `None` if it never started or was destroyed.
    fn recover<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, Option<Started>>;

    /// For a task that an earlier agent saw running: returns if it no longer counts as running and `recover` cannot say
    /// so, because an engine is unreachable.
    fn wait_until_gone<'a>(&'a self, _id: &'a TaskId) -> BoxFuture<'a, ()> {
        Box::pin(std::future::pending())
    }

    /// Puts a task that an earlier agent started behind the firewall, if the driver gave it a network of its own.
    fn isolate<'a>(&'a self, _id: &'a TaskId, _environment: &'a str) -> DriverFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Every task of this node that has not been destroyed.
    fn list(&self) -> DriverFuture<'_, Vec<TaskId>>;

    /// Waits until the task has ended, all that it spawned is gone, and its output is in the log files.
    fn wait<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, TaskExit>;

    /// Like `wait`, but waits for an unreachable engine where `wait` returns [`ExitStatus::Unknown`].
    fn wait_for_status<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, TaskExit> {
        self.wait(id)
    }

    /// Sends `signal` (or the driver's default), kills the task after `timeout`, and waits as `wait` does.
    fn stop<'a>(&'a self, id: &'a TaskId, signal: Option<Signal>, timeout: Duration) -> DriverFuture<'a, TaskExit>;

    /// Kills the task if it runs, and forgets it and its exit. Log files stay. An unknown id is no error.
    fn destroy<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, ()>;

    fn signal<'a>(&'a self, id: &'a TaskId, signal: Signal) -> DriverFuture<'a, ()>;

    /// Runs a command inside the task: as its user, in its namespaces, under its limits.
    fn exec<'a>(&'a self, id: &'a TaskId, request: ExecRequest) -> DriverFuture<'a, ExecSession>;

    fn usage<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, ResourceUsage>;

    /// A directory outside the allocations', in which the driver keeps what tasks write.
    fn storage_dir(&self) -> Option<PathBuf> {
        None
    }

    /// Whether it has recently refused a task for lack of space in its [`storage_dir`](Self::storage_dir).
    fn is_short_of_space(&self) -> bool {
        false
    }

    /// What a running task takes of the file system on `device`, apart from the files in its allocation's directory.
    fn storage<'a>(&'a self, id: &'a TaskId, device: u64) -> DriverFuture<'a, Storage>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Storage {
    /// Directories for the caller to measure.
    pub dirs: Vec<PathBuf>,
    /// What is in none of those directories.
    pub bytes: u64,
    /// It holds files whose size cannot be seen, on this disk or another.
    pub hides_files: bool,
}

impl From<DeletedFiles> for Storage {
    fn from(DeletedFiles { bytes, hides_files }: DeletedFiles) -> Self {
        Self { dirs: Vec::new(), bytes, hides_files }
    }
}

impl Storage {
    pub fn add(&mut self, more: Self) {
        self.dirs.extend(more.dirs);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.hides_files |= more.hides_files;
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fingerprint {
    pub health: Health,
    /// "Healthy", or why not.
    pub description: String,
    /// Such as `version`. The node publishes each as an attribute below `driver.NAME`.
    pub details: BTreeMap<&'static str, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Undetected,
    /// It worked earlier and does not now.
    Unhealthy,
    Healthy,
}

impl Fingerprint {
    /// Each detail becomes the attribute `driver.DRIVER.NAME`.
    pub fn healthy(details: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        Self { health: Health::Healthy, description: "Healthy".to_owned(), details: details.into_iter().collect() }
    }

    pub fn unusable(health: Health, why: impl Into<String>) -> Self {
        Self { health, description: why.into(), details: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Started {
    pub at: SystemTime,
    /// On the host; `None` for a container that has ended.
    pub pid: Option<u32>,
    pub container_id: Option<String>,
    /// The container's own address, for `address_mode = "driver"`.
    pub network: Option<DriverNetwork>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverNetwork {
    pub ip: IpAddr,
    /// Whether `address_mode = "auto"` should use `ip`: true on a Docker network other than the default one.
    pub auto_advertise: bool,
    /// The port inside the container, by label.
    pub port_map: BTreeMap<String, u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskExit {
    pub status: ExitStatus,
    /// The task failed, and the kernel had killed it or one of its processes for passing its memory limit.
    pub oom_killed: bool,
    pub at: SystemTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
    /// Its status was not observed: its keeper had died, or its container was removed.
    Unknown,
    /// The machine restarted while it ran.
    Rebooted,
}

impl ExitStatus {
    /// As a shell reports it: 128 plus the number for a signal.
    pub fn code(self) -> Option<i32> {
        match self {
            Self::Code(code) => Some(code),
            Self::Signal(signal) => Some(signal.saturating_add(128)),
            Self::Unknown | Self::Rebooted => None,
        }
    }

    pub fn of_wait_status(status: i32) -> Self {
        let status = std::process::ExitStatus::from_raw(status);
        status.code().map(Self::Code).or(status.signal().map(Self::Signal)).unwrap_or(Self::Unknown)
    }

    pub fn success(self) -> bool {
        self == Self::Code(0)
    }
}
