//! Puts a node together and runs it until it is told to stop.

use std::sync::Arc;
use std::time::Duration;

use tarpan_drivers::{DriverSettings, Drivers};
use tarpan_kit::{CancellationToken, Exit, Supervisor};
use tarpan_link::Dialer;

use crate::files::{FileWatch, LongTurns};
use crate::machine::{self, Machine};
use crate::roster::{self, Roster};
use crate::services::CheckTurns;
use crate::templates::Renderer;
use crate::uplink::{self, Uplink};
use crate::{NodeConfig, NodeError, firewall, gc, pressure};

/// How long the first word to the servers waits for a slow driver. Without the wait, a restarted node would seem to
/// have lost that driver.
const FINGERPRINT_WAIT: Duration = Duration::from_secs(2);
/// How long a throw-away node waits for its allocations to go.
const THROW_AWAY_WAIT: Duration = Duration::from_secs(25);

/// What all parts of a node share.
pub(crate) struct Node {
    pub machine: Arc<Machine>,
    pub drivers: Arc<dyn Drivers>,
    pub uplink: Uplink,
    pub roster: Roster,
    pub turns: LongTurns,
    pub files: FileWatch,
    pub renderer: Renderer,
    pub check_turns: CheckTurns,
}

impl Node {
    pub fn config(&self) -> &NodeConfig {
        &self.machine.config
    }
}

/// Runs a node that dials `servers` in turn. When `cancel` is set it returns and leaves its tasks running, unless the
/// config says `throw_away`.
pub async fn run(config: NodeConfig, servers: Vec<Dialer>, cancel: CancellationToken) -> Result<(), NodeError> {
    if servers.is_empty() {
        return Err(NodeError::NoServers);
    }
    let machine = Arc::new(Machine::open(config)?);
    let config = &machine.config;
    let drivers = tarpan_drivers::open(DriverSettings {
        state_dir: config.state_dir.join("drivers"),
        spare_dir: config.alloc_dir.join(".drivers"),
        node_id: machine.identity.id.to_string(),
        plugins: config.plugins.clone(),
        bridge: config.bridge.clone(),
        alloc_dir: config.alloc_dir.clone(),
        processes: config.processes,
        container_processes: config.container_processes,
    });
    let (uplink, committer) = Uplink::new(&config.state_dir);
    let (files, roster, turns) = (FileWatch::default(), Roster::new(config), LongTurns::default());
    let node = Arc::new(Node {
        machine,
        drivers,
        uplink,
        roster,
        turns,
        files,
        renderer: Renderer::default(),
        check_turns: CheckTurns::default(),
    });
    if let Some(server) = &node.config().name_server {
        server.admit(crate::TaskAddresses(Arc::downgrade(&node)));
    }
    firewall::open_own_ports(&node);
    roster::restore(&node)?;

    let workers = Supervisor::<String>::new("node");
    let fingerprinted = Arc::new(tokio::sync::Semaphore::new(0));
    for kind in node.config().drivers.iter().copied() {
        let fingerprinted = fingerprinted.clone();
        keep(&workers, &node, format!("{kind} driver"), move |node| {
            machine::follow_driver(node, kind, fingerprinted.clone())
        });
    }
    let bridge_known = fingerprinted.clone();
    keep(&workers, &node, "bridge", move |node| machine::learn_bridge(node, bridge_known.clone()));
    keep(&workers, &node, "firewall", |node| async move { node.drivers.firewall().keep_in_place().await });
    keep(&workers, &node, "disk", machine::watch_disk);
    keep(&workers, &node, "disk space", pressure::watch_space);
    keep(&workers, &node, "processes", pressure::watch_processes);
    keep(&workers, &node, "addresses", machine::follow_addresses);
    keep(&workers, &node, "leftovers", crate::mislaid::clear_up);
    keep(&workers, &node, "collector", gc::run);
    let reporting = node.clone();
    let _ = workers.start_once("reports".to_owned(), move |cancel| async move {
        Ok(committer.run(cancel, move |batch| uplink::store(reporting.clone(), batch)).await?)
    });
    let expected = node.config().drivers.len() as u32 + 1;
    cancel.run_until_cancelled(tokio::time::timeout(FINGERPRINT_WAIT, fingerprinted.acquire_many(expected))).await;
    keep(&workers, &node, "link", move |node| uplink::keep_connected(node, servers.clone()));

    cancel.cancelled().await;
    // The link goes first, so that no new work arrives.
    node.uplink.hang_up();
    if let Err(error) = workers.shutdown().await {
        tracing::warn!(%error, "the node did not stop cleanly");
    }
    if node.config().throw_away {
        if tokio::time::timeout(THROW_AWAY_WAIT, node.roster.abandon_all()).await.is_err() {
            tracing::error!("some allocations did not stop in time and are left behind");
        }
        node.drivers.shut_down().await;
    }
    node.roster.shut_down().await;
    Ok(())
}

/// Supervises work that may be dropped at any `await`.
fn keep<F>(
    workers: &Supervisor<String>,
    node: &Arc<Node>,
    name: impl Into<String>,
    work: impl Fn(Arc<Node>) -> F + Send + 'static,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let node = node.clone();
    // Only a supervisor that is shutting down refuses, and this one is new.
    let _ = workers.start(name.into(), move |cancel| {
        let work = work(node.clone());
        async move { Ok(cancel.run_until_cancelled(work).await.map_or(Exit::Stopped, |()| Exit::Finished)) }
    });
}
