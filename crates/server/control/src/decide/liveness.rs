//! Decides when a node that is not connected counts as lost.
//!
//! A silent node stops being ready on time. Its allocations are lost at once too, unless the silence is more likely the
//! leader's fault or the network's: then it gets a [`LossDeferral`]. All times here are active time, as
//! [`super::PauseDetector`] gives them.

use std::collections::BTreeMap;

use tarpan_model::{
    id::NodeId,
    node::{LossDeferral, Node, NodeStatus},
    time::{Nanos, Timestamp},
};
use tarpan_state::{
    Snapshot, Table, Topic,
    command::{DeferNodeLoss, ExpireHeartbeat},
};

use super::{Action, Decision};

/// In a cluster this small, most nodes failing together is plausible.
const FEW: usize = 3;
/// Of this many nodes, one is declared lost in each turn.
const NODES_PER_LOSS: usize = 20;

#[derive(Debug, Clone, Copy)]
pub struct HeartbeatTimeouts {
    /// How often nodes send a heartbeat.
    pub heartbeat: Nanos,
    /// How long a node may be silent. It is also the time between two turns.
    pub silence: Nanos,
    /// How long nodes may need to find a leader.
    pub failover: Nanos,
}

/// Which machines are connected to the leader.
#[derive(Debug, Clone, Copy, Default)]
pub struct Connectivity {
    /// Nodes that are connected and have missed no heartbeat.
    pub nodes: usize,
    /// One of them is the leader's own.
    pub own_node: bool,
    /// How many servers share the log in etcd, or zero without etcd.
    pub servers: usize,
}

#[derive(Debug)]
pub struct Liveness {
    timeouts: HeartbeatTimeouts,
    /// For each node without a connection, the time by which it must be back. Those that need no further watching are
    /// taken out.
    pub absent: BTreeMap<NodeId, Nanos>,
    next_turn: Option<Nanos>,
    /// Since when no other machine has been connected to the leader.
    alone_since: Option<Nanos>,
}

impl Liveness {
    pub fn new(timeouts: HeartbeatTimeouts) -> Self {
        Self { timeouts, absent: BTreeMap::new(), next_turn: None, alone_since: None }
    }

    /// `now` and `active_time` are the same moment.
    pub fn decide(
        &mut self,
        view: &Snapshot,
        now: Timestamp,
        active_time: Nanos,
        connectivity: impl FnOnce() -> Connectivity,
    ) -> Decision {
        let (mut decision, mut overdue) = (Decision::default(), Vec::new());
        self.absent.retain(|id, back_by| {
            let Some(node) = view.node(*id) else { return false };
            let due = match node.status {
                _ if node.keeps_allocs() => now + (*back_by - active_time),
                NodeStatus::Ready | NodeStatus::Down => return false,
                NodeStatus::Disconnected => {
                    decision.watch.push(Topic::NodeWork(*id));
                    view.longest_disconnect(*id).map_or(now, |limit| node.status_since + limit)
                }
            };
            if due > now {
                decision.wake_by(due);
            } else if node.keeps_allocs() {
                overdue.push(&**node);
            } else {
                decision.actions.push(Action::submit(ExpireHeartbeat(*id)));
            }
            true
        });
        if overdue.is_empty() {
            (self.next_turn, self.alone_since) = (None, None);
        } else if let Some(again) =
            self.decide_overdue(view, &overdue, active_time, connectivity(), &mut decision.actions)
        {
            decision.wake_by(now + (again - active_time));
            decision.watch.push(Topic::Table(Table::Nodes));
        }
        decision
    }

    /// Returns when to decide again, if the loss of any node is deferred.
    fn decide_overdue(
        &mut self,
        view: &Snapshot,
        overdue: &[&Node],
        active_time: Nanos,
        connectivity: Connectivity,
        actions: &mut Vec<Action>,
    ) -> Option<Nanos> {
        let expected = view.nodes().filter(|node| node.keeps_allocs()).count();
        let silent = expected.saturating_sub(connectivity.nodes);
        let expire = |node: &&Node| Action::submit(ExpireHeartbeat(node.id()));
        let defer = |node: &&Node, loss_deferral, status| {
            (node.loss_deferral != Some(loss_deferral))
                .then(|| Action::submit(DeferNodeLoss { id: node.id(), loss_deferral, status }))
        };

        if self.may_be_cut_off(expected, connectivity, active_time) {
            self.next_turn = None;
            actions.extend(overdue.iter().filter_map(|node| match view.longest_disconnect(node.id()) {
                // One node is as likely to have failed as the leader's network, so only its work waits.
                None if silent <= 1 && node.loss_deferral.is_none() => {
                    defer(node, LossDeferral::Queued, NodeStatus::Down)
                }
                _ if node.status == NodeStatus::Down => None,
                _ => defer(node, LossDeferral::LeaderIsolated, NodeStatus::Disconnected),
            }));
            return Some(active_time + self.timeouts.silence);
        }
        // The rate limit applies down to the last node, or those that are slow to return after a partition would all be
        // lost at once.
        let is_paced =
            expected > FEW && silent * 2 > expected || overdue.iter().any(|node| node.loss_deferral.is_some());
        if !is_paced {
            actions.extend(overdue.iter().map(expire));
            return None;
        }
        let next_turn = self.next_turn.get_or_insert(active_time + self.timeouts.silence);
        let (is_turn, mut allowed) = (*next_turn <= active_time, 0);
        if is_turn {
            (*next_turn, allowed) =
                (active_time + self.timeouts.silence, (view.nodes().count() / NODES_PER_LOSS).max(1));
        }
        for node in overdue {
            let has_work = view.allocs_on(node.id()).any(|alloc| alloc.is_live());
            if has_work && allowed == 0 {
                let status = if node.status == NodeStatus::Down { node.status } else { NodeStatus::Disconnected };
                // A node that the leader could not reach has until the first turn to follow the others back, with its
                // services listed.
                let waits = node.loss_deferral == Some(LossDeferral::LeaderIsolated) && !is_turn;
                actions.extend(defer(node, LossDeferral::Queued, status).filter(|_| !waits));
            } else {
                allowed -= usize::from(has_work);
                actions.push(expire(node));
            }
        }
        self.next_turn
    }

    /// A leader with no connected node has nowhere to move work to, and loses nothing by waiting. One with only its own
    /// node waits as long as another server needs to take over.
    fn may_be_cut_off(&mut self, expected: usize, connectivity: Connectivity, active_time: Nanos) -> bool {
        if connectivity.nodes > usize::from(connectivity.own_node) {
            self.alone_since = None;
            return false;
        }
        let alone_for = active_time - *self.alone_since.get_or_insert(active_time);
        if connectivity.own_node {
            connectivity.servers > 1 && alone_for < self.timeouts.failover
        } else {
            connectivity.servers > 0 || expected > FEW
        }
    }
}
