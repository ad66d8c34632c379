//! Puts the real drivers, networks and firewall of a node together.
//!
//! Invariant: no task depends on the agent's life. Processes belong to the keeper and containers to their engine, and
//! both are found again by id.

mod process_count;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tarpan_driver_docker::{DockerDriver, Engine};
use tarpan_driver_process::{Keepers, Plugin, ProcessDriver};
use tarpan_model::driver::{DriverKind, Plugins};

// For `tarpan-node` alone.
pub use tarpan_driver_api::{
    AllocNetwork, BridgeSettings, Dns, Driver, DriverError, DriverNetwork, ExecInput, ExecOutput, ExecRequest,
    ExecSession, Exit, ExitStatus, Fingerprint, HOST_LOOPBACK, Health, HostPort, LogSettings, Mount, NetworkSpec, Port,
    ProcessCount, ProcessLimits, Propagation, Reply, Resources, Started, Storage, TaskId, TaskSpec, TerminalSize,
};
pub use tarpan_host::{
    EnvironmentUsers, SizeCount, Step, Supply, TreeSize, User, Walk, host_resolver, is_root, lookup_user,
    mount_secrets, remove_tree_in_turns, unmount_secrets,
};
pub use tarpan_net::{Firewall, Networks};

/// Becomes the keeper or a hook's supervisor, and never returns, if this process was started as one. Call it first in
/// `main`.
pub fn run_helper_if_asked() {
    tarpan_sandbox::supervise_if_asked();
    tarpan_driver_process::run_keeper_if_asked();
}

#[derive(Debug, Clone)]
pub struct DriverSettings {
    /// An absolute path that the drivers have to themselves, outside every allocation. Made when first needed.
    pub state_dir: PathBuf,
    /// Holds a copy of what cannot be found out again if `state_dir` is lost. Made when first needed.
    pub spare_dir: PathBuf,
    /// Marks this node's containers, among those of others on the same engine.
    pub node_id: String,
    pub plugins: Plugins,
    pub bridge: BridgeSettings,
    pub firewall: Firewall,
    pub processes: ProcessLimits,
    /// For a container, and for an environment with its containers.
    pub container_processes: ProcessLimits,
}

/// The drivers and networks of one node.
#[derive(Clone)]
pub struct Drivers {
    raw_exec: Arc<dyn Driver>,
    exec: Arc<dyn Driver>,
    docker: Arc<DockerDriver>,
    networks: Arc<Networks>,
    keeper: Arc<Keepers>,
    /// The lower of the limits for processes and for containers.
    processes: ProcessLimits,
    /// The tasks of `raw_exec` get no cgroup, even where they could.
    no_cgroups: bool,
}

impl Drivers {
    /// Touches nothing: the keeper and the engine are reached when a call needs them.
    pub fn new(settings: DriverSettings) -> Self {
        let DriverSettings { state_dir, spare_dir, node_id, plugins, bridge, firewall, processes, container_processes } =
            settings;
        let state_dir = std::path::absolute(&state_dir).unwrap_or(state_dir);
        let keeper = Arc::new(Keepers::new(&state_dir));
        let engine = Arc::new(Engine::new(plugins.docker.endpoint.clone(), node_id.clone()));
        let of_processes = |plugin| Arc::new(ProcessDriver::new(plugin, keeper.clone(), node_id.clone(), processes));
        let docker = DockerDriver::new(
            plugins.docker,
            engine.clone(),
            firewall.clone(),
            state_dir.join("docker"),
            container_processes,
        );
        Self {
            no_cgroups: plugins.raw_exec.no_cgroups,
            raw_exec: of_processes(Plugin::RawExec(plugins.raw_exec)),
            exec: of_processes(Plugin::Exec(plugins.exec)),
            docker: Arc::new(docker),
            networks: Arc::new(Networks::new(bridge, engine, firewall, state_dir.join("networks"), spare_dir)),
            keeper,
            processes: ProcessLimits {
                task: processes.task.min(container_processes.task),
                environment: processes.environment.min(container_processes.environment),
                ..processes
            },
        }
    }

    pub fn get(&self, kind: DriverKind) -> Arc<dyn Driver> {
        match kind {
            DriverKind::RawExec => self.raw_exec.clone(),
            DriverKind::Exec => self.exec.clone(),
            DriverKind::Docker => self.docker.clone(),
        }
    }

    pub fn networks(&self) -> &Networks {
        &self.networks
    }

    /// Puts a task that an earlier agent started behind the firewall, with its allocation's network.
    pub async fn isolate_adopted(
        &self,
        started: &Started,
        id: &TaskId,
        alloc_id: &str,
        environment: &str,
    ) -> Result<(), DriverError> {
        self.networks.isolate(alloc_id, environment).await?;
        if started.container_id.is_some() { self.docker.isolate(id, environment).await } else { Ok(()) }
    }

    /// The processes of each task. Empty, and nearly free, while the whole machine has too few for any task or
    /// environment to be past a limit that the kernel does not enforce.
    pub async fn count_processes(&self) -> BTreeMap<TaskId, ProcessCount> {
        let ProcessLimits { task, environment, .. } = self.processes;
        let total = tarpan_host::procfs::thread_count();
        if total <= environment.min(task) {
            return BTreeMap::new();
        }
        let (containers, may_skip) = (self.docker.main_processes(), total <= environment && !self.no_cgroups);
        let count = move || {
            if may_skip && process_count::are_all_limited(&containers) {
                BTreeMap::new()
            } else {
                process_count::count(&containers)
            }
        };
        let (elsewhere, (tell, told)) = (count.clone(), tokio::sync::oneshot::channel());
        // Not on the runtime's threads, which panic if none can be made.
        match std::thread::Builder::new().spawn(move || tell.send(elsewhere())) {
            Ok(_) => told.await.unwrap_or_default(),
            Err(_) => count(),
        }
    }

    /// For an agent that has destroyed its tasks and wants to leave no process: returns once the keeper is gone.
    /// A keeper that still has a task running stays, and this gives up after about two seconds.
    pub async fn shut_down(&self) {
        self.keeper.hang_up().await;
    }
}
