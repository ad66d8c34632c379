//! The machine that a node runs on: its identity and its resources.
//!
//! Invariant: one agent at a time holds a state directory, and a directory of allocations. Nothing here uses the
//! network.

mod addresses;
mod check;
mod conditions;
mod disk;
mod distribution;
mod drivers;
mod fingerprint;
mod identity;
mod meta;
pub(crate) mod procfs;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_model::Labels;
use tarpan_model::node::NodeInfo;
use tokio::sync::watch;

pub use self::addresses::AddressFinder;
pub(crate) use self::addresses::follow_addresses;
pub use self::check::{check, saved_allocations};
pub(crate) use self::conditions::{NodeConditions, Readiness};
pub(crate) use self::disk::{examine_disk, watch_disk};
pub(crate) use self::drivers::{detect_bridge, examine_driver, follow_driver, sweep};
use self::identity::Identity;
pub use self::identity::node_id;
use self::meta::DynamicMeta;
use crate::files::DiskTurns;
use crate::{NodeConfig, NodeError};

pub(crate) struct Machine {
    /// Its two directories exist, and their paths are absolute and free of links.
    pub config: NodeConfig,
    pub identity: Identity,
    /// Differs after each reboot.
    pub boot: String,
    /// What `raw_exec` tasks inherit from the agent.
    pub host_env: Labels,
    /// The part of that which `exec` tasks inherit.
    pub sandbox_env: Labels,
    pub conditions: NodeConditions,
    pub disk: DiskTurns,
    /// Separate from the other file work, which must not queue behind a slow sync.
    pub syncs: DiskTurns,
    info: watch::Sender<Arc<NodeInfo>>,
    meta: Mutex<DynamicMeta>,
    _locks: [File; 2],
}

impl Machine {
    pub fn open(mut config: NodeConfig) -> Result<Self, NodeError> {
        config.state_dir = make_dir(&config.state_dir, 0o700)?;
        config.alloc_dir = make_dir(&config.alloc_dir, 0o711)?;
        let locks = [lock(&config.state_dir)?, lock_allocs(&config.alloc_dir)?];
        let identity = Identity::load(&config)?;
        identity.write_backup(&config);
        let meta = meta::load(&config)?;
        let info = NodeInfo { meta: meta::effective(&config.meta, &meta), ..fingerprint::take(&config, identity.id)? };
        let text =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let host_env: Labels = text.filter(|(name, _)| !config.env_denylist.contains(name)).collect();
        Ok(Self {
            sandbox_env: host_env.clone().into_iter().filter(|(name, _)| config.plugins.exec.passes_on(name)).collect(),
            host_env,
            boot: procfs::read("/proc/sys/kernel/random/boot_id"),
            info: watch::Sender::new(Arc::new(info)),
            meta: Mutex::new(meta),
            conditions: NodeConditions::default(),
            disk: DiskTurns::new(),
            syncs: DiskTurns::new(),
            config,
            identity,
            _locks: locks,
        })
    }

    pub fn info(&self) -> Arc<NodeInfo> {
        self.info.borrow().clone()
    }

    pub fn follow_info(&self) -> watch::Receiver<Arc<NodeInfo>> {
        self.info.subscribe()
    }

    pub fn add_attributes(&self, attributes: Labels) {
        self.change_info(|info| info.attributes.extend(attributes));
    }

    /// The servers get an update only if something changed.
    fn change_info(&self, change: impl FnOnce(&mut NodeInfo)) {
        self.info.send_if_modified(|info| {
            let before = info.clone();
            change(Arc::make_mut(info));
            before != *info
        });
    }
}

/// Its parents stay open to all, since tasks of other users must reach their directories through them.
fn make_dir(path: &Path, mode: u32) -> Result<PathBuf, NodeError> {
    let made = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::DirBuilder::new().recursive(true).mode(mode).create(path)?;
        path.canonicalize()
    };
    made().map_err(NodeError::at(path))
}

fn lock(state_dir: &Path) -> Result<File, NodeError> {
    let path = state_dir.join("lock");
    let file = File::create(&path).map_err(NodeError::at(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(NodeError::InUse { path: state_dir.to_owned() }),
        Err(TryLockError::Error(source)) => Err(NodeError::File { path, source }),
    }
}

/// The agent that holds this lock treats every task in the directory as its own.
fn lock_allocs(alloc_dir: &Path) -> Result<File, NodeError> {
    let dir = File::open(alloc_dir).map_err(NodeError::at(alloc_dir))?;
    match dir.try_lock() {
        Err(TryLockError::WouldBlock) => Err(NodeError::InUse { path: alloc_dir.to_owned() }),
        // Not every file system can lock a directory.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(dir),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_keeps_its_identity_and_meta_and_admits_one_agent() {
        let dir = tempfile::tempdir().unwrap();
        let mut config = NodeConfig::new(dir.path());
        config.meta = [("rack", "1"), ("old", "x")].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        let first = Machine::open(config.clone()).unwrap();
        assert!(matches!(Machine::open(config.clone()), Err(NodeError::InUse { .. })));
        first.set_meta([("rack".to_owned(), Some("2".to_owned())), ("old".to_owned(), None)].into()).unwrap();
        let (id, secret) = (first.identity.id, first.identity.secret.clone());
        drop(first);

        let second = Machine::open(config.clone()).unwrap();
        assert_eq!((second.identity.id, &second.identity.secret), (id, &secret));
        assert_eq!(node_id(&config).unwrap(), id);
        assert_eq!(second.info().meta, [("rack".to_owned(), "2".to_owned())].into());
        assert_eq!(second.info().attributes["kernel.name"], "linux");
        assert!(second.info().total.cpu > 0 && second.info().total.memory_mb > 0);
    }
}
