//! A log in etcd that several servers share. One of them leads and writes, and the others replay what it wrote.
//!
//! Invariant: every write is a transaction that holds only while the writer's `leader` key exists, so a deposed or
//! paused leader commits nothing. Clocks and leases decide only how soon another takes over.

mod client;
mod follow;
mod layout;
mod lead;
mod membership;
mod messages;
mod operate;
mod space;

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

pub use client::EtcdError;
pub use membership::EtcdMembership;
pub use operate::OperateError;
use parking_lot::Mutex;
pub use space::{DatabaseSize, EtcdSpace};
use tarpan_state::Snapshot;

use self::{client::Client, layout::Keys, lead::EtcdLog, space::SpaceTracker};
use crate::{ClusterStatus, ServerInfo, Store, Writer};

#[derive(Clone, PartialEq, Eq)]
pub struct EtcdSettings {
    /// `http://host:port` or `https://host:port`.
    pub endpoints: Vec<String>,
    pub prefix: String,
    /// In whole seconds. etcd lengthens one that is too short for its own elections.
    pub lease: Duration,
    /// Whether to compact etcd's history, which is that of other programs' keys too.
    pub compact: bool,
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub username: Option<String>,
    pub password: String,
}

impl Default for EtcdSettings {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            prefix: "/tarpan".into(),
            lease: Duration::from_secs(3),
            compact: true,
            ca_file: None,
            identity: None,
            username: None,
            password: String::new(),
        }
    }
}

impl fmt::Debug for EtcdSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdSettings").field("endpoints", &self.endpoints).finish_non_exhaustive()
    }
}

/// What the parts of one server share.
pub(crate) struct Etcd {
    client: Client,
    keys: Keys,
    settings: EtcdSettings,
    /// Roughly what the log has grown by since a state was last saved.
    unsaved_bytes: AtomicU64,
    space: SpaceTracker,
}

impl Etcd {
    /// How often the lease is renewed, and etcd is read even though nothing was heard from it.
    fn tick(&self) -> Duration {
        (self.settings.lease / 6).min(Duration::from_secs(1))
    }
}

impl Store {
    /// A store over the log in etcd. It is empty and takes no command until its writer and its membership run.
    pub fn on_etcd(settings: EtcdSettings, server: ServerInfo) -> Result<(Self, Writer, EtcdMembership), EtcdError> {
        let (client, keys) = (Client::new(&settings)?, Keys::new(&settings.prefix));
        let etcd =
            Arc::new(Etcd { client, keys, settings, unsaved_bytes: AtomicU64::new(0), space: SpaceTracker::default() });
        let leader_term = Arc::new(Mutex::new(None));
        let log = EtcdLog { leader_term: leader_term.clone(), runtime: tokio::runtime::Handle::current() };
        let cluster = ClusterStatus { own_id: server.id.clone(), ..ClusterStatus::default() };
        let (store, writer) = Self::new(Box::new(log), Snapshot::default(), Some(cluster));
        store.shared.etcd.get_or_init(|| etcd.clone());
        store.describe_server(server.clone());
        Ok((store.clone(), writer, EtcdMembership::new(etcd, store, server, leader_term)))
    }
}
