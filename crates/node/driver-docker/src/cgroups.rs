//! One cgroup above the containers of each environment, so that the kernel limits their processes together.
//!
//! Invariant: a group is removed only while it is empty and no container is being started in it.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tarpan_driver_api::{DriverError, OperationQueue, blocking};
use tarpan_host::safe_name;
use tarpan_sandbox::cgroup::{self, CONTAINERS, CONTAINERS_SLICE, CpuWeight, ParentGroup};

use super::host::CgroupDriver;

/// systemd takes a dash in the name of a slice for a step down from `CONTAINERS_SLICE`.
const TOP_SLICE: &str = "tarpan";
const SYSTEMD_TIMEOUT: Duration = Duration::from_secs(10);

pub struct EnvironmentCgroups {
    node_id: String,
    max_processes: u64,
    operations: OperationQueue,
    /// By name. Each lives while a container is being started in it.
    joined: Mutex<HashMap<String, Weak<EnvironmentCgroup>>>,
}

pub struct EnvironmentCgroup {
    /// As the engine takes it.
    pub name: String,
    manager: CgroupDriver,
    cgroup: ParentGroup,
}

impl EnvironmentCgroups {
    pub fn new(node_id: &str, max_processes: u64) -> Self {
        Self {
            node_id: node_id.to_owned(),
            max_processes,
            operations: OperationQueue::default(),
            joined: Mutex::default(),
        }
    }

    /// The group for a new container, to be held until that has started. Without one, only the node's periodic count
    /// limits the environment.
    pub async fn join(&self, manager: CgroupDriver, environment: &str) -> Option<Arc<EnvironmentCgroup>> {
        let group = self.get(&name(manager, environment, &self.node_id))?;
        let (limited, max_processes) = (group.clone(), self.max_processes);
        let made =
            self.operations.run(&group.name, async move { Ok(limited.limit(max_processes).await) }).await.ok()?;
        made.inspect_err(|error| tracing::warn!(group = group.name, %error, "cannot limit a group of containers"))
            .ok()?;
        Some(group)
    }

    /// After a container has come or gone. The name of any other group is no error.
    pub async fn reconcile(self: &Arc<Self>, name: &str) {
        let (groups, own_name) = (self.clone(), name.to_owned());
        let reconcile = async move {
            let Some(group) = groups.get(&own_name) else { return Ok(()) };
            // One that joins from here on creates it again, in its own operation.
            let is_awaited = Arc::strong_count(&group) > 1;
            let reconciled = group.reconcile(is_awaited).await;
            blocking(cgroup::balance).await?;
            reconciled.map_err(|error| DriverError::cannot("change a group of containers", error))
        };
        if let Err(error) = self.operations.run(name, reconcile).await {
            tracing::warn!(group = name, "{error}");
        }
    }

    fn get(&self, name: &str) -> Option<Arc<EnvironmentCgroup>> {
        let mut joined = self.joined.lock();
        joined.retain(|_, group| group.strong_count() > 0);
        let group =
            joined.get(name).and_then(Weak::upgrade).or_else(|| EnvironmentCgroup::named(name).map(Arc::new))?;
        joined.insert(name.to_owned(), Arc::downgrade(&group));
        Some(group)
    }
}

impl EnvironmentCgroup {
    fn named(name: &str) -> Option<Self> {
        let (manager, path) = place(name)?;
        Some(Self { name: name.to_owned(), manager, cgroup: ParentGroup::at(&path)? })
    }

    async fn limit(&self, max_processes: u64) -> io::Result<()> {
        match self.manager {
            _ if self.cgroup.max_processes() == Some(max_processes) => Ok(()),
            CgroupDriver::Engine => self.cgroup.create(max_processes),
            CgroupDriver::Systemd => {
                self.set_property(&format!("TasksMax={max_processes}")).await?;
                // Otherwise, if no container starts, there is a group and no unit whose stop would remove it.
                systemctl(&["start", &self.name]).await
            }
        }
    }

    async fn reconcile(self: Arc<Self>, is_awaited: bool) -> io::Result<()> {
        if !self.cgroup.exists() {
            return Ok(());
        }
        // To stop a slice is to kill all that is in it.
        if self.cgroup.is_empty() {
            match self.manager {
                _ if is_awaited => {}
                CgroupDriver::Engine => self.cgroup.remove(),
                CgroupDriver::Systemd => {
                    systemctl(&["stop", &self.name]).await?;
                    systemctl(&["revert", "--no-reload", &self.name]).await?;
                }
            }
            return Ok(());
        }
        let group = self.clone();
        let sums = blocking(move || (group.cgroup.children_weight(), group.cgroup.wanted_reservation()));
        let (weight, reservation) = sums.await.unwrap_or_default();
        match (self.manager, reservation) {
            (_, None) => {}
            (CgroupDriver::Engine, Some(bytes)) => self.cgroup.set_reservation(bytes)?,
            (CgroupDriver::Systemd, Some(bytes)) => self.set_property(&format!("MemoryLow={bytes}")).await?,
        }
        let Some(weight) = weight else { return Ok(()) };
        match (self.manager, weight) {
            (CgroupDriver::Engine, _) => self.cgroup.set_weight(weight),
            (CgroupDriver::Systemd, CpuWeight::Shares(sum)) => self.set_property(&format!("CPUShares={sum}")).await,
            (CgroupDriver::Systemd, CpuWeight::Weight(sum)) => self.set_property(&format!("CPUWeight={sum}")).await,
        }
    }

    /// systemd would undo what is written to a slice's files.
    async fn set_property(&self, property: &str) -> io::Result<()> {
        systemctl(&["set-property", "--runtime", &self.name, property]).await
    }
}

fn name(manager: CgroupDriver, environment: &str, node_id: &str) -> String {
    let own = format!("{}-{}", safe_name(environment), safe_name(node_id));
    match manager {
        CgroupDriver::Engine => format!("/{CONTAINERS}/{own}"),
        CgroupDriver::Systemd => format!("{TOP_SLICE}-{}.slice", own.replace('-', ".")),
    }
}

/// From the root of a hierarchy. `None` for a group that is somebody else's.
fn place(name: &str) -> Option<(CgroupDriver, PathBuf)> {
    if let Some(own) = name.strip_prefix(&format!("/{CONTAINERS}/")) {
        return Some((CgroupDriver::Engine, Path::new(CONTAINERS).join(own)));
    }
    let is_slice = name.starts_with(&format!("{TOP_SLICE}-")) && name.ends_with(".slice");
    is_slice.then(|| (CgroupDriver::Systemd, Path::new(CONTAINERS_SLICE).join(name)))
}

async fn systemctl(arguments: &[&str]) -> io::Result<()> {
    let mut command = tokio::process::Command::new("systemctl");
    let run = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    let ran = tokio::time::timeout(SYSTEMD_TIMEOUT, run).await??;
    let failure = || io::Error::other(format!("systemctl: {}", String::from_utf8_lossy(&ran.stderr).trim()));
    ran.status.success().then_some(()).ok_or_else(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_one_level_below_the_top_and_others_are_left_alone() {
        for (manager, path) in [
            (CgroupDriver::Engine, "tarpan-containers/my-shop-n-1"),
            (CgroupDriver::Systemd, "tarpan.slice/tarpan-my.shop.n.1.slice"),
        ] {
            assert_eq!(place(&name(manager, "my-shop", "n-1")), Some((manager, path.into())));
        }
        assert!(["", "/docker", "system.slice", "tarpan.slice"].iter().all(|name| place(name).is_none()));
    }
}
