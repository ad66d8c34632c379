//! `bridge` mode: one network namespace per allocation, shared by its tasks, with ports mapped from the host.
//!
//! Invariant: a network is recorded before any part of it exists and until none does, so whatever a crash leaves can be
//! removed.

mod cni;
mod iptables;
mod namespace;
mod repair;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};
use tarpan_driver_api::{
    AllocNetwork, BridgeSettings, DriverError, DriverFuture, Firewall, NetworkSpec, Networks, OperationQueue, Port,
    blocking,
};
use tarpan_files::{AtomicFile, Durability, run_blocking};
use tarpan_host::{is_root, procfs, safe_name, tool};
use tokio::fs;
use tokio::sync::Notify;

use self::cni::Attachment;
use self::iptables::Listing;
use crate::firewall::BridgeEndpoint;
use crate::{HeldNamespace, NamespaceHolder, NftFirewall};

/// The plugins race with each other over the bridge and chains that they share, and then fail.
const ATTEMPTS: usize = 3;
/// How many networks of one environment change at once. One more slot is left for the others, since a network with many
/// ports takes long.
const MAX_CONCURRENT: usize = 4;

#[derive(Serialize, Deserialize)]
struct NetworkRecord {
    alloc_id: String,
    #[serde(default)]
    environment: String,
    boot_id: String,
    holder: Option<String>,
    attachment: Attachment,
    had_address: bool,
    /// Set while all of it is in place.
    network: Option<AllocNetwork>,
}

impl NetworkRecord {
    /// `None` unless it is on the bridge. Its node opens its ports.
    fn endpoint(&self, environment: &str) -> Option<BridgeEndpoint> {
        Some(BridgeEndpoint {
            namespace: self.attachment.namespace.clone(),
            bridge: self.attachment.bridge.name.clone(),
            environment: environment.to_owned(),
            addresses: vec![self.attachment.addresses()?.0],
            ports: Vec::new(),
        })
    }
}

pub struct BridgeNetworks {
    operations: OperationQueue,
    manager: Arc<NetworkManager>,
    created: Notify,
}

struct NetworkManager {
    bridge: BridgeSettings,
    holder: Arc<dyn NamespaceHolder>,
    firewall: NftFirewall,
    dir: PathBuf,
    /// Has a copy of each record. Without one, the rules of a network would hold its ports until a reboot.
    spare_dir: PathBuf,
    /// Keyed by environment.
    slots: tarpan_kit::Turns<String>,
}

impl BridgeNetworks {
    pub fn new(
        bridge: BridgeSettings,
        holder: Arc<dyn NamespaceHolder>,
        firewall: NftFirewall,
        dir: PathBuf,
        spare_dir: PathBuf,
    ) -> Self {
        Self {
            operations: OperationQueue::default(),
            manager: Arc::new(NetworkManager {
                bridge,
                holder,
                firewall,
                dir,
                spare_dir,
                slots: tarpan_kit::Turns::new(MAX_CONCURRENT + 1, MAX_CONCURRENT),
            }),
            created: Notify::new(),
        }
    }

    /// One listing serves all networks whose rules are in place.
    async fn restore_rules(&self, alloc_ids: Vec<String>) {
        let mut listing = None;
        for alloc_id in alloc_ids {
            let Some(record) = self.manager.load_connected(&alloc_id).await else { continue };
            let rules = match &listing {
                Some(rules) => rules,
                None => match Listing::read().await {
                    Ok(rules) => &*listing.insert(rules),
                    Err(error) => return tracing::warn!(%error, "cannot check the rules of bridge networks"),
                },
            };
            if !record.attachment.lacks_rules(rules) {
                continue;
            }
            let (manager, id) = (self.manager.clone(), alloc_id.clone());
            if let Err(error) = self.operations.run(&alloc_id, async move { manager.restore_rules(&id).await }).await {
                tracing::warn!(alloc = alloc_id, %error, "cannot restore the rules of a network");
            }
        }
    }
}

impl Networks for BridgeNetworks {
    fn available(&self) -> bool {
        self.manager.missing_requirement().is_none()
    }

    fn attributes(&self) -> BoxFuture<'_, BTreeMap<String, String>> {
        Box::pin(async move {
            if !self.available() {
                return BTreeMap::new();
            }
            let bridge = &self.manager.bridge;
            let versions = join_all(cni::PLUGINS.map(|plugin| async move {
                let version = cni::version(&cni::find(plugin, &bridge.cni_path)?).await?;
                Some((format!("plugins.cni.version.{plugin}"), version))
            }));
            let hairpin = ("nomad.bridge.hairpin_mode".to_owned(), bridge.hairpin.to_string());
            versions.await.into_iter().flatten().chain([hairpin]).collect()
        })
    }

    fn create<'a>(&'a self, spec: &'a NetworkSpec) -> DriverFuture<'a, AllocNetwork> {
        let (manager, owned) = (self.manager.clone(), spec.clone());
        Box::pin(async move {
            let network = self.operations.run(&spec.alloc_id, async move { manager.create(&owned).await }).await;
            self.created.notify_one();
            network
        })
    }

    fn find<'a>(&'a self, alloc_id: &'a str) -> BoxFuture<'a, Option<AllocNetwork>> {
        Box::pin(async move { self.manager.load(alloc_id).await.ok()??.network })
    }

    fn isolate<'a>(&'a self, alloc_id: &'a str, environment: &'a str) -> DriverFuture<'a, ()> {
        Box::pin(self.manager.isolate(alloc_id, environment))
    }

    fn remap<'a>(&'a self, alloc_id: &'a str, ports: Vec<Port>) -> DriverFuture<'a, ()> {
        let (manager, id) = (self.manager.clone(), alloc_id.to_owned());
        Box::pin(self.operations.run(alloc_id, async move { manager.remap(&id, ports).await }))
    }

    fn keep_rules_in_place(&self) -> BoxFuture<'_, ()> {
        Box::pin(repair::repeat(&self.created, || self.list(), |alloc_ids| self.restore_rules(alloc_ids)))
    }

    fn destroy<'a>(&'a self, alloc_id: &'a str) -> DriverFuture<'a, ()> {
        let (manager, id) = (self.manager.clone(), alloc_id.to_owned());
        let destroy = async move {
            let environment = manager.load(&id).await?.map(|record| record.environment).unwrap_or_default();
            let _slot = manager.slots.take(environment).await;
            manager.destroy(&id).await
        };
        Box::pin(self.operations.run(alloc_id, destroy))
    }

    fn list(&self) -> Vec<String> {
        let dirs = [&self.manager.dir, &self.manager.spare_dir].into_iter().flat_map(std::fs::read_dir);
        let files = dirs.flatten().flatten().map(|entry| entry.path());
        let records = files.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        let ids = records.filter_map(|path| {
            Some(serde_json::from_slice::<NetworkRecord>(&std::fs::read(path).ok()?).ok()?.alloc_id)
        });
        ids.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl NetworkManager {
    fn missing_requirement(&self) -> Option<String> {
        let dirs = &self.bridge.cni_path;
        let plugin = cni::PLUGINS.into_iter().find(|plugin| cni::find(plugin, dirs).is_none());
        let plugin = plugin.map(|plugin| format!("the CNI plugin {plugin}, which is in none of {dirs:?}"));
        let root = (!is_root()).then(|| "an agent that runs as root".to_owned());
        root.or(plugin).or_else(|| tool::find("iptables").is_none().then(|| "iptables".to_owned()))
    }

    fn path(&self, alloc_id: &str, extension: &str) -> PathBuf {
        self.dir.join(format!("{}.{extension}", safe_name(alloc_id)))
    }

    /// Its record, and the copy.
    fn records(&self, alloc_id: &str) -> [PathBuf; 2] {
        [&self.dir, &self.spare_dir].map(|dir| dir.join(format!("{}.json", safe_name(alloc_id))))
    }

    /// A record that cannot be parsed was cut short by a loss of power, which took the network with it.
    async fn load(&self, alloc_id: &str) -> Result<Option<NetworkRecord>, DriverError> {
        for path in self.records(alloc_id) {
            match fs::read(path).await.map(|text| serde_json::from_slice(&text)) {
                Ok(Ok(record)) => return Ok(Some(record)),
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(DriverError::cannot("read the record of the allocation's network", error));
                }
                Ok(Err(_)) | Err(_) => {}
            }
        }
        Ok(None)
    }

    async fn save(&self, record: &NetworkRecord) -> Result<(), DriverError> {
        let save = async {
            let (dir, spare_dir, paths) = (self.dir.clone(), self.spare_dir.clone(), self.records(&record.alloc_id));
            let text = serde_json::to_vec(record)?;
            let write = move || {
                std::fs::create_dir_all(dir)?;
                std::fs::DirBuilder::new().recursive(true).mode(0o700).create(spare_dir)?;
                paths.iter().try_for_each(|path| {
                    let file = AtomicFile::new(path).temporary_path(path.with_extension("new"));
                    // A network does not survive a power cut, so its record need not.
                    file.mode(0o666).durability(Durability::None).write(&text)
                })
            };
            run_blocking(write).await?
        };
        save.await.map_err(|error| DriverError::cannot("record the allocation's network", error))
    }

    async fn find_intact(&self, spec: &NetworkSpec) -> Result<Option<AllocNetwork>, DriverError> {
        let network = self.load(&spec.alloc_id).await?.and_then(|record| record.network);
        let Some(network) = network.filter(|network| namespace::exists(&network.namespace)) else { return Ok(None) };
        let usable = match &network.holder {
            // While the engine is unreachable, the tasks that are in the network keep it.
            Some(holder) => self.holder.is_running(holder).await.unwrap_or(true),
            None => !spec.with_containers,
        };
        Ok(usable.then_some(network))
    }

    async fn create(&self, spec: &NetworkSpec) -> Result<AllocNetwork, DriverError> {
        if let Some(network) = self.find_intact(spec).await? {
            // An agent without a firewall may have made it, and no task of it may have been left to adopt.
            self.isolate(&spec.alloc_id, &spec.environment).await?;
            return Ok(network);
        }
        if let Some(missing_requirement) = self.missing_requirement() {
            return Err(DriverError::Refused(format!("bridge networking needs {missing_requirement}")));
        }
        let _slot = self.slots.take(spec.environment.clone()).await;
        self.destroy(&spec.alloc_id).await?;
        if !spec.isolated {
            spec.ports.iter().try_for_each(ensure_free)?;
        }
        let mut attempt = 1;
        loop {
            match self.build(spec).await {
                Err(error) if self.destroy(&spec.alloc_id).await.is_err() || attempt == ATTEMPTS => return Err(error),
                Err(_) => attempt += 1,
                built => return built,
            }
        }
    }

    async fn build(&self, spec: &NetworkSpec) -> Result<AllocNetwork, DriverError> {
        let (id, path) = (safe_name(&spec.alloc_id), self.path(&spec.alloc_id, "net"));
        let hostname = spec.hostname.clone().unwrap_or_else(|| id.chars().take(8).collect());
        let mut record = NetworkRecord {
            alloc_id: spec.alloc_id.clone(),
            environment: spec.environment.clone(),
            boot_id: procfs::boot_id(),
            holder: spec.with_containers.then(|| format!("tarpan-network-{id}")),
            attachment: Attachment {
                id,
                namespace: path.clone(),
                bridge: self.bridge.clone(),
                ports: spec.ports.clone(),
                result: None,
                has_own_masquerade: false,
            },
            had_address: false,
            network: None,
        };
        self.save(&record).await?;
        let made = match &record.holder {
            Some(name) => {
                let HeldNamespace { pid, container } = self.holder.start(name, &hostname).await?;
                blocking(move || namespace::take_from(pid, &container, &path)).await?
            }
            None => blocking(move || namespace::create(&path)).await?,
        };
        made.map_err(|error| DriverError::cannot("make a network namespace", error))?;
        record.attachment.add_loopback().await?;
        let loopback = IpAddr::from([127, 0, 0, 1]);
        let (ip, gateway) = if spec.isolated { (loopback, loopback) } else { self.connect(&mut record).await? };
        let (interface, namespace) =
            (if spec.isolated { "lo" } else { cni::INTERFACE }.to_owned(), record.attachment.namespace.clone());
        let network = AllocNetwork {
            ip,
            gateway,
            interface,
            hostname,
            dns: spec.dns.clone(),
            namespace,
            holder: record.holder.clone(),
        };
        record.network = Some(network.clone());
        self.save(&record).await?;
        Ok(network)
    }

    /// Puts the namespace on the bridge, and gives its address and gateway.
    async fn connect(&self, record: &mut NetworkRecord) -> Result<(IpAddr, IpAddr), DriverError> {
        record.attachment.add_interface().await?;
        record.had_address = true;
        self.save(record).await?;
        record.attachment.add_rules().await?;
        if let Some(endpoint) = record.endpoint(&record.environment) {
            self.firewall.register(endpoint).await?;
            self.firewall.apply_and_admit(&record.environment).await?;
        }
        record
            .attachment
            .addresses()
            .ok_or_else(|| DriverError::Failed("the CNI plugin bridge gave no address".to_owned()))
    }

    async fn isolate(&self, alloc_id: &str, environment: &str) -> Result<(), DriverError> {
        let record = if self.firewall.is_on() { self.load(alloc_id).await? } else { None };
        if let Some(endpoint) = record.and_then(|record| record.endpoint(environment)) {
            self.firewall.register(endpoint).await?;
            self.firewall.refresh().await;
        }
        Ok(())
    }

    /// The record of a network that is complete and on the bridge.
    async fn load_connected(&self, alloc_id: &str) -> Option<NetworkRecord> {
        self.load(alloc_id).await.ok()?.filter(|record| {
            let is_complete = record.network.is_some() && record.attachment.result.is_some();
            is_complete && record.boot_id == procfs::boot_id() && namespace::exists(&record.attachment.namespace)
        })
    }

    /// It may have changed since it was found to lack rules.
    async fn restore_rules(&self, alloc_id: &str) -> Result<(), DriverError> {
        let Some(mut record) = self.load_connected(alloc_id).await else { return Ok(()) };
        let _slot = self.slots.take(record.environment.clone()).await;
        let rules = Listing::read().await?;
        if !record.attachment.lacks_rules(&rules) {
            return Ok(());
        }
        tracing::warn!(alloc = alloc_id, "another program has removed the rules of a network; restoring them");
        record.attachment.has_own_masquerade = true;
        self.save(&record).await?;
        record.attachment.restore_rules(&rules).await
    }

    async fn remap(&self, alloc_id: &str, ports: Vec<Port>) -> Result<(), DriverError> {
        let is_mapped =
            |record: &NetworkRecord| record.boot_id == procfs::boot_id() && record.attachment.result.is_some();
        let Some(mut record) = self.load(alloc_id).await?.filter(is_mapped) else { return Ok(()) };
        let _slot = self.slots.take(record.environment.clone()).await;
        record.attachment.remap(ports).await?;
        self.save(&record).await
    }

    async fn destroy(&self, alloc_id: &str) -> Result<(), DriverError> {
        if let Some(mut record) = self.load(alloc_id).await? {
            // After a reboot the rules are gone, and the address may be another's.
            if record.boot_id == procfs::boot_id() && record.attachment.result.is_some() {
                record.network = None;
                // On a full disk these saves fail, which must not stop the clean-up.
                let _ = self.save(&record).await;
                record.attachment.remove_rules().await?;
                let _ = self.save(&record).await;
            }
            let removed = record.attachment.remove_interface().await;
            // Settings that the plugin refuses now were refused on the way in too, so then nothing is left.
            removed.or_else(|error| if record.had_address { Err(error) } else { Ok(()) })?;
            if record.had_address {
                self.firewall.refresh().await;
            }
            if let Some(holder) = &record.holder {
                self.holder.remove(holder).await?;
            }
        }
        let path = self.path(alloc_id, "net");
        blocking(move || namespace::remove(&path))
            .await?
            .map_err(|error| DriverError::cannot("remove the network namespace", error))?;
        for record in self.records(alloc_id).into_iter().rev() {
            let _ = fs::remove_file(record.with_extension("new")).await;
            let _ = fs::remove_file(record).await;
        }
        Ok(())
    }
}

/// A mapping wins over a program that listens, so a job could take the traffic of the API, of etcd or of sshd.
fn ensure_free(port: &Port) -> Result<(), DriverError> {
    let address = std::net::SocketAddr::new(port.host_ip, port.host_port);
    let tried = [std::net::TcpListener::bind(address).err(), std::net::UdpSocket::bind(address).err()];
    match tried.into_iter().flatten().any(|error| error.kind() == std::io::ErrorKind::AddrInUse) {
        true => Err(DriverError::cannot(format!("publish {address}"), "a program of the host is using that port")),
        false => Ok(()),
    }
}
