//! The nodes that dial this server and must not obey it, and an operator's word that they are to.
//!
//! Invariant: none of it is stored. Such a node keeps dialling, so the list fills again by itself.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tarpan_model::{cluster::Format, id::NodeId};
use tarpan_state::{
    Mismatch, Refusal,
    command::{RecoverWith, RegisterNode},
};
use tarpan_store::SubmitError;
use tokio::time::Instant;

use crate::Control;

/// Callers that have proved nothing are listed too, so both the list and a name have a limit.
const MOST_LISTED: usize = 20_000;
const LONGEST_NAME: usize = 128;
/// Many times the pause between a node's dials.
const LISTED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct Stranger {
    pub id: NodeId,
    pub name: String,
    pub mismatch: Mismatch,
    /// It joins when it next dials.
    pub accepted: bool,
    secret_digest: Bytes,
    heard_at: Instant,
}

#[derive(Default)]
pub(crate) struct Strangers(Mutex<BTreeMap<NodeId, Stranger>>);

impl Strangers {
    /// Answers whether that is news.
    pub(super) fn note(&self, node: &RegisterNode, mismatch: Mismatch) -> bool {
        let (mut listed, id) = (self.0.lock(), node.info.id);
        if listed.len() >= MOST_LISTED {
            listed.retain(|_, stranger| stranger.heard_at.elapsed() < LISTED_FOR);
        }
        let before = listed.remove(&id).filter(|it| it.secret_digest == node.secret_digest && it.mismatch == mismatch);
        if listed.len() >= MOST_LISTED {
            return false;
        }
        let (name, secret_digest) = (node.info.name.chars().take(LONGEST_NAME).collect(), node.secret_digest.clone());
        let accepted = before.as_ref().is_some_and(|before| before.accepted);
        listed.insert(id, Stranger { id, name, mismatch, accepted, secret_digest, heard_at: Instant::now() });
        before.is_none()
    }

    pub(super) fn is_accepted(&self, node: &RegisterNode) -> bool {
        let is_fresh = |it: &Stranger| it.heard_at.elapsed() < LISTED_FOR;
        self.0
            .lock()
            .get(&node.info.id)
            .is_some_and(|it| it.accepted && is_fresh(it) && it.secret_digest == node.secret_digest)
    }

    pub(super) fn forget(&self, node: NodeId) {
        self.0.lock().remove(&node);
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Control {
    /// By id. Only the leader has any.
    pub fn strangers(&self) -> Vec<Stranger> {
        self.0.strangers.0.lock().values().filter(|it| it.heard_at.elapsed() < LISTED_FOR).cloned().collect()
    }

    /// Has these nodes follow the present state, with all that they run.
    pub async fn accept(&self, strangers: &[Stranger]) -> Result<(), SubmitError> {
        if self.0.store.snapshot().format() < Format::TWO {
            return Err(Refusal::Conflict("nodes can be accepted only once all servers are upgraded".into()).into());
        }
        let ahead = strangers.iter().filter(|it| matches!(it.mismatch, Mismatch::OtherHistory { .. }));
        let ahead: Vec<_> = ahead.map(|stranger| stranger.id).collect();
        if !ahead.is_empty() {
            self.0.store.submit(RecoverWith(ahead)).await?;
        }
        let mut listed = self.0.strangers.0.lock();
        for stranger in strangers {
            if let Some(now) = listed.get_mut(&stranger.id).filter(|now| now.secret_digest == stranger.secret_digest) {
                now.accepted = true;
            }
        }
        Ok(())
    }
}
