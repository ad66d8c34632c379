//! Has a follower take over from a leader that the nodes cannot reach.
//!
//! The state says which silent nodes have had their loss deferred. Such a node that keeps coming back to this follower
//! is alive, can reach it, and cannot reach the leader that it is redirected to.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tarpan_model::{
    Index,
    cluster::SyncStatus,
    id::NodeId,
    node::{Node, NodeStatus},
};
use tarpan_state::Snapshot;
use tarpan_store::Store;

/// A node that is back sooner may have been redirected by two of its servers in a row.
const TIME_TO_TRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct TakeoverDetector(Mutex<Redirects>);

#[derive(Default)]
struct Redirects {
    /// The leader's term that they were in.
    term: i64,
    /// When each node first came, and the index of its record then. There is at most one for each known node.
    first: HashMap<NodeId, (Instant, Index)>,
    last_count: Option<Instant>,
}

impl TakeoverDetector {
    /// A node has said hello to this server, which does not lead.
    pub(super) fn note(&self, store: &Store, id: NodeId, secret: &[u8]) {
        let Some(term) = store.cluster().and_then(|it| it.borrow().leader.as_ref().map(|leader| leader.term)) else {
            return;
        };
        let (view, digest) = (store.snapshot(), ring::digest::digest(&ring::digest::SHA256, secret));
        let missed = view.node(id).filter(|node| node.loss_deferral.is_some() && node.secret_digest == digest.as_ref());
        // One that the leader rejects comes back too, and no other leader would let it in.
        let missed = missed.filter(|node| node.sync_status != SyncStatus::Diverged);
        if missed.is_some_and(|node| self.0.lock().should_take_over(&view, term, node, Instant::now())) {
            tracing::warn!(node = %id, "nodes reach this server and not the leader; taking over");
            store.request_takeover(term);
        }
    }
}

impl Redirects {
    fn should_take_over(&mut self, view: &Snapshot, term: i64, node: &Node, now: Instant) -> bool {
        if self.term != term {
            *self = Self { term, ..Self::default() };
        }
        let first = self.first.entry(node.id()).or_insert((now, node.modify_index));
        if first.1 != node.modify_index {
            *first = (now, node.modify_index);
        }
        // Thousands of nodes may be dialling, and counting looks at all of them.
        if now - first.0 < TIME_TO_TRY || self.last_count.is_some_and(|last| now - last < TIME_TO_TRY) {
            return false;
        }
        self.last_count = Some(now);
        self.first.retain(|id, (_, index)| view.node(*id).is_some_and(|node| node.modify_index == *index));
        // The one node that a leader reaches may be its own.
        let with_leader = view.nodes().filter(|node| node.status == NodeStatus::Ready).count();
        self.first.len() > with_leader || with_leader == 1
    }
}
