//! Which nodes are connected to this server, and by when the others must be.
//!
//! A connected node costs nothing here: its session notices silence, and only then is it listed as absent.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tarpan_kit::CancellationToken;
use tarpan_link::{Down, Outbox};
use tarpan_model::{
    id::NodeId,
    node::NodeStatus,
    time::{Nanos, Timestamp},
};
use tarpan_state::Snapshot;
use tarpan_store::Store;
use tokio::{sync::Notify, time::timeout};

use crate::{
    decide::{Connectivity, Decider, Decision, HeartbeatTimeouts, Liveness},
    leader_clock::LeaderClock,
};

/// A little more than the longest pause between a node's dials.
const TIME_TO_DIAL: Duration = Duration::from_millis(2500);

/// Its times are active time, as [`LeaderClock::active_time`] gives them.
pub(crate) struct NodeRegistry {
    timeouts: HeartbeatTimeouts,
    lists: Mutex<Lists>,
    node_left: Arc<Notify>,
    all_dialled: Notify,
}

struct Lists {
    connected: HashMap<NodeId, Connection>,
    liveness: Liveness,
    /// The nodes that were ready when the term began, and have not dialled since.
    yet_to_dial: HashSet<NodeId>,
}

struct Connection {
    outbox: Outbox<Down>,
    last_heard: LastHeard,
    replaced: CancellationToken,
}

/// When a node last sent a message. Its session and the registry share it.
#[derive(Clone)]
pub(super) struct LastHeard(Arc<AtomicI64>);

impl LastHeard {
    pub(super) fn at(time: Nanos) -> Self {
        Self(Arc::new(time.0.into()))
    }

    pub(super) fn set(&self, time: Nanos) {
        self.0.store(time.0, Relaxed);
    }

    fn get(&self) -> Nanos {
        Nanos(self.0.load(Relaxed))
    }
}

impl NodeRegistry {
    pub(crate) fn new(timeouts: HeartbeatTimeouts) -> Self {
        let lists = Lists { connected: HashMap::new(), liveness: Liveness::new(timeouts), yet_to_dial: HashSet::new() };
        Self { timeouts, lists: Mutex::new(lists), node_left: Arc::default(), all_dialled: Notify::new() }
    }

    /// Starts over. What is left of an earlier term's connections ends, and changes nothing here when it does.
    pub(crate) fn expect(&self, view: &Snapshot, back_by: Nanos) {
        let mut lists = self.lists.lock();
        lists.connected.drain().for_each(|(_, connection)| connection.replaced.cancel());
        lists.liveness = Liveness::new(self.timeouts);
        lists.liveness.absent = view.nodes().map(|node| (node.id(), back_by)).collect();
        lists.yet_to_dial =
            view.nodes().filter(|node| node.status == NodeStatus::Ready).map(|node| node.id()).collect();
    }

    /// Waits until the nodes have had the time to say that the state is older than theirs. Cancel-safe.
    pub(crate) async fn first_dials(&self) {
        let all_dialled = self.all_dialled.notified();
        if !self.lists.lock().yet_to_dial.is_empty() {
            let _ = timeout(TIME_TO_DIAL, all_dialled).await;
            self.lists.lock().yet_to_dial = HashSet::new();
        }
    }

    fn note_dial(&self, lists: &mut Lists, node: NodeId) {
        if lists.yet_to_dial.remove(&node) && lists.yet_to_dial.is_empty() {
            lists.yet_to_dial = HashSet::new();
            self.all_dialled.notify_waiters();
        }
    }

    pub(crate) fn outbox(&self, node: NodeId) -> Option<Outbox<Down>> {
        self.lists.lock().connected.get(&node).map(|connection| connection.outbox.clone())
    }

    /// Registers a node's connection, in place of any older one. The token is cancelled when it is replaced in its
    /// turn.
    pub(super) fn enter(&self, node: NodeId, outbox: Outbox<Down>, last_heard: LastHeard) -> CancellationToken {
        let replaced = CancellationToken::new();
        let mut lists = self.lists.lock();
        self.note_dial(&mut lists, node);
        lists.liveness.absent.remove(&node);
        if let Some(older) = lists.connected.insert(node, Connection { outbox, last_heard, replaced: replaced.clone() })
        {
            older.replaced.cancel();
        }
        replaced
    }

    /// Notes that a rejected node has dialled. It may have several servers to try before it does again.
    pub(super) fn wait_for(&self, node: NodeId, dialled_at: Nanos) {
        let mut lists = self.lists.lock();
        self.note_dial(&mut lists, node);
        if !lists.connected.contains_key(&node) {
            lists.liveness.absent.insert(node, dialled_at + self.timeouts.failover);
            self.node_left.notify_one();
        }
    }

    pub(super) fn leave(&self, node: NodeId, replaced: &CancellationToken) {
        let mut lists = self.lists.lock();
        if !replaced.is_cancelled()
            && let Some(connection) = lists.connected.remove(&node)
        {
            lists.liveness.absent.insert(node, connection.last_heard.get() + self.timeouts.silence);
            self.node_left.notify_one();
        }
    }
}

/// Decides when the registry's absent nodes are lost.
#[derive(Clone)]
pub(crate) struct LivenessDecider {
    pub(crate) registry: Arc<NodeRegistry>,
    pub(crate) time: Arc<LeaderClock>,
    pub(crate) store: Store,
}

impl Decider for LivenessDecider {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let active_time = self.time.active_time();
        let Lists { connected, liveness, .. } = &mut *self.registry.lists.lock();
        liveness.decide(view, now, active_time, || self.connectivity(view, connected, active_time))
    }

    fn wake_signal(&self) -> Option<Arc<Notify>> {
        Some(self.registry.node_left.clone())
    }
}

impl LivenessDecider {
    fn connectivity(
        &self,
        view: &Snapshot,
        connected: &HashMap<NodeId, Connection>,
        active_time: Nanos,
    ) -> Connectivity {
        // Nodes that were cut off together run out of time up to a heartbeat apart. When the first does, the others
        // must already count as silent.
        let HeartbeatTimeouts { heartbeat, silence, .. } = self.registry.timeouts;
        let missed_after = heartbeat + Nanos((silence - heartbeat).min(heartbeat).0 / 4);
        let recent = || connected.iter().filter(|(_, it)| active_time - it.last_heard.get() <= missed_after);
        let cluster = self.store.cluster().map(|cluster| cluster.borrow().clone()).unwrap_or_default();
        let own_name = cluster.servers.iter().find(|server| server.id == cluster.own_id).map(|server| &server.name);
        let own_node = recent().any(|(id, _)| view.node(*id).is_some_and(|node| Some(&node.info.name) == own_name));
        Connectivity { nodes: recent().count(), own_node, servers: cluster.servers.len() }
    }
}
