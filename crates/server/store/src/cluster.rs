//! Which servers share the log, and which of them may write to it.
//!
//! Invariant: the state is published by the writer while the head is open, and by the follower while it is closed,
//! never by both. A server with a log of its own always leads.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Instant,
};

use serde::{Deserialize, Serialize};
use tarpan_kit::CancellationToken;
use tarpan_model::{cluster::Format, time::Timestamp};
use tokio::sync::watch;

use crate::{Committed, EtcdSpace, Staged, Store, SubmitError, store::StoreState, writer::Item};

/// What a server publishes about itself. The names of its fields are part of the stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerInfo {
    /// Unique among the servers. Names may repeat.
    pub id: String,
    pub name: String,
    pub datacenter: String,
    /// Where nodes and other servers reach it: `host:port`.
    pub link_address: String,
    /// Where it serves the API: `host:port`.
    pub http_address: String,
    /// When it took its lease or, without etcd, started.
    pub joined_at: Timestamp,
    pub version: String,
    /// The newest that it reads.
    pub format: Format,
}

#[derive(Debug, Clone)]
pub struct Leader {
    pub server: ServerInfo,
    /// Higher for each later leader.
    pub term: i64,
    /// Cancelled when this server no longer regards it as the leader.
    pub deposed: CancellationToken,
}

/// The servers, as this one last saw them.
#[derive(Debug, Clone, Default)]
pub struct ClusterStatus {
    pub own_id: String,
    pub leader: Option<Leader>,
    /// Those that hold a lease.
    pub servers: Vec<ServerInfo>,
    /// Rises whenever `servers` changes, which also wakes [`tarpan_state::Topic::Servers`].
    pub servers_version: u64,
    /// Changes whenever a server joins, even one that was a member a moment before.
    pub members_digest: i64,
    /// When this server last knew that it had the whole log. Until it first does, its state is empty.
    pub current_at: Option<Instant>,
    /// Until then this server's lease is sure to last.
    pub lease_ends: Option<Instant>,
    /// Why etcd cannot be used, while it cannot.
    pub etcd_error: Option<String>,
    pub space: EtcdSpace,
}

impl Store {
    /// `None` for a server that has its log to itself.
    pub fn cluster(&self) -> Option<watch::Receiver<Arc<ClusterStatus>>> {
        self.shared.cluster.as_ref().map(watch::Sender::subscribe)
    }

    /// Says which server this store belongs to. Only the first call counts.
    pub fn describe_server(&self, server: ServerInfo) {
        self.shared.own_server.get_or_init(|| server);
    }

    /// A server that has its log to itself goes by its cluster's id.
    pub fn own_server(&self) -> ServerInfo {
        let own = self.shared.own_server.get().cloned().unwrap_or_default();
        let Some(cluster) = &self.shared.cluster else {
            return ServerInfo { id: self.snapshot().cluster_id().map(|id| id.to_string()).unwrap_or_default(), ..own };
        };
        let listed = cluster.borrow().servers.iter().find(|it| it.id == own.id).map(|it| it.joined_at);
        ServerInfo { joined_at: listed.unwrap_or(own.joined_at), ..own }
    }

    /// This server and those that it last saw holding a lease, by name.
    pub fn servers(&self) -> Vec<ServerInfo> {
        let mut servers = vec![self.own_server()];
        if let Some(cluster) = &self.shared.cluster {
            let cluster = cluster.borrow();
            servers.extend(cluster.servers.iter().filter(|server| server.id != cluster.own_id).cloned());
        }
        servers.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        servers
    }

    /// Rises whenever [`Self::servers`] changes.
    pub fn servers_version(&self) -> u64 {
        self.shared.cluster.as_ref().map_or(0, |cluster| cluster.borrow().servers_version)
    }

    pub(crate) fn leads(&self) -> bool {
        !self.shared.term.borrow().is_cancelled()
    }

    pub(crate) fn update_cluster(&self, change: impl FnOnce(&mut ClusterStatus)) {
        if let Some(cluster) = &self.shared.cluster {
            cluster.send_modify(|cluster| change(Arc::make_mut(cluster)));
        }
    }

    /// The newest format that all servers that hold a lease read.
    pub fn common_format(&self) -> Format {
        let of_all = |cluster: &ClusterStatus| cluster.servers.iter().map(|server| server.format).min();
        let oldest = self.shared.cluster.as_ref().and_then(|cluster| of_all(&cluster.borrow()));
        oldest.map_or(Format::CURRENT, |oldest| oldest.min(Format::CURRENT))
    }

    /// Whether one of the servers that share the log advertises this address.
    pub fn has_server_at(&self, ip: IpAddr) -> bool {
        let is_there =
            |it: &ServerInfo| it.link_address.parse::<SocketAddr>().is_ok_and(|it| it.ip() == ip.to_canonical());
        self.shared.cluster.as_ref().is_some_and(|cluster| cluster.borrow().servers.iter().any(is_there))
    }

    /// Waits until this server may write. The token is cancelled when that term is over. Cancel-safe.
    pub async fn term(&self) -> CancellationToken {
        let mut terms = self.shared.term.subscribe();
        loop {
            let term = terms.borrow_and_update().clone();
            if !term.is_cancelled() {
                return term;
            }
            // The sender is ours, so this cannot fail.
            let _ = terms.changed().await;
        }
    }

    /// After this has succeeded, [`Self::snapshot`] holds every write that any server had acknowledged before the call.
    /// It rests on no clock: it shares a round trip to etcd with the writes and the other callers that are waiting.
    pub async fn confirm(&self) -> Result<(), SubmitError> {
        if self.shared.cluster.is_none() {
            return Ok(());
        }
        let permit = self.batcher.reserve().await.map_err(|_| SubmitError::Stopped)?;
        let head = self.shared.head.lock().await;
        if !head.is_open {
            return Err(SubmitError::NotLeader);
        }
        let ticket = permit.submit(Item::empty(head.generation));
        let staged = Staged::new(Committed { output: (), index: head.view.index() }, head.generation, ticket);
        drop(head);
        // Whichever way a shared log fails, the term is over.
        staged.durable().await.map(drop).map_err(|_| SubmitError::NotLeader)
    }

    /// Takes commands from now on. The published state must be the whole log's.
    pub(crate) async fn open_head(&self) {
        let mut head = self.shared.head.lock().await;
        (head.view, head.is_open) = (self.snapshot(), true);
        self.shared.term.send_replace(CancellationToken::new());
    }

    /// Takes no more commands, and returns when the writer has answered all that it took.
    pub(crate) async fn close_head(&self) {
        self.shared.term.send_modify(|term| term.cancel());
        let permit = self.batcher.reserve().await;
        let mut head = self.shared.head.lock().await;
        head.is_open = false;
        let last = permit.map(|permit| permit.submit(Item::empty(head.generation)));
        drop(head);
        if let Ok(last) = last {
            let _ = last.await;
        }
        // It would keep rows alive that a follower has long replaced.
        self.shared.head.lock().await.view = Arc::default();
    }
}

impl StoreState {
    /// Ends the term and begins another, unless it is over already.
    pub(crate) fn renew_term(&self) {
        self.term.send_modify(|term| {
            if !term.is_cancelled() {
                std::mem::take(term).cancel();
            }
        });
    }
}
