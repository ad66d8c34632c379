//! All that a node is handed to run its tasks: the real drivers, or fakes in a simulation.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tarpan_driver_spec::{DriverKind, Plugins};

use crate::{BridgeSettings, Driver, Firewall, Networks, ProcessLimits, TaskId};

/// The drivers, networks and firewall of one node.
pub trait Drivers: Send + Sync {
    fn get(&self, kind: DriverKind) -> Arc<dyn Driver>;

    fn networks(&self) -> &dyn Networks;

    fn firewall(&self) -> &dyn Firewall;

    /// The processes of each task. Empty, and nearly free, while the whole machine has too few for any task or
    /// environment to be past a limit that the kernel does not enforce.
    fn count_processes(&self) -> BoxFuture<'_, BTreeMap<TaskId, ProcessCount>>;

    /// For an agent that has destroyed its tasks and wants to leave no process: returns once the keeper is gone.
    /// A keeper that still has a task running stays, and this gives up after about two seconds.
    fn shut_down(&self) -> BoxFuture<'_, ()>;
}

#[derive(Debug, Clone)]
pub struct DriverSettings {
    /// An absolute path that the drivers have to themselves, outside every allocation. Made when first needed.
    pub state_dir: PathBuf,
    /// Holds a copy of what cannot be found out again if `state_dir` is lost. Made when first needed.
    pub spare_dir: PathBuf,
    /// Holds the allocations' directories. The firewall's table is named after it.
    pub alloc_dir: PathBuf,
    /// Marks this node's containers, among those of others on the same engine.
    pub node_id: String,
    pub plugins: Plugins,
    pub bridge: BridgeSettings,
    pub processes: ProcessLimits,
    /// For a container, and for an environment with its containers.
    pub container_processes: ProcessLimits,
}

/// The processes of one task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProcessCount {
    pub processes: u64,
    /// The kernel holds it to a limit of its own.
    pub is_limited: bool,
    pub is_container: bool,
}
