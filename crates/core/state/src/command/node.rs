//! Nodes registering, missing heartbeats and leaving.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use tarpan_model::{
    alloc::ClientStatus,
    eval::Trigger,
    id::{EvalId, NodeId, PoolName},
    job_record::JobStatus,
    node::{LossDeferral, Node, NodeEvent, NodeInfo, NodeStatus, Subsystem},
    pool::NodePool,
};

use super::{EvalRequest, settings::check_pool_name};
use crate::{Change, Command, JobEntry, Refusal, Txn, refusal::refuse};

const KEPT_EVENTS: usize = 10;

/// A node has connected, or has something new to say about itself. It is ready.
#[derive(Debug, Clone)]
pub struct RegisterNode {
    pub info: Arc<NodeInfo>,
    pub secret_digest: Bytes,
}

impl Command for RegisterNode {
    type Output = ();
    const CAUSE: &str = "NodeRegistration";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Self { info, secret_digest } = self;
        check_pool_name(&info.pool)?;
        if info.pool == PoolName::ALL {
            refuse!("a node cannot be in node pool \"all\", which stands for every pool");
        }
        if txn.pool(&info.pool).is_none() {
            txn.put_pool(NodePool { name: info.pool.clone(), ..NodePool::default() });
        }
        let id = info.id;
        let node = match txn.node(id) {
            Some(old) if old.secret_digest != secret_digest => {
                return Err(Refusal::Conflict(format!(
                    "node id {id} belongs to another node, {:?}; give this one a data directory of its own",
                    old.info.name
                )));
            }
            Some(old) if old.info == info && old.status == NodeStatus::Ready => return Ok(()),
            Some(old) => {
                let (before, mut node) = (old.info.clone(), Node::clone(old));
                node.set_info(info, txn.now);
                if node.status != NodeStatus::Ready {
                    txn.set_status(&mut node, NodeStatus::Ready, "Node reregistered by heartbeat");
                }
                txn.follow_info(&mut node, &before);
                node
            }
            None => {
                let mut node = Node { secret_digest, eligible: true, create_index: txn.index(), ..Node::default() };
                node.set_info(info, txn.now);
                txn.set_status(&mut node, NodeStatus::Ready, "Node registered");
                txn.follow_info(&mut node, &NodeInfo::default());
                node
            }
        };
        if txn.node(id).is_some_and(|old| old.loss_deferral.is_some()) {
            txn.restart_deployment_deadlines_on(id);
        }
        txn.put_node(node);
        txn.evaluate_node(id);
        Ok(())
    }
}

/// A node's heartbeats have stopped. It is disconnected while any of its allocations may still return, and then down.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExpireHeartbeat(pub NodeId);

impl Command for ExpireHeartbeat {
    type Output = ();
    const CAUSE: &str = "NodeRegistration";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Some(mut node) = txn.node(self.0).map(|node| Node::clone(node)) else { return Ok(()) };
        let is_newly_silent = node.keeps_allocs();
        let since = if is_newly_silent { txn.now } else { node.status_since };
        let may_return = txn.longest_disconnect(self.0).is_some_and(|limit| txn.now < since + limit);
        match (node.status, may_return) {
            (NodeStatus::Down, _) | (NodeStatus::Disconnected, true) if !is_newly_silent => return Ok(()),
            (_, true) => txn.set_status(&mut node, NodeStatus::Disconnected, "Node heartbeat missed"),
            (_, false) => txn.set_status(&mut node, NodeStatus::Down, "Node heartbeat missed"),
        }
        txn.put_node(node);
        txn.evaluate_node(self.0);
        Ok(())
    }
}

/// A node's heartbeats have stopped. It gets no new work, but its allocations are kept until [`ExpireHeartbeat`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeferNodeLoss {
    pub id: NodeId,
    pub loss_deferral: LossDeferral,
    /// What it is shown as meanwhile.
    pub status: NodeStatus,
}

impl Command for DeferNodeLoss {
    type Output = ();
    const CAUSE: &str = "NodeRegistration";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let found =
            txn.node(self.id).filter(|node| node.keeps_allocs() && node.loss_deferral != Some(self.loss_deferral));
        let Some(mut node) = found.map(|node| Node::clone(node)) else { return Ok(()) };
        let event = match self.loss_deferral {
            LossDeferral::LeaderIsolated => {
                "Node heartbeat missed; its work is kept, since the leader may be the one cut off"
            }
            LossDeferral::Queued => "Node heartbeat missed; its work is kept until its turn to be replaced",
        };
        txn.set_status(&mut node, self.status, event);
        txn.put_node(Node { loss_deferral: Some(self.loss_deferral), ..node });
        Ok(())
    }
}

/// Returns the evaluations that it causes.
#[derive(Debug, Clone)]
pub struct SetEligibility {
    pub id: NodeId,
    pub eligible: bool,
}

impl Command for SetEligibility {
    type Output = Vec<EvalId>;
    const CAUSE: &str = "NodeEligibility";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Vec<EvalId>, Refusal> {
        let mut node = txn.existing_node(self.id)?;
        if node.drain.is_some() && self.eligible {
            refuse!("can not set node's scheduling eligibility to eligible while it is draining");
        }
        if node.eligible == self.eligible {
            return Ok(Vec::new());
        }
        node.eligible = self.eligible;
        let word = if self.eligible { "eligible" } else { "ineligible" };
        txn.add_event(&mut node, Subsystem::Cluster, &format!("Node marked as {word} for scheduling"));
        txn.put_node(node);
        Ok(if self.eligible { txn.evaluate_node(self.id) } else { Vec::new() })
    }
}

/// Has the scheduler look at every job that concerns a node.
#[derive(Debug, Clone)]
pub struct EvaluateNode(pub NodeId);

impl Command for EvaluateNode {
    type Output = Vec<EvalId>;
    const CAUSE: &str = "EvaluationUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Vec<EvalId>, Refusal> {
        txn.existing_node(self.0)?;
        Ok(txn.evaluate_node(self.0))
    }
}

/// Deletes a node. Its allocations are then lost, and its certificates are no longer valid.
#[derive(Debug, Clone)]
pub struct PurgeNode(pub NodeId);

impl Command for PurgeNode {
    type Output = Vec<EvalId>;
    const CAUSE: &str = "NodeDeregistration";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Vec<EvalId>, Refusal> {
        if txn.enrolment(self.0).is_some() {
            txn.write(Change::DeleteEnrolment(self.0));
            if txn.node(self.0).is_none() {
                return Ok(Vec::new());
            }
        }
        txn.existing_node(self.0)?;
        txn.write(Change::DeleteNode(self.0));
        Ok(txn.evaluate_node(self.0))
    }
}

impl Txn<'_> {
    pub(super) fn existing_node(&self, id: NodeId) -> Result<Node, Refusal> {
        self.node(id).map(|node| Node::clone(node)).ok_or_else(|| Refusal::not_found("node"))
    }

    pub(super) fn put_node(&mut self, node: Node) {
        self.write(Change::PutNode(Arc::new(Node { modify_index: self.index(), ..node })));
    }

    fn set_status(&self, node: &mut Node, status: NodeStatus, event: &str) {
        (node.status, node.status_since, node.loss_deferral) = (status, self.now, None);
        self.add_event(node, Subsystem::Cluster, event);
    }

    pub(super) fn add_event(&self, node: &mut Node, subsystem: Subsystem, message: &str) {
        node.events.drain(..node.events.len().saturating_sub(KEPT_EVENTS - 1));
        node.events.reserve_exact(1);
        node.events.push(NodeEvent {
            subsystem,
            message: message.to_owned(),
            time: self.now,
            create_index: self.index(),
        });
    }

    /// Requests evaluations of the jobs that have unfinished allocations on a node, and of those that may want one.
    /// A failed allocation waits for its node, so it is unfinished too once the node is gone.
    pub(super) fn evaluate_node(&mut self, id: NodeId) -> Vec<EvalId> {
        let is_gone = self.node(id).is_none();
        let unfinished = self.allocs_on(id).filter(|alloc| match alloc.status() {
            ClientStatus::Failed => is_gone && alloc.holds_slot(),
            status => !status.is_terminal(),
        });
        let mut jobs: BTreeSet<_> = unfinished.map(|alloc| alloc.job_key.clone()).collect();
        if let Some(node) = self.node(id).filter(|node| node.is_schedulable()) {
            let in_pool = |pool: &PoolName| *pool == node.info.pool || *pool == PoolName::ALL;
            let may_want_it = |entry: &JobEntry| {
                // A launch is for its own time, and stays finished.
                entry.job().is_some_and(|job| {
                    in_pool(&job.node_pool) && (job.parent_id.is_empty() || entry.status() != JobStatus::Dead)
                })
            };
            jobs.extend(self.per_node_jobs().filter(|key| self.job_entry(key).is_some_and(may_want_it)).cloned());
        }
        let request = |job| EvalRequest { job, trigger: Trigger::NodeUpdate, node_id: Some(id), deployment_id: None };
        jobs.into_iter().filter_map(|job| self.request_eval(request(job))).collect()
    }
}
