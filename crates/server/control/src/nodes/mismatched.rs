//! The nodes that dial this server with a history that does not match its state, and which of them an operator has
//! accepted.
//!
//! Invariant: none of it is stored. Such a node keeps dialling, so the list fills again by itself.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tarpan_model::{cluster::Format, id::NodeId};
use tarpan_state::{
    HistoryMismatch, Refusal,
    command::{RecoverWith, RegisterNode},
};
use tarpan_store::SubmitError;
use tokio::time::Instant;

use crate::Control;

/// Of the nodes that may join, and again of those that have not proved it, so that these cannot crowd out the others.
const MOST_LISTED: usize = 20_000;
const LONGEST_NAME: usize = 128;
/// Many times the pause between a node's dials.
const LISTED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct MismatchedNode {
    pub id: NodeId,
    pub name: String,
    pub mismatch: HistoryMismatch,
    /// It may join, as far as access control goes. Only then can it be accepted.
    pub is_proven: bool,
    /// It joins when it next dials.
    accepted: bool,
    secret_digest: Bytes,
    heard_at: Instant,
}

/// Two callers may claim one id, and neither must displace the other.
type Key = (NodeId, Bytes);

#[derive(Default)]
pub(crate) struct MismatchedNodes(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    proven: BTreeMap<Key, MismatchedNode>,
    unproven: BTreeMap<Key, MismatchedNode>,
    next_sweep: Option<Instant>,
}

impl MismatchedNode {
    fn key(&self) -> Key {
        (self.id, self.secret_digest.clone())
    }

    fn is_fresh(&self) -> bool {
        self.heard_at.elapsed() < LISTED_FOR
    }
}

fn key(node: &RegisterNode) -> Key {
    (node.info.id, node.secret_digest.clone())
}

impl MismatchedNodes {
    /// Returns the entry if it is new.
    pub(super) fn note(
        &self,
        node: &RegisterNode,
        mismatch: HistoryMismatch,
        is_proven: bool,
    ) -> Option<MismatchedNode> {
        let (Lists { proven, unproven, next_sweep }, now) = (&mut *self.0.lock(), Instant::now());
        if next_sweep.is_none_or(|time| time <= now) {
            *next_sweep = Some(now + LISTED_FOR);
            proven.retain(|_, mismatched_node| mismatched_node.is_fresh());
            unproven.retain(|_, mismatched_node| mismatched_node.is_fresh());
        }
        let before = proven.remove(&key(node)).or(unproven.remove(&key(node))).filter(|it| it.mismatch == mismatch);
        let list = if is_proven { proven } else { unproven };
        if list.len() >= MOST_LISTED {
            return None;
        }
        let mismatched_node = MismatchedNode {
            id: node.info.id,
            name: node.info.name.chars().take(LONGEST_NAME).collect(),
            mismatch,
            is_proven,
            accepted: before.as_ref().is_some_and(|before| before.accepted),
            secret_digest: node.secret_digest.clone(),
            heard_at: now,
        };
        list.insert(key(node), mismatched_node.clone());
        before.is_none().then_some(mismatched_node)
    }

    pub(super) fn is_accepted(&self, node: &RegisterNode) -> bool {
        self.0
            .lock()
            .proven
            .get(&key(node))
            .is_some_and(|mismatched_node| mismatched_node.accepted && mismatched_node.is_fresh())
    }

    pub(super) fn forget(&self, node: &RegisterNode) {
        let mut lists = self.0.lock();
        lists.proven.remove(&key(node));
        lists.unproven.remove(&key(node));
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = Lists::default();
    }
}

impl Control {
    /// Those that are proven come last. Only the leader has any.
    pub fn mismatched_nodes(&self) -> Vec<MismatchedNode> {
        let lists = self.0.mismatched.0.lock();
        lists
            .unproven
            .values()
            .chain(lists.proven.values())
            .filter(|mismatched_node| mismatched_node.is_fresh())
            .cloned()
            .collect()
    }

    /// Has these nodes follow the present state, with all that they run.
    pub async fn accept(&self, mismatched: &[MismatchedNode]) -> Result<(), SubmitError> {
        if self.0.store.snapshot().format() < Format::TWO {
            return Err(Refusal::Conflict("nodes can be accepted only once all servers are upgraded".into()).into());
        }
        if let Some(node) = mismatched.iter().find(|mismatched_node| !mismatched_node.is_proven) {
            let problem = format!("node {:?} needs a certificate or a join token of this cluster first", node.name);
            return Err(Refusal::Conflict(problem).into());
        }
        let view = self.0.store.snapshot();
        let is_itself =
            |it: &&MismatchedNode| view.node(it.id).is_none_or(|node| node.secret_digest == it.secret_digest);
        let ahead = mismatched.iter().filter(|it| matches!(it.mismatch, HistoryMismatch::OtherHistory { .. }));
        let ahead: Vec<_> = ahead.filter(is_itself).map(|mismatched_node| mismatched_node.id).collect();
        drop(view);
        if !ahead.is_empty() {
            self.0.store.submit(RecoverWith(ahead)).await?;
        }
        let mut listed = self.0.mismatched.0.lock();
        for mismatched_node in mismatched {
            if let Some(now) = listed.proven.get_mut(&mismatched_node.key()) {
                now.accepted = true;
            }
        }
        Ok(())
    }
}
