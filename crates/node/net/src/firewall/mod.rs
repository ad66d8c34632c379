//! Keeps the bridged tasks of different environments apart, and from the node's own listeners.
//!
//! Invariant: the agent owns one table, which is replaced whole, and holds a task before the task runs. It exists only
//! while a bridged task does. Where it cannot be written, no bridged task starts beside one of another environment.

mod links;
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

use self::links::{Interfaces, Link};
use self::rules::{Arrival, Desired};

/// Another program may have flushed the machine's rules.
const REPAIR_INTERVAL: Duration = Duration::from_secs(30);

/// A network namespace on a bridge.
#[derive(Debug, Clone)]
pub struct Member {
    pub namespace: PathBuf,
    pub bridge: String,
    pub environment: String,
    pub addresses: Vec<IpAddr>,
    /// Open for as long as it is on the bridge.
    pub ports: Vec<HostPort>,
}

/// One agent's. Clones share it. The default one does nothing.
#[derive(Debug, Clone, Default)]
pub struct NftFirewall(Option<Arc<Table>>);

#[derive(Debug, Default)]
struct Table {
    owner: u32,
    wishes: Mutex<Wishes>,
    written: tokio::sync::Mutex<Written>,
    /// The environment of the task at each address, as of the last write.
    owners: Mutex<BTreeMap<IpAddr, String>>,
    is_needed: watch::Sender<bool>,
}

#[derive(Debug, Default)]
struct Wishes {
    /// Counts the requests to write the table.
    serial: u64,
    /// By whoever opened them.
    ports: BTreeMap<String, Vec<HostPort>>,
    /// By link.
    members_ports: BTreeMap<String, Vec<HostPort>>,
    /// By task, with its environment.
    arrivals: BTreeMap<String, (String, Arrival)>,
}

#[derive(Debug, Default)]
struct Written {
    /// Of the last request that it serves.
    serial: u64,
    /// `None` if what the kernel has is not known.
    script: Option<String>,
    failure: Option<FirewallError>,
    environments: BTreeSet<String>,
    bridges: BTreeSet<String>,
}

/// A container is being started. Until this is dropped, each new port of its bridge is closed.
pub struct Expected {
    table: Arc<Table>,
    task: String,
}

impl Drop for Expected {
    fn drop(&mut self) {
        self.table.wishes.lock().arrivals.remove(&self.task);
    }
}

/// The host would send to it from that very address. Nothing is sent.
fn is_own(address: SocketAddr) -> bool {
    let any = if address.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0_u16; 8]) };
    let source =
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(address).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address.ip())
}

impl NftFirewall {
    /// Touches nothing. It does nothing later either if the agent is not root, or is told to leave the firewall alone.
    pub fn new(own_dir: &Path) -> Self {
        Self(nft::is_wanted().then(|| Arc::new(Table { owner: nft::owner_of(own_dir), ..Table::default() })))
    }

    /// Not so for the bridge of an engine on another machine, or in another network namespace.
    pub fn covers(&self, bridge: &str) -> bool {
        self.is_on() && links::exists(bridge)
    }

    /// Writes the table for the links that there are now. A failure is logged.
    pub async fn refresh(&self) {
        if let Some(table) = &self.0 {
            drop(table.write().await);
        }
    }

    /// Makes a member known, from the next write on.
    pub async fn enlist(&self, member: Member) -> Result<(), DriverError> {
        let Some(table) = &self.0 else { return Ok(()) };
        let (owner, Member { namespace, bridge, environment, addresses, ports }) = (table.owner, member);
        let label = move || {
            let interfaces = Interfaces::open()?;
            let (name, mac) = interfaces.port_to(&namespace, &bridge)?;
            let link = Link { name, bridge, environment, mac, addresses };
            interfaces.label(owner, &link).map(|()| link.name)
        };
        let name = blocking(label).await?.map_err(|error| {
            let remedy = format!("to run tasks without isolation, start the agent with {}=off", nft::SWITCH);
            DriverError::cannot("isolate the task's network", format!("{error}; {remedy}"))
        })?;
        table.wishes.lock().members_ports.insert(name, ports);
        Ok(())
    }

    /// Writes the table, and says whether a bridged task of this environment may start.
    pub async fn admit(&self, environment: &str) -> Result<(), DriverError> {
        let Some(table) = &self.0 else { return Ok(()) };
        let written = table.write().await;
        match &written.failure {
            Some(failure) if written.environments.iter().any(|other| other != environment) => {
                Err(DriverError::Refused(format!(
                    "this node runs bridged tasks of another environment, and cannot keep them apart: {failure}. To do \
                     without isolation, start its agent with {}=off",
                    nft::SWITCH
                )))
            }
            _ => Ok(()),
        }
    }

    /// Prepares for a container whose port is made only as it starts. `None` if the bridge is not in the agent's network.
    pub async fn expect(
        &self,
        task: &str,
        environment: &str,
        bridge: &str,
        subnets: Vec<IpNet>,
    ) -> Result<Option<Expected>, DriverError> {
        let Some(table) = self.0.clone().filter(|_| self.covers(bridge)) else { return Ok(None) };
        // If the interfaces cannot be read, the write fails too, and says why.
        let after_index = blocking(|| Interfaces::open()?.highest_index()).await?.unwrap_or(0);
        let arrival = Arrival { bridge: bridge.to_owned(), subnets, after_index };
        table.wishes.lock().arrivals.insert(task.to_owned(), (environment.to_owned(), arrival));
        let expected = Expected { table, task: task.to_owned() };
        let admitted = self.admit(environment).await;
        admitted.map(|()| Some(expected))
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
            let wishes = table.wishes.lock();
            let mut ports = wishes.ports.values().chain(wishes.members_ports.values()).flatten();
            ports.any(|it| it.number == address.port() && (it.is_listener || it.is_on_loopback == is_loopback))
        };
        !is_open && (is_loopback || is_own(address))
    }

    fn set_ports(&self, key: &str, ports: Vec<HostPort>) -> bool {
        let Some(table) = &self.0 else { return false };
        let all = &mut table.wishes.lock().ports;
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
                table.written.lock().await.script = None;
                self.refresh().await;
            }
        })
    }
}

impl Table {
    /// Callers that wait at the same time share one run of `nft`. Cancel-safe.
    async fn write(&self) -> tokio::sync::MutexGuard<'_, Written> {
        let asked = {
            let mut wishes = self.wishes.lock();
            wishes.serial += 1;
            wishes.serial
        };
        let mut written = self.written.lock().await;
        if written.serial < asked {
            let serial = self.wishes.lock().serial;
            let failure = self.bring_about(&mut written).await.err();
            if let (Some(error), None) = (&failure, &written.failure) {
                tracing::warn!(%error, "cannot isolate bridged tasks, so those of only one environment can start here");
            }
            (written.serial, written.failure) = (serial, failure);
        }
        written
    }

    async fn bring_about(&self, written: &mut Written) -> Result<(), FirewallError> {
        // Before the links are read: a container leaves the arrivals only once its link is labelled.
        let (arrivals, labelled): (Vec<_>, Vec<_>) = {
            let wishes = self.wishes.lock();
            (wishes.arrivals.values().cloned().collect(), wishes.members_ports.keys().cloned().collect())
        };
        written.environments.extend(arrivals.iter().map(|(environment, _)| environment.clone()));
        let owner = self.owner;
        let read = move || Interfaces::open().and_then(|all| Ok((all.links_of(owner)?, all)));
        let (links, interfaces) =
            tarpan_files::run_blocking(read).await.flatten().map_err(FirewallError::Interfaces)?;
        let owners = links.iter().flat_map(|link| link.addresses.iter().map(|it| (*it, link.environment.clone())));
        *self.owners.lock() = owners.collect();
        let of_links = links.iter().map(|link| &link.environment);
        written.environments = of_links.chain(arrivals.iter().map(|(environment, _)| environment)).cloned().collect();
        let arrival = arrivals.into_iter().map(|(_, arrival)| arrival).min_by_key(|arrival| arrival.after_index);
        // Before the ports are read, so that one that is published meanwhile asks for another write.
        self.is_needed.send_replace(arrival.is_some() || !links.is_empty());
        let ports = {
            let mut wishes = self.wishes.lock();
            for gone in labelled.iter().filter(|name| links.iter().all(|link| link.name != **name)) {
                wishes.members_ports.remove(gone);
            }
            wishes.ports.values().chain(wishes.members_ports.values()).flatten().copied().collect()
        };
        let desired = Desired { links, arrival, ports };
        let script = desired.script(&format!("tarpan_{owner:08x}"));
        if written.script.as_ref() == Some(&script) {
            return Ok(());
        }
        written.script = None;
        if written.serial == 0 {
            // An earlier agent may have opened any of them.
            written.bridges.extend(interfaces.names().unwrap_or_default());
        }
        // The way to loopback is open only while the table guards it.
        let bridges: BTreeSet<_> = desired.bridges().into_iter().cloned().collect();
        for bridge in written.bridges.difference(&bridges) {
            // It may be gone.
            let _ = links::route_to_loopback(bridge, false);
        }
        written.bridges = bridges;
        nft::run(&script).await?;
        open_loopback(&desired, &interfaces).map_err(FirewallError::Interfaces)?;
        written.script = Some(script);
        Ok(())
    }
}

/// What the routes to loopback need beside their rules.
fn open_loopback(desired: &Desired, interfaces: &Interfaces) -> io::Result<()> {
    let targets: BTreeSet<_> = desired.loopback_routes().values().map(SocketAddr::ip).collect();
    for link in desired.links.iter().filter(|link| link.addresses.iter().any(|address| targets.contains(address))) {
        // It may be gone.
        let _ = interfaces.allow_hairpin(&link.name);
    }
    let is_wanted = targets.iter().any(IpAddr::is_loopback);
    desired.bridges().into_iter().try_for_each(|bridge| links::route_to_loopback(bridge, is_wanted))
}
