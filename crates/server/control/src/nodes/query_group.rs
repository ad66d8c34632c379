//! Keeps one node's queries into one table of one environment answered.
//!
//! Invariant: after a change, only a small slice of the work is done on the connection's own task. The rest is done on
//! another thread, in turns that the environments take across all nodes. So neither a heartbeat nor another
//! environment waits for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tarpan_files::run_blocking;
use tarpan_link::{Answer, Charge, Down, Encoded, LinkError, Outbox};
use tarpan_model::{Index, id::Namespace};
use tarpan_state::{Snapshot, Table, Topic};
use tokio::sync::Notify;

use super::answers::{AnswerBudget, NoAnswer, ROW_WORK, TaskQuery};
use crate::control::ControlState;

/// Work is counted in bytes of answers.
const QUICK_SLICE: usize = 128 << 10;
/// A slice in a turn ends with the answer that passes this.
const TURN_SLICE: usize = 1 << 20;
/// A group with more queries watches its whole table.
const MOST_TOPICS: usize = 256;

pub(super) struct WatchedQuery {
    question: TaskQuery,
    topic: Topic,
    /// For the answer that the node holds.
    charge: Charge,
    /// The topic's index at the last answer, and that answer's digest.
    sent: Option<(Index, [u8; 16])>,
}

/// The queries that the node has added or removed since the group last read them.
#[derive(Default)]
pub(super) struct QueryChanges {
    pending: Mutex<PendingChanges>,
    changed: Notify,
}

#[derive(Default)]
struct PendingChanges {
    removed: Vec<u64>,
    added: BTreeMap<u64, WatchedQuery>,
    is_closed: bool,
}

pub(super) struct QueryGroup {
    environment: Namespace,
    /// Changes whenever that of any of its queries does.
    topic: Topic,
    changes: Arc<QueryChanges>,
    watched: BTreeMap<u64, WatchedQuery>,
    /// These have not been answered yet, and go first.
    new: BTreeSet<u64>,
    /// Where the pass over all queries goes on, if one is under way.
    pass: Option<Bound<u64>>,
}

impl QueryChanges {
    pub fn add(&self, id: u64, watched: WatchedQuery) {
        self.pending.lock().added.insert(id, watched);
        self.changed.notify_one();
    }

    pub fn remove(&self, id: u64) {
        let mut pending = self.pending.lock();
        if pending.added.remove(&id).is_none() {
            pending.removed.push(id);
        }
        self.changed.notify_one();
    }

    pub fn close(&self) {
        self.pending.lock().is_closed = true;
        self.changed.notify_one();
    }
}

impl QueryGroup {
    pub fn new(environment: Namespace, topic: Topic) -> Self {
        Self { environment, topic, changes: Arc::default(), watched: BTreeMap::new(), new: BTreeSet::new(), pass: None }
    }

    pub fn changes(&self) -> Arc<QueryChanges> {
        self.changes.clone()
    }

    /// Ends when the group has no query left.
    pub async fn run<E: From<LinkError>>(
        mut self,
        control: &Arc<ControlState>,
        outbox: &Outbox<Down>,
        view: impl Fn() -> Result<Arc<Snapshot>, E>,
    ) -> Result<(), E> {
        let mut watch = control.store.watch([]);
        let mut needs_turn = false;
        loop {
            let pending = std::mem::take(&mut *self.changes.pending.lock());
            if pending.is_closed {
                return Ok(());
            }
            if self.take_in(pending) {
                watch.set(self.topics(control));
            }
            if self.next_in_pass().is_none() {
                self.pass = watch.changed().now_or_never().map(|()| Bound::Unbounded);
            }
            if self.next().is_none() {
                needs_turn = false;
                // Cancel-safe: a wake-up that loses stays stored.
                tokio::select! {
                    () = watch.changed() => self.pass = Some(Bound::Unbounded),
                    () = self.changes.changed.notified() => {}
                }
                continue;
            }
            let updates;
            let mut sending = None;
            if std::mem::replace(&mut needs_turn, true) {
                sending = Some(control.link_turns.sending.take(self.environment.clone()).await);
                let turn = control.link_turns.answering.take(self.environment.clone()).await;
                let (view, control) = (view()?, control.clone());
                let slicing = run_blocking(move || {
                    let _turn = turn;
                    (self.slice(&view, &control, TURN_SLICE, usize::MAX), self)
                });
                (updates, self) = slicing.await.map_err(LinkError::Io)?;
            } else {
                updates = self.slice(&*view()?, control, QUICK_SLICE, QUICK_SLICE);
            }
            for answer in updates? {
                outbox.send_encoded(answer).await?;
            }
            if sending.is_some() {
                outbox.large_written().await;
            }
        }
    }

    /// Says whether the queries have changed.
    fn take_in(&mut self, PendingChanges { removed, added, .. }: PendingChanges) -> bool {
        let has_changed = !removed.is_empty() || !added.is_empty();
        for id in removed {
            self.watched.remove(&id);
            self.new.remove(&id);
        }
        self.new.extend(added.keys());
        self.watched.extend(added);
        has_changed
    }

    fn topics(&self, control: &ControlState) -> Vec<Topic> {
        let mut topics = match self.watched.len() {
            0..=MOST_TOPICS => self.watched.values().map(|watched| watched.topic.clone()).collect(),
            // Nodes belong to no environment.
            _ if matches!(self.topic, Topic::Within(Table::Nodes, _)) => vec![Topic::Table(Table::Nodes)],
            _ => vec![self.topic.clone()],
        };
        topics.extend(self.watched.values().filter_map(|watched| Some(watched.question.agent_service()?.topic())));
        if control.settings.access.mode.is_guarded() {
            topics.push(Topic::Table(Table::Rules));
        }
        topics
    }

    fn next(&self) -> Option<u64> {
        self.new.first().copied().or_else(|| self.next_in_pass())
    }

    fn next_in_pass(&self) -> Option<u64> {
        self.watched.range((self.pass?, Bound::Unbounded)).next().map(|(id, _)| *id)
    }

    /// Looks at queries until `enough` work is done, or one alone needs more than `most_for_one`. Gives the answers
    /// that differ from those last sent.
    fn slice(
        &mut self,
        view: &Snapshot,
        control: &ControlState,
        enough: usize,
        most_for_one: usize,
    ) -> Result<Vec<Encoded<Down>>, LinkError> {
        let (mut updates, mut work, rules) = (Vec::new(), 0, view.index_of(&Topic::Table(Table::Rules)));
        while work < enough
            && let Some(id) = self.next()
            && let Some(watched) = self.watched.get_mut(&id)
        {
            let agents = watched.question.agent_service().map_or(0, |service| service.version(&control.store, view));
            // Neither falls, so their sum changes when either does.
            let index = view.index_of(&watched.topic).max(rules) + agents;
            if watched.sent.is_none_or(|(sent, _)| sent != index) {
                let mut budget = AnswerBudget::new(watched.charge.room(), most_for_one);
                let Some(answer) = watched.answer(view, control, &mut budget) else { break };
                work += budget.work;
                // Its policy may be of a history that is lost. Without an answer, the task keeps what it has rendered.
                if !(matches!(answer, Answer::Refused(_)) && view.is_surplus(watched.question.alloc)) {
                    updates.extend(watched.updates(index, &Down::Answer { id, answer })?);
                }
            }
            work += ROW_WORK;
            if !self.new.remove(&id) {
                self.pass = Some(Bound::Excluded(id));
            }
        }
        Ok(updates)
    }
}

impl WatchedQuery {
    pub fn new(question: TaskQuery, topic: Topic, charge: Charge) -> Self {
        Self { question, topic, charge, sent: None }
    }

    /// `None` if it needs more work than the meter allows.
    fn answer(&mut self, view: &Snapshot, control: &ControlState, budget: &mut AnswerBudget) -> Option<Answer> {
        let reason = match (self.question.answer(view, control, budget), self.charge.set(budget.weight)) {
            (Ok(answer), Ok(())) => return Some(answer),
            (Err(NoAnswer::TooLarge), Ok(())) => return None,
            (Err(NoAnswer::Refused(reason)), _) => reason,
            (_, Err(over)) => over.to_string(),
        };
        self.charge.release();
        Some(Answer::Refused(reason))
    }

    fn updates(&mut self, index: Index, message: &Down) -> Result<Option<Encoded<Down>>, LinkError> {
        let encoded = Encoded::new(message)?;
        let digest = digest(&SHA256, encoded.bytes()).as_ref().first_chunk().copied().unwrap_or_default();
        let before = self.sent.replace((index, digest));
        Ok(before.is_none_or(|(_, sent)| sent != digest).then_some(encoded))
    }
}
