//! Puts the real drivers, networks and firewall of a node together.
//!
//! Invariant: no task depends on the agent's life. Processes belong to the keeper and containers to their engine, and
//! both are found again by id.

mod process_count;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tarpan_driver_api::{Driver, DriverSettings, Drivers, Firewall, Networks, ProcessCount, ProcessLimits, TaskId};
use tarpan_driver_docker::{DockerDriver, Engine};
use tarpan_driver_process::{Keepers, ProcessDriver, ProcessPlugin};
use tarpan_driver_spec::{DriverKind, Runtime};
use tarpan_net::{BridgeNetworks, NftFirewall};

/// Becomes the keeper or a hook's supervisor, and never returns, if this process was started as one. Call it first in
/// `main`.
pub fn run_helper_if_asked() {
    tarpan_sandbox::supervise_if_asked();
    tarpan_driver_process::run_keeper_if_asked();
}

/// The real drivers of a node. Touches nothing: the keeper and the engine are reached when a call needs them.
pub fn open(settings: DriverSettings) -> Arc<dyn Drivers> {
    let firewall = firewall_of_agent(&settings.alloc_dir).clone();
    open_with_firewall(settings, firewall)
}

/// The nodes of one agent, as `up` has several, share the machine's bridges and so one table. The first one names it.
fn firewall_of_agent(alloc_dir: &Path) -> &'static NftFirewall {
    static FIREWALL: OnceLock<NftFirewall> = OnceLock::new();
    FIREWALL.get_or_init(|| NftFirewall::new(alloc_dir))
}

/// As [`open`], with a firewall of the caller's, such as one that is off.
pub fn open_with_firewall(settings: DriverSettings, firewall: NftFirewall) -> Arc<dyn Drivers> {
    let DriverSettings { state_dir, spare_dir, node_id, plugins, bridge, processes, container_processes, .. } =
        settings;
    let state_dir = std::path::absolute(&state_dir).unwrap_or(state_dir);
    let keepers = Arc::new(Keepers::new(&state_dir));
    let engine = Arc::new(Engine::new(plugins.docker.endpoint.clone(), node_id.clone()));
    let process_driver = |plugin| Arc::new(ProcessDriver::new(plugin, keepers.clone(), node_id.clone(), processes));
    let docker = DockerDriver::new(
        plugins.docker,
        engine.clone(),
        firewall.clone(),
        state_dir.join("docker"),
        container_processes,
    );
    Arc::new(RealDrivers {
        no_cgroups: plugins.raw_exec.no_cgroups,
        raw_exec: process_driver(ProcessPlugin::RawExec(plugins.raw_exec)),
        exec: process_driver(ProcessPlugin::Exec(plugins.exec)),
        docker: Arc::new(docker),
        networks: BridgeNetworks::new(bridge, engine, firewall.clone(), state_dir.join("networks"), spare_dir),
        firewall,
        keepers,
        processes: ProcessLimits {
            task: processes.task.min(container_processes.task),
            environment: processes.environment.min(container_processes.environment),
            ..processes
        },
    })
}

struct RealDrivers {
    raw_exec: Arc<dyn Driver>,
    exec: Arc<dyn Driver>,
    docker: Arc<DockerDriver>,
    networks: BridgeNetworks,
    firewall: NftFirewall,
    keepers: Arc<Keepers>,
    /// The lower of the limits for processes and for containers.
    processes: ProcessLimits,
    /// The tasks of `raw_exec` get no cgroup, even where they could.
    no_cgroups: bool,
}

impl Drivers for RealDrivers {
    fn get(&self, kind: DriverKind) -> Arc<dyn Driver> {
        match kind.spec().runtime {
            Runtime::Host => self.raw_exec.clone(),
            Runtime::Sandbox => self.exec.clone(),
            Runtime::Docker => self.docker.clone(),
        }
    }

    fn networks(&self) -> &dyn Networks {
        &self.networks
    }

    fn firewall(&self) -> &dyn Firewall {
        &self.firewall
    }

    fn count_processes(&self) -> BoxFuture<'_, BTreeMap<TaskId, ProcessCount>> {
        Box::pin(process_count::count_if_needed(self.processes, self.no_cgroups, || self.docker.main_processes()))
    }

    fn shut_down(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.keepers.disconnect())
    }
}
