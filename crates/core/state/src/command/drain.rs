//! Starting and ending a node's drain. Which allocation moves when is decided elsewhere.

use tarpan_model::{
    Labels,
    id::{AccessorId, EvalId, NodeId},
    node::{Drain, DrainRecord, DrainStatus, Node, Subsystem},
    time::Nanos,
};

use crate::{Command, Refusal, Txn};

/// Starts a drain, or changes one. The node is ineligible from now on, also after the drain.
#[derive(Debug, Clone, Default)]
pub struct StartDrain {
    pub id: NodeId,
    /// Zero is no deadline, and a negative one is at once.
    pub deadline: Nanos,
    pub ignore_system_jobs: bool,
    pub meta: Labels,
    pub requested_by: Option<AccessorId>,
}

impl Command for StartDrain {
    type Output = ();
    const CAUSE: &str = "NodeDrain";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let mut node = txn.existing_node(self.id)?;
        let started_at = node.drain.as_ref().map_or(txn.now, |drain| drain.started_at);
        let event = if node.drain.is_some() { "Node drain strategy updated" } else { "Node drain strategy set" };
        let force_at = (!self.deadline.is_zero()).then(|| txn.now + self.deadline.max(Nanos::ZERO));
        node.drain =
            Some(Drain { deadline: self.deadline, ignore_system_jobs: self.ignore_system_jobs, started_at, force_at });
        node.last_drain = Some(DrainRecord {
            started_at,
            updated_at: txn.now,
            status: DrainStatus::Draining,
            meta: self.meta,
            requested_by: self.requested_by,
        });
        node.eligible = false;
        txn.add_event(&mut node, Subsystem::Drain, event);
        txn.put_node(node);
        Ok(())
    }
}

/// Returns the evaluations that it causes.
#[derive(Debug, Clone, Default)]
pub struct CancelDrain {
    pub id: NodeId,
    pub mark_eligible: bool,
    pub meta: Labels,
    pub requested_by: Option<AccessorId>,
}

impl Command for CancelDrain {
    type Output = Vec<EvalId>;
    const CAUSE: &str = "NodeDrain";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Vec<EvalId>, Refusal> {
        let mut node = txn.existing_node(self.id)?;
        if node.drain.is_some() {
            txn.end_drain(&mut node, DrainStatus::Canceled, "Node drain disabled");
            if let Some(record) = &mut node.last_drain {
                record.meta.extend(self.meta);
                record.requested_by = self.requested_by;
            }
        }
        node.eligible |= self.mark_eligible;
        txn.put_node(node);
        Ok(txn.evaluate_node(self.id))
    }
}

/// Records that a drain has nothing left to move.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FinishDrain {
    pub id: NodeId,
    /// The drain that was seen to be done.
    pub drain: Drain,
}

impl Command for FinishDrain {
    type Output = ();
    const CAUSE: &str = "NodeDrain";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let mut node = txn.existing_node(self.id)?;
        if node.drain != Some(self.drain) {
            return Err(Refusal::Stale("the drain was changed or cancelled".into()));
        }
        txn.end_drain(&mut node, DrainStatus::Complete, "Node drain complete");
        txn.put_node(node);
        Ok(())
    }
}

impl Txn<'_> {
    pub(super) fn end_drain(&self, node: &mut Node, status: DrainStatus, event: &str) {
        node.drain = None;
        if let Some(record) = &mut node.last_drain {
            (record.status, record.updated_at) = (status, self.now);
        }
        self.add_event(node, Subsystem::Drain, event);
    }
}
