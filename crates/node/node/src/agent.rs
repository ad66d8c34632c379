//! Assembles a node and runs it until it is cancelled. Each component gets only the components that it needs.

use std::sync::Arc;
use std::time::Duration;

use tarpan_driver_api::{DriverSettings, Drivers, HostPort};
use tarpan_kit::{CancellationToken, Exit, Supervisor};
use tarpan_link::Dialers;
use tokio::sync::Semaphore;

use crate::alloc::Workers;
use crate::allocations::Allocations;
use crate::calls::CallServer;
use crate::machine::{self, Machine};
use crate::uplink::{Connector, Uplink};
use crate::{NodeConfig, NodeError, TaskAddresses, gc, lost, pressure};

/// How long the first message to the servers waits for a slow driver. Without the wait, a restarted node would seem to
/// have lost that driver.
const FINGERPRINT_WAIT: Duration = Duration::from_secs(2);
/// How long a throw-away node waits for its allocations to go.
const THROW_AWAY_WAIT: Duration = Duration::from_secs(25);

/// Supervises a future that may be dropped at any `await`. Each run of it gets its own clones of the named values.
macro_rules! supervise {
    ($supervisor:ident, $name:expr, [$($shared:ident),*], $work:expr) => {{
        $(let $shared = $shared.clone();)*
        // Only a supervisor that is shutting down refuses, and this one is new.
        let _ = $supervisor.start($name.into(), move |cancel| {
            $(let $shared = $shared.clone();)*
            async move { Ok(cancel.run_until_cancelled($work).await.map_or(Exit::Stopped, |()| Exit::Finished)) }
        });
    }};
}

/// Runs a node that dials `servers` in turn, with the drivers that `open_drivers` gives. When `cancel` is set it
/// returns and leaves its tasks running, unless the config says `throw_away`.
pub async fn run(
    config: NodeConfig,
    open_drivers: impl FnOnce(DriverSettings) -> Arc<dyn Drivers>,
    servers: Dialers,
    cancel: CancellationToken,
) -> Result<(), NodeError> {
    if servers.current().is_empty() {
        return Err(NodeError::NoServers);
    }
    let machine = Arc::new(Machine::open(config)?);
    let config = &machine.config;
    let drivers = open_drivers(driver_settings(&machine));
    let (uplink, committer) = Uplink::new(&config.state_dir);
    let (uplink, allocations) = (Arc::new(uplink), Arc::new(Allocations::new(config)));
    config.health.count_from(&allocations);
    if let Some(server) = &config.name_server {
        server.admit(TaskAddresses::new(&allocations, &drivers));
    }
    drivers.firewall().set_ports("agent", own_ports(config));
    let workers = Arc::new(Workers::new(machine.clone(), drivers.clone(), allocations.clone(), uplink.clone()));
    workers.restore()?;

    let parts = Supervisor::<String>::new("node");
    let known = Arc::new(Semaphore::new(0));
    for kind in config.drivers.iter().copied() {
        supervise!(parts, format!("{kind} driver"), [machine, drivers, allocations, known], {
            machine::follow_driver(&machine, &*drivers, &allocations, kind, &known)
        });
    }
    supervise!(parts, "bridge", [machine, drivers, allocations, known], {
        machine::detect_bridge(&machine, drivers.networks(), &allocations, &known)
    });
    if config.cloud.is_some() {
        supervise!(parts, "cloud", [machine, known], crate::cloud::describe_machine(&machine, &known));
    }
    supervise!(parts, "firewall", [drivers], drivers.firewall().keep_in_place());
    supervise!(parts, "network rules", [drivers], drivers.networks().keep_rules_in_place());
    supervise!(parts, "disk", [machine, allocations], machine::watch_disk(&machine, &allocations));
    supervise!(parts, "disk space", [machine, drivers, allocations], {
        pressure::watch_space(&machine, &*drivers, &allocations)
    });
    supervise!(parts, "processes", [machine, drivers, allocations], {
        pressure::watch_processes(&machine.config, &*drivers, &allocations)
    });
    supervise!(parts, "addresses", [machine, allocations, uplink], {
        machine::follow_addresses(&machine, &allocations, &uplink)
    });
    supervise!(parts, "leftovers", [machine, drivers, allocations, uplink], {
        lost::clean_up(&machine, &*drivers, &allocations, uplink.until_up())
    });
    supervise!(parts, "collector", [machine, allocations], gc::run(&machine.config, &allocations));
    let reporting = uplink.clone();
    let _ = parts.start_once("reports".to_owned(), move |cancel| async move {
        Ok(committer.run(cancel, move |batch| reporting.clone().store(batch)).await?)
    });

    let expected = config.drivers.len() as u32 + 1 + u32::from(config.cloud.is_some());
    cancel.run_until_cancelled(tokio::time::timeout(FINGERPRINT_WAIT, known.acquire_many(expected))).await;
    let connector = Arc::new(Connector {
        calls: Arc::new(CallServer::new(machine.clone(), drivers.clone(), allocations.clone())),
        machine: machine.clone(),
        allocations: allocations.clone(),
        uplink: uplink.clone(),
        workers: workers.clone(),
    });
    supervise!(parts, "link", [connector, servers], connector.keep_connected(&servers));

    cancel.cancelled().await;
    // Close the link first, so that no new work arrives.
    uplink.close();
    if let Err(error) = parts.shutdown().await {
        tracing::warn!(%error, "the node did not stop cleanly");
    }
    if config.throw_away {
        if tokio::time::timeout(THROW_AWAY_WAIT, allocations.abandon_all()).await.is_err() {
            tracing::error!("some allocations did not stop in time and are left behind");
        }
        drivers.shut_down().await;
    }
    workers.shut_down().await;
    Ok(())
}

fn driver_settings(machine: &Machine) -> DriverSettings {
    let config = &machine.config;
    DriverSettings {
        state_dir: config.state_dir.join("drivers"),
        spare_dir: config.alloc_dir.join(".drivers"),
        alloc_dir: config.alloc_dir.clone(),
        node_id: machine.identity.id.to_string(),
        plugins: config.plugins.clone(),
        bridge: config.bridge.clone(),
        processes: config.processes,
        container_processes: config.container_processes,
    }
}

/// The host ports that bridged tasks may reach: the agent's API, which requires a token, and those that the operator
/// allows.
fn own_ports(config: &NodeConfig) -> Vec<HostPort> {
    let api = config.http_addr.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    config.bridge.allowed_host_ports.iter().copied().chain(api).map(HostPort::listener).collect()
}
