//! Extends deadlines by the time for which there was no leader, where meeting them needs one: those of deployments,
//! disconnected nodes and lock holders.
//!
//! Deadlines that an operator has set, such as those of a drain, a TTL or a token, are not extended.

use std::collections::BTreeMap;

use tarpan_model::{
    alloc::{Allocation, ClientStatus},
    deployment::Deployment,
    id::NodeId,
    node::{Node, NodeStatus},
    time::{Nanos, Timestamp},
    variable::Lock,
};

use crate::{Snapshot, Txn};

/// A period without a leader that has just ended.
#[derive(Debug, Clone, Copy)]
pub(super) enum Downtime {
    Measured(Nanos),
    /// It began at some time after `since`. So that a restart does not stretch every deadline, each is extended only
    /// until `grace` is left of it.
    AtMost {
        since: Timestamp,
        grace: Nanos,
    },
}

impl Downtime {
    /// By how much a deadline is extended, if at all.
    fn extension(self, deadline: Timestamp, now: Timestamp) -> Option<Nanos> {
        let (began, extension) = match self {
            Self::Measured(length) => (now - length, length),
            Self::AtMost { since, grace } => (since, (now - since).min(now + grace - deadline)),
        };
        (deadline > began && extension > Nanos::ZERO).then_some(extension)
    }
}

impl Txn<'_> {
    /// For a node that is back after its loss was deferred: restarts the deadlines of its jobs' deployments.
    pub(super) fn restart_deployment_deadlines_on(&mut self, node: NodeId) {
        let latest = self.allocs_on(node).filter_map(|alloc| self.job_entry(&alloc.job_key)?.latest_deployment());
        let active: BTreeMap<_, _> = latest.filter(|row| row.is_active()).map(|row| (row.id, row.clone())).collect();
        for old in active.into_values() {
            let mut row = Deployment::clone(&old);
            row.restart_deadlines(self.now);
            self.put_deployment(row);
        }
    }

    pub(super) fn extend_deadlines(&mut self, downtime: Downtime) {
        let (before, now) = (Snapshot::clone(self), self.now);
        let extension = |deadline| downtime.extension(deadline, now);

        for old in before.environments().flat_map(|environment| before.active_deployments(&environment.name)) {
            let mut row = Deployment::clone(old);
            for (name, group) in &mut row.groups {
                let own = |alloc: &&Allocation| alloc.deployment_id == Some(old.id) && alloc.group == *name;
                let allocs = before.allocs_of(&old.job_key).map(|alloc| &**alloc).filter(own);
                if let Some(deadline) = group.deadline(old, allocs)
                    && let Some(more) = extension(deadline)
                {
                    group.require_progress_by = Some((deadline + more).min(now + group.progress_deadline));
                }
            }
            if row != **old {
                self.put_deployment(row);
            }
        }
        for node in before.nodes().filter(|node| node.status == NodeStatus::Disconnected) {
            for old in before.allocs_on(node.id()).filter(|it| it.is_live() && it.status() == ClientStatus::Unknown) {
                let window = old.lineage().disconnected_at.zip(old.task_group().and_then(|group| group.lost_after()));
                if let Some((since, limit)) = window
                    && let Some(more) = extension(since + limit)
                {
                    let mut row = Allocation::clone(old);
                    row.lineage_mut().disconnected_at = Some(since + more);
                    self.put_reported_alloc(row);
                }
            }
            let longest = before.longest_disconnect(node.id());
            if let Some(more) = longest.and_then(|limit| extension(node.status_since + limit)) {
                self.put_node(Node { status_since: node.status_since + more, ..Node::clone(node) });
            }
        }
        for variable in before.all_variables() {
            if let Some(lock) = &variable.lock
                && let Some(more) = extension(lock.renewed_at + lock.ttl)
            {
                self.put_lock(variable, Lock { renewed_at: (lock.renewed_at + more).min(now), ..lock.clone() });
            }
        }
    }
}
