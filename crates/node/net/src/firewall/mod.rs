//! Keeps the bridged tasks of different environments apart, and from the node's own listeners.
//!
//! Invariant: the agent owns one table, which is replaced whole, and covers a task before the task runs. It exists only
//! while a bridged task does. Where it cannot be written, no bridged task starts beside one of another environment.

mod interfaces;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ipnet::IpNet;
use parking_lot::Mutex;
use tarpan_driver_api::{DriverError, Firewall, HostPort, blocking};
use tarpan_sandbox::nft::{self, FirewallError};
use tokio::sync::watch;

use self::interfaces::{Interfaces, Veth};
use self::rules::{PendingPorts, Ruleset};

/// Another program may have flushed the machine's rules.
pub(crate) const REPAIR_INTERVAL: Duration = Duration::from_secs(30);

/// A network namespace on a bridge.
#[derive(Debug, Clone)]
pub struct BridgeEndpoint {
    pub namespace: PathBuf,
    pub bridge: String,
    pub environment: String,
    pub addresses: Vec<IpAddr>,
    /// Open for as long as it is on the bridge.
    pub ports: Vec<HostPort>,
}

/// The firewall of one agent, in nftables. Clones share it. The default one does nothing.
#[derive(Debug, Clone, Default)]
pub struct NftFirewall(Option<Arc<NftTable>>);

#[derive(Debug, Default)]
struct NftTable {
    agent_id: u32,
    requested: Mutex<Requested>,
    applied: tokio::sync::Mutex<Applied>,
    /// The environment of the task at each address, as of the last write.
    owners: Mutex<BTreeMap<IpAddr, String>>,
    is_needed: watch::Sender<bool>,
}

#[derive(Debug, Default)]
struct Requested {
    /// Counts the requests to write the table.
    serial: u64,
    /// Keyed by whoever opened them.
    ports: BTreeMap<String, Vec<HostPort>>,
    /// Keyed by the name of the veth.
    endpoint_ports: BTreeMap<String, Vec<HostPort>>,
    /// Keyed by task, with its environment.
    pending_tasks: BTreeMap<String, (String, PendingPorts)>,
}

#[derive(Debug, Default)]
struct Applied {
    /// The serial of the last request that it includes.
    serial: u64,
    /// `None` if what the kernel has is not known.
    script: Option<String>,
    failure: Option<FirewallError>,
    environments: BTreeSet<String>,
    bridges: BTreeSet<String>,
}

/// A container is being started. Until this is dropped, each new port of its bridge is closed.
pub struct PendingGuard {
    table: Arc<NftTable>,
    task: String,
}

impl Drop for PendingGuard {
    fn drop(&mut self) {
        self.table.requested.lock().pending_tasks.remove(&self.task);
    }
}

/// Whether the address is the host's: the host would send to it from that same address. Nothing is sent.
fn is_own(address: SocketAddr) -> bool {
    let any = if address.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0_u16; 8]) };
    let source =
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(address).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address.ip())
}

impl NftFirewall {
    /// Touches nothing. It does nothing later either if the agent is not root, or is told to leave the firewall alone.
    pub fn new(own_dir: &Path) -> Self {
        Self(nft::is_enabled().then(|| Arc::new(NftTable { agent_id: nft::agent_id(own_dir), ..NftTable::default() })))
    }

    /// Whether the rules apply to a bridge. False for that of an engine on another machine, or in another network
    /// namespace.
    pub fn covers(&self, bridge: &str) -> bool {
        self.is_on() && interfaces::exists(bridge)
    }

    /// Writes the table for the veths that exist now. A failure is logged.
    pub async fn refresh(&self) {
        if let Some(table) = &self.0 {
            drop(table.write().await);
        }
    }

    /// Labels an endpoint's veth, so that the next write includes it.
    pub async fn register(&self, endpoint: BridgeEndpoint) -> Result<(), DriverError> {
        let Some(table) = &self.0 else { return Ok(()) };
        let (agent_id, BridgeEndpoint { namespace, bridge, environment, addresses, ports }) =
            (table.agent_id, endpoint);
        let label = move || {
            let interfaces = Interfaces::open()?;
            let (name, mac) = interfaces.port_to(&namespace, &bridge)?;
            let veth = Veth { name, bridge, environment, mac, addresses };
            interfaces.label(agent_id, &veth).map(|()| veth.name)
        };
        let name = blocking(label).await?.map_err(|error| {
            let remedy = format!("to run tasks without isolation, start the agent with {}=off", nft::SWITCH_VARIABLE);
            DriverError::cannot("isolate the task's network", format!("{error}; {remedy}"))
        })?;
        table.requested.lock().endpoint_ports.insert(name, ports);
        Ok(())
    }

    /// Writes the table, and says whether a bridged task of this environment may start.
    pub async fn apply_and_admit(&self, environment: &str) -> Result<(), DriverError> {
        let Some(table) = &self.0 else { return Ok(()) };
        let applied = table.write().await;
        match &applied.failure {
            Some(failure) if applied.environments.iter().any(|other| other != environment) => {
                Err(DriverError::Refused(format!(
                    "this node runs bridged tasks of another environment, and cannot keep them apart: {failure}. To do \
                     without isolation, start its agent with {}=off",
                    nft::SWITCH_VARIABLE
                )))
            }
            _ => Ok(()),
        }
    }

    /// Prepares for a container whose port is made only as it starts. `None` if the bridge is not in the agent's
    /// network.
    pub async fn expect_container(
        &self,
        task: &str,
        environment: &str,
        bridge: &str,
        subnets: Vec<IpNet>,
    ) -> Result<Option<PendingGuard>, DriverError> {
        let Some(table) = self.0.clone().filter(|_| self.covers(bridge)) else { return Ok(None) };
        // If the interfaces cannot be read, the write fails too, and says why.
        let after_index = blocking(|| Interfaces::open()?.highest_index()).await?.unwrap_or(0);
        let pending = PendingPorts { bridge: bridge.to_owned(), subnets, after_index };
        table.requested.lock().pending_tasks.insert(task.to_owned(), (environment.to_owned(), pending));
        let guard = PendingGuard { table, task: task.to_owned() };
        let admitted = self.apply_and_admit(environment).await;
        admitted.map(|()| Some(guard))
    }
}

impl Firewall for NftFirewall {
    fn is_on(&self) -> bool {
        self.0.is_some()
    }

    fn leads_to_loopback(&self) -> bool {
        self.is_on() && nft::find().is_some()
    }

    fn permit(&self, environment: &str, address: IpAddr) -> io::Result<()> {
        let owner = self.0.as_ref().and_then(|table| table.owners.lock().get(&address.to_canonical()).cloned());
        if owner.is_some_and(|owner| owner != environment) {
            let why = format!("{address} is a task of another environment; use the port that it publishes on the host");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        Ok(())
    }

    fn closes(&self, address: SocketAddr) -> bool {
        let Some(table) = &self.0 else { return false };
        let ip = address.ip().to_canonical();
        let is_loopback = ip.is_loopback() || ip.is_unspecified();
        let is_open = {
            let requested = table.requested.lock();
            let mut ports = requested.ports.values().chain(requested.endpoint_ports.values()).flatten();
            ports.any(|it| it.number == address.port() && (it.is_listener || it.is_on_loopback == is_loopback))
        };
        !is_open && (is_loopback || is_own(address))
    }

    fn set_ports(&self, key: &str, ports: Vec<HostPort>) -> bool {
        let Some(table) = &self.0 else { return false };
        let all = &mut table.requested.lock().ports;
        let old = if ports.is_empty() { all.remove(key) } else { all.insert(key.to_owned(), ports.clone()) };
        old.unwrap_or_default() != ports
    }

    fn publish<'a>(&'a self, key: &'a str, ports: Vec<HostPort>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if self.set_ports(key, ports) && self.0.as_ref().is_some_and(|table| *table.is_needed.borrow()) {
                self.refresh().await;
            }
        })
    }

    fn keep_in_place(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let Some(table) = &self.0 else { return };
            while table.is_needed.subscribe().wait_for(|is_needed| *is_needed).await.is_ok() {
                tokio::time::sleep(REPAIR_INTERVAL).await;
                table.applied.lock().await.script = None;
                self.refresh().await;
            }
        })
    }
}

impl NftTable {
    /// Callers that wait at the same time share one run of `nft`. Cancel-safe.
    async fn write(&self) -> tokio::sync::MutexGuard<'_, Applied> {
        let asked = {
            let mut requested = self.requested.lock();
            requested.serial += 1;
            requested.serial
        };
        let mut applied = self.applied.lock().await;
        if applied.serial < asked {
            let serial = self.requested.lock().serial;
            let failure = self.apply(&mut applied).await.err();
            if let (Some(error), None) = (&failure, &applied.failure) {
                tracing::warn!(%error, "cannot isolate bridged tasks, so those of only one environment can start here");
            }
            (applied.serial, applied.failure) = (serial, failure);
        }
        applied
    }

    async fn apply(&self, applied: &mut Applied) -> Result<(), FirewallError> {
        // Before the veths are read: a container stops being pending only once its veth is labelled.
        let (pending_tasks, labelled): (Vec<_>, Vec<_>) = {
            let requested = self.requested.lock();
            (requested.pending_tasks.values().cloned().collect(), requested.endpoint_ports.keys().cloned().collect())
        };
        applied.environments.extend(pending_tasks.iter().map(|(environment, _)| environment.clone()));
        let agent_id = self.agent_id;
        let read = move || Interfaces::open().and_then(|all| Ok((all.veths_of(agent_id)?, all)));
        let (veths, interfaces) =
            tarpan_files::run_blocking(read).await.flatten().map_err(FirewallError::Interfaces)?;
        let owners = veths.iter().flat_map(|veth| veth.addresses.iter().map(|it| (*it, veth.environment.clone())));
        *self.owners.lock() = owners.collect();
        let of_veths = veths.iter().map(|veth| &veth.environment);
        applied.environments =
            of_veths.chain(pending_tasks.iter().map(|(environment, _)| environment)).cloned().collect();
        let pending = pending_tasks.into_iter().map(|(_, pending)| pending).min_by_key(|pending| pending.after_index);
        // Before the ports are read, so that one that is published meanwhile asks for another write.
        self.is_needed.send_replace(pending.is_some() || !veths.is_empty());
        let ports = {
            let mut requested = self.requested.lock();
            for gone in labelled.iter().filter(|name| veths.iter().all(|veth| veth.name != **name)) {
                requested.endpoint_ports.remove(gone);
            }
            requested.ports.values().chain(requested.endpoint_ports.values()).flatten().copied().collect()
        };
        let ruleset = Ruleset { veths, pending, ports };
        let script = ruleset.script(&format!("tarpan_{agent_id:08x}"));
        if applied.script.as_ref() == Some(&script) {
            return Ok(());
        }
        applied.script = None;
        if applied.serial == 0 {
            // An earlier agent may have opened any of them.
            applied.bridges.extend(interfaces.names().unwrap_or_default());
        }
        // The way to loopback is open only while the table guards it.
        let bridges: BTreeSet<_> = ruleset.bridges().into_iter().cloned().collect();
        for bridge in applied.bridges.difference(&bridges) {
            // It may be gone.
            let _ = interfaces::route_to_loopback(bridge, false);
        }
        applied.bridges = bridges;
        nft::run(&script).await?;
        open_loopback(&ruleset, &interfaces).map_err(FirewallError::Interfaces)?;
        applied.script = Some(script);
        Ok(())
    }
}

/// What the routes to loopback need beside their rules.
fn open_loopback(ruleset: &Ruleset, interfaces: &Interfaces) -> io::Result<()> {
    let targets: BTreeSet<_> = ruleset.loopback_routes().values().map(SocketAddr::ip).collect();
    for veth in ruleset.veths.iter().filter(|veth| veth.addresses.iter().any(|address| targets.contains(address))) {
        // It may be gone.
        let _ = interfaces.allow_hairpin(&veth.name);
    }
    let is_wanted = targets.iter().any(IpAddr::is_loopback);
    ruleset.bridges().into_iter().try_for_each(|bridge| interfaces::route_to_loopback(bridge, is_wanted))
}
